//! A bucket of an S3-compatible store.

mod address;
mod client;

pub use address::{Address, Addressing, Vendor, check_key};
pub use client::{Bucket, Payload};
