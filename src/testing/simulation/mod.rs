//! Runs tail, receipts, a buffer, acks and a relay on a simulated disk and clock, and checks them against a model.
//!
//! A seed picks a configuration and a run of writes, late writes, rotations, logs that come and go, outages, lost acks,
//! servers that hang or send no acks, failed batches, I/O errors, full disks, edits, reloads, shutdowns, kills and power
//! cuts. The last two can come between any two changes to the disk. `model` says what must hold at the end.
//!
//! `SIMULATION_SEEDS=17` runs one seed and prints its actions, and `SIMULATION_SEEDS=0..100000` runs many.
//!
//! The simulation leaves out losses that no reader can prevent: a log that is deleted unread, a write between the copy
//! and the truncation of copytruncate, and a power cut that undoes what a log's writer wrote. The agent's threads take
//! turns here, so races between them are not tested. There are no sockets: `machine` gives the answers that a
//! connection would.

mod agent;
mod configuration;
mod logs;
mod machine;
mod model;
mod sender;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::agent::Agent;
use self::configuration::{EDITS, Edit};
use self::logs::{LOGS, Logs, ROTATIONS, Rotation};
use self::machine::{Destination, Machine};
use self::sender::{Peer, Sender};
use crate::disk::SimulatedDisk;
use crate::plugin::{Handover, Registry};

const USUAL_SEEDS: Range<u64> = 0..200;
/// Seeds that found faults too rare for the usual seeds to find.
const RARE_SEEDS: [u64; 18] =
    [265, 514, 800, 1465, 2011, 4633, 6032, 7060, 7258, 10043, 15738, 31787, 37194, 39856, 41456, 47484, 65529, 95766];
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
    /// Writes to a rotated file, however long after its rotation.
    WriteLate {
        log: usize,
    },
    ReplaceByLongerCopy {
        log: usize,
    },
    /// Moves in a log that was written elsewhere a while ago.
    MoveIn {
        log: usize,
    },
    /// Removes a log. This is chosen only once all its lines have arrived.
    Remove {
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
    RepairDisk,
    Stop,
    Start,
    /// Edits the configuration, and reloads it if the agent is running.
    Edit(Edit),
    Reload,
    KillRelay,
    Crash {
        after_changes: u32,
    },
}

struct Simulation<'a> {
    rng: Rng,
    machine: Machine<'a>,
    logs: Logs,
    agent: Option<Agent>,
    has_relay: bool,
    relay: Option<Sender>,
    /// Each kind of fault is left out of some runs, so that it cannot excuse or hide the effects of another.
    has_crashes: bool,
    has_bad_disk: bool,
    has_failing_batches: bool,
    has_edits: bool,
    is_crash_due: bool,
    has_faults_now: bool,
    is_full_now: bool,
    is_traced: bool,
}

impl<'a> Simulation<'a> {
    fn new(seed: u64, registry: &'a Registry, is_traced: bool) -> Self {
        // Chunk ids and the waits between retries come from the thread's generator.
        fastrand::seed(!seed);
        let (mut rng, disk) = (Rng::with_seed(seed), SimulatedDisk::default());
        let logs = Logs::new(disk.clone(), rng.bool());
        let machine = Machine::new(disk, registry, rng.fork());
        if is_traced {
            println!("{}\nthe server sends acks: {}", machine.configuration.text(), machine.server_sends_acks);
        }
        if !machine.configuration.read_from_head {
            logs.append(LOGS[0].path, &format!("{}\n", model::EARLIER_LINE));
        }
        let has_relay = rng.u8(..5) == 0;
        machine.model.lock().allows_duplicates = has_relay;
        Self {
            machine,
            logs,
            agent: None,
            has_relay,
            relay: None,
            has_crashes: rng.u8(..3) > 0,
            has_bad_disk: rng.bool(),
            has_failing_batches: rng.u8(..4) == 0,
            has_edits: rng.bool(),
            is_crash_due: false,
            has_faults_now: false,
            is_full_now: false,
            is_traced,
            rng,
        }
    }

