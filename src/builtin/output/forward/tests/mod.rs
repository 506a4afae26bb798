//! The output against servers that the tests play by hand.

mod flow;
mod secure;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread::{self, JoinHandle};

use rmpv::Value;
use socket2::SockRef;

use super::*;
use crate::event::{Block, Compression};
use crate::plugin::SendQueue;
use crate::testing::{self, Rig, TAG};

const ENTRY: &[u8] = b"\x92\x01\x81\xa1k\x01";

struct Mock(TcpListener);

impl Mock {
    /// Returns the `<server>` section that leads to it.
    fn play<T: Send + 'static>(script: impl FnOnce(Self) -> T + Send + 'static) -> (String, JoinHandle<T>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        (server(listener.local_addr().unwrap().port()), thread::spawn(move || script(Self(listener))))
    }

    /// The next connection that carries a message.
    fn message(&self) -> (TcpStream, Value) {
        loop {
            let mut stream = self.0.accept().unwrap().0;
            if let Ok(message) = rmpv::decode::read_value(&mut stream) {
                return (stream, message);
            }
        }
    }

    fn acknowledge_next(&self) -> (TcpStream, Value) {
        let (mut stream, message) = self.message();
        acknowledge(&mut stream, &message[2]["chunk"]);
        (stream, message)
    }
}

fn acknowledge(stream: &mut impl Write, id: &Value) {
    rmpv::encode::write_value(stream, &Value::Map(vec![("ack".into(), id.clone())])).unwrap();
}

fn server(port: u16) -> String {
    format!("<server>\nhost 127.0.0.1\nport {port}\n</server>")
}

/// A port that refuses connections for as long as the socket lives.
fn dead_port() -> (u16, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().port(), socket)
}

async fn start(rig: &Rig, body: &str) -> Box<dyn Output> {
    let output = rig.writer(&format!("@type forward\n{body}"));
    output.start().await.unwrap();
    output
}

fn chunk() -> Chunk {
    testing::chunk(ENTRY, 1)
}

