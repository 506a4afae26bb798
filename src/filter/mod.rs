//! The built-in filters.

pub mod concat;
pub mod grep;
pub mod parser;
pub mod record;
pub mod stdout;
