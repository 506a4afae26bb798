//! The built-in outputs.

pub mod aggregate;
pub mod buffer;
pub mod copy;
pub mod detect_exceptions;
#[cfg(feature = "elasticsearch")]
pub mod elastic;
pub mod exec;
pub mod exec_filter;
pub mod file;
pub mod forward;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod loki;
#[cfg(feature = "lua")]
pub mod lua;
pub mod null;
pub mod opentelemetry;
pub mod prometheus;
pub mod record_modifier;
pub mod record_reformer;
pub mod relabel;
pub mod remote_syslog;
mod retagging;
pub mod rewrite_tag_filter;
pub mod roundrobin;
pub mod route;
#[cfg(feature = "s3")]
pub mod s3;
pub mod secondary_file;
pub mod splunk_hec;
pub mod stdout;
pub mod tdlog;
