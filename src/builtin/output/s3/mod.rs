//! The `s3` output.

mod access;
mod key;
mod output;
mod params;
#[cfg(test)]
mod tests;
mod upload;

pub use access::default_credentials;
pub use params::Params;
