//! The tree of sections and parameters, which keeps track of what has been read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::secrets::{self, Paths};
use super::{Error, Place, de, suggest};
use crate::metrics::redact;

/// Whether something has been read. Clones share the mark.
#[derive(Clone, Debug, Default)]
pub struct Used(Arc<AtomicBool>);

impl Used {
    pub fn mark(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_marked(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// One `key value` line. Arrays and hashes are held as JSON text.
#[derive(Clone)]
pub struct Param {
    pub key: String,
    pub value: String,
    /// The value is the JSON of a null, or of a number, boolean or list in YAML.
    pub is_json: bool,
    /// As it was written, if it takes text from the environment, a file or a command.
    pub written: Option<String>,
    pub place: Place,
    pub used: Used,
}

impl Param {
    pub fn new(key: impl Into<String>, value: impl Into<String>, place: Place) -> Self {
        Self { key: key.into(), value: value.into(), is_json: false, written: None, place, used: Used::default() }
    }

    /// The value as it was written, without secrets. Which those are is known once the pipeline is built.
    pub fn shown(&self) -> String {
        if self.place.hides(&self.key, &self.value) {
            return "xxxxxx".into();
        }
        secrets::mask(self.written.as_ref().unwrap_or(&self.value), Paths::Tokens)
    }

    /// An error about it, which quotes its value only if `shown` would.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        if self.shown() == self.value {
            return Error::new(&self.place, message);
        }
        Error::new(&self.place, secrets::without_quotes(&message.to_string(), &self.value))
    }
}

/// Leaves the value out, since it may be a secret.
impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Param").field("key", &self.key).field("place", &self.place).finish_non_exhaustive()
    }
}

/// `<name arg>` and all that it holds. No two parameters have the same key.
#[derive(Clone, Debug)]
pub struct Section {
    pub name: String,
    pub arg: String,
    /// As `Param::written`.
    pub(super) written_arg: Option<String>,
    pub params: Vec<Param>,
    pub children: Vec<Section>,
    pub place: Place,
    used: Used,
    /// Made from the parent's flat parameters, and not written by the user.
    pub(super) implied: bool,
    /// The names that readers have asked for, which are what a typo may have meant.
    asked: Arc<Mutex<BTreeSet<String>>>,
    /// What readers have to say about values that they take all the same.
    warnings: Arc<Mutex<Vec<Error>>>,
}

impl Section {
    pub fn new(name: impl Into<String>, arg: impl Into<String>, place: Place) -> Self {
        let (name, arg) = (name.into(), arg.into());
        Self {
            name,
            arg,
            written_arg: None,
            params: Vec::new(),
            children: Vec::new(),
            place,
            used: Used::default(),
            implied: false,
            asked: Arc::default(),
            warnings: Arc::default(),
        }
    }

    /// An empty section for copies of this one's parameters. Warnings are about the originals, with hints from both.
    pub fn implied_child(&self, name: &str) -> Self {
        Self { implied: true, asked: self.asked.clone(), ..Self::new(name, "", self.place.clone()) }
    }

