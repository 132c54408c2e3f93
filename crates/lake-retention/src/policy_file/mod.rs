//! A policy file, `lake.toml`: all the settings of some environments, as text that can be reviewed.
//!
//! [`read`] turns the text into a [`PolicyFile`]. [`layout`] finds the tables that its entries are for, and [`tables`]
//! works out their settings. [`apply`] makes the catalog match, and [`export`] writes the file that matches the catalog.

pub(crate) mod apply;
pub(crate) mod export;
mod fields;
mod layout;
pub(crate) mod read;
mod stores;
mod tables;

use std::collections::HashMap;
use std::fmt::Display;

use lake_catalog::{EnvName, PolicyFileMark, Store, TableEntry, TableSettings};

use crate::Error;

/// A policy file whose keys and values are valid. Its paths and its filters are yet to be checked against the tables.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    /// What errors call it.
    label: String,
    mark: PolicyFileMark,
    /// Each with its line.
    stores: Vec<(Store, usize)>,
    environments: Vec<EnvironmentSpec>,
    /// The line on which each filter first appears.
    filter_lines: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
struct EnvironmentSpec {
    name: EnvName,
    line: usize,
    system: bool,
    /// With its line.
    cold_tier: Option<(String, usize)>,
    subject_columns: Vec<String>,
    /// Only the policy, the grace period and the rules are set.
    settings: TableSettings,
    entries: Vec<EntrySpec>,
}

#[derive(Clone, Debug, Default)]
struct EntrySpec {
    line: usize,
    /// A URI, or a full path.
    path: String,
    exclude: Vec<String>,
    /// Its `within` is empty.
    entry: TableEntry,
}

impl PolicyFile {
    fn mistake(&self, line: usize, reason: impl Display) -> Error {
        Error::BadFile { file: self.label.clone(), line, reason: reason.to_string() }
    }
}
