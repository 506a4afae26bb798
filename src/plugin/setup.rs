//! What a plugin is given while it is built.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{
    Chunking, DeadLetters, Emitter, Formatter, Handover, Kind, Parser, Profile, Registry, Selector, Service, Store,
};
use crate::config::{self, Section};
use crate::disk::{self, Disk, Modes};
use crate::metrics::{Counters, Meter};
use crate::net::Sockets;

/// What all plugins of an agent share.
#[derive(Clone)]
pub struct Environment {
    pub disk: Arc<dyn Disk>,
    pub modes: Modes,
    /// For the state folder, and for other copies of events.
    pub private_modes: Modes,
    /// Made on first use.
    pub state_folder: PathBuf,
    pub purpose: Purpose,
}

impl Environment {
    pub fn state_path(&self, identity: &str, name: &str) -> PathBuf {
        self.state_folder.join("plugins").join(format!("{identity}.{name}"))
    }

    /// For a file that is either at a `state_path` or where the configuration says.
    pub fn modes_for(&self, file: &Path) -> Modes {
        if file.starts_with(self.state_folder.join("plugins")) { self.private_modes } else { self.modes }
    }

    /// The folders above it may be shared with other files, and so are not private.
    pub fn create_state_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.create_folder(disk::folder_of(folder), self.modes.folder)?;
        self.disk.create_folder(folder, self.private_modes.folder)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// Files are read to their ends and no further, and no other source runs.
    Once,
    /// Nothing is sent or stored.
    Rehearsal,
}

/// The engine, as one plugin sees it.
pub trait Host {
    fn registry(&self) -> &Registry;
    fn environment(&self) -> &Environment;
    /// Names the plugin's place in the configuration, the same after a restart, and is fit to be a file name.
    fn identity(&self) -> &str;
    /// The router of a label, or with `None` the one that the plugin stands in. `None` if there is no such label.
    fn router(&self, label: Option<&str>) -> Option<Emitter>;
    /// Takes events to `@ERROR` or, without that label, keeps them as dead letters.
    fn rejects(&self) -> Emitter;
    /// Whether `rejects` leads to `@ERROR`.
    fn has_error_label(&self) -> bool;
    /// Keeps events as dead letters, also where there is an `@ERROR` label.
    fn dead_letters(&self, reason: &'static str) -> Emitter;
    fn handover(&self) -> &Handover;
    /// Builds an output that this plugin owns, such as a `<store>`. The host starts and stops it.
    fn output(&self, section: &Section) -> Result<Emitter, config::Error>;
    fn chunking(&self, section: &Section, profile: &Profile) -> Result<Chunking, config::Error>;
    fn add_service(&self, service: Arc<dyn Service>);
    fn warn(&self, warning: config::Error);

    fn meter(&self) -> Arc<Meter> {
        Meter::current()
    }

    /// A file of the plugin's own in the state folder. `name` ends its name.
    fn state_path(&self, name: &str) -> PathBuf {
        self.environment().state_path(self.identity(), name)
    }

    /// For a name that plugins share. False if another of this configuration has given it another meaning.
    fn declare(&self, _name: &str, _meaning: &str) -> bool {
        true
    }
}

/// What a plugin is given while it is built.
pub struct Setup<'a> {
    /// The plugin's section, with old flat parameters rewritten.
    pub(crate) section: &'a Section,
    pub(crate) host: &'a dyn Host,
}

