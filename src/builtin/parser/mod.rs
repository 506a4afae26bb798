//! Parsers, which turn text into events.

mod access_log;
pub mod apache;
pub mod apache2;
pub mod apache_error;
mod attempt;
mod columns;
pub mod cri;
pub mod csv;
mod delimited;
pub mod fields;
mod first_line;
#[cfg(test)]
mod fuzz;
pub mod grok;
mod items;
pub mod json;
pub mod klog;
pub mod ltsv;
#[cfg(feature = "lua")]
pub mod lua;
pub mod msgpack;
pub mod multi_format;
pub mod multiline;
pub mod nginx;
pub mod none;
pub mod none_with_hostname;
pub mod psv_schema;
pub mod regexp;
mod split;
pub mod syslog;
#[cfg(test)]
mod tests;
pub mod tsv;
mod types;
