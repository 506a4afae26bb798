//! Handshakes over loopback, between both sides of this module.

use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::config::{self, Secret, Section};
use crate::net::Stream;

mod algorithms;

const TIMEOUT: Duration = Duration::from_secs(60);
const VERSIONS: [Version; 2] = [Version::Tls12, Version::Tls13];

/// A certificate and its key, in files.
struct Party {
    folder: TempDir,
    issuer: Issuer<'static, KeyPair>,
    /// Its certificate and those above it.
    chain: String,
}

impl Party {
    fn new(name: &str, signer: Option<&Party>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        let own = signer.map_or_else(|| params.self_signed(&key), |signer| params.signed_by(&key, &signer.issuer));
        let chain = own.unwrap().pem() + signer.map_or("", |signer| &signer.chain);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("crt"), &chain).unwrap();
        std::fs::write(folder.path().join("key"), key.serialize_pem()).unwrap();
        Self { folder, issuer: Issuer::new(params, key), chain }
    }

    fn root() -> Self {
        Self::new("root", None, authority)
    }

    fn leaf(&self) -> Self {
        Self::new("localhost", Some(self), |_| {})
    }

    fn crt(&self) -> PathBuf {
        self.folder.path().join("crt")
    }

    fn key(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    fn serving(&self) -> String {
        serving(&self.crt(), &self.key())
    }
}

fn authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn expired(params: &mut CertificateParams) {
    params.not_after = date_time_ymd(2001, 1, 1);
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tls").join(name)
}

fn serving(certificate: &Path, key: &Path) -> String {
    format!("cert_path {}\nprivate_key_path {}\n", certificate.display(), key.display())
}

fn demanding(authority: &Path) -> String {
    format!("client_cert_auth true\nca_path {}\n", authority.display())
}

fn trusting(authority: PathBuf) -> ClientOptions {
    ClientOptions { ca_paths: vec![authority], ..ClientOptions::default() }
}

fn showing(certificate: PathBuf, key: PathBuf, version: Version) -> ClientOptions {
    let (cert_path, private_key_path, versions) = (Some(certificate), Some(key), version..=version);
    ClientOptions { cert_path, private_key_path, versions, verify: Verify::Nothing, ..ClientOptions::default() }
}

fn section(transport: &str) -> Section {
    config::parse(&format!("<transport tls>\n{transport}\n</transport>"), "test.conf").unwrap()
}

fn acceptor(transport: &str) -> Acceptor {
    Acceptor::from_section(section(transport).untracked()).unwrap().unwrap()
}

async fn tcp_pair() -> (Stream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (Stream::new(client).unwrap(), listener.accept().await.unwrap().0)
}

/// A plain client, and the server's end before its handshake.
async fn sockets(acceptor: &Acceptor) -> (Stream, Stream) {
    let (client, server) = tcp_pair().await;
    (client, Stream::accepted(server, Some(acceptor)).unwrap())
}

/// Both ends once a byte has got through, or else what each has to say.
async fn link(acceptor: &Acceptor, connector: &Connector, name: &str) -> Result<(Stream, Stream), String> {
    let (client, mut server) = sockets(acceptor).await;
    let client = async {
        let mut client = connector.connect(client, name).await?;
        client.write(&mut [IoSlice::new(b"x")], TIMEOUT).await.map(|()| client)
    };
    match tokio::join!(client, async move { server.read_u8().await.map(|_| server) }) {
        (Ok(client), Ok(server)) => Ok((client, server)),
        (client, server) => Err(format!("client: {:?}; server: {:?}", client.err(), server.err())),
    }
}

async fn meet(transport: &str, options: ClientOptions, name: &str) -> Result<(), String> {
    link(&acceptor(transport), &Connector::new(options).unwrap(), name).await.map(drop)
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, reason: &str) {
    let message = result.err().unwrap_or_else(|| panic!("expected a refusal with `{reason}`"));
    assert!(message.contains(reason), "`{reason}` is not in: {message}");
}

