//! The built-in inputs.

pub mod forward;
pub mod tail;
