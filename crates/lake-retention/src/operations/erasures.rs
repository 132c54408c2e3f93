//! The receipts of erasure requests.

use lake_catalog::{EnvName, ErasureDataset, ErasureKind, ErasureRecord, ErasureState, Filter};
use lake_engine::{Timestamp, wall_clock};
use serde::Serialize;
use utoipa::ToSchema;

use crate::format;
use crate::{Result, Retention};

const BEYOND_ANY_ERASURE: [&str; 3] = [
    "Backups, snapshots of the disk, and old object versions or replicas that a bucket keeps",
    "Exports, caches, and copies of a table that are not part of the request",
    "Blocks that the file system has freed and not yet overwritten",
];
const BEYOND_A_FORGET: &str =
    "Rows that have the values only in another column, and rows written after a dataset was done";

/// An erasure request, with all that an auditor needs to judge it.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Receipt {
    /// What the ledger has.
    #[serde(flatten)]
    pub record: ErasureRecord,
    /// Whether its deadline has passed while sweeps still work on it.
    pub overdue: bool,
    /// Where its rows may still be although it is done, because lake cannot see or change those places.
    pub beyond_reach: Vec<String>,
}

impl Receipt {
    fn new(record: ErasureRecord, now: Timestamp) -> Self {
        let mut beyond_reach = BEYOND_ANY_ERASURE.map(str::to_owned).to_vec();
        beyond_reach.extend((record.kind == ErasureKind::Forget).then(|| BEYOND_A_FORGET.to_owned()));
        let left_out = [
            ("Datasets that lack the column", &record.details.datasets_without_column),
            ("Tables that could not be registered", &record.details.tables_not_searched),
        ];
        let left_out = left_out.into_iter().filter(|(_, names)| !names.is_empty());
        beyond_reach.extend(left_out.map(|(which, names)| format!("{which}: {}", format::list(names))));
        let overdue = record.deadline < now && record.datasets.iter().any(|dataset| dataset.is_active());
        Self { record, overdue, beyond_reach }
    }

    /// The blocked datasets that a waiver gives up. A hold's release lets its dataset finish, so one that only holds block is
    /// among them only if no other is blocked.
    pub fn to_waive(&self) -> Vec<&ErasureDataset> {
        let blocked = self.record.datasets.iter().filter(|one| one.state == ErasureState::Blocked);
        let (held, others): (Vec<_>, Vec<_>) =
            blocked.partition(|one| one.notices.iter().all(|notice| matches!(&notice.kind[..], "held" | "rows_held")));
        // One that is waived still counts as another, so that a repeated command gives up no more.
        let chosen = if others.is_empty() { held } else { others };
        chosen.into_iter().filter(|one| one.is_active()).collect()
    }
}

impl Retention {
    /// The requests that pass `filter`, and have this kind and state if those are given. Newest first.
    pub async fn erasures(
        &self,
        filter: &Filter,
        kind: Option<ErasureKind>,
        state: Option<ErasureState>,
    ) -> Result<Vec<Receipt>> {
        let records = self.catalog.view().await?.erasures(filter, kind, state).await?;
        Ok(records.into_iter().map(|record| Receipt::new(record, wall_clock())).collect())
    }

    /// One request. With an environment, a request of any other is unknown.
    pub async fn erasure(&self, id: u64, environment: Option<&EnvName>) -> Result<Receipt> {
        let mut view = self.catalog.view().await?;
        let mut record = view.erasure(id, environment).await?;
        // The ledger learns that a hold has been released only from the next sweep.
        for entry in record.datasets.iter_mut().filter(|one| one.state == ErasureState::Blocked && one.waived.is_none())
        {
            if let Some(now) = view.dataset_at(&entry.uri).await?.filter(|now| !now.is_held()) {
                let has_filtered_holds = now.filtered_holds().next().is_some();
                entry
                    .notices
                    .retain(|notice| notice.kind != "held" && (notice.kind != "rows_held" || has_filtered_holds));
                if entry.notices.is_empty() {
                    entry.state = ErasureState::Open;
                }
            }
        }
        if record.state == ErasureState::Blocked && record.datasets.iter().all(|one| one.state != ErasureState::Blocked)
        {
            record.state = ErasureState::Open;
        }
        Ok(Receipt::new(record, wall_clock()))
    }

    /// Gives up [the datasets](Receipt::to_waive) that the operator was `shown`. They never count as done, and the receipt
    /// shows who did this and why.
    pub async fn waive_erasure(&self, shown: &Receipt, reason: &str) -> Result<Receipt> {
        let (id, uris) = (shown.record.id, shown.to_waive().into_iter().map(|one| one.uri.as_str()).collect());
        let mut change = self.change().await?;
        change.waive_erasure(id, &uris, reason).await?;
        change.commit().await?;
        self.erasure(id, None).await
    }
}
