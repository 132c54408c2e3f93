//! Keeps lake's own writes from filling a local disk, on which the application's writes would then fail.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::table_store::TableStore;

/// A disk is nearly full once less than a tenth of it is free, or less than this if that is smaller.
const MOST_KEPT_FREE: u64 = 4 << 30;

/// The bytes that an engine's steps are about to write, by device. The disk does not show those yet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reservations(Arc<Mutex<HashMap<u64, u64>>>);

impl Reservations {
    fn all(&self) -> MutexGuard<'_, HashMap<u64, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Room that no other step may count on. Drop it once the files are written.
pub(crate) struct Reservation(Option<(Reservations, u64, u64)>);

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some((reservations, device, bytes)) = &self.0 {
            *reservations.all().entry(*device).or_default() -= bytes;
        }
    }
}

impl TableStore {
    /// How many bytes can be written here before the disk is nearly full. `None` in a bucket, or if the system does not say.
    pub(crate) fn room(&self) -> Option<u64> {
        device_and_room(self.directory.as_ref()?).map(|(_, room)| room)
    }

    /// `None` if writing this many bytes, beside what the engine's other steps are writing, would leave the disk nearly full.
    pub(crate) fn reserve(&self, bytes: u64) -> Option<Reservation> {
        let mut all = self.engine.reservations.all();
        let Some((device, room)) = self.directory.as_deref().and_then(device_and_room) else {
            return Some(Reservation(None));
        };
        let reserved = all.entry(device).or_default();
        (bytes <= room.saturating_sub(*reserved)).then(|| {
            *reserved += bytes;
            Reservation(Some((self.engine.reservations.clone(), device, bytes)))
        })
    }
}

fn room_of(total: u64, free: u64) -> u64 {
    free.saturating_sub((total / 10).min(MOST_KEPT_FREE))
}

#[cfg(unix)]
fn device_and_room(directory: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    // A cold prefix may not exist yet.
    let (directory, found) = directory.ancestors().find_map(|level| Some((level, level.metadata().ok()?)))?;
    // Some file systems report no size at all.
    let disk = rustix::fs::statvfs(directory).ok().filter(|disk| disk.f_blocks > 0)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Some((found.dev(), room_of(bytes(disk.f_blocks), bytes(disk.f_bavail))))
}

#[cfg(not(unix))]
fn device_and_room(_: &Path) -> Option<(u64, u64)> {
    None
}

#[cfg(test)]
mod tests {
    use lake_engine::Location;

    use super::{TableStore, room_of};
    use crate::storage::engine_state::EngineState;

    #[test]
    fn a_small_disk_keeps_a_tenth_free_and_a_large_one_four_gibibytes() {
        assert_eq!([room_of(1000, 400), room_of(1000, 99), room_of(1 << 40, 5 << 30)], [300, 0, 1 << 30]);
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn two_steps_cannot_count_on_the_same_room() {
        let location = Location::new(std::env::temp_dir().to_str().unwrap());
        let store = TableStore::open(&EngineState::new(crate::storage::clients::StoreClients::new(None)), &location)
            .await
            .unwrap();
        let most = store.room().unwrap() / 4 * 3;
        let first = store.reserve(most);
        assert!(first.is_some() && store.reserve(most).is_none());
        drop(first);
        assert!(store.reserve(most).is_some());
    }
}
