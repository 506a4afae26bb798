//! Makes a certificate for a listener that has none: signed by a given authority, or by itself.

use std::error::Error;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use rustls::SignatureScheme;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{DnsName, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer};
use x509_parser::asn1_rs::Tag;
use x509_parser::x509::X509Name;

use super::chain;

pub struct CertificateTemplate {
    pub country: String,
    pub state: String,
    pub locality: String,
    pub common_name: String,
    pub lifetime: Duration,
}

impl CertificateTemplate {
    pub fn generate(&self, authority: Option<&CertifiedKey>) -> Result<CertifiedKey, String> {
        self.try_generate(authority).map_err(|error| format!("cannot generate a certificate: {error}"))
    }

    fn try_generate(&self, authority: Option<&CertifiedKey>) -> Result<CertifiedKey, Box<dyn Error>> {
        let is_host = DnsName::try_from(self.common_name.as_str()).is_ok();
        let mut params = CertificateParams::new(Vec::from_iter(is_host.then(|| self.common_name.clone())))?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CountryName, &self.country);
        params.distinguished_name.push(DnType::StateOrProvinceName, &self.state);
        params.distinguished_name.push(DnType::LocalityName, &self.locality);
        params.distinguished_name.push(DnType::CommonName, &self.common_name);
        params.not_before = rcgen::date_time_ymd(1970, 1, 1);
        params.not_after = (SystemTime::now() + self.lifetime).into();
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let mut certificates = Vec::new();
        if let Some(authority) = authority {
            let certificate = chain::parse(&authority.cert[0])?;
            let mut issuer = CertificateParams::default();
            issuer.distinguished_name = copy_of(certificate.subject()).ok_or(UNUSUAL_NAME)?;
            let signer = AuthorityKey::new(authority, &certificate.public_key().subject_public_key.data)?;
            certificates.push(params.signed_by(&key, &Issuer::new(issuer, signer))?.into());
            certificates.extend_from_slice(&authority.cert);
        } else {
            certificates.push(params.self_signed(&key)?.into());
        }
        Ok(CertifiedKey::new(certificates, any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?))
    }
}

const UNUSUAL_NAME: &str = "the authority's name repeats an attribute or has an unusual one; use `cert_path`";

fn copy_of(name: &X509Name<'_>) -> Option<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let text = attribute.as_str().ok()?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
            _ => text.into(),
        };
        copy.push(DnType::from_oid(&attribute.attr_type().iter()?.collect::<Vec<_>>()), value);
    }
    (copy.iter().count() == name.iter_attributes().count()).then_some(copy)
}

/// Lets rcgen sign with any key that rustls has loaded. By itself it reads only PKCS#8.
struct AuthorityKey<'a> {
    signer: Box<dyn Signer>,
    algorithm: &'static rcgen::SignatureAlgorithm,
    public_key: &'a [u8],
}

impl<'a> AuthorityKey<'a> {
    fn new(authority: &CertifiedKey, public_key: &'a [u8]) -> Result<Self, rcgen::Error> {
        let algorithms = [
            (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
            (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
            (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
            (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
        ];
        let usable =
            |(scheme, algorithm)| Some(Self { signer: authority.key.choose_scheme(&[scheme])?, algorithm, public_key });
        algorithms.into_iter().find_map(usable).ok_or(rcgen::Error::UnsupportedSignatureAlgorithm)
    }
}

impl rcgen::PublicKeyData for AuthorityKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.public_key
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for AuthorityKey<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
