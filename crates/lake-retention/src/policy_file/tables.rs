//! Works out the settings that a policy file gives one table. It reads the table only if they may change.

use std::collections::BTreeSet;

use lake_catalog::{Dataset, DatasetId, EnvName, RuleTexts, TimeColumnSetting};
use lake_engine::{Capability, ColumnPath, Error as EngineError, OpenOptions};

use super::PolicyFile;
use super::layout::Covered;
use crate::datasets::entries::Choice;
use crate::datasets::new_tables::Candidate;
use crate::datasets::row_rules::keys_of;
use crate::format::nearest;
use crate::notices::Notice;
use crate::{Error, Result, Retention, filter};

/// A table as the file would have it.
pub(super) struct Wanted {
    pub(super) candidate: Candidate,
    /// Whether the catalog has it exactly so.
    pub(super) is_stored: bool,
    pub(super) notices: Vec<Notice>,
    /// Each new filter that it was checked against, and a column of it that the table lacks.
    pub(super) fits: Vec<(String, Option<Lacking>)>,
}

pub(super) struct Lacking {
    pub(super) column: String,
    nearest: Option<String>,
}

impl Lacking {
    /// The mistake, if every table lacks it.
    pub(super) fn everywhere(&self) -> String {
        let likely = self.nearest.as_ref().map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
        format!("the filter names the column `{}`, which none of its tables has{likely}", self.column)
    }
}

/// The filters of `rules` that `stored` lacks.
pub(super) fn new_filters(rules: &RuleTexts, stored: &RuleTexts) -> BTreeSet<String> {
    let filters = |rules: &RuleTexts| BTreeSet::from_iter(rules.values().map(|(filter, _)| filter.clone()));
    &filters(rules) - &filters(stored)
}

/// Whether the table would be given the column that it has, so that it need not be read.
fn is_settled(choice: &Choice<'_>, stored: Option<&TimeColumnSetting>) -> bool {
    match (choice.names.first(), stored) {
        (Some(first), Some(stored)) => {
            stored.name == *first && (stored.unit.is_none() || stored.unit.as_ref() == choice.unit)
        }
        (first, _) => first.is_none(),
    }
}

/// A stored column that the file still names stays, unless the table has a better one. If the table has lost it, its
/// sweeps must go on failing.
fn settled(
    choice: &Choice<'_>,
    stored: Option<&TimeColumnSetting>,
    found: Option<TimeColumnSetting>,
) -> Option<TimeColumnSetting> {
    let is_found = |stored: &&TimeColumnSetting| {
        is_settled(choice, Some(stored))
            || found.as_ref().is_none_or(|new| (&new.name, &new.unit) == (&stored.name, &stored.unit))
    };
    stored.filter(|stored| choice.names.contains(&stored.name)).filter(is_found).cloned().or(found)
}

/// A file gives its tables their settings, so it cannot take one over from another dataset.
fn under_one_name(candidate: Candidate) -> Result<Candidate> {
    match &candidate.first_name {
        Some(first) => Err(first.refusal()),
        None => Ok(candidate),
    }
}

