//! Builds the labels, sources, filters and outputs of a configuration into a pipeline.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;
use twox_hash::XxHash3_64;

use super::buffer::Buffer;
use super::dead_letters::{self, DeadLetterBuffer, FAILED_AGAIN, NO_ERROR_LABEL};
use super::identity::{self, Identities};
use super::manifest::{Keys, OutputRecord};
use super::metered::Rejects;
use super::outline::{ERROR, Outline, ROOT, WorkerSection};
use super::own_log::OwnLog;
use super::preview::LineByLine;
use super::router::{Action, Exits, Filters, Router, Rule, Selective};
use super::scope::{Builder, Built};
use super::source::Source;
use super::source_only::{self, SourceOnly, Surroundings};
use super::source_routes::SourceRoutes;
use super::state_folder::StateFolder;
use super::system::System;
use super::takeover::Takeover;
use super::watch::Watchers;
use super::{Pipeline, raw_text, running};
use crate::config::matcher::MessageMatcher;
use crate::config::{Error, Section, SectionReader, TagPattern, Usage};
use crate::disk::RealDisk;
use crate::metrics::report::Category;
use crate::plugin::{Emitter, Filter, Handover, Host, Purpose, Registry, Service, Setup, Store};
use crate::resources::Resources;
use crate::runtime::fluentd::{Fluentd, Launch, Settings};

impl Pipeline {
    /// Reports every section that is wrong, not only the first.
    pub fn build(
        root: &Section,
        config_path: &Path,
        (registry, fluentd): (Registry, Option<Launch>),
        purpose: Purpose,
        handover: Handover,
    ) -> Result<Self, Vec<Error>> {
        let mut errors = Vec::new();
        let usage = Usage::default();
        let root = root.tracked(&usage);
        let outline = Outline::read(root, &mut errors);
        let builder = Builder::new(root, &outline, config_path, (registry, fluentd), purpose, handover)
            .map_err(|error| [vec![error], errors.clone()].concat())?;
        let mut identities = identities(&outline, &builder.takeover);
        for label in &outline.labels {
            let ambiguous = identity::ambiguous_places(label.rules.iter().map(|(part, _)| part.section.raw));
            let rules = label.rules.iter().filter_map(|(part, pattern)| {
                let rule = builder.rule(part, pattern, (label.name, &ambiguous), &mut identities);
                errors.append(&mut builder.built.borrow_mut().store_errors);
                rule.map_err(|error| errors.push(error)).ok()
            });
            builder.routers[label.name].set_rules(rules.collect());
        }
        let sources = outline.sources.iter().map(|source| builder.source(source, &mut identities));
        let sources = sources.filter_map(|source| source.map_err(|error| errors.push(error)).ok()).flatten().collect();
        errors.extend(shared_pos_files(&outline));
        if errors.is_empty() {
            errors = usage.unread_protections(&root);
        }
        if !errors.is_empty() {
            return Err(errors);
        }

        let Built { meters, mut services, mut buffers, outputs, plugins, .. } = builder.built.take();
        let mut warnings = [root.include_folder.warnings.clone(), usage.warnings(), usage.unused(&root)].concat();
        warnings.extend(raw_text::answer_queries(&outline, &plugins));
        if outline.sources.is_empty() {
            warnings.push(root.error("the configuration has no <source>, so no event will arrive"));
        }
        // Which values are secret is known only now that every plugin has read its section.
        let meters = meters.into_iter().map(|(meter, params)| {
            meter.about.lock().config = params.iter().map(|param| (param.key.clone(), param.shown())).collect();
            meter
        });
        let meters = meters.filter(|meter| !meter.is_a(Category::Input));
        let meters = meters.chain(builder.source_only.as_ref().map(|held| held.meter.clone()));
        let routers = Vec::from_iter(outline.labels.iter().map(|label| builder.routers[label.name].clone()));
        services.insert(0, Arc::new(Filters(routers.clone())) as Arc<dyn Service>);
        services.extend(builder.fluentd.and_then(Fluentd::into_service));
        running::handed_over(&builder.handover);
        builder.takeover.plugin_files.lock().push(builder.takeover.state.history_path());
        let keys_of = |name: &str| vec![Some(XxHash3_64::oneshot(name.as_bytes()))];
        buffers.extend(builder.source_only.iter().map(|held| (held.buffer.clone(), keys_of(source_only::NAME))));
        buffers.push((builder.dead_letters.buffer, keys_of(dead_letters::NAME)));
        let (buffers, output_records) = buffers.into_iter().map(with_record).unzip();
        Ok(Self {
            sources,
            meters: std::iter::once(builder.dead_letters.meter).chain(meters).collect(),
            routers,
            outputs,
            services,
            buffers,
            output_records,
            section_records: identities.records,
            system: builder.system,
            source_only: builder.source_only,
            takeover: Arc::new(builder.takeover),
            own_log: OwnLog::route(&outline, |label| builder.routers[label].emitter()),
            replayer: builder.handover.share("", Arc::default),
            history: builder.handover.share("", Arc::default),
            meter_registry: builder.handover.share("", Arc::default),
            handover: Arc::new(builder.handover),
            watchers: builder.watchers,
            warnings,
            plugins,
        })
    }
}

