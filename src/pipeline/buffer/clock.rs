//! The time as a buffer sees it.

use std::time::{Duration, Instant, SystemTime};

/// A wait that never ends in practice, and is still safe to add to an `Instant`.
pub const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The current time by the monotonic clock and by the wall clock. Timers use `instant`; chunk ids and time slices use
/// `wall`.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), wall: SystemTime::now() }
    }
}
