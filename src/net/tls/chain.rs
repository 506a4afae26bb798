//! Finds a path from a peer's certificate to a trusted one.
//!
//! The rules are OpenSSL's rather than the web's: a certificate may be of version 1, have no alternative name, and be
//! its own authority. Every certificate on the path, the trusted one too, must be in date and fit for its role.

use std::path::PathBuf;
use std::sync::LazyLock;

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::error::X509Error;
use x509_parser::extensions::ParsedExtension;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::x509::{X509Name, X509Version};

use super::{names, pem};

/// How many certificates a peer may send after its own.
const MAX_INTERMEDIATES: usize = 16;
/// Ends the search among certificates that sign each other.
const MAX_SIGNATURE_CHECKS: usize = 64;

/// Read only when a peer's certificate leads to none of the configured authorities.
static SYSTEM_AUTHORITIES: LazyLock<Vec<Anchor>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs.into_iter().filter_map(Anchor::new).collect());

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Server,
    Client,
}

#[derive(Debug)]
pub struct Trust {
    configured: Vec<Anchor>,
    includes_system: bool,
}

/// A trusted certificate. Its subject is kept apart, so that a large bundle is not parsed for each handshake.
#[derive(Debug)]
struct Anchor {
    subject: String,
    der: CertificateDer<'static>,
}

impl Anchor {
    fn new(der: CertificateDer<'static>) -> Option<Self> {
        let subject = comparable(parse(&der).ok()?.subject());
        Some(Self { subject, der })
    }
}

impl Trust {
    pub fn load(paths: &[PathBuf], includes_system: bool) -> Result<Self, String> {
        let files = paths.iter().map(|path| pem::certificates(path)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { configured: files.into_iter().flatten().filter_map(Anchor::new).collect(), includes_system })
    }

    pub fn check(
        &self,
        peer: &X509Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), String> {
        if intermediates.len() > MAX_INTERMEDIATES {
            return Err(format!("the peer sent more than {MAX_INTERMEDIATES} intermediate certificates"));
        }
        check_fitness(peer, role, now)?;
        let intermediates: Vec<_> = intermediates.iter().filter_map(|der| parse(der).ok()).collect();
        let mut search =
            Search { peer, intermediates: &intermediates, role, now, checks_left: MAX_SIGNATURE_CHECKS, fault: None };
        if search.reaches(&self.configured) || self.includes_system && search.reaches(&SYSTEM_AUTHORITIES) {
            return Ok(());
        }
        let unknown = || format!("{} comes from {:?}, which is not trusted", title(peer), peer.issuer().to_string());
        Err(search.fault.unwrap_or_else(unknown))
    }
}

struct Search<'a> {
    peer: &'a X509Certificate<'a>,
    intermediates: &'a [X509Certificate<'a>],
    role: Role,
    now: UnixTime,
    checks_left: usize,
    /// Why the first likely issuer would not do.
    fault: Option<String>,
}

impl Search<'_> {
    fn reaches(&mut self, anchors: &[Anchor]) -> bool {
        anchors.iter().any(|anchor| *anchor.der == *self.peer.as_raw()) || self.climb(&[self.peer], anchors)
    }

    /// `path` runs from the peer's certificate to the one whose issuer is wanted.
    fn climb(&mut self, path: &[&X509Certificate<'_>], anchors: &[Anchor]) -> bool {
        let wanted = comparable(path[path.len() - 1].issuer());
        let named = anchors.iter().filter(|anchor| anchor.subject == wanted);
        if named.filter_map(|anchor| parse(&anchor.der).ok()).any(|issuer| self.accepts(&issuer, true, path)) {
            return true;
        }
        self.intermediates.iter().any(|issuer| {
            comparable(issuer.subject()) == wanted
                && path.iter().all(|below| below.as_raw() != issuer.as_raw())
                && self.accepts(issuer, false, path)
                && self.climb(&[path, &[issuer]].concat(), anchors)
        })
    }

    fn accepts(&mut self, issuer: &X509Certificate<'_>, is_trusted: bool, path: &[&X509Certificate<'_>]) -> bool {
        let Some(checks_left) = self.checks_left.checked_sub(1) else { return false };
        self.checks_left = checks_left;
        let verdict = check_signature(path[path.len() - 1], issuer)
            .and_then(|()| check_authority(issuer, is_trusted, path))
            .and_then(|()| check_fitness(issuer, self.role, self.now));
        let Err(fault) = verdict else { return true };
        self.fault.get_or_insert(fault);
        false
    }
}

