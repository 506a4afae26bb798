//! The built-in outputs.

pub mod forward;
