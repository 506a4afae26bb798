//! What applications on a host send to the real binary. The tests that need another program are ignored unless asked
//! for: `.ci/run` installs the programs and runs `cargo test --test integration -- --ignored clients::`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::{Agent, Event, Sink, TIMEOUT, files_in, free_port};
use serde_json::{Value as Json, json};

/// An agent with one source, which passes everything on to a sink.
struct Relay {
    agent: Agent,
    port: u16,
    sink: Sink,
}

impl Relay {
    fn new(source: &str) -> Self {
        let (port, sink) = (free_port(), Sink::start());
        let agent = Agent::new(&format!(
            "<source>\nbind 127.0.0.1\nport {port}\n{source}\n</source>
             <match app.**>\n@type forward\nflush_interval 0.05\n<server>\nhost 127.0.0.1\nport {}\n</server>\n</match>",
            sink.port
        ));
        Self { agent, port, sink }
    }

    fn start(source: &str) -> Self {
        let mut relay = Self::new(source);
        relay.agent.start();
        relay
    }

    /// Returns the status of the answer.
    fn curl(&self, scheme: &str, target: &str, arguments: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "30"]);
        curl.args(["--output", "answer", "--write-out", "%{http_code}"]).args(arguments);
        run(curl.arg(format!("{scheme}://127.0.0.1:{}{target}", self.port)).current_dir(self.agent.dir()))
    }

    fn records(&self, count: usize) -> Vec<Json> {
        self.sink.wait_for(count).iter().map(record).collect()
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn record(event: &Event) -> Json {
    let mut packed = Vec::new();
    rmpv::encode::write_value(&mut packed, &event.record).unwrap();
    rmp_serde::from_slice(&packed).unwrap()
}

/// Sends bytes, and returns all that comes back until the agent closes the connection.
fn exchange(port: u16, bytes: impl AsRef<[u8]>) -> String {
    let (mut client, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    client.write_all(bytes.as_ref()).unwrap();
    client.read_to_string(&mut reply).unwrap();
    reply
}

#[track_caller]
fn post_form(port: u16, path: &str, body: &str) {
    let headers = format!("Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}", body.len());
    let reply = exchange(port, format!("POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}"));
    assert_eq!(reply.split(' ').nth(1), Some("200"), "{reply}");
}

#[test]
fn the_sample_configuration_of_td_agent_runs() {
    const VERSION_2: &str = "
        <match td.*.*>
          type tdlog
          apikey YOUR_API_KEY
          auto_create_table
          buffer_type file
          buffer_path {DIR}/td
          <secondary>
            type file
            path {DIR}/failed
          </secondary>
        </match>";
    const VERSION_4: &str = "
        <match td.*.*>
          @type tdlog
          @id treasure
          apikey YOUR_API_KEY
          auto_create_table
          <buffer>
            @type file
            path {DIR}/td
          </buffer>
          <secondary>
            @type file
            path {DIR}/failed
          </secondary>
        </match>";
    for (tdlog, key) in [(VERSION_2, "type"), (VERSION_4, "@type")] {
        let [forward, http, debugger] = [(); 3].map(|()| free_port());
        let sources = [("forward", forward), ("http", http), ("debug_agent", debugger)]
            .map(|(name, port)| format!("<source>\n{key} {name}\nbind 127.0.0.1\nport {port}\n</source>\n"));
        let mut agent = Agent::new(&format!("{tdlog}\n<match debug.**>\n{key} stdout\n</match>\n{}", sources.concat()));
        agent.start();
        post_form(http, "/debug.web", r#"json={"from":"http"}"#);
        agent.wait_for_log(r#"debug.web: {"from":"http"}"#);
        let message = rmp_serde::to_vec(&json!(["debug.app", 1, {"from": "forward"}])).unwrap();
        TcpStream::connect(("127.0.0.1", forward)).unwrap().write_all(&message).unwrap();
        agent.wait_for_log(r#"debug.app: {"from":"forward"}"#);
        post_form(http, "/td.shop.orders", r#"json={"for":"treasure data"}"#);
        assert!(TcpStream::connect(("127.0.0.1", debugger)).is_err());
        assert_eq!(agent.stop(), Some(0));
        let holds_the_event = |name: &String| String::from_utf8_lossy(&agent.read(name)).contains("treasure data");
        assert!(files_in(agent.dir()).iter().filter(|name| name.contains("rejected")).any(holds_the_event));
    }
}

#[test]
fn http_takes_the_flat_parameters_of_a_parser() {
    for (source, body) in [
        ("format /^(?<at>\\d+) (?<n>\\d)$/\ntime_key at\ntime_format %s\ntypes n:integer", "86400 1"),
        ("format csv\nkeys at,n\ntime_key at\ntime_format %s\ntypes n:integer", "86400,1\r\n"),
        ("format default\ntime_key at", r#"json={"at":86400,"n":1}"#),
        ("time_key at\ntime_format %F", r#"json={"at":"1970-01-02","n":1}"#),
    ] {
        let relay = Relay::start(&format!("type http\n{source}"));
        post_form(relay.port, "/app.old", body);
        assert_eq!((relay.records(1), relay.sink.events()[0].seconds), (vec![json!({"n": 1})], 86_400), "{source}");
        assert!(!relay.agent.log().contains("is not used"), "{source}");
    }
}

#[test]
fn what_http_has_answered_for_a_file_buffer_survives_a_kill() {
    let (port, sink_port) = (free_port(), free_port());
    let mut agent = Agent::new(&format!(
        "<source>\n@type http\nbind 127.0.0.1\nport {port}\n</source>
         <match app>\n@type forward\n<server>\nhost 127.0.0.1\nport {sink_port}\n</server>
         <buffer>\n@type file\npath {{DIR}}/buffer\nflush_interval 0.1\n</buffer>\n</match>"
    ));
    agent.start();
    (0..10).for_each(|n| post_form(port, "/app", &format!("json={{\"n\":{n}}}")));
    agent.kill();
    let sink = Sink::start_on(sink_port);
    agent.start();
    assert!(sink.wait_for(10).iter().map(|event| event.record["n"].as_u64().unwrap()).eq(0..10));
}

#[test]
fn garbage_or_silence_costs_an_http_client_one_line_each() {
    let relay = Relay::start("@type http\nkeepalive_timeout 1");
    assert!(exchange(relay.port, b"\x93\xa3app\x01\x80").starts_with("HTTP/1.1 400"));
    assert_eq!(exchange(relay.port, ""), "");
    relay.agent.wait_for_log("not a valid HTTP/1 request");
    relay.agent.wait_for_log("no request arrived");
    // A kept connection that is not used again is nothing to warn of.
    assert!(exchange(relay.port, "POST /app?json=%7B%7D HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200"));
    assert_eq!((relay.records(1), relay.agent.log().matches("[warn]").count()), (vec![json!({})], 2));
}

#[test]
#[ignore = "needs curl"]
fn curl_posts_forms_files_and_streams() {
    let relay = Relay::start("@type http\nbody_size_limit 3m");
    // Past 1 MiB curl asks before it sends.
    let large = json!({"n": 4, "pad": "x".repeat(2 << 20)});
    relay.agent.write("large.json", large.to_string());
    relay.agent.write("too-large.json", " ".repeat(4 << 20));
    let json = "Content-Type: application/json";
    for arguments in [
        &["--data", r#"json={"n":1}"#][..],
        &["--data-urlencode", r#"json={"n":"2 & +é"}"#],
        &["--form-string", r#"json={"n":3}"#],
        &["--header", json, "--data-binary", "@large.json"],
        &["--header", json, "--header", "Transfer-Encoding: chunked", "--data", r#"[{"n":5},{"n":6}]"#],
    ] {
        assert_eq!(relay.curl("http", "/app/curl", arguments), "200", "{arguments:?}");
    }
    assert_eq!(relay.curl("http", "/app/curl", &["--header", json, "--data-binary", "@too-large.json"]), "413");
    let small = |n: Json| json!({"n": n});
    assert!(
        relay.records(6)
            == [small(1.into()), small("2 & +é".into()), small(3.into()), large, small(5.into()), small(6.into())]
    );
    assert!(relay.sink.events().iter().all(|event| event.tag == "app.curl"));
}

#[test]
#[ignore = "needs curl"]
fn curl_posts_over_tls() {
    let mut relay = Relay::new(
        "@type http\n<transport tls>\ncert_path {DIR}/cert.pem\nprivate_key_path {DIR}/key.pem\n</transport>",
    );
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    relay.agent.write("cert.pem", made.cert.pem());
    relay.agent.write("key.pem", made.signing_key.serialize_pem());
    relay.agent.start();
    let large = json!({"pad": "x".repeat(2 << 20)});
    relay.agent.write("large.json", large.to_string());
    assert_eq!(relay.curl("https", "/app.tls", &["--cacert", "cert.pem", "--form", "json=<large.json"]), "200");
    assert!(relay.records(1) == [large]);
}

#[test]
#[ignore = "needs fluent-logger in target/venv"]
fn fluent_logger_sends_events_and_log_records() {
    let (relay, root) = (Relay::start("@type forward"), env!("CARGO_MANIFEST_DIR"));
    let script = format!("{root}/tests/clients/send_with_fluent_logger.py");
    run(Command::new(format!("{root}/target/venv/bin/python")).args([&script, "127.0.0.1", &relay.port.to_string()]));
    let events = relay.sink.wait_for(3);
    let [plain, precise, logged] =
        ["app.plain", "app.precise", "app.logging"].map(|tag| events.iter().find(|event| event.tag == tag).unwrap());
    assert_eq!((plain.seconds, record(plain)), (1_700_000_000, json!({"user": "zoë", "list": [1, 2.5, null]})));
    assert_eq!((precise.seconds, precise.nanoseconds), (1_700_000_001, 250_000_000));
    assert_eq!(record(logged), json!({"level": "WARNING", "message": "disk 91% full"}));
}

#[test]
#[ignore = "needs logger, from util-linux"]
fn logger_sends_syslog_in_both_formats_and_every_framing() {
    for (source, framing) in [
        ("", &["--udp"][..]),
        ("<transport tcp>\n</transport>", &["--tcp"]),
        ("frame_type octet_count\n<transport tcp>\n</transport>", &["--tcp", "--octet-count"]),
    ] {
        let relay = Relay::start(&format!("@type syslog\ntag app\n{source}\n<parse>\nmessage_format auto\n</parse>"));
        for format in ["--rfc3164", "--rfc5424"] {
            run(Command::new("logger")
                .args(["--server", "127.0.0.1", "--port", &relay.port.to_string()])
                .args(framing)
                .args([format, "--priority", "local3.warning", "--tag", "shop", "--id=42", "stock is low"]));
        }
        for event in relay.sink.wait_for(2) {
            let fields = ["ident", "pid", "message"].map(|key| event.record[key].as_str());
            assert_eq!(fields, ["shop", "42", "stock is low"].map(Some), "{framing:?}");
            assert_eq!(event.tag, "app.local3.warn");
        }
    }
}
