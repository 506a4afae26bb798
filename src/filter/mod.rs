//! The built-in filters.

pub mod parser;
