//! The inputs against a mock cluster.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::json;

use crate::event::{EventTime, Receipt};
use crate::plugin::{Host, Input};
use crate::testing::kafka::Cluster;
use crate::testing::remote::{REMOTE_PARSE, messages};
use crate::testing::{Rig, until};

const GROUP: &str = "consumer_group g\ntopics logs\noffset_commit_interval 0.1";

async fn start(rig: &Rig, body: &str) -> Box<dyn Input> {
    let mut input: Box<dyn Input> = rig.build(body).unwrap();
    input.start().await.unwrap();
    input
}

async fn stop(mut input: Box<dyn Input>) {
    input.stop().await;
    input.close().await;
}

#[tokio::test]
async fn a_message_gets_its_tag_time_key_and_headers() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1), ("app-12", 1), ("app-x", 1)]), Rig::new());
    let header = |value| Header { key: "trace", value: Some(value) };
    let headers = OwnedHeaders::new().insert(header("a")).insert(header("b"));
    cluster.send([BaseRecord::to("app-12").payload(r#"{"time": "noon"}"#).key("k").headers(headers).timestamp(7250)]);
    cluster.send_texts("app-x", 0, &["{}"]);
    let more = "consumer_group g\ntopics logs, /-\\d{1,2}$/\nadd_prefix in\nadd_suffix raw\ntime_source kafka\n\
                kafka_message_key key\nadd_headers true";
    let input = start(&rig, &cluster.section("kafka_group", more)).await;
    rig.events.wait_for(1).await;
    stop(input).await;
    let record = json!({"time": "noon", "key": "k", "trace": "b"});
    assert_eq!(rig.events.events(), [("in.app-12.raw".into(), EventTime::new(7, 250_000_000), record)]);
}

#[tokio::test]
async fn a_long_session_timeout_starts() {
    let cluster = Cluster::with(&[("logs", 1)]);
    let rig = Rig::new();
    for more in
        ["session_timeout 600\nsocket_timeout 610", "session_timeout 2h", "kafka_configs session.timeout.ms:400000"]
    {
        stop(start(&rig, &cluster.section("kafka_group", &format!("{GROUP}\n{more}"))).await).await;
    }
}

#[tokio::test]
async fn what_does_not_parse_goes_to_error_and_its_partition_goes_on() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    let good = r#"{"tag": "app", "time": 5}"#;
    cluster.send_texts("logs", 0, &["oops", r#"{"time": 5}"#, r#"{"tag": "app"}"#, good]);
    let more = "topics logs\noffset -2\ntag_source record\ntime_source record";
    let _input = start(&rig, &cluster.section("kafka", more)).await;
    rig.events.wait_for(1).await;
    assert_eq!(rig.events.events(), [("app".into(), EventTime::new(5, 0), serde_json::from_str(good).unwrap())]);
    let rejected = rig.rejects.wait_for(3).await;
    assert_eq!(rejected[0], json!({"message": "oops", "kafka_topic": "logs", "kafka_partition": 0, "kafka_offset": 0}));
}

#[tokio::test]
async fn any_parser_serves_and_may_choose_the_tag() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    std::fs::write(rig.folder.path().join("s.json"), r#"{"app": {"fields": ["a", "b"], "logstore": "shop"}}"#).unwrap();
    cluster.send_texts("logs", 0, &["app|1|2\n"]);
    let more = "topics logs\noffset 0\n<parse>\n@type psv_schema\nschema_path {DIR}/s.json\n</parse>";
    let mut input: Box<dyn Input> = rig.build(&cluster.section("kafka", more)).unwrap();
    let services = rig.services.lock().clone();
    for service in services {
        service.start().await;
    }
    input.start().await.unwrap();
    assert_eq!(rig.events.wait_for(1).await, [json!({"a": "1", "b": "2"})]);
    assert!(rig.events.events()[0].0.contains("shop"));
}

#[tokio::test]
async fn offsets_are_committed_only_over_the_unbroken_run_of_what_is_safe() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    rig.events.hold_receipts();
    let input = start(&rig, &cluster.section("kafka_group", GROUP)).await;
    for count in 1..=3 {
        cluster.send_texts("logs", 0, &["{}"]);
        rig.events.wait_for(count).await;
    }
    let [first, _second, third] = <[Receipt; 3]>::try_from(rig.events.take_receipts()).unwrap();
    first.settle();
    third.settle();
    until("the first is committed", || cluster.committed("g", "logs", 0) == Some(1)).await;
    stop(input).await;
    assert_eq!(cluster.committed("g", "logs", 0), Some(1));
}

#[tokio::test]
async fn a_batch_that_fails_is_read_again_and_in_the_end_set_aside() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    rig.events.hold_receipts();
    cluster.send_texts("logs", 0, &[r#"{"n": 1}"#]);
    let _input = start(&rig, &cluster.section("kafka", "topics logs\noffset -2")).await;
    for count in 1..=3 {
        rig.events.wait_for(count).await;
        drop(rig.events.take_receipts());
    }
    assert_eq!(rig.rejects.wait_for(1).await[0]["message"], r#"{"n": 1}"#);
    cluster.send_texts("logs", 0, &[r#"{"n": 2}"#]);
    assert_eq!(rig.events.wait_for(4).await, [1, 1, 1, 2].map(|n| json!({"n": n})));
}

#[tokio::test]
async fn a_full_buffer_pauses_a_partition_and_its_lag_shows() {
    for more in ["", "max_pending_size 1"] {
        let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
        let meter = rig.meter();
        rig.events.set_full(more.is_empty());
        rig.events.hold_receipts();
        cluster.send_texts("logs", 0, &[r#"{"n": 0}"#]);
        let _input = start(&rig, &cluster.section("kafka_group", &format!("{GROUP}\n{more}"))).await;
        rig.events.wait_for(1).await;
        cluster.send_texts("logs", 0, &[r#"{"n": 1}"#, r#"{"n": 2}"#]);
        let is_paused = || meter.report().partitions.iter().any(|it| it.is_paused && it.lag == Some(3));
        until("it is paused", is_paused).await;
        assert_eq!(rig.events.records().len(), 1);
        rig.events.set_full(false);
        let is_through = || {
            rig.events.take_receipts().into_iter().for_each(Receipt::settle);
            meter.report().partitions[0].lag == Some(0)
        };
        until("it has caught up", is_through).await;
        assert_eq!(rig.events.records(), [0, 1, 2].map(|n| json!({"n": n})));
    }
}

#[tokio::test]
async fn fixed_partitions_go_on_after_a_restart_unless_their_offset_was_changed() {
    let (cluster, rig) = (Cluster::with(&[("logs", 2)]), Rig::new());
    for (offset, text, count) in [(-2, "a", 1), (-2, "b", 2), (1, "c", 4)] {
        cluster.send_texts("logs", 1, &[text]);
        let more =
            format!("<parse>\n@type text\n</parse>\n<topic>\ntopic logs\npartition 1\noffset {offset}\n</topic>");
        let input = start(&rig, &cluster.section("kafka", &more)).await;
        rig.events.wait_for(count).await;
        stop(input).await;
    }
    assert_eq!(rig.events.records(), ["a", "b", "b", "c"].map(|text| json!({"message": text})));
    let saved = std::fs::read_to_string(rig.environment.state_folder.join("plugins/test.offsets")).unwrap();
    assert!(saved.ends_with(r#""positions":[[{"topic":"logs","partition":1,"offset":1},3]]}"#), "{saved}");
}

#[tokio::test]
async fn offsets_of_version_1_open() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    cluster.send_texts("logs", 0, &[r#"{"n": 0}"#, r#"{"n": 1}"#]);
    let saved = r#"{"version":1,"cluster":null,"positions":[[{"topic":"logs","partition":0,"offset":-2},1]]}"#;
    std::fs::create_dir_all(rig.environment.state_folder.join("plugins")).unwrap();
    std::fs::write(rig.environment.state_folder.join("plugins/test.offsets"), saved).unwrap();
    let input = start(&rig, &cluster.section("kafka", "topics logs\noffset -2")).await;
    assert_eq!(rig.events.wait_for(1).await, [json!({"n": 1})]);
    stop(input).await;
}

#[tokio::test]
async fn saved_offsets_do_not_apply_to_another_cluster() {
    let rig = Rig::new();
    for (count, cluster) in [(1, Cluster::with(&[("logs", 1)])), (2, Cluster::with(&[("logs", 1)]))] {
        cluster.send_texts("logs", 0, &["{}"]);
        let input = start(&rig, &cluster.section("kafka", "topics logs\noffset -2")).await;
        rig.events.wait_for(count).await;
        stop(input).await;
    }
}

#[tokio::test]
async fn a_source_that_started_at_the_end_gets_what_came_while_it_was_stopped() {
    for (kind, more) in [("kafka", "topics logs"), ("rdkafka_group", &format!("{GROUP}\nsession_timeout 4"))] {
        let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
        let meter = rig.meter();
        cluster.send_texts("logs", 0, &[r#"{"n": 0}"#]);
        let input = start(&rig, &cluster.section(kind, more)).await;
        until("it has its partition", || !meter.report().partitions.is_empty()).await;
        stop(input).await;
        cluster.send_texts("logs", 0, &[r#"{"n": 1}"#]);
        let _input = start(&rig, &cluster.section(kind, more)).await;
        assert_eq!(rig.events.wait_for(1).await, [json!({"n": 1})], "{kind}");
    }
}

#[tokio::test]
async fn a_group_whose_offset_has_expired_reads_all_that_is_left() {
    let (cluster, rig) = (Cluster::with(&[("logs", 1)]), Rig::new());
    let section = |more| cluster.section("rdkafka_group", &format!("{GROUP}\nsession_timeout 4\n{more}"));
    cluster.send_texts("logs", 0, &[r#"{"n": 0}"#]);
    let input = start(&rig, &section("start_from_beginning true")).await;
    rig.events.wait_for(1).await;
    stop(input).await;
    // The mock keeps 5 MiB of a partition.
    let large = json!({"pad": "x".repeat(900_000)}).to_string();
    (0..8).for_each(|_| cluster.send_texts("logs", 0, &[&large]));
    cluster.send_texts("logs", 0, &[r#"{"n": 1}"#]);
    let _input = start(&rig, &section("")).await;
    until("the last message has come", || rig.events.records().contains(&json!({"n": 1}))).await;
    let large_count = rig.events.records().iter().filter(|record| record["pad"].is_string()).count();
    assert!((1..8).contains(&large_count), "{large_count}");
}

#[test]
fn a_source_without_its_group_or_topics_is_refused() {
    for (body, cause) in [
        ("kafka_group\ntopics a", "`consumer_group` is required"),
        ("kafka_group\nconsumer_group g\ntopics ,", "names no topic"),
        ("kafka_group\nconsumer_group g\ntopics /,a", "is not a valid topic"),
        ("kafka", "needs `topics`"),
        ("kafka\ntopics a\noffset_zookeeper z", "not supported"),
    ] {
        let refusal = Rig::new().refusal::<Box<dyn Input>>(&format!("@type {body}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_run_takes_one_trip_to_a_remote_parser_and_waits_for_its_restart() {
    let cluster = Cluster::with(&[("logs", 1)]);
    let rig = Rig::with_remote();
    cluster.send_texts("logs", 0, &[vec!["a\n"; 100], vec!["bad", "Restart"]].concat());
    let _input = start(&rig, &cluster.section("kafka", &format!("topics logs\noffset -2\n{REMOTE_PARSE}"))).await;
    rig.events.wait_for(101).await;
    cluster.send_texts("logs", 0, &["b"]);
    let records = rig.events.wait_for(102).await;
    let (trips, texts): (Vec<_>, Vec<_>) = messages(&records).iter().map(|text| text.split_once(' ').unwrap()).unzip();
    assert_eq!(texts, [vec!["a"; 100], vec!["Restart", "b"]].concat());
    // The client decides how many messages arrive together.
    assert!(trips[101].parse::<usize>().unwrap() < 50);
    assert_eq!(messages(&rig.rejects.records()), ["bad"]);
}

#[tokio::test]
async fn messages_are_read_again_if_the_parser_is_unavailable() {
    let cluster = Cluster::with(&[("logs", 1)]);
    let rig = Rig::with_remote();
    cluster.send_texts("logs", 0, &["a", "b"]);
    let params = "topics logs\noffset -2\n<parse>\n@type remote\nfailing_trip 1\n</parse>";
    let _input = start(&rig, &cluster.section("kafka", params)).await;
    let records = rig.events.wait_for(2).await;
    assert_eq!(Vec::from_iter(messages(&records).iter().map(|text| text.split_once(' ').unwrap().1)), ["a", "b"]);
    assert_eq!(rig.rejects.records().len(), 0);
}
