//! The sockets and connections under every listening input.

mod connection;
mod datagrams;
mod listener;
mod shutdown;
mod sockets;
mod unix;

pub use connection::Connection;
pub use datagrams::{Burst, Inbox, ListenUdp};
pub use listener::{Listen, Server};
pub use sockets::Sockets;
pub use unix::ListenUnix;
