//! The real binary with a real OpenSearch and a real S3 server. `.ci/run` installs them and runs these tests, which are
//! otherwise ignored.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use crate::support::{Agent, OpenSearch, Seaweed, holds_within, tail, wait_until};
use serde_json::{Value as Json, json};

const COUNT: usize = 100_000;
const PROMPT: &str = "flush_interval 0.2\nretry_wait 0.2\nretry_max_interval 1";

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("{{\"n\":{n},\"text\":\"é{n}\"}}\n")).collect()
}

#[track_caller]
fn wait_for(agent: &Agent, id: &str, step: &str, count: usize) {
    let has_them = || agent.report(id)["events"][step].as_u64() >= Some(count as u64);
    assert!(holds_within(Duration::from_secs(240), has_them), "{}", agent.report(id));
}

#[track_caller]
fn wait_until_idle(agent: &Agent) {
    let is_idle = || agent.report("in")["files"][0]["lag_bytes"] == 0 && agent.report("out")["events"]["buffered"] == 0;
    assert!(holds_within(Duration::from_secs(240), is_idle), "{}", agent.report("out"));
}

/// Checks that each number below `count` is there with its text, and returns those that are there more than once.
#[track_caller]
fn repeated(records: &[Json], count: usize) -> Vec<u64> {
    let (mut seen, numbers) = (BTreeSet::new(), records.iter().map(|record| record["n"].as_u64().unwrap()));
    let repeated = numbers.filter(|&n| !seen.insert(n)).collect();
    assert!(records.iter().all(|record| record["text"] == format!("é{}", record["n"])));
    assert!(seen.into_iter().eq(0..count as u64));
    repeated
}

/// The first half goes through an outage that begins amid the writes. The agent is killed amid those of the second.
fn go_through_an_outage_and_a_crash(agent: &mut Agent, mut set_server: impl FnMut(bool)) {
    agent.write("in.log", lines(0..COUNT / 4));
    agent.start();
    wait_for(agent, "out", "delivered", 1);
    set_server(false);
    agent.append("in.log", lines(COUNT / 4..COUNT / 2));
    wait_until("a write fails", || agent.report("out")["buffer"]["retry"].is_object());
    set_server(true);
    wait_for(agent, "out", "delivered", COUNT / 2);
    wait_until("the position is saved", || {
        agent
            .read("in.pos")
            .windows(16)
            .any(|column| column == format!("{:016x}", lines(0..COUNT / 2).len()).as_bytes())
    });
    agent.append("in.log", lines(COUNT / 2..COUNT));
    wait_for(agent, "out", "delivered", COUNT / 2 + 1);
    agent.kill();
    agent.start();
    wait_until_idle(agent);
}

fn search_agent(server: &OpenSearch, kind: &str, more: &str) -> Agent {
    let buffer = format!("<buffer>\n{PROMPT}\n</buffer>");
    let output =
        format!("<match app>\n@type {kind}\n@id out\nhost 127.0.0.1\nport {}\n{more}\n{buffer}\n</match>", server.port);
    Agent::new(&format!("{}{output}\n", tail("format json")))
}

/// One test, since the server takes long to start.
#[test]
#[ignore = "needs OpenSearch"]
fn opensearch_gets_each_event() {
    let mut server = OpenSearch::start();
    // The second store gets the same events, under ids of their own.
    let buffer = format!("<buffer>\nchunk_limit_records 5000\n{PROMPT}\n</buffer>");
    let store = |more| format!("<store>\n{more}\nhost 127.0.0.1\nport {}\n{buffer}\n</store>\n", server.port);
    let stores = [
        store("@type elasticsearch\n@id out\nlogstash_format true\ntype_name old"),
        store("@type opensearch\nindex_name keyed\nid_key n"),
    ];
    let mut agent =
        Agent::new(&format!("{}<match app>\n@type copy\n{}</match>\n", tail("format json"), stores.concat()));
    go_through_an_outage_and_a_crash(&mut agent, |is_up| if is_up { server.restart() } else { server.kill() });
    let repeats = repeated(&server.documents("logstash-*"), COUNT);
    assert!(repeats.iter().all(|&n| n >= COUNT as u64 / 2), "the outage has repeated events");
    assert_eq!(repeated(&server.documents("keyed"), COUNT), [0; 0]);
    println!("the crash has repeated {} events", repeats.len());

    a_mapping_conflict_or_a_huge_document_costs_one_record(&server);
    a_data_stream_takes_documents_through_its_pipeline(&server);
}

