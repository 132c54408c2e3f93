use lake_catalog::{Dataset, ErasureKind, Filter};
use lake_engine::{Capability, Point, Rollback, RollbackOptions, wall_clock};
use serde::Serialize;

use super::TableRef;
use super::history::{HistoryLine, HistoryPage};
use crate::assess::Options;
use crate::erasure::ledger::{mark_of, selector_of};
use crate::erasure::machine::narrowed;
use crate::plan::table_policy::TablePolicy;
use crate::retention::provenance_of;
use crate::{Result, Retention};

/// How many lines of the history a rollback shows as lost.
const WRITES_SHOWN: usize = 20;

/// What a rollback did, or would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RollbackReport {
    /// The table's name.
    pub table: String,
    /// Where it is.
    pub uri: String,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The version that was the newest, to which another rollback can return.
    pub from: u64,
    /// The version that it goes back to.
    pub to: u64,
    /// The newest version afterwards.
    pub version: u64,
    /// The live rows afterwards.
    pub rows: u64,
    /// Those that are not live now. An updated row counts here and in `rows_lost`.
    pub rows_returned: u64,
    /// The live rows that go.
    pub rows_lost: u64,
    /// The rows that stay deleted because they were forgotten.
    pub rows_forgotten: u64,
    /// The columns that go.
    pub columns_lost: Vec<String>,
    /// The newest of the writes that it takes back.
    pub writes_lost: Vec<HistoryLine>,
    /// Whether the next sweep would expire rows of it again. Before the rollback, true means that it takes back an expiry.
    pub expires_again: bool,
}

/// Binds a rollback by the dataset's holds and open forgets, and names the forgets that it may therefore cross.
async fn bind(options: &mut RollbackOptions, retention: &Retention, dataset: &Dataset, may_cross: bool) -> Result<()> {
    options.is_held = dataset.is_held();
    options.rules = (*TablePolicy::for_dataset(dataset, wall_clock(), None)?.row_rules.unwrap_or_default()).clone();
    let (mut view, uri, mut filter) = (retention.catalog.view().await?, &dataset.registration.uri, Filter::default());
    for entry in view.unfinished_erasures(uri).await?.into_iter().filter(|entry| entry.is_active()) {
        options.forgotten.extend(selector_of(&entry)?.map(|selector| narrowed(&selector, &entry)));
    }
    filter.dataset = Some(dataset.id.clone());
    let mut has_waived = false;
    for request in view.erasures(&filter, Some(ErasureKind::Forget), None).await?.into_iter().filter(|_| may_cross) {
        // A request that is done has left no version with its rows. One that was waived has lost its hashes.
        for part in request.datasets.iter().filter(|part| part.uri == *uri) {
            has_waived |= part.waived.is_some();
            options.known_forgets.extend(part.waived.is_none().then(|| mark_of(request.id, request.requested_at)));
        }
    }
    options.known_forgets.extend((may_cross && !has_waived).then(String::new));
    Ok(())
}

impl TableRef {
    /// What a rollback would do. It changes nothing, and fails if the rollback would.
    pub async fn plan_rollback(&self, to: Point) -> Result<RollbackReport> {
        let mut options = RollbackOptions::new(to);
        options.dry_run = true;
        self.try_rollback(options).await
    }

    /// Makes a planned rollback. With `is_exact`, it fails if the table has been written to since.
    pub async fn roll_back(&self, plan: &RollbackReport, is_exact: bool) -> Result<RollbackReport> {
        let mut options = RollbackOptions::new(Point::Serial(plan.to));
        options.from = is_exact.then_some(plan.from);
        let mut report = self.try_rollback(options).await?;
        if let Some((retention, dataset)) = self.dataset().await?.filter(|_| report.version != report.from) {
            retention.reopen_erasures(&dataset).await?;
            if let Ok(after) = retention.assess(&dataset, wall_clock(), None, Options::default()).await {
                report.expires_again = !after.is_held() && after.facts.total(|part| part.due_rows) > 0;
            }
            self.record("dataset.rolled_back", &report).await?;
        }
        Ok(report)
    }

    async fn try_rollback(&self, mut options: RollbackOptions) -> Result<RollbackReport> {
        let mut table = self.open_for_a_change().await?;
        let registered = self.dataset().await?;
        if let Some((retention, dataset)) = &registered {
            bind(&mut options, retention, dataset, self.is_named).await?;
        }
        let done =
            table.recovery().ok_or(Capability::Recovery)?.roll_back(&options, &provenance_of("rollback")).await?;
        let Rollback {
            from, to, serial, rows, rows_returned, rows_lost, rows_forgotten, columns_lost, forgets, ..
        } = done;
        if forgets.iter().any(|request| !options.known_forgets.contains(request)) {
            let advice = match self.is_named {
                true => {
                    "The request was waived, or another catalog made it, so lake cannot tell those rows from the others"
                }
                false => "Only the catalog can leave them out, so name the dataset as ENV/NAME",
            };
            let reason = format!("version {to} may have rows that were forgotten since. {advice}");
            return Err(lake_engine::Error::Refused { location: self.location.to_string(), reason }.into());
        }
        let mut writes_lost =
            self.history(HistoryPage { before: Some(from + 1), limit: WRITES_SHOWN, folds: true }).await?.versions;
        writes_lost.retain(|line| line.version > to);
        if let Some(cut) = writes_lost.last_mut().filter(|line| line.first_version <= to) {
            (cut.first_version, cut.rows_change) = (to + 1, None);
        }
        Ok(RollbackReport {
            table: self.name.clone(),
            uri: self.location.to_string(),
            dry_run: options.dry_run,
            expires_again: writes_lost.iter().any(|line| line.operation == "expire") && !options.is_held,
            from,
            to,
            version: serial,
            rows,
            rows_returned,
            rows_lost,
            rows_forgotten,
            columns_lost,
            writes_lost,
        })
    }
}
