//! The built-in plugins.

pub mod filter;
pub mod formatter;
pub mod input;
pub mod output;
pub mod parser;
mod prometheus;