/// Tries a certificate as a server's and as a client's, in each version.
async fn judge(certificate: &Path, key: &Path, trusted: &Path, refusal: Option<&str>) {
    for version in VERSIONS {
        let client = ClientOptions { versions: version..=version, ..trusting(trusted.into()) };
        let server = format!("{}private_key_passphrase secret", serving(certificate, key));
        let as_server = meet(&server, client, "localhost").await;
        let passphrase = Some(Secret::new("secret".into()));
        let client = ClientOptions { passphrase, ..showing(certificate.into(), key.into(), version) };
        let as_client = meet(&(demanding(trusted) + "insecure true"), client, "localhost").await;
        for outcome in [as_server, as_client] {
            match refusal {
                Some(reason) => assert_refused(outcome, reason),
                None => outcome.unwrap(),
            }
        }
    }
}

#[tokio::test]
async fn certificates_from_fluentds_guides_work_on_both_sides() {
    for (certificate, key, trusted, refusal) in [
        ("guide.crt", "guide.key", "guide.crt", None),
        ("v1-sha256.crt", "v1.key", "v1-root.crt", None),
        ("v1-sha256.crt", "v1.key", "v1-extended.crt", None),
        ("v1-sha256.crt", "v1.key", "guide.crt", Some("not trusted")),
        ("v1-sha1.crt", "v1.key", "v1-root.crt", Some("SHA-1")),
    ] {
        judge(&fixture(certificate), &fixture(key), &fixture(trusted), refusal).await;
    }
}

#[tokio::test]
async fn only_a_path_of_fit_certificates_to_a_trusted_one_is_accepted() {
    let root = Party::root();
    let below_root = |adjust: fn(&mut CertificateParams)| Party::new("localhost", Some(&root), adjust);
    let middle = |adjust: fn(&mut CertificateParams)| {
        Party::new("middle", Some(&root), |params| {
            authority(params);
            adjust(params);
        })
    };
    let last_authority = middle(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let critical = |params: &mut CertificateParams| {
        params.custom_extensions.push(CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]));
        params.custom_extensions[0].set_criticality(true);
    };
    fn limited_to(domain: &str) -> Option<NameConstraints> {
        let permitted_subtrees = vec![GeneralSubtree::DnsName(domain.into())];
        Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() })
    }
    for (peer, refusal) in [
        (root.leaf(), None),
        (last_authority.leaf(), None),
        (middle(|it| it.name_constraints = limited_to("localhost")).leaf(), None),
        (middle(|it| it.name_constraints = limited_to("host")).leaf(), Some("name constraints")),
        (below_root(expired), Some("expired on")),
        (below_root(|it| it.not_before = date_time_ymd(3000, 1, 1)), Some("not valid until")),
        (middle(expired).leaf(), Some("expired on")),
        (Party::root().leaf(), Some("not signed by")),
        (Party::new("stranger", None, authority).leaf(), Some("not trusted")),
        (Party::new("loner", None, authority), Some("not trusted")),
        (middle(|it| it.is_ca = IsCa::NoCa).leaf(), Some("not an authority")),
        (middle(|it| it.is_ca = IsCa::ExplicitNoCa).leaf(), Some("not an authority")),
        (middle(|it| it.key_usages = vec![KeyUsagePurpose::CrlSign]).leaf(), Some("not an authority")),
        (Party::new("lower", Some(&last_authority), authority).leaf(), Some("more authorities below")),
        (below_root(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning]), Some("not meant for")),
        (below_root(critical), Some("critical extension")),
        ((0..16).fold(middle(|_| {}), |above, _| Party::new("link", Some(&above), authority)), Some("more than 16")),
    ] {
        judge(&peer.crt(), &peer.key(), &root.crt(), refusal).await;
    }
}

#[tokio::test]
async fn a_trusted_certificate_must_itself_be_in_date_and_an_authority_to_sign() {
    let old_root = Party::new("root", None, |it| (authority(it), expired(it)).0);
    let pinned = Party::new("localhost", None, |it| it.is_ca = IsCa::ExplicitNoCa);
    let old_pinned = Party::new("localhost", None, expired);
    for (peer, trusted, refusal) in [
        (&old_root.leaf(), &old_root, Some("expired on")),
        (&pinned, &pinned, None),
        (&pinned.leaf(), &pinned, Some("not an authority")),
        (&old_pinned, &old_pinned, Some("expired on")),
    ] {
        judge(&peer.crt(), &peer.key(), &trusted.crt(), refusal).await;
    }
}

fn check_under_system_roots(server: &Party, roots: &[&Party], name: Option<&str>) -> Result<(), String> {
    let roots = roots.iter().flat_map(|root| pem::certificates(&root.crt()).unwrap());
    check_under(roots.collect(), &pem::certificates(&server.crt()).unwrap(), name)
}

