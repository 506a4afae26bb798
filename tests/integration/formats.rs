//! Every format that a release has stored must open in all later ones. The samples are never made again.

use std::os::unix::fs::MetadataExt;

use crate::support::{Agent, MADE_IN, Signal, Sink, files_in, forward, restore, tailfwd, wait_until};
use rmpv::Value;

const STATE: &str = "pos/.app.pos.tailfwd";

/// Adds the line `end` to the log, and expects it after the stored `lines` and nothing else.
fn delivers(agent: &mut Agent, sink: &Sink, lines: &[&str]) {
    agent.append("log/app.log", "end\n");
    agent.start();
    wait_until("the new line has arrived", || {
        agent.signal(Signal::USR1);
        sink.events().iter().any(|event| event.bytes("message") == Some(b"end"))
    });
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    let events = sink.events();
    let delivered: Vec<&str> = events.iter().map(|event| event.record["message"].as_str().unwrap()).collect();
    assert_eq!(delivered, [lines, &["end"]].concat());
    assert!(events.iter().all(|event| event.tag == "app"));
    assert_nothing_is_left(agent);
}

fn assert_nothing_is_left(agent: &Agent) {
    let is_chunk = |name: &String| name.contains("buffer") || name.contains("/aside/");
    assert_eq!(files_in(agent.dir()).into_iter().find(is_chunk), None);
    assert!(!agent.log().contains("[warn]"));
}

fn sample(name: &str) -> (Agent, Sink) {
    let sink = Sink::start();
    (restore(&format!("formats/{name}"), sink.port), sink)
}

#[test]
fn chunks_of_each_buffer_open() {
    for name in ["file", "file-gzip", "file-single", "spilled"] {
        let (mut agent, sink) = sample(name);
        delivers(&mut agent, &sink, &["1", "2", "3", "4"]);
    }
}

#[test]
fn a_set_aside_chunk_is_replayed_to_its_output() {
    let (mut agent, sink) = sample("set-aside");
    let mut replay = tailfwd();
    let replayed = replay.args(["buffer", "replay", "-c"]).arg(agent.path("agent.conf")).output().unwrap();
    assert!(replayed.status.success(), "{replayed:?}");
    delivers(&mut agent, &sink, &["1", "2"]);
}

#[test]
fn dead_letters_are_replayed_to_their_source_label_and_output() {
    let (mut agent, sink) = sample("replay-points");
    let config = String::from_utf8(agent.read("agent.conf")).unwrap();
    let (before_output, _) = config.split_once("<match store>").unwrap();
    let route = forward("app", sink.port, "").replace("@id out", "") + "</label>";
    // The output's new pattern does not match the tag, so only its identity can lead the event there.
    let output = forward("other", sink.port, "");
    agent.configure(&(before_output.replace("@type json", "@type none").replace("</label>", &route) + &output));
    agent.start();
    let (has_succeeded, text) = agent.command(&["buffer", "replay"]);
    assert!(has_succeeded, "{text}");
    sink.wait_for(3);
    assert_eq!(agent.stop(), Some(0));
    let mut messages = sink.messages();
    messages.sort();
    // The filter adds a `+` each time that an event passes it.
    assert_eq!(messages, ["refused", "unmatched+", "unparsed+"]);
    assert_nothing_is_left(&agent);
}

#[test]
fn a_draining_generation_is_resumed_before_the_current_one() {
    let (mut agent, sink) = sample("draining");
    delivers(&mut agent, &sink, &["3", "4", "5", "6"]);
}

#[test]
fn the_fourth_column_tells_another_file_with_the_same_inode() {
    let (mut agent, sink) = sample("file");
    agent.write("log/app.log", "a\nb\nc\nd\n");
    agent.start();
    wait_until("the new file has arrived from its start", || {
        agent.signal(Signal::USR1);
        sink.events().iter().any(|event| event.bytes("message") == Some(b"a"))
    });
}

#[test]
fn servers_that_acknowledge_are_remembered() {
    let (mut agent, sink) = sample("draining");
    let [name] = &files_in(&agent.path(STATE))[..] else { panic!("the sample has one file of stored state") };
    delivers(&mut agent, &sink, &["3", "4", "5", "6"]);
    // The new server can only stand beside the old one if the file was understood.
    let stored: serde_json::Value = serde_json::from_slice(&agent.read(&format!("{STATE}/{name}"))).unwrap();
    for port in [9224, sink.port] {
        assert!(stored["acknowledging"].as_array().unwrap().contains(&format!("127.0.0.1:{port}").into()));
    }
}

