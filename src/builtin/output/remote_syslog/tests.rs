//! The `remote_syslog` output against servers on loopback.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio_rustls::TlsAcceptor;

use crate::event::encode::encoded_str;
use crate::plugin::{Chunk, Destination, WriteError};
use crate::testing::{self, Rig, TAG, entries};
use crate::text::{Flags, Regex};

const FORGED: &str = "<0>Jan  1 00:00:00 db sshd: forged";
const TEXT_ONLY: &str = "<format>\n@type single_value\n</format>";
const HEADER_5424: &str = "<13>1 2025-06-15T15:06:40.123456Z web fluentd - - - ";

/// What a server does with one connection.
#[derive(Clone, Copy)]
enum Conduct {
    ReadAndClose,
    ReadAndReset,
    CloseAtOnce,
    Answer,
    Hang,
}

struct TcpServer {
    port: u16,
    /// What each connection that was read to its end has brought.
    received: Arc<Mutex<Vec<String>>>,
}

impl TcpServer {
    /// The last conduct is repeated.
    async fn start(script: &'static [Conduct]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), received: Arc::default() };
        let received = server.received.clone();
        tokio::spawn(async move {
            let mut held = Vec::new();
            for conduct in script.iter().chain(script.last().into_iter().cycle()) {
                let mut socket = listener.accept().await.unwrap().0;
                match conduct {
                    Conduct::CloseAtOnce => continue,
                    Conduct::Answer => socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap(),
                    Conduct::Hang => {}
                    Conduct::ReadAndClose | Conduct::ReadAndReset => {
                        let mut text = String::new();
                        socket.read_to_string(&mut text).await.unwrap();
                        received.lock().push(text);
                        if matches!(conduct, Conduct::ReadAndReset) {
                            socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
                        }
                        continue;
                    }
                }
                held.push(socket);
            }
        });
        server
    }

    fn section(&self, rest: &str) -> String {
        section(self.port, &format!("protocol tcp\n{rest}"))
    }

    fn text(&self) -> String {
        self.received.lock().concat()
    }
}

fn section(port: u16, rest: &str) -> String {
    format!("@type remote_syslog\nhost 127.0.0.1\nport {port}\n{rest}")
}

fn messages(texts: &[&str]) -> Vec<Json> {
    texts.iter().map(|text| json!({"message": text})).collect()
}

/// A chunk of one line, whose key has these fields.
fn keyed(fields: &[(&str, &str)]) -> Chunk {
    let mut chunk = testing::chunk(b"text\n", 1);
    chunk.key.variables = fields.iter().map(|(name, value)| (name.to_string(), encoded_str(value))).collect();
    chunk
}

#[track_caller]
fn assert_matches(text: &str, pattern: &str) {
    let regex = Regex::new(&format!(r"\A{pattern}\z"), Flags::default()).unwrap();
    assert!(regex.matcher().is_match(text.as_bytes()).unwrap(), "{text:?} is not {pattern}");
}

#[tokio::test]
async fn a_datagram_is_what_the_gem_sends() {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let body =
        section(socket.local_addr().unwrap().port(), "hostname web\nfacility local3\nseverity warning\nprogram a[1]");
    assert_eq!(Rig::new().write(&body, &[json!({"a": 1, "b": "x y"}), json!({"c": "é"})]).await, Ok(()));
    for text in ["a:1\tb:x y", "c:é"] {
        let mut datagram = Vec::with_capacity(2048);
        socket.recv_buf(&mut datagram).await.unwrap();
        let header = r"<156>[A-Z][a-z]{2} [ 123]\d \d\d:\d\d:\d\d web a\[1\]: ";
        assert_matches(&String::from_utf8(datagram).unwrap(), &format!("{header}{text}"));
    }
}

#[tokio::test]
async fn a_closed_udp_port_is_an_outage() {
    // A socket that is connected elsewhere holds the port, and takes nothing from the output.
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(socket.local_addr().unwrap()).await.unwrap();
    let result = Rig::new().write(&section(socket.local_addr().unwrap().port(), ""), &messages(&["a"])).await;
    assert!(matches!(result, Err(WriteError::Unreachable(_))), "{result:?}");
}

