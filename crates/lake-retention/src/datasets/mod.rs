pub(crate) mod new_tables;
pub(crate) mod table_identity;
pub(crate) mod time_column;
