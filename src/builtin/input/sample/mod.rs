//! The `sample` input, which generates events at a steady rate.

mod count;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;

use self::count::StoredCount;
use super::{storage, task};
use crate::config::{self, SectionReader};
use crate::event::{Batch, Entries, EventTime, Guarantee, Raw, Receipt, Record, Tag, Text, Value, encode, json};
use crate::plugin::{Emitter, Flat, Input, Plugin, Setup};
use crate::resources::CpuPool;

const TICKS_PER_SECOND: u64 = 10;
const BATCH_BYTES: usize = 256 << 10;

/// Generates events, for testing a configuration. It pauses while a buffer is full.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The tag of the events.
    tag: String,
    /// The record as a JSON object, or an array of them that are used in turn.
    #[serde(default = "sample", alias = "dummy")]
    sample: String,
    /// How many times per second `size` events are generated.
    #[serde(default = "one")]
    rate: u32,
    /// How many events are generated at a time.
    #[serde(default = "one")]
    size: u32,
    /// A field that counts the events, from 0.
    auto_increment_key: Option<String>,
    /// Saves the count of `auto_increment_key`, so that it continues after a restart.
    storage: Option<storage::Params>,
    /// Has no effect.
    #[serde(rename = "suspend")]
    _suspend: Option<bool>,
    /// Has no effect.
    #[serde(rename = "reuse_record")]
    _reuse_record: Option<bool>,
}

fn sample() -> String {
    r#"{"message":"sample"}"#.into()
}

fn one() -> u32 {
    1
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "sample";
    const FLAT: &'static [Flat] = &[];
    const ALIASES: &'static [&'static str] = &["dummy"];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let storage = self.storage.map(|params| StoredCount::new(params, setup)).transpose()?.flatten();
        let mut generator = Generator {
            tag: self.tag.into(),
            records: records(setup.section(), &self.sample)?,
            next_record: 0,
            rate: self.rate.into(),
            size: self.size.max(1).into(),
            storage: storage.filter(|_| self.auto_increment_key.is_some()).map(Arc::new),
            count_key: self.auto_increment_key.as_deref().map(encode::encoded_str),
            count: 0,
            emitter: setup.emitter()?,
            cpu: setup.environment().resources.cpu.clone(),
        };
        Ok(task::input(|shutdown| {
            generator.count = generator.storage.as_ref().map_or(Ok(0), |storage| storage.load())?;
            Ok(async move {
                tokio::select! {
                    () = generator.run() => {}
                    () = shutdown.wait() => {}
                }
                generator.save().await;
            })
        }))
    }
}

/// Returns the encoded records. There is at least one.
fn records(section: SectionReader<'_>, sample: &str) -> Result<Vec<Vec<u8>>, config::Error> {
    let key = if section.has("dummy") { "dummy" } else { "sample" };
    let invalid = || section.error_at(key, format!("`{key}` must be a JSON object, or an array of one or more"));
    let mut encoded = Vec::new();
    json::read(Text::from(sample), &mut encoded).map_err(|_| invalid())?;
    let records = match Raw::new(&encoded).value() {
        Value::Array(items) => items.iter().collect(),
        _ => vec![Raw::new(&encoded)],
    };
    if records.is_empty() || !records.iter().all(|record| matches!(record.value(), Value::Map(_))) {
        return Err(invalid());
    }
    Ok(records.iter().map(|record| record.bytes().into()).collect())
}

struct Generator {
    tag: Tag,
    records: Vec<Vec<u8>>,
    next_record: usize,
    rate: u64,
    size: u64,
    count_key: Option<Vec<u8>>,
    /// The next event's number.
    count: i64,
    storage: Option<Arc<StoredCount>>,
    emitter: Emitter,
    cpu: Arc<CpuPool>,
}

impl Generator {
    /// Never returns. May be cancelled.
    async fn run(&mut self) {
        let cpu = self.cpu.clone();
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / TICKS_PER_SECOND as u32);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for tick in (0..TICKS_PER_SECOND).cycle() {
            ticks.tick().await;
            let due_before = |tick: u64| (self.rate * tick).div_ceil(TICKS_PER_SECOND);
            let mut due = (due_before(tick + 1) - due_before(tick)) * self.size;
            while due > 0 {
                let emit = || {
                    let entries = self.make(due);
                    due -= entries.count() as u64;
                    let (receipt, _) = Receipt::issue(Guarantee::Buffered);
                    self.emitter.emit(Batch { tag: self.tag.clone(), entries, receipt })
                };
                cpu.run(emit).await.wait().await;
                tokio::task::yield_now().await;
            }
            if tick == 0 {
                self.save().await;
            }
        }
    }

    fn make(&mut self, max_count: u64) -> Entries {
        let now = EventTime::now();
        let mut entries = Entries::default();
        let mut number = Vec::new();
        while (entries.count() as u64) < max_count && entries.bytes().len() < BATCH_BYTES {
            number.clear();
            encode::int(&mut number, self.count);
            let counted = self.count_key.iter().map(|key| (Raw::new(key), Raw::new(&number)));
            entries.push(now, |out| Record::new(&self.records[self.next_record]).write_with(counted, out));
            self.next_record = (self.next_record + 1) % self.records.len();
            self.count = self.count.saturating_add(1);
        }
        entries
    }

    async fn save(&self) {
        if let Some(storage) = &self.storage {
            Arc::clone(storage).save(self.count).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::Rig;

    async fn start(rig: &Rig, parameters: &str) -> Box<dyn Input> {
        let mut input: Box<dyn Input> = rig.build(&format!("@type sample\ntag t\n{parameters}")).unwrap();
        input.start().await.unwrap();
        input
    }

    #[tokio::test(start_paused = true)]
    async fn each_second_has_rate_times_size_events_unless_the_buffer_is_full() {
        for (parameters, is_full, expected) in [("", false, 2), ("rate 17\nsize 3", false, 102), ("rate 10", true, 1)] {
            let rig = Rig::new();
            rig.events.set_full(is_full);
            let mut input = start(&rig, parameters).await;
            tokio::time::sleep(Duration::from_millis(1950)).await;
            input.stop().await;
            assert_eq!(rig.events.records(), vec![json!({"message": "sample"}); expected], "{parameters}");
        }
    }

    #[tokio::test]
    async fn the_count_goes_on_from_fluentds_storage_file_and_over_a_restart() {
        let rig = Rig::new();
        let stored = r#"{"increment_value":0,"dummy_index":0,"auto_increment_value":41}"#;
        std::fs::write(rig.folder.path().join("count.json"), stored).unwrap();
        for _ in 0..2 {
            let before = rig.events.records().len();
            let mut input =
                start(&rig, "auto_increment_key n\nsize 2\n<storage>\npath {DIR}/count.json\n</storage>").await;
            rig.events.wait_for(before + 2).await;
            input.stop().await;
        }
        let records = rig.events.records();
        assert!(records.iter().zip(42..).all(|(record, number)| record["n"] == number), "{records:?}");
    }

    #[test]
    fn a_sample_that_is_no_record_is_refused() {
        for sample in ["[]", "[{},1]", "text"] {
            let refusal = Rig::new().refusal::<Box<dyn Input>>(&format!("@type dummy\ntag t\ndummy {sample}"));
            assert!(refusal.contains("`dummy` must be a JSON object"), "{refusal}");
        }
    }
}
