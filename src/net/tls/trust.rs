//! Decides whether a peer's certificate is trusted.
//!
//! Under the system's authorities, webpki applies the rules of the web. Under the certificates that the configuration
//! names, `chain` applies OpenSSL's more lenient rules. It also takes over where webpki lacks an algorithm or an extension.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::chain::{self, Anchor, Peer, PeerKind};
use super::{names, pem};

/// How many certificates a peer may send after its own.
const MAX_INTERMEDIATES: usize = 16;

/// Loaded only when a server's certificate leads to none of the configured authorities.
static SYSTEM_ROOTS: LazyLock<SystemRoots> =
    LazyLock::new(|| SystemRoots::new(rustls_native_certs::load_native_certs().certs));

/// The certificates that the configuration names.
#[derive(Clone, Debug)]
pub struct Trust(Arc<[Anchor]>);

impl Trust {
    pub fn load(paths: &[PathBuf]) -> Result<Self, String> {
        let files = paths.iter().map(|path| pem::certificates(path)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(files.into_iter().flatten().filter_map(Anchor::new).collect()))
    }

    /// The system's authorities count only for servers, since anyone can get a certificate from them.
    pub fn check(&self, peer: &Peer<'_>) -> Result<(), String> {
        if peer.intermediates.len() > MAX_INTERMEDIATES {
            return Err(format!("the peer sent more than {MAX_INTERMEDIATES} intermediate certificates"));
        }
        let leaf = chain::parse(peer.certificate)?;
        chain::check_usable(&leaf, peer)?;
        let mut path = chain::find_path(&leaf, peer, &self.0);
        if let (Err(fault), PeerKind::Server) = (path.clone(), peer.kind) {
            path = SYSTEM_ROOTS.check(&leaf, peer).map_err(|system_fault| fault.or(system_fault));
        }
        let untrusted =
            || format!("{} is issued by {:?}, which is not trusted", chain::title(&leaf), leaf.issuer().to_string());
        path.map_err(|fault| fault.unwrap_or_else(untrusted))?;
        peer.name.map_or(Ok(()), |name| names::check_name(&leaf, name))
    }
}

pub struct SystemRoots {
    anchors: Vec<TrustAnchor<'static>>,
    /// The certificate of each anchor, in the same order.
    certificates: Vec<CertificateDer<'static>>,
}

impl SystemRoots {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let with_anchor =
            |der: CertificateDer<'static>| Some((webpki::anchor_from_trusted_cert(&der).ok()?.to_owned(), der));
        let (anchors, certificates) = certificates.into_iter().filter_map(with_anchor).unzip();
        Self { anchors, certificates }
    }

    /// The error is `None` if the issuer is simply unknown.
    pub fn check(&self, leaf: &X509Certificate<'_>, peer: &Peer<'_>) -> Result<(), Option<String>> {
        // An operator has installed this very certificate, so it has no path to verify.
        if self.certificates.contains(peer.certificate) {
            return Ok(());
        }
        let fault = Cell::new(None);
        let check_issuers = |path: &VerifiedPath<'_>| {
            self.check_issuers(leaf, path, peer)
                .map_err(|reason| fault.set(Some(reason)))
                .or(Err(webpki::Error::UnknownIssuer))
        };
        let Peer { algorithms, intermediates, now, .. } = *peer;
        let usage = KeyUsage::server_auth();
        let verified = EndEntityCert::try_from(peer.certificate).and_then(|own| {
            own.verify_for_usage(algorithms, &self.anchors, intermediates, now, usage, None, Some(&check_issuers))?;
            Ok(own)
        });
        if verified.as_ref().is_err_and(is_beyond_webpki) {
            return self.check_without_webpki(leaf, peer);
        }
        let certificate = verified.map_err(|error| match error {
            // webpki tries other paths after `check_issuers` refuses one, and their errors are less specific.
            _ if let Some(reason) = fault.take() => Some(reason),
            webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity
                if leaf.issuer() != leaf.subject() =>
            {
                Some(unfit_for_the_web(leaf))
            }
            webpki::Error::UnknownIssuer | webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity => {
                None
            }
            error => Some(format!("{} is not valid under the system's authorities ({error:?})", chain::title(leaf))),
        })?;
        let Some(name) = peer.name else { return Ok(()) };
        let wanted = ServerName::try_from(name.trim_end_matches('.'));
        if wanted.is_ok_and(|wanted| certificate.verify_is_valid_for_subject_name(&wanted).is_ok()) {
            return Ok(());
        }
        names::check_name(leaf, name)?;
        Err(Some(lacks_alternative_name(name)))
    }

    /// `chain` verifies the path, and the rules of the web for the server's own certificate still hold.
    fn check_without_webpki(&self, leaf: &X509Certificate<'_>, peer: &Peer<'_>) -> Result<(), Option<String>> {
        let anchors = Vec::from_iter(self.certificates.iter().cloned().filter_map(Anchor::new));
        chain::find_path(leaf, peer, &anchors)?;
        if leaf.version() != X509Version::V3 || leaf.is_ca() {
            return Err(Some(unfit_for_the_web(leaf)));
        }
        if leaf.extended_key_usage().ok().flatten().is_some_and(|purposes| !purposes.value.server_auth) {
            return Err(Some(format!("{} is not meant for servers", chain::title(leaf))));
        }
        let Some(name) = peer.name else { return Ok(()) };
        names::check_name(leaf, name)?;
        if names::has_alternative_name(leaf) { Ok(()) } else { Err(Some(lacks_alternative_name(name))) }
    }

    /// webpki uses only a root's name, key and name constraints. So it would accept a root that has expired or is not
    /// an authority, such as a host's self-signed certificate in the system's folder.
    fn check_issuers(&self, leaf: &X509Certificate<'_>, path: &VerifiedPath<'_>, peer: &Peer) -> Result<(), String> {
        // A renewed root has an equal anchor, so the position is found by identity.
        let root = self.anchors.iter().zip(&self.certificates).find(|(anchor, _)| std::ptr::eq(*anchor, path.anchor()));
        let (_, root) = root.ok_or("the root certificate is unknown")?;
        let issuers = Vec::from_iter(path.intermediate_certificates().map(|issuer| issuer.der()).chain([root.clone()]));
        let issuers = issuers.iter().map(chain::parse).collect::<Result<Vec<_>, _>>()?;
        let mut below = vec![leaf];
        for issuer in &issuers {
            chain::check_issuer(issuer, below.len() == issuers.len(), &below, peer)?;
            below.push(issuer);
        }
        Ok(())
    }
}

fn is_beyond_webpki(error: &webpki::Error) -> bool {
    use webpki::Error::*;
    matches!(
        error,
        UnsupportedCriticalExtension
            | UnsupportedSignatureAlgorithmContext(_)
            | UnsupportedSignatureAlgorithmForPublicKeyContext(_)
    )
}

fn unfit_for_the_web(leaf: &X509Certificate<'_>) -> String {
    let rule = "it is accepted only under an authority that the configuration names";
    format!("{} is not trusted: since it is X.509 version 1 or marked as an authority, {rule}", chain::title(leaf))
}

fn lacks_alternative_name(name: &str) -> String {
    let rule = "a common name counts only under an authority that the configuration names";
    format!("the server's certificate has no alternative name for {name}, and {rule}")
}
