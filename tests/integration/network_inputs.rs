//! The `tcp`, `udp`, `syslog` and `http` inputs under load: slow plugins, many connections and large bodies.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Agent, TIMEOUT, free_port};

const JSON: &str = "Content-Type: application/json\r\n";

fn source(kind: &str, port: u16, more: &str) -> String {
    format!("<source>\n@type {kind}\nbind 127.0.0.1\nport {port}\n{more}\n</source>\n")
}

fn send(port: u16, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(4 * TIMEOUT)).unwrap();
    client.write_all(bytes).unwrap();
    client
}

fn request(tag: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("POST /{tag} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn status(mut client: TcpStream) -> u16 {
    let mut start = [0; 12];
    client.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

fn peak_mib(agent: &Agent) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[cfg(feature = "lua")]
#[test]
fn a_plugin_that_never_returns_delays_no_other_input() {
    const ENDLESS: &str = "log.warn('began') while true do end";
    const SECTION: &str = "@type endless\ninstruction_limit 1000000000000000";
    for (kind, is_parser) in ["tcp", "udp", "syslog", "http"].into_iter().flat_map(|kind| [(kind, true), (kind, false)])
    {
        let busy = free_port();
        let other = free_port();
        let tag = if kind == "http" { "" } else { "tag busy" };
        let parser = if is_parser { SECTION } else { "@type none" };
        let filter = if is_parser { String::new() } else { format!("<filter busy.**>\n{SECTION}\n</filter>\n") };
        let sources = source(kind, busy, &format!("{tag}\n<parse>\n{parser}\n</parse>")) + &source("http", other, "");
        let mut agent = Agent::new(&format!("{sources}{filter}<match **>\n@type null\n</match>"));
        agent.write("plugin/parser_endless.lua", format!("function parse() {ENDLESS} end"));
        agent.write("plugin/filter_endless.lua", format!("function filter() {ENDLESS} end"));
        agent.start();
        let mut clients = Vec::new();
        for _ in 0..40 {
            match kind {
                "tcp" => clients.push(send(busy, b"line\n")),
                "http" => clients.push(send(busy, &request("busy", "", b"line"))),
                _ => drop(
                    std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"<0>line", ("127.0.0.1", busy)).unwrap(),
                ),
            }
        }
        agent.wait_for_log("began");
        // It is large enough to need a thread and a permit of its route.
        let body = format!("[{}{{}}]", "{},".repeat(10_000));
        assert_eq!(status(send(other, &request("other", JSON, body.as_bytes()))), 200, "{kind}");
    }
}

#[test]
fn connections_that_parse_at_the_same_time_keep_their_order() {
    const LINES: usize = 20_000;
    let port = free_port();
    let input = source("tcp", port, "tag t\n<parse>\n@type json\n</parse>");
    let output = "<match **>\n@type stdout\n@id out\n<format>\n@type json\n</format>\n</match>";
    let mut agent = Agent::new(&format!("<system>\nworkers 4\n</system>\n{input}{output}"));
    agent.start();
    let lines_of = |sender| Vec::from_iter((0..LINES).map(|line| format!(r#"{{"sender":{sender},"line":{line}}}"#)));
    std::thread::scope(|scope| {
        for sender in 0..4 {
            scope.spawn(move || send(port, (lines_of(sender).join("\n") + "\n").as_bytes()));
        }
    });
    agent.wait_for_events("out", 4 * LINES as u64);
    assert_eq!(agent.stop(), Some(0));
    let printed = agent.log();
    for sender in 0..4 {
        let start = format!(r#"{{"sender":{sender},"#);
        assert!(printed.lines().filter(|line| line.starts_with(&start)).eq(lines_of(sender)));
    }
}

#[test]
fn large_bodies_take_less_memory_than_their_size() {
    const RECORDS: usize = 2400;
    let port = free_port();
    let mut agent = Agent::new(&(source("http", port, "") + "<match **>\n@type null\n@id out\n</match>"));
    agent.start();
    let array = format!("[{}]", vec![format!(r#"{{"k":"{}"}}"#, "x".repeat(10_000)); RECORDS].join(","));
    let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
    compressed.write_all(array.as_bytes()).unwrap();
    let gzip = request("t", &format!("{JSON}Content-Encoding: gzip\r\n"), &compressed.finish().unwrap());
    let plain = request("t", JSON, array.as_bytes());
    let before = peak_mib(&agent);
    // A sender that stalls in the middle of its body holds up nobody.
    let _stalled = Vec::from_iter((0..20).map(|_| send(port, &plain[..1 << 20])));
    std::thread::scope(|scope| {
        for request in [&gzip, &plain].repeat(4) {
            scope.spawn(move || assert_eq!(status(send(port, request)), 200));
        }
    });
    agent.wait_for_events("out", 8 * RECORDS as u64);
    let growth = peak_mib(&agent) - before;
    assert!(growth < 64, "{growth} MiB");
}
