//! The one error type of the command line: a message, the next step and an exit code.

use std::fmt::Display;

use lake_retention::Question;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

const CHECK_THE_REQUEST: &str = "check --column and the values; nothing was changed";

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
    pub(crate) exit_code: u8,
    /// Whether the command has already printed its report. With `--json`, no error document follows it.
    pub(crate) reported: bool,
    /// Whether the catalog is at fault, so that the message should say where it is.
    pub(crate) is_catalog_error: bool,
    pub(crate) question: Option<Box<Question>>,
    /// Whether all that is missing is a yes.
    pub(crate) needs_confirmation: bool,
    /// What the command would have done.
    pub(crate) plan: Option<Box<Value>>,
}

impl Failure {
    /// An operation failed.
    pub(crate) fn failed(message: impl Display) -> Self {
        Self {
            message: crate::format::shortened(&message.to_string()),
            hint: None,
            exit_code: 1,
            reported: false,
            is_catalog_error: false,
            question: None,
            needs_confirmation: false,
            plan: None,
        }
    }

    /// Bad usage, value or configuration. Nothing has changed.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self { exit_code: 2, ..Self::failed(message) }
    }

    /// An operation failed, and the report that was already printed has the details.
    pub(crate) fn reported(message: impl Display) -> Self {
        Self { reported: true, ..Self::failed(message) }
    }

    /// Fails if any dataset failed in a report that was already printed.
    pub(crate) fn if_any_dataset_failed(failed: u64) -> Result<()> {
        match failed {
            0 => Ok(()),
            _ => Err(Self::reported(format!("{} failed", crate::format::count(failed, "dataset")))),
        }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn with_plan(self, plan: impl Serialize) -> Self {
        Self { plan: Some(Box::new(json!(plan))), ..self }
    }

    pub(crate) fn document(&self) -> Value {
        let mut document = json!({ "error": self.message, "hint": self.hint, "question": self.question });
        if self.needs_confirmation {
            document["needs_confirmation"] = true.into();
        }
        if let Some(plan) = &self.plan {
            document["plan"] = Value::clone(plan);
        }
        document
    }
}

impl From<lake_engine::Error> for Failure {
    fn from(error: lake_engine::Error) -> Self {
        use lake_engine::Error::*;
        match error {
            BadUri { .. } => Self::usage(error).hint("give the path of a directory, or s3://BUCKET/PATH"),
            Unsupported { .. } => Self::usage(error).hint("leave out the setting or the command that needs it"),
            BadOption { .. } => Self::usage(error).hint("see `lake dataset set --help`"),
            NotFound { .. } => {
                Self::usage(error).hint("check the path, and that its disk is mounted or its bucket name is right")
            }
            NotATable { .. } => Self::usage(error).hint(
                "a Lance table has a _versions directory; for a directory of tables, use `lake dataset discover`",
            ),
            BadTimeColumn { .. } => {
                Self::usage(error).hint("name the column with --time-column, and a number's unit with --time-unit")
            }
            NoSuchColumn { .. } | BadSelector { .. } => Self::usage(error).hint(CHECK_THE_REQUEST),
            BadFilter { .. } => Self::usage(error)
                .hint("a filter compares columns with values, as in: plan = 'free' AND level IN (1, 2)"),
            TooNew { .. } => Self::failed(error).hint("upgrade lake; the table was left as it is"),
            Damaged { .. } => Self::failed(error).hint("`lake verify` with the same path lists all the damage"),
            Refused { .. } => Self::failed(error).hint("no row was lost"),
            Conflict { .. } => Self::failed(error).hint("run the command again"),
            _ => Self::failed(error).hint("-vv shows more of the cause"),
        }
    }
}

impl From<lake_catalog::Error> for Failure {
    fn from(error: lake_catalog::Error) -> Self {
        use lake_catalog::Error::*;
        let catalog_failure = |hint| Self { is_catalog_error: true, ..Self::failed(&error).hint(hint) };
        match &error {
            Invalid { .. } => Self::usage(error).hint("correct the value and run the command again"),
            UnknownEnvironment { .. } => {
                Self::usage(error).hint("`lake env list` shows the environments, and `lake env create` adds one")
            }
            UnknownDataset { .. } => Self::usage(error).hint("`lake dataset list` shows the datasets"),
            UnknownToken { .. } => Self::usage(error).hint("`lake token list` shows the tokens"),
            UnknownRule { .. } => Self::usage(error).hint("`lake rule list` shows the rules, and what each is on"),
            UnknownHold { .. } => Self::usage(error).hint("`lake hold list` shows the holds, and what each is on"),
            UnknownErasure { .. } => Self::usage(error).hint("`lake erasures` shows the requests"),
            SystemEnvironment { .. } => {
                Self::usage(error).hint("register tables that need another policy in an ordinary environment")
            }
            Held { .. } => Self::usage(error).hint("`lake hold list` says why, and `lake hold release` ends it"),
            Taken { .. } => Self::usage(error).hint("use the existing one, or remove it first"),
            Locked => catalog_failure("wait for that program or end it, then run the command again"),
            ReadOnly => {
                catalog_failure("make the catalog and its directory writable, or change LAKE_HOME or LAKE_CATALOG_URL")
            }
            TooNew { .. } => catalog_failure("upgrade lake"),
            _ => catalog_failure("check LAKE_HOME and LAKE_CATALOG_URL"),
        }
    }
}

impl From<lake_retention::Error> for Failure {
    fn from(error: lake_retention::Error) -> Self {
        use lake_retention::Error::*;
        match error {
            Catalog { source } => source.into(),
            Engine { source } => source.into(),
            HasColdData { .. } => Self::usage(error).hint("recall the data with `lake dataset recall`, or add --force"),
            CannotUndo { .. } => Self::failed(error).hint("nothing was changed; `lake runs` shows what can be undone"),
            FutureSweep { .. } => Self::usage(error).hint("add --dry-run for a forecast"),
            CannotForget { .. } => Self::usage(error).hint(CHECK_THE_REQUEST),
            BadStore { .. } => Self::usage(error).hint("nothing was changed; `lake store list` shows the stores"),
            BadFile { .. } => Self::usage(error).hint("correct the file; nothing was changed"),
            _ => Self::failed(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use lake_engine::{Capability, Error};

    use super::Failure;

    #[test]
    fn a_setting_that_the_engine_does_not_support_exits_2() {
        let error = lake_retention::Error::from(Error::Unsupported { capability: Capability::ColdTier });
        let failure = Failure::from(error);
        assert_eq!(failure.exit_code, 2);
        assert!(failure.message.contains("cold tier"), "{failure:?}");
    }
}
