//! librdkafka's mock cluster on loopback, with clients of its own.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub mock: MockCluster<'static, DefaultProducerContext>,
    client: ClientConfig,
}

impl Cluster {
    /// One broker with these topics, each with its number of partitions.
    pub fn with(topics: &[(&str, i32)]) -> Self {
        let (mock, mut client) = (MockCluster::new(1).unwrap(), ClientConfig::new());
        topics.iter().for_each(|&(topic, partitions)| mock.create_topic(topic, partitions, 1).unwrap());
        client.set("bootstrap.servers", mock.bootstrap_servers());
        Self { mock, client }
    }

    /// The body of a plugin's section.
    pub fn section(&self, kind: &str, more: &str) -> String {
        format!("@type {kind}\nbrokers {}\n{more}", self.mock.bootstrap_servers())
    }

    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        let producer: BaseProducer = self.client.create().unwrap();
        records.into_iter().for_each(|record| producer.send(record).unwrap());
        producer.flush(TIMEOUT).unwrap();
    }

    pub fn send_texts(&self, topic: &str, partition: i32, texts: &[&str]) {
        self.send(texts.iter().map(|&text| BaseRecord::to(topic).partition(partition).payload(text)));
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        self.client.clone().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
    }

    /// All of a topic, by partition and offset.
    pub fn messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let (consumer, mut all) = (self.consumer("reader"), Vec::new());
        let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
        for partition in 0..metadata.topics()[0].partitions().len() as i32 {
            let (_, count) = consumer.fetch_watermarks(topic, partition, TIMEOUT).unwrap();
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
            consumer.assign(&list).unwrap();
            all.extend((0..count).map(|_| consumer.poll(TIMEOUT).unwrap().unwrap().detach()));
        }
        all
    }

    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        let offsets = self.consumer(group).committed_offsets(list, TIMEOUT).unwrap();
        offsets.elements()[0].offset().to_raw().filter(|&offset| offset >= 0)
    }
}
