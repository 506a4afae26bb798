//! Parsers, which make events of text.

pub mod none;
pub mod none_with_hostname;
