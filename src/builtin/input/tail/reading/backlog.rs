//! Works off a backlog on several cores. The source's thread reads the blocks, and any thread parses and sends them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::block::{BLOCK_SIZE, Block};
use super::origin::Origin;
use crate::builtin::input::tail::framing::{Framer, PartialRecord};
use crate::event::Claim;
use crate::plugin::{DeadLetters, Emitter, Parsed, Pressure};
use crate::resources::{CpuPool, Forks, JobQueue};

/// A smaller block is not part of a backlog. A larger one has a long line, and several at once would take much memory.
const BLOCK_SIZES: Range<usize> = BLOCK_SIZE / 4..2 * BLOCK_SIZE;
/// The microseconds for a full block at which other cores are used. Less work is not worth moving, and with more, the
/// queued blocks would hold up a shutdown.
const BLOCK_COSTS: Range<u64> = 250..1_000_000;
/// Several cores take a tenth more CPU than one, which is not worth it if one handles four million events a second.
const MIN_EVENT_NANOS: u128 = 250;

pub struct Backlog {
    jobs: JobQueue,
    shared: Arc<SharedBacklog>,
    /// The read buffers that jobs have or that are spare.
    buffers: usize,
}

struct SharedBacklog {
    emitter: Emitter,
    dead_letters: DeadLetters,
    /// `None` if lines must be parsed in their order.
    framers: Option<Forks<Framer>>,
    spare_buffers: Mutex<Vec<Vec<u8>>>,
    /// What the jobs have met.
    backpressure: Mutex<Vec<(Arc<Origin>, Pressure)>>,
    /// A moving average of the microseconds that it takes to parse and send a full block.
    block_cost: AtomicU64,
}

impl Backlog {
    pub fn new(framer: &Framer, emitter: Emitter, dead_letters: DeadLetters, cpu: Arc<CpuPool>) -> Self {
        let shared = SharedBacklog {
            emitter,
            dead_letters,
            framers: framer.fork().map(|fork| Forks::new(fork, Framer::fork)),
            spare_buffers: Mutex::default(),
            backpressure: Mutex::default(),
            block_cost: AtomicU64::new(0),
        };
        Self { jobs: JobQueue::new(cpu), shared: Arc::new(shared), buffers: 0 }
    }

    /// Whether a block should be queued instead of being sent at once. `has_more` tells whether its file continues.
    pub fn wants(&self, block: &Block, has_more: bool) -> bool {
        let length = block.range.len();
        let fits =
            if self.jobs.is_active() { length < BLOCK_SIZES.end } else { has_more && BLOCK_SIZES.contains(&length) };
        fits && self.jobs.workers() > 1 && BLOCK_COSTS.contains(&self.shared.block_cost.load(Relaxed))
    }

    pub fn can_parse(&self) -> bool {
        self.shared.framers.is_some()
    }

    /// Must be called for each block that was sent at once.
    pub fn note_sent(&mut self, block: &Block, events: usize, begun: Instant) {
        self.shared.note_cost(block.range.len(), events, begun.elapsed());
        if block.range.len() < BLOCK_SIZES.start && std::mem::take(&mut self.buffers) > 0 {
            self.shared.spare_buffers.lock().clear();
        }
    }

    /// Queues a block to be parsed into `out` and sent. Takes the `buffer` that has its lines, and leaves another.
    pub fn parse_and_send(
        &mut self,
        origin: &Arc<Origin>,
        block: Block,
        buffer: &mut Vec<u8>,
        out: impl FnOnce() -> Parsed + Send + 'static,
    ) -> Claim {
        let spare = self.shared.spare_buffers.lock().pop();
        self.buffers += usize::from(spare.is_none());
        let buffer = std::mem::replace(buffer, spare.unwrap_or_default());
        self.queue(origin, block.range.len(), move |shared, origin| {
            let mut out = out();
            let lines = block.lines(&buffer, &origin.path);
            for framers in shared.framers.iter() {
                framers.with(|framer| framer.parse_lines(lines, &mut PartialRecord::default(), &mut out));
            }
            if buffer.len() < BLOCK_SIZES.end {
                shared.spare_buffers.lock().push(buffer);
            }
            out
        })
    }

    /// Queues the events of a block to be sent.
    pub fn send(&mut self, origin: &Arc<Origin>, block: &Block, parsed: Parsed) -> Claim {
        self.queue(origin, block.range.len(), |_, _| parsed)
    }

    fn queue(
        &mut self,
        origin: &Arc<Origin>,
        length: usize,
        parse: impl FnOnce(&SharedBacklog, &Origin) -> Parsed + Send + 'static,
    ) -> Claim {
        let (receipt, claim) = origin.issue_receipt();
        let entry = origin.sequence.add();
        let origin = origin.clone();
        let shared = self.shared.clone();
        self.jobs.push(move || {
            let begun = Instant::now();
            let mut pressure = Pressure::default();
            pressure.route.place = Some(entry.place());
            let parsed = parse(&shared, &origin);
            let events = parsed.entries.count();
            origin.send(parsed, (&shared.emitter, &shared.dead_letters), receipt, &mut pressure);
            shared.note_cost(length, events, begun.elapsed());
            if !pressure.is_empty() {
                shared.backpressure.lock().push((origin, pressure));
            }
        });
        claim
    }

    /// Returns once every queued block has been sent.
    pub fn finish(&mut self) {
        self.jobs.finish();
    }

    pub fn take_backpressure(&self) -> Vec<(Arc<Origin>, Pressure)> {
        std::mem::take(&mut self.shared.backpressure.lock())
    }

    pub fn memory(&self) -> usize {
        self.buffers * BLOCK_SIZE
    }
}

impl SharedBacklog {
    fn note_cost(&self, length: usize, events: usize, time: Duration) {
        if BLOCK_SIZES.contains(&length) {
            let is_quick = time.as_nanos() < events as u128 * MIN_EVENT_NANOS;
            let cost = if is_quick { 0 } else { time.as_micros() as u64 * BLOCK_SIZE as u64 / length as u64 };
            let before = self.block_cost.load(Relaxed);
            // A block that was interrupted must not count for much, but one that takes seconds must count at once.
            let counted = if cost < BLOCK_COSTS.end { cost.min(2 * before + BLOCK_COSTS.start) } else { 4 * cost };
            self.block_cost.store((3 * before + counted) / 4, Relaxed);
        }
    }
}
