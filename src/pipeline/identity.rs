//! A section's identity: the name that it keeps from one run to the next, and that names its chunks and stored state.
//!
//! Without an `@id`, the identity comes from the plugin's place (label, section name, pattern and type) and not from
//! its parameters, so that correcting an aggregator's address does not separate an output from its chunks. Outputs with
//! the same place are distinguished by their parameters, because numbering them would give the chunks of a removed
//! output to the next one. If an edit changes an identity anyway, the manifest's keys identify the section.

use std::collections::{HashMap, HashSet};

use twox_hash::XxHash3_64;

use super::manifest::{self, Keys, SectionRecord};
use crate::config::{Section, SectionReader};

pub struct SectionNames {
    pub identity: String,
    /// What the identity is without an `@id`.
    pub by_place: String,
    /// What `by_place` is when another output has the same place.
    pub by_content: String,
}

/// The section names that are already in use.
#[derive(Default)]
pub struct UsedNames {
    ids: HashSet<String>,
    /// How many sections have each name, not counting its numeric suffix.
    counts: HashMap<String, usize>,
}

impl UsedNames {
    fn numbered(&mut self, stem: String) -> String {
        let count = self.counts.entry(stem.clone()).or_default();
        format!("{stem}-{}", std::mem::replace(count, *count + 1))
    }
}

/// `@id`, or else the old `id`.
pub fn read_id(section: SectionReader<'_>) -> Option<&str> {
    section.get("@id").or_else(|| section.get("id"))
}

fn own_id(section: &Section) -> Option<&str> {
    read_id(section.untracked())
}

fn kind(section: &Section) -> String {
    section.written_type().unwrap_or_default().to_lowercase().replace(['_', '-'], "")
}

fn place(section: &Section) -> String {
    format!("{} {} {}", section.name, Vec::from_iter(section.arg.split_whitespace()).join(" "), kind(section))
}

fn hash(text: String) -> u64 {
    XxHash3_64::oneshot(text.as_bytes())
}

fn without_id(section: &Section) -> Section {
    let mut section = section.clone();
    section.params.retain(|param| !["@id", "id"].contains(&&*param.key));
    section
}

/// The places that more than one of these outputs have.
pub fn ambiguous_places<'a>(sections: impl Iterator<Item = &'a Section>) -> HashSet<String> {
    let mut seen = HashSet::new();
    let outputs = sections.filter(|section| ["match", "store"].contains(&&*section.name));
    outputs.map(place).filter(|place| !seen.insert(place.clone())).collect()
}

impl SectionNames {
    /// Returns `None` if the `@id` is taken. `owner` is the label, or the `by_place` of the enclosing output.
    /// `ambiguous` is the `ambiguous_places` of the section and its siblings.
    pub fn take(section: &Section, owner: &str, ambiguous: &HashSet<String>, taken: &mut UsedNames) -> Option<Self> {
        let place = place(section);
        let stem = format!("{}-{:016x}", section.name, hash(format!("{owner} {place}")));
        let by_content = taken.numbered(format!("{stem}-{:016x}", hash(without_id(section).outline())));
        let by_place = if ambiguous.contains(&place) { by_content.clone() } else { taken.numbered(stem) };
        let identity = match own_id(section) {
            Some(id) => Some(format!("id-{}", id.replace('%', "%25").replace('/', "%2F")))
                .filter(|id| taken.ids.insert(id.clone()))?,
            None => by_place.clone(),
        };
        Some(Self { identity, by_place, by_content })
    }
}

/// An output is the same if it has the same `@id`, or else the same destination, or else the same place.
pub fn output_keys(section: &Section, names: &SectionNames) -> Keys {
    let mut destination = without_id(section);
    destination.arg.clear();
    destination.children.retain(|child| child.name != "buffer");
    destination.params.retain(|param| !param.key.starts_with("buffer_"));
    let destination = destination.outline();
    let keys = [
        own_id(section).map(str::to_owned),
        Some(format!("{} {destination}", names.by_place)),
        Some(destination),
        Some(names.by_place.clone()),
    ];
    keys.into_iter().map(|key| key.map(hash)).collect()
}

pub fn source_keys(section: &Section) -> Keys {
    let with = |keys: &[&str]| {
        let values: Option<Vec<&str>> = keys.iter().map(|key| Some(section.param(key)?.value.as_str())).collect();
        values.map(|values| format!("{} {values:?}", kind(section)))
    };
    let keys = [
        own_id(section).map(|id| format!("{} {id}", kind(section))),
        Some(without_id(section).outline()),
        with(&["path", "tag"]),
        with(&["pos_file"]),
        with(&["path"]),
        with(&["tag"]),
        with(&[]).filter(|_| own_id(section).is_none()),
    ];
    keys.into_iter().map(|key| key.map(hash)).collect()
}

