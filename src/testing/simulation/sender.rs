//! A buffer and its `forward` output, with plain calls instead of their tasks. The host has one, and so has a relay.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::machine::Machine;
use super::pick;
use crate::builtin::output::forward::Acks;
use crate::config::{self, Section};
use crate::disk::Modes;
use crate::event::{Claim, Guarantee, Outcome, Receipt};
use crate::pipeline::buffer::{
    Attempt, BufferMemory, ChunkStore, Chunks, DeadLetterFolder, Intake, Layout, Settings, Target,
};
use crate::plugin::{Chunk, Environment, Profile, Purpose, StoredState, WriteError};

/// How often a write looks for the relay's answer.
const ANSWER_POLL: Duration = Duration::from_millis(50);

/// Where a sender's chunks go.
#[derive(Clone, Copy)]
pub enum Peer<'a> {
    Server,
    /// `None` while it is down.
    Relay(Option<&'a Sender>),
}

pub struct Sender {
    pub chunks: Arc<Chunks>,
    acks: Acks,
    writes: Vec<Write>,
}

struct Write {
    /// When the peer gets the chunk, or is next asked for its answer.
    due: Instant,
    attempt: Attempt,
    chunk: Chunk,
    answer: Option<Claim>,
}

impl Sender {
    /// `None` if the disk keeps it from starting.
    pub fn start(
        settings: Settings,
        (store, undeliverable): (ChunkStore, Arc<DeadLetterFolder>),
        former: &[Layout],
        acks: StoredState,
        machine: &Machine<'_>,
    ) -> Option<Self> {
        let chunks = Arc::new(Chunks::new(
            "out".into(),
            settings.into(),
            Default::default(),
            BufferMemory::with_default_budget(),
            false,
            (store, undeliverable),
            Box::new(|_, _| ()),
        ));
        chunks.recover(former, machine.clock.for_buffer()).ok()?;
        let acks = Acks::new(None, acks);
        acks.load();
        Some(Self { chunks, acks, writes: Vec::new() })
    }

    /// An agent on the same disk whose `forward` input feeds a buffer with no `@type`.
    pub fn relay(machine: &Machine<'_>) -> Option<Self> {
        let (disk, modes) = (Arc::new(machine.disk.clone()), Modes::default());
        let output: Section =
            config::parse("<buffer tag>\nflush_interval 5\nretry_max_interval 4\n</buffer>", "relay").unwrap();
        let settings = Settings::read(&output, &Profile::default(), modes).unwrap();
        let store = ChunkStore { disk: disk.clone(), layout: Layout::in_folder("/relay/spill".into()), modes };
        let undeliverable = Arc::new(DeadLetterFolder::new(disk.clone(), "/relay/aside".into(), modes, 1 << 30));
        let environment = Environment {
            disk,
            modes,
            private_modes: modes,
            state_folder: "/relay".into(),
            purpose: Purpose::Run,
            resources: Default::default(),
        };
        let acks = StoredState::new(&environment, environment.state_path("out", "acks"));
        Self::start(settings, (store, undeliverable), &[], acks, machine)
    }

    pub fn turn(&mut self, peer: Peer<'_>, machine: &mut Machine<'_>) {
        self.write(peer, machine);
        if self.next_save(machine).is_some_and(|due| due <= machine.now()) {
            self.chunks.sync_disk(machine.now());
        }
    }

    fn next_save(&self, machine: &Machine<'_>) -> Option<Instant> {
        let now = machine.now();
        Some(
            self.chunks
                .change(now, |ledger| ledger.next_disk_work(now))?
                .max(machine.clock.epoch.0 + machine.saves_from),
        )
    }

    /// The uptime of its next turn.
    pub fn due(&self, machine: &Machine<'_>) -> Option<Duration> {
        let times = [self.next_save(machine), self.chunks.change(machine.now(), |ledger| ledger.next_write())];
        let times = times.into_iter().flatten().chain(self.writes.iter().map(|write| write.due));
        times.min().map(|due| due.saturating_duration_since(machine.clock.epoch.0))
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.totals().bytes == 0
    }

    /// Begins and ends the writes that are due.
    pub fn write(&mut self, peer: Peer<'_>, machine: &mut Machine<'_>) {
        let (chunks, now) = (&self.chunks, machine.now());
        let end = |attempt: &Attempt, result| chunks.change(now, |ledger| ledger.end_write(attempt, result, now));
        while let Some(attempt) = chunks.change(now, |ledger| ledger.begin_write(now)) {
            let due = now + Duration::from_millis(pick(&mut machine.rng, &[0, 0, 20, 700]));
            match chunks.view_in_memory(&attempt).map_or_else(|| chunks.open(&attempt, now), Ok) {
                Ok(chunk) if chunk.length() > 0 => self.writes.push(Write { due, attempt, chunk, answer: None }),
                other => end(&attempt, other.map(drop)),
            }
        }
        self.writes.retain_mut(|Write { due, attempt, chunk, answer }| {
            let result = match (&attempt.target, peer) {
                _ if *due > now => return true,
                (Target::DeadLetters(reason), _) => {
                    chunks.store_dead_letter(attempt, chunk, reason).inspect_err(|_| {
                        let lines = machine.peek(chunk);
                        machine.model.lock().note_lost_ack(&lines);
                    })
                }
                (_, Peer::Server) => machine.send(chunk, &self.acks),
                (_, Peer::Relay(None)) => Err(WriteError::Unreachable("the relay is down".into())),
                (_, Peer::Relay(Some(relay))) => {
                    match answer.get_or_insert_with(|| relay.receive(chunk, machine)).outcome() {
                        Some(Outcome::Settled) => Ok(()),
                        Some(Outcome::Failed) => Err(WriteError::Failed("no ack".into())),
                        None => {
                            *due = now + ANSWER_POLL;
                            return true;
                        }
                    }
                }
            };
            end(attempt, result);
            false
        });
    }

    /// As the `forward` input, which sends its ack once the claim is settled.
    fn receive(&self, chunk: &Chunk, machine: &Machine<'_>) -> Claim {
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        if let Ok(batches) = chunk.entries().collect::<Result<Vec<_>, _>>() {
            let tag = chunk.key.tag.clone().unwrap();
            let prepare = |entries| Intake::default().prepare(&tag, entries, &self.chunks.settings).pieces;
            _ = self.chunks.append(
                batches.into_iter().flat_map(prepare).collect(),
                receipt,
                machine.clock.for_buffer(),
            );
        }
        claim
    }
}
