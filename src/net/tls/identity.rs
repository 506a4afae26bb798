//! Loads this side's own certificate and its private key.

use std::path::PathBuf;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;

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
        let key = any_supported_type(&key).map_err(|_| {
            format!("cannot use {key_path}: the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let own = chain::parse(&certificates[0])?;
        if key.public_key().is_some_and(|public| *public != *own.public_key().raw) {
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
