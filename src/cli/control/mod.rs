//! The socket through which `tailfwd status` and `tailfwd tap` reach a running agent.
//!
//! It is an abstract Unix socket, so it needs no writable folder and leaves nothing behind. The kernel tells each end who
//! the other is, and the agent hangs up on anyone but its own user and root. A client sends one line of JSON, and gets
//! such lines back.

mod client;
mod request;
mod server;
pub mod status;
pub mod tap;

pub use server::listen;
