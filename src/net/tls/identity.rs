//! Loads this side's own certificate and its private key.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::asn1_rs::FromDer;
use x509_parser::x509::SubjectPublicKeyInfo;

use super::p521::P521Key;
use super::pss_key::{PssKey, as_plain_rsa};
use super::signature::KeyType;
use super::{chain, pem};
use crate::config::Secret;

#[derive(Clone)]
pub struct IdentityFiles {
    /// The certificate, and after it the intermediate authorities.
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub passphrase: Option<Secret<String>>,
}

impl IdentityFiles {
    pub fn paths(&self) -> [PathBuf; 2] {
        [self.certificate.clone(), self.key.clone()]
    }

    /// A certificate outside its validity period is a warning at startup, and an error on renewal.
    pub fn load(&self, is_renewal: bool) -> Result<CertifiedKey, String> {
        let certificate_path = self.certificate.display();
        let key_path = self.key.display();
        let certificates = pem::certificates(&self.certificate)?;
        let key = pem::private_key(&self.key, self.passphrase.as_ref().map(|secret| secret.expose().as_str()))?;
        let own = chain::parse(&certificates[0])?;
        let key = signing_key(&key, own.public_key()).ok_or_else(|| {
            format!("cannot use {key_path}: the key must be RSA of 2048 to 4096 bits, P-256, P-384, P-521 or Ed25519")
        })?;
        if key.public_key().is_some_and(|public| !is_same_key(&public, own.public_key())) {
            return Err(format!(
                "the key in {key_path} does not belong to the first certificate in {certificate_path}"
            ));
        }
        match chain::check_dates(&own, UnixTime::now()) {
            Err(reason) if is_renewal => return Err(reason),
            Err(reason) => tracing::warn!(path = %certificate_path, "peers will refuse this side: {reason}"),
            Ok(()) => {}
        }
        Ok(CertifiedKey::new(certificates, key))
    }
}

/// `certified` is the public key in the certificate.
fn signing_key(der: &PrivateKeyDer<'_>, certified: &SubjectPublicKeyInfo<'_>) -> Option<Arc<dyn SigningKey>> {
    let key = any_supported_type(der)
        .ok()
        .or_else(|| any_supported_type(&as_plain_rsa(der)?).ok())
        .or_else(|| Some(Arc::new(P521Key::new(der)?)))?;
    Some(match KeyType::of(certified) {
        Some(key_type @ KeyType::RsaPss(_)) => Arc::new(PssKey { plain: key, key_type }),
        _ => key,
    })
}

/// The identifiers are not compared, since that of an RSA-PSS key is lost when the key is loaded.
fn is_same_key(encoded: &[u8], certified: &SubjectPublicKeyInfo<'_>) -> bool {
    SubjectPublicKeyInfo::from_der(encoded).is_ok_and(|(_, key)| key.subject_public_key == certified.subject_public_key)
}
