//! Decides where a source's positions are kept, and carries them over when its `pos_file` changes.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::pos_file::{PosFile, SavedPositions, parse_pos_file};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::params::Params;
use crate::builtin::input::tail::problems::is_absent;
use crate::disk::{self, Access, Disk, Modes};
use crate::metrics::warn_throttled;
use crate::plugin::{Purpose, Setup, StartError, StoredState};

/// The contents of a source's last save, even if that failed. A reload passes them to the new source, which
/// may have another pos file or none.
#[derive(Default)]
struct LastPositions(Mutex<Option<Vec<u8>>>);

pub struct PositionStore {
    /// `None` if positions are not saved.
    pub path: Option<PathBuf>,
    /// The pos file of a source that names none. It is in the state folder.
    default_path: PathBuf,
    /// The absolute path of the pos file that the source saved last. It is empty for `default_path`, so that the state
    /// folder can be moved.
    last_path: StoredState,
    is_last_path_current: bool,
    modes: Modes,
    file: Option<PosFile>,
    last_positions: Arc<LastPositions>,
}

impl PositionStore {
    pub fn new(params: &Params, setup: &Setup<'_>) -> Self {
        let environment = setup.environment();
        let default_path = setup.state_path("pos");
        let starts_over = params.read_from_head || environment.purpose != Purpose::Run;
        let path = params.pos_file.clone().or_else(|| (!starts_over).then(|| default_path.clone()));
        let last_positions = setup.shared(setup.identity(), || {
            setup.handover().starts_over.fetch_or(path.is_none(), Ordering::Relaxed);
            Arc::default()
        });
        let modes = environment.modes_for(path.as_ref().unwrap_or(&default_path));
        let last_path = setup.stored_state("pos_path");
        Self { path, default_path, last_path, is_last_path_current: false, modes, file: None, last_positions }
    }

    /// The `pos_file` that the configuration names.
    fn configured_path(&self) -> Option<&PathBuf> {
        self.path.as_ref().filter(|path| **path != self.default_path)
    }

    /// Fails if another process uses the configured `pos_file`.
    pub fn check_free(&self, disk: &dyn Disk) -> Result<(), StartError> {
        let Some(path) = self.configured_path() else { return Ok(()) };
        let cause = if disk.open(path, Access::Read).and_then(|file| file.try_lock()).is_ok_and(|is_free| !is_free) {
            "another agent is using it".into()
        } else {
            // Fluentd takes no lock.
            let Some(process) = disk.other_writer(path) else { return Ok(()) };
            format!("{process} has it open for writing; stop that first, or both would send each line")
        };
        Err(StartError::cannot(format_args!("use the pos_file {}", path.display()), cause))
    }

    /// Opens the pos file. Returns its positions, merged with those that the source had before.
    pub fn load(&mut self, env: &TailEnv) -> Result<SavedPositions, StartError> {
        let saved = self.open(env)?;
        Ok(self.inherited(env).into_iter().fold(saved, SavedPositions::merge))
    }

    fn open(&mut self, TailEnv { disk, params, .. }: &TailEnv) -> Result<SavedPositions, StartError> {
        let Some(path) = &self.path else { return Ok(SavedPositions::default()) };
        let is_default = self.configured_path().is_none();
        match PosFile::open(Arc::clone(disk), path, self.modes, params.follow_inodes) {
            Ok((file, saved)) => {
                self.file = Some(file);
                return Ok(saved);
            }
            Err(error) if is_default && (disk::is_forbidden(&error) || error.kind() == io::ErrorKind::ResourceBusy) => {
                let path = path.display();
                tracing::warn!("cannot save positions in {path}, so a restart loses lines; set a pos_file: {error}");
                self.path = None;
            }
            // The file does not exist, so no positions are missed, and each save tries to create it again.
            Err(_) if is_default && disk.stat(path).is_err_and(|error| is_absent(&error)) => {}
            Err(error) => return Err(StartError::cannot(format_args!("use the pos_file {}", path.display()), error)),
        }
        Ok(SavedPositions::default())
    }

    /// The positions that the source had before a reload, or before its `pos_file` was added, renamed or removed.
    fn inherited(&self, TailEnv { disk, now, is_once, .. }: &TailEnv) -> Option<SavedPositions> {
        let parse = |contents: &[u8], path, written| SavedPositions { written, ..parse_pos_file(contents, path, true) };
        if let Some(contents) = self.last_positions.0.lock().take() {
            return Some(parse(&contents, &self.default_path, Some(now.wall)));
        }
        let own = std::path::absolute(self.path.as_ref().filter(|_| !is_once)?).ok()?;
        let last = self.last_path.load().ok()??;
        let path = if last.is_empty() { self.default_path.clone() } else { OsString::from_vec(last).into() };
        if path == own {
            return None;
        }
        let read = || io::Result::Ok(parse(&disk.read(&path)?, &path, Some(disk.stat(&path)?.modified)));
        let warn = |error: &io::Error| {
            tracing::warn!("cannot take the positions from the former pos_file {}: {error}", path.display());
        };
        read().inspect_err(warn).ok()
    }

    /// With `is_durable`, the save survives a power cut. Returns whether the save has succeeded.
    pub fn save(&mut self, contents: Vec<u8>, is_durable: bool, env: &TailEnv) -> bool {
        let Some(path) = self.path.clone() else { return true };
        if let Err(error) = self.write(&path, contents, is_durable, env) {
            warn_throttled!(path; "cannot save {}, so a restart may repeat lines: {error}", path.display());
            return false;
        }
        if is_durable && !self.is_last_path_current && !env.is_once {
            // A failure needs no warning: the manifest is in the same folder, and its warning covers this.
            self.is_last_path_current = self.update_last_path(&*env.disk).is_ok();
        }
        true
    }

    fn write(&mut self, path: &Path, contents: Vec<u8>, is_durable: bool, env: &TailEnv) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(PosFile::open(Arc::clone(&env.disk), path, self.modes, false)?.0),
        };
        file.save(contents)?;
        if is_durable { file.sync() } else { Ok(()) }
    }

    /// Must follow a durable save, since it overwrites the stored path of the former pos file.
    fn update_last_path(&self, disk: &dyn Disk) -> io::Result<()> {
        let path = self.configured_path().map(std::path::absolute).transpose()?.unwrap_or_default();
        let path = path.into_os_string().into_vec();
        if self.last_path.load()?.as_ref() != Some(&path) {
            self.last_path.save(&path)?;
        }
        if self.configured_path().is_some() {
            // If the removal fails, the file is only left unused.
            let _ = disk.remove(&self.default_path);
        }
        Ok(())
    }

    /// See `PosFile::mark_as_used`.
    pub fn mark_as_used(&self) {
        let _ = self.file.as_ref().map(PosFile::mark_as_used);
    }

    /// Leaves the final positions for the source that replaces this one at a reload.
    pub fn hand_over(self, contents: Vec<u8>) {
        *self.last_positions.0.lock() = Some(contents);
    }
}
