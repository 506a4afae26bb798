//! The pipeline under construction, and the view that one plugin has of it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::PluginFacts;
use super::buffer::{Buffer, BufferSection, Layout};
use super::dead_letters::{DeadLetterBuffer, FAILED_AGAIN, NO_ERROR_LABEL};
use super::identity::{self, SectionNames};
use super::manifest::Keys;
use super::metered::{MeteredService, Rejects, SentBy};
use super::outline::ERROR;
use super::router::{Gates, Router, Workers};
use super::source_only::SourceOnly;
use super::source_routes::{ShownAs, SourceRoutes};
use super::system::{Level, System};
use super::takeover::Takeover;
use super::watch::Step;
use super::watch::Watchers;
use crate::config::{Error, Param, Place, Section, SectionReader};
use crate::metrics::report::{About, Category};
use crate::metrics::{Counters, Meter};
use crate::plugin::{
    Chunking, Description, Emitter, Environment, Fallback, Gate, Handover, Host, Kind, Profile, Registry, ReplayPoint,
    Service, Setup, flat,
};
use crate::runtime::fluentd::Fluentd;

pub struct Builder {
    pub registry: Registry,
    /// `None` if the host has no Fluentd.
    pub fluentd: Option<Fluentd>,
    pub system: System,
    pub takeover: Takeover,
    pub handover: Handover,
    pub routers: HashMap<String, Arc<Router>>,
    pub dead_letters: DeadLetterBuffer,
    pub source_only: Option<Arc<SourceOnly>>,
    pub watchers: Arc<Watchers>,
    pub built: RefCell<Built>,
}

/// What the plugins have added so far.
#[derive(Default)]
pub struct Built {
    /// Each with the parameters of its section.
    pub meters: Vec<(Arc<Meter>, Vec<Param>)>,
    pub services: Vec<Arc<dyn Service>>,
    pub buffers: Vec<(Arc<Buffer>, Keys)>,
    /// By their identities.
    pub outputs: HashMap<String, Emitter>,
    /// The file buffers, each with the place of its output.
    pub buffer_layouts: HashMap<Layout, Place>,
    pub plugins: HashMap<String, PluginFacts>,
    /// The errors in the stores of the current rule.
    pub store_errors: Vec<Error>,
    claims: HashMap<String, String>,
    identities: identity::UsedNames,
}

/// The lengths of the lists in `Built` that a plugin's build adds to.
type Counts = [usize; 3];

impl Built {
    fn counts(&self) -> Counts {
        [self.meters.len(), self.services.len(), self.buffers.len()]
    }

    fn truncate(&mut self, [meters, services, buffers]: Counts) {
        self.meters.truncate(meters);
        self.services.truncate(services);
        self.buffers.truncate(buffers);
    }
}

impl Builder {
    /// `owner` and `ambiguous` are as for `SectionNames::take`.
    pub fn scope<'a>(
        &'a self,
        section: SectionReader<'_>,
        label: &'a str,
        workers: &'a Workers,
        (owner, ambiguous): (&str, &HashSet<String>),
    ) -> Result<Scope<'a>, Error> {
        let id = identity::read_id(section);
        let log_level = section.value::<Level>("@log_level")?.or(section.value("log_level")?);
        let in_use = || section.error_at("@id", format!("the @id `{}` is used twice", id.unwrap_or_default()));
        let mut built = self.built.borrow_mut();
        let names = SectionNames::take(&section, owner, ambiguous, &mut built.identities).ok_or_else(in_use)?;
        // Sources of one type differ only in their parameters. Reordering them must not swap their counters.
        let identity = if section.name == "source" && id.is_none() { &names.by_content } else { &names.identity };
        let about = About {
            id: id
                .map_or_else(|| format!("object:{:x}", XxHash3_64::oneshot(identity.as_bytes()) >> 32), str::to_owned),
            category: match section.name.as_str() {
                "source" => Category::Input,
                "filter" => Category::Filter,
                _ => Category::Output,
            },
            kind: section.type_param().map(|param| param.value.clone()).unwrap_or_default(),
            section: section.to_string(),
            place: section.place.to_string(),
            label: label.into(),
            has_own_id: id.is_some(),
            config: Vec::new(),
        };
        let counters = Counters::clone(&self.handover.share(identity, Arc::default));
        let meter = Meter::new(about, log_level.map(Level::filter), counters);
        built.meters.push((meter.clone(), section.params.clone()));
        Ok(Scope {
            builder: self,
            label,
            workers,
            names,
            ambiguous: identity::ambiguous_places(section.children.iter()),
            name: id.map_or_else(|| format!("{section} at {}", section.place), str::to_owned).into(),
            meter,
            description: Mutex::default(),
            primary: None,
            buffer_section: Cell::default(),
            source_routes: None,
            error_label_answer: Cell::new(None),
            restores_order: Cell::new(false),
            has_emitter: Cell::new(false),
            gates: RefCell::default(),
        })
    }
}

