//! The checks of [`Capability::Rules`].

use std::sync::Arc;

use chrono::TimeDelta;

use super::suite::{Suite, before, day, provenance, rows, with_ids};
use crate::testing::{Row, TIME_COLUMN};
use crate::{
    CapCutoff, Capability, ColumnPath, Condition, Error, Facts, FactsOptions, Keeper, Literal, Result, RowFilter,
    RowRule, RowRules, Share, Table, TimeColumn,
};

pub(super) fn one_of(column: &str, numbers: &[i64]) -> RowFilter {
    let literals = numbers.iter().map(|number| Literal::Number(number.to_string())).collect();
    RowFilter::new("the filter", Condition::In(ColumnPath(vec![column.to_owned()]), literals))
}

/// With the cutoff at day 5, it is day 15.
fn ten_days(rules: impl IntoIterator<Item = (RowFilter, i64)>) -> RowRules {
    let rules = rules.into_iter().map(|(filter, days)| RowRule::new(filter, TimeDelta::days(days))).collect();
    RowRules { lifetime: TimeDelta::days(10), rules, ..RowRules::default() }
}

fn due_by_keeper(shares: impl IntoIterator<Item = Share>) -> Vec<(Keeper, u64, u64)> {
    let due = Share::sum(shares).into_iter().filter(|share| share.due_rows > 0);
    due.map(|share| (share.keeper, share.due_rows, share.capped_rows)).collect()
}

async fn facts_by(table: &mut dyn Table, rules: &RowRules) -> Result<Facts> {
    let (expiry, row_rules) = (Some(before(day(5))), Some(Arc::new(rules.clone())));
    table.facts(&FactsOptions { expiry, row_rules, overhead: true, ..FactsOptions::default() }).await
}

async fn expire_by(table: &mut dyn Table, rules: &RowRules, cutoff: i64) -> Result<Vec<Share>> {
    Ok(table
        .rules()
        .ok_or(Capability::Rules)?
        .expire_by_rules(&before(day(cutoff)), &Arc::new(rules.clone()), &provenance())
        .await?
        .1)
}

