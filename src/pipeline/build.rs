//! Walks a configuration and builds its labels, sources, filters and outputs.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use twox_hash::XxHash3_64;

use super::dead_letters::{self, DeadLetterBuffer};
use super::identity::{self, Identities, Names};
use super::manifest::{Keys, OutputRecord};
use super::metered::{Metered, Rejects};
use super::outline::{ERROR, Outline, Part, ROOT};
use super::own_log::OwnLog;
use super::preview::StandIn;
use super::source::{Source, Switchboard};
use super::state_folder::StateFolder;
use super::system::{Level, System};
use super::takeover::Takeover;
use super::{Pipeline, Plans, running};
use crate::builtin::retired;
use crate::config::matcher::MessageMatcher;
use crate::config::{Error, Param, Place, Section, TagPattern};
use crate::disk::RealDisk;
use crate::metrics::report::{About, Category};
use crate::metrics::{Counters, Meter};
use crate::pipeline::buffer::{Buffer, Layout, Settings};
use crate::pipeline::router::{Action, Router, Rule, Selective, Workers};
use crate::plugin::{
    Chunking, Emitter, Environment, Handover, Host, Kind, Profile, Purpose, Registry, Selector, Service, Setup, Store,
    flat,
};

const NO_ERROR_LABEL: &str = "there is no <label @ERROR>";
const FAILED_AGAIN: &str = "it was rejected inside <label @ERROR>";

pub fn pipeline(
    root: &Section,
    config_path: &Path,
    registry: Registry,
    purpose: Purpose,
    handover: Handover,
) -> Result<Pipeline, Vec<Error>> {
    let mut errors = Vec::new();
    let outline = Outline::read(root, &mut errors);
    let builder = Builder::new(root, &outline, config_path, registry, purpose, handover)
        .map_err(|error| [vec![error], errors.clone()].concat())?;
    let mut identities = identities(&outline, &builder.takeover);
    for label in &outline.labels {
        let crowded = identity::crowded(label.rules.iter().map(|(part, _)| part.section));
        let rules = label
            .rules
            .iter()
            .map(|(part, pattern)| builder.rule(part, pattern, (label.name, &crowded), &mut identities));
        let rules = rules.filter_map(|rule| {
            errors.append(&mut builder.store_errors.borrow_mut());
            rule.map_err(|error| errors.push(error)).ok()
        });
        builder.routers[label.name].set_rules(rules.collect());
    }
    let sources = outline.sources.iter().map(|source| builder.input(source, &mut identities));
    let mut sources: Vec<_> = sources.filter_map(|input| input.map_err(|error| errors.push(error)).ok()).collect();
    errors.extend(shared_pos_files(&outline));
    if !errors.is_empty() {
        return Err(errors);
    }
    if let errors @ [_, ..] = &root.unread_protections()[..] {
        return Err(errors.into());
    }
    let is_wanted = |source: &Source| purpose != Purpose::Once || source.meter.about.lock().kind == "tail";
    sources.retain(|source| is_wanted(source) && !builder.system.without_source);

    let mut warnings = builder.warnings.take();
    warnings.extend(root.unused());
    if outline.sources.is_empty() {
        warnings.push(root.error("the configuration has no <source>, so no event will arrive"));
    }
    // Only now is it known which values are secret.
    let meters = builder.meters.take().into_iter().map(|(meter, params)| {
        meter.about.lock().config = params.iter().map(|param| (param.key.clone(), param.shown())).collect();
        meter
    });
    let meters = meters.filter(|meter| !meter.is_a(Category::Input)).collect();
    let own_log = OwnLog::route(&outline, |label| builder.routers[label].emitter());
    running::handed_over(&builder.handover);
    let dead_letters = (builder.dead_letters.buffer, vec![Some(XxHash3_64::oneshot(dead_letters::NAME.as_bytes()))]);
    let with_record = |(buffer, keys): (Arc<Buffer>, Keys)| {
        let record =
            OutputRecord { identity: buffer.settings().identity.clone(), keys, layouts: buffer.layouts().into() };
        (buffer, record)
    };
    let (buffers, output_records) = builder.buffers.take().into_iter().chain([dead_letters]).map(with_record).unzip();
    Ok(Pipeline {
        sources,
        meters,
        routers: outline.labels.iter().map(|label| builder.routers[label.name].clone()).collect(),
        services: builder.services.take(),
        buffers,
        output_records,
        section_records: identities.records,
        takeover: Arc::new(builder.takeover),
        handover: Arc::new(builder.handover),
        own_log,
        warnings,
        plans: builder.plans.take(),
    })
}