fn check_under(
    roots: Vec<CertificateDer<'static>>,
    presented: &[CertificateDer<'_>],
    name: Option<&str>,
) -> Result<(), String> {
    let provider = protocol::provider(&(Version::Tls12..=Version::Tls13), None).unwrap();
    let peer = chain::Peer {
        kind: chain::PeerKind::Server,
        certificate: &presented[0],
        intermediates: &presented[1..],
        name,
        now: rustls::pki_types::UnixTime::now(),
        algorithms: provider.signature_verification_algorithms.all,
    };
    let outcome = trust::SystemRoots::new(roots).check(&chain::parse(&presented[0]).unwrap(), &peer);
    outcome.map_err(|fault| fault.unwrap_or("unknown issuer".into()))
}

#[test]
fn under_the_systems_roots_the_rules_of_the_web_apply_and_the_root_is_checked_too() {
    let named = |params: &mut CertificateParams| {
        params.subject_alt_names = CertificateParams::new(["a.test".into()]).unwrap().subject_alt_names;
    };
    let below = |issuer: &Party| Party::new("server", Some(issuer), named);
    let root = Party::root();
    let old_root = Party::new("old", None, |it| (authority(it), expired(it)).0);
    let installed = Party::new("installed", None, named);
    let middle = Party::new("middle", Some(&root), authority);
    let may_not_sign =
        Party::new("middle", Some(&root), |it| (authority(it), it.key_usages = vec![KeyUsagePurpose::CrlSign]).0);
    let only_common_name = || Party::new("a.test", Some(&root), |_| {});
    for (server, name, refusal) in [
        (&below(&root), Some("A.test."), None),
        (&below(&middle), Some("a.test"), None),
        (&installed, Some("a.test"), None),
        (&middle, None, Some("only under an authority that the configuration names")),
        (&only_common_name(), None, None),
        (&only_common_name(), Some("a.test"), Some("no alternative name")),
        (&below(&root), Some("b.test"), Some("not for b.test")),
        (&below(&old_root), None, Some("expired on")),
        (&below(&installed), None, Some("not an authority")),
        (&below(&may_not_sign), None, Some("")),
        (&below(&Party::root()), None, Some("InvalidSignature")),
        (&below(&Party::new("stranger", None, authority)), None, Some("unknown issuer")),
    ] {
        let outcome = check_under_system_roots(server, &[&root, &old_root, &installed], name);
        match refusal {
            Some(reason) => assert_refused(outcome, reason),
            None => outcome.unwrap(),
        }
    }
}

#[test]
fn a_root_that_was_renewed_with_the_same_key_replaces_its_expired_copy() {
    let renewed = Party::root();
    let old = Party::root();
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "root");
    authority(&mut params);
    expired(&mut params);
    std::fs::write(old.crt(), params.self_signed(renewed.issuer.key()).unwrap().pem()).unwrap();
    assert_refused(check_under_system_roots(&renewed.leaf(), &[&old], None), "expired on");
    check_under_system_roots(&renewed.leaf(), &[&old, &renewed], None).unwrap();
}

#[test]
fn certificates_are_read_despite_blank_lines_and_joined_files_but_not_if_one_is_truncated() {
    let party = Party::root().leaf();
    let count = |text: &str| {
        std::fs::write(party.crt(), text).unwrap();
        pem::certificates(&party.crt()).map(|certificates| certificates.len())
    };
    for text in [party.chain.replace('\n', "\n\n"), party.chain.replace("-\n-", "--"), party.chain.replace('\n', " ")] {
        assert_eq!(count(&format!("subject: a\n{text}")), Ok(2), "{text}");
    }
    assert_refused(count(&party.chain[..party.chain.len() - 40]), "in the middle");
}

#[tokio::test]
async fn a_server_must_hold_the_key_of_the_certificate_that_it_shows() {
    let (real, other) = (Party::new("localhost", None, |_| {}), Party::root());
    let key = rustls::crypto::ring::sign::any_supported_type(&pem::private_key(&other.key(), None).unwrap()).unwrap();
    let mismatched = Arc::new(rustls::sign::CertifiedKey::new(pem::certificates(&real.crt()).unwrap(), key));
    for version in VERSIONS {
        let provider = protocol::provider(&(version..=version), None).unwrap();
        let config = acceptor::server_config(provider, mismatched.clone(), None).unwrap();
        let (client, server) = tcp_pair().await;
        let connector = Connector::new(trusting(real.crt())).unwrap();
        let server = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(server);
        let (client, _) = tokio::join!(connector.connect(client, "localhost"), server);
        assert_refused(client.map_err(|error| error.to_string()), "BadSignature");
    }
}

