//! Reloads of the real binary.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::support::{Agent, Sink, files_in, forward, free_port, get, tail, wait_until};
use serde_json::json;

fn listener(kind: &str, port: u16, more: &str) -> String {
    format!("<source>\n@type {kind}\nbind 127.0.0.1\nport {port}\n{more}\n</source>\n")
}

fn messages(sink: &Sink, tag: &str) -> Vec<String> {
    let events = sink.events().into_iter().filter(|event| event.tag == tag);
    events.map(|event| event.record["message"].as_str().unwrap().to_owned()).collect()
}

fn send(socket: &mut TcpStream, tag: &str, number: usize, wants_ack: bool) {
    let options = if wants_ack { json!({"chunk": format!("{number:09}")}) } else { json!({}) };
    socket.write_all(&rmp_serde::to_vec(&json!([tag, 1, {"message": number.to_string()}, options])).unwrap()).unwrap();
    if wants_ack {
        socket.read_exact(&mut [0; 15]).unwrap();
    }
}

#[test]
fn a_hundred_reloads_under_load_lose_and_repeat_nothing_and_refuse_no_connection() {
    let (sink, [steady, changing]) = (Sink::start(), [free_port(), free_port()]);
    // Every second reload changes the tail and one of the listeners, and each changes the filter.
    let config = |version: usize| {
        let filter = format!("<filter **>\n@type record_transformer\n<record>\nv {version}\n</record>\n</filter>\n");
        let (tail, other) =
            (tail(&format!("format none\nrotate_wait {}", version / 2)), format!("backlog {}", 999 + version / 2));
        [
            tail,
            listener("forward", steady, ""),
            listener("forward", changing, &other),
            filter,
            forward("**", sink.port, ""),
        ]
        .concat()
    };
    let mut agent = Agent::new(&config(0));
    agent.write("in.log", "");
    agent.start();
    let (log, is_over, mut levels) = (agent.path("in.log"), AtomicBool::new(false), Vec::new());
    let connect = |port| TcpStream::connect(("127.0.0.1", port)).unwrap();
    let keep_on = |step: &mut dyn FnMut(usize)| {
        let paced =
            (0..).take_while(|_| !is_over.load(Relaxed)).inspect(|_| std::thread::sleep(Duration::from_micros(500)));
        paced.map(step).count()
    };
    let counts = std::thread::scope(|scope| {
        let senders = [
            scope.spawn(|| {
                let mut file = std::fs::File::options().append(true).open(&log).unwrap();
                keep_on(&mut |number| file.write_all(format!("{number}\n").as_bytes()).unwrap())
            }),
            scope.spawn(|| {
                let mut socket = connect(steady);
                keep_on(&mut |number| send(&mut socket, "unacknowledged", number, false))
            }),
            scope.spawn(|| keep_on(&mut |number| send(&mut connect(changing), "reconnecting", number, true))),
        ];
        let reloads = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for version in 1..=100 {
                agent.configure(&config(version));
                let before = sink.count();
                assert!(agent.reload());
                sink.wait_for(before + 50);
                levels.push([
                    agent.resident_kib(),
                    std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count() as u64,
                ]);
            }
        }));
        is_over.store(true, Relaxed);
        reloads.unwrap();
        senders.map(|sender| sender.join().unwrap())
    });
    sink.wait_for(counts.iter().sum());
    assert_eq!(agent.report("out")["events"]["received"], counts.iter().sum::<usize>());
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    for (tag, count) in ["app", "unacknowledged", "reconnecting"].into_iter().zip(counts) {
        let mut numbers = Vec::from_iter(messages(&sink, tag).iter().map(|text| text.parse::<usize>().unwrap()));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..count), "{tag}");
    }
    let lowest = |levels: &[[u64; 2]]| [0, 1].map(|place| levels.iter().map(|level| level[place]).min().unwrap());
    let (early, late) = (lowest(&levels[10..30]), lowest(&levels[80..]));
    println!("{counts:?} events; KiB and descriptors were {early:?} early, and {late:?} late");
    assert!(late[0] < early[0] + 4096 && late[1] <= early[1] + 2, "{levels:?}");
}

#[test]
fn a_configuration_that_does_not_load_or_start_leaves_the_old_one_running() {
    let (sink, port, taken) = (Sink::start(), free_port(), TcpListener::bind("127.0.0.1:0").unwrap());
    let old =
        [tail("format none"), listener("udp", port, "tag udp\nformat none"), forward("**", sink.port, "")].concat();
    let mut agent = Agent::new(&old);
    agent.start();
    let in_use = listener("forward", taken.local_addr().unwrap().port(), "");
    for (number, new) in
        (1..).zip([old.replace("@type forward", "@type forwrd"), old.replace("tag udp", "tag new") + &in_use])
    {
        agent.configure(&new);
        assert!(!agent.reload());
        agent.append("in.log", "line\n");
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"datagram", ("127.0.0.1", port)).unwrap();
        sink.wait_for(2 * number);
    }
    assert_eq!([messages(&sink, "app").len(), messages(&sink, "udp").len()], [2, 2]);
    assert!(agent.log().contains("did you mean `forward`?") && agent.log().contains("in use (os error"));
}

