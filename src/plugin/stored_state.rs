//! A plugin's own file in the state folder.

use std::io;
use std::path::{Path, PathBuf};

use super::environment::{Environment, Purpose};
use crate::disk;

/// Bytes that are kept across restarts. `load` and `save` block.
#[derive(Clone)]
pub struct StoredState {
    environment: Environment,
    path: PathBuf,
}

impl StoredState {
    pub(crate) fn new(environment: &Environment, path: PathBuf) -> Self {
        Self { environment: environment.clone(), path }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the file that has this file's path plus the extension `name`.
    pub(crate) fn beside(&self, name: &str) -> Self {
        Self::new(&self.environment, self.path.with_added_extension(name))
    }

    /// This file, and the other plugins' files that have the same extension.
    pub(crate) fn of_all_plugins(&self) -> Vec<Self> {
        let folder = disk::folder_of(&self.path);
        let paths = self.environment.disk.list(folder).unwrap_or_default().into_iter().map(|name| folder.join(name));
        let others = paths.filter(|path| *path != self.path && path.extension() == self.path.extension());
        others.map(|path| Self::new(&self.environment, path)).chain([self.clone()]).collect()
    }

    /// `None` if nothing was ever saved.
    pub fn load(&self) -> io::Result<Option<Vec<u8>>> {
        match self.environment.disk.read(&self.path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            read => read.map(Some),
        }
    }

    /// Replaces the bytes atomically: after a crash the file has either all the old bytes or all the new ones.
    pub fn save(&self, bytes: &[u8]) -> io::Result<()> {
        let Environment { disk, private_modes: modes, purpose, .. } = &self.environment;
        if *purpose == Purpose::Preview {
            return Ok(());
        }
        disk.create_folder(disk::folder_of(&self.path), modes.folder)?;
        disk.replace(&self.path, bytes, modes.file)
    }
}
