//! One tail source that feeds one buffer, with plain calls in the place of their threads and tasks.

use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use parking_lot::Mutex;

use super::model::Model;
use super::pick;
use crate::buffer::{self, Aside, Attempt, Chunks, Intake, Layout, Settings, Storage, Store, Style, Target};
use crate::config::{self, Section};
use crate::disk::{Modes, SimulatedDisk};
use crate::event::{Batch, Guarantee};
use crate::input::tail::{self, Descriptors, Tailer};
use crate::plugin::{
    Chunk, Chunking, Emitter, Environment, Gate, Host, Pressure, Profile, Registry, Setup, Sink, WriteError,
};

const ASIDE: &str = "/aside";

#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Up,
    Down,
    LosesAcks,
    Rejects,
}

impl Destination {
    pub fn pick(rng: &mut Rng) -> Self {
        pick(rng, &[Self::Up, Self::Up, Self::Up, Self::Down, Self::Down, Self::LosesAcks, Self::Rejects])
    }
}

/// All that outlives the agent.
pub struct Machine<'a> {
    pub disk: SimulatedDisk,
    pub model: Arc<Mutex<Model>>,
    pub configuration: String,
    pub destination: Destination,
    /// The uptime before which no chunk is saved or deleted.
    pub saves_from: Duration,
    clock: Clock,
    registry: &'a Registry,
    root: Section,
    aside_limit: u64,
    rng: Rng,
}

#[derive(Clone)]
struct Clock {
    disk: SimulatedDisk,
    epoch: (Instant, SystemTime),
}

impl Clock {
    fn for_tail(&self) -> tail::Now {
        let wall = self.disk.now();
        tail::Now { uptime: wall.duration_since(self.epoch.1).unwrap(), wall }
    }

    fn for_buffer(&self) -> buffer::Now {
        let tail::Now { uptime, wall } = self.for_tail();
        buffer::Now { instant: self.epoch.0 + uptime, wall }
    }
}

fn random_configuration(rng: &mut Rng) -> String {
    let source = [
        "path /log/*.log\npos_file /state/pos\ntag *\nread_from_head true\n<parse>\n@type none\n</parse>",
        pick(rng, &["", "", "", "open_on_every_update true"]),
        pick(rng, &["", "", "follow_inodes true"]),
    ];
    let buffer = [
        pick(rng, &["@type memory", "@type file", "@type file", "@type file_single"]),
        pick(rng, &["", "", "", "compress gzip"]),
        pick(rng, &["chunk_limit_size 500", "chunk_limit_size 4k", "chunk_limit_records 3"]),
        pick(rng, &["", "", "total_limit_size 2k"]),
        pick(rng, &["flush_mode immediate", "flush_interval 1", "flush_interval 5", "flush_interval 5"]),
        pick(rng, &["", "flush_thread_count 3"]),
        pick(rng, &["", "", "flush_at_shutdown true", "flush_at_shutdown false"]),
        pick(rng, &["retry_max_interval 4", "retry_max_times 2"]),
    ];
    format!(
        "<source>\n{}\n</source>\n<match>\n<buffer tag>\n{}\n</buffer>\n</match>",
        source.join("\n"),
        buffer.join("\n")
    )
}

impl<'a> Machine<'a> {
    pub fn new(disk: SimulatedDisk, registry: &'a Registry, model: Arc<Mutex<Model>>, mut rng: Rng) -> Self {
        let configuration = random_configuration(&mut rng);
        Self {
            clock: Clock { disk: disk.clone(), epoch: (Instant::now(), disk.now()) },
            root: config::parse(&configuration, "simulation.conf").unwrap(),
            aside_limit: pick(&mut rng, &[2000, 1 << 30, 1 << 30]),
            destination: Destination::Up,
            saves_from: Duration::ZERO,
            disk,
            model,
            configuration,
            registry,
            rng,
        }
    }

