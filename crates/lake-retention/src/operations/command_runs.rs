//! Lists past purges, forgets and undos in one form. The audit log and the ledger have their records.

use lake_catalog::{AuditRecord, ErasureKind, ErasureRecord, Filter};
use lake_engine::Timestamp;
use serde::Serialize;

use crate::{Result, Retention, format};

/// A command that changes rows, other than a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CommandKind {
    /// `lake purge`
    Purge,
    /// `lake forget`
    Forget,
    /// `lake undo`
    Undo,
}

impl CommandKind {
    /// The actions under which the audit log records it.
    pub fn actions(self) -> &'static [&'static str] {
        match self {
            Self::Purge => &["dataset.purged"],
            Self::Forget => &["erasure.requested", "dataset.forgotten"],
            Self::Undo => &["dataset.undone"],
        }
    }
}

/// One past command.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommandRun {
    /// A forget has the id of its erasure, and the others that of their audit record.
    pub id: u64,
    /// Which command it was.
    pub kind: CommandKind,
    /// Who ran it.
    pub actor: String,
    /// When it was recorded.
    pub at: Timestamp,
    /// The environment or the dataset that it was run for.
    pub scope: String,
    /// For a purge, `erased` or `not_erased` as it reported. For a forget, the state of its erasure now. Else `undone`.
    pub status: String,
    /// The rows that it deleted or put back.
    pub rows: u64,
    /// The id of its erasure.
    pub erasure: Option<u64>,
}

fn of_audit_record(kind: CommandKind, record: AuditRecord) -> CommandRun {
    let (status, rows) = match (kind, record.after["erased"].as_bool()) {
        (CommandKind::Undo, _) => ("undone", "rows_restored"),
        (_, Some(true)) => ("erased", "rows_expired"),
        _ => ("not_erased", "rows_expired"),
    };
    CommandRun {
        id: record.id,
        kind,
        actor: record.actor,
        at: record.at,
        scope: record.dataset.unwrap_or(record.environment),
        status: status.to_owned(),
        rows: record.after[rows].as_u64().unwrap_or_default(),
        erasure: record.after["erasure"].as_u64(),
    }
}

fn of_erasure(record: ErasureRecord) -> CommandRun {
    CommandRun {
        id: record.id,
        kind: CommandKind::Forget,
        actor: record.requested_by,
        at: record.requested_at,
        scope: record.scope,
        status: format::word(record.state),
        rows: record.rows_deleted,
        erasure: Some(record.id),
    }
}

impl Retention {
    /// The past commands of one kind that pass `filter`, newest first.
    pub async fn command_runs(&self, kind: CommandKind, filter: &Filter) -> Result<Vec<CommandRun>> {
        let mut view = self.catalog.view().await?;
        if kind == CommandKind::Forget {
            return Ok(view
                .erasures(filter, Some(ErasureKind::Forget), None)
                .await?
                .into_iter()
                .map(of_erasure)
                .collect());
        }
        let records = view.audit_records(filter, kind.actions().first().copied()).await?;
        Ok(records.into_iter().map(|record| of_audit_record(kind, record)).collect())
    }
}
