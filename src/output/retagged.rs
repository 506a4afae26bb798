//! The events of one batch, sorted by their new tags.

use std::collections::HashMap;

use crate::event::{Entries, Tag};

/// A tag is made of a record's text, and is kept in routes and chunk keys.
pub const MAX_TAG_BYTES: usize = 64 << 10;
pub const TAG_TOO_LONG: &str = "the new tag is longer than 64 KiB";

#[derive(Default)]
pub struct Retagged {
    /// In the order of their first events, each with the number of the router that it is for.
    pub groups: Vec<(usize, Tag, Entries)>,
    /// For each router, where its tags are in `groups`.
    places: Vec<HashMap<Tag, usize>>,
}

impl Retagged {
    pub fn group(&mut self, target: usize, tag: &str) -> &mut Entries {
        // Up to this many groups, comparing tags is quicker than hashing one.
        const MOST_TO_SEARCH: usize = 8;
        let Self { groups, places } = self;
        places.resize_with(places.len().max(target + 1), HashMap::new);
        let known = match groups.len() {
            ..=MOST_TO_SEARCH => groups.iter().position(|group| group.0 == target && *group.1 == *tag),
            _ => places[target].get(tag).copied(),
        };
        let place = known.unwrap_or_else(|| {
            let tag = Tag::from(tag);
            places[target].insert(tag.clone(), groups.len());
            groups.push((target, tag, Entries::default()));
            groups.len() - 1
        });
        &mut groups[place].2
    }
}
