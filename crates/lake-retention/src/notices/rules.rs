//! The notices about rules, holds with a filter, and caps.

use std::collections::BTreeSet;

use lake_catalog::{Dataset, DatasetId, Hold};
use lake_engine::{Facts, Keeper, RowFilter};

use super::{Notice, NoticeKind};
use crate::Unaffected;
use crate::filter::hold_label;
use crate::format::{self, bytes, count, list};

impl Notice {
    pub(crate) fn filter_unchecked(dataset: &DatasetId, error: &crate::Error) -> Self {
        let message = format!("{dataset} could not be read, and will not expire unless the filter suits it: {error}");
        Self::new(NoticeKind::FilterUnchecked, message)
    }

    pub(crate) fn filter_leaves_out(unaffected: &[Unaffected]) -> Option<Self> {
        let names: Vec<_> = unaffected.iter().map(|one| format!("{} (no `{}`)", one.dataset, one.column)).collect();
        let message = format!("it does not apply to the datasets that lack one of its columns: {}", list(&names));
        (!names.is_empty()).then(|| Self::new(NoticeKind::FilterDoesNotApply, message))
    }

    pub(crate) fn columns_absent(columns: &BTreeSet<String>) -> Option<Self> {
        let names: Vec<_> = columns.iter().map(|column| format!("`{column}`")).collect();
        let message = format!(
            "the table has never had {}, so a hold or a longer rule does without that condition, and a shorter rule that has it does not apply",
            list(&names)
        );
        (!names.is_empty()).then(|| Self::new(NoticeKind::FilterDoesNotApply, message))
    }

    pub(crate) fn rules_need_a_time_column(dataset: &Dataset) -> Option<Self> {
        let message = "the dataset has no time column, so its rules expire no row";
        let is_idle = dataset.registration.time_column.is_none() && !dataset.own_filters.rules.is_empty();
        is_idle.then(|| Self::new(NoticeKind::NoTimeColumn, message))
    }

    pub(crate) fn hold_is_in_this_catalog_only() -> Self {
        let message = "unlike a whole hold, this one lives in this catalog only. It puts no tag on a table and keeps no \
                       old version, so it does not stop the application, or a lake with another catalog";
        Self::new(NoticeKind::HoldInCatalogOnly, message)
    }

    /// One notice for each hold that keeps some rows of a forget. `counts` is in the order of the dataset's holds.
    ///
    /// It leaves out the filter, which may have the very value that is to be forgotten.
    pub(crate) fn rows_held(dataset: &Dataset, counts: &[u64]) -> Vec<Self> {
        let notice = |(hold, rows): (&Hold, &u64)| {
            Self::new(
                NoticeKind::RowsHeld,
                format!("{} kept by {}: {}", count(*rows, "row"), hold_label(hold), hold.reason),
            )
        };
        dataset.filtered_holds().zip(counts).filter(|(_, rows)| **rows > 0).map(notice).collect()
    }

    /// `nearest` is a column, and its value that is most like the filter's.
    pub(crate) fn hold_keeps_nothing(nearest: Option<(String, String)>) -> Self {
        let nearest =
            nearest.map(|(column, value)| format!("; the nearest value in `{column}` is '{}'", value.escape_debug()));
        Self::new(NoticeKind::HoldKeepsNothing, format!("the filter matches no row{}", nearest.unwrap_or_default()))
    }

    pub(crate) fn hold_shifts_cap(datasets: &[String]) -> Option<Self> {
        let message = format!(
            "the held rows count towards the cap of {}, which then takes other rows in their place; raise it to keep those",
            list(datasets)
        );
        (!datasets.is_empty()).then(|| Self::new(NoticeKind::HoldShiftsCap, message))
    }

    /// A hold of the environment that keeps nothing in a table, which has none of its columns.
    pub(crate) fn hold_lacks_columns(hold: &RowFilter) -> Self {
        let columns: Vec<_> = hold.columns().map(ToString::to_string).collect();
        let message =
            format!("{} keeps none of its rows, since the table lacks {}", hold.label(), format::columns(&columns));
        Self::new(NoticeKind::FilterDoesNotApply, message)
    }

    /// One notice for each hold that matches expired rows which a purge would destroy.
    pub(crate) fn expired_rows_held(dataset: &Dataset, counts: &[u64]) -> Vec<Self> {
        let notice = |(hold, rows): (&Hold, &u64)| {
            let message = format!(
                "{} matches {} that a purge would destroy; put them back with `lake undo`, or release the hold",
                hold_label(hold),
                count(*rows, "expired row")
            );
            Self::new(NoticeKind::RowsHeld, message)
        };
        dataset.filtered_holds().zip(counts).filter(|(_, rows)| **rows > 0).map(notice).collect()
    }

    pub(crate) fn capped(rows: u64, cap: u64) -> Self {
        let message = format!("the cap of {} takes {} that would have come due later", bytes(cap), count(rows, "row"));
        Self::new(NoticeKind::Capped, message)
    }

    pub(crate) fn over_cap(excess: u64, cap: u64, can_expire: bool, facts: &Facts) -> Self {
        let shares = || facts.parts.iter().flat_map(|part| &part.shares);
        let held: u64 = shares().filter(|share| matches!(share.keeper, Keeper::Hold(_))).map(|share| share.rows).sum();
        let timeless = facts.total(|part| part.null_times + part.unreadable_times);
        let kinds = [(held, "on hold"), (timeless, "with no time")].into_iter().filter(|(rows, _)| *rows > 0);
        let kinds = kinds
            .map(|(rows, why)| format!("{} {why}", count(rows, "row")))
            .chain(["any row under a day old".to_owned()]);
        let why = match (facts.unread_parts.is_some(), can_expire) {
            (true, _) => "the cap waits until its cold tier can be read".to_owned(),
            (_, false) => "it has no time column, so the cap takes no row".to_owned(),
            _ => format!("the cap spares {}, so it cannot be met and takes no row", list(&kinds.collect::<Vec<_>>())),
        };
        Self::new(
            NoticeKind::OverCap,
            format!("the table stays {} over its cap of {}: {why}", bytes(excess), bytes(cap)),
        )
    }

    pub(crate) fn held_over_cap(excess: u64, cap: u64) -> Self {
        let message = format!("the hold keeps the table {} over its cap of {}", bytes(excess), bytes(cap));
        Self::new(NoticeKind::OverCap, message)
    }
}
