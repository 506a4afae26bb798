//! What the tests of the real binary share. Declare it as `pub mod support;`, so that no test has to use all of it.

mod agent;
mod fluentd;
mod opensearch;
mod saved;
mod seaweed;
mod sink;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

pub use agent::Agent;
pub use fluentd::Fluentd;
pub use opensearch::OpenSearch;
pub use rustix::process::Signal;
pub use saved::{MADE_IN, example, files_in, restore};
pub use seaweed::Seaweed;
pub use sink::{Event, Sink};

/// How long to wait for what must happen. Only a failing test waits it out.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// The variable that names the agent's Fluentd. Tests set it to nothing, unless they ask for a Fluentd.
pub const FLUENTD: &str = "TAILFWD_FLUENTD";

/// The real binary, with no Fluentd.
pub fn tailfwd() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tailfwd"));
    command.env(FLUENTD, "");
    command
}

/// Whether `condition` comes true within `limit`.
pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Waits for `condition`, and fails the test if it never comes true.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(TIMEOUT, condition), "gave up waiting until {what}");
}

/// A loopback port that is free for TCP and UDP, and that no other test is given in the meantime.
pub fn free_port() -> u16 {
    // Abstract sockets tell other test processes which ports are spoken for.
    static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());
    const CLAIMS_KEPT: usize = 200;

    let claim = |port: u16| -> std::io::Result<UnixDatagram> {
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("tailfwd-test-port-{port}"))?)?;
        // It must not listen: a child that another thread is spawning holds a copy, and would block the real listener.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&SocketAddrV4::new(Ipv4Addr::LOCALHOST, port).into())?;
        UdpSocket::bind(("127.0.0.1", port))?;
        Ok(claim)
    };
    // Below the kernel's ephemeral range, so that no outgoing connection takes the port before its listener does.
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(1000);
    let (port, claim) = candidates.find_map(|port| Some((port, claim(port).ok()?))).expect("no port is free");
    let mut claims = CLAIMS.lock().unwrap();
    claims.insert(0, claim);
    claims.truncate(CLAIMS_KEPT);
    port
}

/// The status and the body of the answer to a GET on loopback. The status is 0 if there is none.
pub fn get(port: u16, target: &str) -> (u16, String) {
    let mut answer = String::new();
    let _ = TcpStream::connect(("127.0.0.1", port)).and_then(|mut socket| {
        write!(socket, "GET {target} HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut answer)
    });
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    (head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()), body.into())
}

/// A source that tails `in.log` from its head under the tag `app`, and has these further lines.
pub fn tail(more: &str) -> String {
    format!(
        "<source>\n@type tail\n@id in\npath in.log\npos_file in.pos\nread_from_head true\ntag app\n{more}\n</source>\n"
    )
}

/// A match that forwards to a port on loopback at once, and has these further lines.
pub fn forward(pattern: &str, port: u16, more: &str) -> String {
    let server = format!("<server>\nhost 127.0.0.1\nport {port}\n</server>");
    format!(
        "<match {pattern}>\n@type forward\n@id out\nflush_interval 0.05\nretry_wait 0.1\nmax_retry_wait 0.2\n{more}\n{server}\n</match>\n"
    )
}

/// Sends one event to a `forward` input, and returns once the ack has come.
pub fn send_acked(port: u16, message: &str) {
    let event = ("app", 1, serde_json::json!({"message": message}), serde_json::json!({"chunk": message}));
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.write_all(&rmp_serde::to_vec(&event).unwrap()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.read_exact(&mut [0; 5]).unwrap();
}
