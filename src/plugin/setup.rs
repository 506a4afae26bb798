//! What a plugin is given while it is built.

use std::any::Any;
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    Chunking, Clock, DeadLetters, Description, Emitter, Environment, Fallback, Formatter, Gate, Handover, Kind, Parser,
    Profile, Purpose, Registry, Selector, Service, Store, StoredState, Template, flat,
};
use crate::config::{self, Section, SectionReader, matcher::MessageMatcher};
use crate::metrics::{Counters, Meter};
use crate::net::Sockets;
use crate::resources::Account;

/// The pipeline, as one plugin sees it. Plugins use it through `Setup`, which documents the methods.
pub trait Host {
    fn registry(&self) -> &Registry;
    fn environment(&self) -> &Environment;
    fn identity(&self) -> &str;
    fn meter(&self) -> Arc<Meter>;
    fn description(&self) -> &Mutex<Description>;
    /// The router of a label, by default the plugin's own label. Returns `None` if there is no such label.
    fn router(&self, label: Option<&str>) -> Option<Emitter>;
    fn rejects(&self) -> Emitter;
    fn has_error_label(&self) -> bool;
    fn dead_letters(&self, reason: &'static str) -> Emitter;
    fn handover(&self) -> &Handover;
    /// Builds an output that this plugin owns, such as a `<store>`. The host starts and stops it.
    fn output(&self, section: SectionReader<'_>) -> Result<Emitter, config::Error>;
    fn chunking(&self, section: SectionReader<'_>, profile: &Profile) -> Result<Chunking, config::Error>;
    fn add_service(&self, service: Arc<dyn Service>);

    fn fallback(&self) -> Option<&dyn Fallback> {
        None
    }

    fn add_gate(&self, _gate: Arc<dyn Gate>) {}

    fn worker_numbers(&self) -> Range<u32> {
        0..1
    }

    fn memory_limit(&self) -> usize {
        self.environment().resources.memory.limit()
    }

    fn state_path(&self, name: &str) -> PathBuf {
        self.environment().state_path(self.identity(), name)
    }

    fn claim(&self, _name: &str, _meaning: &str) -> Result<(), String> {
        Ok(())
    }
}

/// What a plugin is given while it is built.
pub struct Setup<'a> {
    section: SectionReader<'a>,
    host: &'a dyn Host,
}

/// The configuration.
impl<'a> Setup<'a> {
    pub(crate) fn new(section: SectionReader<'a>, host: &'a dyn Host) -> Self {
        Self { section, host }
    }

    /// Returns a `Setup` for the same plugin that reads another section.
    pub(crate) fn with_section<'b>(&'b self, section: &'b Section) -> Setup<'b> {
        Setup { section: self.section.reading(section), host: self.host }
    }

    /// The plugin's section, with old flat parameters rewritten. It is for what the parameter struct cannot express.
    pub fn section(&self) -> SectionReader<'a> {
        self.section
    }

    /// An error that points at one of the plugin's parameters, or at its section if that parameter is absent.
    pub fn error_at(&self, key: &str, message: impl Display) -> config::Error {
        self.section.error_at(key, message)
    }

    /// Warns the operator about a problem that does not prevent the configuration from running.
    pub fn warn(&self, warning: config::Error) {
        self.section.warn(warning);
    }

    /// Tells the agent facts about the plugin, as in `setup.describe(|plugin| plugin.cannot_replay = true)`.
    pub fn describe(&self, change: impl FnOnce(&mut Description)) {
        change(&mut self.host.description().lock());
    }

    /// Reserves `name` for one `meaning` in the whole configuration. If it has another meaning, `Err` holds that one.
    pub fn claim(&self, name: &str, meaning: &str) -> Result<(), String> {
        self.host.claim(name, meaning)
    }

    /// Whether this output is a `<secondary>`. Its [`Profile`] then has no effect, and it gets chunks in the form that
    /// its primary asked for.
    pub fn is_secondary(&self) -> bool {
        self.section.name == "secondary"
    }

    /// Reads `text`, the value of the parameter `key`, as a template. Fails if it has a placeholder that is not among
    /// the chunk keys which an output with this profile has.
    pub fn template(&self, key: &str, text: &str, profile: &Profile) -> Result<Template, config::Error> {
        Template::new(text, &self.chunking(profile)?).map_err(|why| self.error_at(key, why))
    }

    /// The chunk keys that an output with this profile has.
    pub(crate) fn chunking(&self, profile: &Profile) -> Result<Chunking, config::Error> {
        self.host.chunking(self.section, profile)
    }
}

/// Where events go.
impl Setup<'_> {
    /// Where the plugin's events go: the label that its `@label` names, or else the label that it is in.
    pub fn emitter(&self) -> Result<Emitter, config::Error> {
        let label = self.section.get("@label");
        let unknown = || self.error_at("@label", format!("there is no <label {}>", label.unwrap_or_default()));
        self.host.router(label).ok_or_else(unknown)
    }

