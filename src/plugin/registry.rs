//! Finds plugins by kind and name.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::Schema;
use serde_json::Value as Json;

use super::{Destination, Filter, Flat, Formatter, Input, Parser, RubyCause, Setup};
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
    /// The parameters that count as not set if they are empty, as a variable is that is missing from the environment.
    const UNSET_IF_EMPTY: &'static [&'static str] = &[];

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
            return match setup.registry().overriding_file(self) {
                Some(file) => Err(needs_fluentd(section, &self.name, file).with_help(format!(
                    "{INSTALL_FLUENTD}. If the built-in `{}` does the same, say so with `touch {}`",
                    self.name,
                    file.with_extension(WAIVER).display()
                ))),
                None => build(setup),
            };
        };
        let mut section = section.raw.clone();
        section.set(SCRIPT_KEY, script);
        build(&setup.with_section(&section))
    }
}

/// A file with this extension beside a Ruby file says that the built-in plugin may run in its place. Moving the Ruby
/// file away would keep td-agent from starting again.
const WAIVER: &str = "builtin";

const INSTALL_FLUENTD: &str = "install Fluentd, or name its command with --fluentd, and the plugin runs there; or \
                               write it in Lua, as docs/porting-plugins.md shows";

fn needs_fluentd(section: SectionReader<'_>, name: &str, file: &Path) -> config::Error {
    section.type_error(format!("the plugin `{name}` is the Ruby file {}, and there is no Fluentd", file.display()))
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
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { entries: Vec::new(), ruby_files: Vec::new(), left_out: Vec::new(), script_folders: Vec::new() }
    }

    /// Adds a plugin. It replaces any earlier plugin of the same name, so a new built-in of a later release cannot
    /// take its place.
    pub fn add<P: Plugin>(&mut self) {
        let build: Build<P::Kind> = |setup| {
            let section = setup.section();
            section.reading(&section.without_empty(P::UNSET_IF_EMPTY)).parse::<P>()?.build(setup)
        };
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

    /// The kind, name and file of each Ruby plugin in the plugin folders, unless a native plugin takes precedence.
    pub(crate) fn ruby_plugins(&self) -> impl Iterator<Item = (&'static str, &str, &Path)> {
        self.ruby_files.iter().filter_map(|(kind, name, _)| {
            let kind = (*kind)?;
            let native = self.entries.iter().find(|entry| entry.kind == kind && entry.is_named(name));
            let file = native.map_or_else(|| self.ruby_file(kind, name), |entry| self.overriding_file(entry))?;
            Some((kind, name.as_str(), file))
        })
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
            let error = section.type_error(format!("this build cannot run the {kind} plugin `{name}`"));
            return Err(error.with_help(format!("use a package, or build with `--features {feature}`")));
        }
        self.entry::<K>(name).ok_or_else(|| self.unknown::<K>(section, name, None))
    }

    fn entry<K: Kind>(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.kind == K::NAME && entry.is_named(name))
    }

    /// The Ruby file that takes the place of a built-in plugin.
    fn overriding_file(&self, entry: &Entry) -> Option<&Path> {
        let file = entry.names().find_map(|name| self.ruby_file(entry.kind, name));
        file.filter(|file| entry.is_built_in && !file.with_extension(WAIVER).exists())
    }

    /// Why Fluentd is to be asked for a plugin that could not be built. `None` for one that Fluentd cannot have.
    pub(super) fn ruby_cause<K: Kind>(&self, name: &str, refusal: &config::Error) -> Option<RubyCause> {
        let is_script =
            |(kind, own, feature): &(&str, String, &str)| *kind == K::NAME && own == name && *feature == "lua";
        let file = match self.entry::<K>(name) {
            _ if self.left_out.iter().any(is_script) => return None,
            Some(entry) if !entry.is_built_in || entry.script.is_some() || entry.name == "lua" => return None,
            Some(entry) => self.overriding_file(entry).ok_or_else(|| RubyCause::Refused(refusal.message.clone())),
            None => self.ruby_file(K::NAME, name).ok_or(RubyCause::NotBuiltIn),
        };
        Some(file.map_or_else(|cause| cause, |file| RubyCause::File(file.into())))
    }

    /// The error for a type that is not built in. `fluentd` is the command that does not have it either.
    pub(super) fn unknown<K: Kind>(
        &self,
        section: SectionReader<'_>,
        name: &str,
        fluentd: Option<&str>,
    ) -> config::Error {
        if let Some(file) = self.ruby_file(K::NAME, name).filter(|_| fluentd.is_none()) {
            return needs_fluentd(section, name, file).with_help(INSTALL_FLUENTD);
        }
        let (cause, way_out) = match fluentd {
            Some(command) => {
                (format!("`{command}` does not have it"), "install its gem there, or give its folder with -p")
            }
            None => ("there is no Fluentd".into(), INSTALL_FLUENTD),
        };
        let names = self.entries.iter().filter(|entry| entry.kind == K::NAME).flat_map(Entry::names);
        let help = match config::suggest(name, names) {
            _ if name.starts_with('/') => {
                "a regex needs its closing slash, and quotes if it has a space before a `#`".into()
            }
            Some(similar) => format!("did you mean `{similar}`? If not, {way_out}"),
            None => format!("{way_out}. `tailfwd plugins` lists what there is"),
        };
        section
            .type_error(format!("unknown {} plugin `{name}`: it is not built in, and {cause}", K::NAME))
            .with_help(help)
    }
}
