//! The built-in inputs.

pub mod debug_agent;
pub mod exec;
pub mod forward;
pub mod tail;
