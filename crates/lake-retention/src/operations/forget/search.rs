//! Finds the live rows of a forget in all datasets of its scope.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, ErasureState, ErasureStep, Target};
use lake_engine::{Cache, Capability, Error as EngineError, FactsOptions, Selector, Table, Traces, wall_clock};

use super::{Forget, ForgetReport, ForgetRequest, ForgottenDataset, TABLES_AT_ONCE};
use crate::datasets::follow::{Followed, add_new};
use crate::erasure::columns::FoundColumns;
use crate::format;
use crate::isolate::{TIMEOUT, isolated};
use crate::notices::{Notice, NoticeKind};
use crate::plan::erasure::finished_by;
use crate::plan::holds;
use crate::plan::table_policy::TablePolicy;
use crate::{Error, Result, Retention};

/// A shorter value is likely to be in a reference by chance.
const TELLING_VALUE_BYTES: usize = 5;

/// A combining accent, a no-break space or an invisible character. Copying and saving a list can add one unnoticed.
fn is_hard_to_see(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{a0}' | '\u{300}'..='\u{36f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202f}' | '\u{feff}')
}

fn forgetting(table: &mut dyn Table) -> Result<&mut dyn lake_engine::Forget, Capability> {
    table.forgetting().ok_or(Capability::Forget)
}

/// What a search of one table's live rows gave.
enum Found {
    /// `free` is how many of them no hold keeps.
    Rows {
        rows: u64,
        free: u64,
        holds: Vec<Notice>,
        near_misses: u64,
    },
    NoColumn,
    /// It lacks the columns, but has had one. That may block the request.
    LostColumn(Option<Notice>),
    BadValues(EngineError),
}