/// `pos_file` means the same for every type of source, and also decides where the state folder is.
fn shared_pos_files(outline: &Outline<'_>) -> Vec<Error> {
    let mut users = HashMap::new();
    let pos_files = outline.sources.iter().filter_map(|source| source.section.raw.param("pos_file"));
    let shared = pos_files.filter_map(|param| {
        let other = users.insert(Path::new(&param.value), &param.place)?;
        Some(Error::new(&param.place, format!("the source at {other} has the same `pos_file`, and each needs its own")))
    });
    shared.collect()
}

fn with_record((buffer, keys): (Arc<Buffer>, Keys)) -> (Arc<Buffer>, OutputRecord) {
    let record = OutputRecord { identity: buffer.settings().identity.clone(), keys, layouts: buffer.layouts().into() };
    (buffer, record)
}

fn identities(outline: &Outline<'_>, takeover: &Takeover) -> Identities {
    let filters = outline.labels.iter().flat_map(|label| {
        let sections = label.rules.iter().map(|(part, _)| part.section.raw).filter(|section| section.name == "filter");
        sections.map(|section| identity::filter_keys(section, label.name))
    });
    let sources = outline.sources.iter().map(|source| identity::source_keys(&source.section));
    Identities::new(filters.collect(), sources.collect(), &takeover.earlier_sections())
}

impl Builder {
    fn new(
        root: SectionReader<'_>,
        outline: &Outline<'_>,
        config_path: &Path,
        (registry, fluentd): (Registry, Option<Launch>),
        purpose: Purpose,
        handover: Handover,
    ) -> Result<Self, Error> {
        if let Some(second) = root.children_named("system").nth(1) {
            return Err(second.error("<system> may be given only once"));
        }
        let system = System::of(root)?;
        let mut state_folder = StateFolder::locate(&root, &system, config_path, Arc::new(RealDisk), purpose);
        state_folder.environment.resources = Resources::clone(&handover.share("", Arc::default));
        let watchers: Arc<Watchers> = handover.share("", Arc::default);
        let dead_letters = DeadLetterBuffer::new(&state_folder, &handover, watchers.clone())?;
        let router = |label: &str, rejects| {
            Router::new(Exits {
                label: label.into(),
                rejects,
                last_resort: dead_letters.rejects("it is in a routing loop", None),
                unmatched: dead_letters.emitter("no <match> takes its tag", None),
                watchers: watchers.clone(),
            })
        };
        let errors = router(ERROR, dead_letters.rejects(FAILED_AGAIN, None));
        let rejects: Emitter = match outline.label(ERROR) {
            Some(_) => Arc::new(Rejects(errors.emitter())),
            None => dead_letters.rejects(NO_ERROR_LABEL, None),
        };
        let router = |name| if name == ERROR { errors.clone() } else { router(name, rejects.clone()) };
        let routers: HashMap<_, _> =
            outline.labels.iter().map(|label| (label.name.to_owned(), router(label.name))).collect();
        let takeover = Takeover::new(state_folder, &handover);
        let surroundings = Surroundings {
            takeover: &takeover,
            handover: &handover,
            routers: &routers,
            rejects: dead_letters.rejects("it could not be held", None),
            watchers: &watchers,
        };
        let source_only = SourceOnly::new(root, &system, surroundings)?;
        let fluentd = fluentd.map(|launch| {
            let labels = outline.labels.iter().map(|label| label.name.to_owned()).collect();
            let snippets = root.snippets.clone();
            Fluentd::new(
                launch,
                Settings { limits: system.ruby_limits(), system: System::for_fluentd(root), labels, snippets },
            )
        });
        Ok(Self {
            registry,
            fluentd,
            system,
            takeover,
            handover,
            routers,
            dead_letters,
            source_only,
            watchers,
            built: RefCell::default(),
        })
    }