    /// Returns an emitter for a label such as `@APP`, or `None` if the configuration has no such label.
    pub fn label(&self, name: &str) -> Option<Emitter> {
        self.host.router(Some(name))
    }

    /// Returns an emitter that routes events to `@ERROR` or, without that label, keeps them as dead letters.
    pub fn rejects(&self) -> Emitter {
        self.host.rejects()
    }

    /// Whether [`Self::rejects`] leads to `@ERROR`.
    pub fn has_error_label(&self) -> bool {
        self.host.has_error_label()
    }

    /// Returns an emitter that keeps events as dead letters, even with an `@ERROR` label. The plugin must count them.
    pub fn dead_letters_for(&self, reason: &'static str) -> Emitter {
        self.host.dead_letters(reason)
    }

    /// Returns the dead-letter store for input that gives no event.
    pub(crate) fn dead_letters(&self) -> DeadLetters {
        DeadLetters::new(self.counters(), |reason| self.dead_letters_for(reason))
    }
}

/// Plugins inside this one.
impl Setup<'_> {
    /// The parser of the `<parse>` section. Without a `default` type that section is required.
    pub fn parser(&self, default: Option<&str>) -> Result<Box<dyn Parser>, config::Error> {
        self.nested("parse", default)
    }

    /// The formatter of the `<format>` section. Without a `default` type that section is required.
    pub fn formatter(&self, default: Option<&str>) -> Result<Box<dyn Formatter>, config::Error> {
        self.nested("format", default)
    }

    /// The type that a section such as `<parse>` or `<format>` names, as it is written.
    pub(crate) fn nested_type(&self, name: &str) -> Option<&str> {
        Some(&self.section.child(name)?.type_param()?.value)
    }

    fn nested<K: Kind>(&self, name: &str, default: Option<&str>) -> Result<K, config::Error> {
        let empty = Section::new(name, "", self.section.place.clone());
        let section = match self.section.child(name) {
            Some(section) => section.raw,
            None if default.is_some() => &empty,
            None => {
                let missing = self.section.error(format!("<{}> needs a <{name}> section", self.section.name));
                return Err(missing.with_help("or, in the old syntax, a line such as `format json`"));
            }
        };
        self.plugin_of(section, default)
    }

    /// The parser or formatter of a section that the plugin has put together itself.
    pub(crate) fn plugin_of<K: Kind>(&self, section: &Section, default: Option<&str>) -> Result<K, config::Error> {
        let regexp = flat::with_regex_as_type(section).filter(|_| K::NAME == "parser");
        let setup = self.with_section(regexp.as_ref().unwrap_or(section));
        let native = setup.section.tentatively(|| self.registry().find::<K>(setup.section, default)?.build(&setup));
        native.or_else(|refusal| Ok(setup.fall_back(default, refusal)?.0))
    }

    /// A copy of the child of that name, or an empty one, in which a plugin can set defaults of its own.
    pub(crate) fn child_or_empty(&self, name: &str) -> Section {
        self.section.child(name).map_or_else(|| self.section.implied_child(name), |child| child.raw.clone())
    }

    /// The outputs of the `<store>` sections, of which there must be at least one.
    pub(crate) fn stores(&self) -> Result<Vec<(SectionReader<'_>, Store)>, config::Error> {
        if self.section.child("store").is_none() {
            return Err(self.section.error("this output needs a <store> section"));
        }
        let build = |section| {
            let selector = Setup::new(section, self.host).selector()?;
            Ok((section, Store { output: self.host.output(section)?, selector }))
        };
        self.section.children_named("store").map(build).collect()
    }

    /// The `message_matcher` of an output.
    pub(crate) fn selector(&self) -> Result<Option<Selector>, config::Error> {
        let selector = |matcher: MessageMatcher| Selector {
            matcher: matcher.into(),
            rejects: self.rejects(),
            meter: self.meter(),
        };
        Ok(MessageMatcher::read(self.section)?.map(selector))
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.host.registry()
    }

    pub(super) fn fallback(&self) -> Option<&dyn Fallback> {
        self.host.fallback()
    }

    /// While `gate` is full, the sources of this filter or output wait before they send it a batch.
    pub(crate) fn add_gate(&self, gate: Arc<dyn Gate>) {
        self.host.add_gate(gate);
    }
}

