//! Reads the parameters of a section, and records which of them are used.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use super::section::Id;
use super::usage::Usage;
use super::{Error, Param, Section};

/// A section of the configuration, as a plugin reads it. The agent warns about each parameter that nothing has read.
#[derive(Clone, Copy)]
pub struct SectionReader<'a> {
    pub(crate) raw: &'a Section,
    pub(super) usage: Option<&'a Usage>,
}

impl Section {
    pub(crate) fn tracked<'a>(&'a self, usage: &'a Usage) -> SectionReader<'a> {
        SectionReader { raw: self, usage: Some(usage) }
    }

    /// A reader that records nothing, and drops its warnings.
    pub(crate) fn untracked(&self) -> SectionReader<'_> {
        SectionReader { raw: self, usage: None }
    }

    /// The section's type, without recording that it was read.
    pub(crate) fn written_type(&self) -> Option<&str> {
        Some(&self.untracked().type_param()?.value)
    }
}

impl<'a> SectionReader<'a> {
    /// A reader of another section, such as a changed copy of this one, that shares this reader's `Usage`.
    pub(crate) fn reading<'b>(self, section: &'b Section) -> SectionReader<'b>
    where
        'a: 'b,
    {
        SectionReader { raw: section, usage: self.usage }
    }

    /// Clones the section and the `Usage`, for code that cannot borrow them.
    pub(crate) fn to_parts(self) -> (Section, Usage) {
        (self.raw.clone(), self.usage.cloned().unwrap_or_default())
    }

    /// The text of a parameter.
    pub fn get(self, key: &str) -> Option<&'a str> {
        self.read(key).map(|param| param.value.as_str())
    }

    /// The text after the section's name, such as the pattern of a `<match>`.
    pub fn argument(self) -> &'a str {
        &self.raw.arg
    }

    /// The first child of that name.
    pub fn child(self, name: &str) -> Option<Self> {
        self.children_named(name).next()
    }

    /// The children of that name. Each one that the iterator yields counts as used.
    pub fn children_named(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.would_accept(name);
        let name = name.to_owned();
        let named = self.raw.children.iter().filter(move |child| child.name == name);
        named.map(move |child| self.reading(child)).inspect(|child| child.mark(&child.id))
    }

    /// `@type`, or else the old `type`.
    pub(crate) fn type_param(self) -> Option<&'a Param> {
        self.read("@type").or_else(|| self.read("type"))
    }

    /// An error that points at this section. Its help names any misspelt child section, which may be the real cause.
    pub fn error(self, message: impl fmt::Display) -> Error {
        let help = self.usage.and_then(|usage| {
            self.children.iter().filter(|child| !usage.was_read(child)).find_map(|child| {
                let meant = usage.meant(&self, &child.name)?;
                Some(format!("is <{}> at {} a misspelling of <{meant}>?", child.name, child.place))
            })
        });
        Error { help, ..self.raw.error(message) }
    }

    /// An error that points at a parameter, or at this section if the parameter is absent.
    pub fn error_at(self, key: &str, message: impl fmt::Display) -> Error {
        self.param(key).map_or_else(|| self.error(&message), |param| param.error(&message))
    }

    /// Tells the operator of a problem that does not prevent the configuration from running.
    pub fn warn(self, warning: Error) {
        if let Some(usage) = self.usage {
            usage.warn(warning);
        }
    }

    /// Fails if any of `keys` is set. It is for unsupported parameters and sections that would be unsafe to ignore.
    pub fn refuse(self, keys: &[&str], help: &str) -> Result<(), Error> {
        if let Some(child) = self.children.iter().find(|child| keys.contains(&&*child.name)) {
            return Err(child.error(format!("<{}> is not supported", child.name)).with_help(help));
        }
        let Some(param) = keys.iter().find_map(|key| self.param(key)) else { return Ok(()) };
        param.place.conceal();
        Err(Error::new(&param.place, format!("`{}` is not supported", param.key)).with_help(help))
    }

    /// Accepts parameters that have no effect, without a warning.
    pub fn ignore(self, keys: &[&str]) {
        keys.iter().for_each(|key| _ = self.get(key));
    }

    /// The section without those of `keys` that are empty or only white space. They count as used.
    pub(crate) fn without_empty(self, keys: &[&str]) -> Cow<'a, Section> {
        let mut section = Cow::Borrowed(self.raw);
        for param in self.raw.params.iter().filter(|param| keys.contains(&&*param.key) && param.value.trim().is_empty())
        {
            self.mark(&param.id);
            section.to_mut().remove_param(&param.id);
        }
        section
    }

    /// Accepts all that this section holds, without a warning.
    pub fn ignore_all(self) {
        self.mark(&self.id);
        self.params.iter().for_each(|param| self.mark(&param.id));
        self.children.iter().for_each(|child| self.reading(child).ignore_all());
    }

    /// Records that `name` is valid in this section, so that a misspelling of it gets a hint.
    pub(crate) fn would_accept(self, name: &str) {
        self.usage.inspect(|usage| usage.note_lookup(&self, name));
    }

    pub(super) fn read(self, key: &str) -> Option<&'a Param> {
        self.would_accept(key);
        self.raw.param(key).inspect(|param| self.mark(&param.id))
    }

    pub(super) fn mark(self, id: &Id) {
        self.usage.inspect(|usage| usage.mark(id));
    }
}

impl Deref for SectionReader<'_> {
    type Target = Section;

    fn deref(&self) -> &Section {
        self.raw
    }
}

impl fmt::Display for SectionReader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.raw.fmt(f)
    }
}
