//! What the next sweep will find in a table. Every count and sentence about that sweep starts from here.

use std::time::Duration;

use lake_catalog::Dataset;
use lake_engine::{Facts, Table, Timestamp};

use super::brake;
use super::cap::apply_cap;
use crate::notices::Notice;
use crate::plan::rules::Rules;
use crate::{Result, Retention};

pub(crate) struct Outlook {
    pub(crate) table: Box<dyn Table>,
    /// The rows that the cap takes count as due.
    pub(crate) facts: Facts,
    pub(crate) rules: Rules,
    /// Why the brake will skip the table, if it will.
    pub(crate) braked: Option<Notice>,
}

impl Retention {
    /// Reads a table as a sweep at `now` would. With `usage`, the facts account for every byte.
    pub(crate) async fn outlook(
        &self,
        dataset: &Dataset,
        now: Timestamp,
        grace: Option<Duration>,
        usage: bool,
    ) -> Result<Outlook> {
        let (mut rules, mut table) = (Rules::for_dataset(dataset, now, grace)?, self.open(dataset).await?);
        let mut options = rules.facts_options();
        options.usage = usage;
        let mut facts = table.facts(&options).await?;
        let braked = brake::check(table.as_mut(), dataset, &facts, &rules).await?;
        if braked.is_none() {
            apply_cap(table.as_mut(), &mut facts, &mut rules, &options).await?;
        }
        Ok(Outlook { table, facts, rules, braked })
    }
}
