//! The names and files of the simulated disk, as they are now and as they were last synced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use fastrand::Rng;

use crate::disk::{Kind, Stat, folder_of};

const MAX_SYMLINKS: usize = 40;

#[derive(Clone)]
pub enum Entry {
    /// A key of `DiskState::nodes`. Unlike an inode it is never used twice.
    File(u64),
    Folder(SystemTime),
    Symlink(PathBuf),
}

pub type NameTable = BTreeMap<PathBuf, Entry>;
/// Names that appear and vanish together, as in a rename.
pub type NameChange = Vec<(PathBuf, Option<Entry>)>;

pub struct FileNode {
    pub stat: Stat,
    pub bytes: Vec<u8>,
    pub synced: Vec<u8>,
    pub handles: usize,
    pub is_locked: bool,
}

pub struct DiskState {
    pub names: NameTable,
    pub synced_names: NameTable,
    pub unsynced_changes: Vec<NameChange>,
    pub nodes: BTreeMap<u64, FileNode>,
    pub nodes_made: u64,
    pub free_inodes: BTreeSet<u64>,
    pub inodes_made: u64,
    pub now: SystemTime,
    pub capacity: Option<u64>,
    pub faults: Option<(Rng, f64)>,
    pub broken: HashMap<PathBuf, ErrorKind>,
    /// How many more changes are made before every call fails.
    pub fuse: Option<u32>,
    pub crashes: u64,
    pub calls: u64,
    pub handles: usize,
    pub most_handles: usize,
}

pub fn apply(names: &mut NameTable, change: &NameChange) {
    for (path, entry) in change {
        match entry {
            Some(entry) => names.insert(path.clone(), entry.clone()),
            None => names.remove(path),
        };
    }
}

impl DiskState {
    /// Counts a call of the agent's on these paths, and fails it if a test has asked for that.
    pub fn begin_call(&mut self, paths: &[&Path]) -> io::Result<()> {
        self.calls += 1;
        match paths.iter().find_map(|path| self.broken.get(*path)) {
            Some(&error) => Err(error.into()),
            None => self.fault(),
        }
    }

    pub fn fault(&mut self) -> io::Result<()> {
        let fails = self.faults.as_mut().is_some_and(|(rng, probability)| rng.f64() < *probability);
        if fails || self.fuse == Some(0) { Err(io::Error::other("simulated fault")) } else { Ok(()) }
    }

    pub fn burn_fuse(&mut self) {
        self.fuse = self.fuse.map(|changes| changes.saturating_sub(1));
    }

    pub fn used(&self) -> u64 {
        self.nodes.values().map(|node| node.bytes.len() as u64).sum()
    }

    /// Follows every symbolic link. The last part need not exist.
    pub fn follow(&self, path: &Path, depth: usize) -> io::Result<PathBuf> {
        // Most paths are free of links, and walking them would be most of a simulation's time.
        if let Some((real, Entry::File(_) | Entry::Folder(_))) = self.names.get_key_value(path) {
            return Ok(real.clone());
        }
        let mut real = PathBuf::from("/");
        for part in path.components() {
            match (part, self.names.get(&real)) {
                (_, None) => return Err(ErrorKind::NotFound.into()),
                (_, Some(Entry::File(_))) => return Err(ErrorKind::NotADirectory.into()),
                (Component::Normal(name), _) => real.push(name),
                (Component::ParentDir, _) => _ = real.pop(),
                _ => {}
            }
            if let Some(Entry::Symlink(target)) = self.names.get(&real) {
                if depth == MAX_SYMLINKS {
                    return Err(io::Error::other("too many symbolic links"));
                }
                real = self.follow(&folder_of(&real).join(target), depth + 1)?;
            }
        }
        Ok(real)
    }

    pub fn find(&self, path: &Path) -> io::Result<(PathBuf, Entry)> {
        if let Some((real, entry @ (Entry::File(_) | Entry::Folder(_)))) = self.names.get_key_value(path) {
            return Ok((real.clone(), entry.clone()));
        }
        let real = self.follow(path, 0)?;
        let entry = self.names.get(&real).ok_or(ErrorKind::NotFound)?.clone();
        Ok((real, entry))
    }

    /// The name itself, even if it is a symbolic link.
    pub fn place(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.find(folder_of(path))?.0.join(path.file_name().ok_or(ErrorKind::InvalidInput)?))
    }

    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Entry)> {
        self.names.range(folder.to_path_buf()..).take_while(move |(path, _)| path.starts_with(folder))
    }

    pub fn node(&mut self, key: u64) -> &mut FileNode {
        self.nodes.get_mut(&key).unwrap()
    }

    pub fn change(&mut self, change: NameChange, is_synced: bool) {
        let mut unlinked = Vec::new();
        for (path, entry) in &change {
            if let Some(&Entry::File(key)) = self.names.get(path) {
                self.node(key).stat.links -= 1;
                unlinked.push(key);
            }
            if let Some(Entry::File(key)) = entry {
                self.node(*key).stat.links += 1;
            }
            for names in [&mut self.names, &mut self.synced_names] {
                if let Some(Entry::Folder(modified)) = names.get_mut(folder_of(path)) {
                    *modified = self.now;
                }
            }
        }
        apply(&mut self.names, &change);
        unlinked.into_iter().for_each(|key| self.free_if_unused(key));
        if is_synced {
            change.iter().for_each(|(path, _)| self.sync_names(|unsynced| unsynced == path));
            apply(&mut self.synced_names, &change);
        } else {
            self.unsynced_changes.push(change);
            self.burn_fuse();
        }
    }

    pub fn sync_names(&mut self, is_synced: impl Fn(&Path) -> bool) {
        let touches = |change: &mut NameChange| change.iter().any(|(path, _)| is_synced(path));
        self.unsynced_changes.extract_if(.., touches).for_each(|change| apply(&mut self.synced_names, &change));
    }

    /// The synced bytes stay, since a crash may bring the file back.
    pub fn free_if_unused(&mut self, key: u64) {
        let node = self.node(key);
        if node.stat.links == 0 && node.handles == 0 {
            node.bytes = Vec::new();
            let inode = node.stat.inode;
            self.free_inodes.insert(inode);
        }
    }

    pub fn create(&mut self, path: PathBuf, mode: u32, is_synced: bool) -> u64 {
        let inode = self.free_inodes.pop_first().unwrap_or(self.inodes_made + 1);
        self.inodes_made = self.inodes_made.max(inode);
        self.nodes_made += 1;
        let stat = Stat { inode, links: 0, mode, ..blank_stat(Kind::File, self.now) };
        let node = FileNode { stat, bytes: Vec::new(), synced: Vec::new(), handles: 0, is_locked: false };
        self.nodes.insert(self.nodes_made, node);
        self.change(vec![(path, Some(Entry::File(self.nodes_made)))], is_synced);
        self.nodes_made
    }

    pub fn stat(&self, key: u64) -> Stat {
        Stat { length: self.nodes[&key].bytes.len() as u64, ..self.nodes[&key].stat }
    }
}

pub fn blank_stat(kind: Kind, modified: SystemTime) -> Stat {
    let created = Some(modified);
    Stat { kind, device: 1, inode: 0, length: 0, links: 1, modified, created, user: 0, group: 0, mode: 0o755 }
}