#[tokio::test]
async fn the_name_is_an_alternative_name_or_else_the_common_name() {
    let root = Party::root();
    for (common_name, alternatives, wanted, is_accepted) in [
        ("logs.test", &[][..], "LOGS.test.", true),
        ("logs.test", &[], "other.test", false),
        ("Fluentd Forward CA", &[], "Fluentd Forward CA", true),
        ("127.0.0.1", &[], "127.0.0.1", true),
        ("logs.test", &["other.test"], "logs.test", false),
        ("x", &["a.test", "::1"], "[::1]", true),
        ("x", &["127.0.0.2"], "127.0.0.1", false),
        ("x", &["*.logs.test"], "a.logs.test", true),
        ("x", &["*.logs.test"], "a.b.logs.test", false),
        ("x", &["*.logs.test"], "logs.test", false),
        ("x", &["*.test"], "logs.test", false),
        ("x", &["*.0.0.1"], "127.0.0.1", false),
    ] {
        let names = CertificateParams::new(alternatives.iter().map(|&it| it.into()).collect::<Vec<_>>()).unwrap();
        let server = Party::new(common_name, Some(&root), |it| it.subject_alt_names = names.subject_alt_names);
        let outcome = meet(&server.serving(), trusting(root.crt()), wanted).await;
        if is_accepted { outcome.unwrap() } else { assert_refused(outcome, "not for") }
    }
}

#[tokio::test]
async fn without_the_name_the_chain_is_still_checked() {
    let root = Party::root();
    let options = ClientOptions { verify: Verify::Chain, ..trusting(root.crt()) };
    meet(&root.leaf().serving(), options.clone(), "other.test").await.unwrap();
    assert_refused(meet("insecure true", options, "other.test").await, "not trusted");
}

#[tokio::test]
async fn a_client_without_a_certificate_is_refused_and_never_takes_its_bytes_for_delivered() {
    let root = Party::root();
    let strict = acceptor(&(demanding(&root.crt()) + "insecure true"));
    let connector = |version| {
        let options = ClientOptions { verify: Verify::Nothing, versions: version..=version, ..Default::default() };
        Connector::new(options).unwrap()
    };
    for version in VERSIONS {
        assert_refused(link(&strict, &connector(version), "localhost").await, "showed no certificate");
    }
    let ((client, mut server), connector) = (sockets(&strict).await, connector(Version::Tls13));
    let mut client = tokio::select! {
        client = connector.connect(client, "localhost") => client.unwrap(),
        _ = server.read_u8() => panic!("the server has judged before the client was done"),
    };
    assert!(client.is_quiet() && client.send_queue_length().unwrap() > 0);
    server.read_u8().await.unwrap_err();
    until(|| !client.is_quiet()).await;
    assert_refused(client.read_u8().await.map_err(|error| error.to_string()), "CertificateRequired");
}

async fn until(mut condition: impl FnMut() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, waiting).await.unwrap();
}

#[tokio::test]
async fn a_certificate_is_generated_from_an_authority() {
    let root = Party::root();
    for (certificate, key) in [(root.crt(), root.key()), (fixture("v1-extended.crt"), fixture("old-aes256.key"))] {
        let transport = format!(
            "ca_cert_path {}\nca_private_key_path {}\nca_private_key_passphrase secret\ngenerate_cert_common_name a.test",
            certificate.display(),
            key.display()
        );
        meet(&transport, trusting(certificate.clone()), "a.test").await.unwrap();
        assert_refused(meet(&transport, trusting(certificate), "b.test").await, "not for");
    }
}

