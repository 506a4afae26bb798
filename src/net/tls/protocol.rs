//! Which versions and ciphers are offered, from parameters in OpenSSL's terms.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, ring};
use rustls::{CipherSuite, ProtocolVersion, SupportedCipherSuite, SupportedProtocolVersion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::p521::P521Group;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub enum Version {
    #[serde(rename = "TLS1_1", alias = "TLSv1_1", alias = "TLSv1.1")]
    Tls11,
    #[serde(rename = "TLS1_2", alias = "TLSv1_2", alias = "TLSv1.2")]
    Tls12,
    #[serde(rename = "TLS1_3", alias = "TLSv1_3", alias = "TLSv1.3")]
    Tls13,
}

/// OpenSSL's cipher aliases that match every entry of `SUITES`.
const ALIASES_FOR_ALL: &str = "ALL DEFAULT HIGH TLSv1.2 ECDHE EECDH ECDH kECDHE kEECDH";

/// The suites of TLS 1.2, each with its OpenSSL name and the aliases that match it.
const SUITES: [(CipherSuite, &str); 6] = {
    use CipherSuite::*;
    [
        (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 aECDSA ECDSA AES AESGCM AES128"),
        (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AESGCM AES128"),
        (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 aECDSA ECDSA AES AESGCM AES256"),
        (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AESGCM AES256"),
        (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 aECDSA ECDSA CHACHA20"),
        (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    ]
};

/// The versions for which `provider` has a suite.
pub fn versions(provider: &CryptoProvider) -> Vec<&'static SupportedProtocolVersion> {
    provider.cipher_suites.iter().map(SupportedCipherSuite::version).collect()
}

/// Returns a provider that has only the allowed suites. As in OpenSSL, `ciphers` does not affect TLS 1.3.
pub fn provider(versions: &RangeInclusive<Version>, ciphers: Option<&str>) -> Result<Arc<CryptoProvider>, String> {
    #[allow(deprecated, reason = "rustls deprecates the ring provider because it has no post-quantum key exchange")]
    let mut provider = ring::default_provider();
    provider.kx_groups.push(&P521Group);
    let known = std::mem::take(&mut provider.cipher_suites);
    if versions.contains(&Version::Tls13) {
        let is_tls13 = |suite: &&SupportedCipherSuite| suite.version().version == ProtocolVersion::TLSv1_3;
        provider.cipher_suites.extend(known.iter().filter(is_tls13));
    }
    if versions.contains(&Version::Tls12) {
        let chosen = select(ciphers.unwrap_or("ALL"));
        if chosen.is_empty() {
            let names = SUITES.map(|(_, words)| words.split(' ').next().unwrap_or_default());
            return Err(format!(
                "the cipher list matches no supported TLS 1.2 cipher; these are supported: {}",
                names.join(", ")
            ));
        }
        provider.cipher_suites.extend(chosen.iter().filter_map(|id| known.iter().find(|suite| suite.suite() == *id)));
    }
    if provider.cipher_suites.is_empty() {
        return Err("TLS1_1 is not supported; use TLS1_2 or TLS1_3".into());
    }
    Ok(Arc::new(provider))
}

/// Evaluates a list such as `HIGH:!aNULL:-ECDHE+AES128`. An unknown word matches no suite.
fn select(list: &str) -> Vec<CipherSuite> {
    let mut chosen = Vec::new();
    let mut banned = Vec::new();
    for item in list.split([':', ',', ' ']) {
        let term = item.trim_start_matches(['!', '-', '+']).split('@').next().unwrap_or_default();
        let matches = |words: &str| {
            let words = words.split(' ').chain(ALIASES_FOR_ALL.split(' '));
            term.split('+').all(|wanted| words.clone().any(|word| word.eq_ignore_ascii_case(wanted)))
        };
        let matched: Vec<_> = SUITES.iter().filter(|(_, words)| matches(words)).map(|(id, _)| *id).collect();
        match item.chars().next() {
            Some('!') => banned.extend(matched),
            Some('-') => chosen.retain(|id| !matched.contains(id)),
            Some('+') => chosen.sort_by_key(|id| matched.contains(id)),
            _ => chosen.extend(matched.into_iter().filter(|id| !chosen.contains(id)).collect::<Vec<_>>()),
        }
    }
    chosen.retain(|id| !banned.contains(id));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cipher_lists_are_read_as_openssl_reads_them() {
        for (list, expected) in [
            ("ALL:!aNULL:!eNULL:!SSLv2", &[0, 1, 2, 3, 4, 5][..]),
            ("DEFAULT@SECLEVEL=2", &[0, 1, 2, 3, 4, 5]),
            ("ECDHE-RSA-AES256-GCM-SHA384, ECDHE-RSA-AES128-GCM-SHA256", &[3, 1]),
            ("EECDH+AESGCM+aRSA", &[1, 3]),
            ("!AES128:HIGH:+AES256", &[4, 5, 2, 3]),
            ("ALL:-AES:AES256", &[4, 5, 2, 3]),
            ("RC4-SHA:RSA:", &[]),
        ] {
            assert_eq!(select(list), expected.iter().map(|&index| SUITES[index].0).collect::<Vec<_>>(), "{list}");
        }
    }
}
