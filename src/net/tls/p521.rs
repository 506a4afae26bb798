//! The curve P-521, which ring lacks: signing with this side's key, and the key exchange.

use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::{self, DerSignature};
use p521::{PublicKey, SecretKey};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureAlgorithm, SignatureScheme};

/// The first byte of a point that has both coordinates.
const UNCOMPRESSED: u8 = 4;

#[derive(Clone, Debug)]
pub struct P521Key(Arc<ecdsa::SigningKey>);

impl P521Key {
    pub fn new(der: &PrivateKeyDer<'_>) -> Option<Self> {
        SecretKey::from_der(der.secret_der()).ok().map(|key| Self(Arc::new(key.into())))
    }
}

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.scheme()).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: DerSignature = self.0.try_sign(message).map_err(|_| Error::General("signing failed".into()))?;
        Ok(signature.as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}

/// In TLS 1.2, a server shows a P-521 certificate only to a client that offers this group.
#[derive(Debug)]
pub struct P521Group;

impl SupportedKxGroup for P521Group {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut bytes = [0; 66];
        SystemRandom::new().fill(&mut bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        // Of the numbers of 521 bits, only about one in 2^260 is not a valid key.
        bytes[0] &= 1;
        let secret = SecretKey::from_slice(&bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = ecdsa::VerifyingKey::from(secret.public_key()).to_sec1_point(false).as_bytes().into();
        Ok(Box::new(Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchange {
    secret: SecretKey,
    public: Vec<u8>,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let point = PublicKey::from_sec1_bytes(peer).ok().filter(|_| peer.first() == Some(&UNCOMPRESSED));
        let shared = self.secret.diffie_hellman(&point.ok_or(PeerMisbehaved::InvalidKeyShare)?);
        Ok(SharedSecret::from(&shared.raw_secret_bytes()[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
