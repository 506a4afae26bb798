//! Implements rustls's verifier traits: checks a peer's certificate, and that the peer holds that certificate's key.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};

use super::chain::{self, Peer, PeerKind};
use super::signature::{HANDSHAKE_SCHEMES, Signed};
use super::trust::Trust;

#[derive(Debug)]
pub struct Verifier {
    /// `None` accepts any certificate.
    pub trust: Option<Trust>,
    /// The name that the certificate must be for. It need not be a valid host name, so rustls's server name cannot
    /// carry it.
    pub name: Option<String>,
    /// What webpki verifies the system's chains with.
    pub algorithms: WebPkiSupportedAlgorithms,
}

type SignatureCheck = Result<HandshakeSignatureValid, Error>;

fn refusal(reason: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(std::io::Error::other(reason)))).into()
}

fn check_signature(
    message: &[u8],
    peer: &CertificateDer,
    by: &DigitallySignedStruct,
    is_tls13: bool,
) -> SignatureCheck {
    let peer = chain::parse(peer).map_err(refusal)?;
    let signed = Signed { message, signature: by.signature() };
    if signed.is_valid_in_handshake(by.scheme, peer.public_key(), is_tls13) {
        return Ok(HandshakeSignatureValid::assertion());
    }
    Err(CertificateError::BadSignature.into())
}

impl Verifier {
    fn check(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        kind: PeerKind,
        now: UnixTime,
    ) -> Result<(), String> {
        let name = self.name.as_deref();
        let peer = Peer { kind, certificate, intermediates, name, now, algorithms: self.algorithms.all };
        self.trust.as_ref().map_or(Ok(()), |trust| trust.check(&peer))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        peer: &CertificateDer,
        others: &[CertificateDer],
        _: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(peer, others, PeerKind::Server, now).map(|()| ServerCertVerified::assertion()).map_err(refusal)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> SignatureCheck {
        check_signature(message, peer, signed, false)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> SignatureCheck {
        check_signature(message, peer, signed, true)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        HANDSHAKE_SCHEMES.map(|(scheme, _)| scheme).into()
    }
}

/// Signatures are checked in the same way on both sides.
impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        peer: &CertificateDer,
        others: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(peer, others, PeerKind::Client, now).map(|()| ClientCertVerified::assertion()).map_err(refusal)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> SignatureCheck {
        ServerCertVerifier::verify_tls12_signature(self, message, peer, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> SignatureCheck {
        ServerCertVerifier::verify_tls13_signature(self, message, peer, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        HANDSHAKE_SCHEMES.map(|(scheme, _)| scheme).into()
    }
}