    /// Adds or changes a parameter. The user did not write it, so it is never reported as unused.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let key = key.into();
        let place = self.param(&key).inspect(|old| old.used.mark()).map_or(&self.place, |old| &old.place).clone();
        let param = Param::new(key, value, place);
        param.used.mark();
        match self.params.iter_mut().find(|old| old.key == param.key) {
            Some(old) => *old = param,
            None => self.params.push(param),
        }
    }

    /// A parameter, without marking it used.
    pub fn param(&self, key: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.key == key)
    }

    /// A parameter's value, which counts as used from now on.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.read(key).map(|param| param.value.as_str())
    }

    /// One parameter, coerced as a struct's field would be.
    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.read(key).map(|param| de::from_param(param, self)).transpose()
    }

    pub fn has(&self, key: &str) -> bool {
        self.param(key).is_some()
    }

    /// The first child of that name, which counts as used from now on.
    pub fn child(&self, name: &str) -> Option<&Section> {
        self.children_named(name).next()
    }

    /// The children of that name. Each one yielded counts as used.
    pub fn children_named<'s>(&'s self, name: &str) -> impl Iterator<Item = &'s Section> + use<'s> {
        self.ask(name);
        let name = name.to_owned();
        self.children.iter().filter(move |child| child.name == name).inspect(|child| child.used.mark())
    }

    /// `@type`, or else the old `type`.
    pub fn type_param(&self) -> Option<&Param> {
        self.read("@type").or_else(|| self.read("type"))
    }

    /// Reads the parameters and child sections that `T` names. Others are left for other readers.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.used.mark();
        de::from_section(self)
    }

    /// An error that points at this section. Its help names a slip that may have hidden something from the reader.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error { help: self.slip(), ..Error::new(&self.place, message) }
    }

    /// An error that points at a parameter, or at this section if the parameter is absent.
    pub fn error_at(&self, key: &str, message: impl fmt::Display) -> Error {
        match self.param(key) {
            Some(param) => param.error(message),
            None => self.error(message),
        }
    }

    fn slip(&self) -> Option<String> {
        let asked = self.asked.lock();
        self.children.iter().filter(|child| !asked.contains(&child.name) && !child.was_read()).find_map(|child| {
            let meant = suggest(&child.name, asked.iter().filter(|name| !self.has(name)))?;
            Some(format!("is <{}> at {} a misspelling of <{meant}>?", child.name, child.place))
        })
    }

    /// Notes that `name` would mean something here, so that a misspelling of it gets a hint.
    pub fn would_accept(&self, name: &str) {
        self.asked.lock().insert(name.to_owned());
    }

    /// Fails at the first of `keys` that is set, for parameters and sections that it would be wrong to pass over.
    pub fn refuse(&self, keys: &[&str], help: &str) -> Result<(), Error> {
        if let Some(child) = self.children.iter().find(|child| keys.contains(&&*child.name)) {
            return Err(Error::new(&child.place, format!("<{}> is not supported", child.name)).with_help(help));
        }
        let Some(param) = keys.iter().find_map(|key| self.param(key)) else { return Ok(()) };
        param.place.conceal();
        Err(Error::new(&param.place, format!("`{}` is not supported", param.key)).with_help(help))
    }

    /// Takes parameters that have no effect here without a warning.
    pub fn pass_over(&self, keys: &[&str]) {
        keys.iter().for_each(|key| _ = self.get(key));
    }

    /// Adds to what [`Self::unused`] returns.
    pub fn warn(&self, warning: Error) {
        let mut warnings = self.warnings.lock();
        // A section may be read more than once.
        if warnings.iter().all(|known| known.message != warning.message) {
            warnings.push(warning);
        }
    }

    /// Marks this section and all that it holds as used.
    pub fn mark_used(&self) {
        self.used.mark();
        self.params.iter().for_each(|param| param.used.mark());
        self.children.iter().for_each(Section::mark_used);
    }

    /// A warning for each parameter and section, at any depth, that nobody has read, or read only in part.
    pub fn unused(&self) -> Vec<Error> {
        let mut warnings = Vec::new();
        self.collect_unused(&mut warnings);
        warnings
    }

    fn collect_unused(&self, warnings: &mut Vec<Error>) {
        warnings.extend_from_slice(&self.warnings.lock());
        let asked: Vec<String> = self.asked.lock().iter().filter(|name| !self.has(name)).cloned().collect();
        let meant = |word: &str| suggest(word, &asked).filter(|_| !self.asked.lock().contains(word));
        for param in self.params.iter().filter(|param| !param.used.is_marked()) {
            // Nobody has said what it is, so it may be a misspelt secret.
            param.place.conceal();
            let message = format!("parameter `{}` in {self} is not used", secrets::shown_key(&param.key, &param.value));
            warnings.push(Error::new(&param.place, message).with_suggestion(meant(&param.key)));
        }
        for param in self.params.iter().filter(|param| param.place.is_partly_read()) {
            warnings.push(Error::new(&param.place, format!("the text after the number in `{}` is ignored", param.key)));
        }
        for param in self.params.iter().filter(|param| param.place.keeps_equals_sign()) {
            let warning = Error::new(&param.place, format!("the `=` is a part of the text in `{}`", param.key));
            warnings.push(warning.with_help("a parameter is written `name value`"));
        }
        for child in self.children.iter().filter(|child| !child.implied) {
            if child.was_read() {
                child.collect_unused(warnings);
            } else {
                let message = format!("section <{}> is not used in {self}", child.name);
                warnings.push(Error::new(&child.place, message).with_suggestion(meant(&child.name)));
            }
        }
    }

    /// The names that readers have asked for.
    pub(super) fn asked(&self) -> BTreeSet<String> {
        self.asked.lock().clone()
    }

    pub(super) fn was_read(&self) -> bool {
        self.used.is_marked()
            || self.params.iter().any(|param| param.used.is_marked())
            || self.children.iter().any(Section::was_read)
    }

    /// What the section holds, in the configuration's language and without secrets.
    pub fn dump(&self) -> String {
        let line = |param: &Param| format!("{} {}", redact(&param.key), param.shown());
        self.written(&line, &|section| section.written_arg.as_ref().unwrap_or(&section.arg).clone())
    }

    /// The same with secrets, and quoted so that it loads as it is.
    pub fn text(&self) -> String {
        let escape = |c: char| match c {
            '\\' | '"' | '#' => format!("\\{c}"),
            '\n' | '\r' | '\t' => c.escape_default().to_string(),
            _ => c.into(),
        };
        self.written(
            &|param| format!("{} \"{}\"", param.key, String::from_iter(param.value.chars().map(escape))),
            &|section| section.arg.clone(),
        )
    }

    fn written(&self, line: &dyn Fn(&Param) -> String, arg: &dyn Fn(&Section) -> String) -> String {
        let params = self.params.iter().map(|param| line(param) + "\n");
        let children = self.children.iter().map(|child| {
            let inside = String::from_iter(child.written(line, arg).lines().map(|line| format!("  {line}\n")));
            let opening = format!("{} {}", child.name, arg(child));
            format!("<{}>\n{inside}</{}>\n", opening.trim_end(), child.name)
        });
        params.chain(children).collect()
    }

    /// The whole section on one line, secrets and all.
    pub fn outline(&self) -> String {
        let params = self.params.iter().map(|param| format!("{}={} ", param.key, param.value));
        let children = self.children.iter().map(|child| child.outline() + " ");
        format!("{self} {}</>", params.chain(children).collect::<String>())
    }

    pub(super) fn read(&self, key: &str) -> Option<&Param> {
        self.ask(key);
        self.param(key).inspect(|param| param.used.mark())
    }

    fn ask(&self, name: &str) {
        self.used.mark();
        self.would_accept(name);
    }
}

/// The opening tag, such as `<match app.**>`.
impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.arg.as_str() {
            "" => write!(f, "<{}>", self.name),
            // Attributes as in XML are a mistake, and may hold a password.
            arg if arg.contains("=\"") => write!(f, "<{} …>", self.name),
            arg => write!(f, "<{} {arg}>", self.name),
        }
    }
}
