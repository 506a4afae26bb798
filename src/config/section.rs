//! The tree of sections and parameters that a configuration file holds.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::Snippet;
use super::secrets::{self, Paths};
use super::{Error, Place};
use crate::metrics::redact;

/// Identifies a parameter or section that the user wrote. A copy has the id of its original, so reading the copy counts
/// as reading the original.
#[derive(Clone, Debug, Default, Eq)]
pub struct Id(Arc<()>);

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One `key value` line. Arrays and hashes are held as JSON text.
#[derive(Clone)]
pub struct Param {
    pub(crate) key: String,
    pub(crate) value: String,
    /// The value is the JSON of a null, or of a number, boolean or list in YAML.
    pub(crate) is_json: bool,
    /// The value as it was written, if it takes text from the environment, a file or a command.
    pub(crate) written: Option<String>,
    /// The value as it was written, if it has any embedded Ruby.
    pub(crate) unexpanded: Option<String>,
    pub(crate) place: Place,
    pub(crate) id: Id,
}

impl Param {
    pub(crate) fn new(key: impl Into<String>, value: impl Into<String>, place: Place) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            is_json: false,
            written: None,
            unexpanded: None,
            place,
            id: Id::default(),
        }
    }

    /// The value as it was written, without secrets. All secrets are known only once the pipeline is built.
    pub(crate) fn shown(&self) -> String {
        self.masked(self.written.as_ref().unwrap_or(&self.value))
    }

    /// A form of the value, without secrets.
    fn masked(&self, text: &str) -> String {
        if self.place.hides(&self.key, &self.value) {
            return "xxxxxx".into();
        }
        secrets::mask(text, Paths::Tokens)
    }

    /// An error about this parameter, which quotes its value only if `shown` would.
    pub(crate) fn error(&self, message: impl fmt::Display) -> Error {
        if self.shown() == self.value {
            return Error::new(&self.place, message);
        }
        Error::new(&self.place, secrets::hide_quoted(&message.to_string(), &self.value))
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
    pub(crate) name: String,
    pub(crate) arg: String,
    /// The argument as it was written, if it takes text from the environment, a file or a command.
    pub(super) written_arg: Option<String>,
    /// The argument as it was written, if it has any embedded Ruby.
    pub(super) unexpanded_arg: Option<String>,
    pub(crate) params: Vec<Param>,
    pub(crate) children: Vec<Section>,
    pub(crate) place: Place,
    pub(super) id: Id,
    /// In the root, the embedded Ruby that has needed a real Ruby.
    pub(crate) snippets: Vec<Snippet>,
    /// In the root, what `config_include_dir` has led to.
    pub(crate) include_folder: IncludeFolder,
}

#[derive(Clone, Debug, Default)]
pub struct IncludeFolder {
    /// The files that were read only because they are in the folder.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<Error>,
}

impl Section {
    pub(crate) fn new(name: impl Into<String>, arg: impl Into<String>, place: Place) -> Self {
        Self {
            name: name.into(),
            arg: arg.into(),
            written_arg: None,
            unexpanded_arg: None,
            params: Vec::new(),
            children: Vec::new(),
            place,
            id: Id::default(),
            snippets: Vec::new(),
            include_folder: IncludeFolder::default(),
        }
    }

    /// An empty section for copies of this one's parameters. It has this one's id, so a misspelt parameter here gets
    /// hints from the names that both sections accept.
    pub(crate) fn implied_child(&self, name: &str) -> Self {
        Self { id: self.id.clone(), ..Self::new(name, "", self.place.clone()) }
    }

    /// Adds or changes a parameter. An added one has the section's id, so it is never reported as unused.
    pub(crate) fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let key = key.into();
        match self.params.iter_mut().find(|old| old.key == key) {
            Some(old) => *old = Param { id: old.id.clone(), ..Param::new(key, value, old.place.clone()) },
            None => self.params.push(Param { id: self.id.clone(), ..Param::new(key, value, self.place.clone()) }),
        }
    }

    /// Removes a parameter at any depth. Returns whether there was one.
    pub(super) fn remove_param(&mut self, id: &Id) -> bool {
        self.params.extract_if(.., |param| param.id == *id).count() > 0
            || self.children.iter_mut().any(|child| child.remove_param(id))
    }

    pub(crate) fn param(&self, key: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.key == key)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.param(key).is_some()
    }

    /// An error that points at this section.
    pub(crate) fn error(&self, message: impl fmt::Display) -> Error {
        Error::new(&self.place, message)
    }

    /// An error that points at a parameter, or at this section if the parameter is absent.
    pub(crate) fn error_at(&self, key: &str, message: impl fmt::Display) -> Error {
        self.param(key).map_or_else(|| self.error(&message), |param| param.error(&message))
    }

    /// What the section holds, in the configuration's language and without secrets.
    pub(crate) fn dump(&self) -> String {
        let line = |param: &Param| format!("{} {}", redact(&param.key), param.shown());
        self.written(&line, &|section| section.written_arg.as_ref().unwrap_or(&section.arg).clone())
    }

    /// Like `dump`, but without the result of any embedded Ruby, so that it is the same on each host.
    pub(crate) fn portable_text(&self) -> String {
        let line = |param: &Param| {
            format!("{} {:?}", redact(&param.key), param.masked(param.unexpanded.as_ref().unwrap_or(&param.value)))
        };
        self.written(&line, &|section| section.unexpanded_arg.as_ref().unwrap_or(&section.arg).clone())
    }

    /// Like `dump`, but includes secrets and quotes the values, so that the result can be loaded.
    pub(crate) fn text(&self) -> String {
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

    /// The whole section on one line, including secrets.
    pub(crate) fn outline(&self) -> String {
        let params = self.params.iter().map(|param| format!("{}={} ", param.key, param.value));
        let children = self.children.iter().map(|child| child.outline() + " ");
        format!("{self} {}</>", params.chain(children).collect::<String>())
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
