use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveTime;
use lake_retention::Retention;

use crate::sweeper::Sweeper;

/// The state that all requests share.
pub(crate) struct App {
    pub(crate) retention: Retention,
    pub(crate) sweeper: Sweeper,
    pub(crate) forgets: crate::recent_forgets::RecentForgets,
    pub(crate) demo: bool,
    pub(crate) sweep_at: Option<NaiveTime>,
    /// Overrides every environment's grace period.
    pub(crate) grace: Option<Duration>,
}

pub(crate) type Routes = axum::Router<Arc<App>>;
