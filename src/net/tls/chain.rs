//! Finds a path from a peer's certificate to a trusted one.
//!
//! The rules are OpenSSL's, because Fluentd's tools and guides make certificates that webpki refuses: of version 1,
//! without an alternative name, or marked as their own authority. Every certificate on the path, including the trusted
//! one, must be within its validity period and allowed for its purpose.

use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{ParsedExtension, X509Extension};
use x509_parser::oid_registry::{
    OID_X509_EXT_CERTIFICATE_POLICIES, OID_X509_EXT_INHIBIT_ANY_POLICY, OID_X509_EXT_POLICY_CONSTRAINTS,
    OID_X509_EXT_POLICY_MAPPINGS,
};
use x509_parser::x509::{X509Name, X509Version};

use super::{names, signature};

/// Ends the search among certificates that sign each other.
const MAX_SIGNATURE_CHECKS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum PeerKind {
    Server,
    Client,
}

/// What a peer presents in a handshake, and what is required of it.
pub struct Peer<'a> {
    pub kind: PeerKind,
    pub certificate: &'a CertificateDer<'a>,
    pub intermediates: &'a [CertificateDer<'a>],
    /// The name that the certificate must be for, if any.
    pub name: Option<&'a str>,
    pub now: UnixTime,
    pub algorithms: &'a [&'static dyn SignatureVerificationAlgorithm],
}

/// A trusted certificate. Its subject is stored separately, so that a large bundle is not parsed for each handshake.
#[derive(Debug)]
pub struct Anchor {
    subject: String,
    der: CertificateDer<'static>,
}

impl Anchor {
    pub fn new(der: CertificateDer<'static>) -> Option<Self> {
        let subject = comparable(parse(&der).ok()?.subject());
        Some(Self { subject, der })
    }
}

/// The error says why the first likely issuer was refused, and is `None` if there was no likely issuer.
pub fn find_path(leaf: &X509Certificate<'_>, peer: &Peer<'_>, anchors: &[Anchor]) -> Result<(), Option<String>> {
    let intermediates = &Vec::from_iter(peer.intermediates.iter().filter_map(|der| parse(der).ok()));
    let mut search = Search { anchors, intermediates, peer, checks_left: MAX_SIGNATURE_CHECKS, fault: None };
    let is_anchor = anchors.iter().any(|anchor| *anchor.der == *leaf.as_raw());
    if is_anchor || search.reaches_anchor(&[leaf]) { Ok(()) } else { Err(search.fault) }
}

struct Search<'a> {
    anchors: &'a [Anchor],
    intermediates: &'a [X509Certificate<'a>],
    peer: &'a Peer<'a>,
    checks_left: usize,
    fault: Option<String>,
}

impl Search<'_> {
    /// `path` runs from the peer's certificate to the one whose issuer is wanted.
    fn reaches_anchor(&mut self, path: &[&X509Certificate<'_>]) -> bool {
        let wanted = comparable(path[path.len() - 1].issuer());
        let named = self.anchors.iter().filter(|anchor| anchor.subject == wanted);
        if named.filter_map(|anchor| parse(&anchor.der).ok()).any(|issuer| self.accepts(&issuer, true, path)) {
            return true;
        }
        self.intermediates.iter().any(|issuer| {
            comparable(issuer.subject()) == wanted
                && path.iter().all(|below| below.as_raw() != issuer.as_raw())
                && self.accepts(issuer, false, path)
                && self.reaches_anchor(&[path, &[issuer]].concat())
        })
    }

    fn accepts(&mut self, issuer: &X509Certificate<'_>, is_trusted: bool, path: &[&X509Certificate<'_>]) -> bool {
        let Some(checks_left) = self.checks_left.checked_sub(1) else { return false };
        self.checks_left = checks_left;
        let verdict = check_signature(path[path.len() - 1], issuer)
            .and_then(|()| check_issuer(issuer, is_trusted, path, self.peer));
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

pub fn title(certificate: &X509Certificate<'_>) -> String {
    format!("the certificate {:?}", certificate.subject().to_string())
}

pub fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), String> {
    let validity = certificate.validity();
    let now = now.as_secs() as i64;
    if now < validity.not_before.timestamp() {
        Err(format!("{} is not valid until {}", title(certificate), validity.not_before))
    } else if now > validity.not_after.timestamp() {
        Err(format!("{} expired on {}", title(certificate), validity.not_after))
    } else {
        Ok(())
    }
}

/// Checks the dates, extensions and purpose, as is required of every certificate on a path.
pub fn check_usable(certificate: &X509Certificate<'_>, peer: &Peer<'_>) -> Result<(), String> {
    check_dates(certificate, peer.now)?;
    let refuse = |reason: &str| Err(format!("{} {reason}", title(certificate)));
    // These fail on an extension that is damaged or repeated, which later checks would treat as absent.
    let (Ok(purposes), Ok(_), Ok(_), Ok(_)) = (
        certificate.extended_key_usage(),
        certificate.basic_constraints(),
        certificate.key_usage(),
        certificate.name_constraints(),
    ) else {
        return refuse("has a damaged extension");
    };
    if certificate.iter_extensions().any(|it| it.critical && !is_understood(it)) {
        return refuse("has a critical extension that is not understood");
    }
    match (purposes.map(|extension| extension.value), peer.kind) {
        (Some(purposes), PeerKind::Server) if !purposes.server_auth && !purposes.any => {
            refuse("is not meant for servers")
        }
        (Some(purposes), PeerKind::Client) if !purposes.client_auth && !purposes.any => {
            refuse("is not meant for clients")
        }
        _ => Ok(()),
    }
}

/// As with OpenSSL's defaults, policies and lists of revoked certificates are known, but are not evaluated.
fn is_understood(extension: &X509Extension<'_>) -> bool {
    use ParsedExtension::*;
    let about_policies = [
        OID_X509_EXT_CERTIFICATE_POLICIES,
        OID_X509_EXT_POLICY_MAPPINGS,
        OID_X509_EXT_POLICY_CONSTRAINTS,
        OID_X509_EXT_INHIBIT_ANY_POLICY,
    ];
    let parsed = extension.parsed_extension();
    matches!(parsed, BasicConstraints(_) | KeyUsage(_) | ExtendedKeyUsage(_) | NameConstraints(_))
        || matches!(parsed, SubjectAlternativeName(_) | CRLDistributionPoints(_) | NSCertType(_))
        || about_policies.contains(&extension.oid)
}

fn check_signature(certificate: &X509Certificate<'_>, issuer: &X509Certificate<'_>) -> Result<(), String> {
    signature::check_certificate(certificate, issuer.public_key())
        .map_err(|reason| format!("{} {reason}", title(certificate)))
}

/// Checks that `issuer` may sign the last certificate of `path`, which starts at the peer's.
pub fn check_issuer(
    issuer: &X509Certificate<'_>,
    is_trusted: bool,
    path: &[&X509Certificate<'_>],
    peer: &Peer<'_>,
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
        return check_usable(issuer, peer);
    };
    Err(format!("{} {reason}", title(issuer)))
}
