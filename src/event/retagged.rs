//! The events of one batch, grouped by their new tags.

use foldhash::HashMap;

use super::{Entries, Tag};

/// A new tag may come from a record's text, and stays in memory in routes and chunk keys, so its size is limited.
pub const MAX_TAG_BYTES: usize = 64 << 10;
pub const TAG_TOO_LONG: &str = "the new tag is longer than 64 KiB";

/// Up to this many groups, comparing tags is quicker than hashing one, and each group is given room in advance.
const FEW: usize = 4;

#[derive(Default)]
pub struct Retagged {
    /// In the order of their first events, each with the number of the router that it is for.
    pub groups: Vec<(usize, Tag, Entries)>,
    /// For each router, where its tags are in `groups`.
    places: Vec<HashMap<Tag, usize>>,
    room: usize,
    /// How often `clear` was called, which makes all bookmarks out of date.
    clears: u64,
}

/// Finds a group again without building and comparing its tag, until the groups are cleared.
#[derive(Clone, Default)]
pub struct TagCache {
    /// Each group allocates its own tag, so the address of this one identifies the group among all `Retagged` values.
    tag: Option<Tag>,
    place: usize,
    clears: u64,
}

impl Retagged {
    /// `room` is an estimate of the bytes of all groups together.
    pub fn with_capacity(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    #[inline]
    pub fn group(&mut self, target: usize, tag: &str) -> &mut Entries {
        let place = self.place(target, tag);
        &mut self.groups[place].2
    }

    /// As `group`, where `tag` is asked for only if the bookmark is out of date.
    #[inline]
    pub fn cached<'a>(&mut self, tag_cache: &mut TagCache, tag: impl FnOnce() -> &'a str) -> &mut Entries {
        let tags = tag_cache.tag.as_ref().zip(self.groups.get(tag_cache.place));
        if tag_cache.clears != self.clears || !tags.is_some_and(|(tag, group)| Tag::ptr_eq(tag, &group.1)) {
            let place = self.place(0, tag());
            *tag_cache = TagCache { tag: Some(self.groups[place].1.clone()), place, clears: self.clears };
        }
        &mut self.groups[tag_cache.place].2
    }

    #[inline]
    fn place(&mut self, target: usize, tag: &str) -> usize {
        let known = match self.groups.len() {
            ..=FEW => self.groups.iter().position(|group| group.0 == target && *group.1 == *tag),
            _ => self.places.get(target).and_then(|places| places.get(tag).copied()),
        };
        known.unwrap_or_else(|| self.add(target, tag.into()))
    }

    fn add(&mut self, target: usize, tag: Tag) -> usize {
        let place = self.groups.len();
        self.places.resize_with(self.places.len().max(target + 1), HashMap::default);
        self.places[target].insert(tag.clone(), place);
        self.groups.push((target, tag, Entries::with_capacity(if place < FEW { self.room / 2 } else { 0 })));
        place
    }

    /// Keeps the groups' memory if they are few, so that going through them stays cheap.
    pub fn clear(&mut self) {
        if self.groups.len() > FEW {
            *self = Self::with_capacity(self.room);
        }
        self.groups.iter_mut().for_each(|(_, _, entries)| entries.clear());
        self.clears += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_is_valid_for_one_set_of_groups_until_it_is_cleared() {
        let mut tag_cache = TagCache::default();
        let mut asks_for_tag = |retagged: &mut Retagged| {
            let mut is_asked = false;
            retagged.cached(&mut tag_cache, || {
                is_asked = true;
                "a"
            });
            is_asked
        };
        let mut first = Retagged::default();
        let mut second = Retagged::default();
        second.group(0, "b");
        assert!(asks_for_tag(&mut first));
        assert!(!asks_for_tag(&mut first));
        assert!(asks_for_tag(&mut second));
        second.clear();
        assert!(asks_for_tag(&mut second));
        assert!(!asks_for_tag(&mut second));
    }
}
