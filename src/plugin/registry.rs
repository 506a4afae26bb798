//! Finds plugins by kind and name.

use std::any::Any;

use schemars::Schema;

use super::{Destination, Filter, Formatter, Input, Parser, Plugin, Setup};
use crate::config::{self, Section};

/// What one of the five kinds of plugin builds.
pub trait Kind: 'static {
    const NAME: &'static str;
}

impl Kind for Box<dyn Input> {
    const NAME: &'static str = "input";
}

impl Kind for Box<dyn Parser> {
    const NAME: &'static str = "parser";
}

impl Kind for Box<dyn Filter> {
    const NAME: &'static str = "filter";
}

impl Kind for Box<dyn Formatter> {
    const NAME: &'static str = "formatter";
}

impl Kind for Destination {
    const NAME: &'static str = "output";
}

type Build<K> = fn(&Setup<'_>) -> Result<K, config::Error>;

pub struct Entry {
    pub kind: &'static str,
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// Describes the parameters.
    pub schema: fn() -> Schema,
    /// A `Build` of the entry's kind.
    build: Box<dyn Any + Send + Sync>,
}

impl Entry {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// The names of the plugin's own parameters and sections.
    pub fn keys(&self) -> Vec<String> {
        let schema = (self.schema)();
        let properties = schema.get("properties").and_then(|properties| properties.as_object());
        properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
    }

    pub fn build<K: Kind>(&self, setup: &Setup<'_>) -> Result<K, config::Error> {
        let build = self.build.downcast_ref::<Build<K>>();
        build.ok_or_else(|| setup.section.error(format!("`{}` is no {} plugin", self.name, K::NAME)))?(setup)
    }
}

#[derive(Default)]
pub struct Registry(Vec<Entry>);

impl Registry {
    pub fn add<P: Plugin>(&mut self) {
        let build: Build<P::Kind> = |setup| setup.section.parse::<P>()?.build(setup);
        let schema = || schemars::schema_for!(P);
        self.0.push(Entry { kind: P::Kind::NAME, name: P::NAME, aliases: P::ALIASES, schema, build: Box::new(build) });
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The plugin that a section's `@type` names, or else `default`.
    pub fn find<K: Kind>(&self, section: &Section, default: Option<&str>) -> Result<&Entry, config::Error> {
        let param = section.type_param();
        let name = param.map(|param| param.value.as_str()).or(default);
        let name = name.ok_or_else(|| section.error(format!("<{}> needs a `@type`", section.name)))?;
        let of_kind = || self.0.iter().filter(|entry| entry.kind == K::NAME);
        of_kind().find(|entry| entry.names().any(|known| config::same_name(known, name))).ok_or_else(|| {
            let help = match config::suggest(name, of_kind().flat_map(Entry::names)) {
                Some(similar) => format!("did you mean `{similar}`?"),
                None => format!("there are: {}", of_kind().map(|entry| entry.name).collect::<Vec<_>>().join(", ")),
            };
            let key = param.map_or("@type", |param| &param.key);
            section.error_at(key, format!("unknown {} plugin `{name}`", K::NAME)).with_help(help)
        })
    }
}