/// A filter's name in a replay point. It changes with the filter's parameters, since dead letters must pass an edited
/// filter again: it may now remove a secret.
pub fn filter_version(section: &Section, identity: &str) -> String {
    let mut anywhere = without_id(section);
    anywhere.arg.clear();
    format!("{identity}:{:016x}", hash(anywhere.outline()))
}

/// The number of leading keys that identify a filter for certain. The others are guesses, used only if unambiguous.
const EXACT_FILTER_KEYS: usize = 2;

/// A filter is the same if it has the same `@id`, or else the same parameters, or else the same place or script.
pub fn filter_keys(section: &Section, label: &str) -> Keys {
    let whole = without_id(section);
    let mut anywhere = whole.clone();
    anywhere.arg.clear();
    let anywhere = anywhere.outline();
    let first_pattern = section.arg.split_whitespace().next().unwrap_or_default();
    let guess = |key: String| own_id(section).is_none().then_some(key);
    let keys = [
        own_id(section).map(|id| format!("{} {id}", kind(section))),
        Some(format!("{label} {}", whole.outline())),
        guess(format!("{} {anywhere}", first_pattern.trim_end_matches(['.', '*']))),
        Some(format!("{label} {}", place(section))),
        guess(anywhere),
        section.param("path").and_then(|script| guess(format!("{} {}", kind(section), script.value))),
    ];
    keys.into_iter().map(|key| key.map(|key| hash(format!("filter {key}")))).collect()
}

/// Gives each source and filter the identity that it had in the last run, so that it keeps its state when it is edited,
/// and when others are added, removed or moved.
pub struct Identities {
    /// For each section that is yet to be built, its keys and its identity in the last run.
    remaining: std::vec::IntoIter<(Keys, Option<String>)>,
    taken: HashSet<String>,
    pub records: Vec<SectionRecord>,
}

impl Identities {
    pub fn new(filters: Vec<Keys>, sources: Vec<Keys>, earlier: &[&SectionRecord]) -> Self {
        let old = Vec::from_iter(earlier.iter().map(|old| &old.keys));
        let mut pairs = manifest::pair_unless_ambiguous(&old, &Vec::from_iter(&filters), EXACT_FILTER_KEYS);
        pairs.extend(manifest::pair(&old, &Vec::from_iter(&sources)));
        let keys = [filters, sources].concat();
        let mut taken = HashSet::new();
        // Two manifests may have used one name.
        let names =
            pairs.into_iter().map(|old| Some(earlier[old?].identity.clone()).filter(|name| taken.insert(name.clone())));
        Self { remaining: Vec::from_iter(keys.into_iter().zip(names)).into_iter(), taken, records: Vec::new() }
    }

    /// Call it for each filter in turn, and then for each source. `usual` is the identity that a new section gets.
    pub fn next(&mut self, usual: &str) -> String {
        let (keys, earlier) = self.remaining.next().unwrap_or_default();
        let identity = earlier.unwrap_or_else(|| {
            let mut identity = usual.to_owned();
            while !self.taken.insert(identity.clone()) {
                identity.push('+');
            }
            identity
        });
        self.records.push(SectionRecord { identity: identity.clone(), keys });
        identity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each filter after an edit, the pattern of the one whose state it gets. Lines are `PATTERN` or `PATTERN|ID`.
    fn heirs(before: &[&str], after: &[&str]) -> Vec<String> {
        let identities = |filters: &[&str], earlier: &[SectionRecord], usual: &[&str]| {
            let keys = filters.iter().map(|filter| {
                let (pattern, id) = filter
                    .split_once('|')
                    .map_or((*filter, String::new()), |(pattern, id)| (pattern, format!("@id {id}")));
                let text = format!("<filter {pattern}>\n{id}\n@type count\n</filter>");
                filter_keys(&crate::config::parse(&text, "test").unwrap().children[0], "@ROOT")
            });
            let mut identities = Identities::new(keys.collect(), Vec::new(), &Vec::from_iter(earlier));
            (0..filters.len()).for_each(|index| drop(identities.next(usual.get(index).unwrap_or(&""))));
            identities.records
        };
        let records = identities(after, &identities(before, &[], before), &[]);
        records.iter().map(|record| record.identity.trim_end_matches('+').into()).collect()
    }

    #[test]
    fn an_edited_filter_gets_its_own_state_or_none() {
        assert_eq!(heirs(&["a", "b"], &["b b.x"]), ["b"]);
        assert_eq!(heirs(&["a", "b"], &["c", "a.**", "b"]), ["", "a", "b"]);
        assert_eq!(heirs(&["a", "b"], &["z", "b"]), ["a", "b"]);
        assert_eq!(heirs(&["a", "b"], &["y", "z"]), ["", ""]);
        assert_eq!(heirs(&["a|one"], &["c|two", "z|one"]), ["", "a|one"]);
        assert_eq!(heirs(&["a|one"], &["c|two"]), [""]);
    }
}
