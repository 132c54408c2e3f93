//! The flags with which `runs`, `audit` and `erasures` narrow their lists and page through them.

use lake_catalog::{Filter, Target};
use lake_engine::Timestamp;

use crate::failure::{Failure, Result};
use crate::parse;
use crate::ui::{Text, Ui};

#[derive(Debug, clap::Args)]
pub(super) struct RecordFilter {
    #[command(flatten)]
    pub(super) scope: super::scope::Scope,
    /// Only those of this user or token
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only those from this RFC 3339 time or date on
    #[arg(long, value_name = "T", value_parser = parse::time)]
    since: Option<Timestamp>,
    /// Only those up to this RFC 3339 time, or to the end of this date in UTC
    #[arg(long, value_name = "T", value_parser = parse::end_time)]
    until: Option<Timestamp>,
    /// Only those whose id is below this one; the `next` of a page gives the page after it
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// Show all that match, with no limit
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

/// The records to show.
pub(super) struct Page<T> {
    pub(super) records: Vec<T>,
    /// The `--before` of the next page, if there is one.
    pub(super) next: Option<u64>,
}

impl RecordFilter {
    /// It asks for one record more than `limit`, which shows [`RecordFilter::page`] whether more follow.
    pub(super) fn checked(&self, limit: u32) -> Result<Filter> {
        let scope = self.scope.checked()?;
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(Failure::usage("--since is later than --until").hint("swap them"));
        }
        let mut filter = Filter::default();
        (filter.environment, filter.actor) =
            (scope.as_ref().map(|scope| scope.environment().clone()), self.actor.clone());
        if let Some(Target::Dataset(id)) = scope {
            filter.dataset = Some(id);
        }
        (filter.since, filter.until, filter.before) = (self.since, self.until, self.before);
        filter.limit = (!self.all).then(|| limit.saturating_add(1));
        Ok(filter)
    }

    pub(super) fn page<T>(&self, mut records: Vec<T>, limit: u32, id: impl Fn(&T) -> u64) -> Page<T> {
        let has_more = !self.all && records.len() > limit as usize;
        if has_more {
            records.truncate(limit as usize);
        }
        Page { next: records.last().filter(|_| has_more).map(id), records }
    }

    /// The sentence for an empty list: `if_unfiltered`, unless a flag may have left records out.
    pub(super) fn or_no_match<'a>(&self, if_unfiltered: &'a str) -> &'a str {
        let Self { scope, actor, since, until, before, .. } = self;
        let is_narrowed =
            matches!(scope.checked(), Ok(Some(_))) || actor.is_some() || since.or(*until).is_some() || before.is_some();
        if is_narrowed { NO_MATCH } else { if_unfiltered }
    }
}

pub(super) const NO_MATCH: &str = "No record matches.";

impl<T> Page<T> {
    pub(super) fn say_if_more(&self, out: &mut Text) {
        self.next
            .iter()
            .for_each(|next| out.line(format!("There are more. Add --before {next} for the next page, or --all.")));
    }

    /// A note on standard error keeps a cut list from passing for a whole one.
    pub(super) fn show_csv(&self, ui: &Ui, csv: &str) {
        ui.show_file("csv", csv);
        ui.show_on_stderr(|out| self.say_if_more(out));
    }
}