#[test]
fn buffers_positions_and_state_carry_over_and_a_removed_outputs_chunks_are_set_aside() {
    let (port, dead) = (free_port(), free_port());
    let config = |wait: u32, other: &str| {
        let tail = tail(&format!("format none\nrotate_wait {wait}")).replace("pos_file in.pos", "");
        let stores = (forward("", port, "") + other).replace("match", "store");
        format!(
            "<system>\nroot_dir state\n</system>\n{tail}<filter **>\n@type count\n</filter>\n<match **>\n@type copy\n{stores}</match>"
        )
    };
    let mut agent =
        Agent::new(&config(1, &forward("", dead, "buffer_type file\nbuffer_path gone").replace("@id out", "")));
    agent.write(
        "plugin/filter_count.lua",
        "function filter(_, _, r) state.n = (state.n or 0) + 1; r.message = r.message .. state.n; return r end",
    );
    agent.write("in.log", "a\nb\n");
    agent.start();
    wait_until("both lines are buffered", || agent.report("out")["events"]["buffered"] == 2);
    agent.configure(&config(2, ""));
    assert!(agent.reload());
    agent.append("in.log", "c\n");
    let sink = Sink::start_on(port);
    wait_until("all is delivered", || agent.report("out")["events"]["delivered"] == 3);
    assert_eq!(messages(&sink, "app"), ["a1", "b2", "c3"]);
    assert_eq!(agent.report("out")["events"]["resumed"], 0);
    assert_eq!(files_in(&agent.path("gone")), [""; 0]);
    assert_eq!(agent.command(&["buffer", "cat"]).1.lines().count(), 2);
}

#[test]
fn the_rpc_endpoint_flushes_dumps_reloads_and_stops() {
    let (sink, port) = (Sink::start(), free_port());
    let output = forward("**", sink.port, "password hunter2").replace("flush_interval 0.05", "flush_interval 1h");
    let config = format!(
        "<system>\nrpc_endpoint 127.0.0.1:{port}\nenable_get_dump true\n</system>\n{}{output}",
        tail("format none")
    );
    let (mut agent, ok) = (Agent::new(&config), (200, r#"{"ok":true}"#.to_owned()));
    agent.write("in.log", "a\n");
    agent.start();
    wait_until("the line is flushed", || get(port, "/api/plugins.flushBuffers") == ok && sink.count() == 1);
    agent.configure(&config.replace("1h", "2h"));
    assert_eq!(get(port, "/api/config.gracefulReload"), ok);
    agent.configure("<source>");
    assert_eq!([get(port, "/api/config.reload").0, get(port, "/api/other").0], [500, 404]);
    let dump = get(port, "/api/config.getDump").1;
    assert!(dump.contains(r"  flush_interval 2h\n") && !dump.contains("hunter2"), "{dump}");
    assert_eq!(get(port, "/api/processes.flushBuffersAndKillWorkers"), ok);
    assert_eq!(agent.wait(), Some(0));
}

#[test]
fn a_removed_stores_chunks_do_not_go_to_the_next_and_an_unchanged_source_keeps_its_connection() {
    let ([dead, late, first, second], store) =
        ([(); 4].map(|()| free_port()), |port| forward("", port, "").replace("match", "store").replace("@id out", ""));
    let tcp = |port| listener("tcp", port, "tag app\nformat none");
    let mut agent = Agent::new(&format!(
        "{}{}<match **>\n@type copy\n{}{}</match>",
        tcp(first),
        tcp(second),
        store(dead),
        store(late)
    ));
    agent.start();
    let mut client = TcpStream::connect(("127.0.0.1", second)).unwrap();
    client.write_all(b"a\n").unwrap();
    wait_until("both stores have it", || agent.command(&["status"]).1.matches("1 buffered").count() == 2);
    agent.configure(&format!("{}<match **>\n@type copy\n{}</match>", tcp(second), store(late)));
    assert!(agent.reload());
    client.write_all(b"b\n").unwrap();
    let sink = Sink::start_on(late);
    sink.wait_for(2);
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    assert_eq!(messages(&sink, "app"), ["a", "b"]);
    assert_eq!(agent.command(&["buffer", "cat"]).1.lines().count(), 1);
}

#[test]
fn an_output_keeps_its_chunks_and_a_source_its_positions_when_their_files_move() {
    let port = free_port();
    let config = |pos_file: &str, buffer: &str| {
        tail("format none").replace("pos_file in.pos", pos_file) + &forward("**", port, buffer)
    };
    let mut agent = Agent::new(&config("", ""));
    agent.write("in.log", "a\n");
    agent.start();
    wait_until("the output is stuck", || agent.report("out")["buffer"]["stuck_seconds"].as_u64() >= Some(2));
    for new in [config("pos_file one.pos", ""), config("pos_file two.pos", "buffer_type file\nbuffer_path chunks")] {
        agent.configure(&new);
        assert!(agent.reload());
        assert!(agent.report("out")["buffer"]["stuck_seconds"].as_u64() >= Some(2));
    }
    let sink = Sink::start_on(port);
    agent.append("in.log", "b\n");
    wait_until("all is delivered", || agent.report("out")["events"]["delivered"] == 2);
    assert_eq!(messages(&sink, "app"), ["a", "b"]);
}
