//! The output against a mock cluster.

use rdkafka::message::{Headers, Message, OwnedMessage};
use rdkafka::types::{RDKafkaApiKey::Produce, RDKafkaRespErr as Answer};
use serde_json::{Value as Json, json};

use crate::net::kafka::Properties;
use crate::plugin::{Destination, WriteError};
use crate::testing::kafka::Cluster;
use crate::testing::{NOW, Rig, TAG, chunk_of};

fn numbered(count: usize) -> Vec<Json> {
    (0..count).map(|n| json!({"n": n})).collect()
}

fn text(message: &OwnedMessage) -> &str {
    message.payload_view().unwrap().unwrap()
}

fn payloads(cluster: &Cluster, topic: &str) -> Vec<Json> {
    cluster.messages(topic).iter().map(|message| serde_json::from_str(text(message)).unwrap()).collect()
}

#[tokio::test]
async fn fields_become_the_key_the_partition_and_headers() {
    let (cluster, rig) = (Cluster::with(&[("logs", 3)]), Rig::new());
    let more = "default_topic logs\nexclude_message_key true\nexclude_partition true\nexclude_fields $.user.password\n\
                use_event_time true\nheaders {\"env\": \"prod\"}\nheaders_from_record {\"who\": \"$.user.name\"}\ncompression_codec zstd";
    let record = json!({"message_key": 7, "partition": 2, "user": {"name": "é", "password": "x"}});
    rig.writer(&cluster.section("kafka2", more)).write(&chunk_of(&[record])).await.unwrap();
    let [message] = &cluster.messages("logs")[..] else { panic!("not one message") };
    assert_eq!((text(message), message.key(), message.partition()), (r#"{"user":{"name":"é"}}"#, Some(&b"7"[..]), 2));
    assert_eq!(message.timestamp().to_millis(), Some(NOW.seconds() * 1000 + 123));
    let headers = Vec::from_iter(message.headers().unwrap().iter().map(|header| (header.key, header.value.unwrap())));
    assert_eq!(headers, [("env", &b"prod"[..]), ("who", "é".as_bytes())]);
}

#[tokio::test]
async fn a_partition_key_chooses_what_librdkafka_chooses_for_the_same_key() {
    for hash in ["crc32", "murmur2"] {
        let (cluster, rig) = (Cluster::with(&[(TAG, 7)]), Rig::new());
        let keys = (1..40).map(|length| "käy0123456789".chars().cycle().skip(length).take(length).collect::<String>());
        let records = Vec::from_iter(keys.flat_map(|key| [json!({"message_key": key}), json!({"partition_key": key})]));
        let output = rig.writer(&cluster.section("kafka2", &format!("partitioner_hash_function {hash}")));
        rig.attempt(&*output, &chunk_of(&records)).await.unwrap();
        let messages = cluster.messages(TAG);
        assert_eq!(messages.len(), records.len());
        for pair in messages.chunks(2) {
            assert_eq!(text(&pair[0]).replace("message_key", "partition_key"), text(&pair[1]), "{hash}");
            assert_eq!(pair[0].partition(), pair[1].partition(), "{hash}");
        }
    }
}

#[tokio::test]
async fn a_retry_sends_only_what_was_not_acknowledged() {
    let (cluster, rig) = (Cluster::with(&[(TAG, 1)]), Rig::new());
    let output = rig.writer(&cluster.section("kafka2", "rdkafka_message_max_num 10\nmax_send_retries 0"));
    let (fine, refusal) = (Answer::RD_KAFKA_RESP_ERR_NO_ERROR, Answer::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS);
    cluster.mock.request_errors(Produce, &[fine, refusal, fine, refusal]);
    let chunk = chunk_of(&numbered(100));
    assert!(matches!(rig.attempt(&*output, &chunk).await, Err(WriteError::Blocked(_))));
    assert!((1..100).contains(&cluster.messages(TAG).len()));
    assert!(rig.attempt(&*output, &chunk).await.is_err());
    rig.attempt(&*output, &chunk).await.unwrap();
    assert_eq!((payloads(&cluster, TAG), rig.rejects.records()), (numbered(100), vec![]));
}

#[tokio::test]
async fn what_cannot_be_sent_goes_to_error_alone_and_once() {
    let (cluster, rig) = (Cluster::with(&[(TAG, 1)]), Rig::new());
    let output = rig.writer(&cluster.section("kafka_buffered", "max_send_retries 0\nrdkafka_message_max_bytes 1m"));
    let bad = [
        json!({"x": "x".repeat(1 << 20)}),
        json!({"topic": "a b"}),
        json!({"partition": 5}),
        json!({"partition": "x"}),
    ];
    let chunk = chunk_of(&[&numbered(2), &bad[..]].concat());
    cluster.mock.request_errors(Produce, &[Answer::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
    assert!(rig.attempt(&*output, &chunk).await.is_err());
    rig.attempt(&*output, &chunk).await.unwrap();
    assert_eq!(payloads(&cluster, TAG).len(), 2);
    let rejected = rig.rejects.records();
    assert!(rejected.len() == bad.len() && bad.iter().all(|record| rejected.contains(record)));
}

#[tokio::test]
async fn a_batch_that_the_broker_finds_too_large_costs_only_what_fails_alone() {
    let (cluster, rig) = (Cluster::with(&[(TAG, 1)]), Rig::new());
    let output = rig.writer(&cluster.section("kafka2", ""));
    cluster.mock.request_errors(Produce, &[Answer::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2]);
    rig.attempt(&*output, &chunk_of(&numbered(4))).await.unwrap();
    assert_eq!([rig.rejects.records(), payloads(&cluster, TAG)], [&numbered(4)[..1], &numbered(4)[1..]]);
}

#[tokio::test]
async fn an_unknown_topic_is_retried_or_else_replaced() {
    let (cluster, rig) = (Cluster::with(&[("other", 1)]), Rig::new());
    cluster.mock.topic_error("gone", Answer::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    let output = |more| rig.writer(&cluster.section("kafka2", &format!("topic gone\ndefault_topic other\n{more}")));
    let (plain, replacing, chunk) = (output(""), output("use_default_for_unknown_topic true"), chunk_of(&numbered(2)));
    let same = chunk_of(&numbered(2));
    let (failed, replaced) = tokio::join!(rig.attempt(&*plain, &chunk), rig.attempt(&*replacing, &same));
    assert!(matches!((failed, replaced), (Err(WriteError::Blocked(_)), Ok(()))));
    assert_eq!((payloads(&cluster, "other"), rig.rejects.records()), (numbered(2), vec![]));
}

#[tokio::test]
async fn an_unknown_topic_holds_back_no_other_topic_of_its_chunk() {
    let cluster = Cluster::with(&[("logs", 1)]);
    let rig = Rig::new();
    cluster.mock.topic_error("gone", Answer::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    let more = "rdkafka_options topic.metadata.propagation.max.ms:0";
    let records = ["gone", "logs", "gone", "logs"].map(|topic| json!({"topic": topic}));
    let written = rig.attempt(&*rig.writer(&cluster.section("kafka_buffered", more)), &chunk_of(&records)).await;
    assert!(matches!(written, Err(WriteError::Blocked(_))));
    assert_eq!((cluster.messages("logs").len(), rig.rejects.records()), (2, vec![]));
}

#[tokio::test]
async fn zookeeper_beside_brokers_and_empty_values_are_accepted_under_each_name() {
    let more = "zookeeper 127.0.0.1:2181\ncompression_codec \"\"\ndefault_topic \"\"\nmax_send_limit_bytes \"\"";
    for kind in ["kafka2", "rdkafka2", "kafka_buffered", "kafka"] {
        let cluster = Cluster::with(&[(TAG, 1)]);
        Rig::new().writer(&cluster.section(kind, more)).write(&chunk_of(&numbered(2))).await.unwrap();
        assert_eq!(payloads(&cluster, TAG), numbered(2), "{kind}");
    }
}

#[tokio::test]
async fn a_broker_that_is_down_is_an_outage_and_no_obstacle_to_a_start() {
    let (cluster, rig) = (Cluster::with(&[(TAG, 1)]), Rig::new());
    cluster.mock.broker_down(1).unwrap();
    let (output, chunk) =
        (rig.writer(&cluster.section("kafka2", "discard_kafka_delivery_failed true")), chunk_of(&numbered(3)));
    output.start().await.unwrap();
    assert!(matches!(rig.attempt(&*output, &chunk).await, Err(WriteError::Unreachable(_))));
    cluster.mock.broker_up(1).unwrap();
    while rig.attempt(&*output, &chunk).await.is_err() {}
    assert_eq!(payloads(&cluster, TAG), numbered(3));
}

#[tokio::test]
async fn formats_end_as_in_the_gem() {
    let single = "<format>\n@type single_value\n</format>";
    for (kind, more, expected) in [
        ("kafka2", "<format>\n@type ltsv\n</format>", "message:hi\tn:1"),
        ("kafka2", single, "hi\n"),
        ("rdkafka2", single, "hi"),
        ("kafka2", "record_key message", "\"hi\""),
        ("kafka", "output_data_type attr:n, message", "1\thi"),
        ("kafka_buffered", "output_data_type single_value\nadd_newline false\nmessage_key n", "1"),
    ] {
        let cluster = Cluster::with(&[(TAG, 1)]);
        Rig::new()
            .writer(&cluster.section(kind, more))
            .write(&chunk_of(&[json!({"message": "hi", "n": 1})]))
            .await
            .unwrap();
        assert_eq!(text(&cluster.messages(TAG)[0]), expected, "{kind}: {more}");
    }
}

#[test]
fn what_cannot_work_is_refused_by_name_and_without_its_secret() {
    for (more, cause) in [
        ("zookeeper a:2181", "`zookeeper` is not supported"),
        ("zookeeper a:2181\nbrokers \"\"", "`zookeeper` is not supported"),
        ("username \"\"\npassword hush", "must be set together"),
        ("principal a", "`principal` is not supported"),
        ("default_topic a/b", "a topic's name"),
        ("username a\npassword hush", "without TLS"),
        ("password hush", "must be set together"),
        ("ssl_ca_cert {DIR}/none", "cannot read"),
        ("rdkafka_options {\"batch.size\": \"hush\"}", "`batch.size`"),
        ("default_topic logs-${tag}", "a topic's name"),
        ("<buffer []>\n</buffer>", "nothing names a topic"),
        ("rdkafka_options {\"sasl.pasword\": \"hush\"}", "`sasl.pasword`"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type kafka2\n{more}"));
        assert!(refusal.contains(cause) && !refusal.contains("hush"), "{refusal}");
    }
}

#[test]
fn a_property_wins_under_either_of_its_names_and_a_broken_hash_shows_no_secret() {
    let section = crate::config::parse(r#"rdkafka_options {"acks": 1}"#, "test.conf").unwrap();
    let properties =
        Properties::read(section.untracked(), "a", |properties| properties.set("request.required.acks", -1)).unwrap();
    assert_eq!((properties.0.get("request.required.acks"), properties.0.get("acks")), (Some("1"), None));
    let error = crate::config::parse(r#"rdkafka_options {"sasl.password":"hush",}"#, "test.conf").unwrap_err();
    assert!(!error.render().contains("hush"));
}

#[tokio::test]
async fn a_remote_formatter_gets_the_parts_of_the_records_in_one_trip() {
    let cluster = Cluster::with(&[("logs", 1)]);
    let rig = Rig::with_remote();
    let more = "default_topic logs\nrecord_key $.a\nexclude_fields $.a.x\n<format>\n@type remote\n</format>";
    let chunk = chunk_of(&[json!({"a": {"n": 1, "x": 0}}), json!({"a": 7}), json!({"a": {"n": 2}})]);
    rig.attempt(&*rig.writer(&cluster.section("kafka2", more)), &chunk).await.unwrap();
    assert_eq!(
        Vec::from_iter(cluster.messages("logs").iter().map(text)),
        [r#"1 test.tag {"n":1};"#, r#"1 test.tag {"n":2};"#]
    );
    assert_eq!(rig.rejects.records(), [json!({"a": 7})]);
}