fn identities(outline: &Outline<'_>, takeover: &Takeover) -> Identities {
    let filters = outline.labels.iter().flat_map(|label| {
        let sections = label.rules.iter().map(|(part, _)| part.section).filter(|section| section.name == "filter");
        sections.map(|section| identity::filter_keys(section, label.name))
    });
    let sources = outline.sources.iter().map(|source| identity::source_keys(source.section));
    Identities::new(filters.collect(), sources.collect(), &takeover.earlier_sections())
}

fn shared_pos_files(outline: &Outline<'_>) -> Vec<Error> {
    let mut users = HashMap::new();
    let pos_files = outline.sources.iter().filter_map(|source| source.section.param("pos_file"));
    let shared = pos_files.filter_map(|param| {
        let other = users.insert(Path::new(&param.value), &param.place)?;
        Some(Error::new(&param.place, format!("the source at {other} has the same `pos_file`, and each needs its own")))
    });
    shared.collect()
}

pub struct Builder {
    registry: Registry,
    pub system: System,
    pub takeover: Takeover,
    handover: Handover,
    routers: HashMap<String, Arc<Router>>,
    dead_letters: DeadLetterBuffer,
    /// Each with the parameters of its section.
    pub meters: RefCell<Vec<(Arc<Meter>, Vec<Param>)>>,
    declared: RefCell<HashMap<String, String>>,
    identities: RefCell<identity::Taken>,
    services: RefCell<Vec<Arc<dyn Service>>>,
    pub buffers: RefCell<Vec<(Arc<Buffer>, Keys)>>,
    /// The file buffers so far, each with the place of its output.
    pub buffer_layouts: RefCell<HashMap<Layout, Place>>,
    pub warnings: RefCell<Vec<Error>>,
    pub plans: RefCell<Plans>,
    /// What is wrong with the stores of the present rule.
    store_errors: RefCell<Vec<Error>>,
}

impl Builder {
    fn new(
        root: &Section,
        outline: &Outline<'_>,
        config_path: &Path,
        registry: Registry,
        purpose: Purpose,
        handover: Handover,
    ) -> Result<Self, Error> {
        if let Some(second) = root.children_named("system").nth(1) {
            return Err(second.error("<system> may be given only once"));
        }
        let system = System::of(root)?;
        let state_folder = StateFolder::locate(root, &system, config_path, Arc::new(RealDisk), purpose);
        let dead_letters = DeadLetterBuffer::new(&state_folder, &handover)?;
        let router = |rejects| {
            let unmatched = dead_letters.entrance("no <match> takes its tag");
            Router::new(rejects, dead_letters.rejects("it goes round in a loop"), unmatched)
        };
        let errors = router(dead_letters.rejects(FAILED_AGAIN));
        let rejects: Emitter = match outline.label(ERROR) {
            Some(_) => Arc::new(Rejects(errors.emitter())),
            None => dead_letters.rejects(NO_ERROR_LABEL),
        };
        let router = |name| if name == ERROR { errors.clone() } else { router(rejects.clone()) };
        let routers = outline.labels.iter().map(|label| (label.name.to_owned(), router(label.name))).collect();
        let (identities, services, buffers, buffer_layouts, warnings, plans, store_errors) = Default::default();
        Ok(Self {
            registry,
            system,
            takeover: Takeover::new(state_folder, &handover),
            handover,
            routers,
            meters: RefCell::new(vec![(dead_letters.meter.clone(), Vec::new())]),
            dead_letters,
            declared: RefCell::default(),
            identities,
            services,
            buffers,
            buffer_layouts,
            warnings,
            plans,
            store_errors,
        })
    }

