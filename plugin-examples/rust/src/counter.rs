//! An input. It shows receipts, backpressure and stored state.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tailfwd::config::{Error, Seconds};
use tailfwd::event::{Batch, Entries, EventTime, Guarantee, Outcome, Receipt, Tag};
use tailfwd::plugin::{Emitter, Input, Plugin, Setup, StartError, StoredState, async_trait};
use tokio::task::JoinSet;

/// Counts, and after a restart goes on after the last number that was buffered.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The events' tag.
    tag: String,
    /// The time between two numbers.
    #[serde(default = "a_second")]
    interval: Seconds,
}

fn a_second() -> Seconds {
    Seconds::new(1)
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "counter";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, Error> {
        let (emitter, state) = (setup.emitter()?, setup.stored_state("count"));
        let counter = Counter { tag: self.tag.into(), interval: self.interval.0, emitter, state };
        Ok(Box::new(Running { counter, task: JoinSet::new() }))
    }
}

#[derive(Clone)]
struct Counter {
    tag: Tag,
    interval: Duration,
    emitter: Emitter,
    state: StoredState,
}

#[derive(Serialize)]
struct Count {
    count: u64,
}

impl Counter {
    async fn run(self, mut count: u64) {
        loop {
            let mut entries = Entries::default();
            entries.add(EventTime::now(), &Count { count }).expect("a struct is a record");
            // `Durable` would wait for each number's delivery, which suits a source that keeps several claims at once.
            let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
            let mut pressure = self.emitter.emit(Batch::new(self.tag.clone(), entries, receipt));
            if claim.wait().await == Outcome::Settled && self.state.save(&(count + 1).to_be_bytes()).is_ok() {
                count += 1;
            }
            pressure.wait().await;
            tokio::time::sleep(self.interval).await;
        }
    }
}

struct Running {
    counter: Counter,
    task: JoinSet<()>,
}

#[async_trait]
impl Input for Running {
    async fn start(&mut self) -> Result<(), StartError> {
        let saved = self.counter.state.load().map_err(|error| StartError::cannot("read the count", error))?;
        let count = saved.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
        self.task.spawn(self.counter.clone().run(count));
        Ok(())
    }

    async fn stop(&mut self) {
        self.task.shutdown().await;
    }
}
