//! Takes over what earlier runs have left on disk, wherever their configurations had put it.
//!
//! Chunks go to the output that they were meant for, and become dead letters if it is gone. The manifest lists each
//! folder from before the first chunk is saved there until the last one is gone.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::manifest::{self, Manifest, OutputRecord, SectionRecord, canonical};
use super::state_folder::StateFolder;
use super::system::System;
use crate::config::Section;
use crate::disk::{self, Access, Disk, File, RealDisk};
use crate::metrics::{Count, Meter, warn_throttled};
use crate::pipeline::buffer::{Found, Layout, OUTPUT_REMOVED};
use crate::plugin::{Chunking, Handover, Purpose, SNAPSHOT_EXTENSION};

/// The running configuration's manifest, which may not have been saved yet.
#[derive(Default)]
struct CurrentManifest(Mutex<Option<Manifest>>);

/// Held on a state folder for as long as an agent runs with it.
#[derive(Default)]
struct FolderLock(Mutex<Option<Arc<dyn File>>>);

pub struct Takeover {
    pub state: StateFolder,
    /// The canonical path of the state folder.
    home: PathBuf,
    earlier: io::Result<Vec<Manifest>>,
    current: Arc<CurrentManifest>,
    lock: Arc<FolderLock>,
    /// The files in `plugins` that this configuration uses.
    pub plugin_files: Mutex<Vec<PathBuf>>,
    /// The manifest and the links to it, until they are saved.
    unsaved: Mutex<Vec<Manifest>>,
}

/// The result of `Takeover::begin`, which `Takeover::finish` needs once the pipeline runs.
pub struct TakeoverPlan {
    /// For each buffer, where its output has chunks outside its own layouts.
    pub former: Vec<Vec<Layout>>,
    /// The current and earlier state folders that no other agent uses.
    pub folders: Vec<PathBuf>,
    /// The layouts of all buffers.
    used: Vec<Layout>,
    /// Each with the identity of its output.
    gone: Vec<(Layout, String)>,
}

/// Waits briefly until no agent runs with the configuration's state folder. One that is exiting also has the pos files
/// and ports, and may still change what a pipeline reads when it is built. Blocks.
pub fn wait_for_previous_agent(root: &Section, system: &System, config_path: &Path) {
    let state = StateFolder::locate(root, system, config_path, Arc::new(RealDisk), Purpose::Run);
    let path = state.environment.state_folder.join("lock");
    // The start deals with a lock that stays taken, or cannot be opened.
    let _ = disk::wait_for_lock(&path, || Ok(RealDisk.open(&path, Access::Read)?.try_lock()?.then_some(())));
}

impl Takeover {
    /// Changes nothing on disk.
    pub fn new(state: StateFolder, handover: &Handover) -> Self {
        let disk = &*state.environment.disk;
        let home = canonical(disk, &state.environment.state_folder);
        let current: Arc<CurrentManifest> = handover.share("", Arc::default);
        let earlier = find_manifests(&state).map(|mut found| {
            if let Some(running) = current.0.lock().clone() {
                found.retain(|stored| stored.home != running.home);
                found.insert(0, running);
            }
            found
        });
        let lock = handover.share(&home.to_string_lossy(), Arc::default);
        Self { state, home, earlier, current, lock, plugin_files: Mutex::default(), unsaved: Mutex::default() }
    }

    fn disk(&self) -> &dyn Disk {
        &*self.state.environment.disk
    }

    fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.earlier.iter().flatten()
    }

    pub fn earlier_sections(&self) -> Vec<&SectionRecord> {
        self.manifests().flat_map(|manifest| &manifest.sections).collect()
    }

    pub fn earlier_layouts(&self) -> impl Iterator<Item = &Layout> {
        self.manifests().flat_map(|manifest| &manifest.outputs).flat_map(|output| &output.layouts)
    }

    pub fn earlier_layouts_of(&self, identity: &str) -> impl Iterator<Item = &Layout> {
        let outputs = self.manifests().flat_map(|manifest| &manifest.outputs);
        outputs.filter(move |output| output.identity == identity).flat_map(|output| &output.layouts)
    }

    /// The state folder, its alternatives, and the state folders of earlier runs.
    pub fn folders(&self) -> Vec<PathBuf> {
        let earlier = self.manifests().flat_map(|manifest| std::iter::once(&manifest.home).chain(&manifest.folders));
        distinct(self.state.folders().chain(earlier).map(|folder| canonical(self.disk(), folder)))
    }

    /// Whether no other agent runs with this state folder.
    fn is_free(&self, folder: &Path, handover: &Handover) -> bool {
        if handover.peek::<FolderLock>(&folder.to_string_lossy()).is_some_and(|lock| lock.0.lock().is_some()) {
            return true;
        }
        let modes = self.state.environment.private_modes;
        let is_home = folder == self.home && self.state.environment.create_state_folder(folder).is_ok();
        let access = if is_home { Access::Create(modes.file) } else { Access::Read };
        let Ok(file) = self.disk().open(&folder.join("lock"), access) else { return true };
        let is_free = file.try_lock().unwrap_or(true);
        if is_home && is_free {
            *self.lock.0.lock() = Some(file);
        }
        is_free
    }

    fn canonical(&self, layout: &Layout) -> Layout {
        layout.moved_to(canonical(self.disk(), &layout.folder))
    }

    /// Must be called before the buffers are opened. The last layout of each output is the one that new chunks go to.
    /// Blocks.
    pub fn begin(
        &self,
        outputs: &[OutputRecord],
        sections: &[SectionRecord],
        handover: &Handover,
    ) -> io::Result<TakeoverPlan> {
        self.earlier.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
        let mut folders = self.folders();
        folders.retain(|folder| self.is_free(folder, handover));
        folders.iter().for_each(|folder| self.state.make_private(folder));
        if !folders.contains(&self.home) {
            tracing::warn!(folder = %self.home.display(), "another agent uses this state folder; give each its own `root_dir`");
            return Ok(TakeoverPlan {
                former: vec![Vec::new(); outputs.len()],
                folders: Vec::new(),
                used: Vec::new(),
                gone: Vec::new(),
            });
        }
        let earlier = Vec::from_iter(self.manifests().filter(|manifest| folders.contains(&manifest.home)));
        let mut records = Vec::from_iter(earlier.iter().flat_map(|manifest| manifest.outputs.clone()));
        for record in &mut records {
            record.layouts = record.layouts.iter().map(|layout| self.canonical(layout)).collect();
            record.layouts.retain(|layout| self.state.store(layout).has_chunks());
        }
        let new_keys = Vec::from_iter(outputs.iter().map(|output| &output.keys));
        let pairs = manifest::pair(&Vec::from_iter(records.iter().map(|record| &record.keys)), &new_keys);
        let own = |output: &OutputRecord| Vec::from_iter(output.layouts.iter().map(|layout| self.canonical(layout)));
        let layouts = Vec::from_iter(outputs.iter().map(own));
        let mut used = layouts.concat();

        let renamed =
            outputs.iter().zip(&pairs).filter_map(|(new, old)| Some((&*records[(*old)?].identity, &*new.identity)));
        self.rename_dead_letters(&renamed.filter(|(old, new)| old != new).collect(), &folders);

        let mut manifest = Manifest::at(self.home.clone());
        manifest.sections = sections.into();
        let mut homes = Vec::from_iter(earlier.iter().map(|manifest| manifest.home.clone()));
        for manifest in &earlier {
            homes.extend(manifest.unlinked(self.disk())?);
        }
        let is_kept =
            |folder: &&PathBuf| **folder != self.home && (homes.contains(folder) || self.holds_anything(folder));
        manifest.folders = folders.iter().filter(is_kept).cloned().collect();
        let mut former = Vec::new();
        for (own, pair) in layouts.iter().zip(&pairs) {
            let mut others = pair.map_or(Vec::new(), |old| records[old].layouts.clone());
            others.retain(|layout| !own.contains(layout));
            for (layout, old) in others.iter_mut().filter(|layout| used.contains(layout)).zip(pair.iter().cycle()) {
                let new_layout = Layout::in_folder(self.home.join(format!("spill/moved-{:016x}", fastrand::u64(..))));
                records[*old].layouts.push(new_layout.clone());
                Manifest { outputs: records.clone(), ..manifest.clone() }.save(&self.state.environment)?;
                self.state.store(layout).move_to(&self.state.store(&new_layout), &self.state.undeliverable)?;
                *layout = new_layout;
            }
            used.extend(others.iter().cloned());
            former.push(others);
        }
        for ((output, own), former) in outputs.iter().zip(&layouts).zip(&former) {
            let is_needed = |layout: &&Layout| Some(*layout) == own.last() || self.state.store(layout).has_chunks();
            let layouts = distinct(own.iter().filter(is_needed).chain(former).cloned());
            manifest.outputs.push(OutputRecord { layouts, ..output.clone() });
        }
        let mut gone = Vec::new();
        for (_, mut record) in records.into_iter().enumerate().filter(|(index, _)| !pairs.contains(&Some(*index))) {
            record.layouts.retain(|layout| !used.contains(layout));
            gone.extend(record.layouts.iter().map(|layout| (layout.clone(), record.identity.clone())));
            manifest.outputs.extend(Some(record).filter(|record| !record.layouts.is_empty()));
        }

        let alternatives = self.state.alternatives.iter().map(|folder| canonical(self.disk(), folder));
        let linked = distinct(alternatives.chain(homes));
        let linked = linked.into_iter().filter(|folder| *folder != self.home && folders.contains(folder));
        let links = linked.map(|folder| Manifest::link(folder, self.home.clone()));
        *self.unsaved.lock() = std::iter::once(manifest.clone()).chain(links).collect();
        *self.current.0.lock() = Some(manifest);
        self.save();
        self.fetch_plugin_files(&folders)?;
        Ok(TakeoverPlan { former, folders, used, gone })
    }

    /// Dead letters follow an output whose identity has changed, as the chunks in its buffer do.
    fn rename_dead_letters(&self, new_identities: &HashMap<&str, &str>, folders: &[PathBuf]) {
        for folder in folders.iter().filter(|_| !new_identities.is_empty()).map(|folder| folder.join("aside")) {
            let store = self.state.store(&Layout::in_folder(folder));
            let rename = |mut chunk: Found| {
                let Some(&new) = chunk.info.output.as_deref().and_then(|old| new_identities.get(old)) else {
                    return Ok(());
                };
                chunk.info.output = Some(new.into());
                store.update_meta(&chunk)
            };
            if let Err(error) =
                store.recover(&Chunking::default(), false).and_then(|chunks| chunks.into_iter().try_for_each(rename))
            {
                tracing::warn!(folder = %store.layout.folder.display(), %error, "dead letters cannot follow their edited output");
            }
        }
    }

    fn holds_anything(&self, earlier: &Path) -> bool {
        let has_files = |part: &&str| self.disk().list(&earlier.join(part)).is_ok_and(|names| !names.is_empty());
        ["aside", "rejected", "plugins"].iter().any(has_files)
    }

    /// Saves the manifest, and then the links to it. Returns whether a later try may save more. Blocks.
    pub fn save(&self) -> bool {
        let unsaved = &mut *self.unsaved.lock();
        let mut has_manifest = true;
        unsaved.retain(|file| {
            // A link replaces an earlier manifest, so none is saved before the new manifest is.
            let saved = if has_manifest { file.save(&self.state.environment) } else { return true };
            let Err(error) = saved else { return false };
            has_manifest = file.is_link;
            if disk::is_forbidden(&error) {
                // Any plugin that needs the folder reports the error.
                tracing::debug!(folder = %file.home.display(), %error, "cannot save the manifest");
                return !file.is_link;
            }
            let folder = file.home.display();
            warn_throttled!(&file.home; %folder, %error, "cannot record yet where the buffers are; do not move them until this error is fixed");
            true
        });
        !unsaved.is_empty()
    }

    /// Moves the plugins' files from earlier state folders to the current state folder.
    fn fetch_plugin_files(&self, folders: &[PathBuf]) -> io::Result<()> {
        for own in self.plugin_files.lock().iter() {
            let name = own.file_name().unwrap_or_default();
            let earlier = folders.iter().filter(|folder| **folder != self.home);
            let fetched = self.fetch_newest(own, earlier.map(|folder| folder.join("plugins").join(name)));
            fetched.map_err(|error| io::Error::new(error.kind(), format!("moving {}: {error}", own.display())))?;
        }
        Ok(())
    }

    fn fetch_newest(&self, own: &Path, earlier: impl Iterator<Item = PathBuf>) -> io::Result<()> {
        let disk = self.disk();
        let modes = self.state.environment.private_modes;
        let modified = |path: &Path| match disk.stat(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound || disk::is_forbidden(&error) => Ok(None),
            stat => stat.map(|stat| Some(stat.modified)),
        };
        let mut found = Vec::new();
        for path in earlier {
            found.extend(modified(&path)?.map(|time| (time, path)));
        }
        if let Some((time, newest)) = found.iter().max()
            && Some(*time) > modified(own)?
        {
            disk.create_folder(disk::folder_of(own), modes.folder)?;
            disk.replace(own, &disk.read(newest)?, modes.file)?;
            // A file that cannot be deleted does no harm, since the copy is newer.
            found.iter().for_each(|(_, path)| drop(disk.remove(path)));
        }
        Ok(())
    }

    /// Turns the chunks and held events that belong to no plugin into dead letters. Which those are is known only after
    /// a successful start. Blocks.
    pub fn finish(&self, plan: &TakeoverPlan) {
        let unowned = plan.folders.iter().flat_map(|folder| self.state.unowned_spills(folder));
        let mut gone = IndexMap::<Layout, String>::from_iter(plan.gone.iter().cloned());
        for layout in unowned {
            let identity = layout.folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            gone.entry(layout).or_insert(identity);
        }
        gone.retain(|layout, _| !plan.used.contains(layout));
        gone.iter().for_each(|(layout, identity)| self.chunks_to_dead_letters(layout, identity));
        let is_used =
            |name: &Path| self.plugin_files.lock().iter().any(|own| own.file_name() == Some(name.as_os_str()));
        for folder in plan.folders.iter().map(|folder| folder.join("plugins")) {
            let names = self.disk().list(&folder).unwrap_or_default().into_iter().map(PathBuf::from);
            let held =
                names.filter(|name| name.extension().is_some_and(|end| end == SNAPSHOT_EXTENSION) && !is_used(name));
            held.for_each(|name| self.held_to_dead_letters(&folder.join(name)));
        }
    }

    fn chunks_to_dead_letters(&self, layout: &Layout, identity: &str) {
        let undeliverable = &self.state.undeliverable;
        let folder = layout.folder.display();
        let moved_to = undeliverable.folder().display();
        match self.state.store(layout).drain(undeliverable, |info, chunk| {
            undeliverable.keep(chunk, info.is_formatted, OUTPUT_REMOVED, Some(identity)).map(drop)
        }) {
            Ok(0) => {}
            Ok(events) => {
                Meter::agent().add(Count::SetAside, events);
                tracing::warn!(%folder, %moved_to, events, "chunks of a removed output are stored as dead letters; `tailfwd buffer replay --output` can send them");
            }
            Err(error) => {
                tracing::warn!(%folder, %error, "chunks of a removed output cannot be stored as dead letters, and stay where they are")
            }
        }
    }

    fn held_to_dead_letters(&self, path: &Path) {
        let file = path.display();
        let kept = self.disk().read(path).and_then(|held| {
            if !held.is_empty() {
                let chunk = self.state.undeliverable.keep_held(&held, "the plugin that held it is no longer configured")?;
                tracing::warn!(%file, chunk = %chunk.display(), "the events that a removed plugin held are stored as a dead letter");
            }
            self.disk().remove(path)
        });
        if let Err(error) = kept {
            tracing::warn!(%file, %error, "the events that a removed plugin held cannot be stored as a dead letter, and stay where they are");
        }
    }
}

/// The folder that is named after the configuration counts only if no other has a manifest or a link, since several
/// agents may run from one file whose paths come from the environment.
fn find_manifests(state: &StateFolder) -> io::Result<Vec<Manifest>> {
    let disk = &*state.environment.disk;
    let folders = Vec::from_iter(state.folders().cloned());
    let (named, last) = folders.split_at(folders.len() - 1);
    match Manifest::find(disk, named)? {
        Some(found) => Ok(found),
        None => Ok(Manifest::find(disk, last)?.unwrap_or_default()),
    }
}

fn distinct<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    indexmap::IndexSet::<T>::from_iter(items).into_iter().collect()
}
