//! Rewords the errors of rustls so that an operator can act on them.

use std::io;

use rustls::{CertificateError, Error};

pub fn explain(error: io::Error) -> io::Error {
    let message = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::Other(reason))) => reason.to_string(),
        Some(Error::NoCertificatesPresented) => "the peer showed no certificate".into(),
        Some(Error::AlertReceived(alert)) => format!("the peer refused the connection ({alert:?})"),
        Some(Error::PeerIncompatible(why)) => format!("the peer has no version or cipher in common with us ({why:?})"),
        Some(Error::InvalidMessage(why)) => format!("the peer's data is not TLS ({why:?})"),
        Some(other) => other.to_string(),
        None => return error,
    };
    io::Error::new(error.kind(), format!("TLS: {message}"))
}
