//! Finds plugins by kind and name.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::Schema;
use serde_json::Value as Json;

use super::{Destination, Filter, Flat, Formatter, Input, Parser, Setup};
use crate::config::{self, SectionReader};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

/// The parameters of a plugin. The struct's doc comments are the plugin's reference page. Text is coerced to the types
/// of its fields, and a field that is a struct reads a section. Neither works under serde's `flatten`.
pub trait Plugin: DeserializeOwned + JsonSchema + 'static {
    /// A `Box` of `dyn Input`, `dyn Parser`, `dyn Filter` or `dyn Formatter`, or for an output a `Destination`.
    type Kind: Kind;
    /// Its name in `@type`. Letter case, `_` and `-` make no difference.
    const NAME: &'static str;
    /// Its other names.
    const ALIASES: &'static [&'static str] = &[];
    /// The flat parameters of Fluentd v0.12 that it takes. By default an input takes the `<parse>` group, and an output
    /// the `<inject>`, `<format>` and `<buffer>` groups.
    const FLAT: &'static [Flat] = <Self::Kind as Named>::FLAT;

    /// Builds the plugin. It must open no socket and write no file, so that a check is harmless. The result may
    /// never be started: at a reload, a source whose section is unchanged keeps running instead.
    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error>;
}

/// The parameter that gives a `lua` plugin its script, if the section's `@type` names a script in a plugin folder.
pub const SCRIPT_KEY: &str = "@script";

/// The type that one of the five kinds of plugin builds. This trait is sealed.
pub trait Kind: Named {}

impl<K: Named> Kind for K {}

pub trait Named: 'static {
    const NAME: &'static str;
    const FLAT: &'static [Flat] = &[];
}

impl Named for Box<dyn Input> {
    const NAME: &'static str = "input";
    const FLAT: &'static [Flat] = &[Flat::Parse];
}

impl Named for Box<dyn Parser> {
    const NAME: &'static str = "parser";
}

impl Named for Box<dyn Filter> {
    const NAME: &'static str = "filter";
}

impl Named for Box<dyn Formatter> {
    const NAME: &'static str = "formatter";
}

impl Named for Destination {
    const NAME: &'static str = "output";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format, Flat::Buffer("")];
}

type Build<K> = fn(&Setup<'_>) -> Result<K, config::Error>;

#[derive(Clone)]
pub struct Entry {
    pub kind: &'static str,
    pub name: String,
    pub aliases: &'static [&'static str],
    pub flat: &'static [Flat],
    /// Describes the parameters.
    pub schema: Arc<dyn Fn() -> Schema + Send + Sync>,
    /// A `Build` of the entry's kind.
    build: Arc<dyn Any + Send + Sync>,
    script: Option<String>,
    is_built_in: bool,
}

impl Entry {
    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name.as_str()).chain(self.aliases.iter().copied())
    }

    fn is_named(&self, name: &str) -> bool {
        self.names().any(|known| config::same_name(known, name))
    }

    /// The names of the plugin's own parameters and sections.
    pub fn keys(&self) -> Vec<String> {
        let schema = (self.schema)();
        let properties = schema.get("properties").and_then(|properties| properties.as_object());
        properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
    }

    pub fn build<K: Kind>(&self, setup: &Setup<'_>) -> Result<K, config::Error> {
        let section = setup.section();
        let build = self.build.downcast_ref::<Build<K>>();
        let build =
            build.ok_or_else(|| section.error(format!("`{}` is not a plugin of the kind `{}`", self.name, K::NAME)))?;
        let Some(script) = &self.script else {
            let ruby_file = self.names().find_map(|name| setup.registry().ruby_file(self.kind, name));
            if let Some(file) = ruby_file.filter(|_| self.is_built_in)
                && let waiver = file.with_extension("builtin")
                && !waiver.exists()
            {
                let message = format!(
                    "{} is Ruby and is not run, and the built-in `{}` may not do what it does",
                    file.display(),
                    self.name
                );
                // Moving the file away would keep td-agent from starting again.
                let help = format!(
                    "if the built-in does the same, say so with `touch {}`; if not, write the plugin again in Lua, as \
                     docs/porting-plugins.md shows",
                    waiver.display()
                );
                return Err(section.error_at(type_key(section), message).with_help(help));
            }
            return build(setup);
        };
        let mut section = section.raw.clone();
        section.set(SCRIPT_KEY, script);
        build(&setup.with_section(&section))
    }
}

fn type_key(section: SectionReader<'_>) -> &str {
    section.type_param().map_or("@type", |param| &param.key)
}

/// The plugins that a configuration can name.
#[derive(Clone)]
pub struct Registry {
    entries: Vec<Entry>,
    /// The Ruby files in the plugin folders, each with its plugin's kind, if known, and name.
    ruby_files: Vec<(Option<&'static str>, String, PathBuf)>,
    /// The plugins that this build lacks: the kind, the name and the cargo feature of each.
    left_out: Vec<(&'static str, String, &'static str)>,
    script_folders: Vec<PathBuf>,
    /// For a section of an unknown type, what to write instead.
    pub(crate) replacement: fn(SectionReader<'_>) -> Option<String>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self {
            entries: Vec::new(),
            ruby_files: Vec::new(),
            left_out: Vec::new(),
            script_folders: Vec::new(),
            replacement: |_| None,
        }
    }

