//! The built-in inputs.

pub mod debug_agent;
pub mod forward;
pub mod tail;
