//! A section while it is being loaded, in any of the grammars.

use std::collections::HashMap;

use super::{Error, Param, Place, Section, protections, secrets, suggest};

const RESERVED_KEYS: [&str; 5] = ["@type", "@id", "@label", "@log_level", "@include"];
pub const ROOT: &str = "ROOT";

/// How a value was written. `Param` has the same fields.
#[derive(Default)]
pub struct Form {
    pub is_json: bool,
    pub written: Option<String>,
    pub unexpanded: Option<String>,
}

/// A section that is still being read. A repeated parameter keeps its first position and its last value.
pub struct SectionBuilder {
    pub section: Section,
    params: Vec<Option<Param>>,
    positions: HashMap<String, usize>,
}

impl SectionBuilder {
    pub fn new(name: &str, arg: &str, place: Place) -> Self {
        Self { section: Section::new(name, arg, place), params: Vec::new(), positions: HashMap::new() }
    }

    pub fn root() -> Self {
        Self::new(ROOT, "", Place::default())
    }

    /// Whether the user chooses the keys, as in `<record>`.
    pub fn has_user_keys(&self) -> bool {
        matches!(self.section.name.as_str(), "record" | "labels" | "initlabels")
    }

    /// Without a value, the parameter is left to its default. A field of `<record>` has no default, and is null.
    pub fn set(&mut self, key: String, value: Option<String>, form: Form, place: Place) -> Result<(), Error> {
        check_prefix(&key, &self.section, &place)?;
        let position = *self.positions.entry(key.clone()).or_insert_with(|| {
            self.params.push(None);
            self.params.len() - 1
        });
        if let Some(earlier) = self.params[position].as_ref().filter(|earlier| Some(&earlier.value) != value.as_ref())
            && protections::must_be_single(&self.section.name, &key)
        {
            let message = format!("`{key}` is given twice, so the one at {} would have no effect", earlier.place);
            return Err(Error::new(place, message).with_help("join them, or give each a section of its own"));
        }
        value.iter().for_each(|value| secrets::add_urls(value));
        let is_json = form.is_json || value.is_none();
        let value = value.or_else(|| (self.section.name == "record").then(|| "null".into()));
        self.params[position] = value.map(|value| Param {
            is_json,
            written: form.written,
            unexpanded: form.unexpanded,
            ..Param::new(key, value, place)
        });
        Ok(())
    }

    pub fn finish(mut self) -> Section {
        self.section.params = self.params.into_iter().flatten().collect();
        self.section
    }
}

fn check_prefix(key: &str, section: &Section, place: &Place) -> Result<(), Error> {
    let is_directive = [ROOT, "source", "filter", "match", "system"].contains(&section.name.as_str());
    if is_directive && key.starts_with('@') && !RESERVED_KEYS.contains(&key) {
        let message = format!("unknown parameter `{key}`: the prefix `@` is reserved for {}", RESERVED_KEYS.join(", "));
        return Err(Error::new(place, message).with_suggestion(suggest(key, RESERVED_KEYS)));
    }
    Ok(())
}