fn a_mapping_conflict_or_a_huge_document_costs_one_record(server: &OpenSearch) {
    let more = "index_name typed\ntemplate_name typed\ntemplate_file typed.json\ncompression_level best_speed";
    let mut agent = search_agent(server, "opensearch", more);
    agent.write(
        "typed.json",
        json!({"index_patterns": ["typed"], "mappings": {"properties": {"n": {"type": "long"}}}}).to_string(),
    );
    let mut random = fastrand::Rng::with_seed(1);
    let huge = String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(3 << 20));
    agent.write("in.log", format!("{{\"n\":\"x\"}}\n{}{{\"text\":\"{huge}\"}}\n{}", lines(0..50), lines(50..100)));
    agent.start();
    wait_for(&agent, "out", "delivered", 100);
    wait_for(&agent, "out", "rejected", 2);
    agent.wait_for_log("mapper_parsing_exception");
    assert_eq!(repeated(&server.documents("typed"), 100), [0; 0]);
}

fn a_data_stream_takes_documents_through_its_pipeline(server: &OpenSearch) {
    server.ask("PUT", "/_ingest/pipeline/mark", r#"{"processors": [{"set": {"field": "seen", "value": true}}]}"#);
    let mut agent = search_agent(server, "opensearch_data_stream", "data_stream_name flow-${tag}\npipeline mark");
    agent.write("in.log", lines(0..3));
    agent.start();
    wait_for(&agent, "out", "delivered", 3);
    assert_eq!(server.ask("GET", "/_data_stream/flow-app", "")["data_streams"][0]["template"], "flow-app_template");
    assert!(server.documents("flow-app").iter().map(|document| &document["seen"]).eq([&json!(true); 3]));
}

fn bucket_agent(server: &Seaweed, more: &str) -> Agent {
    let login = format!("aws_key_id id\naws_sec_key secret\ns3_endpoint {}\npath app/", server.endpoint);
    Agent::new(&format!(
        "{}<match app>\n@type s3\n@id out\n{login}\n<format>\n@type json\n</format>\n{more}\n</match>\n",
        tail("format json")
    ))
}

fn keys(server: &Seaweed) -> Vec<String> {
    let listing = String::from_utf8(server.request("?list-type=2", &[]).unwrap()).unwrap();
    listing.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.into()).collect()
}

fn records(packed: impl Read) -> Vec<Json> {
    serde_json::Deserializer::from_reader(std::io::BufReader::new(packed)).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs SeaweedFS"]
fn s3_gets_each_event_and_no_object_is_replaced() {
    let mut server = Seaweed::start();
    server.put("app/0.gz", "another's");
    let buffer = format!("<buffer []>\n@type file\npath buffer\nchunk_limit_records 2000\n{PROMPT}\n</buffer>");
    let mut agent =
        bucket_agent(&server, &format!("s3_bucket logs\ns3_object_key_format %{{path}}%{{index}}.gz\n{buffer}"));
    go_through_an_outage_and_a_crash(&mut agent, |is_up| if is_up { server.restart() } else { server.kill() });
    let get = |key: &str| server.request(&format!("/{key}"), &[]).unwrap();
    let own = keys(&server).into_iter().filter(|key| key != "app/0.gz");
    let repeats =
        repeated(&Vec::from_iter(own.flat_map(|key| records(flate2::read::GzDecoder::new(&get(&key)[..])))), COUNT);
    assert!(repeats.iter().all(|&n| n >= COUNT as u64 / 2), "the outage has repeated events");
    assert_eq!(get("app/0.gz"), b"another's");
    println!("the crash has repeated {} events", repeats.len());
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_large_object_arrives_whole() {
    let (server, count) = (Seaweed::start(), 400_000);
    let buffer = format!("<buffer time>\nchunk_limit_size 64m\nchunk_limit_records {count}\n</buffer>");
    let mut agent = bucket_agent(&server, &format!("s3_bucket logs\nstore_as json\n{buffer}"));
    agent.write("in.log", lines(0..count));
    agent.start();
    wait_for(&agent, "out", "delivered", count);
    let [key] = &keys(&server)[..] else { panic!("not one object") };
    let object = server.request(&format!("/{key}"), &[]).unwrap();
    assert!(key.ends_with("_0.json") && object.len() > 10 << 20 && object == lines(0..count).as_bytes());
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_store_accepts_the_signature_of_an_unusual_key_with_either_checksum() {
    let server = Seaweed::start();
    for (name, checksum) in [("md5", ""), ("sha256", "checksum_algorithm SHA256")] {
        let key = format!("s3_object_key_format %{{path}}/é a+b=/{name}\ns3_metadata {{\"a\": \"b  c\"}}\ntagging a=b");
        let buffer = "<buffer []>\nchunk_limit_records 3\n</buffer>";
        let mut agent = bucket_agent(&server, &format!("s3_bucket logs\nstore_as json\n{checksum}\n{key}\n{buffer}"));
        agent.write("in.log", lines(0..3));
        agent.start();
        wait_for(&agent, "out", "delivered", 3);
        // SeaweedFS drops the empty part of the key.
        assert_eq!(server.request(&format!("/app/%C3%A9%20a%2Bb%3D/{name}"), &[]).unwrap(), lines(0..3).as_bytes());
    }
}
