//! Parsers, which make events of text.

pub mod fields;
pub mod json;
pub mod none;
pub mod none_with_hostname;
mod types;
