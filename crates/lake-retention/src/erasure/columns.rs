//! Finds out which of a forget's columns a table has, and whether it has lost any.

use lake_engine::{Capability, LostColumn, Result, Table};

#[derive(Clone, Default)]
pub(crate) struct FoundColumns {
    pub(crate) present: Vec<String>,
    /// Those of the others that the table has had.
    pub(crate) lost: Vec<String>,
    /// Whether the new name that the request knows of is gone again.
    pub(crate) is_renamed_back: bool,
    /// Whether some file may still store one of the others.
    pub(crate) has_dropped_one: bool,
    /// One whose values are live under a name that the forget does not search, with that name.
    pub(crate) renamed: Option<(String, String)>,
}

impl FoundColumns {
    pub(crate) async fn read(table: &mut dyn Table, wanted: &[String]) -> Result<Self> {
        let (table, mut found) = (table.forgetting().ok_or(Capability::Forget)?, Self::default());
        let is_wanted = |name: &str| wanted.iter().any(|other| other.to_lowercase() == name.to_lowercase());
        for column in wanted {
            // A new column may have taken the name of one that was renamed.
            let (is_present, fate) = (table.has_column(column).await?, table.lost_column(column).await?);
            found.present.extend(is_present.then(|| column.clone()));
            found.lost.extend((!is_present && fate.is_some()).then(|| column.clone()));
            match fate {
                None => {}
                Some(LostColumn::Renamed(name)) if is_wanted(&name) => {}
                Some(LostColumn::Renamed(name)) => found.renamed = Some((column.clone(), name)),
                Some(_) => found.has_dropped_one = true,
            }
        }
        Ok(found)
    }
}
