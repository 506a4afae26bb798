//! Chains that OpenSSL has made, with the algorithms and extensions that ring and webpki lack.

use super::*;

fn file(name: &str) -> PathBuf {
    fixture("algorithms").join(name)
}

/// Each chain in `accepted`, and the name of its leaf's key.
fn accepted() -> Vec<(PathBuf, String)> {
    let chains = std::fs::read_dir(file("accepted")).unwrap().map(|entry| {
        let entry = entry.unwrap();
        (entry.path(), entry.file_name().to_str().unwrap().split('-').next().unwrap().to_owned())
    });
    let chains = Vec::from_iter(chains);
    assert!(chains.len() > 10);
    chains
}

fn check_under_roots(chain: &[CertificateDer<'_>], name: &str) -> Result<(), String> {
    check_under(pem::certificates(&file("roots.crt")).unwrap(), chain, Some(name))
}

#[tokio::test]
async fn what_openssl_accepts_is_accepted_on_both_sides() {
    let roots = file("roots.crt");
    for (chain, key_name) in accepted() {
        let key = file(&format!("{key_name}.key"));
        if !key_name.starts_with("pss") {
            judge(&chain, &key, &roots, None).await;
            continue;
        }
        // In TLS 1.2, rustls has no handshake signatures by an RSA-PSS key.
        meet(&serving(&chain, &key), trusting(roots.clone()), "localhost").await.unwrap();
        let client = showing(chain, key, Version::Tls13);
        meet(&(demanding(&roots) + "insecure true"), client, "localhost").await.unwrap();
    }
}

#[tokio::test]
async fn weak_hashes_and_short_keys_are_refused() {
    for (name, reason) in [("p384-sha1", "SHA-1"), ("rsa-sha1", "SHA-2"), ("short", "too short")] {
        let chain = file(&format!("refused/p256-by-{name}.crt"));
        judge(&chain, &file("p256.key"), &file("roots.crt"), Some(reason)).await;
        assert_refused(check_under_roots(&pem::certificates(&chain).unwrap(), "localhost"), reason);
    }
}

#[test]
fn the_same_chains_are_accepted_under_the_systems_roots_unless_they_are_changed() {
    for (path, _) in accepted() {
        let mut chain = pem::certificates(&path).unwrap();
        check_under_roots(&chain, "localhost").unwrap();
        assert_refused(check_under_roots(&chain, "other"), "not for other");
        let mut leaf = chain[0].to_vec();
        let name = memchr::memmem::rfind(&leaf, b"localhost").unwrap();
        leaf[name] = b'f';
        chain[0] = leaf.into();
        assert_refused(check_under_roots(&chain, "focalhost"), "not signed by");
    }
}

#[test]
fn the_rules_of_the_web_hold_for_every_algorithm() {
    for (name, reason) in [("common-name.crt", "no alternative name"), ("authority.crt", "marked as an authority")] {
        assert_refused(check_under_roots(&pem::certificates(&file(name)).unwrap(), "localhost"), reason);
    }
}

#[test]
fn a_handshake_signature_must_be_of_the_message_and_in_a_scheme_that_suits_the_key() {
    use rustls::SignatureScheme::{ECDSA_NISTP384_SHA384, RSA_PSS_SHA256, RSA_PSS_SHA384};
    let offered = signature::HANDSHAKE_SCHEMES.map(|(scheme, _)| scheme);
    for (chain, key, unsuitable) in [
        ("p521-by-p521-sha512", "p521.key", ECDSA_NISTP384_SHA384),
        ("pss-by-pss", "pss.key", RSA_PSS_SHA256),
        ("pss384-by-pss384", "pss384.key", RSA_PSS_SHA384),
    ] {
        let certificate = file(&format!("accepted/{chain}.crt"));
        let own = identity::IdentityFiles { certificate, key: file(key), passphrase: None }.load(false).unwrap();
        let certificate = chain::parse(&own.cert[0]).unwrap();
        let signer = own.key.choose_scheme(&offered).unwrap();
        let signature = &signer.sign(b"a").unwrap();
        let is_valid = |message: &[u8], scheme| {
            signature::Signed { message, signature }.is_valid_in_handshake(scheme, certificate.public_key(), true)
        };
        assert!(is_valid(b"a", signer.scheme()), "{chain}");
        assert!(!is_valid(b"b", signer.scheme()) && !is_valid(b"a", unsuitable), "{chain}");
    }
}

#[test]
fn a_key_of_another_certificate_is_refused() {
    for (chain, key) in [("pss-by-pss", "pss384.key"), ("p521-by-p521-sha512", "p256.key"), ("pss-by-pss", "p521.key")]
    {
        let certificate = file(&format!("accepted/{chain}.crt"));
        let files = identity::IdentityFiles { certificate, key: file(key), passphrase: None };
        assert_refused(files.load(false), "does not belong");
    }
}

#[test]
fn a_key_exchange_on_p521_agrees_and_refuses_a_point_off_the_curve() {
    use rustls::crypto::SupportedKxGroup;
    let [first, second, third] = [(); 3].map(|()| super::super::p521::P521Group.start().unwrap());
    let mut first_public = first.pub_key().to_vec();
    let secret = first.complete(second.pub_key()).unwrap();
    assert_eq!(secret.secret_bytes(), second.complete(&first_public).unwrap().secret_bytes());
    first_public[100] ^= 1;
    assert!(third.complete(&first_public).is_err());
}
