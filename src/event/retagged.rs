//! The events of one batch, grouped by their new tags.

use foldhash::HashMap;

use super::{Entries, Tag};

/// A new tag may come from a record's text, and stays in memory in routes and chunk keys, so its size is limited.
pub const MAX_TAG_BYTES: usize = 64 << 10;
pub const TAG_TOO_LONG: &str = "the new tag is longer than 64 KiB";

/// Up to this many groups, comparing tags is quicker than hashing one, and each group's buffer is preallocated.
const FEW_GROUPS: usize = 4;

#[derive(Default)]
pub struct Retagged {
    /// In the order of their first events, each with the number of the router that it is for.
    pub groups: Vec<(usize, Tag, Entries)>,
    /// For each router, where its tags are in `groups`.
    indexes: Vec<HashMap<Tag, usize>>,
    capacity: usize,
    /// How often `clear` was called, which invalidates every `TagCache`.
    clears: u64,
}

/// Finds a group again without building and comparing its tag, until the groups are cleared.
#[derive(Clone, Default)]
pub struct TagCache {
    /// Each group allocates its own tag, so the address of this one identifies the group among all `Retagged` values.
    tag: Option<Tag>,
    index: usize,
    clears: u64,
}

impl Retagged {
    /// `capacity` is an estimate of the bytes of all groups together.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    #[inline]
    pub fn group(&mut self, target: usize, tag: &str) -> &mut Entries {
        let index = self.index(target, tag);
        &mut self.groups[index].2
    }

    /// Like `group`, but calls `tag` only if `tag_cache` is stale.
    #[inline]
    pub fn cached<'a>(&mut self, tag_cache: &mut TagCache, tag: impl FnOnce() -> &'a str) -> &mut Entries {
        let tags = tag_cache.tag.as_ref().zip(self.groups.get(tag_cache.index));
        if tag_cache.clears != self.clears || !tags.is_some_and(|(tag, group)| Tag::ptr_eq(tag, &group.1)) {
            let index = self.index(0, tag());
            *tag_cache = TagCache { tag: Some(self.groups[index].1.clone()), index, clears: self.clears };
        }
        &mut self.groups[tag_cache.index].2
    }

    #[inline]
    fn index(&mut self, target: usize, tag: &str) -> usize {
        let known = match self.groups.len() {
            ..=FEW_GROUPS => self.groups.iter().position(|group| group.0 == target && *group.1 == *tag),
            _ => self.indexes.get(target).and_then(|indexes| indexes.get(tag).copied()),
        };
        known.unwrap_or_else(|| self.add(target, tag.into()))
    }

    fn add(&mut self, target: usize, tag: Tag) -> usize {
        let index = self.groups.len();
        self.indexes.resize_with(self.indexes.len().max(target + 1), HashMap::default);
        self.indexes[target].insert(tag.clone(), index);
        self.groups.push((target, tag, Entries::with_capacity(if index < FEW_GROUPS { self.capacity / 2 } else { 0 })));
        index
    }

    /// Keeps the groups' memory if they are few, so that iterating over them stays cheap.
    pub fn clear(&mut self) {
        if self.groups.len() > FEW_GROUPS {
            *self = Self::with_capacity(self.capacity);
        }
        self.groups.iter_mut().for_each(|(_, _, entries)| entries.clear());
        self.clears += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_cache_is_valid_for_one_set_of_groups_until_it_is_cleared() {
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
