//! JSON text straight to msgpack and back, with no value tree in between.

mod keys;
mod read;
mod scan;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Error, Pick, read, read_picking, read_value};
pub use write::{write, write_float, write_string};
