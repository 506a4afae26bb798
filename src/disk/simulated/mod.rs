//! A disk in memory that fails, fills up, and loses unsynced data in a crash.
//!
//! As on ext4, a new file gets the lowest free inode, and a deleted file persists while it is open. A file's contents
//! and its name are synced separately. Relative paths start at the root. Time passes only when a test says so.

mod handle;
mod state;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use self::handle::SimulatedFile;
use self::state::{DiskState, Entry, FileNode, NameChange, NameTable, apply, blank_stat};
use super::{Access, Disk, File, FileSystem, Kind, Stat, folder_of};

/// Clones are the same disk.
#[derive(Clone)]
pub struct SimulatedDisk {
    state: Arc<Mutex<DiskState>>,
    is_outsider: bool,
}

impl Default for SimulatedDisk {
    fn default() -> Self {
        let now = UNIX_EPOCH + Duration::from_secs(1_750_000_000);
        let names = NameTable::from([("/".into(), Entry::Folder(now))]);
        let state = DiskState {
            synced_names: names.clone(),
            names,
            unsynced_changes: Vec::new(),
            nodes: BTreeMap::new(),
            nodes_made: 0,
            free_inodes: BTreeSet::new(),
            inodes_made: 0,
            now,
            capacity: None,
            faults: None,
            broken: HashMap::new(),
            fuse: None,
            crashes: 0,
            calls: 0,
            handles: 0,
            most_handles: 0,
        };
        Self { state: Arc::new(Mutex::new(state)), is_outsider: false }
    }
}

impl SimulatedDisk {
    /// The same disk as another program uses it: no call fails on purpose or is counted, and all is synced at once.
    pub fn outsider(&self) -> Self {
        Self { state: Arc::clone(&self.state), is_outsider: true }
    }

    /// Adds to a file as an outsider, making it and its folder where they are missing.
    pub fn append(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let file = self.create_as_outsider(path.as_ref());
        file.write_at(bytes.as_ref(), file.stat().unwrap().length).unwrap();
    }

    /// Like `append`, after emptying the file.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        self.create_as_outsider(path.as_ref()).set_length(0).unwrap();
        self.append(path, bytes);
    }

    fn create_as_outsider(&self, path: &Path) -> Arc<dyn File> {
        self.outsider().create_folder(folder_of(path), 0o755).unwrap();
        self.outsider().open(path, Access::Create(0o644)).unwrap()
    }

    /// Makes or replaces a symbolic link, as an outsider.
    pub fn symlink(&self, link: impl AsRef<Path>, target: impl AsRef<Path>) {
        let mut state = self.state.lock();
        let link = state.place(link.as_ref()).unwrap();
        state.change(vec![(link, Some(Entry::Symlink(target.as_ref().into())))], true);
    }

    /// Gives a file a second name, as an outsider.
    pub fn link(&self, link: impl AsRef<Path>, file: impl AsRef<Path>) {
        let mut state = self.state.lock();
        let change = (state.place(link.as_ref()).unwrap(), Some(state.find(file.as_ref()).unwrap().1));
        state.change(vec![change], true);
    }

    pub fn set_modified(&self, path: impl AsRef<Path>, time: SystemTime) {
        let mut state = self.state.lock();
        let Ok((_, Entry::File(key))) = state.find(path.as_ref()) else { panic!("no such file") };
        state.node(key).stat.modified = time;
    }

    /// The paths of all files, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        let state = self.state.lock();
        state.names.iter().filter(|(_, entry)| matches!(entry, Entry::File(_))).map(|(path, _)| path.clone()).collect()
    }

    pub fn now(&self) -> SystemTime {
        self.state.lock().now
    }

    pub fn advance(&self, time: Duration) {
        self.state.lock().now += time;
    }

    /// Sets the clock back.
    pub fn step_back(&self, time: Duration) {
        self.state.lock().now -= time;
    }

    /// Limits the bytes of all files together. A write that does not fit is done in part, and fails.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state.lock().capacity = bytes;
    }

    /// From now on each call fails with this probability. A write that fails may be done in part.
    pub fn set_faults(&self, seed: u64, probability: f64) {
        self.state.lock().faults = Some((Rng::with_seed(seed), probability));
    }

    /// Makes every call fail after so many more changes and syncs, so that a crash can come between any two.
    pub fn set_fuse(&self, changes: Option<u32>) {
        self.state.lock().fuse = changes;
    }

    pub fn has_blown_fuse(&self) -> bool {
        self.state.lock().fuse == Some(0)
    }

    /// Runs something that only reads, with no random fault and no fuse.
    pub fn without_faults<T>(&self, read: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        let kept = (state.faults.take(), state.fuse.take());
        let result = MutexGuard::unlocked(&mut state, read);
        (state.faults, state.fuse) = kept;
        result
    }

    /// The bytes that count against the capacity.
    pub fn used(&self) -> u64 {
        self.state.lock().used()
    }

    /// Makes opening, listing, renaming or removing this path fail with `error`. `None` clears the fault.
    pub fn set_broken(&self, path: impl Into<PathBuf>, error: Option<ErrorKind>) {
        let broken = &mut self.state.lock().broken;
        match error {
            Some(error) => broken.insert(path.into(), error),
            None => broken.remove(&path.into()),
        };
    }

    /// How many calls have been made, to the disk and to its files.
    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    pub fn open_files(&self) -> usize {
        self.state.lock().handles
    }

    pub fn most_open_files(&self) -> usize {
        self.state.lock().most_handles
    }

    /// A power cut. Some or all of what was not synced is gone, and files that were open fail every call.
    pub fn crash(&self, rng: &mut Rng) {
        let state = &mut *self.state.lock();
        let survival = [0.0, 0.5, 0.9][rng.usize(..3)];
        let mut stuck = HashSet::new();
        for change in std::mem::take(&mut state.unsynced_changes) {
            // The changes to one name reach the disk in their order.
            if rng.f64() < survival && change.iter().all(|(path, _)| !stuck.contains(path)) {
                apply(&mut state.synced_names, &change);
            } else {
                stuck.extend(change.into_iter().map(|(path, _)| path));
            }
        }
        state.names = state.synced_names.clone();
        for node in state.nodes.values_mut() {
            if node.bytes != node.synced {
                let is_torn = node.stat.links > 0 && rng.f64() < survival;
                node.bytes = if is_torn { torn(node, rng) } else { node.synced.clone() };
                node.synced = node.bytes.clone();
            }
            (node.handles, node.is_locked, node.stat.links) = (0, false, 0);
        }
        for entry in state.names.values() {
            if let Entry::File(key) = entry {
                state.nodes.get_mut(key).unwrap().stat.links += 1;
            }
        }
        state.nodes.retain(|_, node| node.stat.links > 0);
        state.free_inodes = (1..=state.inodes_made).collect();
        for node in state.nodes.values_mut().rev() {
            // A file that came back may find its inode taken by a newer one.
            if !state.free_inodes.remove(&node.stat.inode) {
                state.inodes_made += 1;
                node.stat.inode = state.inodes_made;
            }
        }
        (state.crashes, state.handles) = (state.crashes + 1, 0);
    }

    /// Begins a call, which may fail.
    fn call(&self, paths: &[&Path]) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.state.lock();
        if !self.is_outsider {
            state.begin_call(paths)?;
        }
        Ok(state)
    }
}

