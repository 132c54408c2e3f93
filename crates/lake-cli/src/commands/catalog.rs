use std::path::PathBuf;

use clap::Subcommand;
use lake_catalog::{Catalog, CatalogUrl};
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::Ui;

/// Move the catalog to PostgreSQL
#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Copy a whole SQLite catalog into the empty PostgreSQL database that LAKE_CATALOG_URL names
    ///
    /// The copy is all or nothing, and the SQLite file is left as it is. No sweep may be using that file.
    #[command(after_help = "Examples:
  LAKE_CATALOG_URL=postgres://lake@db.example.com/lake lake catalog copy
  LAKE_CATALOG_URL=postgres://lake@db.example.com/lake lake catalog copy backup/catalog.db")]
    Copy {
        /// The SQLite file [default: catalog.db in LAKE_HOME]
        file: Option<PathBuf>,
    },
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let Command::Copy { file } = command;
    let to = context.catalog_url.as_ref().filter(|url| url.path().is_none()).ok_or_else(|| {
        Failure::usage("LAKE_CATALOG_URL names no PostgreSQL database to copy into")
            .hint("set it to postgres://USER@HOST/DATABASE")
    })?;
    let file = file.or(context.home_catalog.clone()).unwrap_or_default();
    if !file.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Err(Failure::usage(format!("there is no catalog at {}", file.display())).hint("name the SQLite file"));
    }
    let from = CatalogUrl::sqlite(file);
    let source = Catalog::open(&from).await.map_err(|error| Failure::failed(format!("{from}: {error}")))?;
    let copied = source.copy_to(context.retention().await?.catalog()).await;
    source.close().await;
    let rows = copied?;
    ui.show(&json!({ "from": from.to_string(), "to": to.to_string(), "rows": rows }), |out| {
        let count = |table: &str, noun| format::count(rows.get(table).copied().unwrap_or(0), noun);
        let (environments, datasets) = (count("environments", "environment"), count("datasets", "dataset"));
        out.line(format!("Copied {environments}, {datasets} and all their history from {from} to {to}."));
        out.line("Set LAKE_CATALOG_URL wherever lake runs. Without it, lake still uses the SQLite file's policies.");
    });
    Ok(())
}
