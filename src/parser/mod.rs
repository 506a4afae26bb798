//! Parsers, which make events of text.

mod columns;
pub mod csv;
mod delimited;
mod access_log;
pub mod apache;
pub mod apache2;
pub mod apache_error;
pub mod fields;
mod items;
pub mod json;
pub mod ltsv;
pub mod msgpack;
pub mod none;
pub mod none_with_hostname;
mod split;
pub mod tsv;
pub mod multiline;
pub mod nginx;
pub mod regexp;
pub mod syslog;
#[cfg(test)]
mod tests;
mod types;
