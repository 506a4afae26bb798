//! TLS for listeners and clients, on rustls.

mod acceptor;
mod chain;
mod channel;
mod connector;
mod error;
mod generate;
mod identity;
mod names;
mod p521;
mod pem;
mod protocol;
mod pss_key;
mod renewing;
mod signature;
#[cfg(test)]
mod tests;
mod trust;
mod verifier;

pub use acceptor::{Acceptor, TransportParams};
pub(super) use channel::Channel;
pub use connector::{ClientOptions, Connector, Verify};
pub use protocol::Version;
