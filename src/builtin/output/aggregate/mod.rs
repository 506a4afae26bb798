//! The `aggregate` output.

mod sketch;
#[cfg(test)]
mod tests;
mod window;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Seconds};
use crate::event::{Accessor, Batch, Block, Entries, EventTime, Guarantee, Number, Receipt, Tag, decode, encode};
use crate::metrics::warn_throttled;
use crate::plugin::{
    Checkpoint, Clock, Destination, Emitter, Flat, Plugin, Pressure, Purpose, SNAPSHOT_EXTENSION, Service, Setup, Sink,
    Snapshot, Tags,
};
use crate::resources::{MemoryShare, blocking};
use window::{Plan, Stat, Window};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// The start of the stored state: the header of a msgpack array of two, and the version.
const STATE_HEADER: [u8; 2] = [0x92, 1];

/// Counts events by group and, after each interval, emits one summary for each group. The events themselves are
/// discarded. With `@label`, the summaries are routed to that label. See `docs/routing.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The tag of the summaries.
    tag: String,
    /// The length of a window. Windows are aligned to the wall clock, and events are counted by arrival time.
    #[serde(default = "default_interval")]
    interval: Seconds,
    /// The fields whose values define a group: names, or paths such as `$.request.host`.
    #[serde(default)]
    group_by: Vec<Accessor>,
    /// The numeric fields for which the `stats` are computed.
    #[serde(default)]
    fields: Vec<Accessor>,
    /// Any of `sum`, `min`, `max`, `mean` and percentiles such as `p99` or `p99.9`.
    #[serde(default = "default_stats")]
    stats: Vec<String>,
    /// The maximum number of groups in a window. Further groups are merged into one overflow group.
    #[serde(default = "default_max_groups")]
    max_groups: usize,
}

fn default_interval() -> Seconds {
    Seconds::new(60)
}

fn default_stats() -> Vec<String> {
    ["sum", "min", "max", "mean"].map(String::from).into()
}

fn default_max_groups() -> usize {
    10_000
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "aggregate";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        for (key, is_wrong, rule) in [
            ("tag", self.tag.is_empty() || self.tag.contains("${"), "must be a tag, without placeholders"),
            ("interval", self.interval.0 < SHORTEST_INTERVAL, "must be at least 0.01s"),
            ("max_groups", self.max_groups == 0, "must be at least 1"),
        ] {
            if is_wrong {
                return Err(section.error_at(key, format!("`{key}` {rule}")));
            }
        }
        let aggregate = Arc::new(Aggregate {
            tag: self.tag.as_str().into(),
            interval: self.interval.0,
            clock: setup.clock(),
            pending: Arc::new(Pending {
                plan: self.plan(section)?,
                window: Mutex::default(),
                restored: Mutex::default(),
            }),
            checkpoint: Checkpoint::new(setup.stored_state(SNAPSHOT_EXTENSION)),
            saves_window: setup.environment().purpose == Purpose::Run,
            backpressure: Mutex::default(),
            memory: Mutex::new(setup.memory_account().share()),
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
        });
        setup.describe(|plugin| plugin.tags = Some(Tags::Exactly(self.tag)));
        setup.add_service(aggregate.clone());
        Ok(Destination::Direct(aggregate))
    }
}

impl Params {
    fn plan(&self, section: config::SectionReader<'_>) -> Result<Plan, config::Error> {
        // Every summary has a `count`, so listing it is allowed and has no effect.
        let names = self.stats.iter().map(|name| name.to_ascii_lowercase()).filter(|name| name != "count");
        let stats = names.map(|name| match stat_named(&name) {
            Some(stat) => Ok((stat, name)),
            None => Err(section
                .error_at("stats", format!("unknown statistic `{name}`; use sum, min, max, mean, or p0 to p100"))),
        });
        let stats: Vec<_> = stats.collect::<Result<_, _>>()?;
        if self.fields.is_empty() && !stats.is_empty() && section.has("stats") {
            return Err(section.error_at("stats", "`stats` requires `fields`"));
        }
        let named = |field: &Accessor| {
            (field.clone(), stats.iter().map(|(stat, name)| (*stat, format!("{}_{name}", field.dotted()))).collect())
        };
        let plan = Plan {
            group_by: self.group_by.iter().map(|field| (field.clone(), field.dotted())).collect(),
            fields: self.fields.iter().map(named).collect(),
            has_percentiles: stats.iter().any(|(stat, _)| matches!(stat, Stat::Percentile(_))),
            max_groups: self.max_groups,
        };
        let stat_names = plan.fields.iter().flat_map(|(_, stats)| stats.iter().map(|(_, name)| name));
        let mut taken = HashSet::from(["count", "overflow"]);
        if let Some(name) =
            plan.group_by.iter().map(|(_, name)| name).chain(stat_names).find(|name| !taken.insert(name))
        {
            return Err(section.error(format!("a summary would have two fields named `{name}`")));
        }
        Ok(plan)
    }
}

fn stat_named(name: &str) -> Option<Stat> {
    match name {
        "sum" => Some(Stat::Sum),
        "min" => Some(Stat::Min),
        "max" => Some(Stat::Max),
        "mean" => Some(Stat::Mean),
        _ => {
            let percent = Number::parse(name.strip_prefix('p')?.as_bytes())?.to_f64();
            (0.0..=100.0).contains(&percent).then_some(Stat::Percentile(percent))
        }
    }
}

