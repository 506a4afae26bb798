//! Chunks in flight, chunks in parts, and where servers come from.

use super::*;

const PLAIN: &str = "heartbeat_type none\nrequire_ack_response true\nack_response_timeout 20";

/// Entries of 108 bytes that differ and hardly shrink.
fn entries(count: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let entry = |_| [&b"\x92\x01\x81\xa1k\xc4\x65"[..], &[(); 101].map(|()| random.u8(..))].concat();
    (0..count).flat_map(entry).collect()
}

#[tokio::test]
async fn a_slow_ack_does_not_hold_up_the_next_chunk() {
    let (server, mock) = Mock::play(|mock| {
        let (mut stream, first) = mock.message();
        let second = mock.acknowledge_next();
        acknowledge(&mut stream, &first[2]["chunk"]);
        [(stream, first), second]
    });
    let (rig, chunks) = (Rig::new(), [1, 2].map(|count| testing::chunk(&ENTRY.repeat(count), count)));
    let output = start(&rig, &format!("{PLAIN}\n{server}")).await;
    let queue = SendQueue::new(output.send_order(), 1);
    let [first, second] = chunks.each_ref().map(|chunk| queue.join().write(&*output, chunk));
    tokio::try_join!(second, first).unwrap();
    assert_eq!(mock.join().unwrap().map(|(_, message)| message[2]["size"].as_u64()), [Some(1), Some(2)]);
}

#[tokio::test]
async fn a_late_ack_costs_its_connection_and_meets_no_other_chunk() {
    let (server, mock) = Mock::play(|mock| {
        let (mut stream, late) = mock.message();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        (late, mock.acknowledge_next().1)
    });
    let (rig, chunk) = (Rig::new(), chunk());
    let output =
        start(&rig, &format!("keepalive true\nrequire_ack_response true\nack_response_timeout 1\n{server}")).await;
    assert!(failure(&*output, &chunk).await.ends_with("no ack came within 1s"));
    output.write(&chunk).await.unwrap();
    let (late, resent) = mock.join().unwrap();
    assert_eq!(late, resent);
}

#[tokio::test]
async fn a_large_chunk_is_cut_between_events_to_the_size_allowed() {
    const COUNT: usize = 6000;
    for compression in [Compression::Text, Compression::Gzip, Compression::Zstd] {
        let (server, mock) = Mock::play(move |mock| {
            let (mut received, mut ids) = (Vec::new(), std::collections::HashSet::new());
            while received.len() < COUNT * 108 {
                let (message, mut whole) = (mock.acknowledge_next().1, Vec::new());
                rmpv::encode::write_value(&mut whole, &message).unwrap();
                let length = compression.reader(message[1].as_slice().unwrap()).read_to_end(&mut received).unwrap();
                assert!(whole.len() <= 100 << 10 && ids.insert(message[2]["chunk"].to_string()));
                assert_eq!(message[2]["size"].as_u64().map(|count| count * 108), Some(length as u64));
            }
            (received, ids.len())
        });
        let packed = compression.compress(Block::copy_of(&entries(COUNT)));
        let settings = format!("{PLAIN}\nmax_message_size 100k\ncompress {}\n{server}", compression.name());
        start(&Rig::new(), &settings)
            .await
            .write(&Chunk { compression, ..testing::chunk(&packed, COUNT) })
            .await
            .unwrap();
        assert!(mock.join().unwrap() == (entries(COUNT), 7));
    }
}

#[test]
fn a_chunk_that_is_compressed_anew_is_never_in_memory_as_a_whole() {
    let entry = [&b"\x92\x01\x81\xa1k\xc6\x00\x10\x00\x00"[..], &vec![0; 1 << 20]].concat();
    let stored = Compression::Gzip.compress(Block::copy_of(&entry.repeat(7)));
    let chunk = Chunk { compression: Compression::Gzip, ..testing::chunk(&stored, 7) };
    let params = Params::default();
    let counts = message::messages(&chunk, &params).map(|message| message.unwrap().envelope.count);
    assert_eq!(Vec::from_iter(counts), [3, 3, 1]);
}

