//! Stores how far each file has been delivered, and which patterns have run.

#[cfg(test)]
mod fuzz;
mod history;
mod pos_file;
mod position;
mod store;

pub use history::History;
pub use pos_file::{TEMPORARY_SUFFIX, write_pattern, write_position};
pub use position::{Digest, Mark, Position, PositionStatus, WINDOW, window_before};
pub use store::PositionStore;