pub fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, String> {
    let parsed = x509_parser::parse_x509_certificate(der);
    parsed.map(|(_, certificate)| certificate).map_err(|_| "a certificate is damaged".into())
}

/// Names are equal whatever their letter case and string types.
fn comparable(name: &X509Name<'_>) -> String {
    name.to_string().to_lowercase()
}

fn title(certificate: &X509Certificate<'_>) -> String {
    format!("the certificate {:?}", certificate.subject().to_string())
}

pub fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), String> {
    let (validity, now) = (certificate.validity(), now.as_secs() as i64);
    if now < validity.not_before.timestamp() {
        Err(format!("{} is not valid until {}", title(certificate), validity.not_before))
    } else if now > validity.not_after.timestamp() {
        Err(format!("{} expired on {}", title(certificate), validity.not_after))
    } else {
        Ok(())
    }
}

/// What is asked of every certificate on a path.
fn check_fitness(certificate: &X509Certificate<'_>, role: Role, now: UnixTime) -> Result<(), String> {
    use ParsedExtension::*;
    check_dates(certificate, now)?;
    let refuse = |reason: &str| Err(format!("{} {reason}", title(certificate)));
    // These fail on an extension that is damaged or repeated, which later checks would take for an absent one.
    let (Ok(purposes), Ok(_), Ok(_), Ok(_)) = (
        certificate.extended_key_usage(),
        certificate.basic_constraints(),
        certificate.key_usage(),
        certificate.name_constraints(),
    ) else {
        return refuse("has a damaged extension");
    };
    let is_understood = |extension: &ParsedExtension<'_>| {
        matches!(extension, BasicConstraints(_) | KeyUsage(_) | ExtendedKeyUsage(_) | NameConstraints(_))
            || matches!(extension, SubjectAlternativeName(_) | CertificatePolicies(_) | NSCertType(_))
    };
    if certificate.iter_extensions().any(|it| it.critical && !is_understood(it.parsed_extension())) {
        return refuse("has a critical extension that is not understood");
    }
    match (purposes.map(|extension| extension.value), role) {
        (Some(purposes), Role::Server) if !purposes.server_auth && !purposes.any => refuse("is not meant for servers"),
        (Some(purposes), Role::Client) if !purposes.client_auth && !purposes.any => refuse("is not meant for clients"),
        _ => Ok(()),
    }
}

fn check_signature(certificate: &X509Certificate<'_>, issuer: &X509Certificate<'_>) -> Result<(), String> {
    let is_sha1 = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&certificate.signature_algorithm.algorithm);
    let reason = match certificate.verify_signature(Some(issuer.public_key())) {
        _ if is_sha1 => "is signed with SHA-1, which can be forged",
        Ok(()) => return Ok(()),
        Err(X509Error::SignatureUnsupportedAlgorithm) => "has a signature that is not supported, or not its issuer's",
        Err(_) => "is not signed by the known authority of its issuer's name, or that one's key is too short",
    };
    Err(format!("{} {reason}", title(certificate)))
}

/// Whether `issuer` may stand above `path`.
fn check_authority(
    issuer: &X509Certificate<'_>,
    is_trusted: bool,
    path: &[&X509Certificate<'_>],
) -> Result<(), String> {
    let constraints = issuer.basic_constraints().ok().flatten().map(|extension| extension.value);
    let may_sign = issuer.key_usage().ok().flatten().map(|usage| usage.value.key_cert_sign());
    // Version 1 has no way to say that a root is an authority.
    let is_old_root = issuer.version() == X509Version::V1 && issuer.subject().as_raw() == issuer.issuer().as_raw();
    let is_authority = constraints.map_or(is_trusted && (is_old_root || may_sign == Some(true)), |it| it.ca);
    let authorities_below = path[1..].iter().filter(|it| it.subject().as_raw() != it.issuer().as_raw()).count();
    let reason = if !is_authority || may_sign == Some(false) {
        "is not an authority, but has signed another"
    } else if constraints.and_then(|it| it.path_len_constraint).is_some_and(|most| authorities_below > most as usize) {
        "has more authorities below it than it allows"
    } else if issuer.name_constraints().ok().flatten().is_some_and(|it| !names::satisfies(path[0], it.value)) {
        "has name constraints that the peer's certificate does not meet"
    } else {
        return Ok(());
    };
    Err(format!("{} {reason}", title(issuer)))
}