async fn failure(output: &dyn Output, chunk: &Chunk) -> String {
    match output.write(chunk).await {
        Err(WriteError::Unreachable(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_chunk_of_many_blocks_arrives_whole() {
    let (server, mock) = Mock::play(|mock| mock.acknowledge_next().1);
    let blocks: Vec<Vec<u8>> = (0..3000).map(|number| vec![number as u8; number]).collect();
    let chunk = Chunk { unsaved: blocks.iter().map(|bytes| Arc::new(Block::copy_of(bytes))).collect(), ..chunk() };
    start(&Rig::new(), &server).await.write(&chunk).await.unwrap();
    let message = mock.join().unwrap();
    assert_eq!(message[0].as_str(), Some(TAG));
    assert!(message[1].as_slice() == Some(&blocks.concat()));
}

#[tokio::test]
async fn a_chunk_without_a_tag_gets_the_fallback() {
    let (server, mock) = Mock::play(|mock| mock.acknowledge_next().1);
    start(&Rig::new(), &server).await.write(&Chunk { key: Default::default(), ..chunk() }).await.unwrap();
    assert_eq!(mock.join().unwrap()[0].as_str(), Some("tailfwd.untagged"));
}

#[tokio::test]
async fn a_compressed_chunk_is_sent_as_compress_says() {
    let all = [Compression::Text, Compression::Gzip, Compression::Zstd];
    for (stored, wanted) in all[1..].iter().flat_map(|&stored| all.map(|wanted| (stored, wanted))) {
        let (server, mock) = Mock::play(|mock| mock.acknowledge_next().1);
        let chunk = Chunk { compression: stored, ..testing::chunk(&stored.compress(Block::copy_of(ENTRY)), 1) };
        start(&Rig::new(), &format!("compress {}\n{server}", wanted.name())).await.write(&chunk).await.unwrap();
        let (message, mut entries) = (mock.join().unwrap(), Vec::new());
        wanted.reader(message[1].as_slice().unwrap()).read_to_end(&mut entries).unwrap();
        assert_eq!((&*entries, message[2]["compressed"].as_str()), (ENTRY, Some(wanted.name())));
    }
}

#[tokio::test]
async fn time_as_integer_applies_to_a_chunk_that_was_stored_without_it() {
    let stored = [ENTRY, b"\x92\xd7\0\0\0\0\x01\0\0\0\x07\x81\xa1k\x01"].concat();
    for compression in [Compression::Text, Compression::Gzip] {
        let (server, mock) = Mock::play(|mock| mock.acknowledge_next().1);
        let chunk = Chunk { compression, ..testing::chunk(&compression.compress(Block::copy_of(&stored)), 2) };
        let body = format!("time_as_integer true\ncompress {}\n{server}", compression.name());
        start(&Rig::new(), &body).await.write(&chunk).await.unwrap();
        let message = mock.join().unwrap();
        let mut entries = Vec::new();
        compression.reader(message[1].as_slice().unwrap()).read_to_end(&mut entries).unwrap();
        assert_eq!((entries, message[2]["size"].as_u64()), (ENTRY.repeat(2), Some(2)));
    }
}

#[tokio::test]
async fn repeated_hang_ups_of_a_server_that_never_acknowledged_name_time_as_integer() {
    for (setting, acks, is_named) in [("", 0, true), ("", 1, false), ("time_as_integer true", 0, false)] {
        let (server, mock) = Mock::play(move |mock| {
            (0..acks).for_each(|_| drop(mock.acknowledge_next()));
            drop(mock.message());
            SockRef::from(&mock.message().0).set_linger(Some(Duration::ZERO)).unwrap();
        });
        let rig = Rig::new();
        let output = start(&rig, &format!("require_ack_response true\n{setting}\n{server}")).await;
        for _ in 0..acks {
            output.write(&chunk()).await.unwrap();
        }
        assert!(!failure(&*output, &chunk()).await.contains("time_as_integer"));
        assert_eq!(failure(&*output, &chunk()).await.contains("time_as_integer"), is_named);
        mock.join().unwrap();
    }
}

#[tokio::test]
async fn only_the_matching_ack_counts_and_a_resend_keeps_the_id() {
    let (server, mock) = Mock::play(|mock| {
        let closed = mock.message().1;
        let (mut stream, misanswered) = mock.message();
        acknowledge(&mut stream, &"other".into());
        [closed, misanswered, mock.acknowledge_next().1]
    });
    let (rig, chunk) = (Rig::new(), chunk());
    let output = start(&rig, &format!("keepalive true\n{server}")).await;
    assert!(failure(&*output, &chunk).await.ends_with("it closed the connection without an ack"));
    assert!(failure(&*output, &chunk).await.ends_with("it acknowledged another chunk"));
    output.write(&chunk).await.unwrap();
    let [first, second, third] = mock.join().unwrap();
    assert!(first[2]["chunk"].is_str() && first == second && second == third);
}

#[tokio::test]
async fn a_server_that_once_acknowledged_gets_no_fallback_after_a_restart() {
    let (server, mock) = Mock::play(|mock| (mock.acknowledge_next(), mock.message()));
    let rig = Rig::new();
    start(&rig, &server).await.write(&chunk()).await.unwrap();
    let restarted = start(&rig, &format!("ack_response_timeout 0.05\n{server}")).await;
    assert!(failure(&*restarted, &chunk()).await.ends_with("no ack came within 50ms"));
    mock.join().unwrap();
}

#[tokio::test]
async fn a_server_that_never_acknowledges_gets_each_chunk_once() {
    for linger in [None, Some(Duration::ZERO)] {
        let (server, mock) = Mock::play(move |mock| {
            [(); 3].map(|()| {
                let (mut stream, message) = mock.message();
                assert_eq!(stream.read(&mut [0]).unwrap(), 0);
                SockRef::from(&stream).set_linger(linger).unwrap();
                message[2]["size"].as_u64().unwrap()
            })
        });
        let rig = Rig::new();
        let output = start(&rig, &server).await;
        output.write(&chunk()).await.unwrap();
        output.write(&chunk()).await.unwrap();
        assert_eq!(mock.join().unwrap(), [1, 0, 1], "a chunk, the probe, a chunk");
    }
}

#[tokio::test]
async fn a_server_that_hangs_before_its_first_ack_has_not_taken_the_chunk() {
    let (hung, rig) = (TcpListener::bind("127.0.0.1:0").unwrap(), Rig::new());
    let output = start(&rig, &format!("ack_response_timeout 0.1\n{}", server(hung.local_addr().unwrap().port()))).await;
    assert!(failure(&*output, &chunk()).await.ends_with("no ack came within 100ms"));
}

#[tokio::test]
async fn a_server_that_dies_after_the_half_close_and_comes_back_gets_the_chunk_again() {
    let (server, mock) = Mock::play(|mock| {
        assert_eq!(mock.message().0.read(&mut [0]).unwrap(), 0);
        [(); 2].map(|()| mock.acknowledge_next().1[2]["size"].as_u64().unwrap())
    });
    let rig = Rig::new();
    let output = start(&rig, &server).await;
    assert!(failure(&*output, &chunk()).await.ends_with("without an ack"));
    output.write(&chunk()).await.unwrap();
    assert_eq!(mock.join().unwrap(), [0, 1]);
}

#[tokio::test]
async fn without_acks_a_reset_after_the_data_is_no_failure() {
    let (server, mock) = Mock::play(|mock| {
        let (stream, message) = mock.message();
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        message
    });
    start(&Rig::new(), &format!("require_ack_response false\n{server}")).await.write(&chunk()).await.unwrap();
    assert!(mock.join().unwrap()[2]["chunk"].is_nil());
}

#[tokio::test]
async fn without_acks_data_that_stays_in_the_send_queue_is_not_delivered() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&listener).set_recv_buffer_size(1024).unwrap();
    let server = server(listener.local_addr().unwrap().port());
    let rig = Rig::new();
    let output = start(&rig, &format!("require_ack_response false\nsend_timeout 0.1\n{server}")).await;
    for size in [12 << 10, 32 << 20] {
        assert!(
            failure(&*output, &testing::chunk(&vec![0; size], 1)).await.ends_with("the peer read no data within 100ms")
        );
    }
}

#[tokio::test]
async fn a_server_that_wants_a_handshake_is_named_as_such() {
    let (server, mock) = Mock::play(|mock| {
        let mut stream = mock.message().0;
        stream.write_all(b"\x92\xa4HELO\x80").unwrap();
        stream
    });
    assert!(failure(&*start(&Rig::new(), &server).await, &chunk()).await.contains("<security>"));
    mock.join().unwrap();
}

#[tokio::test]
async fn a_kept_connection_is_reused_and_replaced_when_it_closes() {
    let (server, mock) = Mock::play(|mock| {
        let mut stream = mock.acknowledge_next().0;
        let second = rmpv::decode::read_value(&mut stream).unwrap();
        acknowledge(&mut stream, &second[2]["chunk"]);
        stream.read_exact(&mut [0]).unwrap();
        drop(stream);
        mock.acknowledge_next()
    });
    let rig = Rig::new();
    let output = start(&rig, &format!("keepalive true\nheartbeat_type none\n{server}")).await;
    for _ in 0..3 {
        output.write(&chunk()).await.unwrap();
    }
    mock.join().unwrap();
}

#[tokio::test]
async fn an_old_connection_is_not_reused() {
    let (server, mock) = Mock::play(|mock| [mock.acknowledge_next(), mock.acknowledge_next()]);
    let rig = Rig::new();
    let output = start(&rig, &format!("keepalive true\nkeepalive_timeout 0\nack_response_timeout 20\n{server}")).await;
    output.write(&chunk()).await.unwrap();
    output.write(&chunk()).await.unwrap();
    mock.join().unwrap();
}

#[tokio::test]
async fn a_dead_server_is_named_and_the_next_takes_the_chunk() {
    let ((port, _socket), rig) = (dead_port(), Rig::new());
    let lone = start(&rig, &format!("host 127.0.0.1\nport {port}")).await;
    assert!(
        failure(&*lone, &chunk()).await.starts_with(&format!("cannot deliver to 127.0.0.1:{port}: Connection refused"))
    );
    let (live, mock) = Mock::play(|mock| mock.acknowledge_next());
    start(&rig, &format!("{}\n{live}", server(port))).await.write(&chunk()).await.unwrap();
    mock.join().unwrap();
    let verifying = rig.writer(&format!("@type forward\nverify_connection_at_startup true\n{}", server(port)));
    assert!(verifying.start().await.is_err());
}

#[tokio::test]
async fn a_server_that_stops_answering_heartbeats_loses_the_chunk_in_flight() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let _mute_udp = UdpSocket::bind(mute.local_addr().unwrap()).unwrap();
    let live = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = [&mute, &live].map(|listener| server(listener.local_addr().unwrap().port())).join("\n");
    let mut echo = crate::net::Server::default();
    echo.listen_udp(live.local_addr().unwrap(), 1, |datagram, _| (datagram == b"\0").then_some(b"\0")).await.unwrap();
    let mock = thread::spawn(move || Mock(live).acknowledge_next());
    let watch = "heartbeat_type udp\nheartbeat_interval 0.02\nhard_timeout 0.3\nrequire_ack_response true";
    let rig = Rig::new();
    let output = start(&rig, &format!("{watch}\n{servers}")).await;
    tokio::time::timeout(Duration::from_secs(30), output.write(&chunk())).await.unwrap().unwrap();
    mock.join().unwrap();
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let refusal = |body: &str| Rig::new().refusal::<Destination>(&format!("@type forward\n{body}"));
    for (setting, name) in [
        ("<security>\nshared_key k\n</security>", "self_hostname"),
        ("<service_discovery>\n@type file\npath {DIR}/none.yaml\n</service_discovery>", "none.yaml"),
        ("<service_discovery>\n@type srv\n</service_discovery>", "srv"),
        ("transport tls\ntls_cert_path {DIR}/none.pem", "none.pem"),
        ("transport tls\ntls_cert_thumbprint 00", "Windows"),
        ("max_message_size 10", "max_message_size"),
        ("heartbeat_interval 0", "heartbeat_interval"),
        ("<buffer time>\ntimekey 60\n</buffer>", "`tag`"),
    ] {
        assert!(refusal(&format!("{setting}\n{}", server(1))).contains(name), "{setting}");
    }
    assert!(refusal("").contains("<server>"));
}
