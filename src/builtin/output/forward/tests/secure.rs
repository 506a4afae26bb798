//! `<security>` and TLS.

use rustls::pki_types::PrivateKeyDer;

use super::*;
use crate::net::forward::handshake::{AuthPolicy, Credentials, Server};

const SECURITY: &str = "heartbeat_type none\n<security>\nself_hostname sender\nshared_key common\n</security>";

fn with(server: &str, more: &str) -> String {
    server.replace("</server>", &format!("{more}\n</server>"))
}

impl Mock {
    /// Serves one connection as a server with the user `alice`, and takes one message if the client passes.
    fn guard(&self, shared_key: &str, keepalive: bool) -> Option<TcpStream> {
        let users = Some(vec![Credentials { username: "alice", password: "open" }]);
        let server = Server::new("receiver", AuthPolicy::Authenticate { shared_key, users }).unwrap();
        let mut stream = self.0.accept().unwrap().0;
        stream.write_all(&server.helo(keepalive)).unwrap();
        let mut ping = Vec::new();
        rmpv::encode::write_value(&mut ping, &rmpv::decode::read_value(&mut stream).unwrap()).unwrap();
        let verdict = server.answer(&mut ping).unwrap();
        stream.write_all(&verdict.pong).unwrap();
        verdict.outcome.ok()?;
        let message = rmpv::decode::read_value(&mut stream).unwrap();
        acknowledge(&mut stream, &message[2]["chunk"]);
        Some(stream)
    }
}

#[tokio::test]
async fn the_right_key_and_user_pass_and_a_wrong_one_is_named() {
    for (server_key, own, refusal) in [
        ("common", "password open", None),
        ("special", "password open\nshared_key special", None),
        ("special", "password open", Some("the server refused the handshake: shared_key mismatch")),
        ("common", "password shut", Some("the server refused the handshake: username/password mismatch")),
    ] {
        let (server, mock) = Mock::play(move |mock| mock.guard(server_key, true));
        let rig = Rig::new();
        let output = start(&rig, &format!("{SECURITY}\n{}", with(&server, &format!("username alice\n{own}")))).await;
        match refusal {
            None => output.write(&chunk()).await.unwrap(),
            Some(refusal) => assert!(failure(&*output, &chunk()).await.ends_with(refusal)),
        }
        assert_eq!(mock.join().unwrap().is_some(), refusal.is_none());
    }
}

#[tokio::test]
async fn a_server_that_denies_keepalive_gets_a_connection_for_each_chunk() {
    let (server, mock) = Mock::play(|mock| [mock.guard("common", false), mock.guard("common", false)]);
    let rig = Rig::new();
    let server = with(&server, "username alice\npassword open");
    let output = start(&rig, &format!("keepalive true\nack_response_timeout 20\n{SECURITY}\n{server}")).await;
    output.write(&chunk()).await.unwrap();
    output.write(&chunk()).await.unwrap();
    assert!(mock.join().unwrap().iter().all(Option::is_some));
}

#[tokio::test]
async fn a_server_that_is_silent_in_a_handshake_is_given_up_for_the_next() {
    let (silent, (dead, _socket)) = (TcpListener::bind("127.0.0.1:0").unwrap(), dead_port());
    let servers = [silent.local_addr().unwrap().port(), dead].map(server).join("\n");
    for (setting, stage) in [(SECURITY, "<security>"), ("transport tls\ntls_insecure_mode true", "TLS")] {
        let rig = Rig::new();
        let error = failure(&*start(&rig, &format!("connect_timeout 0.2\n{setting}\n{servers}")).await, &chunk()).await;
        assert!(error.contains(&format!("{stage} handshake within 200ms; nor to 127.0.0.1:{dead}")), "{error}");
    }
}

#[tokio::test]
async fn a_certificate_must_be_trusted_and_bear_the_name_unless_that_is_waived() {
    let (rig, made) = (Rig::new(), rcgen::generate_simple_self_signed(["logs.test".into()]).unwrap());
    std::fs::write(rig.folder.path().join("cert.pem"), made.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "ring is the provider that is built in")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    for (settings, name, passes) in [
        ("tls_cert_path {DIR}/cert.pem", "logs.test", true),
        ("tls_ca_cert_path {DIR}/cert.pem\ntls_version TLSv1_2", "logs.test", true),
        ("tls_cert_path {DIR}/cert.pem", "other.test", false),
        ("tls_cert_path {DIR}/cert.pem\ntls_verify_hostname false", "other.test", true),
        ("tls_allow_self_signed_cert true\ntls_verify_hostname false", "logs.test", false),
        ("tls_insecure_mode true", "other.test", true),
    ] {
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let (server, mock) = Mock::play(|mock| {
            let mut stream = rustls::StreamOwned::new(connection, mock.0.accept().unwrap().0);
            let message = rmpv::decode::read_value(&mut stream).ok()?;
            acknowledge(&mut stream, &message[2]["chunk"]);
            Some(stream)
        });
        let server = with(&server, &format!("name {name}"));
        let output = start(&rig, &format!("transport tls\nheartbeat_type none\n{settings}\n{server}")).await;
        let written = output.write(&chunk()).await;
        assert_eq!((written.is_ok(), mock.join().unwrap().is_some()), (passes, passes), "{settings}: {written:?}");
    }
}

#[tokio::test]
async fn without_acks_a_server_that_wants_a_handshake_is_not_taken_to_have_the_chunk() {
    const TLS_ALERT: &[u8] = b"\x15\x03\x03\0\x02\x02\x32";
    let helo =
        Server::new("receiver", AuthPolicy::Authenticate { shared_key: "common", users: None }).unwrap().helo(true);
    for (objection, cause) in [(helo, "shared key"), (TLS_ALERT.into(), "forward protocol")] {
        let (server, mock) = Mock::play(move |mock| {
            let mut stream = mock.message().0;
            stream.write_all(&objection).unwrap();
            stream
        });
        let rig = Rig::new();
        let output = start(&rig, &format!("heartbeat_type none\nrequire_ack_response false\n{server}")).await;
        let failure = failure(&*output, &chunk()).await;
        assert!(failure.contains(cause), "{failure}");
        mock.join().unwrap();
    }
}
