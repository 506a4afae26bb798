//! Lists the folders of logs to find their rotated files, and shares each listing among many logs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::scanner::scan_pause;
use super::siblings::{Sibling, is_rotated_name, rotated_names, sort_siblings};
use crate::builtin::input::tail::env::SECOND;
use crate::builtin::input::tail::problems::{if_accessible, is_absent};
use crate::disk::{self, Disk, Kind, Refusal, Stat};

/// A folder with fewer names is not cached, since its modification time can miss a second change in one clock tick.
const MIN_CACHED_NAMES: usize = 256;
/// The maximum number of attempts to list a folder that changes while it is being listed.
const MAX_LISTINGS: usize = 3;
/// A folder with fewer names is cheap enough to list for each search.
const MANY_NAMES: usize = 16;

/// How old a shared listing may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    ThisStep,
    /// As old as the pause between two scans of the folder.
    Recent,
}

/// Caches the listings of large folders for one step, so that many rotations at once take linear time.
pub struct FolderCache {
    disk: Arc<dyn Disk>,
    listings: HashMap<PathBuf, Listing>,
    contents: HashMap<PathBuf, FolderContents>,
    last_siblings: HashMap<u64, PathBuf>,
    /// These outlast the step.
    shared: HashMap<PathBuf, SharedListing>,
}

#[derive(Default)]
struct FolderContents {
    by_inode: HashMap<u64, PathBuf>,
    subfolders: Vec<PathBuf>,
}

struct Listing {
    modified: SystemTime,
    /// Sorted.
    names: Arc<[OsString]>,
}

