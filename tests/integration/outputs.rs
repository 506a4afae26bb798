//! The `http` and `exec_filter` outputs of the real binary, fed by a tailed file.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use crate::support::{Agent, Sink, TIMEOUT};
use serde_json::json;

const TAIL: &str = "<source>
    @type tail\npath {DIR}/in.log\npos_file {DIR}/in.pos\nread_from_head true\ntag app\nformat json
    </source>";

fn forward(pattern: &str, sink: &Sink) -> String {
    format!(
        "<match {pattern}>\n@type forward\nflush_interval 0.05\n<server>\nhost 127.0.0.1\nport {}\n</server>\n</match>",
        sink.port
    )
}

#[test]
fn a_stop_delivers_what_a_chain_of_programs_still_holds() {
    let filter = |from: &str, command: &str, to: &str| {
        format!("<match {from}>\n@type exec_filter\ncommand {command}\ntag {to}\nin_keys n\nout_keys n\n</match>")
    };
    let sink = Sink::start();
    let rules = [forward("c", &sink), filter("b", "sort -r", "c"), filter("app", "tee {DIR}/seen | sort", "b")];
    let mut agent = Agent::new(&format!("{TAIL}\n{}", rules.join("\n")));
    agent.write("in.log", "{\"n\":2}\n{\"n\":1}\n{\"n\":3}\n");
    agent.start();
    crate::support::wait_until("the first program has the lines", || agent.read("seen") == b"2\n1\n3\n");
    assert_eq!(agent.stop(), Some(0));
    let records: Vec<_> = sink.events().iter().map(|event| event.bytes("n").unwrap().to_vec()).collect();
    assert_eq!(records, [b"3", b"2", b"1"]);
}

fn read_head(stream: &mut impl BufRead) -> Vec<String> {
    stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// Is a proxy for one tunnel, and the HTTPS server at its far end. Reports each request's head, with its body last.
fn serve_tunnel(proxy: TcpListener, tls: rustls::ServerConfig, requests: mpsc::Sender<Vec<String>>) {
    let (mut socket, _) = proxy.accept().unwrap();
    requests.send(read_head(&mut BufReader::new(&socket))).unwrap();
    socket.write_all(b"HTTP/1.0 200 Connection established\r\n\r\n").unwrap();
    let session = rustls::ServerConnection::new(Arc::new(tls)).unwrap();
    let mut stream = BufReader::new(rustls::StreamOwned::new(session, socket));
    loop {
        let mut request = read_head(&mut stream);
        let length = request.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let Some(length) = length else { return };
        request.push(std::io::read_to_string(stream.by_ref().take(length)).unwrap());
        stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        requests.send(request).unwrap();
    }
}

#[test]
fn chunks_share_one_tls_tunnel_and_no_field_adds_a_header() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    #[expect(deprecated, reason = "ring is the provider that is built in")]
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let (proxy, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = proxy.local_addr().unwrap();
    std::thread::spawn(move || serve_tunnel(proxy, tls, sender));
    let mut agent = Agent::new(&format!(
        r#"{TAIL}
        <match app>
          @type http
          endpoint https://{address}/${{tag}}/${{user}}
          proxy {address}
          tls_ca_cert_path {{DIR}}/crt
          reuse_connections true
          headers_from_placeholders {{"X-User":"${{user}}"}}
          <buffer tag,user>
            flush_interval 0.05
          </buffer>
        </match>"#
    ));
    let line = |user: &str| format!("{}\n", json!({"user": user}));
    agent.write("crt", identity.cert.pem());
    agent.write("in.log", ["a", "b\r\nX-More: 1", "c d"].map(line).concat());
    agent.start();

    let next = || requests.recv_timeout(TIMEOUT).unwrap();
    assert_eq!(next()[0], format!("CONNECT {address} HTTP/1.1"));
    let mut posts = [next(), next()];
    posts.sort();
    for (post, (user, path)) in posts.iter().zip([("a", "a"), ("c d", "c%20d")]) {
        assert_eq!(post[0], format!("POST /app/{path} HTTP/1.1"));
        assert!(post.contains(&format!("X-User: {user}")) && post.contains(&line(user)), "{post:?}");
    }
    agent.wait_for_log("a control character into the header `x-user`");
}