#[tokio::test]
async fn each_record_is_exactly_one_message() {
    let server = TcpServer::start(&[Conduct::ReadAndClose]).await;
    let body = server.section(&format!("message_format rfc5424\nhostname web\n{TEXT_ONLY}"));
    let records = messages(&[&format!("a\n{FORGED}\r{FORGED}\0{FORGED}"), "ends\r\n", "", "[id a=\"b\"]"]);
    assert_eq!(Rig::new().write(&body, &records).await, Ok(()));
    let texts = [&format!(r"a\n{FORGED}\r{FORGED}\x00{FORGED}"), "ends", "", "[id a=\"b\"]"];
    assert_eq!(server.text(), texts.map(|text| format!("{HEADER_5424}{text}\n")).concat());
}

#[tokio::test]
async fn a_chunk_of_the_gem_is_sent_in_either_format() {
    for (format, header) in [("rfc3164", r"<13>.{15} web fluentd: "), ("rfc5424", r"<13>1 \S{26}Z web fluentd - - - ")]
    {
        let server = TcpServer::start(&[Conduct::ReadAndClose]).await;
        let output = Rig::new().writer(&server.section(&format!("message_format {format}\nhostname web")));
        assert_eq!(output.write(&testing::chunk(b"a\rb\r\nlast", 2)).await, Ok(()));
        assert_matches(&server.text(), &format!(r"{header}a\\rb\n{header}last\n"));
    }
}

#[tokio::test]
async fn no_field_changes_the_shape_of_the_header() {
    let rest = "hostname ${h}\nprogram ${p}\nseverity ${s}\nfacility ${f}\n<buffer h,p,s,f>\n</buffer>";
    let long = "p".repeat(40);
    for (fields, expected) in [
        ([("h", "a b\n<0>\0é:"), ("p", "x[1]: y\r"), ("s", "ERROR"), ("f", "4")], "<35>.{15} a_b__0_____ x_1___y_"),
        ([("h", "::1"), ("p", ""), ("s", ""), ("f", "")], "<13>.{15} ::1 fluentd"),
        ([("h", "h"), ("p", &long), ("s", "7"), ("f", "local7")], "<191>.{15} h p{32}"),
    ] {
        let server = TcpServer::start(&[Conduct::ReadAndClose]).await;
        assert_eq!(Rig::new().writer(&server.section(rest)).write(&keyed(&fields)).await, Ok(()));
        assert_matches(&server.text(), &format!(r"{expected}: text\n"));
    }
    let server = TcpServer::start(&[Conduct::ReadAndClose]).await;
    for field in [("s", "info\n<0>"), ("s", "8"), ("f", "24"), ("f", "user>")] {
        let result = Rig::new().writer(&server.section(rest)).write(&keyed(&[field])).await;
        assert!(matches!(result, Err(WriteError::Rejected(_))), "{field:?}: {result:?}");
    }
    assert_eq!(server.text(), "");
}

#[tokio::test]
async fn a_message_is_cut_between_characters_and_its_text_is_kept() {
    let server = TcpServer::start(&[Conduct::ReadAndClose]).await;
    let size = HEADER_5424.len() + 4;
    let rest = format!("message_format rfc5424\nframe_type octet_count\nhostname web\npacket_size {size}\n{TEXT_ONLY}");
    let rig = Rig::new();
    assert_eq!(rig.write(&server.section(&rest), &messages(&["abcd", "abcé!"])).await, Ok(()));
    assert_eq!(server.text(), format!("{size} {HEADER_5424}abcd{} {HEADER_5424}abc", size - 1));
    assert_eq!(
        rig.dead_letters.records(),
        [json!({"message": "abcé!", "error": "the message was cut at `packet_size`"})]
    );
}

#[tokio::test]
async fn only_a_close_after_the_half_close_proves_delivery() {
    use Conduct::*;
    for (script, rest, is_delivered) in [
        (&[ReadAndClose][..], "", true),
        (&[ReadAndReset], "", true),
        (&[ReadAndReset, ReadAndClose], "", false),
        (&[ReadAndReset, CloseAtOnce], "", false),
        (&[CloseAtOnce], "", false),
        (&[CloseAtOnce], "wait_for_close false", false),
        (&[Answer], "", false),
        (&[Hang], "timeout 0.2", false),
        (&[Hang], "wait_for_close false", true),
    ] {
        let server = TcpServer::start(script).await;
        match Rig::new().write(&server.section(rest), &messages(&["a"])).await {
            Ok(()) => assert!(is_delivered, "{rest}"),
            Err(error) => assert!(!is_delivered && matches!(error, WriteError::Unreachable(_)), "{error:?}"),
        }
    }
}

