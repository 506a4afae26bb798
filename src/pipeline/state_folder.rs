//! The state folder: where it is, and what it holds.
//!
//! | folder | holds |
//! | --- | --- |
//! | `spill/OUTPUT` | the chunks of a memory buffer that waited too long, or were left at shutdown |
//! | `aside` | dead letters: chunks that could not be delivered, and the damaged ends of others |
//! | `rejected` | dead letters: input that gave no event, and events that no output took |
//! | `handed-back` | chunks whose lines a rollback has left for Fluentd to read again |
//! | `plugins` | the plugins' stored state, and the agent's history |

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::manifest;
use super::system::System;
use crate::config::Section;
use crate::disk::{Disk, Modes, folder_of};
use crate::pipeline::buffer::{ChunkStore, DeadLetterFolder, Layout};
use crate::plugin::{Environment, Purpose};

const PARTS: [&str; 5] = ["spill", "aside", "rejected", "handed-back", "plugins"];
/// `rejected` may take at most the disk's size divided by this.
const DISK_SIZE_DIVISOR: u64 = 10;

pub struct StateFolder {
    pub environment: Environment,
    pub undeliverable: Arc<DeadLetterFolder>,
    pub rejected: Arc<DeadLetterFolder>,
    /// The other candidates for the state folder, which an edit of the configuration could select. The last one is
    /// named after the configuration file.
    pub alternatives: Vec<PathBuf>,
    /// The outputs that have asked for their spill folder.
    owners: Mutex<HashSet<OsString>>,
}

impl StateFolder {
    pub fn locate(root: &Section, system: &System, config_path: &Path, disk: Arc<dyn Disk>, purpose: Purpose) -> Self {
        let mut candidates: Vec<PathBuf> = system.root_dir.iter().cloned().collect();
        add_beside_pos_files(root, &mut candidates);
        candidates.push(by_configuration(config_path));
        let state_folder = candidates.remove(0);
        let modes = system.modes();
        let private_modes = system.private_modes();
        let limit = system.set_aside_limit_size.0;
        let disk_share = disk.size(&state_folder).map_or(u64::MAX, |size| size / DISK_SIZE_DIVISOR);
        // Dead letters may hold anything, such as the secrets that a filter was to remove.
        let private = if modes == Modes::default() { Modes::PRIVATE } else { private_modes };
        let capped =
            |name: &str, limit| Arc::new(DeadLetterFolder::new(disk.clone(), state_folder.join(name), private, limit));
        Self {
            undeliverable: capped("aside", limit),
            rejected: capped("rejected", disk_share.min(limit / 4)),
            environment: Environment {
                disk,
                modes,
                private_modes,
                state_folder,
                purpose,
                resources: Default::default(),
            },
            alternatives: candidates,
            owners: Mutex::default(),
        }
    }

    /// The state folder and its alternatives.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.environment.state_folder).chain(&self.alternatives)
    }

    pub fn history_path(&self) -> PathBuf {
        self.environment.state_path("agent", "history")
    }

    /// Removes other users' access to a state folder. A `root_dir` may hold other files, so there only the agent's own
    /// subfolders are changed.
    pub fn make_private(&self, folder: &Path) {
        let Environment { disk, private_modes, .. } = &self.environment;
        // A manifest can name any folder as an earlier one.
        let is_state_folder = ["lock", manifest::FILE].iter().all(|name| disk.stat(&folder.join(name)).is_ok())
            || self.folders().any(|own| manifest::canonical(&**disk, own) == folder);
        if !is_state_folder || private_modes.folder != Modes::PRIVATE.folder {
            return;
        }
        let whole = is_named_by_agent(folder).then(|| folder.to_owned());
        for path in whole.into_iter().chain(PARTS.map(|part| folder.join(part))) {
            if let Err(error) = disk.make_private(&path)
                && disk.stat_entry(&path).is_ok()
            {
                tracing::warn!(folder = %path.display(), %error, "cannot make a state folder private");
            }
        }
    }

    /// Where an output spills to, followed by where it may have spilled before.
    pub fn spill_layouts(&self, identity: &str) -> Vec<Layout> {
        self.owners.lock().insert(identity.into());
        self.folders().map(|folder| Layout::in_folder(folder.join("spill").join(identity))).collect()
    }

    /// The spill folders in a state folder that no output of this configuration has asked for.
    pub fn unowned_spills(&self, state_folder: &Path) -> Vec<Layout> {
        let spill = state_folder.join("spill");
        let names = self.environment.disk.list(&spill).unwrap_or_default().into_iter();
        names
            .filter(|name| !self.owners.lock().contains(name))
            .map(|name| Layout::in_folder(spill.join(name)))
            .collect()
    }

    pub fn store(&self, layout: &Layout) -> ChunkStore {
        ChunkStore {
            disk: self.environment.disk.clone(),
            layout: layout.clone(),
            modes: self.environment.private_modes,
        }
    }
}

/// Spilled chunks are kept beside the pos file, so that they last as long as the positions that have moved past them.
fn add_beside_pos_files(section: &Section, folders: &mut Vec<PathBuf>) {
    if let Some(pos_file) = section.param("pos_file").filter(|_| section.name == "source") {
        let pos_file = Path::new(&pos_file.value);
        let name = pos_file.file_name().unwrap_or_default().to_string_lossy();
        folders.push(folder_of(pos_file).join(format!(".{name}.tailfwd")));
    }
    section.children.iter().for_each(|child| add_beside_pos_files(child, folders));
}

/// Whether it has one of the names that `add_beside_pos_files` and `by_configuration` give.
fn is_named_by_agent(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with('.') && name.ends_with(".tailfwd"))
        || (name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The folder is named after the configuration file, so that two agents of one user do not share it.
fn by_configuration(config_path: &Path) -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let of_service = variable("STATE_DIRECTORY").and_then(|folders| env::split_paths(&folders).next());
    let of_user = || variable("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(home()?.join(".local/state")));
    let base = of_service.unwrap_or_else(|| of_user().unwrap_or_else(|| "/var/lib".into()).join("tailfwd"));
    let path = std::path::absolute(config_path).unwrap_or_else(|_| config_path.into());
    base.join(format!("{:016x}", XxHash3_64::oneshot(path.as_os_str().as_encoded_bytes())))
}

/// After `--user`, `HOME` is still the home of the user who started the agent.
fn home() -> Option<PathBuf> {
    let user = nix::unistd::geteuid();
    let is_roots = |home: &PathBuf| !user.is_root() && home.metadata().is_ok_and(|folder| folder.uid() == 0);
    env::home_dir().filter(|home| !is_roots(home)).or_else(|| Some(nix::unistd::User::from_uid(user).ok()??.dir))
}
