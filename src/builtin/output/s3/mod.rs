//! The `s3` output.

mod access;
mod key;
mod output;
mod params;
#[cfg(test)]
mod tests;
mod upload;

pub use params::Params;
