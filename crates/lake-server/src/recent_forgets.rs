//! Remembers this server's last forgets, so that a yes which is sent twice opens one request.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use lake_retention::{ForgetReport, ForgetRequest};

use crate::agreement::Agreement;

const REMEMBERED: usize = 64;

/// It is locked while its forget runs, and then has the report.
pub(crate) type Slot = Arc<tokio::sync::Mutex<Option<ForgetReport>>>;

/// It keeps a keyed hash of each request, and none of its values.
#[derive(Default)]
pub(crate) struct RecentForgets {
    keys: RandomState,
    slots: Mutex<VecDeque<(u64, Slot)>>,
}

impl RecentForgets {
    /// The same slot for the same answer to the same question. Any other request gets a new one.
    pub(crate) fn slot_for(&self, actor: &str, request: &ForgetRequest, agreement: &Agreement) -> Slot {
        let Agreement::To(answer) = agreement else { return Slot::default() };
        let ForgetRequest { scope, columns, values, within, reference, .. } = request;
        let key = self.keys.hash_one((actor, answer, scope.to_string(), columns, values, within, reference));
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, slot)) = slots.iter().find(|(known, _)| *known == key) {
            return slot.clone();
        }
        let slot = Slot::default();
        slots.push_front((key, slot.clone()));
        slots.truncate(REMEMBERED);
        slot
    }
}
