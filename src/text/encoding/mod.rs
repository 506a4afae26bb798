//! Ruby's encodings: their names, their characters, and conversion between them.

mod characters;
mod iso_2022_jp;
mod lines;
mod list;
mod multi_byte;
mod single_byte;
#[cfg(test)]
mod tests;
mod transcode;
mod web;

pub use list::Encoding;
pub use transcode::{Replace, TranscodeError};
