//! The events of one batch, sorted by their new tags.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use super::{Entries, Tag};

/// A tag is made of a record's text, and is kept in routes and chunk keys.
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
    /// No other set of groups has the same. Zero until a bookmark is made.
    serial: u64,
}

/// Finds a group again without its tag, until the groups are cleared.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    serial: u64,
    place: usize,
}

impl Retagged {
    /// `room` is a guess at the bytes of all groups together.
    pub fn with_room(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    #[inline]
    pub fn group(&mut self, target: usize, tag: &str) -> &mut Entries {
        let place = self.place(target, tag);
        &mut self.groups[place].2
    }

    /// As `group`, where `tag` is asked for only if the bookmark is out of date.
    #[inline]
    pub fn bookmarked<'a>(&mut self, bookmark: &mut Bookmark, tag: impl FnOnce() -> &'a str) -> &mut Entries {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        if self.serial == 0 {
            self.serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        }
        if bookmark.serial != self.serial {
            *bookmark = Bookmark { serial: self.serial, place: self.place(0, tag()) };
        }
        &mut self.groups[bookmark.place].2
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
            *self = Self::with_room(self.room);
        }
        self.groups.iter_mut().for_each(|(_, _, entries)| entries.clear());
        self.serial = 0;
    }
}
