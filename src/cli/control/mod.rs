//! The socket through which `tailfwd status`, `tap` and `buffer` reach a running agent.
//!
//! It is an abstract Unix socket, so it needs no writable folder and leaves nothing behind. The agent checks the
//! peer's credentials, and accepts only its own user and root. A client sends one line of JSON, and receives lines of JSON.

mod client;
mod request;
mod server;
pub mod status;
pub mod tap;

pub use client::AgentSelector;
pub use request::Request;
pub use server::{Handles, listen};
