use clap::{ArgAction, Parser};

use crate::commands::Command;

/// Retention and maintenance for Lance and LanceDB tables
///
/// Say once how long the rows of an environment live. `lake sweep` then expires, compacts, indexes, tiers and cleans up every
/// table in it, while other programs keep reading and writing them.
#[derive(Debug, Parser)]
#[command(
    name = "lake",
    version,
    max_term_width = 110,
help_template = crate::help::template(),
    after_help = "Examples:
  lake demo
  lake estimate /data/lancedb --keep 30d
  lake apply lake.toml
  lake env create prod
  lake retention set prod --keep 30d
  lake dataset discover prod /data/lancedb --time-column created_at
  lake sweep --dry-run
  lake sweep
  lake serve

Exit codes: 0 done; 1 an operation or a dataset failed; 2 bad usage, value or configuration, with nothing changed."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON document to standard output
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) json: bool,
    /// Answer yes to any question
    #[arg(long, short, global = true, help_heading = "Global options")]
    pub(crate) yes: bool,
    /// Log each step to standard error; give it twice for more detail
    #[arg(long, short, global = true, action = ArgAction::Count, help_heading = "Global options")]
    pub(crate) verbose: u8,
}
