//! Visits the streams, reads their lines, sends them as batches and tracks their delivery.

mod batcher;
mod block;
mod delivery;
mod polling;
mod report;
mod scheduler;
mod stream;
mod throttle;

pub use batcher::{Batcher, with_default};
pub use report::SourceProgress;
pub use scheduler::Scheduler;
pub use stream::Stream;
pub use throttle::GroupLimits;
