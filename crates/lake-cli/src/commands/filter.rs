//! The flags that give a rule or a hold its filter.

use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::text_file;

#[derive(Debug, clap::Args)]
#[group(id = "filter", multiple = false)]
pub(crate) struct FilterArgs {
    /// The rows, as in LanceDB's `where`: columns against values with =, !=, <, <=, >, >=, IN, LIKE, IS NULL, AND, OR and NOT
    #[arg(long = "where", value_name = "FILTER", allow_hyphen_values = true)]
    text: Option<String>,
    /// Read the filter from a file, or from standard input with `-`; a long one may not fit on a command line
    #[arg(long, value_name = "FILE")]
    where_from: Option<PathBuf>,
}

impl FilterArgs {
    pub(crate) fn into_text(self) -> Result<Option<String>> {
        let Some(path) = self.where_from else { return Ok(self.text) };
        let text = read(&path).map_err(|cause| Failure::usage(cause).hint("give the filter as UTF-8 text"))?;
        Ok(Some(text.trim().to_owned()))
    }
}

/// The parser states the exact limit of a filter's size.
pub(super) fn read(path: &Path) -> Result<String, String> {
    text_file::read(path, 4)
}