    fn input(&self, Part { section, workers }: &Part<'_>, identities: &mut Identities) -> Result<Source, Error> {
        let (switchboard, others) = (Arc::<Switchboard>::default(), self.services.borrow().len());
        let files = self.takeover.plugin_files.lock().len();
        let mut scope = self.scope(section, ROOT, workers, (ROOT, &HashSet::new()))?;
        scope.switchboard = Some(switchboard.clone());
        scope.names.identity = identities.next(&scope.names.identity);
        let (input, rewritten) = scope.build(section, None)?;
        let Environment { modes, purpose, .. } = scope.environment();
        let kind = scope.meter.about.lock().kind.clone();
        let needs_stand_in = *purpose == Purpose::Rehearsal && kind != "tail";
        let stand_in =
            needs_stand_in.then(|| StandIn::build(&Setup { section: &rewritten, host: &scope }, &kind)).flatten();
        let services = self.services.borrow_mut().split_off(others);
        let files = self.takeover.plugin_files.lock()[files..].to_vec();
        let surroundings = (workers, &scope.names.identity, files, modes, scope.error_label_answer.get());
        let recipe = format!("{} {:?} {surroundings:?}", scope.names.by_content, identity::own_id(section));
        Ok(Source { recipe, meter: scope.meter, input, services, switchboard, stand_in, timers: JoinSet::new() })
    }

    fn rule(
        &self,
        Part { section, workers }: &Part<'_>,
        pattern: &TagPattern,
        (label, crowded): (&str, &HashSet<String>),
        identities: &mut Identities,
    ) -> Result<Rule, Error> {
        let mut scope = self.scope(section, label, workers, (label, crowded))?;
        let action = if section.name == "filter" {
            let matcher = MessageMatcher::read(section)?;
            scope.names.identity = identities.next(&scope.names.identity);
            let inner = scope.build(section, None)?.0;
            Action::Filter(Mutex::new(match matcher {
                Some(matcher) => Box::new(Selective { matcher, inner }),
                None => inner,
            }))
        } else {
            let selector = Selector::read(section, &scope.meter, &scope)?;
            Action::Output(Store { output: scope.build_output(section)?, selector })
        };
        Ok(Rule { pattern: pattern.clone(), workers: workers.clone(), meter: scope.meter, action })
    }

    pub fn scope<'a>(
        &'a self,
        section: &Section,
        label: &'a str,
        workers: &'a Workers,
        (owner, crowded): (&str, &HashSet<String>),
    ) -> Result<Scope<'a>, Error> {
        let (id, log_level) =
            (identity::own_id(section), section.value::<Level>("@log_level")?.or(section.value("log_level")?));
        let in_use = || section.error_at("@id", format!("the @id `{}` is used twice", id.unwrap_or_default()));
        let names = Names::take(section, owner, crowded, &mut self.identities.borrow_mut()).ok_or_else(in_use)?;
        let name = id.map_or_else(|| format!("{section} at {}", section.place), str::to_owned).into();
        // Sources of one type have no place but their order, and that must not decide whose counts are whose.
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
        let meter = Meter::new(
            about,
            log_level.map(Level::filter),
            Counters::clone(&self.handover.share(identity, Arc::default)),
        );
        self.meters.borrow_mut().push((meter.clone(), section.params.clone()));
        Ok(Scope {
            builder: self,
            label,
            workers,
            names,
            crowded: identity::crowded(section.children.iter()),
            name,
            meter,
            primary: None,
            switchboard: None,
            error_label_answer: Cell::new(None),
        })
    }
}

/// The engine as one plugin sees it.
pub struct Scope<'a> {
    pub builder: &'a Builder,
    pub label: &'a str,
    pub workers: &'a Workers,
    pub names: Names,
    /// Of the outputs that it owns.
    pub crowded: HashSet<String>,
    /// What the log calls the plugin.
    pub name: Arc<str>,
    /// For a secondary output, the chunk keys of its primary.
    pub primary: Option<Chunking>,
    pub meter: Arc<Meter>,
    /// For a source.
    pub switchboard: Option<Arc<Switchboard>>,
    /// If the plugin has asked. A source is then built anew when a reload changes the answer.
    error_label_answer: Cell<Option<bool>>,
}

