//! The names by which a section is known from one run to the next, which name its spilled chunks and stored state.
//!
//! Without an `@id`, a plugin is known by where it stands and by its type, not by its parameters: correcting an
//! aggregator's address must not part an output from its chunks. But outputs that are alike in those are told apart by
//! their parameters, since by their order, removing one would give its chunks to the next.

use std::collections::{HashMap, HashSet};

use twox_hash::XxHash3_64;

use crate::config::Section;

pub struct Names {
    pub identity: String,
    /// What the identity is without an `@id`.
    pub by_place: String,
    /// What that was, or would be, beside an output that is alike.
    pub by_content: String,
}

/// The names that have been given.
#[derive(Default)]
pub struct Taken {
    ids: HashSet<String>,
    /// How many sections have each stem.
    twins: HashMap<String, usize>,
}

impl Taken {
    fn next_twin(&mut self, stem: String) -> String {
        let count = self.twins.entry(stem.clone()).or_default();
        format!("{stem}-{}", std::mem::replace(count, *count + 1))
    }
}

pub fn own_id(section: &Section) -> Option<&str> {
    section.get("@id").or_else(|| section.get("id"))
}

fn place(section: &Section) -> String {
    let kind = section.type_param().map(|param| param.value.to_lowercase().replace(['_', '-'], ""));
    format!(
        "{} {} {}",
        section.name,
        Vec::from_iter(section.arg.split_whitespace()).join(" "),
        kind.unwrap_or_default()
    )
}

/// The places at which several of these sections are outputs.
pub fn crowded<'a>(sections: impl Iterator<Item = &'a Section>) -> HashSet<String> {
    let mut seen = HashSet::new();
    let outputs = sections.filter(|section| ["match", "store"].contains(&&*section.name));
    outputs.map(place).filter(|place| !seen.insert(place.clone())).collect()
}

impl Names {
    /// `None` if its `@id` is taken. `owner` is its label, or the `by_place` of the output that it stands in.
    pub fn take(section: &Section, owner: &str, crowded: &HashSet<String>, taken: &mut Taken) -> Option<Self> {
        let (place, hash) = (place(section), |text: String| XxHash3_64::oneshot(text.as_bytes()));
        let mut nameless = section.clone();
        nameless.params.retain(|param| !["@id", "id"].contains(&&*param.key));
        let stem = format!("{}-{:016x}", section.name, hash(format!("{owner} {place}")));
        let by_content = taken.next_twin(format!("{stem}-{:016x}", hash(nameless.outline())));
        let by_place = if crowded.contains(&place) { by_content.clone() } else { taken.next_twin(stem) };
        let identity = match own_id(section) {
            Some(id) => Some(format!("id-{}", id.replace('%', "%25").replace('/', "%2F")))
                .filter(|id| taken.ids.insert(id.clone()))?,
            None => by_place.clone(),
        };
        Some(Self { identity, by_place, by_content })
    }
}
