//! Puts a forget on the ledger, and deletes its live rows.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};
use lake_catalog::{Dataset, DatasetId, ErasureDetails, ErasureKind, ErasureStep, LedgerEntry, NewErasure};
use lake_engine::{Cache, FactsOptions, wall_clock};
use serde_json::json;

use super::{Forget, ForgetReport, ForgottenDataset, TABLES_AT_ONCE};
use crate::erasure::ledger::{Erasures, mark};
use crate::erasure::machine::Request;
use crate::isolate::{TIMEOUT, isolated};
use crate::notices::Notice;
use crate::plan::table_policy::TablePolicy;
use crate::retention::{READS_AT_ONCE, provenance_of};
use crate::{Error, Result, Retention};

impl Retention {
    /// Opens the request, and then deletes its live rows. Sweeps do the rest, and whatever a kill leaves undone.
    pub async fn forget(&self, forget: Forget) -> Result<ForgetReport> {
        let (id, mut entries) = self.open_request(&forget).await?;
        let Forget { forecast: mut report, selector, tables, unreadable, .. } = forget;
        (report.erasure, report.dry_run) = (Some(id), false);

        let (mut deletes, mut marks) = (Vec::new(), Vec::new());
        for (one, (uri, _)) in report.datasets.iter_mut().zip(&tables) {
            match entries.remove(uri) {
                None => (one.rows_deleted, one.notices) = (0, vec![Notice::lease_lost()]),
                Some((dataset, entry)) => {
                    report.deadline = entry.deadline;
                    if unreadable.iter().any(|table| table.registration.uri == *uri) {
                        continue;
                    }
                    if one.rows_found == 0 && one.notices.is_empty() {
                        marks.push(self.clone().mark_in(dataset, entry));
                    } else {
                        deletes.push(self.delete_from(dataset, Request::new(entry, Some(selector.clone())), one));
                    }
                }
            }
        }
        futures::join!(
            stream::iter(deletes).buffer_unordered(READS_AT_ONCE).collect::<()>(),
            stream::iter(marks).buffer_unordered(TABLES_AT_ONCE).collect::<()>(),
        );
        report.add_up();
        Ok(report)
    }

    /// Returns the request's id, and by URI each table's dataset as it is now and its entry.
    async fn open_request(&self, forget: &Forget) -> Result<(u64, HashMap<String, (Dataset, LedgerEntry)>)> {
        let (forecast, now) = (&forget.forecast, wall_clock());
        if forget.has_new_tables {
            self.follow_roots(Some(&forecast.scope), false, TIMEOUT).await?;
        }
        let details = ErasureDetails {
            reference: forecast.reference.clone(),
            column: Some(forecast.column.clone()),
            columns: if forecast.columns.len() > 1 { forecast.columns.clone() } else { Vec::new() },
            values: Some(forecast.values),
            datasets_without_column: forecast.datasets_without_column.iter().map(DatasetId::to_string).collect(),
            tables_not_searched: forget.tables_not_searched.clone(),
        };
        let new = NewErasure {
            kind: ErasureKind::Forget,
            scope: forecast.scope.clone(),
            requested_at: now,
            deadline: now + forget.within,
            details,
            selector: Some(forget.selector.to_bytes()),
        };
        let steps: HashMap<_, _> = forget.tables.iter().cloned().collect();
        let mut change = self.change().await?;
        let mut datasets = change.datasets(Some(&forecast.scope)).await?;
        let registered: HashSet<_> = datasets.iter().map(|dataset| dataset.registration.uri.clone()).collect();
        let lacking: HashSet<_> = forecast.datasets_without_column.iter().collect();
        datasets.retain(|dataset| !lacking.contains(&dataset.id));
        datasets
            .extend(forget.unreadable.iter().filter(|table| !registered.contains(&table.registration.uri)).cloned());
        // A dataset that was registered since the search is left to the next sweep.
        let step = |dataset: &Dataset| steps.get(&dataset.registration.uri).copied().unwrap_or(ErasureStep::Wait);
        let parts: Vec<_> = datasets.iter().map(|dataset| (dataset, step(dataset))).collect();
        let mut entries = change.open_erasure(&new, &parts).await?;
        for (dataset, entry) in
            datasets.iter().zip(&mut entries).filter(|(one, _)| !registered.contains(&one.registration.uri))
        {
            let own = forecast.datasets.iter().filter(|one| one.dataset == dataset.id).flat_map(|one| &one.notices);
            entry.progress.blockers = own.map(Notice::to_stored).collect();
            change.save_erasure(entry).await?;
        }
        let gone = || Error::CannotForget {
            scope: forecast.scope.clone(),
            reason: "the datasets were unregistered meanwhile".to_owned(),
        };
        let id = entries.first().ok_or_else(gone)?.erasure;
        let record = json!({
            "erasure": id,
            "reference": forecast.reference,
            "column": forecast.columns.join(", "),
            "values": forecast.values,
            "deadline": new.deadline,
        });
        change.record("erasure.requested", &forecast.scope, record).await?;
        change.commit().await?;
        let by_uri = datasets.into_iter().zip(entries).map(|pair| (pair.0.registration.uri.clone(), pair));
        Ok((id, by_uri.collect()))
    }

    /// For a table with no live row of the request. Its older versions may still have some.
    async fn mark_in(self, dataset: Dataset, entry: LedgerEntry) {
        let work = async move {
            mark(self.open_with(&dataset, Some(Cache::new(Vec::new())), None).await?.as_mut(), &entry).await;
            Ok(())
        };
        if let Err(error) = isolated(TIMEOUT, work).await {
            tracing::info!(error, "left the mark of a forget to the next sweep");
        }
    }

    /// Deletes one dataset's rows, and puts the result in the ledger and in `report`.
    async fn delete_from(&self, dataset: Dataset, request: Request, report: &mut ForgottenDataset) {
        let (mut erasures, mut rows) = (Erasures::new(self, &dataset, vec![request]), 0);
        let deleted = async {
            let policy = TablePolicy::for_dataset(&dataset, wall_clock(), None)?;
            let (mut table, executor) = self.open_for_steps(&dataset, provenance_of("forget")).await?;
            let facts = table.facts(&FactsOptions::default()).await?;
            rows = erasures.before_steps(table.as_mut(), &facts, &policy, &executor).await?;
            Ok::<_, Error>(())
        };
        if let Err(error) = deleted.await {
            erasures.block(&[Notice::step_failed(error)]);
        }
        erasures.block_by_row_holds();
        let mut blockers: Vec<_> =
            erasures.active().flat_map(|request| request.blockers.clone().into_notices()).collect();
        blockers.extend(erasures.save_findings().await.err().map(Notice::step_failed));
        (report.rows_deleted, report.notices) = (rows, blockers);
    }
}