impl Scope<'_> {
    /// Also returns the section as the plugin saw it.
    pub fn build<K: Kind>(&self, section: &Section, default: Option<&str>) -> Result<(K, Section), Error> {
        let entry =
            self.builder.registry.find::<K>(section, default).map_err(|unknown| {
                match retired::replacement(section) {
                    Some(help) => unknown.with_help(help),
                    None => unknown,
                }
            })?;
        self.meter.about.lock().kind.clone_from(&entry.name);
        let _entered = self.meter.enter();
        let section = flat::rewrite(section, entry.flat, &entry.keys())?;
        Ok((entry.build(&Setup { section: &section, host: self })?, section))
    }

    fn switched(&self, target: Emitter) -> Emitter {
        self.switchboard.as_ref().map_or(target.clone(), |switchboard| switchboard.line(target, &self.meter, true))
    }

    fn label_router(&self, label: &str) -> Option<Emitter> {
        self.builder.routers.get(label).map(|router| self.workers.mark(router.emitter()))
    }
}

impl Host for Scope<'_> {
    fn registry(&self) -> &Registry {
        &self.builder.registry
    }

    fn environment(&self) -> &Environment {
        &self.builder.takeover.state.environment
    }

    fn identity(&self) -> &str {
        &self.names.identity
    }

    fn router(&self, label: Option<&str>) -> Option<Emitter> {
        self.label_router(label.unwrap_or(self.label)).map(|router| self.switched(router))
    }

    fn rejects(&self) -> Emitter {
        self.switched(match self.label_router(ERROR) {
            Some(_) if self.label == ERROR => self.builder.dead_letters.rejects(FAILED_AGAIN),
            Some(router) => Arc::new(Rejects(router)),
            None => self.builder.dead_letters.rejects(NO_ERROR_LABEL),
        })
    }

    fn has_error_label(&self) -> bool {
        let answer = self.label != ERROR && self.builder.routers.contains_key(ERROR);
        self.error_label_answer.set(Some(answer));
        answer
    }

    fn dead_letters(&self, reason: &'static str) -> Emitter {
        let target = self.builder.dead_letters.entrance(reason);
        self.switchboard.as_ref().map_or(target.clone(), |switchboard| switchboard.line(target, &self.meter, false))
    }

    fn handover(&self) -> &Handover {
        &self.builder.handover
    }

    fn meter(&self) -> Arc<Meter> {
        self.meter.clone()
    }

    fn state_path(&self, name: &str) -> PathBuf {
        let path = self.environment().state_path(self.identity(), name);
        self.builder.takeover.plugin_files.lock().push(path.clone());
        path
    }

    fn output(&self, section: &Section) -> Result<Emitter, Error> {
        let scope = self.builder.scope(section, self.label, self.workers, (&self.names.by_place, &self.crowded));
        // A stand-in lets the other stores be checked too. The error still refuses the configuration.
        Ok(scope.and_then(|scope| scope.build_output(section)).unwrap_or_else(|error| {
            self.builder.store_errors.borrow_mut().push(error);
            self.rejects()
        }))
    }

    fn add_service(&self, service: Arc<dyn Service>) {
        self.builder.services.borrow_mut().push(Arc::new(Metered(self.meter.clone(), service)));
    }

    fn warn(&self, warning: Error) {
        self.builder.warnings.borrow_mut().push(warning);
    }

    fn declare(&self, name: &str, meaning: &str) -> bool {
        self.builder.declared.borrow_mut().entry(name.into()).or_insert_with(|| meaning.into()) == meaning
    }

    fn chunking(&self, section: &Section, profile: &Profile) -> Result<Chunking, Error> {
        match &self.primary {
            Some(chunking) => Ok(chunking.clone()),
            None => Ok(Settings::read(section, profile, self.environment().modes)?.chunking),
        }
    }
}
