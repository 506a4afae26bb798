//! Signs with a key of the type RSA-PSS. ring loads it as a plain RSA key, and only the names of the schemes differ.

use std::sync::Arc;

use pkcs8::PrivateKeyInfoRef;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::signature::{KeyType, PSS_KEY_SCHEMES};

/// The PKCS#1 key inside a PKCS#8 key, without the identifier that ring refuses.
pub fn as_plain_rsa<'a>(key: &'a PrivateKeyDer<'_>) -> Option<PrivateKeyDer<'a>> {
    let info = PrivateKeyInfoRef::try_from(key.secret_der()).ok()?;
    Some(PrivateKeyDer::Pkcs1(info.private_key.as_bytes().into()))
}

#[derive(Debug)]
pub struct PssKey {
    pub plain: Arc<dyn SigningKey>,
    /// The type in the certificate, which may allow only one hash.
    pub key_type: KeyType,
}

impl SigningKey for PssKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let is_usable = |scheme| offered.contains(&scheme) && self.key_type.algorithm_of(scheme).is_some();
        let (scheme, plain_scheme) = PSS_KEY_SCHEMES.into_iter().find(|(scheme, _)| is_usable(*scheme))?;
        Some(Box::new(PssSigner { plain: self.plain.choose_scheme(&[plain_scheme])?, scheme }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.plain.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

#[derive(Debug)]
struct PssSigner {
    plain: Box<dyn Signer>,
    scheme: SignatureScheme,
}

impl Signer for PssSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.plain.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}
