//! Records what the plugins have read of a configuration, and collects the warnings about it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::section::Id;
use super::{Error, Section, secrets, suggest};

/// The record of one load of a configuration. A `SectionReader` adds to it, so that the sections themselves never
/// change. Clones add to the same record.
#[derive(Clone, Default)]
pub struct Usage {
    /// Each parameter and section that has been read. A section comes with the names that were looked up in it, which
    /// are what a misspelt name may have meant.
    read: Arc<Mutex<HashMap<Id, BTreeSet<String>>>>,
    warnings: Arc<Mutex<Vec<Error>>>,
}

impl Usage {
    pub(super) fn mark(&self, id: &Id) {
        self.read.lock().entry(id.clone()).or_default();
    }

    pub(super) fn unmark(&self, id: &Id) {
        self.read.lock().remove(id);
    }

    pub(super) fn note_lookup(&self, section: &Section, name: &str) {
        self.read.lock().entry(section.id.clone()).or_default().insert(name.into());
    }

    pub(super) fn warn(&self, warning: Error) {
        self.warnings.lock().push(warning);
    }

    pub(super) fn warning_count(&self) -> usize {
        self.warnings.lock().len()
    }

    pub(super) fn truncate_warnings(&self, count: usize) {
        self.warnings.lock().truncate(count);
    }

    pub fn is_marked(&self, id: &Id) -> bool {
        self.read.lock().contains_key(id)
    }

    /// Whether anything in the section has been read.
    pub(super) fn was_read(&self, section: &Section) -> bool {
        self.is_marked(&section.id)
            || section.params.iter().any(|param| self.is_marked(&param.id))
            || section.children.iter().any(|child| self.was_read(child))
    }

    pub(super) fn lookups(&self, section: &Section) -> BTreeSet<String> {
        self.read.lock().get(&section.id).cloned().unwrap_or_default()
    }

    /// The name that a misspelt `word` in `section` was probably meant to be.
    pub(super) fn meant(&self, section: &Section, word: &str) -> Option<String> {
        let lookups = self.lookups(section);
        let absent = lookups.iter().filter(|name| !section.has(name));
        suggest(word, absent).filter(|_| !lookups.contains(word)).map(String::from)
    }

    /// The plugins' warnings, each once even if its section was read twice.
    pub fn warnings(&self) -> Vec<Error> {
        let mut seen = HashSet::new();
        self.warnings.lock().iter().filter(|warning| seen.insert(warning.one_line())).cloned().collect()
    }

    /// A warning for each parameter and section, at any depth, that nothing has read.
    pub fn unused(&self, section: &Section) -> Vec<Error> {
        let mut warnings = Vec::new();
        for param in section.params.iter().filter(|param| !self.is_marked(&param.id)) {
            // It may be a misspelt secret.
            param.place.conceal();
            let message =
                format!("parameter `{}` in {section} is not used", secrets::redacted_key(&param.key, &param.value));
            warnings
                .push(Error::new(&param.place, message).with_suggestion(self.meant(section, &param.key).as_deref()));
        }
        for child in &section.children {
            if self.was_read(child) {
                warnings.append(&mut self.unused(child));
            } else {
                let message = format!("section <{}> is not used in {section}", child.name);
                warnings.push(child.error(message).with_suggestion(self.meant(section, &child.name).as_deref()));
            }
        }
        warnings
    }
}