    fn is_disk_healthy(&self) -> bool {
        !self.has_faults_now && !self.is_full_now
    }

    fn choose(&mut self) -> Action {
        let (rng, log) = (&mut self.rng.fork(), self.rng.usize(..LOGS.len()));
        let exists = self.logs.exists(LOGS[log].path);
        match rng.u8(..50) {
            0..15 if self.agent.is_none() => Action::Start,
            0..10 => Action::Wait(Duration::from_millis(pick(rng, &[100, 600, 600, 1100, 1100, 2500, 7000]))),
            10 if rng.u8(..16) == 0 => Action::Wait(125 * SECOND),
            11 | 12 => Action::WriteInTwoParts { log },
            13..16 if exists => Action::Rotate { log, how: pick(rng, &ROTATIONS) },
            16..19 => Action::SetDestination(Destination::pick(rng)),
            19 => Action::DelaySaving(3 * SECOND),
            20 => Action::Stop,
            21 if self.has_failing_batches => Action::FailBatches(rng.u32(1..5)),
            22 if self.has_bad_disk => Action::SetFaults(pick(rng, &[0.02, 0.2])),
            23 if self.has_bad_disk => Action::FillDisk { room: rng.u64(..2000) },
            24 | 25 if self.has_bad_disk => Action::RepairDisk,
            26..29 if self.has_crashes => Action::Crash { after_changes: rng.u32(..20) },
            29 | 30 => Action::WriteLate { log },
            31 if exists => Action::ReplaceByLongerCopy { log },
            31 | 32 if !exists => Action::MoveIn { log },
            32 | 33 if self.machine.model.lock().has_all_of(log) => Action::Remove { log },
            34 | 35 if self.has_edits && self.machine.is_manifest_saved => match pick(rng, &EDITS) {
                // The name of the old pos file is known only where it could be saved.
                Edit::PosFile
                    if self.has_bad_disk && (self.agent.is_none() || !self.is_disk_healthy() || self.is_crash_due) =>
                {
                    Action::Reload
                }
                edit => Action::Edit(edit),
            },
            36 => Action::Reload,
            37 if self.has_relay => Action::KillRelay,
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
            Action::WriteLate { log } => {
                if let Some(path) = self.rng.choice(self.logs.still_open(log)) {
                    let line = self.new_line(log);
                    self.logs.append(&path, &line);
                }
            }
            Action::ReplaceByLongerCopy { log } => {
                let line = self.new_line(log);
                self.logs.replace_by_longer_copy(LOGS[log].path, &line);
            }
            Action::MoveIn { log } => {
                let line = self.new_line(log);
                self.logs.append("/elsewhere/log", &line);
                self.wait(2 * SECOND);
                self.logs.rename("/elsewhere/log", LOGS[log].path);
            }
            Action::Remove { log } => self.logs.remove(log),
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
            Action::RepairDisk => {
                disk.set_faults(0, 0.0);
                disk.set_capacity(None);
                self.has_faults_now = false;
                self.is_full_now = false;
            }
            Action::Stop => drop(self.stop()),
            Action::Start => self.start(Handover::default()),
            Action::Edit(edit) => {
                let handover = self.stop();
                self.machine.configuration.edit(edit, &mut self.rng);
                self.trace(format_args!("{}", self.machine.configuration.text()));
                handover.into_iter().for_each(|handover| self.start(handover));
            }
            Action::Reload => self.stop().into_iter().for_each(|handover| self.start(handover)),
            Action::KillRelay => self.relay = None,
            Action::Crash { after_changes } => {
                disk.set_fuse(Some(after_changes));
                self.is_crash_due = true;
            }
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
            _ => {
                self.logs.rename(path, &rotated);
                self.logs.note_renamed(log);
            }
        }
        if self.rng.u8(..4) == 0 {
            self.wait(SECOND);
        }
        self.logs.empty(path);
        match how {
            Rotation::Rename | Rotation::CopyTruncate => {}
            Rotation::RenameCompress | Rotation::CopyTruncateCompress => self.logs.compress(&rotated, true),
            Rotation::RenameCompressPrevious => self.logs.compress_previous(log, true),
            Rotation::Kubelet => self.logs.compress_previous(log, false),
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
            if self.has_relay && self.relay.is_none() {
                self.relay = Sender::relay(&self.machine);
            }
            self.relay.iter_mut().for_each(|relay| relay.turn(Peer::Server, &mut self.machine));
            let peer = if self.has_relay { Peer::Relay(self.relay.as_ref()) } else { Peer::Server };
            let due = self.agent.as_mut().map_or(end, |agent| agent.turn(peer, &mut self.machine));
            let due =
                self.relay.as_ref().and_then(|relay| relay.due(&self.machine)).map_or(due, |other| other.min(due));
            self.crash_if_due();
            let pause = due.min(end).saturating_sub(self.machine.uptime());
            turns_at_once = if pause.is_zero() { turns_at_once + 1 } else { 0 };
            assert!(turns_at_once < 10_000, "the agent spins");
            self.machine.disk.advance(pause);
        }
    }