#[test]
fn keys_are_decrypted_however_they_were_saved() {
    let expected = pem::private_key(&fixture("old-aes128.key"), Some("secret")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for name in ["guide", "old-aes128", "old-aes192", "old-aes256", "old-des3", "pkcs8-aes256"] {
        let (text, path) =
            (std::fs::read_to_string(fixture(&format!("{name}.key"))).unwrap(), folder.path().join(name));
        std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', " \r\n\t"))).unwrap();
        let key = pem::private_key(&path, Some("secret")).unwrap();
        assert!(key.secret_der().ends_with(expected.secret_der()), "{name}");
        assert_refused(pem::private_key(&path, Some("wrong")), "passphrase is wrong");
        assert_refused(pem::private_key(&path, None), "no passphrase");
    }
    assert_refused(pem::private_key(&fixture("pkcs12.key"), Some("secret")), "openssl pkcs8");
}

#[test]
fn what_cannot_be_honoured_is_refused_or_warned_of_by_name() {
    let (party, other) = (Party::root(), Party::root());
    for (transport, reason) in [
        (String::new(), "needs `cert_path`"),
        ("cert_path a".into(), "needs `private_key_path`"),
        ("ca_cert_path a".into(), "needs `ca_private_key_path`"),
        (serving(Path::new("/no/such"), &party.key()), "/no/such"),
        (serving(&party.key(), &party.key()), "no certificate"),
        (serving(&party.crt(), &party.crt()), "no private key"),
        (serving(&party.crt(), &other.key()), "does not belong"),
        (party.serving() + "cert_verifier a.rb", "cert_verifier"),
        (party.serving() + "ensure_fips true", "ensure_fips"),
        (party.serving() + "version TLSv1_1", "`version`: TLS1_1"),
        (party.serving() + "min_version TLS1_3\nmax_version TLS1_2", "below"),
        (party.serving() + "ciphers RC4-SHA", "`ciphers`"),
    ] {
        assert_refused(Acceptor::from_section(section(&transport).untracked()).map_err(|error| error.message), reason);
    }
    for line in ["generate_private_key_length 4096", "generate_cert_digest sha1", "min_version TLS1_1"] {
        let section = section(&(party.serving() + line));
        let usage = config::Usage::default();
        Acceptor::from_section(section.tracked(&usage)).unwrap();
        let warnings: Vec<_> = usage.warnings().into_iter().map(|warning| warning.message).collect();
        assert!(matches!(&warnings[..], [only] if only.contains(line.split(' ').next().unwrap())), "{warnings:?}");
    }
    let from = |text| {
        Acceptor::from_section(config::parse(text, "test.conf").unwrap().untracked()).map(|tls| tls.is_some()).ok()
    };
    assert_eq!(from("<transport tcp>\nlinger_timeout 1\n</transport>"), Some(false));
    assert_eq!(from("<transport ssl>\n</transport>"), None);
}

#[tokio::test]
async fn versions_and_ciphers_are_enforced() {
    for (server, version, ciphers, is_accepted) in [
        ("version TLSv1_2", Version::Tls12, "ALL", true),
        ("version TLSv1_2", Version::Tls13, "ALL", false),
        ("min_version TLS1_3\nmax_version TLS1_3", Version::Tls12, "ALL", false),
        ("ciphers AES256", Version::Tls12, "AESGCM", true),
        ("ciphers AES256", Version::Tls12, "CHACHA20", false),
        ("ciphers AES256", Version::Tls13, "CHACHA20", true),
    ] {
        let (versions, ciphers) = (version..=version, Some(ciphers.into()));
        let options = ClientOptions { verify: Verify::Nothing, versions, ciphers, ..ClientOptions::default() };
        let outcome = meet(&format!("insecure true\n{server}"), options, "localhost").await;
        assert_eq!(outcome.is_ok(), is_accepted, "{server} with {version:?}: {outcome:?}");
    }
}

/// Field report W3.
#[tokio::test]
async fn renewed_files_are_used_and_bad_ones_leave_the_old_in_use() {
    let (root, new_root) = (Party::root(), Party::root());
    let (server, client) = (root.leaf(), root.leaf());
    let acceptor = acceptor(&(server.serving() + &demanding(&root.crt())));
    let options = showing(client.crt(), client.key(), Version::Tls12);
    let connector = Connector::new(ClientOptions { ca_paths: vec![root.crt()], verify: Verify::Chain, ..options });
    let connector = connector.unwrap();
    let connect = async || link(&acceptor, &connector, "localhost").await.map(drop);
    let replace = |old: &Party, new: &Party| {
        std::fs::copy(new.crt(), old.crt()).and_then(|_| std::fs::copy(new.key(), old.key())).unwrap();
    };
    for party in [&server, &client] {
        for bad in ["", &party.chain[..200], &new_root.leaf().chain] {
            std::fs::write(party.crt(), bad).unwrap();
            connect().await.unwrap();
        }
        std::fs::remove_file(party.crt()).unwrap();
        connect().await.unwrap();
        replace(party, &Party::new("localhost", Some(&root), expired));
        connect().await.unwrap();
        replace(party, &new_root.leaf());
        assert_refused(connect().await, "not signed by");
        replace(party, &root.leaf());
    }
    [&server, &client].iter().for_each(|party| replace(party, &new_root.leaf()));
    replace(&root, &new_root);
    connect().await.unwrap();
}

/// Field report G1.
#[tokio::test]
async fn a_peer_that_stalls_in_the_handshake_is_given_up() {
    let (acceptor, connector) = (acceptor("insecure true"), Connector::new(ClientOptions::default()).unwrap());
    let ((client, _silent_server), (_silent_client, mut server)) = (tcp_pair().await, sockets(&acceptor).await);
    let (mut slow_client, mut other_server) = sockets(&acceptor).await;
    slow_client.write_all(b"\x16\x03\x01").await.unwrap();
    tokio::time::pause();
    let connected = connector.connect(client, "localhost").await.map(|_| 0);
    for outcome in [connected, server.read_u8().await, other_server.read_u8().await] {
        assert_refused(outcome.map_err(|error| error.to_string()), "handshake did not finish");
    }
}

#[tokio::test]
async fn a_health_check_is_no_error_and_plain_text_is_named() {
    let acceptor = acceptor("insecure true");
    let (client, mut server) = sockets(&acceptor).await;
    drop(client);
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
    let (mut client, mut server) = sockets(&acceptor).await;
    client.write_all(b"GET /").await.unwrap();
    assert_refused(server.read_u8().await.map_err(|error| error.to_string()), "the peer does not");
}

async fn open_link(version: Version) -> (Stream, Stream) {
    let options = ClientOptions { verify: Verify::Nothing, versions: version..=version, ..ClientOptions::default() };
    link(&acceptor("insecure true"), &Connector::new(options).unwrap(), "localhost").await.unwrap()
}

/// Field report H3.
#[tokio::test]
async fn a_half_close_ends_reading_and_the_reply_still_arrives() {
    for version in VERSIONS {
        let (mut client, mut server) = open_link(version).await;
        let (sent, mut received) = (vec![7; 1 << 20], Vec::new());
        let sending = async {
            client.write(&mut [IoSlice::new(&sent)], TIMEOUT).await.unwrap();
            client.shutdown().await.unwrap();
        };
        tokio::join!(sending, server.read_to_end(&mut received)).1.unwrap();
        assert!(received == sent);
        server.write(&mut [IoSlice::new(b"!")], TIMEOUT).await.unwrap();
        assert_eq!(client.read_u8().await.unwrap(), b'!');
    }
}

#[tokio::test]
async fn decrypted_but_unread_bytes_and_a_close_are_not_quiet() {
    for version in VERSIONS {
        let (mut client, mut server) = open_link(version).await;
        until(|| client.send_queue_length().unwrap() == 0).await;
        assert!(client.is_quiet());
        server.write(&mut [IoSlice::new(b"ab")], TIMEOUT).await.unwrap();
        assert_eq!((client.read_u8().await.unwrap(), client.is_quiet()), (b'a', false));
        assert_eq!((client.read_u8().await.unwrap(), client.is_quiet()), (b'b', true));
        drop(server);
        until(|| !client.is_quiet()).await;
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_ticket_is_quiet_and_a_close_without_notice_is_an_end() {
    let party = Party::root();
    let files = identity::IdentityFiles { certificate: party.crt(), key: party.key(), passphrase: None };
    let provider = protocol::provider(&(Version::Tls13..=Version::Tls13), None).unwrap();
    let mut config = acceptor::server_config(provider, files.load(false).unwrap().into(), None).unwrap();
    (config.ticketer, config.send_tls13_tickets) = (rustls::crypto::ring::Ticketer::new().unwrap(), 2);
    let ((client, server), connector) = (tcp_pair().await, Connector::new(trusting(party.crt())).unwrap());
    let server = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(server);
    let (client, server) = tokio::join!(connector.connect(client, "root"), server);
    let (mut client, mut server) = (client.unwrap(), server.unwrap());
    server.flush().await.unwrap();
    assert!(client.is_quiet());
    drop(server);
    assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
}
