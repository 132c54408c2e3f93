//! The notices that sweeps and maintenance both give.

use bytesize::ByteSize;

use crate::Notice;

/// Maintenance leaves a held table alone.
pub fn held_and_left_alone() -> Notice {
    Notice::new(Notice::HELD, "the table is on hold, so it was left alone; `lake hold release` ends that")
}

/// Work that would write this many bytes was not started.
pub fn disk_nearly_full(bytes: u64) -> Notice {
    let message = format!(
        "{} of rewriting or moving waits, because it would leave the disk nearly full. It goes on once there is room",
        ByteSize::b(bytes).display().si()
    );
    Notice::new(Notice::DISK_NEARLY_FULL, message)
}

pub(crate) fn cleanup_left_to_sweeps(mark: &str) -> Notice {
    let message = format!(
        "sweeps visit this table, so its cleanup is left to them and to their grace period. If they no longer do, delete \
         the table's file {mark}"
    );
    Notice::new(Notice::CLEANUP_LEFT_TO_SWEEPS, message)
}
