//! A path that may be one table or a directory of them, as `maintain` and `estimate` take it.

use std::path::Path;

use lake_engine::{Discovered, Error, Location};
use lake_retention::Notice;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::Ui;

/// The name of a table that was given by its own path.
pub(super) fn table_name(location: &Location) -> String {
    let place = location.place();
    let name = Path::new(&place).file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".lance").unwrap_or(&name).to_owned()
}

/// The tables under a path that is not a table itself. With none, it fails with `not_a_table`.
pub(super) async fn tables_under(
    location: &Location,
    not_a_table: Error,
    context: &Context,
    ui: &Ui,
) -> Result<Vec<Discovered>> {
    let tables = ui.with_spinner("Looking for tables", context.engine.discover(location)).await?;
    if tables.is_empty()
        && let Some(remnant) = context.engine.discover_remnants(location).await?.first()
    {
        return Err(Failure::failed(format::remnant(remnant)).hint(format::MEND_A_REMNANT));
    }
    if tables.is_empty() {
        return Err(
            Failure::usage(not_a_table).hint("no table is under it either; a Lance table has a _versions directory")
        );
    }
    Ok(tables)
}

/// One for each half-deleted table under a directory, which no other listing shows.
pub(super) async fn remnant_notices(directory: &Location, context: &Context) -> Result<Vec<Notice>> {
    Ok(context.engine.discover_remnants(directory).await?.iter().map(Notice::half_deleted).collect())
}
