//! The tables that a command works on: a path, or `--namespace URL`.

use crate::parse;

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Source {
    /// A table, or a directory or bucket prefix of tables, as a path or a URI
    path: Option<String>,
    /// The tables of this REST namespace instead; its token comes from LAKE_NAMESPACE_TOKEN, or from its store
    #[arg(long, value_name = "URL", value_parser = parse::namespace)]
    namespace: Option<String>,
}

impl Source {
    pub(super) fn uri(&self) -> &str {
        self.path.as_deref().or(self.namespace.as_deref()).unwrap_or_default()
    }
}
