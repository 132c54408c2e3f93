//! The datasets that a command is limited to: `ENV[/NAME]`, or the flags that say the same.

use lake_catalog::{DatasetId, EnvName, Target};

use crate::failure::{Failure, Result};

#[derive(Debug, clap::Args)]
pub(super) struct Scope {
    /// Only this environment or dataset
    #[arg(value_name = "ENV[/NAME]", conflicts_with_all = ["env", "dataset"])]
    pub(super) target: Option<Target>,
    /// The same as the argument ENV
    #[arg(long)]
    env: Option<EnvName>,
    /// The same as the argument ENV/NAME
    #[arg(long, value_name = "ENV/NAME")]
    dataset: Option<DatasetId>,
}

impl Scope {
    /// `None` stands for everything.
    pub(super) fn checked(&self) -> Result<Option<Target>> {
        match (self.env.clone(), self.dataset.clone()) {
            (Some(env), Some(dataset)) if *dataset.environment() != env => {
                Err(Failure::usage(format!("`{dataset}` is not in `{env}`")).hint("give only --dataset"))
            }
            (env, dataset) => Ok(dataset.map(Target::Dataset).or(env.map(Target::Environment)).or(self.target.clone())),
        }
    }
}
