//! Turns bytes into lines and records.

pub mod padding;
pub mod records;
