//! The sockets and connections under every listening input.

mod connection;
mod datagrams;
mod eviction;
mod listener;
mod shutdown;
mod slots;
mod sockets;
mod unix;

pub use connection::{Connection, Waited};
pub use datagrams::{Burst, Inbox, ListenUdp};
pub use eviction::Eviction;
pub use listener::{Listen, Server};
pub use sockets::Sockets;
pub use unix::ListenUnix;
