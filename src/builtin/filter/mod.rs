//! The built-in filters.

pub mod concat;
pub mod grep;
pub mod kubernetes;
#[cfg(feature = "lua")]
pub mod lua;
pub mod parser;
pub mod prometheus;
mod ready_gate;
pub mod record;
pub mod stdout;
pub mod throttle;
mod until_ready;
