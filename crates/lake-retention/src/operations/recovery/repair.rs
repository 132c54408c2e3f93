use lake_engine::{Capability, Repair, RepairOptions, wall_clock};
use serde::Serialize;

use super::TableRef;
use crate::Result;
use crate::plan::table_policy::TablePolicy;
use crate::retention::provenance_of;

/// What a repair may do.
#[derive(Clone, Copy, Debug, Default)]
pub struct RepairRequest {
    /// Whether it only says what it would do.
    pub dry_run: bool,
    /// Whether it reads every row and index to find the damage.
    pub deep: bool,
    /// The rows that the operator has agreed to lose. With `None`, it may lose nothing.
    pub max_rows_lost: Option<u64>,
}

/// One step of a repair.
#[derive(Clone, Debug, Serialize)]
pub struct Action {
    /// Such as `drop_rows`.
    pub kind: &'static str,
    /// A sentence in the imperative.
    pub message: String,
}

/// What a repair did to one table, or would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableRepair {
    /// The table's name.
    pub table: String,
    /// Where it is.
    pub uri: String,
    /// The live rows that are dropped.
    pub rows_lost: u64,
    /// The rows that stay, with some of their columns null.
    pub rows_incomplete: u64,
    /// Whether it gives up a row, a value, a commit or an old version.
    pub needs_confirmation: bool,
    /// Whether it gives up a commit that nothing is known of. Its rows are not in `rows_lost`, and any that it deleted return.
    pub may_bring_rows_back: bool,
    /// Its steps. A healthy table has none.
    pub actions: Vec<Action>,
    /// Why the table was not repaired, or not all of it.
    pub error: Option<String>,
}

impl TableRef {
    /// A failure is part of the report.
    pub async fn repair(&self, request: RepairRequest) -> TableRepair {
        let mut report =
            TableRepair { table: self.name.clone(), uri: self.location.to_string(), ..TableRepair::default() };
        if let Err(error) = self.try_repair(request, &mut report).await {
            report.error = Some(error.to_string());
        }
        report
    }

    async fn try_repair(&self, request: RepairRequest, report: &mut TableRepair) -> Result<()> {
        let mut table = self.open_for_a_change().await?;
        let (registered, mut options) = (self.dataset().await?, RepairOptions::default());
        (options.dry_run, options.deep, options.max_rows_lost) = (request.dry_run, request.deep, request.max_rows_lost);
        options.is_held =
            registered.iter().any(|(_, dataset)| dataset.is_held() || dataset.filtered_holds().next().is_some());
        let done = table.recovery().ok_or(Capability::Recovery)?.repair(&options, &provenance_of("repair")).await?;
        let Repair { rows_lost, rows_incomplete, loses, may_bring_rows_back, actions, unmended, .. } = done;
        report.error = unmended.first().map(|fault| format!("{}; {}", fault.what, fault.mend));
        (report.rows_lost, report.rows_incomplete) = (rows_lost, rows_incomplete);
        (report.needs_confirmation, report.may_bring_rows_back) = (loses, may_bring_rows_back);
        report.actions.extend(actions.into_iter().map(|action| Action { kind: action.kind, message: action.message }));
        if request.dry_run || report.actions.is_empty() {
            return Ok(());
        }
        self.record("dataset.repaired", &*report).await?;
        if let Some((retention, dataset)) = registered.filter(|_| may_bring_rows_back) {
            let (forgotten, rules) = (
                retention.reopen_erasures(&dataset).await?,
                TablePolicy::for_dataset(&dataset, wall_clock(), None)?.row_rules.unwrap_or_default(),
            );
            if !forgotten.is_empty() {
                let rows = table
                    .forgetting()
                    .ok_or(Capability::Forget)?
                    .forget(&forgotten, &rules, &provenance_of("forget"))
                    .await?;
                let message = format!("delete the rows of the open forgets again: {}", rows.iter().sum::<u64>());
                report.actions.push(Action { kind: "forget_again", message });
            }
        }
        Ok(())
    }
}
