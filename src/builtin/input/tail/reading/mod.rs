//! Reads the streams.

pub mod delivery;
pub mod pace;
pub mod report;
pub mod stream;
pub mod throttle;
