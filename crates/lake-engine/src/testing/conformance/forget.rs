//! The checks of [`Capability::Forget`].

use super::step::Step;
use super::suite::{Suite, provenance, rows, with_ids};
use crate::{Capability, Error, Result, RowRules, Selector, Traces};

impl Suite<'_> {
    pub(super) async fn check_forget(&self) -> Result<()> {
        self.forget_deletes_exactly_the_chosen_rows().await?;
        self.a_selector_that_does_not_fit_is_an_error().await?;
        if self.has(Capability::Undo).await? {
            self.undo_leaves_out_forgotten_rows().await?;
        }
        let (location, mut table) = self.table("forget_stopped", &[rows(0..3)]).await?;
        if self.has(Capability::Holds).await? {
            table.holds().ok_or(Capability::Holds)?.hold("case").await?;
            self.assert_stopped(&location, table.as_mut(), &Step::Forget(1), "a hold").await?;
            table.holds().ok_or(Capability::Holds)?.release("case").await?;
        }
        Ok(())
    }

    async fn forget_deletes_exactly_the_chosen_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("forget", &[rows(0..3), rows(3..4)]).await?;
        self.fixture.index(&location).await?;
        self.fixture.append(&location, &rows(4..7)).await?;
        assert_eq!(
            table.forgetting().ok_or(Capability::Forget)?.find(&with_ids(&[1, 3, 5, 99])).await?,
            3,
            "find must count the chosen rows, indexed or not"
        );
        let nobody = [with_ids(&[99])];
        assert_ne!(
            table.forgetting().ok_or(Capability::Forget)?.traces(&nobody).await?,
            [Traces::Found],
            "traces must not find a row that never was"
        );

        let stored = Selector::from_bytes("id", &with_ids(&[3, 5]).to_bytes());
        let selectors: Vec<_> = [with_ids(&[1])].into_iter().chain(stored).collect();
        assert_eq!(
            table
                .forgetting()
                .ok_or(Capability::Forget)?
                .forget(&selectors, &RowRules::default(), &provenance())
                .await?,
            [1, 2],
            "forget must count each selector's rows"
        );
        assert_eq!(self.fixture.ids(&location).await?, [0, 2, 4, 6], "forget must delete exactly the chosen rows");
        self.assert_idle(&location, table.as_mut(), &Step::Forget(1)).await?;

        // Row 1 is in a part that is still current, and row 3 only in older snapshots.
        let gone = [with_ids(&[1]), with_ids(&[3])];
        assert_eq!(
            table.forgetting().ok_or(Capability::Forget)?.traces(&gone).await?,
            [Traces::Found; 2],
            "traces must find a deleted row in any snapshot"
        );
        for step in [Step::Scrub, Step::CleanUp] {
            step.run(table.as_mut()).await?;
        }
        assert!(
            !table.forgetting().ok_or(Capability::Forget)?.traces(&gone).await?.contains(&Traces::Found),
            "traces must not find an erased row"
        );
        Ok(())
    }

    async fn a_selector_that_does_not_fit_is_an_error(&self) -> Result<()> {
        let (location, mut table) = self.table("forget_misfit", &[rows(0..3)]).await?;
        let missing =
            table.forgetting().ok_or(Capability::Forget)?.find(&Selector::new("nowhere", vec!["1".to_owned()])).await;
        assert!(matches!(missing, Err(Error::NoSuchColumn { .. })), "a missing column must be named: {missing:?}");
        let misfit = table
            .forgetting()
            .ok_or(Capability::Forget)?
            .forget(&[Selector::new("id", vec!["1".to_owned(), "one".to_owned()])], &RowRules::default(), &provenance())
            .await;
        assert!(matches!(misfit, Err(Error::BadSelector { .. })), "a value of another type must fail: {misfit:?}");
        assert_eq!(self.fixture.ids(&location).await?, [0, 1, 2], "a forget that fails must delete nothing");
        Ok(())
    }

    async fn undo_leaves_out_forgotten_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("forget_undo", &[rows(0..3), rows(3..8)]).await?;
        Step::Expire(5).run(table.as_mut()).await?;
        Step::Forget(6).run(table.as_mut()).await?;
        let expiries = table.undoing().ok_or(Capability::Undo)?.expiries().await?;
        assert_eq!(expiries.len(), 1, "forget must not be listed as an expiry");
        let count = table
            .undoing()
            .ok_or(Capability::Undo)?
            .undo(&expiries[0], &[with_ids(&[1, 4, 6])], &RowRules::default())
            .await?;
        let found = (count, self.fixture.ids(&location).await?);
        assert_eq!(found, (3, vec![0, 2, 3, 5, 7]), "undo must leave out the forgotten rows, and no others");
        Ok(())
    }
}