    /// Adds a plugin. It replaces any earlier plugin of the same name, so a new built-in of a later release cannot
    /// take its place.
    pub fn add<P: Plugin>(&mut self) {
        let build: Build<P::Kind> = |setup| setup.section().parse::<P>()?.build(setup);
        let kind = <P::Kind as Named>::NAME;
        let name = P::NAME.into();
        let schema = Arc::new(|| schemars::schema_for!(P));
        self.put_first(Entry {
            kind,
            name,
            aliases: P::ALIASES,
            flat: P::FLAT,
            schema,
            build: Arc::new(build),
            script: None,
            is_built_in: false,
        });
    }

    /// Marks the plugins added so far as built in.
    pub(crate) fn into_built_in(mut self) -> Self {
        self.entries.iter_mut().for_each(|entry| entry.is_built_in = true);
        self
    }

    /// Makes a section of this type an error that names the missing cargo feature, unless such a plugin is added later.
    pub(crate) fn leave_out(&mut self, kind: &'static str, name: &str, feature: &'static str) {
        self.left_out.push((kind, name.into(), feature));
    }

    fn put_first(&mut self, entry: Entry) {
        self.left_out.retain(|(kind, name, _)| *kind != entry.kind || !entry.is_named(name));
        self.entries.retain(|other| other.kind != entry.kind || !config::same_name(&other.name, &entry.name));
        self.entries.insert(0, entry);
    }

    /// Registers the script at `path` as the plugin `name`, replacing any plugin of that kind and name. `describe`
    /// turns the schema of the `lua` plugin into the script's schema.
    pub(crate) fn add_script(
        &mut self,
        kind: &str,
        name: &str,
        path: &Path,
        describe: impl Fn(Json) -> Json + Send + Sync + 'static,
    ) {
        let lua = self.entries.iter().find(|entry| entry.kind == kind && entry.name == "lua" && entry.script.is_none());
        let Some(lua @ Entry { schema: general, .. }) = lua.filter(|lua| !name.is_empty() && !lua.is_named(name))
        else {
            return;
        };
        let general = general.clone();
        let schema = Arc::new(move || Schema::try_from(describe(general().to_value())).unwrap_or_default());
        let entry = Entry { name: name.into(), schema, script: Some(path.display().to_string()), ..lua.clone() };
        self.put_first(entry);
    }

    pub(crate) fn add_ruby_file(&mut self, kind: Option<&'static str>, name: &str, path: &Path) {
        self.ruby_files.push((kind, name.into(), path.into()));
    }

    fn ruby_file(&self, kind: &str, name: &str) -> Option<&Path> {
        let mut of_kind = self.ruby_files.iter().filter(|file| file.0.is_none_or(|own| own == kind));
        of_kind.find(|(_, own, _)| config::same_name(own, name)).map(|(_, _, path)| path.as_path())
    }

    pub(crate) fn set_script_folders(&mut self, folders: Vec<PathBuf>) {
        self.script_folders = folders;
    }

    pub(crate) fn script_folders(&self) -> &[PathBuf] {
        &self.script_folders
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The plugin that a section's `@type` names, or else `default`.
    pub(crate) fn find<K: Kind>(
        &self,
        section: SectionReader<'_>,
        default: Option<&str>,
    ) -> Result<&Entry, config::Error> {
        let name = section.type_param().map(|param| param.value.as_str()).or(default);
        let name = name.ok_or_else(|| section.error(format!("<{}> needs a `@type`", section.name)))?;
        let left_out = self.left_out.iter().find(|(kind, own, _)| *kind == K::NAME && config::same_name(own, name));
        if let Some((kind, _, feature)) = left_out {
            let error =
                section.error_at(type_key(section), format!("this build cannot run the {kind} plugin `{name}`"));
            return Err(error.with_help(format!("use a package, or build with `--features {feature}`")));
        }
        let of_kind = || self.entries.iter().filter(|entry| entry.kind == K::NAME);
        of_kind().find(|entry| entry.is_named(name)).ok_or_else(|| {
            let unknown = format!("unknown {} plugin `{name}`", K::NAME);
            if let Some(file) = self.ruby_file(K::NAME, name) {
                let error = section
                    .error_at(type_key(section), format!("{unknown}: {} is Ruby, and is not run", file.display()));
                return error.with_help("write it again in Lua; docs/porting-plugins.md shows how");
            }
            let help = match config::suggest(name, of_kind().flat_map(Entry::names)) {
                Some(similar) => format!("did you mean `{similar}`?"),
                None => format!(
                    "there are: {}",
                    Vec::from_iter(BTreeSet::from_iter(of_kind().map(|entry| &*entry.name))).join(", ")
                ),
            };
            section.error_at(type_key(section), unknown).with_help(help)
        })
    }
}
