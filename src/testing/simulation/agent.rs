//! One tail source that feeds one buffer, with plain calls instead of their threads and tasks.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::machine::{Clock, Machine};
use super::model::Model;
use super::sender::{Peer, Sender};
use crate::builtin::input::tail::{self, Descriptors, Tailer};
use crate::config::{self, SectionReader};
use crate::event::{Batch, Guarantee};
use crate::metrics::Meter;
use crate::pipeline::buffer::{Chunks, Intake, Layout, Settings, Storage, Style, Wait};
use crate::pipeline::parts::{Identities, OutputRecord, SectionNames, StateFolder, Takeover, output_keys, source_keys};
use crate::pipeline::system::System;
use crate::plugin::{
    Chunking, Description, Emitter, Environment, Gate, Handover, Host, Pressure, Profile, Purpose, Registry, Setup,
    Sink, StoredState,
};

pub struct Agent {
    tailer: Tailer,
    pub sender: Sender,
    takeover: Takeover,
    handover: Handover,
}

impl Agent {
    /// Starts the parts in the same order as the pipeline does. `None` if a disk fault prevents the start.
    pub fn start(machine: &mut Machine<'_>, handover: Handover) -> Option<Self> {
        let root = config::parse(&machine.configuration.text(), "simulation.conf").unwrap();
        let [.., source, output] = &root.children[..] else { unreachable!() };
        let disk = Arc::new(machine.disk.clone());
        let state = StateFolder::locate(
            &root,
            &System::of(root.untracked()).unwrap(),
            "/etc/conf".as_ref(),
            disk,
            Purpose::Run,
        );
        let takeover = Takeover::new(state, &handover);
        let (state, environment) = (&takeover.state, &takeover.state.environment);

        let names = SectionNames::take(output, "@ROOT", &HashSet::new(), &mut Default::default()).unwrap();
        let settings = Settings::read(output, &Profile::default(), environment.modes).unwrap();
        let mut layouts = state.spill_layouts(&names.identity);
        let path = PathBuf::from(machine.configuration.buffer_path());
        let own = match settings.storage {
            Storage::Memory => layouts[0].clone(),
            Storage::File => Layout::of_path(&path, ".log", Style::WithMeta, &*environment.disk),
            Storage::FileSingle => Layout::of_path(&path, ".log", Style::Single, &*environment.disk),
        };
        layouts.push(own.clone());
        let acks = StoredState::new(environment, environment.state_path(&names.identity, "acks"));
        let mut sources = Identities::new(Vec::new(), vec![source_keys(source)], &takeover.earlier_sections());
        let identity = sources.next("source");
        let of_source = ["pos", "pos_path"].map(|name| environment.state_path(&identity, name));
        takeover.plugin_files.lock().extend(of_source.into_iter().chain([acks.path().into()]));

        let record = OutputRecord { identity: names.identity.clone(), keys: output_keys(output, &names), layouts };
        let plan = takeover.begin(std::slice::from_ref(&record), &sources.records, &handover);
        machine.is_manifest_saved = plan.is_ok() && !takeover.save();
        let plan = plan.ok()?;
        let former = [plan.former[0].clone(), record.layouts].concat();
        let sender = Sender::start(settings, (state.store(&own), state.undeliverable.clone()), &former, acks, machine)?;

        let gate = Arc::new(BufferGate { chunks: sender.chunks.clone(), clock: machine.clock.clone() });
        let host = SimulatedHost {
            registry: machine.registry,
            environment,
            identity,
            description: Mutex::default(),
            handover: &handover,
            route: Arc::new(BufferSink { model: machine.model.clone(), gate }),
            rejects: Arc::new(RejectSink(machine.model.clone())),
        };
        let setup = Setup::new(source.untracked(), &host);
        let params: tail::Params = setup.section().parse().unwrap();
        let patterns = params.patterns(setup.section()).unwrap();
        let mut tailer = params.tailer(&setup, patterns, setup.parser(None).unwrap(), Descriptors::new(100)).unwrap();
        tailer.start(machine.clock.for_tail(), None).ok()?;
        takeover.finish(&plan);
        handover.finish();
        Some(Self { tailer, sender, takeover, handover })
    }