/// Background work, counters and state.
impl Setup<'_> {
    /// Registers a background task.
    pub fn add_service(&self, service: Arc<dyn Service>) {
        self.host.add_service(service);
    }

    /// The plugin's event counters. A parser or formatter shares the counters of its enclosing plugin.
    pub fn counters(&self) -> Counters {
        self.meter().counters.clone()
    }

    /// Names the plugin's place in the configuration. It survives reloads and restarts, and is a valid file name.
    pub fn identity(&self) -> &str {
        self.host.identity()
    }

    /// A value in memory that is kept across reloads for as long as some plugin asks for it. Plugins that ask for the
    /// same type and key get the same value, so pass [`Self::identity`] as the key to keep the value private.
    pub fn shared<T: Any + Send + Sync>(&self, key: &str, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.handover().share(key, make)
    }

    /// A small file of this plugin's own in the state folder. The file's name ends in `name`.
    pub fn stored_state(&self, name: &str) -> StoredState {
        StoredState::new(self.environment(), self.state_path(name))
    }

    /// Whether the plugin is built for `tailfwd try`, in which nothing may be sent or stored.
    pub fn is_preview(&self) -> bool {
        self.environment().purpose == Purpose::Preview
    }

    pub(crate) fn state_path(&self, name: &str) -> PathBuf {
        self.host.state_path(name)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.handover().peek("").as_deref().copied().unwrap_or_default()
    }

    pub(crate) fn sockets(&self) -> Sockets {
        Sockets::clone(&self.shared("", Arc::default))
    }

    pub(crate) fn environment(&self) -> &Environment {
        self.host.environment()
    }

    /// Opens an account in the memory budget for this plugin.
    pub(crate) fn memory_account(&self) -> Arc<Account> {
        self.environment().resources.memory.account(&self.meter())
    }

    /// The `memory_limit` of this configuration. The budget has it only once the pipeline starts.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub(crate) fn memory_limit(&self) -> usize {
        self.host.memory_limit()
    }

    /// The workers in which Fluentd would run this plugin. Empty if its `<worker>` is beyond the written `workers`.
    pub(crate) fn worker_numbers(&self) -> Range<u32> {
        self.host.worker_numbers()
    }

    pub(crate) fn handover(&self) -> &Handover {
        self.host.handover()
    }

    pub(crate) fn meter(&self) -> Arc<Meter> {
        self.host.meter()
    }
}
