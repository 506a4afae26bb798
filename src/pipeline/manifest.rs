//! `manifest.json`: where the last run has left chunks, and the identities of its sources and filters.
//!
//! The state folder has the manifest itself. The folder beside each other pos file, and the one that is named after the
//! configuration, have a link to it. So it is found again whichever part of the configuration is edited.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{self, Disk};
use crate::pipeline::buffer::Layout;
use crate::plugin::Environment;

pub const FILE: &str = "manifest.json";
const VERSION: u32 = 1;

/// Hashes by which a section is recognized after an edit, the most reliable first. See `pair`.
pub type Keys = Vec<Option<u64>>;

/// All paths in it are absolute.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Manifest {
    pub version: u32,
    /// The folder that this file was written to.
    pub home: PathBuf,
    /// In a link, the state folder. Otherwise, earlier state folders that may still hold something.
    pub folders: Vec<PathBuf>,
    pub is_link: bool,
    pub outputs: Vec<OutputRecord>,
    /// The sources and filters.
    pub sections: Vec<SectionRecord>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct OutputRecord {
    pub identity: String,
    pub keys: Keys,
    pub layouts: Vec<Layout>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SectionRecord {
    pub identity: String,
    pub keys: Keys,
}

impl Manifest {
    pub fn at(home: PathBuf) -> Self {
        Self { version: VERSION, home, ..Self::default() }
    }

    pub fn link(home: PathBuf, state_folder: PathBuf) -> Self {
        Self { folders: vec![state_folder], is_link: true, ..Self::at(home) }
    }

    fn read(disk: &dyn Disk, folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(FILE);
        let bytes = match disk.read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound || disk::is_forbidden(&error) => return Ok(None),
            Err(error) => return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if json["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
            return Err(io::Error::other(format!("{} was written by a later release", path.display())));
        }
        let manifest = serde_json::from_value(json).ok().filter(|manifest: &Self| manifest.version == VERSION);
        if manifest.is_none() {
            tracing::warn!(file = %path.display(), "the manifest is damaged; only this configuration's buffers are read");
        }
        Ok(manifest)
    }

    /// The earlier state folders that still have a full manifest, because the agent crashed before writing the link.
    pub fn unlinked(&self, disk: &dyn Disk) -> io::Result<Vec<PathBuf>> {
        let modified = |folder: &Path| disk.stat(&folder.join(FILE)).map(|stat| stat.modified);
        let mut unlinked = Vec::new();
        for folder in &self.folders {
            // A newer manifest belongs to another agent.
            if Self::read(disk, folder)?.is_some_and(|other| !other.is_link)
                && modified(&self.home).ok().is_none_or(|own| modified(folder).is_ok_and(|other| other <= own))
            {
                unlinked.push(folder.clone());
            }
        }
        Ok(unlinked)
    }

    /// The manifests in `folders` and wherever their links lead, without the links.
    pub fn find(disk: &dyn Disk, folders: &[PathBuf]) -> io::Result<Option<Vec<Self>>> {
        let mut folders = Vec::from_iter(folders.iter().map(|folder| canonical(disk, folder)));
        let mut found: Option<Vec<Self>> = None;
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            next += 1;
            let is_repeated = folders[..next - 1].contains(&folder);
            let Some(mut manifest) = (if is_repeated { None } else { Self::read(disk, &folder)? }) else { continue };
            // This manifest is a copy of another. The chunks that it lists belong to the agent that uses the original.
            if canonical(disk, &manifest.home) != folder && disk.stat(&manifest.home.join(FILE)).is_ok() {
                manifest.folders.clear();
                manifest.outputs.clear();
            }
            manifest.home = folder;
            let found = found.get_or_insert_default();
            if manifest.is_link {
                folders.extend(manifest.folders.iter().map(|folder| canonical(disk, folder)));
            } else {
                found.push(manifest);
            }
        }
        Ok(found)
    }

    /// Writes the file only if its content has changed.
    pub fn save(&self, environment: &Environment) -> io::Result<()> {
        let disk = &environment.disk;
        let path = self.home.join(FILE);
        let bytes = serde_json::to_vec(self)?;
        if disk.read(&path).is_ok_and(|stored| stored == bytes) {
            return Ok(());
        }
        environment.create_state_folder(&self.home)?;
        disk.replace(&path, &bytes, environment.private_modes.file)
    }
}