    fn start(&mut self, handover: Handover) {
        self.agent = Agent::start(&mut self.machine, handover);
        // What is written from now on has a later time than the start.
        self.machine.disk.advance(Duration::from_millis(1));
        if self.has_faults_now && self.has_edits {
            // A chunk may have become a dead letter, and not have been deleted.
            self.machine.model.lock().note_crash();
        }
    }

    /// `None` if no agent was running.
    fn stop(&mut self) -> Option<Handover> {
        let peer = if self.has_relay { Peer::Relay(self.relay.as_ref()) } else { Peer::Server };
        let handover = self.agent.take()?.stop(peer, &mut self.machine);
        if !self.is_disk_healthy() {
            self.machine.model.lock().note_crash();
        } else if !self.machine.disk.has_blown_fuse() {
            self.machine.model.lock().note_clean_stop();
        }
        Some(handover)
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
        self.is_crash_due = false;
        if is_power_cut {
            self.relay = None;
            self.machine.model.lock().allows_earlier_line |= self.is_full_now;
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
        self.machine.configuration.aside_limit = 1 << 30;
        // A chunk that could not be read at one start waits for the next.
        let repairs = [Action::RepairDisk, Action::FailBatches(0), Action::SetDestination(Destination::Up)];
        let restarts = [Action::KillRelay, Action::Stop, Action::Start];
        repairs.into_iter().chain(restarts).for_each(|action| self.act(action));
        for _ in 0..40 {
            self.wait(7 * SECOND);
            let is_idle = self.agent.as_ref().expect("the agent does not start").sender.is_empty()
                && self.relay.as_ref().is_none_or(Sender::is_empty);
            if is_idle && self.machine.model.lock().is_all_read() {
                break;
            }
        }
        self.act(Action::Stop);
        self.machine.receive_dead_letters();
        self.machine.model.lock().check();
    }
}

/// Prints the agent's own log between the actions.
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
fn no_line_is_lost_or_garbled_and_only_a_failure_duplicates_one() {
    let (seeds, registry) = (seeds(), crate::builtin::registry());
    let is_traced = seeds.len() == 1;
    let log = tracing_subscriber::registry().with(PrintedLog);
    let _log = is_traced.then(|| tracing::subscriber::set_default(log));
    let fails = |&seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| Simulation::new(seed, &registry, is_traced).run()));
        outcome.inspect_err(|_| eprintln!("to see its actions, run with SIMULATION_SEEDS={seed}")).is_err()
    };
    let failed: Vec<u64> = seeds.into_iter().filter(fails).take(10).collect();
    assert!(failed.is_empty(), "the first seeds that fail are {failed:?}");
}