/// What is left of a file of which only some unsynced writes reached the disk.
fn torn(node: &FileNode, rng: &mut Rng) -> Vec<u8> {
    let common = node.bytes.iter().zip(&node.synced).take_while(|(new, old)| new == old).count();
    let cut = if rng.bool() { node.bytes.len() } else { rng.usize(common..=node.bytes.len()) };
    let mut bytes = [&node.bytes[..cut], node.synced.get(cut..).unwrap_or_default()].concat();
    if rng.bool() {
        // The new length arrived, whether or not the data did.
        bytes.resize(node.bytes.len(), 0);
    }
    bytes
}

impl FileSystem for SimulatedDisk {
    fn sync(&self) -> io::Result<()> {
        let mut state = self.call(&[])?;
        state
            .nodes
            .values_mut()
            .filter(|node| node.stat.links > 0)
            .for_each(|node| node.synced.clone_from(&node.bytes));
        state.sync_names(|_| true);
        state.burn_fuse();
        Ok(())
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut state = self.call(&[path])?;
        let real = if let Access::New(_) = access { state.place(path)? } else { state.follow(path, 0)? };
        let key = match (state.names.get(&real), access) {
            (Some(_), Access::New(_)) => return Err(ErrorKind::AlreadyExists.into()),
            (Some(Entry::File(key)), _) => *key,
            (Some(_), _) => return Err(ErrorKind::IsADirectory.into()),
            (None, Access::Create(mode) | Access::New(mode)) => state.create(real, mode, self.is_outsider),
            (None, _) => return Err(ErrorKind::NotFound.into()),
        };
        state.node(key).handles += 1;
        state.handles += usize::from(!self.is_outsider);
        state.most_handles = state.most_handles.max(state.handles);
        Ok(Arc::new(SimulatedFile::new(Arc::clone(&self.state), self.is_outsider, key, access, state.crashes)))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let state = self.call(&[])?;
        match state.find(path)?.1 {
            Entry::File(key) => Ok(state.stat(key)),
            Entry::Folder(modified) => Ok(blank_stat(Kind::Folder, modified)),
            Entry::Symlink(_) => unreachable!("links were followed"),
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.call(&[])?.find(path)?.0)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let mut state = self.call(&[folder])?;
        let (folder, Entry::Folder(_)) = state.find(folder)? else { return Err(ErrorKind::NotADirectory.into()) };
        let children = state.below(&folder).filter(|(path, _)| path.parent() == Some(&folder));
        let names: Vec<OsString> = children.filter_map(|(path, _)| Some(path.file_name()?.into())).collect();
        // A long listing takes many calls of a real system.
        state.calls += if self.is_outsider { 0 } else { names.len() as u64 / 16 };
        Ok(names.into_iter().rev().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call(&[from, to])?;
        let from = state.place(from)?;
        let to = state.place(to)?;
        let moved = |(path, entry): (&PathBuf, &Entry)| {
            let new = to.iter().chain(path.iter().skip(from.iter().count())).collect();
            [(path.clone(), None), (new, Some(entry.clone()))]
        };
        let change: NameChange = state.below(&from).flat_map(moved).collect();
        if change.is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        if from != to {
            state.change(change, self.is_outsider);
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(&[path])?;
        let path = state.place(path)?;
        if let Entry::Folder(_) = state.names.get(&path).ok_or(ErrorKind::NotFound)? {
            return Err(ErrorKind::IsADirectory.into());
        }
        state.change(vec![(path, None)], self.is_outsider);
        Ok(())
    }

    fn create_folder(&self, folder: &Path, _: u32) -> io::Result<()> {
        let mut state = self.call(&[folder])?;
        for folder in folder.ancestors().collect::<Vec<_>>().into_iter().rev() {
            let real = state.follow(folder, 0)?;
            let now = state.now;
            match state.names.get(&real) {
                None => state.change(vec![(real, Some(Entry::Folder(now)))], true),
                Some(Entry::File(_)) => return Err(ErrorKind::AlreadyExists.into()),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Far sooner than a real disk, so that small simulations take both ways.
    fn prefers_one_sync(&self, files: usize) -> bool {
        files > 1
    }

    fn open_file_system(&self, _: &Path) -> Option<Box<dyn FileSystem>> {
        self.call(&[]).ok().map(|_| Box::new(self.clone()) as _)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.call(&[])?;
        let folder = state.find(folder)?.0;
        state.sync_names(|path| folder_of(path) == folder);
        state.burn_fuse();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `/f` holds after each of many crashes, once `prepare` has run.
    fn after_crashes(prepare: impl Fn(&SimulatedDisk)) -> BTreeSet<Option<Vec<u8>>> {
        let crash = |seed| {
            let disk = SimulatedDisk::default();
            prepare(&disk);
            disk.crash(&mut Rng::with_seed(seed));
            disk.read("/f".as_ref()).ok()
        };
        (0..300).map(crash).collect()
    }

    #[test]
    fn contents_and_names_are_synced_apart() {
        let create = |disk: &SimulatedDisk| {
            let file = disk.open("/f".as_ref(), Access::Create(0o644)).unwrap();
            file.write_at(b"ab", 0).unwrap();
            file
        };
        assert_eq!(after_crashes(|disk| create(disk).sync().unwrap()), [None, Some(b"ab".to_vec())].into());
        let named = after_crashes(|disk| drop((create(disk), disk.sync_folder("/".as_ref()))));
        assert_eq!(named, [&b""[..], b"\0\0", b"a", b"a\0", b"ab"].map(|bytes| Some(bytes.to_vec())).into());
        let replaced = after_crashes(|disk| disk.replace("/f".as_ref(), b"new", 0o644).unwrap());
        assert_eq!(replaced, [Some(b"new".to_vec())].into());
        let removed = after_crashes(|disk| {
            disk.write("/f", "old");
            disk.remove("/f".as_ref()).unwrap();
        });
        assert_eq!(removed, [None, Some(b"old".to_vec())].into());
    }

    #[test]
    fn a_deleted_file_keeps_its_inode_until_it_is_closed() {
        let disk = SimulatedDisk::default();
        let inode_of_new = |path: &str| {
            disk.write(path, "text");
            disk.stat(path.as_ref()).unwrap().inode
        };
        let first = inode_of_new("/a");
        disk.link("/also", "/a");
        disk.symlink("/link", "also");
        let file = disk.open("/link".as_ref(), Access::Read).unwrap();
        ["/a", "/also"].iter().for_each(|path| disk.remove(path.as_ref()).unwrap());
        assert_eq!((file.stat().unwrap().links, file.read_at(&mut [0; 9], 1).unwrap()), (0, 3));
        assert_ne!(inode_of_new("/b"), first);
        drop(file);
        assert_eq!(inode_of_new("/c"), first);
        assert_eq!(disk.files(), ["/b", "/c"].map(PathBuf::from));
    }

    #[test]
    fn a_full_disk_takes_a_part_of_a_write() {
        let disk = SimulatedDisk::default();
        disk.set_capacity(Some(3));
        let error = disk.open("/f".as_ref(), Access::Create(0o644)).unwrap().write_at(b"abcde", 0).unwrap_err();
        assert_eq!((error.kind(), disk.read("/f".as_ref()).unwrap()), (ErrorKind::StorageFull, b"abc".to_vec()));
    }
}
