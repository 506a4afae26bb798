//! The real binary with Kafka: on librdkafka's mock cluster and, where `tansu` and `kcat` are installed, on a real broker.

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::{Child, Command};
use std::time::Duration;

use crate::support::{Agent, Sink, example, forward, free_port, holds_within, tail, wait_until};
use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey::Produce, RDKafkaRespErr as Answer};

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

/// Sends the lines of `in.log` to the topic `logs`.
fn host(brokers: &str, more: &str) -> Agent {
    let mut agent = Agent::new(&format!(
        "{}<match app>\n@type kafka2\n@id out\nbrokers {brokers}\ndefault_topic logs\nmessage_key_key message\n{more}\n\
         <buffer>\nflush_interval 0.05\nretry_wait 0.1\nretry_max_interval 0.2\n</buffer>\n</match>\n",
        tail("format none")
    ));
    agent.write("in.log", "");
    agent.start();
    agent
}

fn consumer(brokers: &str, output: &str) -> Agent {
    let mut agent = Agent::new(&format!(
        "<source>\n@type kafka_group\n@id in\nbrokers {brokers}\nconsumer_group g\ntopics logs\nsession_timeout 6\n\
         </source>\n{output}"
    ));
    agent.start();
    agent
}

fn partitions_of(agent: &Agent) -> usize {
    agent.report("in")["partitions"].as_array().map_or(0, Vec::len)
}

/// Waits until every number below `count` has arrived, and returns how many events that took.
#[track_caller]
fn wait_for_all(sink: &Sink, count: usize) -> usize {
    let distinct =
        || BTreeSet::from_iter(sink.events().iter().map(|event| event.bytes("message").unwrap().to_vec())).len();
    let has_all = holds_within(Duration::from_secs(120), || sink.count() >= count && distinct() == count);
    assert!(has_all, "only {} of {count} arrived", distinct());
    sink.count()
}

#[test]
fn outages_errors_and_a_crash_of_the_host_lose_no_line() {
    let (cluster, sink) = (MockCluster::new(1).unwrap(), Sink::start());
    cluster.create_topic("logs", 4, 1).unwrap();
    cluster.broker_down(1).unwrap();
    let brokers = cluster.bootstrap_servers();
    let (mut host, mut consumer) = (host(&brokers, ""), consumer(&brokers, &forward("**", sink.port, "")));
    host.append("in.log", lines(0..1000));
    host.wait_for_log("cannot reach Kafka");
    host.kill();
    host.start();
    cluster.request_errors(Produce, &[Answer::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 12]);
    cluster.broker_up(1).unwrap();
    assert_eq!(wait_for_all(&sink, 1000), 1000);

    cluster.broker_down(1).unwrap();
    host.append("in.log", lines(1000..2000));
    wait_until("the consumer shows the outage", || consumer.report("in")["troubles"][0].is_string());
    cluster.broker_up(1).unwrap();
    wait_for_all(&sink, 2000);
    assert_eq!((host.stop(), consumer.stop()), (Some(0), Some(0)));
}

#[test]
fn a_rejected_event_is_counted_once() {
    let cluster = MockCluster::new(1).unwrap();
    let host = host(&cluster.bootstrap_servers(), "max_send_limit_bytes 30");
    host.append("in.log", format!("short\n{}\nshort\n", "long".repeat(9)));
    let counts =
        || ["received", "delivered", "rejected", "buffered"].map(|step| host.report("out")["events"][step].as_u64());
    wait_until("the account adds up", || counts() == [3, 2, 1, 0].map(Some));
}

/// `TAILFWD_MESSAGES=1000000` makes it the full trial.
fn share_among_three_and_kill_one(brokers: &str, is_tansu: bool) {
    let count = std::env::var("TAILFWD_MESSAGES").map_or(30_000, |count| count.parse().unwrap());
    // tansu 0.6 answers a fetch from inside a batch with the next batch, whoever asks.
    let (host, sink) = (host(brokers, if is_tansu { "rdkafka_message_max_num 1" } else { "" }), Sink::start());
    let prompt = forward("**", sink.port, "");
    // This one holds all that it has read in memory when it is killed.
    let mut victim = consumer(brokers, &prompt.replace("flush_interval 0.05", "flush_interval 1h"));
    host.append("in.log", lines(0..count / 3));
    wait_until("the first has read", || victim.report("in")["events"]["received"] != 0);
    let others = [consumer(brokers, &prompt), consumer(brokers, &prompt)];
    let all_share =
        holds_within(Duration::from_secs(60), || others.iter().chain([&victim]).all(|agent| partitions_of(agent) > 0));
    assert!(all_share);
    host.append("in.log", lines(count / 3..count));
    wait_until("the first holds events", || victim.report("out")["events"]["buffered"] != 0);
    victim.kill();
    // And it gives a dead member's partitions away only when another joins.
    if is_tansu {
        victim.configure(&String::from_utf8(victim.read("agent.conf")).unwrap().replace("1h", "0.05"));
        victim.start();
    }
    println!("{count} messages arrived as {} events", wait_for_all(&sink, count));
}

