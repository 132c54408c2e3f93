//! Finds out which of a forget's columns a table has, and whether it has lost any.

use lake_engine::{Capability, LostColumn, Result, Table};

#[derive(Clone, Default)]
pub(crate) struct FoundColumns {
    pub(crate) present: Vec<String>,
    /// Whether some file may still store one of the others.
    pub(crate) has_dropped_one: bool,
    /// One of the others whose values are live under a name that the forget does not search, with that name.
    pub(crate) renamed: Option<(String, String)>,
}

impl FoundColumns {
    /// Without `reads_history`, it looks only for those that are present.
    pub(crate) async fn read(table: &mut dyn Table, wanted: &[String], reads_history: bool) -> Result<Self> {
        let (table, mut found) = (table.forgetting().ok_or(Capability::Forget)?, Self::default());
        for column in wanted {
            if table.has_column(column).await? {
                found.present.push(column.clone());
            } else if reads_history {
                let is_wanted = |name: &str| wanted.iter().any(|other| other.to_lowercase() == name.to_lowercase());
                match table.lost_column(column).await? {
                    None => {}
                    Some(LostColumn::Renamed(name)) if is_wanted(&name) => {}
                    Some(LostColumn::Renamed(name)) => found.renamed = Some((column.clone(), name)),
                    Some(_) => found.has_dropped_one = true,
                }
            }
        }
        Ok(found)
    }
}