#[test]
fn the_stored_copy_of_a_schema_file_serves_while_its_store_is_down() {
    let mut agent = restore("formats/schemas", 0);
    let config = String::from_utf8(agent.read("agent.conf")).unwrap();
    agent.configure(&config.replace(":9225", &format!(":{}", crate::support::free_port())));
    agent.append("log/app.log", "a|2\n");
    agent.start();
    agent.wait_for_log(r#"app.x: {"message":"2"}"#);
}

#[test]
fn a_scripts_state_opens() {
    let mut agent = restore("formats/lua-state", 0);
    agent.append("log/app.log", "{}\n");
    agent.start();
    agent.wait_for_log(
        r#"{"all":{"404":1.5,"list":[],"nested":{"on":true},"none":null,"record":{"z":1,"a":null}},"code":1.5}"#,
    );
}

#[test]
fn positions_chunks_dead_letters_and_state_from_before_the_manifest_open_together() {
    let (mut agent, sink) = sample("no-manifest");
    agent.append("log/app.log", "3\n");
    agent.start();
    wait_until("the new line has arrived", || {
        agent.signal(Signal::USR1);
        sink.events().len() >= 3
    });
    assert_eq!((agent.stop(), sink.messages()), (Some(0), ["1/1", "2/3", "3/4"].map(String::from).into()));
    assert!(agent.command(&["buffer", "cat"]).1.contains("rejected/2"));
}

#[test]
fn what_plugins_held_opens_and_the_manifest_leads_to_it_after_an_edit() {
    let (mut agent, sink) = sample("held");
    move_draft(&agent, &format!("{STATE}/plugins/filter-7dd1972f2567ede2-0.held"), "log/app.log");
    let config = String::from_utf8(agent.read("agent.conf")).unwrap();
    agent.configure(&config.replace("<filter app>", "<filter app other>").replace("hits.pos", "renamed.pos"));
    agent.append("log/app.log", "{\"message\":\"3\",\"part\":\"no\"}\n");
    agent.append("log/hits.log", "d\n");
    agent.start();
    assert_eq!(agent.stop(), Some(0));
    let (events, text) = (sink.events(), |record: &Value| record["message"].as_str().map(String::from));
    assert_eq!(Vec::from_iter(events.iter().filter_map(|event| text(&event.record))), ["1", "2+3"]);
    assert_eq!(events.iter().filter_map(|event| event.record["count"].as_u64()).sum::<u64>(), 4);
    assert!(agent.command(&["buffer", "cat"]).1.contains("not json"));
}

/// Gives a draft of `concat` the hash of the copied log's path.
fn move_draft(agent: &Agent, held: &str, log: &str) {
    let hash = |path: &[u8]| twox_hash::XxHash3_64::oneshot(path).to_le_bytes();
    let (mut bytes, old) = (agent.read(held), hash(format!("{MADE_IN}/{log}").as_bytes()));
    let at = bytes.windows(8).position(|window| window == old).unwrap();
    bytes[at..at + 8].copy_from_slice(&hash(agent.path(log).as_os_str().as_encoded_bytes()));
    agent.write(held, bytes);
}

fn field<'a>(map: &'a mut Value, name: &str) -> &'a mut Value {
    let Value::Map(fields) = map else { panic!("{name} is not in a map") };
    &mut fields.iter_mut().find(|(key, _)| key.as_str() == Some(name)).unwrap().1
}

fn packed(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).unwrap();
    bytes
}

/// Gives the note in a `.meta` the path and inode of the copied target.
fn move_note(agent: &Agent, meta_name: &str, target: &str) {
    let (old, target) = (agent.read(meta_name), agent.path(target));
    let mut meta = rmpv::decode::read_value(&mut &old[6..]).unwrap();
    let stored = field(field(&mut meta, "tailfwd"), "note");
    let mut note = rmpv::decode::read_value(&mut stored.as_slice().unwrap()).unwrap();
    *field(&mut note, "path") = target.as_os_str().as_encoded_bytes().into();
    *field(&mut note, "inode") = target.metadata().unwrap().ino().into();
    *stored = packed(&note).into();
    let map = packed(&meta);
    agent.write(meta_name, [&old[..2], &(map.len() as u32).to_be_bytes(), &map].concat());
}

#[test]
fn the_file_outputs_note_keeps_a_begun_chunk_from_being_repeated() {
    let mut agent = restore("formats/formatted", 0);
    let meta = files_in(agent.dir()).into_iter().find(|name| name.ends_with(".meta")).unwrap();
    agent.write("out/app.log", &agent.read("out/app.log")[..5]);
    move_note(&agent, &meta, "out/app.log");
    agent.append("log/app.log", "end\n");
    agent.start();
    wait_until("the new line is written", || {
        agent.signal(Signal::USR1);
        agent.read("out/app.log").ends_with(b"end\n")
    });
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(String::from_utf8(agent.read("out/app.log")).unwrap(), "0\n1\n2\n3\n4\nend\n");
    assert_nothing_is_left(&agent);
}
