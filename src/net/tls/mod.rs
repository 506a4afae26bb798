//! TLS for listeners and clients. The protocol is rustls's. Certificates are judged here, since those that Fluentd's
//! tools and guides make are often ones that the web's rules refuse.

mod acceptor;
mod chain;
mod channel;
mod connector;
mod generate;
mod identity;
mod names;
mod pem;
mod protocol;
mod renewing;
#[cfg(test)]
mod tests;
mod verifier;

use std::io;
use std::time::Duration;

pub use acceptor::{Acceptor, TransportParams};
pub(super) use channel::Channel;
pub use connector::{ClientOptions, Connector, Verify};
pub use protocol::Version;
use rustls::{CertificateError, Error};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Puts an error of rustls into words that an operator can act on.
fn explain(error: io::Error) -> io::Error {
    let message = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::Other(reason))) => reason.to_string(),
        Some(Error::NoCertificatesPresented) => "the peer showed no certificate".into(),
        Some(Error::AlertReceived(alert)) => format!("the peer refused the connection ({alert:?})"),
        Some(Error::PeerIncompatible(why)) => format!("the peer has no version or cipher in common with us ({why:?})"),
        Some(Error::InvalidMessage(why)) => format!("what the peer sent is not TLS ({why:?})"),
        Some(other) => other.to_string(),
        None => return error,
    };
    io::Error::new(error.kind(), format!("TLS: {message}"))
}
