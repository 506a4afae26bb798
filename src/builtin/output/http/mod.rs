//! The `http` output.

mod auth;
mod output;
mod params;
#[cfg(test)]
mod tests;
mod url;

pub use params::Params;