impl Setup<'_> {
    /// Where the plugin's events go: the router of its `@label`, or the one that it stands in.
    pub fn emitter(&self) -> Result<Emitter, config::Error> {
        let label = self.section.get("@label");
        let unknown = || self.section.error_at("@label", format!("there is no <label {}>", label.unwrap_or_default()));
        self.host.router(label).ok_or_else(unknown)
    }

    /// Takes events to `@ERROR` or, without that label, keeps them as dead letters.
    pub fn rejects(&self) -> Emitter {
        self.host.rejects()
    }

    pub(crate) fn dead_letters(&self) -> DeadLetters {
        DeadLetters::new(|reason| self.host.dead_letters(reason))
    }

    /// The plugin's event counters. A parser or formatter gets those of the plugin that it is in.
    pub fn counters(&self) -> Counters {
        self.host.meter().counters.clone()
    }

    pub(crate) fn sockets(&self) -> Sockets {
        Sockets::clone(&self.host.handover().share("", Arc::default))
    }

    /// Whether this output is a `<secondary>`. Its [`Profile`] then has no effect, and it gets chunks in the form that its
    /// primary asked for.
    pub fn is_secondary(&self) -> bool {
        self.section.name == "secondary"
    }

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
            Some(section) => section,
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
        self.host.registry().find::<K>(section, default)?.build(&Setup { section, host: self.host })
    }

    /// A copy of the child of that name, or an empty one, for a plugin to fill in defaults of its own.
    pub(crate) fn child_or_empty(&self, name: &str) -> Section {
        self.section.child(name).cloned().unwrap_or_else(|| self.section.implied_child(name))
    }

    /// The outputs of the `<store>` sections, of which there must be one at least.
    pub(crate) fn stores(&self) -> Result<Vec<(&Section, Store)>, config::Error> {
        if self.section.child("store").is_none() {
            return Err(self.section.error("this output needs a <store> section"));
        }
        let build = |section| {
            let selector = Selector::read(section, &self.host.meter(), self.host)?;
            Ok((section, Store { output: self.host.output(section)?, selector }))
        };
        self.section.children_named("store").map(build).collect()
    }

    /// An error that points at one of the plugin's parameters, or at its section if that parameter is absent.
    pub fn error_at(&self, key: &str, message: impl std::fmt::Display) -> config::Error {
        self.section.error_at(key, message)
    }

    /// Tells the operator of something that does not keep the configuration from running.
    pub fn warn(&self, warning: config::Error) {
        self.host.warn(warning);
    }

    /// The chunk keys that an output with this profile will have.
    pub(crate) fn chunking(&self, profile: &Profile) -> Result<Chunking, config::Error> {
        self.host.chunking(self.section, profile)
    }

    /// A small file of this plugin's own in the state folder. `name` ends the file's name.
    pub fn stored_state(&self, name: &str) -> StoredState {
        StoredState::new(self.host.environment(), self.host.state_path(name))
    }
}

/// Bytes that outlive a restart. Both calls block.
#[derive(Clone)]
pub struct StoredState {
    environment: Environment,
    path: PathBuf,
}

impl StoredState {
    pub(crate) fn new(environment: &Environment, path: PathBuf) -> Self {
        Self { environment: environment.clone(), path }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Another file, whose name goes on with `name`.
    pub(crate) fn beside(&self, name: &str) -> Self {
        Self::new(&self.environment, self.path.with_added_extension(name))
    }

    /// This file, and those of other plugins that have the same extension.
    pub(crate) fn of_all_plugins(&self) -> Vec<Self> {
        let folder = disk::folder_of(&self.path);
        let paths = self.environment.disk.list(folder).unwrap_or_default().into_iter().map(|name| folder.join(name));
        let others = paths.filter(|path| *path != self.path && path.extension() == self.path.extension());
        others.map(|path| Self::new(&self.environment, path)).chain([self.clone()]).collect()
    }

    /// `None` if nothing was ever saved.
    pub fn load(&self) -> io::Result<Option<Vec<u8>>> {
        match self.environment.disk.read(&self.path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            read => read.map(Some),
        }
    }

    /// After a crash either the old bytes or the new are there, whole.
    pub fn save(&self, bytes: &[u8]) -> io::Result<()> {
        let Environment { disk, private_modes: modes, purpose, .. } = &self.environment;
        if *purpose == Purpose::Rehearsal {
            return Ok(());
        }
        disk.create_folder(disk::folder_of(&self.path), modes.folder)?;
        disk.replace(&self.path, bytes, modes.file)
    }
}
