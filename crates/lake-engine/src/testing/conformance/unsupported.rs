//! The checks of a capability for which the engine answers [`Support::No`](crate::Support::No).

use std::sync::Arc;

use super::gate::Switch;
use super::rules::one_of;
use super::step::Step;
use super::suite::{Suite, before, day, extended, facts, rows, with_ids};
use crate::{Capability, Error, Expired, Location, Result};

impl Suite<'_> {
    pub(super) async fn check_unsupported(&self, capability: Capability) -> Result<()> {
        let (location, mut table) = self.table("unsupported", &[rows(0..8)]).await?;
        let old = self.state(&location).await?;
        let (mut results, mut steps) = (Vec::new(), Vec::new());
        match capability {
            Capability::ColdTier => {
                let tier = Location::new(extended(self.root, "/tier"));
                results.push(("locate_tier", self.engine.locate_tier(tier.as_str()).await.map(drop)));
                results.push(("probe_tier", self.engine.probe_tier(&tier).await));
                let part = facts(table.as_mut()).await?.parts[0].id;
                steps.extend([Step::Move(vec![part], tier), Step::Recall, Step::Adopt]);
            }
            Capability::Holds => {
                results.push(("hold", table.hold("case").await));
                results.push(("release", table.release("case").await.map(drop)));
            }
            Capability::Undo => {
                results.push(("expiries", table.expiries().await.map(drop)));
                steps.push(Step::Undo(Expired::default()));
            }
            Capability::Erasure => {
                results.push(("remains", table.remains().await.map(drop)));
                steps.extend([Step::Scrub, Step::Erase]);
            }
            Capability::Inspection => results.push(("inspect", table.inspect().await.map(drop))),
            Capability::History => {
                results.push(("changes_since", table.changes_since(1).await.map(drop)));
                results.push(("scrub_has_lasted", table.scrub_has_lasted(1).await.map(drop)));
            }
            Capability::Forget => {
                let selectors = [with_ids(&[1])];
                results.push(("find", table.find(&selectors[0]).await.map(drop)));
                results.push(("traces", table.traces(&selectors).await.map(drop)));
                results.push(("undo_except", table.undo_except(&Expired::default(), &selectors).await.map(drop)));
                steps.push(Step::Forget(1));
            }
            Capability::Rules => {
                let part = facts(table.as_mut()).await?.parts[0].id;
                results.push(("set_row_rules", table.set_row_rules(Arc::default())));
                results.push(("check_filter", table.check_filter(&one_of("id", &[1])).await));
                results.push(("due_times", table.due_times(part, &before(day(5)), day(5)).await.map(drop)));
                results.push(("expired_shares", table.expired_shares().map(drop)));
                results.push(("find_held", table.find_held(&with_ids(&[1])).await.map(drop)));
            }
            // `set_gate` cannot fail, so an engine without a gate ignores it.
            Capability::Gate => {
                table.set_gate(Arc::new(Switch::default()));
                let result = Step::Expire(5).run(table.as_mut()).await;
                assert!(
                    matches!(result, Ok(true)),
                    "the engine answers No for a gate, so it must ignore one: {result:?}"
                );
                return Ok(());
            }
        }
        for step in steps {
            results.push((step.name(), step.run(table.as_mut()).await.map(drop)));
        }
        for (method, result) in results {
            assert!(
                matches!(result, Err(Error::Unsupported { capability: named }) if named == capability),
                "the engine answers No for {capability}, so {method} must fail with Unsupported: {result:?}"
            );
        }
        assert_eq!(self.state(&location).await?, old, "an unsupported method must change nothing");
        Ok(())
    }
}