/// The absolute path of a folder with links resolved. The folder need not exist.
pub fn canonical(disk: &dyn Disk, folder: &Path) -> PathBuf {
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
    let resolve = |start: &Path| Some(disk.resolve(start).ok()?.join(folder.strip_prefix(start).ok()?));
    folder.ancestors().find_map(resolve).map_or_else(|| folder.clone(), |path| path.components().collect())
}

/// For each `new` section, the index of the matching `old` one. Sections with the same first key are paired first, then
/// the remaining ones with the same second key, and so on.
pub fn pair(old: &[&Keys], new: &[&Keys]) -> Vec<Option<usize>> {
    pair_unless_ambiguous(old, new, usize::MAX)
}

/// Like `pair`, but a key at index `strict_from` or later is ignored if several unpaired sections share it.
pub fn pair_unless_ambiguous(old: &[&Keys], new: &[&Keys], strict_from: usize) -> Vec<Option<usize>> {
    let mut pairs = vec![None; new.len()];
    let mut is_taken = vec![false; old.len()];
    for level in 0..new.iter().map(|keys| keys.len()).max().unwrap_or(0) {
        let key = |keys: &Keys| keys.get(level).copied().flatten();
        for own in 0..new.len() {
            let Some(wanted) = key(new[own]).filter(|_| pairs[own].is_none()) else { continue };
            let mut fitting = (0..old.len()).filter(|&index| !is_taken[index] && key(old[index]) == Some(wanted));
            let is_rival = |other: usize| other != own && pairs[other].is_none() && key(new[other]) == Some(wanted);
            let first = fitting.next();
            if level < strict_from || (fitting.next().is_none() && !(0..new.len()).any(is_rival)) {
                pairs[own] = first;
                first.iter().for_each(|&index| is_taken[index] = true);
            }
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::RealDisk;
    use crate::testing::Rig;

    #[test]
    fn a_surer_key_wins_and_nothing_is_paired_twice() {
        let old = [vec![Some(1), Some(7)], vec![Some(2), Some(7)], vec![None, None]];
        let new = [vec![Some(3), Some(7)], vec![Some(1), Some(7)], vec![Some(4), Some(7)], vec![None, None]];
        assert_eq!(pair(&Vec::from_iter(&old), &Vec::from_iter(&new)), [Some(1), Some(0), None, None]);
    }

    #[test]
    fn links_lead_to_the_manifest_but_a_copy_leads_nowhere() {
        let (rig, root) = (Rig::new(), tempfile::tempdir().unwrap());
        let [state, first, second, copy] =
            ["state", "a", "b", "copy"].map(|name| canonical(&RealDisk, &root.path().join(name)));
        let manifest = Manifest { folders: vec!["/earlier".into()], ..Manifest::at(state.clone()) };
        for file in
            [manifest.clone(), Manifest::link(first.clone(), state.clone()), Manifest::link(second.clone(), first)]
        {
            file.save(&rig.environment).unwrap();
        }
        assert_eq!(Manifest::find(&RealDisk, &[second, state.clone()]).unwrap(), Some(vec![manifest]));

        std::fs::create_dir(&copy).unwrap();
        assert_eq!(Manifest::find(&RealDisk, std::slice::from_ref(&copy)).unwrap(), None);
        std::fs::copy(state.join(FILE), copy.join(FILE)).unwrap();
        assert_eq!(Manifest::find(&RealDisk, std::slice::from_ref(&copy)).unwrap(), Some(vec![Manifest::at(copy)]));

        std::fs::write(state.join(FILE), r#"{"version":2}"#).unwrap();
        assert!(Manifest::find(&RealDisk, &[state]).unwrap_err().to_string().contains("later release"));
    }
}
