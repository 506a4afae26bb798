//! All that outlives an agent: the disk, the clock, the configuration and the server.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use parking_lot::Mutex;

use super::configuration::Configuration;
use super::model::Model;
use super::pick;
use crate::builtin::input::tail;
use crate::builtin::output::forward::{Acks, Answer, Proof, Verdict};
use crate::disk::{Modes, SimulatedDisk, folder_of};
use crate::pipeline::buffer::{self, ChunkStore, Layout};
use crate::plugin::{Chunk, Chunking, Registry, WriteError};

const SERVER: &str = "server:24224";

#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Up,
    Down,
    LosesAcks,
    Rejects,
    /// It takes connections, and stores and answers nothing.
    Hangs,
}

impl Destination {
    pub fn pick(rng: &mut Rng) -> Self {
        pick(rng, &[Self::Up, Self::Up, Self::Up, Self::Down, Self::Down, Self::LosesAcks, Self::Rejects, Self::Hangs])
    }
}

pub struct Machine<'a> {
    pub disk: SimulatedDisk,
    pub model: Arc<Mutex<Model>>,
    pub configuration: Configuration,
    pub destination: Destination,
    pub server_sends_acks: bool,
    /// The uptime before which no chunk is saved or deleted.
    pub saves_from: Duration,
    /// The last run has recorded where its chunks are. Otherwise it has warned against an edit.
    pub is_manifest_saved: bool,
    pub clock: Clock,
    pub registry: &'a Registry,
    pub rng: Rng,
}

#[derive(Clone)]
pub struct Clock {
    disk: SimulatedDisk,
    pub epoch: (Instant, SystemTime),
}

impl Clock {
    pub fn for_tail(&self) -> tail::Now {
        let wall = self.disk.now();
        tail::Now { uptime: wall.duration_since(self.epoch.1).unwrap(), wall }
    }

    pub fn for_buffer(&self) -> buffer::Now {
        let tail::Now { uptime, wall } = self.for_tail();
        buffer::Now { instant: self.epoch.0 + uptime, wall }
    }
}

impl<'a> Machine<'a> {
    pub fn new(disk: SimulatedDisk, registry: &'a Registry, mut rng: Rng) -> Self {
        Self {
            clock: Clock { disk: disk.clone(), epoch: (Instant::now(), disk.now()) },
            configuration: Configuration::random(&mut rng),
            destination: Destination::Up,
            server_sends_acks: rng.u8(..4) > 0,
            saves_from: Duration::ZERO,
            is_manifest_saved: true,
            disk,
            model: Arc::default(),
            registry,
            rng,
        }
    }

    pub fn uptime(&self) -> Duration {
        self.clock.for_tail().uptime
    }

    pub fn now(&self) -> Instant {
        self.clock.for_buffer().instant
    }

    fn lines_in(&self, chunk: &Chunk) -> io::Result<Vec<usize>> {
        let (tag, mut numbers, mut count) = (chunk.key.tag.as_deref().unwrap_or_default(), Vec::new(), 0);
        for entries in chunk.entries() {
            let entries =
                entries.inspect_err(|error| assert_eq!(error.kind(), io::ErrorKind::Other, "garbled: {error}"))?;
            numbers.extend(self.model.lock().identify(tag, &entries));
            count += entries.count();
        }
        assert_eq!(count, chunk.count, "a chunk is miscounted");
        Ok(numbers)
    }

    /// What the `forward` output makes of the server's answers, with no `require_ack_response`.
    pub fn send(&mut self, chunk: &Chunk, acks: &Acks) -> Result<(), WriteError> {
        let failed = |why: &str| WriteError::Failed(why.into());
        let now = self.now().into();
        let half_closes = matches!(acks.proof(SERVER, now), Proof::AckOrClose(_));
        let mut stored = Vec::new();
        // The second answer is to a probe. `None` is silence.
        let (answer, second) = match self.destination {
            Destination::Down => return Err(WriteError::Unreachable("down".into())),
            Destination::Rejects => return Err(WriteError::Rejected("rejected".into())),
            // The server is killed, and its successor may hang too. A server without acks is left out, since it would
            // lose the chunk unnoticed.
            Destination::Hangs if half_closes && self.server_sends_acks && self.rng.bool() => {
                (Some(Answer::LateReset), pick(&mut self.rng, &[None, Some(Answer::LateReset), Some(Answer::Ack)]))
            }
            Destination::Hangs => (None, None),
            Destination::Up | Destination::LosesAcks => {
                stored = self.lines_in(chunk).map_err(|error| failed(&error.to_string()))?;
                self.model.lock().note_arrival(&stored);
                let answer = if self.server_sends_acks { Answer::Ack } else { Answer::Closed };
                (matches!(self.destination, Destination::Up).then_some(answer), Some(answer))
            }
        };
        let silence = || io::Error::from(io::ErrorKind::TimedOut);
        let judged = answer.ok_or_else(silence).and_then(|answer| match acks.judge(SERVER, answer)? {
            Verdict::Delivered => Ok(()),
            Verdict::NeedsProbe(_) => acks.judge_probe(SERVER, second.ok_or_else(silence)?, now),
        });
        judged.map_err(|error| failed(&error.to_string())).inspect_err(|_| self.model.lock().note_lost_ack(&stored))
    }

    /// The lines of a chunk, read without the disk's faults.
    pub fn peek(&self, chunk: &Chunk) -> Vec<usize> {
        self.disk.without_faults(|| self.lines_in(chunk)).unwrap()
    }

    /// A dead letter counts only if it is still on the disk at the end.
    pub fn receive_dead_letters(&self) {
        let files = self.disk.files();
        for folder in
            BTreeSet::from_iter(files.iter().map(|file| folder_of(file)).filter(|folder| folder.ends_with("aside")))
        {
            let (disk, layout) = (Arc::new(self.disk.clone()), Layout::in_folder(folder.into()));
            let store = ChunkStore { disk, layout, modes: Modes::default() };
            for found in store.recover(&Chunking::default(), false).unwrap() {
                let lines = self.peek(&store.view(&found).unwrap());
                self.model.lock().note_arrival(&lines);
            }
        }
    }
}
