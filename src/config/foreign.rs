//! What the agent does with a section that another program reads.

use super::protections::PROTECTIONS;
use super::typing::without_equals_sign;
use super::{Error, Names, Param, Section, SectionReader, secrets};

/// The agent reads these itself, in any section.
const OWN_KEYS: [&str; 7] = ["@type", "type", "@id", "id", "@log_level", "log_level", "message_matcher"];

impl SectionReader<'_> {
    pub(crate) fn type_error(self, message: impl std::fmt::Display) -> Error {
        self.raw.error_at(self.type_param().map_or("@type", |param| &param.key), message)
    }

    /// Runs `attempt`, and takes back its warnings if it fails.
    pub(crate) fn tentatively<T>(self, attempt: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let earlier = self.usage.map_or(0, |usage| usage.warning_count());
        attempt().inspect_err(|_| self.usage.iter().for_each(|usage| usage.truncate_warnings(earlier)))
    }

    /// Keeps a parameter's value out of messages.
    pub(crate) fn mark_secret(self, key: &str) {
        if let Some(param) = self.raw.param(key) {
            param.place.conceal();
            secrets::add_parameter(key, &param.value);
        }
    }

    /// As `mark_secret`, for each parameter at any depth whose name says that it is one.
    pub(crate) fn mark_secrets_by_name(self) {
        let secret = self.raw.params.iter().filter(|param| secrets::is_likely_secret(&param.key, &param.value));
        secret.for_each(|param| self.mark_secret(&param.key));
        self.raw.children.iter().for_each(|child| self.reading(child).mark_secrets_by_name());
    }

    /// Records that everything in the section has been read, except `unused` and the children that are `left` to
    /// others. With `is_strict`, which suits a type that is built in, misspelt protections are refused as usual.
    pub(crate) fn mark_all_but(self, unused: &[&Param], left: &dyn Fn(&Section) -> bool, is_strict: bool) {
        if !is_strict || self.params.is_empty() && self.children.is_empty() {
            self.mark(&self.id);
        }
        for param in &self.params {
            if OWN_KEYS.contains(&&*param.key) || !unused.iter().any(|other| std::ptr::eq(*other, param)) {
                self.mark(&param.id);
            } else if !matches!(&*self.name, "parse" | "format") && param.id != self.id {
                // A built-in may have read it before it refused the section. A parser or formatter may have copies of
                // flat parameters, which count as read if its owner reads them.
                self.usage.inspect(|usage| usage.unmark(&param.id));
            }
        }
        let children = self.raw.children.iter().filter(|child| !left(child));
        children.for_each(|child| self.reading(child).mark_all_but(unused, &|_| false, is_strict));
        if is_strict && self.usage.is_some_and(|usage| usage.was_read(&self)) {
            PROTECTIONS.iter().for_each(|name| self.would_accept(name));
        }
    }
}

impl Section {
    /// A parameter, at any depth, that Fluentd would take as it is and then leak events: a mistyped name of a field to
    /// remove or to match, or an empty key.
    pub(crate) fn unsafe_param(&self) -> Option<&Param> {
        let is_mistyped = |param: &&Param| {
            let stem = param.key.trim_end_matches(|c: char| c.is_ascii_digit());
            let is_rule = stem != param.key && matches!(stem, "regexp" | "exclude" | "rewriterule");
            let (names, separator) = if is_rule { (Names::Fields, ' ') } else { (Names::of(&param.key), ',') };
            let items =
                param.value.split(separator).take(if is_rule || names == Names::Matches { 1 } else { usize::MAX });
            let has_equals_sign = without_equals_sign(&param.value) != param.value && param.place.has_equals_sign();
            let is_list = param.value.starts_with(['[', '{']);
            names != Names::Nothing
                && !is_list
                && (has_equals_sign || items.map(str::trim_ascii).any(|item| names.check(item).is_err()))
        };
        let own = self
            .params
            .iter()
            .filter(|_| self.name != "record")
            .find(|param| is_mistyped(param) || param.key == "shared_key" && param.value.is_empty());
        own.or_else(|| self.children.iter().find_map(Self::unsafe_param))
    }
}
