//! The known objects of one kind. A name can have several, since a deleted object stays while its logs are read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::objects::{Details, Object};

pub struct Entry<T> {
    pub object: Arc<Object<T>>,
    pub is_deleted: bool,
    /// When the server last reported it. `None` if that was before this start or reload, or too long ago.
    seen_at: Option<Instant>,
    used_at: Instant,
    version: Option<u64>,
}

impl<T> Entry<T> {
    /// Whether asking the server would tell nothing new.
    pub fn is_current(&self) -> bool {
        self.is_deleted || self.seen_at.is_some()
    }
}

/// Where an object's state comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A list or a watch, whose reports are in order.
    Present,
    Deleted,
    /// A single request, whose answer may arrive after a newer report of the watch.
    Lookup,
}

pub struct Table<T> {
    by_name: HashMap<String, Vec<Entry<T>>>,
    /// Grows with each change of an object, or of whether it is deleted.
    pub revision: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_name: HashMap::default(), revision: 0 }
    }
}

impl<T: Details> Table<T> {
    pub fn entries(&self) -> impl Iterator<Item = &Entry<T>> {
        self.by_name.values().flatten()
    }

    /// In the order in which they became known.
    pub fn named(&self, name: &str) -> &[Entry<T>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn restore(&mut self, object: Arc<Object<T>>, is_deleted: bool, now: Instant) {
        let entries = self.by_name.entry(object.name.clone()).or_default();
        entries.push(Entry { object, is_deleted, seen_at: None, used_at: now, version: None });
    }

    pub fn update(&mut self, mut object: Object<T>, version: &str, origin: Origin, now: Instant) {
        let version = version.parse().ok();
        let is_deleted = origin == Origin::Deleted;
        let entries = self.by_name.entry(object.name.clone()).or_default();
        let Some(entry) = entries.iter_mut().find(|entry| entry.object.uid == object.uid) else {
            self.revision += 1;
            return entries.push(Entry {
                object: object.into(),
                is_deleted,
                seen_at: Some(now),
                used_at: now,
                version,
            });
        };
        entry.seen_at = Some(now);
        entry.used_at = now;
        if origin == Origin::Lookup && version < entry.version {
            return;
        }
        object.details.inherit(&entry.object.details);
        entry.version = version;
        self.revision += u64::from(std::mem::replace(&mut entry.is_deleted, is_deleted) != is_deleted);
        if object != *entry.object {
            entry.object = object.into();
            self.revision += 1;
        }
    }

    /// Changes what is kept of a known object, without a report of the server.
    pub fn replace(&mut self, object: Object<T>) {
        let mut entries = self.by_name.get_mut(&object.name).into_iter().flatten();
        if let Some(entry) = entries.find(|entry| entry.object.uid == object.uid) {
            entry.object = object.into();
            self.revision += 1;
        }
    }

    /// Marks the objects that an answer has left out as deleted, unless they were seen since it was asked for.
    pub fn mark_missing(&mut self, is_covered: impl Fn(&Object<T>) -> bool, since: Instant, now: Instant) {
        for entry in self.by_name.values_mut().flatten() {
            if !entry.is_deleted && entry.seen_at < Some(since) && is_covered(&entry.object) {
                entry.is_deleted = true;
                entry.used_at = now;
                self.revision += 1;
            }
        }
    }

    pub fn doubt_all(&mut self) {
        self.by_name.values_mut().flatten().for_each(|entry| entry.seen_at = None);
    }

    /// Counts the objects that are needed as used. Forgets those that have been unused for `ttl`, and the oldest of the
    /// unused beyond `limit`.
    pub fn expire(&mut self, is_needed: impl Fn(&Entry<T>) -> bool, limits: Retention, now: Instant) {
        self.by_name.values_mut().flatten().filter(|entry| is_needed(entry)).for_each(|entry| entry.used_at = now);
        for entry in self.by_name.values_mut().flatten() {
            entry.seen_at.take_if(|seen_at| now - *seen_at >= limits.ttl);
        }
        let ages = self.entries().map(|entry| now.saturating_duration_since(entry.used_at));
        let mut ages = Vec::from_iter(ages.filter(|age| !age.is_zero()));
        ages.sort_unstable();
        let too_old = ages.get(limits.count).map_or(limits.ttl, |&age| age.min(limits.ttl)).max(MIN_RETENTION);
        for entries in self.by_name.values_mut() {
            self.revision += entries.extract_if(.., |entry| now - entry.used_at >= too_old).count() as u64;
        }
        self.by_name.retain(|_, entries| !entries.is_empty());
    }
}

/// Time enough for tail to find the logs of a pod that is already deleted.
const MIN_RETENTION: Duration = Duration::from_secs(120);

/// How long, and how many, objects are kept that nothing needs.
#[derive(Clone, Copy)]
pub struct Retention {
    pub ttl: Duration,
    pub count: usize,
}
