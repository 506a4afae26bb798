//! Turns the bytes of a file into lines and records.

#[cfg(test)]
mod fuzz;
mod padding;
mod records;

pub use padding::{MIN_NULS, Padding, trailing_nuls};
pub use records::{EncodedLines, Framer, PartialRecord};