#[test]
fn a_rebalance_and_the_death_of_a_consumer_lose_no_message() {
    let cluster = MockCluster::new(3).unwrap();
    // The mock keeps only 5 MiB of each partition.
    cluster.create_topic("logs", 24, 1).unwrap();
    share_among_three_and_kill_one(&cluster.bootstrap_servers(), false);
}

#[test]
fn the_example_parses_routes_and_counts() {
    let cluster = MockCluster::new(1).unwrap();
    let [mut host, mut consumer] = ["host.conf", "consumer.conf"].map(|name| {
        let agent = example("conf/kafka", name);
        let config = String::from_utf8(agent.read(&format!("conf/kafka/{name}"))).unwrap();
        agent.configure(&config.replace("localhost:9092", &cluster.bootstrap_servers()));
        agent
    });
    cluster.create_topic("logs", 1, 1).unwrap();
    host.start();
    consumer.start();
    let lines = |agent: &Agent, name: &str| agent.read(name).iter().filter(|&&byte| byte == b'\n').count();
    wait_until("all are written", || [lines(&consumer, "out/errors.log"), lines(&consumer, "out/logs.log")] == [2, 1]);
    assert_eq!((host.stop(), consumer.stop(), lines(&consumer, "out/counts.log")), (Some(0), Some(0), 2));
}

/// A real broker on loopback, which keeps its messages in memory. Dropping it kills it.
struct Tansu {
    port: u16,
    process: Child,
}

impl Tansu {
    /// With the topic `logs`.
    fn start() -> Self {
        let (port, mut broker) = (free_port(), Command::new("tansu"));
        broker.args(["broker", "--silent", "--listener-url", &format!("tcp://127.0.0.1:{port}")]);
        let process = broker.args(["--advertised-listener-url", &format!("tcp://127.0.0.1:{port}")]).spawn();
        let server = Self { port, process: process.expect("cannot run tansu") };
        let create = ["topic", "create", "--partitions", "6", "--broker", &format!("tcp://127.0.0.1:{port}"), "logs"];
        wait_until("the topic is made", || Command::new("tansu").args(create).output().unwrap().status.success());
        server
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }
}

impl Drop for Tansu {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs tansu, and a kcat whose librdkafka is newer than 2.0"]
fn a_real_broker_and_an_independent_client_agree_in_both_directions() {
    let (broker, sink) = (Tansu::start(), Sink::start());
    let kcat = |arguments: &[&str]| {
        let output =
            Command::new("kcat").args(["-q", "-b", &broker.address(), "-t", "logs"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let host = host(&broker.address(), "headers env:prod\ncompression_codec gzip");
    host.append("in.log", lines(0..1000));
    wait_until("all are acknowledged", || host.report("out")["events"]["delivered"] == 1000);
    let seen = BTreeSet::from_iter(kcat(&["-C", "-c", "1000", "-f", "%k %h %s\n"]).lines().map(String::from));
    assert_eq!(seen, (0..1000).map(|n| format!("{n} env=prod {{\"message\":\"{n}\"}}")).collect());

    host.write("more", String::from_iter((1000..2000).map(|n| format!("{{\"message\":\"{n}\"}}\n"))));
    kcat(&["-P", "-l", host.path("more").to_str().unwrap()]);
    let mut consumer = consumer(&broker.address(), &forward("**", sink.port, ""));
    assert_eq!(wait_for_all(&sink, 2000), 2000);
    let lags =
        || Vec::from_iter(consumer.report("in")["partitions"].as_array().unwrap().iter().map(|it| it["lag"].as_u64()));
    wait_until("no partition lags", || lags() == [Some(0); 6]);
    assert_eq!(consumer.stop(), Some(0));
    consumer.start();
    host.append("in.log", lines(2000..2001));
    assert_eq!(wait_for_all(&sink, 2001), 2001);
}

#[test]
#[ignore = "needs tansu"]
fn three_consumers_share_a_real_brokers_messages_and_one_is_killed() {
    share_among_three_and_kill_one(&Tansu::start().address(), true);
}