#[tokio::test]
async fn a_retry_goes_on_with_the_part_that_failed_and_an_oversized_event_goes_alone() {
    let large = [&b"\x92\x01\x81\xa1k\xc5\x08\x00"[..], &[0; 2048]].concat();
    let (server, mock) = Mock::play(|mock| {
        let (first, lost) = (mock.acknowledge_next().1, mock.message().1);
        [first, lost, mock.acknowledge_next().1, mock.acknowledge_next().1]
    });
    let (rig, chunk) = (Rig::new(), testing::chunk(&[ENTRY, &large, ENTRY].concat(), 3));
    let output = start(&rig, &format!("{PLAIN}\nmax_message_size 1k\n{server}")).await;
    failure(&*output, &chunk).await;
    output.write(&chunk).await.unwrap();
    let [first, lost, resent, last] = mock.join().unwrap();
    assert_eq!([&first, &resent, &last].map(|message| message[1].as_slice().unwrap()), [ENTRY, &large, ENTRY]);
    assert!(lost == resent && first[2]["chunk"] != last[2]["chunk"]);
}

#[tokio::test]
async fn static_services_share_the_load_with_servers() {
    let [(first, one), (second, other)] = [(); 2].map(|()| Mock::play(|mock| mock.acknowledge_next()));
    let services =
        format!("<service_discovery>\n@type static\n{}\n</service_discovery>", second.replace("server", "service"));
    let rig = Rig::new();
    let output = start(&rig, &format!("{PLAIN}\n{first}\n{services}")).await;
    output.write(&chunk()).await.unwrap();
    output.write(&chunk()).await.unwrap();
    one.join().unwrap();
    other.join().unwrap();
}

#[tokio::test]
async fn a_name_that_does_not_resolve_prevents_no_start() {
    // The resolver refuses this name without asking any server.
    let (rig, host) = (Rig::new(), "a..b");
    let output = start(&rig, &format!("{PLAIN}\n<server>\nhost {host}\n</server>")).await;
    assert!(failure(&*output, &chunk()).await.starts_with("cannot deliver to a..b:24224"));
}

/// A name server that has one SRV record, for the port that `port` holds, and knows its target as 127.0.0.1.
fn name_server(port: Arc<Mutex<u16>>) -> std::net::SocketAddr {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut response = query[..length].to_vec();
            response[2] |= 0x80;
            response[7] = 1;
            let record: &[u16] = match &query[12..length] {
                b"\x04_fwd\x04_tcp\x04test\0\0\x21\0\x01" => {
                    &[0xc00c, 33, 1, 0, 0, 10, 0, 0, *port.lock(), 0x016e, 0xc016]
                }
                b"\x01n\x04test\0\0\x01\0\x01" => &[0xc00c, 1, 1, 0, 0, 4, 0x7f00, 1],
                _ => continue,
            };
            response.extend(record.iter().flat_map(|number| number.to_be_bytes()));
            socket.send_to(&response, client).unwrap();
        }
    });
    address
}

#[tokio::test]
async fn servers_follow_the_srv_records() {
    let [(first, one), (second, other)] = [(); 2].map(|()| Mock::play(|mock| mock.acknowledge_next()));
    let port_of = |server: &str| server.split_whitespace().nth(4).unwrap().parse().unwrap();
    let port = Arc::new(Mutex::new(port_of(&first)));
    let dns = name_server(port.clone());
    let discovery = format!("@type srv\nservice fwd\nhostname test\ndns_server_host {dns}\ninterval 0.01");
    let rig = Rig::new();
    let output = start(&rig, &format!("{PLAIN}\n<service_discovery>\n{discovery}\n</service_discovery>")).await;
    let deliver = || async {
        while output.write(&chunk()).await.is_err() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(30), deliver()).await.unwrap();
    drop(one.join().unwrap());
    *port.lock() = port_of(&second);
    timeout(Duration::from_secs(30), deliver()).await.unwrap();
    other.join().unwrap();
}
