//! Whether a dataset is on hold, and how its holds in the catalog match the tags in its table.

use lake_catalog::Dataset;
use lake_engine::Facts;

use super::table_policy::TablePolicy;
use crate::datasets::identity::tag_name;
use crate::notices::{Notice, UnknownHoldTag};

impl TablePolicy {
    /// Whether nothing may be deleted. A hold in the catalog is enough, and so is a hold's tag in the table.
    pub(crate) fn is_held(&self, facts: &Facts) -> bool {
        self.held || facts.is_held() || self.has_other_table(facts)
    }

    pub(crate) fn has_other_table(&self, facts: &Facts) -> bool {
        is_another(self.table_id.as_ref(), facts)
    }
}

/// Whether the table has another id than expected, and so may have settings of its own.
fn is_another(expected: Option<&String>, facts: &Facts) -> bool {
    expected.zip(facts.table_id.as_ref()).is_some_and(|(expected, found)| expected != found)
}

fn expected_tags(dataset: &Dataset) -> impl Iterator<Item = &'static str> {
    dataset.holds.iter().map(|hold| tag_name(hold.is_of_environment()))
}

/// The holds that the catalog has and the table lacks.
pub(crate) fn missing_tags(dataset: &Dataset, facts: &Facts) -> Vec<&'static str> {
    expected_tags(dataset).filter(|name| !facts.holds.iter().any(|found| found == name)).collect()
}

/// The holds that the table has and the catalog lacks.
pub(crate) fn unknown_tags(dataset: &Dataset, facts: &Facts) -> Vec<UnknownHoldTag> {
    let describe = |name: &String| {
        let scope = if name == tag_name(true) { dataset.id.environment().to_string() } else { dataset.id.to_string() };
        UnknownHoldTag { name: name.clone(), scope }
    };
    facts.holds.iter().filter(|name| !expected_tags(dataset).any(|tag| tag == *name)).map(describe).collect()
}

/// One notice for each hold on the dataset. A copy that waits for an operator is treated as held.
pub(crate) fn notices(dataset: &Dataset, facts: &Facts) -> Vec<Notice> {
    let unknown = unknown_tags(dataset, facts);
    let holds = dataset.holds.iter().map(Notice::held).chain(unknown.iter().map(Notice::unknown_hold_tag));
    let other = is_another(dataset.table_id.as_ref(), facts).then(Notice::other_table);
    holds.chain(Notice::copy_waits(dataset)).chain(other).collect()
}
