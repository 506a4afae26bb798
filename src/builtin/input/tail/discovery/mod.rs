//! Which paths match.

pub mod paths;
pub mod siblings;
