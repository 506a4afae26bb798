//! How far each file has been delivered.

pub mod history;
pub mod pos_file;
pub mod position;
