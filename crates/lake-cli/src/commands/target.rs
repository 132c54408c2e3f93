//! The TARGET of `verify`, `repair`, `history` and `rollback`: `ENV[/NAME]` if that environment exists, and otherwise a path.

use lake_catalog::Target;
use lake_engine::{Discovered, Error};
use lake_retention::TableRef;

use super::table_path::table_name;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;

pub(super) enum Resolved {
    Datasets(Target),
    /// The tables at or under a path, and the half-deleted ones.
    Path(Vec<TableRef>, Vec<Discovered>),
}

pub(super) async fn resolve(text: &str, context: &Context) -> Result<Resolved> {
    let is_a_path = text.contains("://") || text.starts_with(['/', '.', '~']);
    if let Ok(target) = text.parse::<Target>()
        && !is_a_path
        && let Some(retention) = context.existing_retention().await?
    {
        match retention.catalog().view().await?.environment(target.environment()).await {
            Err(lake_catalog::Error::UnknownEnvironment { .. }) => {}
            found => return Ok(found.map(|_| Resolved::Datasets(target))?),
        }
    }
    let location = context.engine.locate(text).await.map_err(|error| match error {
        Error::NotFound { .. } if !is_a_path => {
            Failure::usage(format!("`{text}` is neither an environment nor a path"))
                .hint("`lake dataset list` shows the datasets")
        }
        error => error.into(),
    })?;
    let (found, remnants) = match context.engine.open(&location, None).await.map(drop) {
        Err(error @ Error::NotATable { .. }) => {
            let (tables, remnants) =
                (context.engine.discover(&location).await?, context.engine.discover_remnants(&location).await?);
            if tables.is_empty() && remnants.is_empty() {
                return Err(
                    Failure::usage(error).hint("no table is under it either; a Lance table has a _versions directory")
                );
            }
            (tables, remnants)
        }
        opened => (opened.map(|()| vec![Discovered::new(table_name(&location), location.clone())])?, Vec::new()),
    };
    Ok(Resolved::Path(found.into_iter().map(|table| TableRef::at(context.engine.clone(), table)).collect(), remnants))
}

/// The tables of a target, and the half-deleted ones. For a change, those of a path are looked up in the catalog, if there is one.
pub(super) async fn tables(
    text: &str,
    is_for_a_change: bool,
    context: &Context,
) -> Result<(Vec<TableRef>, Vec<Discovered>)> {
    match resolve(text, context).await? {
        Resolved::Datasets(target) => Ok((context.retention().await?.tables_of(&target).await?, Vec::new())),
        Resolved::Path(tables, remnants) if !is_for_a_change => Ok((tables, remnants)),
        Resolved::Path(mut tables, remnants) => {
            // The disk that damaged the table may have damaged the catalog too.
            let unusable = |failure: &Failure| {
                tracing::warn!(cause = failure.message, "going on without the catalog and its holds")
            };
            if let Ok(Some(retention)) = context.existing_retention().await.inspect_err(unusable) {
                for table in &mut tables {
                    table.look_up_in(retention).await?;
                }
            }
            Ok((tables, remnants))
        }
    }
}

pub(super) async fn one_table(text: &str, is_for_a_change: bool, context: &Context) -> Result<TableRef> {
    let (mut tables, remnants) = tables(text, is_for_a_change, context).await?;
    match (tables.len(), remnants.first()) {
        (1, _) => Ok(tables.remove(0)),
        (0, Some(remnant)) => Err(Failure::failed(format::remnant(remnant)).hint(format::MEND_A_REMNANT)),
        (count, _) => {
            let names: Vec<_> = tables.into_iter().map(|table| table.name).collect();
            let failure = Failure::usage(format!(
                "`{text}` has {}, and this command takes one",
                format::count(count as u64, "table")
            ));
            Err(if names.is_empty() { failure } else { failure.hint(format!("name one of: {}", format::list(&names))) })
        }
    }
}