struct Aggregate {
    tag: Tag,
    interval: Duration,
    clock: Clock,
    pending: Arc<Pending>,
    checkpoint: Arc<Checkpoint>,
    /// Whether the open window is kept in the state folder.
    saves_window: bool,
    /// The backpressure that the summaries have met, which is passed on to the sources.
    backpressure: Mutex<Pressure>,
    /// Counts the open window, and is set while that is locked.
    memory: Mutex<MemoryShare>,
    emitter: Emitter,
    rejects: Emitter,
}

/// The state that the checkpoint saves.
struct Pending {
    plan: Plan,
    window: Mutex<Window>,
    /// The summaries of the window that a crash interrupted, until they are emitted. Lock this after `window`.
    restored: Mutex<Entries>,
}

/// Format version 1: the msgpack array `[1, [ENTRY, …]]` with one entry per summary, or no bytes if there are none.
impl Snapshot for Pending {
    fn snapshot(&self, _: bool) -> Result<Vec<u8>, String> {
        let window = self.window.lock();
        let open = window.summarize(&self.plan, EventTime::now());
        let restored = self.restored.lock();
        let mut bytes = Vec::new();
        if !open.is_empty() || !restored.is_empty() {
            bytes.extend(STATE_HEADER);
            encode::array_header(&mut bytes, restored.count() + open.count());
            bytes.extend_from_slice(restored.bytes());
            bytes.extend_from_slice(open.bytes());
        }
        Ok(bytes)
    }
}

fn stored_summaries(bytes: &[u8]) -> Option<Entries> {
    let list = bytes.strip_prefix(&STATE_HEADER)?;
    let entries = &list[decode::head(list).ok()?.size..];
    let valid = decode::valid_prefix(entries);
    valid.flaw.is_none().then(|| Entries::from_valid(Block::copy_of(entries), valid.count))
}

impl Sink for Aggregate {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        // The output's own summaries are recognized by the pointer of their tag's `Arc`.
        if Arc::ptr_eq(&batch.tag, &self.tag) {
            return self.rejects.reject(batch, "the summaries of an `aggregate` are routed back to it", pressure);
        }
        let mut window = self.pending.window.lock();
        batch.entries.iter().for_each(|event| window.add(event.record, &self.pending.plan));
        self.memory.lock().set(window.bytes);
        window.cannot_replay |= batch.receipt.guarantee() == Guarantee::Buffered;
        self.checkpoint.hold(batch.receipt, true);
        let mut backpressure = self.backpressure.lock();
        if backpressure.keep_only_full() {
            pressure.absorb(&mut backpressure.clone());
        }
    }
}

impl Aggregate {
    /// Emits the restored summaries, and the open window's too if `ends_window`. Returns whether there were any.
    fn emit(&self, ends_window: bool) -> bool {
        let mut open = self.pending.window.lock();
        let mut entries = std::mem::take(&mut *self.pending.restored.lock());
        let (window, mut receipts) =
            if ends_window { (std::mem::take(&mut *open), self.checkpoint.take_all()) } else { Default::default() };
        self.memory.lock().set(open.bytes);
        let guarantee = if window.cannot_replay { Guarantee::Buffered } else { Guarantee::Durable };
        if window.is_empty() && entries.is_empty() {
            receipts.into_iter().for_each(Receipt::settle);
            return false;
        }
        receipts.push(self.checkpoint.release(guarantee));
        drop(open);
        if let Some(count) = window.overflow_count() {
            let tag = &*self.tag;
            let max_groups = self.pending.plan.max_groups;
            warn_throttled!(tag, count = count; tag, max_groups, "`max_groups` is reached, so further groups are merged into the overflow group");
        }
        window.summarize(&self.pending.plan, self.clock.now()).iter().for_each(|summary| entries.push_event(summary));
        // Waiting for a full buffer would lengthen the next window, so the backpressure goes to the sources instead.
        let receipt = Receipt::join_as(guarantee, receipts);
        let mut pressure = self.emitter.emit(Batch { tag: self.tag.clone(), entries, receipt });
        self.backpressure.lock().absorb(&mut pressure);
        true
    }
}

#[async_trait]
impl Service for Aggregate {
    async fn start(&self) {
        if self.saves_window {
            let summaries = self.checkpoint.resume(self.pending.clone(), stored_summaries);
            *self.pending.restored.lock() = summaries.unwrap_or_default();
        }
    }

    async fn run(&self) {
        blocking(|| self.emit(false));
        loop {
            tokio::time::sleep(time_left(self.interval, SystemTime::now())).await;
            blocking(|| self.emit(true));
        }
    }

    async fn emit_held(&self) -> bool {
        blocking(|| self.emit(true))
    }

    async fn close(&self) {
        self.checkpoint.close(self.pending.clone()).await;
    }
}

/// The time until the wall clock reaches the next multiple of `interval`. A timer that fires slightly early must not
/// cause an extra window, so a multiple that is very near is skipped.
fn time_left(interval: Duration, now: SystemTime) -> Duration {
    let into = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() % interval.as_nanos();
    let left = interval - Duration::from_nanos_u128(into);
    if left < interval / 1000 { left + interval } else { left }
}
