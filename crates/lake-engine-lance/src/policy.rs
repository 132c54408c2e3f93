use snafu::{Snafu, ensure};

/// How many versions of a table a cleanup keeps. Tagged versions and versions in the grace period are kept in addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LanceMaintenancePolicy {
    retained_versions: u64,
}

/// Why a [`LanceMaintenancePolicy`] was refused.
#[derive(Debug, PartialEq, Eq, Snafu)]
#[non_exhaustive]
pub enum MaintenancePolicyError {
    /// A count of zero would remove the whole table, and an unbounded count would never free any space.
    #[snafu(display(
        "cannot retain {requested} versions: the count must be from 1 to {}",
        LanceMaintenancePolicy::MAX_RETAINED_VERSIONS
    ))]
    RetainedVersionsOutOfRange {
        /// The count that was asked for.
        requested: u64,
    },
}

impl LanceMaintenancePolicy {
    /// The version count of the default policy.
    pub const DEFAULT_RETAINED_VERSIONS: u64 = 10;
    /// The highest version count that is accepted.
    pub const MAX_RETAINED_VERSIONS: u64 = 10_000;

    /// A policy that keeps the newest `retained_versions` versions.
    pub fn try_new(retained_versions: u64) -> Result<Self, MaintenancePolicyError> {
        ensure!(
            (1..=Self::MAX_RETAINED_VERSIONS).contains(&retained_versions),
            RetainedVersionsOutOfRangeSnafu { requested: retained_versions }
        );
        Ok(Self { retained_versions })
    }

    /// How many of the newest versions are kept.
    pub fn retained_versions(&self) -> u64 {
        self.retained_versions
    }
}

impl Default for LanceMaintenancePolicy {
    fn default() -> Self {
        Self { retained_versions: Self::DEFAULT_RETAINED_VERSIONS }
    }
}
