//! Tail, receipts and a buffer together, on a simulated disk and clock, held against a model.
//!
//! A seed picks a configuration and a run of writes, rotations, outages, lost acks, failed batches, I/O errors, full
//! disks, stops, kills and power cuts. The last two can come between any two changes to the disk. `model` says what
//! must hold at the end.
//!
//! `SIMULATION_SEEDS=17` runs one seed and prints its actions, and `SIMULATION_SEEDS=0..100000` runs many.
//!
//! What no reader could survive is left out: a log that is deleted unread, a write between the copy and the truncation
//! of copytruncate, and a power cut that takes back what a log's writer wrote. The agent's threads take turns here, so
//! races between them are not tried.

mod agent;
mod logs;
mod model;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::agent::{Agent, Destination, Machine};
use self::logs::{LOGS, Logs, ROTATIONS, Rotation};
use self::model::Model;
use crate::disk::SimulatedDisk;
use crate::plugin::Registry;

const USUAL_SEEDS: Range<u64> = 0..200;
/// Seeds that met faults too rare for the usual ones.
const RARE_SEEDS: [u64; 20] = [
    232, 671, 1507, 1880, 5701, 8260, 10_314, 10_491, 12_933, 17_808, 30_221, 30_522, 35_873, 54_070, 61_855, 62_798,
    72_591, 78_132, 89_000, 94_849,
];
const ACTIONS: usize = 50;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Action {
    Write {
        log: usize,
        lines: usize,
    },
    WriteInTwoParts {
        log: usize,
    },
    Wait(Duration),
    Rotate {
        log: usize,
        how: Rotation,
    },
    SetDestination(Destination),
    /// The thread that saves and deletes chunks gets no turn for this long.
    DelaySaving(Duration),
    /// The next batches are dropped on their way to the buffer, as by a filter that panics.
    FailBatches(u32),
    SetFaults(f64),
    FillDisk {
        room: u64,
    },
    MendDisk,
    Stop,
    Start,
    Crash {
        after_changes: u32,
    },
}

struct World<'a> {
    rng: Rng,
    machine: Machine<'a>,
    logs: Logs,
    agent: Option<Agent>,
    /// Each kind of trouble is left out of some runs, so that it cannot excuse or hide what another causes.
    has_crashes: bool,
    has_bad_disk: bool,
    has_failing_batches: bool,
    has_faults_now: bool,
    is_full_now: bool,
    is_traced: bool,
}

impl<'a> World<'a> {
    fn new(seed: u64, registry: &'a Registry, is_traced: bool) -> Self {
        // Chunk ids and the waits between retries come from the thread's generator.
        fastrand::seed(!seed);
        let (mut rng, disk) = (Rng::with_seed(seed), SimulatedDisk::default());
        let logs = Logs::new(disk.clone(), rng.bool());
        let machine = Machine::new(disk, registry, Arc::new(Mutex::new(Model::default())), rng.fork());
        if is_traced {
            println!("{}", machine.configuration);
        }
        let (has_crashes, has_bad_disk, has_failing_batches) = (rng.u8(..3) > 0, rng.bool(), rng.u8(..4) == 0);
        let (agent, has_faults_now, is_full_now) = (None, false, false);
        Self {
            rng,
            machine,
            logs,
            agent,
            has_crashes,
            has_bad_disk,
            has_failing_batches,
            has_faults_now,
            is_full_now,
            is_traced,
        }
    }

    fn choose(&mut self) -> Action {
        let (rng, log) = (&mut self.rng.fork(), self.rng.usize(..LOGS.len()));
        match rng.u8(..40) {
            0..12 if self.agent.is_none() => Action::Start,
            0..10 => Action::Wait(Duration::from_millis(pick(rng, &[100, 600, 600, 1100, 1100, 2500, 7000]))),
            10 if rng.u8(..16) == 0 => Action::Wait(125 * SECOND),
            11 | 12 => Action::WriteInTwoParts { log },
            13..16 => Action::Rotate { log, how: pick(rng, &ROTATIONS) },
            16..19 => Action::SetDestination(Destination::pick(rng)),
            19 => Action::DelaySaving(3 * SECOND),
            20 => Action::Stop,
            21 if self.has_failing_batches => Action::FailBatches(rng.u32(1..5)),
            22 if self.has_bad_disk => Action::SetFaults(pick(rng, &[0.02, 0.2])),
            23 if self.has_bad_disk => Action::FillDisk { room: rng.u64(..2000) },
            24 | 25 if self.has_bad_disk => Action::MendDisk,
            26..29 if self.has_crashes => Action::Crash { after_changes: rng.u32(..20) },
            _ => Action::Write { log, lines: rng.usize(1..5) },
        }
    }

    fn act(&mut self, action: Action) {
        self.trace(action);
        let disk = self.machine.disk.clone();
        match action {
            Action::Write { log, lines } => {
                let text: String = (0..lines).map(|_| self.new_line(log)).collect();
                self.logs.append(LOGS[log].path, &text);
            }
            Action::WriteInTwoParts { log } => {
                let line = self.new_line(log);
                let (start, end) = line.split_at(self.rng.usize(..line.len()));
                self.logs.append(LOGS[log].path, start);
                self.wait(SECOND / 2);
                self.logs.append(LOGS[log].path, end);
            }
            Action::Wait(time) => self.wait(time),
            Action::Rotate { log, how } => self.rotate(log, how),
            Action::SetDestination(destination) => self.machine.destination = destination,
            Action::DelaySaving(time) => self.machine.saves_from = self.machine.uptime() + time,
            Action::FailBatches(count) => self.machine.model.lock().batches_to_fail = count,
            Action::SetFaults(probability) => {
                disk.set_faults(self.rng.u64(..), probability);
                self.has_faults_now = true;
            }
            Action::FillDisk { room } => {
                disk.set_capacity(Some(disk.used() + room));
                self.is_full_now = true;
            }
            Action::MendDisk => {
                disk.set_faults(0, 0.0);
                disk.set_capacity(None);
                (self.has_faults_now, self.is_full_now) = (false, false);
            }
            Action::Stop => self.stop(),
            Action::Start => self.agent = Agent::start(&self.machine),
            Action::Crash { after_changes } => disk.set_fuse(Some(after_changes)),
        }
        self.crash_if_due();
    }

