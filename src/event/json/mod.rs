//! JSON text straight to msgpack and back, with no value tree in between.

mod expected;
mod flat;
#[cfg(test)]
mod fuzz;
mod items;
mod lines;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use super::keys::{Keys, fingerprint};
pub use items::ItemReader;
pub use lines::KeyPredictor;
pub use read::{Error, read, read_line};
pub use write::{write, write_field, write_float, write_integer, write_string};
