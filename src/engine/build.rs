//! Walks a configuration and builds its labels, sources, filters and outputs.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::flat::{self, Role};
use super::state_folder::StateFolder;
use super::system::System;
use super::{Pipeline, rejects};
use crate::buffer::{Buffer, Layout, Settings};
use crate::config::{Error, Place, Section};
use crate::disk::RealDisk;
use crate::plugin::{Chunking, Emitter, Environment, Host, Input, Kind, Profile, Registry, Setup};
use crate::router::{Action, Router, Rule, TagPattern};

const ROOT: &str = "@ROOT";
const ERROR: &str = "@ERROR";

pub fn pipeline(root: &Section, config_path: &Path, registry: Registry) -> Result<Pipeline, Vec<Error>> {
    let builder = Builder::new(root, config_path, registry).map_err(|error| vec![error])?;
    let mut errors = Vec::new();
    for (label, section) in labels(root) {
        let rules = section.children.iter().filter(|child| matches!(child.name.as_str(), "filter" | "match"));
        let rules = rules.filter_map(|rule| builder.rule(rule, label).map_err(|error| errors.push(error)).ok());
        builder.routers[label].set_rules(rules.collect());
    }
    let sources = root.children_named("source").map(|source| builder.input(source));
    let inputs = sources.filter_map(|input| input.map_err(|error| errors.push(error)).ok()).collect();
    if !errors.is_empty() {
        return Err(errors);
    }

    let mut warnings = builder.warnings.take();
    warnings.extend(root.unused());
    if root.child("source").is_none() {
        warnings.push(root.error("the configuration has no <source>, so no event will arrive"));
    }
    let mut buffers = builder.buffers.take();
    buffers.push(builder.last_resort);
    let routers = labels(root).map(|(label, _)| builder.routers[label].clone()).collect();
    Ok(Pipeline { inputs, routers, buffers, state_folder: builder.state_folder, warnings })
}

/// The top level and each `<label>`.
fn labels(root: &Section) -> impl Iterator<Item = (&str, &Section)> {
    std::iter::once((ROOT, root)).chain(root.children_named("label").map(|label| (label.arg.as_str(), label)))
}

pub struct Builder {
    registry: Registry,
    pub system: System,
    pub state_folder: StateFolder,
    routers: HashMap<String, Arc<Router>>,
    /// Takes rejected records where there is no `@ERROR`, and those that fail there.
    last_resort: Arc<Buffer>,
    identities: RefCell<HashSet<String>>,
    pub buffers: RefCell<Vec<Arc<Buffer>>>,
    /// The file buffers so far, each with the place of its output.
    pub buffer_layouts: RefCell<Vec<(Layout, Place)>>,
    pub warnings: RefCell<Vec<Error>>,
}

impl Builder {
    fn new(root: &Section, config_path: &Path, registry: Registry) -> Result<Self, Error> {
        if let Some(second) = root.children_named("system").nth(1) {
            return Err(second.error("<system> may be given only once"));
        }
        let system: System = root.child("system").map(Section::parse).transpose()?.unwrap_or_default();
        let state_folder = StateFolder::locate(root, &system, config_path, Arc::new(RealDisk));
        let last_resort = rejects::buffer(&state_folder)?;

        let errors = Router::new(last_resort.clone(), last_resort.clone());
        let has_error_label = labels(root).any(|(label, _)| label == ERROR);
        let rejects = if has_error_label { errors.emitter() } else { last_resort.clone() };
        let mut routers = HashMap::new();
        for (label, section) in labels(root) {
            if label.is_empty() {
                return Err(section.error("<label> needs a name, such as <label @APP>"));
            }
            if let Some(source) = section.child("source").filter(|_| section.name == "label") {
                let help = format!("move it to the top level, and give it `@label {label}`");
                return Err(source.error("a <source> cannot stand inside a <label>").with_help(help));
            }
            let router =
                if label == ERROR { errors.clone() } else { Router::new(rejects.clone(), last_resort.clone()) };
            if routers.insert(label.to_owned(), router).is_some() {
                return Err(section.error(format!("the label name {label} is already taken")));
            }
        }
        let (identities, buffers, buffer_layouts, warnings) = Default::default();
        Ok(Self { registry, system, state_folder, routers, last_resort, identities, buffers, buffer_layouts, warnings })
    }

