//! HTTP/1, on hyper.

pub mod client;
pub mod json;
pub mod server;