/// The pipeline as one plugin sees it.
pub struct Scope<'a> {
    pub builder: &'a Builder,
    pub label: &'a str,
    pub workers: &'a Workers,
    pub names: SectionNames,
    /// The places that several of the plugin's stores share.
    pub ambiguous: HashSet<String>,
    /// What the log calls the plugin.
    pub name: Arc<str>,
    pub meter: Arc<Meter>,
    pub description: Mutex<Description>,
    /// For a secondary output, the chunk keys of its primary.
    pub primary: Option<Chunking>,
    buffer_section: Cell<Option<BufferSection>>,
    pub source_routes: Option<Arc<SourceRoutes>>,
    /// The result of `has_error_label`, if the plugin has asked. A reload that changes it rebuilds the source.
    pub error_label_answer: Cell<Option<bool>>,
    /// As in `Rule`.
    pub restores_order: Cell<bool>,
    pub has_emitter: Cell<bool>,
    pub gates: RefCell<Gates>,
}

impl Scope<'_> {
    /// Builds the section's plugin, in Fluentd if the agent cannot. `finish` completes it, and also gets the section as
    /// the plugin saw it, with its flat parameters rewritten. If that fails for a built-in plugin, Fluentd is tried too.
    pub fn build<K: Kind, T>(
        &self,
        section: SectionReader<'_>,
        default: Option<&str>,
        finish: impl Fn(K, Section) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _entered = self.meter.enter();
        let finish = |(plugin, rewritten)| {
            let facts = PluginFacts { description: self.description.lock().clone(), buffer: None };
            self.builder.built.borrow_mut().plugins.insert(section.place.to_string(), facts);
            finish(plugin, rewritten)
        };
        let earlier = self.builder.built.borrow().counts();
        section.tentatively(|| finish(self.build_natively(section, default)?)).or_else(|refusal| {
            self.roll_back(earlier);
            finish(Setup::new(section, self).fall_back(default, refusal)?)
        })
    }

    fn build_natively<K: Kind>(
        &self,
        section: SectionReader<'_>,
        default: Option<&str>,
    ) -> Result<(K, Section), Error> {
        let entry = self.registry().find::<K>(section, default)?;
        // A secondary output shares the meter of its primary.
        if self.primary.is_none() {
            self.meter.about.lock().kind.clone_from(&entry.name);
        }
        let rewritten = flat::rewrite(section, entry.flat, &entry.keys())?;
        Ok((entry.build(&Setup::new(section.reading(&rewritten), self))?, rewritten))
    }

    /// Removes what a failed build has added since `earlier`.
    fn roll_back(&self, earlier: Counts) {
        self.builder.built.borrow_mut().truncate(earlier);
        *self.description.lock() = Description::default();
        self.gates.take();
        self.buffer_section.take();
    }

    pub fn take_buffer_section(&self, output: SectionReader<'_>) -> Result<BufferSection, Error> {
        self.buffer_section.take().map_or_else(|| BufferSection::read(output), Ok)
    }

    /// The emitter that the plugin gets for `target`. Dead letters have no `step`, and are not counted as events that a
    /// source has read.
    fn emitter_to(&self, target: Emitter, step: Option<ShownAs>) -> Emitter {
        let target = Arc::new(SentBy(self.meter(), target));
        match &self.source_routes {
            Some(routes) => routes.add(target, self.meter(), step.map(|step| (self.builder.watchers.clone(), step))),
            None => target,
        }
    }

    /// `point` is where the events are replayed if they become dead letters.
    pub fn rejects_with(&self, point: Option<ReplayPoint>) -> Emitter {
        let target = match self.label_router(ERROR) {
            Some(_) if self.label == ERROR => self.builder.dead_letters.rejects(FAILED_AGAIN, point),
            Some(router) => Arc::new(Rejects(router)),
            None => self.builder.dead_letters.rejects(NO_ERROR_LABEL, point),
        };
        self.emitter_to(target, Some(|entries| Step::SourceRejected(entries)))
    }

    fn label_router(&self, label: &str) -> Option<Emitter> {
        self.builder.routers.get(label).map(|router| self.workers.mark(router.emitter()))
    }
}

