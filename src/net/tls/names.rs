//! The names in a certificate: whether one is the server's, and whether an authority may sign for them.

use std::net::IpAddr;

use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree, NameConstraints};

#[derive(Clone, Copy, PartialEq)]
enum Name<'a> {
    Host(&'a str),
    Address(IpAddr),
}

impl<'a> Name<'a> {
    fn new(text: &'a str) -> Self {
        text.parse().map_or_else(|_| Self::Host(text.trim_end_matches('.')), Self::Address)
    }

    /// A `*` matches the whole first label, and is not allowed directly under a top-level domain.
    fn covers(self, wanted: Name<'_>) -> bool {
        let (Self::Host(pattern), Name::Host(host)) = (self, wanted) else { return self == wanted };
        match pattern.strip_prefix("*.").filter(|domain| domain.contains('.')) {
            Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
            None => pattern.eq_ignore_ascii_case(host),
        }
    }

    /// `None` if the subtree is of another kind of name.
    fn is_within(self, subtree: &GeneralName<'_>) -> Option<bool> {
        match (self, subtree) {
            (Self::Host(host), GeneralName::DNSName(domain)) => {
                let dot = if domain.is_empty() || domain.starts_with('.') { "" } else { "." };
                Some(format!(".{host}").to_lowercase().ends_with(&format!("{dot}{domain}").to_lowercase()))
            }
            (Self::Address(address), GeneralName::IPAddress(range)) => {
                let (base, mask) = range.split_at(range.len() / 2);
                let network = address_of(base).zip(address_of(mask));
                let network = network.and_then(|(base, mask)| ipnet::IpNet::with_netmask(base, mask).ok());
                Some(network.is_some_and(|network| network.contains(&address)))
            }
            _ => None,
        }
    }
}

fn address_of(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// The alternative host names and addresses. `None` if their extension is damaged.
fn alternative_names<'a>(certificate: &'a X509Certificate<'_>) -> Option<Vec<Name<'a>>> {
    let extension = certificate.subject_alternative_name().ok()?;
    let alternatives = extension.into_iter().flat_map(|extension| &extension.value.general_names);
    let names = alternatives.filter_map(|name| match name {
        GeneralName::DNSName(host) => Some(Name::new(host)),
        GeneralName::IPAddress(bytes) => address_of(bytes).map(Name::Address),
        _ => None,
    });
    Some(names.collect())
}

pub fn has_alternative_name(certificate: &X509Certificate<'_>) -> bool {
    alternative_names(certificate).is_some_and(|names| !names.is_empty())
}

/// The alternative names or, only if there is none, the common names.
fn names_in<'a>(certificate: &'a X509Certificate<'_>) -> Vec<Name<'a>> {
    let Some(mut names) = alternative_names(certificate) else { return Vec::new() };
    if names.is_empty() {
        names.extend(certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok()).map(Name::new));
    }
    names
}

pub fn check_name(certificate: &X509Certificate<'_>, wanted: &str) -> Result<(), String> {
    let names = names_in(certificate);
    if names.iter().any(|name| name.covers(Name::new(wanted))) {
        return Ok(());
    }
    let shown = |name: &Name<'_>| match name {
        Name::Host(host) => host.escape_debug().to_string(),
        Name::Address(address) => address.to_string(),
    };
    let names: Vec<_> = names.iter().take(8).map(shown).collect();
    Err(format!("the server's certificate is for [{}], not for {wanted}", names.join(", ")))
}

/// Constraints on the subject itself are not evaluated, so nothing satisfies them. Constraints on mail addresses and
/// the like do not matter, since such names are never relied on.
pub fn satisfies(certificate: &X509Certificate<'_>, constraints: &NameConstraints<'_>) -> bool {
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    let is_allowed = |name: Name<'_>| {
        let verdicts: Vec<bool> = permitted.iter().filter_map(|subtree| name.is_within(&subtree.base)).collect();
        let excludes = |subtree: &GeneralSubtree<'_>| {
            name.is_within(&subtree.base) == Some(true)
                || matches!(subtree.base, GeneralName::DNSName(host) if name.covers(Name::Host(host)))
        };
        (verdicts.is_empty() || verdicts.contains(&true)) && !excluded.iter().any(excludes)
    };
    !permitted.iter().chain(excluded).any(|subtree| matches!(subtree.base, GeneralName::DirectoryName(_)))
        && names_in(certificate).into_iter().all(is_allowed)
}
