//! HTTP/1, on hyper.

pub mod client;