impl Retention {
    /// Finds the live rows of a request, and changes nothing. `grace` overrides the environment's.
    ///
    /// It fails if no dataset has the column, or if a dataset's column cannot hold one of the values.
    pub async fn plan_forget(&self, request: ForgetRequest, grace: Option<Duration>) -> Result<Forget> {
        let (within, now) = (request.check()?, wall_clock());
        let ForgetRequest { scope, mut columns, values, reference, .. } = request;
        let are_given = !columns.is_empty();
        if !are_given {
            columns = self.catalog.view().await?.environment(scope.environment()).await?.subject_columns;
        }
        let mut seen = HashSet::new();
        columns.retain(|column| seen.insert(column.clone()));
        let Some(column) = columns.first().cloned() else {
            let reason = "no column was given, and the policy file has no `subject_columns`".to_owned();
            return Err(Error::CannotForget { scope, reason });
        };
        let is_quoted =
            |value: &String| value.len() >= TELLING_VALUE_BYTES && reference.iter().any(|text| text.contains(value));
        let mut notices = Vec::from_iter(values.iter().any(is_quoted).then(Notice::value_in_reference));
        notices.extend(values.iter().position(|value| value.contains(is_hard_to_see)).map(Notice::hidden_character));
        let count = values.iter().collect::<HashSet<_>>().len() as u64;
        let selector =
            if columns.len() > 1 { Selector::mixed(&columns, values) } else { Selector::new(&column, values) };

        let (mut datasets, timeout) = (self.catalog.view().await?.datasets(Some(&scope)).await?, TIMEOUT);
        let Followed { new: new_datasets, unreadable } = self.follow_roots(Some(&scope), true, timeout).await?;
        let has_new_tables = !new_datasets.is_empty();
        add_new(&mut datasets, &new_datasets);
        self.require(Capability::Forget, &datasets).await?;
        let covered = datasets.iter().chain(unreadable.iter().map(|(table, _)| table));
        let tables_not_searched = self.tables_left_out(&scope, covered.collect()).await?;
        notices.extend(Notice::not_covered(&tables_not_searched));
        let grace = grace
            .or(datasets.iter().map(|dataset| Duration::from_secs(dataset.grace_seconds)).max())
            .unwrap_or_default();
        if !grace.is_zero() && finished_by(now, grace) > now + within {
            notices.push(Notice::grace_outlasts_deadline(grace, now + within));
        }

        let selectors = [selector.clone(), selector.loosened()];
        let search = |dataset: Dataset| {
            let (this, owned, selectors) = (self.clone(), dataset.clone(), selectors.clone());
            async move { (dataset, isolated(timeout, async move { this.find(&owned, &selectors).await }).await) }
        };
        let mut searches = stream::iter(datasets).map(search).buffered(TABLES_AT_ONCE);
        let (mut covered, mut tables, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
        let (mut all_near_misses, mut unseen) = (0, columns.clone());
        while let Some((dataset, found)) = searches.next().await {
            // A table that cannot be read may have any column.
            unseen.retain(|column| found.as_ref().is_ok_and(|(had, _)| !had.contains(column)));
            let (rows_found, rows_free, blockers, step) = match found.map(|(_, found)| found) {
                Ok(Found::Rows { rows, free, holds, near_misses }) => {
                    all_near_misses += near_misses;
                    // The step becomes a scrub whenever a row is deleted, as after a hold's release.
                    let is_all_filtered = free == 0 && holds.iter().all(|hold| hold.kind == NoticeKind::RowsHeld);
                    (
                        rows,
                        free,
                        holds,
                        if rows == 0 || is_all_filtered { ErasureStep::Search } else { ErasureStep::Scrub },
                    )
                }
                Ok(Found::LostColumn(blocker)) => (0, 0, Vec::from_iter(blocker), ErasureStep::Wait),
                Err(error) => (0, 0, vec![Notice::step_failed(error)], ErasureStep::Wait),
                Ok(Found::BadValues(source)) => {
                    return Err(Error::CannotForget { scope: Target::Dataset(dataset.id), reason: source.to_string() });
                }
                Ok(Found::NoColumn) => {
                    lacking.push(dataset.id);
                    continue;
                }
            };
            covered.push(ForgottenDataset {
                dataset: dataset.id,
                rows_found,
                rows_deleted: rows_free,
                notices: blockers,
            });
            tables.push((dataset.registration.uri, step));
        }
        if covered.is_empty() || are_given && !unseen.is_empty() && unreadable.is_empty() {
            return Err(Error::CannotForget {
                scope: scope.clone(),
                reason: format!("no dataset has {}", format::columns(&unseen)),
            });
        }
        drop(searches);
        notices.extend(Notice::near_misses(all_near_misses));
        notices.extend(Notice::columns_in_no_table(&unseen));
        for (table, error) in &unreadable {
            let notices = vec![Notice::not_searched(&table.registration.uri, error)];
            covered.push(ForgottenDataset { dataset: table.id.clone(), rows_found: 0, rows_deleted: 0, notices });
            tables.push((table.registration.uri.clone(), ErasureStep::Wait));
        }
        let mut forecast = ForgetReport {
            erasure: None,
            dry_run: true,
            scope,
            column,
            columns,
            values: count,
            reference,
            deadline: now + within,
            state: ErasureState::Open,
            rows_deleted: 0,
            datasets: covered,
            datasets_without_column: lacking,
            notices,
        };
        forecast.add_up();
        let unreadable = unreadable.into_iter().map(|(table, _)| table).collect();
        Ok(Forget { forecast, selector, within, tables, unreadable, tables_not_searched, has_new_tables })
    }

    /// Also returns the columns that the table has or has had. The second selector is the first, [loosened](Selector::loosened).
    async fn find(&self, dataset: &Dataset, selectors: &[Selector; 2]) -> Result<(Vec<String>, Found)> {
        // The search needs no cache, and an empty one spares the check that the table exists.
        let mut table = self.open_with(dataset, Some(Cache::new(Vec::new())), None).await?;
        let columns = FoundColumns::read(table.as_mut(), selectors[0].columns()).await?;
        let renamed = columns.renamed.as_ref().map(Notice::column_renamed);
        let found = match (&columns.present[..], &columns.lost[..]) {
            ([], []) => Found::NoColumn,
            ([], _) => Found::LostColumn(renamed),
            (present, _) => {
                Self::find_rows(
                    table,
                    dataset,
                    &selectors.clone().map(|selector| selector.in_columns(present)),
                    renamed,
                )
                .await?
            }
        };
        Ok(([columns.present, columns.lost].concat(), found))
    }

    async fn find_rows(
        mut table: Box<dyn Table>,
        dataset: &Dataset,
        selectors: &[Selector; 2],
        renamed: Option<Notice>,
    ) -> Result<Found> {
        let counts = forgetting(table.as_mut())?.find_each(selectors).await;
        let counts = match counts {
            Err(error @ EngineError::BadSelector { .. }) => return Ok(Found::BadValues(error)),
            counts => counts?,
        };
        let (selector, rows, near_misses) = (&selectors[0], counts[0], counts[1].saturating_sub(counts[0]));
        let (policy, mut holds) = (TablePolicy::for_dataset(dataset, wall_clock(), None)?, Vec::new());
        if rows > 0 || policy.held {
            holds = holds::notices(dataset, &table.facts(&FactsOptions::default()).await?);
        }
        // A hold is in nobody's way if no version has the rows.
        if rows == 0
            && !holds.is_empty()
            && forgetting(table.as_mut())?.traces(std::slice::from_ref(selector)).await? == [Traces::Absent]
        {
            holds.clear();
        }
        let mut free = if holds.is_empty() { rows } else { 0 };
        if free > 0 && dataset.filtered_holds().next().is_some() {
            let held = forgetting(table.as_mut())?.find_held(selector, &policy.row_rules.unwrap_or_default()).await?;
            (free, holds) = (rows.saturating_sub(held.iter().sum()), Notice::rows_held(dataset, &held));
        }
        holds.extend(renamed);
        Ok(Found::Rows { rows, free, holds, near_misses })
    }
}