    fn input(&self, section: &Section) -> Result<Box<dyn Input>, Error> {
        Ok(self.scope(section, ROOT, ROOT)?.build(section, Role::Input, None)?.0)
    }

    fn rule(&self, section: &Section, label: &str) -> Result<Rule, Error> {
        let pattern = if section.arg.is_empty() { "**" } else { &section.arg };
        let pattern = TagPattern::new(pattern).map_err(|error| section.error(error))?;
        let scope = self.scope(section, label, label)?;
        let action = match section.name.as_str() {
            "filter" => Action::Filter(Mutex::new(scope.build(section, Role::Filter, None)?.0)),
            _ => Action::Output(scope.build_output(section)?),
        };
        Ok(Rule { pattern, action })
    }

    /// Without an `@id`, a plugin is known by where it stands and by its type, not by its parameters: correcting an
    /// aggregator's address must not part an output from its spilled chunks.
    pub fn scope<'a>(&'a self, section: &Section, label: &'a str, owner: &str) -> Result<Scope<'a>, Error> {
        let mut taken = self.identities.borrow_mut();
        let id = section.get("@id").or_else(|| section.get("id"));
        section.get("@log_level");
        section.get("log_level");
        let kind = section.type_param().map(|param| param.value.to_lowercase().replace(['_', '-'], ""));
        let pattern: Vec<&str> = section.arg.split_whitespace().collect();
        let hash =
            xxh3_64(format!("{owner} {} {} {}", section.name, pattern.join(" "), kind.unwrap_or_default()).as_bytes());
        let mut twins = (0..).map(|twin| format!("{}-{hash:016x}-{twin}", section.name));
        let by_place = twins.find(|name| taken.insert(name.clone())).unwrap_or_default();
        let identity = match id {
            Some(id) => {
                Some(format!("id-{}", id.replace('%', "%25").replace('/', "%2F"))).filter(|id| taken.insert(id.clone()))
            }
            None => Some(by_place.clone()),
        };
        let in_use = || section.error_at("@id", format!("the @id `{}` is used twice", id.unwrap_or_default()));
        let name = id.map_or_else(|| format!("{section} at {}", section.place), str::to_owned).into();
        Ok(Scope { builder: self, label, identity: identity.ok_or_else(in_use)?, by_place, name, primary: None })
    }
}

/// The engine as one plugin sees it.
pub struct Scope<'a> {
    pub builder: &'a Builder,
    pub label: &'a str,
    pub identity: String,
    /// What the identity is without an `@id`.
    pub by_place: String,
    /// What the log calls the plugin.
    pub name: Arc<str>,
    /// For a secondary output, the chunk keys of its primary.
    pub primary: Option<Chunking>,
}

impl Scope<'_> {
    /// Also returns the section as the plugin saw it.
    pub fn build<K: Kind>(&self, section: &Section, role: Role, default: Option<&str>) -> Result<(K, Section), Error> {
        let entry = self.builder.registry.find::<K>(section, default)?;
        let section = flat::rewrite(section, role, entry.name, &entry.keys())?;
        Ok((entry.build(&Setup { section: &section, host: self })?, section))
    }
}

impl Host for Scope<'_> {
    fn registry(&self) -> &Registry {
        &self.builder.registry
    }

    fn environment(&self) -> &Environment {
        &self.builder.state_folder.environment
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn router(&self, label: Option<&str>) -> Option<Emitter> {
        self.builder.routers.get(label.unwrap_or(self.label)).map(Router::emitter)
    }

    fn rejects(&self) -> Emitter {
        let label = self.router(Some(ERROR)).filter(|_| self.label != ERROR);
        label.unwrap_or_else(|| self.builder.last_resort.clone())
    }

    fn output(&self, section: &Section) -> Result<Emitter, Error> {
        self.builder.scope(section, self.label, &self.by_place)?.build_output(section)
    }

    fn warn(&self, warning: Error) {
        self.builder.warnings.borrow_mut().push(warning);
    }

    fn chunking(&self, section: &Section, profile: &Profile) -> Result<Chunking, Error> {
        match &self.primary {
            Some(chunking) => Ok(chunking.clone()),
            None => Ok(Settings::read(section, profile, self.environment().modes)?.chunking),
        }
    }
}
