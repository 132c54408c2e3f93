//! Finds the live rows of a forget in all datasets of its scope.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, ErasureState, ErasureStep, Target};
use lake_engine::{Cache, Capability, Error as EngineError, FactsOptions, Selector, Table, Traces, wall_clock};

use super::{Forget, ForgetReport, ForgetRequest, ForgottenDataset};
use crate::notices::{Notice, NoticeKind};
use crate::plan::erasure::finished_by;
use crate::plan::holds;
use crate::plan::table_policy::TablePolicy;
use crate::sweep::isolate::isolated;
use crate::sweep::options::SweepOptions;
use crate::{Error, Result, Retention};

/// A search reads one column, so many can run at once.
const SEARCHES_AT_ONCE: usize = 16;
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
    },
    NoColumn,
    BadValues(EngineError),
}

impl Retention {
    /// Finds the live rows of a request, and changes nothing. `grace` overrides the environment's.
    ///
    /// It fails if no dataset has the column, or if a dataset's column cannot hold one of the values.
    pub async fn plan_forget(&self, request: ForgetRequest, grace: Option<Duration>) -> Result<Forget> {
        let (within, now) = (request.check()?, wall_clock());
        let ForgetRequest { scope, column, values, reference, .. } = request;
        let is_quoted =
            |value: &String| value.len() >= TELLING_VALUE_BYTES && reference.iter().any(|text| text.contains(value));
        let mut notices = Vec::from_iter(values.iter().any(is_quoted).then(Notice::value_in_reference));
        notices.extend(values.iter().position(|value| value.contains(is_hard_to_see)).map(Notice::hidden_character));
        let count = values.iter().collect::<HashSet<_>>().len() as u64;
        let selector = Selector::new(&column, values);

        let (mut datasets, timeout) =
            (self.catalog.view().await?.datasets(Some(&scope)).await?, SweepOptions::new(now).timeout);
        let (new_datasets, unreadable) = self.follow_roots(Some(&scope), true, timeout).await?;
        let has_new_tables = !new_datasets.is_empty();
        datasets.extend(new_datasets);
        self.require(Capability::Forget, &datasets).await?;
        notices.extend(
            unreadable.iter().filter_map(|table| Some(Notice::not_searched(&table.dataset, table.error.as_ref()?))),
        );
        let grace = grace
            .or(datasets.iter().map(|dataset| Duration::from_secs(dataset.grace_seconds)).max())
            .unwrap_or_default();
        if !grace.is_zero() && finished_by(now, grace) > now + within {
            notices.push(Notice::grace_outlasts_deadline(grace, now + within));
        }

        let search = |dataset: Dataset| {
            let (this, owned, selector) = (self.clone(), dataset.clone(), selector.clone());
            async move { (dataset, isolated(timeout, async move { this.find(&owned, &selector).await }).await) }
        };
        let mut searches = stream::iter(datasets).map(search).buffered(SEARCHES_AT_ONCE);
        let (mut covered, mut tables, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
        while let Some((dataset, found)) = searches.next().await {
            let (rows_found, rows_free, blockers, step) = match found {
                Ok(Found::Rows { rows, free, holds }) => {
                    // The step becomes a scrub whenever a row is deleted, as after a hold's release.
                    let is_all_filtered = free == 0 && holds.iter().all(|hold| hold.kind == NoticeKind::RowsHeld);
                    (
                        rows,
                        free,
                        holds,
                        if rows == 0 || is_all_filtered { ErasureStep::Search } else { ErasureStep::Scrub },
                    )
                }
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
        if covered.is_empty() {
            return Err(Error::CannotForget {
                scope: scope.clone(),
                reason: format!("no dataset has the column `{column}`"),
            });
        }
        drop(searches);
        let mut forecast = ForgetReport {
            erasure: None,
            dry_run: true,
            scope,
            column,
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
        let tables_not_searched = unreadable.into_iter().map(|table| table.dataset).collect();
        Ok(Forget { forecast, selector, within, tables, tables_not_searched, has_new_tables })
    }

    async fn find(&self, dataset: &Dataset, selector: &Selector) -> Result<Found> {
        // The search needs no cache, and an empty one spares the check that the table exists.
        let mut table = self.open_with(dataset, Some(Cache::new(Vec::new())), None).await?;
        let rows = match forgetting(table.as_mut())?.find(selector).await {
            Err(EngineError::NoSuchColumn { .. }) => return Ok(Found::NoColumn),
            Err(error @ EngineError::BadSelector { .. }) => return Ok(Found::BadValues(error)),
            rows => rows?,
        };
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
        if rows == 0 || !holds.is_empty() || dataset.filtered_holds().next().is_none() {
            return Ok(Found::Rows { rows, free: if holds.is_empty() { rows } else { 0 }, holds });
        }
        let held = forgetting(table.as_mut())?.find_held(selector, &policy.row_rules.unwrap_or_default()).await?;
        Ok(Found::Rows { rows, free: rows.saturating_sub(held.iter().sum()), holds: Notice::rows_held(dataset, &held) })
    }
}
