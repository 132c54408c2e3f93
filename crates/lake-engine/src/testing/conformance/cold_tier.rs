//! The checks of [`Capability::ColdTier`].

use super::step::Step;
use super::suite::{Suite, before, day, extended, facts, provenance, rows};
use crate::{Capability, ColdTiers, Error, Facts, FactsOptions, Location, Part, Result, Table};

async fn facts_for_a_move(table: &mut dyn Table, tier: &Location) -> Result<Facts> {
    table
        .facts(&FactsOptions { expiry: Some(before(day(5))), cold_tier: Some(tier.clone()), ..FactsOptions::default() })
        .await
}

impl Suite<'_> {
    pub(super) async fn check_cold_tier(&self) -> Result<()> {
        self.a_tier_has_one_spelling_and_is_outside_every_table().await?;
        self.a_move_takes_only_the_given_parts_and_keeps_their_rows().await?;
        self.a_recall_makes_every_part_hot_again().await?;
        self.cold_files_go_only_when_no_snapshot_names_them().await?;
        self.a_renamed_table_owns_its_cold_files_once_it_is_adopted().await
    }

    fn tiers(&self) -> Result<&dyn ColdTiers> {
        Ok(self.engine.cold_tiers().ok_or(Capability::ColdTier)?)
    }

    /// The fixture's tier, ready for a move.
    pub(super) async fn tier(&self) -> Result<Location> {
        let tier = self.tiers()?.locate_tier(&self.fixture.tier_uri(self.root).await?).await?;
        self.tiers()?.probe_tier(&tier).await?;
        Ok(tier)
    }

    /// Moves every part, and then reconciles as a sweep does: an engine may need that to record that the move is over.
    pub(super) async fn move_every_part(&self, table: &mut dyn Table) -> Result<()> {
        let parts: Vec<_> = facts(table).await?.parts.iter().map(|part| part.id).collect();
        let work = table
            .cold_tier()
            .ok_or(Capability::ColdTier)?
            .move_to_tier(&parts, &self.tier().await?, &provenance())
            .await?;
        assert_eq!(work.parts_moved, parts.len() as u64, "move_to_tier must move the parts that it is given");
        table.reconcile().await.map(drop)
    }

    async fn a_tier_has_one_spelling_and_is_outside_every_table(&self) -> Result<()> {
        let tier = self.tier().await?;
        for spelling in [tier.to_string(), extended(&tier, "/")] {
            let located = self.tiers()?.locate_tier(&spelling).await?;
            assert_eq!(located, tier, "locate_tier must give one spelling for one place");
        }
        self.tiers()?.probe_tier(&tier).await?;

        let (location, _) = self.table("tier_inside", &[rows(0..1)]).await?;
        let inside = self.tiers()?.locate_tier(&format!("{}/cold", location.place())).await;
        let is_refused = matches!(inside, Err(Error::BadUri { .. }));
        assert!(is_refused, "locate_tier must refuse a place inside a table with BadUri: {inside:?}");
        Ok(())
    }

    async fn a_move_takes_only_the_given_parts_and_keeps_their_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("move", &[rows(0..3), rows(3..6), rows(6..7)]).await?;
        let tier = self.tier().await?;
        let gone = facts(table.as_mut()).await?.parts[2].id;
        self.fixture.index(&location).await?;
        self.fixture.delete(&location, &[1, 6]).await?;
        let old = facts_for_a_move(table.as_mut(), &tier).await?;
        let (moving, movable) = (vec![old.parts[0].id, gone], old.parts[0].movable_bytes);
        assert!(movable > 0 && movable <= old.parts[0].bytes, "facts must give the movable share of a hot part");
        assert!(!old.needs_cold_tier && old.stored_cold_bytes == 0, "a new table must have nothing in a cold tier");

        let work = table.cold_tier().ok_or(Capability::ColdTier)?.move_to_tier(&moving, &tier, &provenance()).await?;
        assert_eq!(work.parts_moved, 1, "move_to_tier must move the parts that it is given, except one that is gone");
        assert_eq!(work.bytes_moved, movable, "move_to_tier must move the bytes that the facts forecast");
        assert_eq!(self.fixture.ids(&location).await?, [0, 2, 3, 4, 5], "a move must keep every row readable");

        let new = facts_for_a_move(table.as_mut(), &tier).await?;
        let tiers: Vec<_> = new.parts.iter().map(|part| (part.cold_bytes, part.movable_bytes)).collect();
        assert_eq!(tiers, [(movable, 0), (0, old.parts[1].movable_bytes)], "only the moved part must be cold");
        let content = |part: &Part| (part.rows, part.due_rows, part.time, part.unindexed_rows);
        let is_same = new.parts.iter().map(content).eq(old.parts.iter().map(content));
        assert!(is_same, "a move must keep each part's rows, times and index");
        assert!(new.needs_cold_tier && new.stored_cold_bytes >= movable, "facts must count the cold files");
        let made = (new.snapshots.len() - old.snapshots.len()) as u64;
        assert_eq!(made, old.snapshots_before_a_move + 1, "a move must make the snapshots that the facts forecast");

        self.assert_idle(&location, table.as_mut(), &Step::Move(moving, tier)).await
    }

    async fn a_recall_makes_every_part_hot_again(&self) -> Result<()> {
        let (location, mut table) = self.table("recall", &[rows(0..3), rows(3..6)]).await?;
        self.assert_idle(&location, table.as_mut(), &Step::Recall).await?;
        self.move_every_part(table.as_mut()).await?;
        self.fixture.delete(&location, &[1]).await?;
        let cold_bytes = facts(table.as_mut()).await?.total(|part| part.cold_bytes);

        let work = table.cold_tier().ok_or(Capability::ColdTier)?.recall(&provenance()).await?;
        assert_eq!((work.parts_moved, work.bytes_moved), (2, cold_bytes), "recall must bring back every cold part");
        let new = facts(table.as_mut()).await?;
        assert!(!new.needs_cold_tier && new.total(|part| part.cold_bytes) == 0, "recall must leave no part cold");
        assert_eq!(self.fixture.ids(&location).await?, [0, 2, 3, 4, 5], "recall must keep exactly the live rows");
        self.assert_idle(&location, table.as_mut(), &Step::Recall).await
    }

    async fn cold_files_go_only_when_no_snapshot_names_them(&self) -> Result<()> {
        let (location, mut table) = self.table("collection", &[rows(0..3), rows(3..8)]).await?;
        self.move_every_part(table.as_mut()).await?;
        let moved = facts(table.as_mut()).await?;

        Step::Expire(5).run(table.as_mut()).await?;
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 7], "cold rows must expire as hot ones do");
        table.reconcile().await?;
        let kept = facts(table.as_mut()).await?.stored_cold_bytes;
        assert!(kept >= moved.stored_cold_bytes, "reconcile must keep the cold files that an old snapshot names");

        let newer = self.outlast_version_count(&location).await?;
        Step::CleanUp.run(table.as_mut()).await?;
        table.reconcile().await?;
        let left = facts(table.as_mut()).await?.stored_cold_bytes;
        let is_collected = left + moved.parts[0].cold_bytes <= kept;
        assert!(is_collected, "clean_up and reconcile must delete the cold files that no snapshot names");
        let hot = self.fixture.stored_ids(&location).await?;
        assert_eq!(hot, Vec::from_iter(newer.clone()), "the hot copy of a moved part must go with the old snapshots");
        let live = Vec::from_iter((5..8).chain(newer));
        assert_eq!(self.fixture.ids(&location).await?, live, "cold rows must be readable without their hot copy");
        Ok(())
    }

    async fn a_renamed_table_owns_its_cold_files_once_it_is_adopted(&self) -> Result<()> {
        let (location, mut table) = self.table("adoption", &[rows(0..3)]).await?;
        self.move_every_part(table.as_mut()).await?;
        self.assert_idle(&location, table.as_mut(), &Step::Adopt).await?;

        let location = self.fixture.rename(&location, self.root, "adopted").await?;
        let mut table = self.engine.open(&location, None).await?;
        // Either answer will do, since a rename need not put an engine in doubt.
        table.cold_tier().ok_or(Capability::ColdTier)?.adopt(&provenance()).await?;
        self.assert_idle(&location, table.as_mut(), &Step::Adopt).await?;
        assert_eq!(self.fixture.ids(&location).await?, [0, 1, 2], "adopt must keep every row readable");

        Step::Expire(5).run(table.as_mut()).await?;
        self.outlast_version_count(&location).await?;
        Step::CleanUp.run(table.as_mut()).await?;
        table.reconcile().await?;
        let left = facts(table.as_mut()).await?.stored_cold_bytes;
        assert_eq!(left, 0, "an adopted table must delete the cold files that it no longer needs");
        Ok(())
    }
}
