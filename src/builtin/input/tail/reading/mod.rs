//! Visits the streams, reads their lines, sends them as batches and tracks their delivery.

mod backlog;
mod batcher;
mod block;
mod delivery;
mod origin;
mod polling;
mod report;
mod scheduler;
mod stream;
mod throttle;

pub use backlog::Backlog;
pub use batcher::Batcher;
pub use origin::Origin;
pub use report::SourceProgress;
pub use scheduler::Scheduler;
pub use stream::Stream;
pub use throttle::GroupLimits;