impl Host for Scope<'_> {
    fn worker_numbers(&self) -> Range<u32> {
        self.workers.numbers(self.builder.system.workers.unwrap_or(1))
    }

    fn memory_limit(&self) -> usize {
        self.builder.system.memory_limit()
    }

    fn registry(&self) -> &Registry {
        &self.builder.registry
    }

    fn fallback(&self) -> Option<&dyn Fallback> {
        self.builder.fluentd.as_ref().map(|fluentd| fluentd as _)
    }

    fn add_gate(&self, gate: Arc<dyn Gate>) {
        self.gates.borrow_mut().push(gate);
    }

    fn environment(&self) -> &Environment {
        &self.builder.takeover.state.environment
    }

    fn identity(&self) -> &str {
        &self.names.identity
    }

    fn meter(&self) -> Arc<Meter> {
        self.meter.clone()
    }

    fn description(&self) -> &Mutex<Description> {
        &self.description
    }

    fn router(&self, label: Option<&str>) -> Option<Emitter> {
        let name = label.unwrap_or(self.label);
        let mut router = self.label_router(name)?;
        if let Some(source_only) = self.builder.source_only.as_ref().filter(|_| self.source_routes.is_some()) {
            router = source_only.in_front_of(router, name, self.workers);
        }
        self.has_emitter.set(self.has_emitter.get() || label != Some(ERROR));
        Some(self.emitter_to(router, Some(|entries| Step::Read(entries))))
    }

    fn rejects(&self) -> Emitter {
        self.rejects_with(None)
    }

    fn has_error_label(&self) -> bool {
        let answer = self.label != ERROR && self.builder.routers.contains_key(ERROR);
        self.error_label_answer.set(Some(answer));
        answer
    }

    fn dead_letters(&self, reason: &'static str) -> Emitter {
        let identity = self.names.identity.clone();
        let point = match self.meter.about.lock().category {
            Category::Input => Some(ReplayPoint::Source(identity)),
            Category::Output => Some(ReplayPoint::Output(identity)),
            Category::Filter | Category::Internal => None,
        };
        self.emitter_to(self.builder.dead_letters.emitter(reason, point), None)
    }

    fn handover(&self) -> &Handover {
        &self.builder.handover
    }

    fn state_path(&self, name: &str) -> PathBuf {
        let path = self.environment().state_path(self.identity(), name);
        self.builder.takeover.plugin_files.lock().push(path.clone());
        path
    }

    fn output(&self, section: SectionReader<'_>) -> Result<Emitter, Error> {
        let scope = self.builder.scope(section, self.label, self.workers, (&self.names.by_place, &self.ambiguous));
        // Returning a placeholder lets the other stores be checked too. The configuration is still refused.
        Ok(scope.and_then(|scope| scope.build_output(section)).unwrap_or_else(|error| {
            self.builder.built.borrow_mut().store_errors.push(error);
            self.rejects()
        }))
    }

    fn add_service(&self, service: Arc<dyn Service>) {
        self.builder.built.borrow_mut().services.push(Arc::new(MeteredService(self.meter(), service)));
    }

    fn claim(&self, name: &str, meaning: &str) -> Result<(), String> {
        let mut built = self.builder.built.borrow_mut();
        let first = built.claims.entry(name.into()).or_insert_with(|| meaning.into());
        if first == meaning { Ok(()) } else { Err(first.clone()) }
    }

    fn chunking(&self, section: SectionReader<'_>, profile: &Profile) -> Result<Chunking, Error> {
        if let Some(chunking) = &self.primary {
            return Ok(chunking.clone());
        }
        let buffer_section = self.take_buffer_section(section)?;
        let chunking = buffer_section.chunking(profile);
        self.buffer_section.set(Some(buffer_section));
        chunking
    }
}
