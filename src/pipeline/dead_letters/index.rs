//! The dead letters on disk. Operators move and delete these files, so the folders are listed for each question.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::group::{Group, OutputNames};
use crate::disk::{Access, Disk, RealDisk};
use crate::metrics::dead_letters::{DeadLetterReason, DeadLetterReport};
use crate::pipeline::buffer::{Buffer, ChunkFile, ChunkInfo, DAMAGED_PREFIX, UNFINISHED_SUFFIX};

/// How many files a purge keeps locked, and deletes with one sync.
const PURGE_GROUP: usize = 64;

/// One file of dead letters.
#[derive(Clone)]
pub struct Entry {
    pub group: Arc<Group>,
    pub events: u64,
    pub bytes: u64,
    pub created: SystemTime,
    cause: Option<Box<str>>,
}

pub struct DeadLetterIndex {
    folders: Vec<PathBuf>,
    outputs: OutputNames,
    /// By the hash of the path, since there may be 100,000 files. Whoever changes a file calls `forget`.
    known: Mutex<HashMap<u64, Entry>>,
}

impl DeadLetterIndex {
    pub fn new(folders: Vec<PathBuf>, outputs: OutputNames) -> Self {
        Self { folders, outputs, known: Mutex::default() }
    }

    /// Adds the totals to the reports of the buffer that collects dead letters, with the chunks that are still in it.
    pub fn report_for(self: &Arc<Self>, collector: &Arc<Buffer>) {
        let index = self.clone();
        let buffer = Arc::downgrade(collector);
        collector.meter().add_probe(move |report| {
            match index.totals(buffer.upgrade().map(|buffer| buffer.chunk_infos()).unwrap_or_default()) {
                Ok(totals) => report.dead_letters = totals,
                Err(error) => report.troubles.push(format!("the dead letters cannot be listed: {error}")),
            }
        });
    }

    /// Has a file read again. Blocks.
    pub fn forget(&self, path: &Path) {
        self.known.lock().remove(&key_of(path));
    }

    /// Blocks.
    fn scan(&self, mut visit: impl FnMut(PathBuf, &Entry)) -> io::Result<()> {
        let known = &mut *self.known.lock();
        let mut groups = HashSet::<Arc<Group>>::from_iter(known.values().map(|entry| entry.group.clone()));
        let mut present = HashSet::new();
        for folder in &self.folders {
            let names = match RealDisk.list(folder) {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    continue;
                }
                listed => {
                    listed.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", folder.display())))?
                }
            };
            for path in names.into_iter().map(|name| folder.join(name)) {
                let key = key_of(&path);
                if !known.contains_key(&key)
                    && let Some(mut entry) = self.read(&path)
                {
                    entry.group = groups.get(&entry.group).cloned().unwrap_or(entry.group);
                    groups.insert(entry.group.clone());
                    known.insert(key, entry);
                }
                if let Some(entry) = known.get(&key) {
                    present.insert(key);
                    visit(path, entry);
                }
            }
        }
        known.retain(|key, _| present.contains(key));
        Ok(())
    }

    /// `None` for any other file, and for one that has just been deleted.
    fn read(&self, path: &Path) -> Option<Entry> {
        let name = path.file_name()?.to_str()?;
        let without_keys = |reason, events| {
            let stat = RealDisk.stat(path).ok()?;
            let group = Arc::new(Group { reason, origin: String::new(), output: None });
            Some(Entry { group, events, bytes: stat.length, created: stat.modified, cause: None })
        };
        if name.starts_with(DAMAGED_PREFIX) {
            let is_unfinished = name.ends_with(UNFINISHED_SUFFIX);
            return without_keys(if is_unfinished { DeadLetterReason::Invalid } else { DeadLetterReason::Damaged }, 1);
        }
        // Without its `.meta`, nothing says why a chunk is here.
        let file = ChunkFile::open(path).ok()??;
        self.entry(file.info()).or_else(|| without_keys(DeadLetterReason::Damaged, file.info().count.max(1) as u64))
    }

    fn entry(&self, info: &ChunkInfo) -> Option<Entry> {
        let group = Arc::new(Group::of(info, &self.outputs)?);
        let cause = info
            .reason
            .as_deref()
            .filter(|_| group.output.is_some() && group.reason != DeadLetterReason::Removed)
            .map(Into::into);
        Some(Entry { group, events: info.count as u64, bytes: info.length, created: info.id.created(), cause })
    }

    /// The files of these groups, oldest first. Blocks.
    pub fn find(&self, is_wanted: impl Fn(&Group) -> bool) -> io::Result<Vec<(PathBuf, Entry)>> {
        let mut found = Vec::new();
        self.scan(|path, entry| found.extend(is_wanted(&entry.group).then(|| (path, entry.clone()))))?;
        found.sort_by_key(|(_, entry)| entry.created);
        Ok(found)
    }

    /// The totals by reason and origin. `collecting` are chunks that have yet to be moved into the folders. Blocks.
    pub fn totals(&self, collecting: Vec<ChunkInfo>) -> io::Result<Vec<DeadLetterReport>> {
        let now = SystemTime::now();
        let mut totals = BTreeMap::new();
        let mut add = |Entry { group, events, bytes, created, cause }: &Entry| {
            let Group { reason, origin, .. } = Group::clone(group);
            let empty = DeadLetterReport {
                reason,
                origin: origin.clone(),
                chunks: 0,
                events: 0,
                bytes: 0,
                age_seconds: 0,
                cause: None,
            };
            let (total, newest) = totals.entry((reason, origin)).or_insert((empty, *created));
            total.chunks += 1;
            total.events += events;
            total.bytes += bytes;
            total.age_seconds = total.age_seconds.max(now.duration_since(*created).unwrap_or_default().as_secs());
            if created >= newest {
                *newest = *created;
                total.cause = cause.as_deref().map(Into::into);
            }
        };
        // A chunk that has moved meanwhile must not count twice. Its time identifies it.
        let mut moving = HashMap::<_, _>::from_iter(collecting.iter().map(|info| (info.id.created(), info)));
        self.scan(|_, entry| {
            moving.remove(&entry.created);
            add(entry);
        })?;
        moving.into_values().filter_map(|info| self.entry(info)).for_each(|entry| add(&entry));
        Ok(totals.into_values().map(|(total, _)| total).collect())
    }

    /// Deletes the files of these groups. Returns the number of their events, and of those that stay because they are
    /// being sent. Blocks.
    pub fn purge(&self, is_wanted: impl Fn(&Group) -> bool) -> io::Result<(u64, u64)> {
        let mut purged = 0;
        let mut busy = 0;
        for files in self.find(is_wanted)?.chunks(PURGE_GROUP) {
            let mut locked = Vec::new();
            for (path, entry) in files {
                match RealDisk.open(path, Access::Read) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                    Ok(file) if file.try_lock()? => {
                        purged += entry.events;
                        locked.push((path.clone(), file));
                    }
                    Ok(_) => busy += entry.events,
                }
            }
            let (paths, _locks): (Vec<_>, Vec<_>) = locked.into_iter().unzip();
            ChunkFile::remove_all(&paths)?;
        }
        Ok((purged, busy))
    }
}

fn key_of(path: &Path) -> u64 {
    XxHash3_64::oneshot(path.as_os_str().as_encoded_bytes())
}
