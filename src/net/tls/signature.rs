//! Verifies the signatures on certificates and in handshakes.
//!
//! ring does the common algorithms, and the RustCrypto crates do those that it lacks.

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use ring::signature::{self as common, UnparsedPublicKey, VerificationAlgorithm};
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use rustls::SignatureScheme;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use x509_parser::asn1_rs::{Any, FromDer, Oid};
use x509_parser::certificate::X509Certificate;
use x509_parser::public_key::RSAPublicKey;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use Hash::*;

const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const ED25519: &str = "1.3.101.112";
const MGF1: &str = "1.2.840.113549.1.1.8";

/// The schemes for a key of the type RSA-PSS, for which rustls has no names.
const RSA_PSS_PSS_SHA256: SignatureScheme = SignatureScheme::Unknown(0x0809);
const RSA_PSS_PSS_SHA384: SignatureScheme = SignatureScheme::Unknown(0x080a);
const RSA_PSS_PSS_SHA512: SignatureScheme = SignatureScheme::Unknown(0x080b);

/// Each scheme for an RSA-PSS key, and the scheme that gives the same signature with a plain RSA key.
pub const PSS_KEY_SCHEMES: [(SignatureScheme, SignatureScheme); 3] = [
    (RSA_PSS_PSS_SHA256, SignatureScheme::RSA_PSS_SHA256),
    (RSA_PSS_PSS_SHA384, SignatureScheme::RSA_PSS_SHA384),
    (RSA_PSS_PSS_SHA512, SignatureScheme::RSA_PSS_SHA512),
];

/// In the order of preference.
pub const HANDSHAKE_SCHEMES: [(SignatureScheme, Algorithm); 13] = [
    (SignatureScheme::ECDSA_NISTP384_SHA384, Algorithm::Ecdsa(Sha2_384)),
    (SignatureScheme::ECDSA_NISTP256_SHA256, Algorithm::Ecdsa(Sha2_256)),
    (SignatureScheme::ED25519, Algorithm::Ed25519),
    (SignatureScheme::RSA_PSS_SHA512, Algorithm::pss(Sha2_512)),
    (SignatureScheme::RSA_PSS_SHA384, Algorithm::pss(Sha2_384)),
    (SignatureScheme::RSA_PSS_SHA256, Algorithm::pss(Sha2_256)),
    (SignatureScheme::RSA_PKCS1_SHA512, Algorithm::RsaPkcs1(Sha2_512)),
    (SignatureScheme::RSA_PKCS1_SHA384, Algorithm::RsaPkcs1(Sha2_384)),
    (SignatureScheme::RSA_PKCS1_SHA256, Algorithm::RsaPkcs1(Sha2_256)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, Algorithm::Ecdsa(Sha2_512)),
    (RSA_PSS_PSS_SHA512, Algorithm::pss(Sha2_512)),
    (RSA_PSS_PSS_SHA384, Algorithm::pss(Sha2_384)),
    (RSA_PSS_PSS_SHA256, Algorithm::pss(Sha2_256)),
];

/// The value of each is the length of its digest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hash {
    Sha2_224 = 28,
    Sha2_256 = 32,
    Sha2_384 = 48,
    Sha2_512 = 64,
}

