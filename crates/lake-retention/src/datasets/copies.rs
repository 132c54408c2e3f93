//! Recognises a new table in a followed directory as a renamed or copied dataset.
//!
//! A new table takes its environment's days without a question. If its rows come from a dataset that keeps them longer
//! or is on hold, that would delete what somebody meant to keep, so the table waits for an operator.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, Environment, OwnPolicy};

use super::new_tables::Candidate;
use super::table_identity::place_of;
use crate::format::count;
use crate::retention::READS_AT_ONCE;
use crate::{Error, Result, Retention};

/// How a dataset keeps rows that a new table of `environment` would lose, worded to follow "which".
fn keeps_more(dataset: &Dataset, environment: &Environment) -> Option<String> {
    let days = dataset.policy.window.cold_days();
    let other_filters =
        [&dataset.inherited_filters, &dataset.own_filters].into_iter().filter(|set| **set != environment.filters);
    let has_other_filters = other_filters.into_iter().any(|filters| !filters.is_empty());
    let has_more_room =
        environment.policy.max_bytes.is_some_and(|cap| dataset.policy.max_bytes.is_none_or(|own| own > cap));
    let lacks_a_shorter_rule = dataset.inherited_filters != environment.filters
        && environment.filters.rules.iter().any(|rule| rule.keep_days < days);
    if dataset.holds.iter().any(|hold| Some(hold) != environment.hold.as_ref()) {
        Some("is on hold".to_owned())
    } else if has_other_filters || lacks_a_shorter_rule || dataset.registration.expires_column.is_some() {
        Some("has other rules, holds or expiry times".to_owned())
    } else if has_more_room {
        Some("has a larger cap, or none".to_owned())
    } else if dataset.registration.time_column.is_none() {
        Some("expires no rows".to_owned())
    } else {
        (days > environment.policy.window.cold_days()).then(|| format!("keeps rows for {}", count(days.into(), "day")))
    }
}

/// A dataset whose copies must wait.
struct Original {
    dataset: Dataset,
    /// How it keeps more than a table with no settings of its own, if it does.
    keeps_more: Option<String>,
    lineage: Vec<u64>,
    /// Whether its table is gone, and nothing is known of its lineage. Any new table may then be that one.
    has_vanished: bool,
}

impl Candidate {
    fn has_only_inherited_settings(&self) -> bool {
        let OwnPolicy { cold_days, max_bytes, .. } = self.policy;
        cold_days.is_none()
            && max_bytes.is_none()
            && self.rules.is_empty()
            && self.registration.expires_column.is_none()
    }
}

impl Original {
    fn keeps_more_than(&self, candidate: &Candidate) -> Option<String> {
        let Self { dataset, keeps_more, .. } = self;
        let is_alike = dataset.id.environment() == candidate.id.environment()
            && (dataset.policy.own, dataset.own_filters.rule_texts()) == (candidate.policy, candidate.rules.clone())
            && dataset.registration.expires_column == candidate.registration.expires_column
            && dataset.registration.time_column.is_some() == candidate.registration.time_column.is_some()
            && !dataset.is_held()
            && dataset.own_filters.holds.is_empty();
        match candidate.has_only_inherited_settings() {
            true => keeps_more.clone(),
            false => (!is_alike).then(|| "has other settings, or is on hold".to_owned()),
        }
    }
}

impl Retention {
    /// Takes the time column from each new candidate that is a copy of such a dataset, and says why in its flag.
    ///
    /// `environment` is theirs. If it is yet to be created, its operator is asked about every table anyway.
    pub(crate) async fn flag_copies(
        &self,
        environment: Option<&Environment>,
        mut candidates: Vec<&mut Candidate>,
    ) -> Result<()> {
        candidates.retain(|candidate| candidate.registration.expires_rows());
        let Some(environment) = environment.filter(|_| !candidates.is_empty()) else { return Ok(()) };
        let mut view = self.catalog.view().await?;
        let (datasets, mut samples) = (view.datasets(None).await?, view.lineages().await?);
        drop(view);
        let registered: HashSet<_> = datasets.iter().map(|dataset| place_of(&dataset.registration.uri)).collect();
        candidates.retain(|candidate| !registered.contains(&place_of(&candidate.registration.uri)));

        let has_own_settings = candidates.iter().any(|candidate| !candidate.has_only_inherited_settings());
        let original = |dataset: Dataset| {
            let keeps_more = keeps_more(&dataset, environment);
            (!candidates.is_empty() && (keeps_more.is_some() || has_own_settings)).then_some(())?;
            let lineage = samples.remove(&dataset.registration.uri).unwrap_or_default();
            Some(self.refresh(Original { dataset, keeps_more, lineage, has_vanished: false }, environment))
        };
        let reads: Vec<_> = datasets.into_iter().filter_map(original).collect();
        let originals: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        for candidate in candidates {
            let own: HashSet<_> = candidate.lineage.iter().collect();
            let first = |is_wanted: &dyn Fn(&Original) -> bool| {
                let mut wanted = originals.iter().filter(|original| is_wanted(original));
                wanted
                    .find_map(|original| Some((original.dataset.id.to_string(), original.keeps_more_than(candidate)?)))
            };
            let related = first(&|original| original.lineage.iter().any(|number| own.contains(number)));
            let Some((name, keeps_more)) = related.clone().or(first(&|original| original.has_vanished)) else {
                continue;
            };
            let registration = &mut candidate.registration;
            registration.flag = Some(match related {
                Some(_) => format!("the table is a renamed or copied `{name}`, which {keeps_more}"),
                None => format!("the table may be a renamed `{name}`, which {keeps_more} and has lost its table"),
            });
            (registration.time_column, registration.copy_of) = (None, Some(name));
        }
        Ok(())
    }

    /// The stored sample is as old as the last sweep. So the table itself is read if it has none, or if it is one of the
    /// few that differ from their environment.
    async fn refresh(&self, mut original: Original, environment: &Environment) -> Original {
        let dataset = &original.dataset;
        let is_exception = original.keeps_more.is_some()
            && *dataset.id.environment() == environment.name
            && (dataset.is_held() || dataset.registration.time_column.is_some());
        if original.lineage.is_empty() && original.keeps_more.is_some() || is_exception {
            match async { Ok(super::clones::lineage(self.open_with(dataset, None, None).await?.as_mut()).await?) }.await
            {
                Ok(lineage) => original.lineage.extend(lineage),
                Err(Error::Engine { source: lake_engine::Error::NotFound { .. } }) => {
                    original.has_vanished = original.lineage.is_empty() && is_exception;
                }
                Err(error) => tracing::debug!(%error, "could not compare the new tables with a dataset"),
            }
        }
        original
    }
}
