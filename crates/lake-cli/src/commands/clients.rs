//! The flags with which an operator says what a table's other programs can take.

use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
pub(super) struct ClientArgs {
    /// The oldest release of Lance that reads or writes the table, such as 14 or 0.39; `auto` finds it in the table
    #[arg(long, value_name = "RELEASE")]
    oldest_lance: Option<String>,
    /// Whether rows may be deleted and rewritten under a Tantivy index, which must then be rebuilt [default: false]
    #[arg(long, value_name = "BOOL")]
    shift_row_offsets: Option<bool>,
    /// Whether --watch and `lake serve` may compact a table whose writer is too old to retry a conflict [default: false]
    #[arg(long, value_name = "BOOL")]
    compact_unattended: Option<bool>,
}

impl ClientArgs {
    /// The engine's options that were given. One that was set back to its default has no value.
    pub(super) fn into_options(self) -> BTreeMap<String, Option<String>> {
        let oldest_lance = self.oldest_lance.map(|release| ("oldest_lance", (release != "auto").then_some(release)));
        let flags = [("shift_row_offsets", self.shift_row_offsets), ("compact_unattended", self.compact_unattended)];
        let flags = flags.into_iter().filter_map(|(name, given)| Some((name, given?.then(|| "true".to_owned()))));
        oldest_lance.into_iter().chain(flags).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