impl Hash {
    fn digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            Sha2_224 => Sha224::digest(message).to_vec(),
            Sha2_256 => Sha256::digest(message).to_vec(),
            Sha2_384 => Sha384::digest(message).to_vec(),
            Sha2_512 => Sha512::digest(message).to_vec(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PssParams {
    hash: Hash,
    salt_length: usize,
}

impl PssParams {
    /// `None` also if the mask is made with another hash than the digest.
    fn parse(encoded: &Any<'_>) -> Option<Self> {
        let params = RsaSsaPssParams::try_from(encoded).ok()?;
        let mask = params.mask_gen_algorithm().ok()?;
        let hash = match &*params.hash_algorithm_oid().to_id_string() {
            "2.16.840.1.101.3.4.2.1" => Sha2_256,
            "2.16.840.1.101.3.4.2.2" => Sha2_384,
            "2.16.840.1.101.3.4.2.3" => Sha2_512,
            "2.16.840.1.101.3.4.2.4" => Sha2_224,
            _ => return None,
        };
        let has_usual_mask = mask.mgf.to_id_string() == MGF1 && mask.hash == *params.hash_algorithm_oid();
        let salt_length = u16::try_from(params.salt_length()).ok()?.into();
        (has_usual_mask && params.trailer_field() == 1).then_some(Self { hash, salt_length })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    Ecdsa(Hash),
    Ed25519,
    RsaPkcs1(Hash),
    RsaPss(PssParams),
}

impl Algorithm {
    /// In a handshake, the salt is as long as the digest.
    const fn pss(hash: Hash) -> Self {
        Self::RsaPss(PssParams { hash, salt_length: hash as usize })
    }

    fn parse(identifier: &AlgorithmIdentifier<'_>) -> Result<Self, &'static str> {
        Ok(match &*identifier.algorithm.to_id_string() {
            "1.2.840.10045.4.3.1" => Self::Ecdsa(Sha2_224),
            "1.2.840.10045.4.3.2" => Self::Ecdsa(Sha2_256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(Sha2_384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(Sha2_512),
            "1.2.840.113549.1.1.11" => Self::RsaPkcs1(Sha2_256),
            "1.2.840.113549.1.1.12" => Self::RsaPkcs1(Sha2_384),
            "1.2.840.113549.1.1.13" => Self::RsaPkcs1(Sha2_512),
            "1.2.840.113549.1.1.14" => Self::RsaPkcs1(Sha2_224),
            ED25519 => Self::Ed25519,
            RSA_PSS => {
                let params = identifier.parameters.as_ref().and_then(PssParams::parse);
                Self::RsaPss(params.ok_or("is signed with RSA-PSS, but not with one SHA-2 hash for digest and mask")?)
            }
            "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" | "1.2.840.10045.4.1" => {
                return Err("is signed with SHA-1, which can be forged");
            }
            _ => return Err("has a signature that is not supported"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyType {
    P256,
    P384,
    P521,
    Ed25519,
    Rsa,
    /// An RSA key that is only for PSS. It may be restricted to one hash and a minimum length of the salt.
    RsaPss(Option<PssParams>),
}

impl KeyType {
    pub fn of(key: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let params = key.algorithm.parameters.as_ref();
        Some(match &*key.algorithm.algorithm.to_id_string() {
            "1.2.840.10045.2.1" => match &*Oid::try_from(params?).ok()?.to_id_string() {
                "1.2.840.10045.3.1.7" => Self::P256,
                "1.3.132.0.34" => Self::P384,
                "1.3.132.0.35" => Self::P521,
                _ => return None,
            },
            ED25519 => Self::Ed25519,
            "1.2.840.113549.1.1.1" => Self::Rsa,
            RSA_PSS if let Some(params) = params => Self::RsaPss(Some(PssParams::parse(params)?)),
            RSA_PSS => Self::RsaPss(None),
            _ => return None,
        })
    }

    fn allows(self, algorithm: Algorithm) -> bool {
        match (self, algorithm) {
            (Self::RsaPss(Some(limit)), Algorithm::RsaPss(used)) => {
                used.hash == limit.hash && used.salt_length >= limit.salt_length
            }
            (Self::P256 | Self::P384 | Self::P521, Algorithm::Ecdsa(_))
            | (Self::Ed25519, Algorithm::Ed25519)
            | (Self::Rsa, Algorithm::RsaPkcs1(_))
            | (Self::Rsa | Self::RsaPss(None), Algorithm::RsaPss(_)) => true,
            _ => false,
        }
    }

    /// The algorithm of a handshake's scheme, if such a key may sign with that scheme.
    pub fn algorithm_of(self, scheme: SignatureScheme) -> Option<Algorithm> {
        let &(_, algorithm) = HANDSHAKE_SCHEMES.iter().find(|(known, _)| *known == scheme)?;
        let is_for_pss_key = PSS_KEY_SCHEMES.iter().any(|(known, _)| *known == scheme);
        (self.allows(algorithm) && is_for_pss_key == matches!(self, Self::RsaPss(_))).then_some(algorithm)
    }

    /// TLS 1.3 has no PKCS#1 signatures, and only one hash for each curve.
    fn allows_in_tls13(self, algorithm: Algorithm) -> bool {
        match algorithm {
            Algorithm::Ecdsa(hash) => {
                matches!((self, hash), (Self::P256, Sha2_256) | (Self::P384, Sha2_384) | (Self::P521, Sha2_512))
            }
            Algorithm::RsaPkcs1(_) => false,
            Algorithm::Ed25519 | Algorithm::RsaPss(_) => true,
        }
    }
}

/// The error is the rest of a sentence about `certificate`.
pub fn check_certificate(
    certificate: &X509Certificate<'_>,
    key: &SubjectPublicKeyInfo<'_>,
) -> Result<(), &'static str> {
    // This copy of the identifier is the one that the signature covers.
    let algorithm = Algorithm::parse(&certificate.tbs_certificate.signature)?;
    let key_type = KeyType::of(key).ok_or("has an issuer whose type of key is not supported")?;
    let signed = Signed { message: certificate.tbs_certificate.as_ref(), signature: &certificate.signature_value.data };
    let is_valid = Algorithm::parse(&certificate.signature_algorithm) == Ok(algorithm)
        && key_type.allows(algorithm)
        && signed.is_valid(algorithm, key_type, &key.subject_public_key.data);
    is_valid
        .then_some(())
        .ok_or("is not signed by the authority that it names as its issuer, or the issuer's key is too short")
}

#[derive(Clone, Copy)]
pub struct Signed<'a> {
    pub message: &'a [u8],
    pub signature: &'a [u8],
}

impl Signed<'_> {
    pub fn is_valid_in_handshake(
        self,
        scheme: SignatureScheme,
        key: &SubjectPublicKeyInfo<'_>,
        is_tls13: bool,
    ) -> bool {
        let Some(key_type) = KeyType::of(key) else { return false };
        key_type.algorithm_of(scheme).is_some_and(|algorithm| {
            (!is_tls13 || key_type.allows_in_tls13(algorithm))
                && self.is_valid(algorithm, key_type, &key.subject_public_key.data)
        })
    }

    /// The key's type must allow the algorithm.
    fn is_valid(self, algorithm: Algorithm, key_type: KeyType, key: &[u8]) -> bool {
        let is_compressed_point = matches!(key, [2 | 3, ..]);
        let in_ring: &'static dyn VerificationAlgorithm = match (algorithm, key_type) {
            (Algorithm::Ecdsa(Sha2_256), KeyType::P256) if !is_compressed_point => &common::ECDSA_P256_SHA256_ASN1,
            (Algorithm::Ecdsa(Sha2_384), KeyType::P256) if !is_compressed_point => &common::ECDSA_P256_SHA384_ASN1,
            (Algorithm::Ecdsa(Sha2_256), KeyType::P384) if !is_compressed_point => &common::ECDSA_P384_SHA256_ASN1,
            (Algorithm::Ecdsa(Sha2_384), KeyType::P384) if !is_compressed_point => &common::ECDSA_P384_SHA384_ASN1,
            (Algorithm::Ecdsa(hash), _) => return self.verify_ecdsa(hash, key_type, key).is_ok(),
            (Algorithm::Ed25519, _) => &common::ED25519,
            (Algorithm::RsaPkcs1(Sha2_256), _) => &common::RSA_PKCS1_2048_8192_SHA256,
            (Algorithm::RsaPkcs1(Sha2_384), _) => &common::RSA_PKCS1_2048_8192_SHA384,
            (Algorithm::RsaPkcs1(Sha2_512), _) => &common::RSA_PKCS1_2048_8192_SHA512,
            (Algorithm::RsaPkcs1(Sha2_224), _) => {
                return self.is_valid_rsa(Pkcs1v15Sign::new::<Sha224>(), Sha2_224, key);
            }
            _ if algorithm == Algorithm::pss(Sha2_256) => &common::RSA_PSS_2048_8192_SHA256,
            _ if algorithm == Algorithm::pss(Sha2_384) => &common::RSA_PSS_2048_8192_SHA384,
            _ if algorithm == Algorithm::pss(Sha2_512) => &common::RSA_PSS_2048_8192_SHA512,
            (Algorithm::RsaPss(params), _) => return self.is_valid_pss(params, key),
        };
        UnparsedPublicKey::new(in_ring, key).verify(self.message, self.signature).is_ok()
    }

    fn verify_ecdsa(self, hash: Hash, curve: KeyType, key: &[u8]) -> Result<(), p521::ecdsa::Error> {
        let digest = hash.digest(self.message);
        match curve {
            KeyType::P256 => p256::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&digest, &p256::ecdsa::Signature::from_der(self.signature)?),
            KeyType::P384 => p384::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&digest, &p384::ecdsa::Signature::from_der(self.signature)?),
            _ => p521::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                .verify_prehash(&digest, &p521::ecdsa::Signature::from_der(self.signature)?),
        }
    }

    /// Takes a salt of any length. OpenSSL 3.0 signs certificates with the longest that fits.
    fn is_valid_pss(self, PssParams { hash, salt_length }: PssParams, key: &[u8]) -> bool {
        match hash {
            Sha2_224 => self.is_valid_rsa(Pss::<Sha224>::new_with_salt(salt_length), hash, key),
            Sha2_256 => self.is_valid_rsa(Pss::<Sha256>::new_with_salt(salt_length), hash, key),
            Sha2_384 => self.is_valid_rsa(Pss::<Sha384>::new_with_salt(salt_length), hash, key),
            Sha2_512 => self.is_valid_rsa(Pss::<Sha512>::new_with_salt(salt_length), hash, key),
        }
    }

    /// The limits on the key's size are those of ring.
    fn is_valid_rsa(self, padding: impl rsa::traits::SignatureScheme, hash: Hash, key: &[u8]) -> bool {
        let Ok((_, key)) = RSAPublicKey::from_der(key) else { return false };
        let [modulus, exponent] = [key.modulus, key.exponent].map(BoxedUint::from_be_slice_vartime);
        rsa::PublicKey::new_with_size_limits(modulus, exponent, 2048..=8192)
            .and_then(|key| key.verify(padding, &hash.digest(self.message), self.signature))
            .is_ok()
    }
}
