//! The leases of the servers that maintain datasets between sweeps.
//!
//! That work goes on all day, so it is no run and leaves no record. A sweep outranks it: a sweep claims a dataset
//! whoever maintains it, and the maintainer's next claim then fails.

use std::hash::{BuildHasher, RandomState};

use crate::sweeps::lease::LEASE_MICROS;
use crate::{Catalog, DatasetId, Result};

/// One server's share of the maintenance between sweeps.
#[derive(Clone, Debug)]
pub struct Maintainer {
    catalog: Catalog,
    id: i64,
}

impl Maintainer {
    /// A maintainer that has no lease yet.
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, id: RandomState::new().hash_one(()).cast_signed() }
    }

    /// Takes or renews a dataset's lease for [`LEASE_TIME`](crate::LEASE_TIME). Returns false if a sweep or another
    /// maintainer has the dataset, or if it is no longer registered.
    pub async fn claim(&self, dataset: &DatasetId) -> Result<bool> {
        let claim = sqlx::query(self.catalog.dialect.sql(
            "UPDATE leases SET maintained_by = $3, maintained_until = {now} + $4
             WHERE environment = $1 AND name = $2 AND (maintained_by = $3 OR maintained_until <= {now})
               AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = leases.held_by AND alive_until > {now})",
        ));
        let claim = claim.bind(dataset.environment.as_str()).bind(dataset.name()).bind(self.id).bind(LEASE_MICROS);
        Ok(claim.execute(&self.catalog.work).await?.rows_affected() == 1)
    }

    /// Frees all of its leases, so that other servers need not wait for them to lapse.
    pub async fn release_all(&self) -> Result<()> {
        let release =
            sqlx::query("UPDATE leases SET maintained_by = NULL, maintained_until = 0 WHERE maintained_by = $1");
        release.bind(self.id).execute(&self.catalog.work).await?;
        Ok(())
    }
}