    fn trace(&self, what: impl std::fmt::Debug) {
        if self.is_traced {
            println!("{:9.3} {what:?}", self.machine.uptime().as_secs_f64());
        }
    }

    fn new_line(&mut self, log: usize) -> String {
        let most_padding = pick(&mut self.rng, &[10, 100, 400]);
        let line = self.machine.model.lock().write(log, self.rng.usize(..most_padding));
        self.trace(format_args!("  line {} of {} bytes", line.split(' ').next().unwrap(), line.len()));
        line
    }

    fn rotate(&mut self, log: usize, how: Rotation) {
        let (path, rotated) = (LOGS[log].path, self.logs.make_room(log));
        match how {
            Rotation::CopyTruncate | Rotation::CopyTruncateCompress => self.logs.copy(path, &rotated),
            _ => self.logs.rename(path, &rotated),
        }
        if self.rng.u8(..4) == 0 {
            self.wait(SECOND);
        }
        self.logs.empty(path);
        match how {
            Rotation::Rename | Rotation::CopyTruncate => {}
            Rotation::RenameCompress | Rotation::CopyTruncateCompress => self.logs.compress(&rotated),
            Rotation::RenameCompressPrevious => self.logs.compress_previous(log),
            Rotation::RenameUnderWriter => {
                self.wait(SECOND);
                let line = self.new_line(log);
                self.logs.append(&rotated, &line);
            }
        }
    }

    fn wait(&mut self, time: Duration) {
        let (end, mut turns_at_once) = (self.machine.uptime() + time, 0);
        while self.machine.uptime() < end {
            let due = self.agent.as_mut().map_or(end, |agent| agent.turn(&mut self.machine));
            self.crash_if_due();
            let pause = due.min(end).saturating_sub(self.machine.uptime());
            turns_at_once = if pause.is_zero() { turns_at_once + 1 } else { 0 };
            assert!(turns_at_once < 10_000, "the agent spins");
            self.machine.disk.advance(pause);
        }
    }

    fn stop(&mut self) {
        let Some(agent) = self.agent.take() else { return };
        agent.stop(&mut self.machine);
        if self.has_faults_now || self.is_full_now {
            self.machine.model.lock().note_crash();
        } else if !self.machine.disk.has_blown_fuse() {
            self.machine.model.lock().note_clean_stop();
        }
    }

    fn crash_if_due(&mut self) {
        if !self.machine.disk.has_blown_fuse() {
            return;
        }
        self.agent = None;
        self.machine.model.lock().note_crash();
        self.machine.disk.set_fuse(None);
        let is_power_cut = self.rng.u8(..4) > 0;
        self.trace(if is_power_cut { "power cut" } else { "kill" });
        if is_power_cut {
            self.machine.disk.crash(&mut self.rng);
        }
    }

    fn run(mut self) {
        self.act(Action::Start);
        for _ in 0..ACTIONS {
            let action = self.choose();
            self.act(action);
        }
        self.machine.disk.set_fuse(None);
        // A chunk that could not be read at one start waits for the next.
        let calm = [Action::MendDisk, Action::FailBatches(0), Action::SetDestination(Destination::Up), Action::Stop];
        calm.into_iter().chain([Action::Start]).for_each(|action| self.act(action));
        for _ in 0..40 {
            self.wait(7 * SECOND);
            let is_idle = self.agent.as_ref().expect("the agent does not start").is_buffer_empty();
            if is_idle && self.machine.model.lock().is_all_read() {
                break;
            }
        }
        self.act(Action::Stop);
        self.machine.receive_what_is_set_aside();
        self.machine.model.lock().check();
    }
}

/// Puts the agent's own log between the actions.
struct PrintedLog;

impl<S: tracing::Subscriber> Layer<S> for PrintedLog {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| print!("  {field}: {value:?}"));
        println!();
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn seeds() -> Vec<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return USUAL_SEEDS.chain(RARE_SEEDS).collect() };
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is a seed, or a range such as 0..1000");
    text.split_once("..").map_or_else(|| vec![number(&text)], |(start, end)| (number(start)..number(end)).collect())
}

#[test]
fn no_line_is_lost_or_garbled_and_only_a_failure_repeats_one() {
    let (seeds, registry) = (seeds(), crate::engine::builtins::registry());
    let is_traced = seeds.len() == 1;
    let log = tracing_subscriber::registry().with(PrintedLog);
    let _log = is_traced.then(|| tracing::subscriber::set_default(log));
    let fails = |&seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| World::new(seed, &registry, is_traced).run()));
        outcome.inspect_err(|_| eprintln!("to see its actions, run with SIMULATION_SEEDS={seed}")).is_err()
    };
    let failed: Vec<u64> = seeds.into_iter().filter(fails).take(10).collect();
    assert!(failed.is_empty(), "the first seeds that fail are {failed:?}");
}