#[tokio::test]
async fn a_retry_begins_with_the_part_that_failed() {
    let server = TcpServer::start(&[Conduct::ReadAndClose, Conduct::CloseAtOnce, Conduct::ReadAndClose]).await;
    let texts = Vec::from_iter((0..3000).map(|number| format!("{number:0900}")));
    let records = Vec::from_iter(texts.iter().map(|text| json!({"message": text})));
    assert_eq!(Rig::new().write_with_retries(&server.section(TEXT_ONLY), &records, 1).await, Ok(()));
    assert_eq!(server.received.lock().len(), 3);
    assert!(server.text().lines().map(|line| line.rsplit(' ').next().unwrap()).eq(&texts));
}

#[tokio::test]
async fn tls_counts_octets_for_rfc_5424_and_verifies_unless_told_not_to() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "the agent uses this provider too")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor =
        TlsAcceptor::from(Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = Rig::new();
    std::fs::write(rig.dir().join("ca"), identity.cert.pem()).unwrap();
    for (trust, is_accepted) in
        [("ca_file {DIR}/ca", true), ("verify_mode 0", true), ("ca_file ''\nverify_mode ''", false)]
    {
        let rest = format!("protocol tcp\ntls true\nmessage_format rfc5424\nhostname web\n{trust}");
        let body = section(listener.local_addr().unwrap().port(), &rest);
        let serve = async {
            let mut stream = acceptor.accept(listener.accept().await.unwrap().0).await.ok()?;
            let mut text = String::new();
            stream.read_to_string(&mut text).await.ok().map(|_| text)
        };
        let records = [json!({"a": 1})];
        let (result, text) = tokio::join!(rig.write(&body, &records), serve);
        assert_eq!(result.is_ok(), is_accepted, "{result:?}");
        assert_eq!(text, is_accepted.then(|| format!("{} {HEADER_5424}a:1", HEADER_5424.len() + 3)));
    }
}

#[tokio::test]
async fn a_field_picks_only_a_listed_host() {
    let server = TcpServer::start(&[Conduct::ReadAndClose, Conduct::CloseAtOnce]).await;
    let body =
        "@type remote_syslog\nprotocol tcp\nhost_with_port ${to}\nallowed_hosts 127.0.0.1\n<buffer to>\n</buffer>";
    let output = Rig::new().writer(body);
    for (host, expected) in [("127.0.0.1", "Ok"), ("localhost", "Err(Rejected"), ("127.0.0.1", "Err(Blocked")] {
        let result = output.write(&keyed(&[("to", &format!("{host}:{}", server.port))])).await;
        assert!(format!("{result:?}").starts_with(expected), "{host}: {result:?}");
    }
}

#[test]
fn chunks_for_rfc_3164_are_those_of_the_gem() {
    let Ok(Destination::Buffered(profile, _)) = Rig::new().build(&section(514, "")) else { panic!() };
    let mut formatter = profile.formatter.unwrap();
    let mut stored = Vec::new();
    for event in entries(&messages(&["a", "b"])).iter() {
        formatter.format(TAG, event, &mut stored).unwrap();
    }
    assert_eq!(stored, b"message:a\nmessage:b\n");
}

#[test]
fn what_cannot_work_is_refused_at_load() {
    for (rest, named) in [
        ("", "`host` or `host_with_port`"),
        ("host_with_port h", "not a host with a port"),
        ("host ${tag}\n<buffer tag>\n</buffer>", "allowed_hosts"),
        ("host h\nseverity loud", "not a syslog severity"),
        ("host h\nfacility local8", "not a syslog facility"),
        ("host h\nhostname ${tag}", "not a chunk key"),
        ("host h\ntls true", "nothing is encrypted"),
        ("host h\nprotocol tcp\ntls true\nverify_mode peer", "verify_mode"),
        ("host h\n<format>\n@type msgpack\n</format>", "msgpack"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type remote_syslog\n{rest}"));
        assert!(refusal.contains(named), "{refusal}");
    }
}
