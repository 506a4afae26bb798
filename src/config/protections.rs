//! Protections: parameters and sections that remove sensitive data or restrict senders. Fluentd ignores a misspelt one
//! and runs. Here the configuration is refused.

use super::{Error, Names, Param, Section, Usage, suggest};

/// A misspelling of one of these is refused. `exclude` also covers `exclude1` and so on.
pub const PROTECTIONS: [&str; 17] = [
    "remove_keys",
    "keep_keys",
    "whitelist_keys",
    "renew_record",
    "exclude_fields",
    "exclude_path",
    "exclude",
    "replace",
    "record",
    "filter",
    "security",
    "transport",
    "shared_key",
    "user_auth",
    "allow_anonymous_source",
    "client_cert_auth",
    "message_matcher",
];

fn stem(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn is_misspelt_protection(name: &str, meant: &str, is_section: bool) -> bool {
    // `include` is close to `exclude` and means the opposite.
    let is_other_word = name.starts_with("include") || !is_section && matches!(meant, "record" | "filter");
    meant != name && !is_other_word && PROTECTIONS.contains(&stem(meant))
}

/// Whether a second `key` in a `section` would undo a protection, as only the last counts.
pub fn must_be_single(section: &str, key: &str) -> bool {
    match section {
        "record" => false,
        "exclude" | "replace" => matches!(key, "key" | "pattern" | "expression"),
        _ => Names::of(key) == Names::FieldsToRemove || matches!(stem(key), "exclude" | "replace"),
    }
}

impl Usage {
    /// An error for each protection, at any depth, that is misspelt or placed where nothing reads it.
    pub fn unread_protections(&self, section: &Section) -> Vec<Error> {
        let asked = self.lookups(section);
        let help = |name: &str, is_section: bool| match suggest(name.trim_end_matches(':'), &asked) {
            Some(meant) if is_misspelt_protection(name, meant, is_section) => Some(format!("did you mean `{meant}`?")),
            _ if name == "remove_keys" || is_section && matches!(name, "security" | "exclude" | "replace") => {
                Some("move it to a plugin that takes it, or remove it".into())
            }
            _ => None,
        };
        let continues = |list: &Param| Names::of(&list.key) == Names::FieldsToRemove && list.value.ends_with(',');
        // In `<record>` it would be read as the name of a field to add.
        let is_misplaced = |param: &Param| section.name == "record" && param.key == "remove_keys";
        let params =
            section.params.iter().enumerate().filter(|(_, param)| !self.is_marked(&param.id) || is_misplaced(param));
        let params = params.filter_map(|(index, Param { key, place, .. })| {
            let is_continuation = section.params[..index].last().is_some_and(continues);
            let help =
                if is_continuation { "a list must be on one line, or be JSON".into() } else { help(key, false)? };
            Some((key, place, help))
        });
        let (read, unread): (Vec<_>, Vec<_>) = section.children.iter().partition(|child| self.was_read(child));
        let sections =
            unread.into_iter().filter_map(|child| Some((&child.name, &child.place, help(&child.name, true)?)));
        let errors = params.chain(sections).map(|(name, place, help)| {
            place.conceal();
            Error::new(place, format!("`{name}` in {section} is not used, so it protects nothing")).with_help(help)
        });
        errors.chain(read.into_iter().flat_map(|child| self.unread_protections(child))).collect()
    }
}