impl FolderCache {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            listings: HashMap::new(),
            contents: HashMap::new(),
            last_siblings: HashMap::new(),
            shared: HashMap::new(),
        }
    }

    /// Ends the step of this time.
    pub fn finish_step(&mut self, now: Duration) {
        for (folder, Listing { names, .. }) in self.listings.drain() {
            if names.len() >= MANY_NAMES {
                self.shared.insert(folder, SharedListing { names, listed_at: now });
            } else {
                self.shared.remove(&folder);
            }
        }
        self.contents.clear();
        self.last_siblings.clear();
    }

    /// Frees the shared listings that are no longer used.
    pub fn expire_shared(&mut self, now: Duration) {
        self.shared.retain(|_, shared| now < shared.listed_at + 4 * shared.lifetime());
    }

    /// Makes later searches use only listings of this step.
    pub fn clear_shared(&mut self) {
        self.shared.clear();
    }

    /// Whether the log's folder is known to have many names, and a listing of it has no rotated name of the log.
    pub fn is_alone_among_many(&mut self, log: &Path, freshness: Freshness, now: Duration) -> bool {
        let folder = disk::folder_of(log);
        let has_many = match self.listings.get(folder) {
            Some(listing) => listing.names.len() >= MANY_NAMES,
            None => self.shared.contains_key(folder),
        };
        has_many && self.alone_at(log, freshness, now).is_some()
    }

    /// The time of a listing that has no rotated name of the log. `None` if the listing has one, or has failed.
    pub fn alone_at(&mut self, log: &Path, freshness: Freshness, now: Duration) -> Option<Duration> {
        let folder = disk::folder_of(log);
        let is_fresh =
            |shared: &&SharedListing| freshness == Freshness::Recent && now < shared.listed_at + shared.lifetime();
        let (names, listed_at) = match (self.listings.get(folder), self.shared.get(folder).filter(is_fresh)) {
            (Some(listing), _) => (&listing.names, now),
            (None, Some(shared)) => (&shared.names, shared.listed_at),
            (None, None) => match self.listing(folder).ok()? {
                Some(listing) => (&listing.names, now),
                None => return Some(now),
            },
        };
        rotated_names(names, log).next().is_none().then_some(listed_at)
    }

    /// The rotated files of a log, oldest first. A file that is being compressed appears once, uncompressed.
    pub fn siblings(&mut self, log: &Path) -> io::Result<Vec<Sibling>> {
        let folder = disk::folder_of(log);
        let mut siblings = Vec::new();
        for _ in 0..MAX_LISTINGS {
            siblings.clear();
            let disk = Arc::clone(&self.disk);
            let Some(Listing { modified, names }) = self.listing(folder)? else { break };
            let mut is_consistent = true;
            for (name, rotation) in rotated_names(names, log) {
                let path = folder.join(name);
                match disk.stat_entry(&path) {
                    Ok(stat) if stat.kind == Kind::File => siblings.push(Sibling::new(path, stat, rotation)),
                    // A refused or broken link is not a rotated file, and must not keep the others from being listed.
                    Err(error) if Refusal::of(&error).is_some() || is_broken_link(&error) => {}
                    other => is_consistent &= if_accessible(other)?.is_some(),
                }
            }
            if is_consistent && disk.stat(folder)?.modified == *modified {
                break;
            }
        }
        sort_siblings(&mut siblings);
        Ok(siblings)
    }

    /// The rotated file of a log that has this inode.
    pub fn sibling_with_inode(&mut self, log: &Path, inode: u64) -> io::Result<Option<PathBuf>> {
        // Many generations of one log are looked up in a row, so the last listing usually contains the inode.
        let has_inode = |path: &&PathBuf| self.disk.stat_entry(path).is_ok_and(|stat| stat.inode == inode);
        if let Some(path) = self.last_siblings.get(&inode).filter(|path| is_rotated_name(log, path)).filter(has_inode) {
            return Ok(Some(path.clone()));
        }
        self.last_siblings =
            self.siblings(log)?.into_iter().map(|sibling| (sibling.stat.inode, sibling.path)).collect();
        Ok(self.last_siblings.get(&inode).cloned())
    }

    /// The file in a folder that has this inode, whatever its name.
    pub fn with_inode(&mut self, folder: &Path, inode: u64) -> io::Result<Option<PathBuf>> {
        Ok(self.contents(folder)?.by_inode.get(&inode).cloned())
    }

    /// Returns the path that the log would have in each direct subfolder that may be logrotate's `olddir`. A subfolder
    /// that has its own log of that name is skipped.
    pub fn in_subfolders(&mut self, log: &Path) -> io::Result<Vec<PathBuf>> {
        let disk = Arc::clone(&self.disk);
        let name = log.file_name().unwrap_or_default();
        let paths = self.contents(disk::folder_of(log))?.subfolders.iter().map(|folder| folder.join(name));
        Ok(paths.filter(|path| disk.stat(path).is_err_and(|error| is_absent(&error))).collect())
    }

    fn contents(&mut self, folder: &Path) -> io::Result<&FolderContents> {
        if !self.contents.contains_key(folder) {
            let mut contents = FolderContents::default();
            for name in if_accessible(self.disk.list(folder))?.unwrap_or_default() {
                let path = folder.join(name);
                match self.disk.stat_entry(&path) {
                    Ok(Stat { kind: Kind::File, inode, .. }) => _ = contents.by_inode.insert(inode, path),
                    Ok(Stat { kind: Kind::Folder, .. }) => contents.subfolders.push(path),
                    // An error such as a symbolic link loop must not prevent finding the other files.
                    _ => {}
                }
            }
            self.contents.insert(folder.into(), contents);
        }
        Ok(&self.contents[folder])
    }

    fn listing(&mut self, folder: &Path) -> io::Result<Option<&Listing>> {
        let Some(Stat { modified, .. }) = if_accessible(self.disk.stat(folder))? else { return Ok(None) };
        if !self.listings.get(folder).is_some_and(|old| old.modified == modified && old.names.len() >= MIN_CACHED_NAMES)
        {
            let mut names = if_accessible(self.disk.list(folder))?.unwrap_or_default();
            names.sort_unstable();
            self.listings.insert(folder.into(), Listing { modified, names: names.into() });
        }
        Ok(self.listings.get(folder))
    }
}

/// The listing that is shared by the logs of a folder, although the folder may have changed since.
struct SharedListing {
    /// Sorted.
    names: Arc<[OsString]>,
    /// The time of the step that listed the folder.
    listed_at: Duration,
}

impl SharedListing {
    fn lifetime(&self) -> Duration {
        scan_pause(self.names.len()).max(SECOND)
    }
}

/// Whether the error comes from a link in a loop, or from a link to a name that is too long.
fn is_broken_link(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENAMETOOLONG))
}
