//! The built-in outputs.

pub mod copy;
pub mod file;
pub mod forward;
pub mod null;
pub mod secondary_file;
pub mod stdout;
