//! Counts the rows that an edit exposes although it shortens no term: by ending a hold, or by handing tables to an outer
//! followed directory. It also tells the brake how many rows an edit was agreed to for.

use std::collections::HashMap;

use lake_catalog::{Dataset, Environment, Root};
use lake_engine::Timestamp;

use super::impact::Impact;
use crate::datasets::places::{known_places, path_from, place_of};
use crate::plan::table_policy::TablePolicy;
use crate::{Result, Retention};

/// What has lost some protection. Only the tables can tell whether that exposes a row.
#[derive(Default)]
pub(super) struct Loosened {
    /// Each dataset before and after one of its holds has ended.
    datasets: Vec<[Dataset; 2]>,
    /// Each place that is no longer followed by itself, with a directory around it that is.
    places: Vec<(String, Root)>,
    /// Each environment that has lost a hold, as it then is, with its directories. They may have tables that no sweep has seen.
    environments: Vec<(Environment, Vec<Root>)>,
}

/// The rows that an edit exposes in one table. They are its `rows_due`.
pub(super) struct Exposed {
    pub(super) impact: Impact,
    /// Whether a hold with a filter kept them through sweeps, so that the brake takes them for long due.
    pub(super) is_overdue: bool,
}

impl Loosened {
    pub(super) fn between(before: (&[Dataset], &[Root]), after: (&[Dataset], &[Root])) -> Self {
        let old: HashMap<_, _> = before.0.iter().map(|dataset| (&dataset.id, dataset)).collect();
        let released = |new: &Dataset| {
            let old = *old.get(&new.id).filter(|_| new.can_lose_rows() || new.sweep_state.has_active_erasures)?;
            let has_fewer = new.filtered_holds().count() < old.filtered_holds().count();
            (has_fewer || old.is_held() && !new.is_held()).then(|| [old.clone(), new.clone()])
        };
        let handed_over = |gone: &Root| {
            let place = place_of(&gone.uri);
            let around = after.1.iter().filter(|root| path_from(&place_of(&root.uri), &place).is_some());
            let outer = around.max_by_key(|root| root.uri.len()).filter(|root| place_of(&root.uri) != place)?;
            Some((place, outer.clone()))
        };
        Self {
            datasets: after.0.iter().filter_map(released).collect(),
            places: before.1.iter().filter_map(handed_over).collect(),
            environments: Vec::new(),
        }
    }

    pub(super) fn with_new_tables(mut self, before: &[Environment], (after, roots): (&[Environment], &[Root])) -> Self {
        let holds =
            |environment: &Environment| environment.filters.holds.len() + usize::from(environment.hold.is_some());
        for new in after.iter().filter(|new| before.iter().any(|old| old.name == new.name && holds(old) > holds(new))) {
            let own: Vec<_> = roots.iter().filter(|root| root.environment == new.name).cloned().collect();
            self.environments.extend((!own.is_empty()).then(|| (new.clone(), own)));
        }
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.datasets.is_empty() && self.places.is_empty() && self.environments.is_empty()
    }
}

impl Retention {
    /// `roots` are the followed directories after the edit. A table that cannot be read counts as exposed.
    pub(super) async fn exposed_by(&self, loosened: &Loosened, roots: &[Root], now: Timestamp) -> Result<Vec<Exposed>> {
        let mut exposed = Vec::new();
        let counted = self.impacts(loosened.datasets.as_flattened(), now).await;
        for ([old, new], [before, after]) in loosened.datasets.iter().zip(counted.as_chunks::<2>().0) {
            let is_whole = old.is_held() && !new.is_held();
            let rows_due = after.rows_due.saturating_sub(if is_whole { 0 } else { before.rows_due });
            let bytes_due = after.bytes_due.saturating_sub(if is_whole { 0 } else { before.bytes_due });
            // The table still has the hold's tag.
            let rows_to_forget = after.rows_to_forget.saturating_sub(before.rows_to_forget);
            let impact = Impact {
                rows_due,
                bytes_due,
                rows_to_forget,
                held: new.is_held(),
                braked: before.braked,
                ..after.clone()
            };
            exposed.extend(
                (rows_due + rows_to_forget > 0 || impact.error.is_some())
                    .then_some(Exposed { impact, is_overdue: !is_whole }),
            );
        }
        for (place, outer) in &loosened.places {
            let mut view = self.catalog.view().await?;
            let (environment, known) = (view.environment(&outer.environment).await?, known_places(&mut view).await?);
            drop(view);
            let mut tables = self.unregistered_expiring(&environment, std::slice::from_ref(outer), roots, &known).await;
            let is_inside = |uri: &str| uri == outer.uri || path_from(place, &place_of(uri)).is_some();
            tables.retain(|table| is_inside(&table.registration.uri));
            exposed.extend(
                self.impacts(&tables, now).await.into_iter().map(|impact| Exposed { impact, is_overdue: false }),
            );
        }
        for (environment, own) in &loosened.environments {
            let known = known_places(&mut self.catalog.view().await?).await?;
            let mut tables = self.unregistered_expiring(environment, own, roots, &known).await;
            // One that was renamed or copied comes with the hold, which the catalog still has.
            tables.iter_mut().for_each(|table| table.inherited_filters = environment.filters.clone());
            let impacts =
                self.impacts(&tables, now).await.into_iter().filter(|one| one.rows_due > 0 || one.error.is_some());
            exposed.extend(impacts.map(|impact| Exposed { impact, is_overdue: false }));
        }
        Ok(exposed)
    }

    /// An edit confirms whatever is due in the datasets that it tightens. This narrows that to the rows that are due now, so
    /// that a bad write before the next sweep still trips the brake.
    pub(super) async fn bound_confirmations(
        &self,
        before: &[Dataset],
        after: &[Dataset],
        now: Timestamp,
    ) -> Result<()> {
        let old: HashMap<_, _> = before.iter().map(|dataset| (&dataset.id, dataset.sweep_state.baseline)).collect();
        let is_confirmed = |dataset: &&Dataset| {
            let baseline = dataset.sweep_state.baseline;
            baseline.is_some_and(|new| new.cutoff.is_none()) && old.get(&dataset.id) != Some(&baseline)
        };
        let datasets: Vec<_> = after.iter().filter(is_confirmed).cloned().collect();
        if datasets.is_empty() {
            return Ok(());
        }
        let (impacts, mut change) = (self.impacts(&datasets, now).await, self.change().await?);
        // The yes was to an unknown count if the table cannot be read.
        for (dataset, impact) in datasets.iter().zip(impacts).filter(|(_, impact)| impact.error.is_none()) {
            if let Some(cutoff) = TablePolicy::for_dataset(dataset, now, None)?.cutoff() {
                change.bound_confirmed_rows(&dataset.id, cutoff, impact.rows_due).await?;
            }
        }
        Ok(change.commit().await?)
    }
}