    pub fn uptime(&self) -> Duration {
        self.clock.for_tail().uptime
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

    fn send(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let receive = || {
            let lines = self.lines_in(chunk).map_err(|error| WriteError::Failed(error.to_string()))?;
            self.model.lock().note_arrival(&lines);
            Ok(lines)
        };
        match self.destination {
            Destination::Up => receive().map(drop),
            Destination::Down => Err(WriteError::Unreachable("down".into())),
            Destination::Rejects => Err(WriteError::Rejected("rejected".into())),
            Destination::LosesAcks => {
                let lines = receive()?;
                self.model.lock().note_lost_ack(&lines);
                Err(WriteError::Failed("no ack".into()))
            }
        }
    }

    /// The lines of a chunk, read without the disk's faults.
    fn peek(&self, chunk: &Chunk) -> Vec<usize> {
        self.disk.without_faults(|| self.lines_in(chunk)).unwrap()
    }

    /// What is set aside counts only if it is still on the disk at the end.
    pub fn receive_what_is_set_aside(&self) {
        let (disk, layout) = (Arc::new(self.disk.clone()), Layout::in_folder(ASIDE.into()));
        let store = Store { disk, layout, modes: Modes::default() };
        for found in store.recover(&Chunking::default(), false).unwrap() {
            let lines = self.peek(&store.view(&found).unwrap());
            self.model.lock().note_arrival(&lines);
        }
    }
}

pub struct Agent {
    tailer: Tailer,
    chunks: Arc<Chunks>,
    /// Each with the time at which it ends.
    writes: Vec<(Instant, Attempt, Chunk)>,
}

impl Agent {
    /// `None` if the disk keeps it from starting.
    pub fn start(machine: &Machine<'_>) -> Option<Self> {
        let (disk, modes, clock) = (Arc::new(machine.disk.clone()), Modes::default(), &machine.clock);
        let settings = Settings::read(&machine.root.children[1], &Profile::default(), modes).unwrap();
        let style = if settings.storage == Storage::FileSingle { Style::Single } else { Style::WithMeta };
        let store =
            Store { layout: Layout::of_path("/buffer".as_ref(), ".log", style, &*disk), disk: disk.clone(), modes };
        let aside = Arc::new(Aside::new(disk.clone(), ASIDE.into(), modes, machine.aside_limit));
        let chunks = Arc::new(Chunks::new("out".into(), settings.into(), false, (store, aside), Box::new(|_, _| ())));
        chunks.recover(&[], clock.for_buffer()).ok()?;

        let room = Arc::new(Room { chunks: chunks.clone(), clock: clock.clone() });
        let host = Wiring {
            registry: machine.registry,
            environment: Environment {
                disk,
                modes,
                state_folder: "/state".into(),
                purpose: crate::plugin::Purpose::Run,
            },
            route: Arc::new(Route { model: machine.model.clone(), room }),
            rejects: Arc::new(Rejects(machine.model.clone())),
        };
        let setup = Setup { section: &machine.root.children[0], host: &host };
        let params: tail::Params = setup.section.parse().unwrap();
        let mut tailer = params.tailer(&setup, setup.parser(None).unwrap(), Descriptors::new(100)).unwrap();
        tailer.start(clock.for_tail(), None).ok()?;
        Some(Self { tailer, chunks, writes: Vec::new() })
    }

    pub fn is_buffer_empty(&self) -> bool {
        self.chunks.totals().bytes == 0
    }

    /// Does what is due, and returns the uptime at which more is.
    pub fn turn(&mut self, machine: &mut Machine<'_>) -> Duration {
        let (now, epoch) = (machine.clock.for_buffer().instant, machine.clock.epoch.0);
        self.write(machine);
        let saves_from = epoch + machine.saves_from;
        let next_save =
            |chunks: &Chunks| Some(chunks.change(now, |ledger| ledger.next_disk_work(now))?.max(saves_from));
        if next_save(&self.chunks).is_some_and(|due| due <= now) {
            self.chunks.keep(now);
        }
        let next_step = self.tailer.step(machine.clock.for_tail());
        let others = [next_save(&self.chunks), self.chunks.change(now, |ledger| ledger.next_write())];
        let others = others.into_iter().flatten().chain(self.writes.iter().map(|(end, ..)| *end));
        others.map(|due| due.saturating_duration_since(epoch)).fold(next_step, Duration::min)
    }