impl Retention {
    /// `stored` is its dataset, if it has one in this environment. `inherited` are the environment's new filters.
    ///
    /// The inner error says why a table that is not registered cannot be read.
    pub(super) async fn wanted(
        &self,
        file: &PolicyFile,
        (environment, table): (&EnvName, &Covered),
        stored: Option<&Dataset>,
        inherited: &BTreeSet<String>,
    ) -> Result<Result<Wanted, Notice>> {
        let id = DatasetId::new(environment.clone(), &table.name).map_err(|error| file.mistake(table.line, error))?;
        if let Some(other) = stored.filter(|stored| table.is_named && stored.id != id) {
            let reason = format!("the table is registered as `{}`; to rename it, unregister it first", other.id);
            return Err(file.mistake(table.line, reason));
        }
        let (mut candidate, mut notices) = match stored {
            Some(stored) => self.updated(table, stored).await,
            None => match self.candidate(id.clone(), &table.location, &table.settings).await.and_then(under_one_name) {
                Ok(candidate) => (candidate, Vec::new()),
                Err(error) if table.has_own_entry => return Err(error),
                Err(error) => return Ok(Err(Notice::table_unreadable(&id, error))),
            },
        };
        let registration = &candidate.registration;
        // Its rows would go on expiring by their age.
        if let Some(refusal) = candidate.expires_refusal.as_ref().filter(|_| registration.time_column.is_some()) {
            return Err(file.mistake(table.line, refusal.replace("--time-unit", "expires_unit =")));
        }
        if let Some(flag) = registration.flag.as_ref().filter(|_| registration.copy_of.is_none()) {
            if table.has_own_time_column {
                return Err(file.mistake(table.line, flag));
            }
            notices.push(Notice::no_time_column(flag).about(&candidate.id));
        }
        if let Some(column) = registration
            .time_column
            .as_ref()
            .filter(|time| registration.expires_column.as_ref().is_some_and(|expires| expires.name == time.name))
        {
            return Err(file.mistake(
                table.line,
                format!("`{}` cannot be both the time column and the expires column", column.name),
            ));
        }
        notices.extend(
            stored
                .filter(|_| registration.copy_of.is_some())
                .and_then(Notice::copy_waits)
                .map(|one| one.about(&candidate.id)),
        );

        let old_rules = stored.map(|stored| stored.own_filters.rule_texts()).unwrap_or_default();
        let filters = &new_filters(&candidate.rules, &old_rules) | inherited;
        let has_new_options = !registration.engine_options.is_empty()
            && stored.is_none_or(|stored| stored.registration.engine_options != registration.engine_options);
        let mut fits = Vec::new();
        if !filters.is_empty() || has_new_options {
            match self.check_against_table(file, table, &filters, &mut candidate).await {
                Ok(found) => fits = found,
                Err(mistake @ Error::BadFile { .. }) => return Err(mistake),
                Err(error) => {
                    notices.push(Notice::filter_unchecked(&candidate.id, &error));
                    for text in &filters {
                        candidate.columns.extend(filter::parse(String::new(), text)?.columns().map(ColumnPath::key));
                    }
                }
            }
        }
        let is_stored = stored.is_some_and(|stored| {
            (&stored.registration, stored.policy.own, &old_rules)
                == (&candidate.registration, candidate.policy, &candidate.rules)
                && (stored.may_gain_expires_column
                    || !candidate.wants_expires_column
                    || stored.registration.expires_column.is_some())
        });
        Ok(Ok(Wanted { candidate, is_stored, notices, fits }))
    }

    async fn updated(&self, table: &Covered, stored: &Dataset) -> (Candidate, Vec<Notice>) {
        let (old, [time, expires]) = (&stored.registration, Choice::of(&table.settings));
        let (mut candidate, mut notices) =
            (Candidate::new(stored.id.clone(), old.clone(), &table.settings), Vec::new());
        // A copy waits for somebody who names it, and an entry for its whole directory does not.
        if old.copy_of.is_some() && !table.has_own_time_column {
            return (candidate, notices);
        }
        let mut found = (None, None, None);
        if !is_settled(&time, old.time_column.as_ref()) || !is_settled(&expires, old.expires_column.as_ref()) {
            match self.candidate(stored.id.clone(), &table.location, &table.settings).await {
                Ok(Candidate { registration: new, expires_refusal, .. }) => {
                    (found, candidate.expires_refusal) =
                        ((new.time_column, new.expires_column, new.flag), expires_refusal);
                }
                Err(error) => notices.push(Notice::table_unreadable(&stored.id, error)),
            }
        }
        let new = &mut candidate.registration;
        new.time_column = settled(&time, old.time_column.as_ref(), found.0);
        new.expires_column = settled(&expires, old.expires_column.as_ref(), found.1);
        if new.time_column != old.time_column || old.copy_of.is_some() || table.has_own_time_column {
            (new.flag, new.copy_of) = (found.2.filter(|_| new.time_column.is_none()), None);
        }
        (candidate, notices)
    }

    async fn check_against_table(
        &self,
        file: &PolicyFile,
        covered: &Covered,
        filters: &BTreeSet<String>,
        candidate: &mut Candidate,
    ) -> Result<Vec<(String, Option<Lacking>)>> {
        let (mut options, mut fits) = (OpenOptions::default(), Vec::new());
        options.engine_options.clone_from(&candidate.registration.engine_options);
        let mut table = match self.engine.open_with(&covered.location, options).await {
            Err(error @ EngineError::BadOption { .. }) => return Err(file.mistake(covered.line, error)),
            table => table?,
        };
        let columns = table.columns().await?;
        candidate.columns = keys_of(&columns);
        for text in filters {
            let table = table.rules().ok_or(Capability::Rules)?;
            let lacks = match table.check_filter(&filter::parse("the filter".to_owned(), text)?).await {
                Err(EngineError::NoSuchColumn { column }) => {
                    let nearest = nearest(&column, columns.iter().map(|found| found.name.as_str())).map(str::to_owned);
                    Some(Lacking { column, nearest })
                }
                Err(error @ EngineError::BadFilter { .. }) => {
                    let line = file.filter_lines.get(text).copied().unwrap_or(covered.line);
                    return Err(file.mistake(line, format!("{error}, in {}", candidate.id)));
                }
                checked => checked.map(|()| None)?,
            };
            fits.push((text.clone(), lacks));
        }
        Ok(fits)
    }
}
