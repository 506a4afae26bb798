//! The built-in outputs.

pub mod forward;
pub mod null;
