use std::collections::HashMap;

use chrono::TimeDelta;

use crate::{Part, PartId, TimeColumn, Timestamp};

/// How the last sweep grouped a table's rows. Maintenance keeps to these groups, so that parts still expire whole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweepGroups {
    /// The parts with a lower id are as the sweep wanted them.
    pub first_new_part: PartId,
    /// The column by which newer parts are grouped, if there is one.
    pub time_column: Option<TimeColumn>,
    /// One of the times at which a group ends.
    pub boundary: Timestamp,
    /// The time that one group covers.
    pub width: TimeDelta,
}

impl SweepGroups {
    /// Groups with these fields.
    pub fn new(first_new_part: PartId, time_column: Option<TimeColumn>, boundary: Timestamp, width: TimeDelta) -> Self {
        Self { first_new_part, time_column, boundary, width }
    }

    /// Narrows each part's [merge class](Part::merge_class) to its group.
    pub(crate) fn confine(&self, parts: &mut [Part]) {
        // A table that was overwritten may number its parts from the start again.
        let has_old_ids = parts.iter().any(|part| part.id.0 + 1 >= self.first_new_part.0);
        let mut classes = HashMap::new();
        for part in parts {
            let on_its_own = (has_old_ids && part.id < self.first_new_part).then_some(part.id);
            let period = |newest: Timestamp| (self.boundary - newest).num_seconds().div_euclid(self.seconds());
            let (group, next) = ((on_its_own, part.time.map(|time| period(time.max))), classes.len() as u64);
            part.merge_class = part.merge_class.map(|class| *classes.entry((class, group)).or_insert(next));
        }
    }

    fn seconds(&self) -> i64 {
        self.width.num_seconds().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TimeRange;

    fn classes(first_new_part: u64, hours_after_the_sweep: &[i64]) -> Vec<Option<u64>> {
        let boundary = Timestamp::UNIX_EPOCH + TimeDelta::hours(1000);
        let part = |(id, hours): (u64, &i64)| {
            let time = boundary + TimeDelta::hours(*hours);
            let time = Some(TimeRange { min: time, max: time });
            Part { id: PartId(id), time, merge_class: Some(7), ..Part::default() }
        };
        let mut parts: Vec<_> = (0..).zip(hours_after_the_sweep).map(part).collect();
        SweepGroups::new(PartId(first_new_part), None, boundary, TimeDelta::days(1)).confine(&mut parts);
        parts.iter().map(|part| part.merge_class).collect()
    }

    #[test]
    fn the_parts_of_a_sweep_stay_apart_and_newer_ones_are_grouped_by_its_days() {
        assert_eq!(classes(2, &[-1, -1, -1, -2, 1, 23, 25]), [0, 1, 2, 2, 3, 3, 4].map(Some));
    }

    #[test]
    fn a_table_whose_ids_have_started_again_is_grouped_by_time_alone() {
        assert_eq!(classes(500, &[1, 2, 25]), [0, 0, 1].map(Some));
    }
}
