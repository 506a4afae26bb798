//! The `s3` output.

mod access;
mod body;
mod key;
mod output;
mod params;
#[cfg(test)]
mod tests;

pub use access::default_credentials;
pub use params::Params;