    /// Returns `None` for a valid source that is not to run.
    fn source(
        &self,
        &WorkerSection { section, ref workers }: &WorkerSection<'_>,
        identities: &mut Identities,
    ) -> Result<Option<Source>, Error> {
        let routes = Arc::<SourceRoutes>::default();
        let earlier_services = self.built.borrow().services.len();
        let earlier_files = self.takeover.plugin_files.lock().len();
        let mut scope = self.scope(section, ROOT, workers, (ROOT, &HashSet::new()))?;
        scope.source_routes = Some(routes.clone());
        scope.names.identity = identities.next(&scope.names.identity);
        let (input, rewritten) = scope.build(section, None, |input, rewritten| Ok((input, rewritten)))?;
        let description = scope.description.lock().clone();
        let purpose = scope.environment().purpose;
        let needs_sample_reader = purpose == Purpose::Preview && !description.has_sample_reader;
        let sample_reader =
            needs_sample_reader.then(|| LineByLine::build(&Setup::new(section.reading(&rewritten), &scope)));
        let services = self.built.borrow_mut().services.split_off(earlier_services);
        let files = self.takeover.plugin_files.lock()[earlier_files..].to_vec();
        let surroundings = (
            workers,
            scope.worker_numbers(),
            &scope.names.identity,
            files,
            scope.environment().modes,
            scope.error_label_answer.get(),
            // Each pipeline has a Fluentd of its own, so a source that uses it never stays.
            (!description.ruby_plugins.is_empty()).then(|| fastrand::u128(..)),
        );
        let source = Source {
            fingerprint: format!("{} {:?} {surroundings:?}", scope.names.by_content, identity::read_id(section)),
            identity: scope.names.identity,
            route: (section.get("@label").unwrap_or(ROOT).into(), workers.first()),
            meter: scope.meter,
            input,
            services,
            routes,
            sample_reader: sample_reader.flatten(),
            timers: JoinSet::new(),
        };
        let runs = !self.system.without_source && (purpose != Purpose::Once || description.reads_files);
        Ok(runs.then_some(source))
    }

    fn rule(
        &self,
        &WorkerSection { section, ref workers }: &WorkerSection<'_>,
        pattern: &TagPattern,
        (label, ambiguous): (&str, &HashSet<String>),
        identities: &mut Identities,
    ) -> Result<Rule, Error> {
        let mut scope = self.scope(section, label, workers, (label, ambiguous))?;
        let mut link = None;
        let action = if section.name == "filter" {
            let matcher = MessageMatcher::read(section)?;
            scope.names.identity = identities.next(&scope.names.identity);
            let inner: Box<dyn Filter> = scope.build(section, None, |filter, _| Ok(filter))?;
            link = inner.link().filter(|_| matcher.is_none());
            Action::filter(match matcher {
                Some(matcher) => Box::new(Selective { matcher, inner }),
                None => inner,
            })
        } else {
            let selector = Setup::new(section, &scope).selector()?;
            Action::Output(Store { output: scope.build_output(section)?, selector })
        };
        Ok(Rule {
            version: identity::filter_version(&section, &scope.names.identity),
            pattern: pattern.clone(),
            workers: workers.clone(),
            restores_order: scope.restores_order.get(),
            has_emitter: scope.has_emitter.get(),
            link,
            gates: scope.gates.take(),
            meter: scope.meter,
            action,
        })
    }
}