    /// Begins and ends the writes that are due.
    fn write(&mut self, machine: &mut Machine<'_>) {
        let (chunks, now) = (&self.chunks, machine.clock.for_buffer().instant);
        let end = |attempt: &Attempt, result| chunks.change(now, |ledger| ledger.end_write(attempt, result, now));
        while let Some(attempt) = chunks.change(now, |ledger| ledger.begin_write(now)) {
            let takes = Duration::from_millis(pick(&mut machine.rng, &[0, 0, 20, 700]));
            match chunks.view_in_memory(&attempt).map_or_else(|| chunks.open(&attempt, now), Ok) {
                Ok(chunk) if chunk.length() > 0 => self.writes.push((now + takes, attempt, chunk)),
                other => end(&attempt, other.map(drop)),
            }
        }
        for (_, attempt, chunk) in self.writes.extract_if(.., |(end, ..)| *end <= now) {
            let result = match &attempt.target {
                Target::Aside(reason) => chunks.set_aside(&attempt, &chunk, reason).inspect_err(|_| {
                    let lines = machine.peek(&chunk);
                    machine.model.lock().note_lost_ack(&lines);
                }),
                Target::Primary | Target::Secondary => machine.send(&chunk),
            };
            end(&attempt, result);
        }
    }

    /// In the engine's order.
    pub fn stop(mut self, machine: &mut Machine<'_>) {
        self.tailer.stop(machine.clock.for_tail());
        if self.chunks.settings.flush_at_shutdown {
            let now = machine.clock.for_buffer().instant;
            self.chunks.change(now, |ledger| ledger.flush(now));
            self.drain(machine);
        }
        self.chunks.change(machine.clock.for_buffer().instant, |ledger| ledger.halt());
        self.drain(machine);
        self.chunks.close(machine.clock.for_buffer().instant);
        self.tailer.close();
    }

    fn drain(&mut self, machine: &mut Machine<'_>) {
        for _ in 0..40 {
            if self.chunks.change(machine.clock.for_buffer().instant, |ledger| ledger.is_drained()) {
                break;
            }
            self.write(machine);
            machine.disk.advance(Duration::from_millis(100));
        }
    }
}

struct Route {
    model: Arc<Mutex<Model>>,
    room: Arc<Room>,
}

impl Sink for Route {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        let (mut model, Room { chunks, clock }) = (self.model.lock(), &*self.room);
        let lines = model.identify(&tag, &entries);
        model.note_read(&lines);
        if model.fails(&lines) {
            return;
        }
        let pieces = Intake::default().prepare(&tag, entries, &chunks.settings).pieces;
        if chunks.append(pieces, receipt, clock.for_buffer()) {
            pressure.add(self.room.clone());
        }
    }
}

struct Room {
    chunks: Arc<Chunks>,
    clock: Clock,
}

impl Gate for Room {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        self.chunks.poll_room(Guarantee::Durable, waker, self.clock.for_buffer().instant)
    }

    fn is_full(&self) -> bool {
        self.chunks.change(self.clock.for_buffer().instant, |ledger| ledger.is_full())
    }
}

/// Keeps the lines whose batch failed three times.
struct Rejects(Arc<Mutex<Model>>);

impl Sink for Rejects {
    fn take(&self, batch: Batch, _: &mut Pressure) {
        let mut model = self.0.lock();
        let lines = model.identify(&batch.tag, &batch.entries);
        model.note_read(&lines);
        model.note_arrival(&lines);
        batch.receipt.settle();
    }
}

struct Wiring<'a> {
    registry: &'a Registry,
    environment: Environment,
    route: Emitter,
    rejects: Emitter,
}

impl Host for Wiring<'_> {
    fn add_service(&self, _: Arc<dyn crate::plugin::Service>) {
        unreachable!("no plugin of the simulation has a service")
    }

    fn warn(&self, warning: config::Error) {
        panic!("{warning}");
    }

    fn registry(&self) -> &Registry {
        self.registry
    }

    fn environment(&self) -> &Environment {
        &self.environment
    }

    fn identity(&self) -> &str {
        "simulation"
    }

    fn router(&self, _: Option<&str>) -> Option<Emitter> {
        Some(self.route.clone())
    }

    fn rejects(&self) -> Emitter {
        self.rejects.clone()
    }

    fn set_aside(&self) -> Emitter {
        self.rejects()
    }

    fn output(&self, _: &Section) -> Result<Emitter, config::Error> {
        unreachable!("tail owns no output")
    }

    fn chunking(&self, _: &Section, _: &Profile) -> Result<Chunking, config::Error> {
        unreachable!("tail has no buffer")
    }
}