    /// Does the work that is due, and returns the uptime at which more work is due.
    pub fn turn(&mut self, peer: Peer<'_>, machine: &mut Machine<'_>) -> Duration {
        self.sender.turn(peer, machine);
        let next_step = self.tailer.step(machine.clock.for_tail());
        self.sender.due(machine).map_or(next_step, |due| due.min(next_step))
    }

    /// Shuts the parts down in the same order as the pipeline does. Returns the handover for a reload.
    pub fn stop(mut self, peer: Peer<'_>, machine: &mut Machine<'_>) -> Handover {
        let chunks = self.sender.chunks.clone();
        self.tailer.stop(machine.clock.for_tail());
        if chunks.settings.flush_at_shutdown {
            let now = machine.now();
            chunks.change(now, |ledger| ledger.flush(now));
            self.drain(peer, machine);
        }
        chunks.change(machine.now(), |ledger| ledger.halt());
        self.drain(peer, machine);
        chunks.close(machine.now());
        machine.is_manifest_saved = !self.takeover.save();
        self.tailer.close();
        self.handover.successor()
    }

    fn drain(&mut self, peer: Peer<'_>, machine: &mut Machine<'_>) {
        for _ in 0..40 {
            if self.sender.chunks.change(machine.now(), |ledger| ledger.is_drained()) {
                break;
            }
            self.sender.write(peer, machine);
            machine.disk.advance(Duration::from_millis(100));
        }
    }
}

struct BufferSink {
    model: Arc<Mutex<Model>>,
    gate: Arc<BufferGate>,
}

impl Sink for BufferSink {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        let (mut model, BufferGate { chunks, clock }) = (self.model.lock(), &*self.gate);
        let lines = model.identify(&tag, &entries);
        model.note_read(&lines);
        if model.fails(&lines) {
            return;
        }
        let pieces = Intake::default().prepare(&tag, entries, &chunks.settings).pieces;
        if chunks.append(pieces, receipt, clock.for_buffer()).next().is_some() {
            pressure.add(self.gate.clone());
        }
    }
}

struct BufferGate {
    chunks: Arc<Chunks>,
    clock: Clock,
}

impl Gate for BufferGate {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        self.chunks.poll_room(Wait::ForOutput(Guarantee::Durable), waker, self.clock.for_buffer().instant)
    }

    fn is_full(&self) -> bool {
        self.chunks.change(self.clock.for_buffer().instant, |ledger| ledger.is_full())
    }
}

/// Receives the dead letters of batches that failed three times.
struct RejectSink(Arc<Mutex<Model>>);

impl Sink for RejectSink {
    fn take(&self, batch: Batch, _: &mut Pressure) {
        let mut model = self.0.lock();
        let lines = model.identify(&batch.tag, &batch.entries);
        model.note_read(&lines);
        model.note_arrival(&lines);
        batch.receipt.settle();
    }
}

struct SimulatedHost<'a> {
    registry: &'a Registry,
    environment: &'a Environment,
    identity: String,
    description: Mutex<Description>,
    route: Emitter,
    rejects: Emitter,
    handover: &'a Handover,
}

impl Host for SimulatedHost<'_> {
    fn add_service(&self, _: Arc<dyn crate::plugin::Service>) {
        unreachable!("no plugin of the simulation has a service")
    }

    fn registry(&self) -> &Registry {
        self.registry
    }

    fn environment(&self) -> &Environment {
        self.environment
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn meter(&self) -> Arc<Meter> {
        Meter::agent().clone()
    }

    fn description(&self) -> &Mutex<Description> {
        &self.description
    }

    fn router(&self, _: Option<&str>) -> Option<Emitter> {
        Some(self.route.clone())
    }

    fn rejects(&self) -> Emitter {
        self.rejects.clone()
    }

    fn has_error_label(&self) -> bool {
        false
    }

    fn dead_letters(&self, _: &'static str) -> Emitter {
        self.rejects()
    }

    fn handover(&self) -> &Handover {
        self.handover
    }

    fn output(&self, _: SectionReader<'_>) -> Result<Emitter, config::Error> {
        unreachable!("tail owns no output")
    }

    fn chunking(&self, _: SectionReader<'_>, _: &Profile) -> Result<Chunking, config::Error> {
        unreachable!("tail has no buffer")
    }
}
