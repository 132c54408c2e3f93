//! The checks of [`Capability::Recovery`].

use super::suite::{Suite, provenance, rows, with_ids};
use crate::{Capability, Error, Point, Recovery, RepairOptions, Result, RollbackOptions, Table};

fn of(table: &mut dyn Table) -> Result<&mut dyn Recovery> {
    Ok(table.recovery().ok_or(Capability::Recovery)?)
}

async fn newest(table: &mut dyn Table) -> Result<u64> {
    Ok(of(table)?.history(u64::MAX, 1, false).await?[0].serial)
}

impl Suite<'_> {
    pub(super) async fn check_recovery(&self) -> Result<()> {
        self.the_history_shows_each_change_of_rows().await?;
        self.a_rollback_can_itself_be_rolled_back().await?;
        self.a_rollback_keeps_to_holds_and_forgets().await?;
        self.a_repair_loses_only_what_was_agreed().await
    }

    async fn the_history_shows_each_change_of_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("history", &[rows(0..3), rows(3..8)]).await?;
        self.fixture.tag(&location, "before").await?;
        self.fixture.delete(&location, &[1, 4]).await?;
        let page = of(table.as_mut())?.history(u64::MAX, 2, false).await?;
        let shown: Vec<_> = page.iter().map(|entry| (entry.rows, entry.rows_change, entry.tags.len())).collect();
        assert_eq!(shown, [(Some(6), Some(-2), 0), (Some(8), Some(5), 1)], "history must give the newest first");
        let next = of(table.as_mut())?.history(page[1].first_serial, 1, false).await?;
        assert_eq!(next[0].rows, Some(3), "history must go on below `before`");
        Ok(())
    }

    async fn a_rollback_can_itself_be_rolled_back(&self) -> Result<()> {
        let (location, mut table) = self.table("rollback", &[rows(0..4)]).await?;
        self.fixture.tag(&location, "good").await?;
        self.fixture.delete(&location, &[1, 2]).await?;
        self.fixture.append(&location, &rows(7..8)).await?;
        let (old, mut options) = (self.state(&location).await?, RollbackOptions::new(Point::Tag("good".to_owned())));
        options.dry_run = true;
        let forecast = of(table.as_mut())?.roll_back(&options, &provenance()).await?;
        assert_eq!((forecast.rows, forecast.rows_returned, forecast.rows_lost), (4, 2, 1), "roll_back must count");
        assert_eq!(self.state(&location).await?, old, "a dry run of roll_back must write nothing");
        options.dry_run = false;
        assert_eq!(of(table.as_mut())?.roll_back(&options, &provenance()).await?, forecast, "it must do as it said");
        assert_eq!(self.fixture.ids(&location).await?, [0, 1, 2, 3], "roll_back must give the older rows");
        of(table.as_mut())?.roll_back(&RollbackOptions::new(Point::Serial(forecast.from)), &provenance()).await?;
        assert_eq!(self.fixture.ids(&location).await?, [0, 3, 7], "roll_back must keep the snapshot that it leaves");
        Ok(())
    }

    async fn a_rollback_keeps_to_holds_and_forgets(&self) -> Result<()> {
        let (location, mut table) = self.table("bound_rollback", &[rows(0..4)]).await?;
        let mut options = RollbackOptions::new(Point::Serial(newest(table.as_mut()).await?));
        self.fixture.delete(&location, &[1, 2]).await?;
        self.fixture.append(&location, &rows(7..8)).await?;
        of(table.as_mut())?.mark_forget("1-1").await?;
        let crossing = of(table.as_mut())?.roll_back(&options, &provenance()).await;
        assert!(matches!(crossing, Err(Error::Refused { .. })), "roll_back must not cross a forget's mark");
        (options.known_forgets, options.forgotten) = (vec!["1-1".to_owned()], vec![with_ids(&[1])]);
        let held =
            of(table.as_mut())?.roll_back(&RollbackOptions { is_held: true, ..options.clone() }, &provenance()).await;
        assert!(matches!(held, Err(Error::Refused { .. })), "roll_back must not lose a held row");
        of(table.as_mut())?.roll_back(&options, &provenance()).await?;
        assert_eq!(self.fixture.ids(&location).await?, [0, 2, 3], "roll_back must leave forgotten rows deleted");
        Ok(())
    }

    async fn a_repair_loses_only_what_was_agreed(&self) -> Result<()> {
        let (location, mut table) = self.table("repair", &[rows(0..3), rows(3..8)]).await?;
        let (old, mut options) = (self.state(&location).await?, RepairOptions::default());
        assert_eq!(of(table.as_mut())?.repair(&options, &provenance()).await?.actions, [], "it is healthy");
        assert_eq!(self.state(&location).await?, old, "repair must do nothing to a healthy table");
        self.fixture.lose_file(&location, 1).await?;
        for (max_rows_lost, is_held) in [(None, false), (Some(2), false), (Some(3), true)] {
            let bounded = RepairOptions { max_rows_lost, is_held, ..options.clone() };
            let refused = of(table.as_mut())?.repair(&bounded, &provenance()).await;
            assert!(matches!(refused, Err(Error::Refused { .. })), "repair must keep to {bounded:?}");
        }
        options.max_rows_lost = Some(3);
        assert_eq!(of(table.as_mut())?.repair(&options, &provenance()).await?.rows_lost, 3, "repair must count");
        assert_eq!(self.fixture.ids(&location).await?, [3, 4, 5, 6, 7], "repair must keep the readable rows");
        assert_eq!(of(table.as_mut())?.repair(&options, &provenance()).await?.actions, [], "one repair must do");
        Ok(())
    }
}
