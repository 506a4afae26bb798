//! Observability: counters and reports for each plugin, rate-limited warnings, and the redaction
//! of secrets.

mod configuration;
mod counters;
pub mod dead_letters;
mod gap;
mod meter;
mod redaction;
mod registry;
pub mod report;
pub mod senders;
mod spawn;
mod tally;
mod throttle;

pub use counters::Counters;
pub use gap::Gap;
pub use meter::Meter;
pub use redaction::{HIDDEN, add_secret, redact};
pub use registry::MeterRegistry;
pub use report::Count;
pub use spawn::{inherit, spawn_blocking, spawn_thread, spawn_waiting};
pub use tally::show_all_warnings;
pub(crate) use throttle::warn_throttled;
pub use throttle::{count_warning, excerpt};