impl Suite<'_> {
    pub(super) async fn check_rules(&self) -> Result<()> {
        self.the_longest_rule_wins_and_a_hold_outranks_it().await?;
        self.a_filter_that_does_not_fit_stops_expiry().await?;
        self.a_row_can_have_its_own_expiry().await?;
        self.a_cap_takes_the_rows_that_come_due_first().await?;
        if self.has(Capability::Forget).await? {
            self.forget_leaves_held_rows().await?;
        }
        Ok(())
    }

    async fn the_longest_rule_wins_and_a_hold_outranks_it(&self) -> Result<()> {
        let timeless = vec![Row { id: 20, time: None }];
        let (location, mut table) = self.table("rules", &[rows(0..3), rows(3..12), timeless]).await?;
        let mut rules = ten_days([(one_of("id", &[1, 8, 9, 11, 20]), 5), (one_of("id", &[1, 9]), 30)]);
        rules.holds = vec![one_of("id", &[2, 8])];

        let found = facts_by(table.as_mut(), &rules).await?;
        let shares = || found.parts.iter().flat_map(|part| part.shares.clone());
        let sizes: Vec<_> = Share::sum(shares()).iter().map(|share| (share.keeper, share.rows)).collect();
        let expected = [(Keeper::Lifetime, 7), (Keeper::Rule(0), 1), (Keeper::Rule(1), 2), (Keeper::Hold(0), 2)];
        assert_eq!(sizes, expected, "the shares must count each row under its hold, or else its longest rule");
        let due = (found.total(|part| part.due_rows), due_by_keeper(shares()));
        assert_eq!(due, (3, vec![(Keeper::Lifetime, 3, 0)]), "the facts must count a row as due by its own rule");

        let expired = expire_by(table.as_mut(), &rules, 7).await?;
        let left = self.fixture.ids(&location).await?;
        assert_eq!(left, [1, 2, 7, 8, 9, 10, 20], "expire must follow the row rules");
        let expected = [(Keeper::Lifetime, 5, 0), (Keeper::Rule(0), 1, 0)];
        assert_eq!(due_by_keeper(expired), expected, "expire_by_rules must count the rows by rule");

        let old = self.state(&location).await?;
        let again = (expire_by(table.as_mut(), &rules, 7).await?, self.state(&location).await?);
        assert_eq!(again, (Vec::new(), old), "expire_by_rules must change nothing when it has nothing to do");
        Ok(())
    }

    async fn a_filter_that_does_not_fit_stops_expiry(&self) -> Result<()> {
        let (location, mut table) = self.table("rules_misfit", &[rows(0..8)]).await?;
        table.rules().ok_or(Capability::Rules)?.check_filter(&one_of("id", &[1])).await?;
        let missing = table.rules().ok_or(Capability::Rules)?.check_filter(&one_of("nowhere", &[1])).await;
        assert!(matches!(missing, Err(Error::NoSuchColumn { .. })), "a missing column must be named: {missing:?}");
        let misfit = table.rules().ok_or(Capability::Rules)?.check_filter(&one_of(TIME_COLUMN, &[1])).await;
        assert!(matches!(misfit, Err(Error::BadFilter { .. })), "a literal of another type must fail: {misfit:?}");

        let mut rules = ten_days([(one_of("nowhere", &[1]), 30)]);
        let result = expire_by(table.as_mut(), &rules, 5).await;
        assert!(matches!(result, Err(Error::BadFilter { .. })), "a lost column must stop expiry: {result:?}");
        assert_eq!(self.fixture.ids(&location).await?.len(), 8, "an expiry that fails must delete nothing");

        rules.optional_columns.insert("nowhere".to_owned());
        let found = facts_by(table.as_mut(), &rules).await?;
        assert_eq!(found.absent_columns, rules.optional_columns, "the facts must name an absent optional column");
        assert_eq!(found.total(|part| part.due_rows), 5, "a filter on an absent optional column must match no row");
        Ok(())
    }

    async fn a_row_can_have_its_own_expiry(&self) -> Result<()> {
        let (location, mut table) = self.table("rules_own", &[rows(13..17)]).await?;
        let mut rules = ten_days([(one_of("id", &[13]), 30)]);
        rules.expires_column = Some(TimeColumn::new(TIME_COLUMN, None));
        expire_by(table.as_mut(), &rules, 5).await?;
        assert_eq!(self.fixture.ids(&location).await?, [15, 16], "a row's own expiry must outrank the rules");
        Ok(())
    }

    async fn a_cap_takes_the_rows_that_come_due_first(&self) -> Result<()> {
        let (location, mut table) = self.table("rules_cap", &[rows(4..12)]).await?;
        let mut rules = ten_days([(one_of("id", &[5]), 30), (one_of("id", &[11]), 5)]);
        rules.holds = vec![one_of("id", &[6])];
        let part = facts_by(table.as_mut(), &rules).await?.parts[0].id;
        let mut found =
            table.rules().ok_or(Capability::Rules)?.cap_rows(part, &before(day(5)), &Arc::new(rules.clone())).await?;
        found.sort_by_key(|row| row.due);
        let times: Vec<_> = found.iter().map(|row| row.due).collect();
        let expected = [None, Some(16), Some(17), Some(18), Some(19), Some(20), Some(35)].map(|due| due.map(day));
        assert_eq!(times, expected, "cap_rows must give every row that is not due, and no due time for a held one");

        let mut cutoff = CapCutoff::new(day(18), day(10));
        cutoff.last_tied = Some((part, found[3].position));
        rules.cap = Some(cutoff);
        let due = due_by_keeper(facts_by(table.as_mut(), &rules).await?.parts.into_iter().flat_map(|part| part.shares));
        assert_eq!(due, [(Keeper::Lifetime, 3, 2)], "the facts must count the rows that a cap takes");
        expire_by(table.as_mut(), &rules, 5).await?;
        assert_eq!(self.fixture.ids(&location).await?, [5, 6, 9, 10, 11], "a cap must spare held and fresh rows");
        Ok(())
    }

    async fn forget_leaves_held_rows(&self) -> Result<()> {
        let (location, mut table) = self.table("rules_forget", &[rows(0..4)]).await?;
        let holds = vec![one_of("id", &[0]), one_of("id", &[1, 3])];
        let rules = RowRules { holds, ..RowRules::default() };
        let held = table.rules().ok_or(Capability::Rules)?.held_rows(&rules).await?;
        assert_eq!((held.live, held.expired), (vec![1, 2], vec![0, 0]), "held_rows must count each hold's rows");
        let selectors = [with_ids(&[1, 2])];
        assert_eq!(
            table.forgetting().ok_or(Capability::Forget)?.find_held(&selectors[0], &rules).await?,
            [0, 1],
            "find_held must count each hold's rows"
        );
        let found = (
            table.forgetting().ok_or(Capability::Forget)?.forget(&selectors, &rules, &provenance()).await?,
            self.fixture.ids(&location).await?,
        );
        assert_eq!(found, (vec![1], vec![0, 1, 3]), "forget must leave the held rows");
        Ok(())
    }
}
