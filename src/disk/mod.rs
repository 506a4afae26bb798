//! The file system. No other module opens or changes a file by itself, so that `walk` checks every symbolic link.

mod file_system;
mod host;
mod lock;
mod real;
#[cfg(test)]
mod simulated;
mod traits;
mod walk;

pub use host::{
    append, bind_socket, create_folder, create_link, list, make_private, open, open_stream, read, read_to_string,
    remove, remove_folder, rename, resolve, set_owner, write,
};
pub use lock::wait_for_lock;
pub use real::RealDisk;
#[cfg(test)]
pub use simulated::SimulatedDisk;
pub use traits::*;
pub use walk::Refusal;
