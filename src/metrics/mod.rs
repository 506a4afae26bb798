//! What the agent knows of its own work: counters and reports for each plugin, a view of passing events, and warnings
//! that cannot flood the log.

mod counters;
mod meter;
mod redaction;
pub mod report;
mod spawn;
mod throttle;

pub use counters::Counters;
pub use meter::{Entered, Meter, count};
pub use redaction::{HIDDEN, add_secret, redact};
pub use report::Count;
pub use spawn::{inherit, spawn_blocking, spawn_thread};
pub(crate) use throttle::warn_throttled;
pub use throttle::{Tally, count_warning, excerpt, show_all_warnings};
