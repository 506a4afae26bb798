//! Parsers, which make events of text.

mod columns;
pub mod csv;
mod delimited;
pub mod fields;
mod items;
pub mod json;
pub mod ltsv;
pub mod msgpack;
pub mod none;
pub mod none_with_hostname;
mod split;
pub mod tsv;
mod types;
