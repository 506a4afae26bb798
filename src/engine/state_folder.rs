//! The state folder: where it is, and what lies where in it.
//!
//! | folder | holds |
//! | --- | --- |
//! | `spill/OUTPUT` | the chunks of a memory buffer that waited too long, or were left at a stop |
//! | `aside` | chunks that could not be delivered, and the damaged ends of others |
//! | `rejected` | records that were meant for `@ERROR`, where there is no such label |
//! | `handed-back` | chunks whose lines a rollback has left for Fluentd to read again |
//! | `plugins` | what plugins remember |

use std::collections::HashSet;
use std::env;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

use super::system::System;
use crate::buffer::{Aside, Layout, Store};
use crate::config::Section;
use crate::disk::{Disk, folder_of};
use crate::metrics::{self, Count};
use crate::plugin::{Chunking, Environment, Purpose};

pub struct StateFolder {
    pub environment: Environment,
    pub aside: Arc<Aside>,
    pub rejected: Arc<Aside>,
    /// Where the state folder was, or would have been, under an earlier form of the configuration.
    former: Vec<PathBuf>,
    /// The outputs that have asked for their spill folder.
    owners: Mutex<HashSet<OsString>>,
}

impl StateFolder {
    pub fn locate(root: &Section, system: &System, config_path: &Path, disk: Arc<dyn Disk>, purpose: Purpose) -> Self {
        let mut candidates: Vec<PathBuf> = system.root_dir.iter().cloned().collect();
        add_beside_pos_files(root, &mut candidates);
        candidates.push(by_configuration(config_path));
        let (state_folder, modes, limit) = (candidates.remove(0), system.modes(), system.set_aside_limit_size.0);
        let capped = |name: &str, limit| Arc::new(Aside::new(disk.clone(), state_folder.join(name), modes, limit));
        Self {
            aside: capped("aside", limit),
            rejected: capped("rejected", limit / 4),
            environment: Environment { disk, modes, state_folder, purpose },
            former: candidates,
            owners: Mutex::default(),
        }
    }

    /// The state folder, and those of earlier forms of the configuration.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.environment.state_folder).chain(&self.former)
    }

    fn spill_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folders().map(|folder| folder.join("spill"))
    }

    /// Where an output spills to, followed by where it may have spilled before.
    pub fn spill_layouts(&self, identity: &str) -> Vec<Layout> {
        self.owners.lock().insert(identity.into());
        self.spill_folders().map(|spill| Layout::in_folder(spill.join(identity))).collect()
    }

    /// Chunks that were spilled for an output that is no longer configured would otherwise lie there unseen.
    pub fn set_orphans_aside(&self) {
        for spill in self.spill_folders() {
            let names = self.environment.disk.list(&spill).unwrap_or_default();
            for name in names.into_iter().filter(|name| !self.owners.lock().contains(name)) {
                self.set_aside(Layout::in_folder(spill.join(name)));
            }
        }
    }

    /// For the chunks of an output that is gone.
    pub fn set_aside(&self, layout: Layout) {
        let store = Store { disk: self.environment.disk.clone(), layout, modes: self.environment.modes };
        let (folder, moved_to) = (store.layout.folder.display(), self.aside.folder().display());
        match self.move_aside(&store) {
            Ok(0) => {}
            Ok(events) => {
                metrics::count(Count::SetAside, events);
                tracing::warn!(%folder, %moved_to, events, "chunks of an output that is gone are set aside; `tailfwd buffer replay` can send them");
            }
            Err(error) => tracing::warn!(%folder, %error, "chunks of an output that is gone stay where they are"),
        }
    }

    fn move_aside(&self, store: &Store) -> io::Result<usize> {
        let mut events = 0;
        for found in store.recover(&Chunking::default(), false)? {
            self.aside.keep(
                &store.view(&found)?,
                found.label.is_formatted,
                "its output is no longer configured",
                None,
            )?;
            store.remove(&[found.saved.path])?;
            events += found.label.count;
        }
        Ok(events)
    }
}

/// Spilled lines are kept wherever the positions that passed them are.
fn add_beside_pos_files(section: &Section, folders: &mut Vec<PathBuf>) {
    if let Some(pos_file) = section.param("pos_file").filter(|_| section.name == "source") {
        let pos_file = Path::new(&pos_file.value);
        let name = pos_file.file_name().unwrap_or_default().to_string_lossy();
        folders.push(folder_of(pos_file).join(format!(".{name}.tailfwd")));
    }
    section.children.iter().for_each(|child| add_beside_pos_files(child, folders));
}

/// Two agents of one user have two configurations, and so two folders.
fn by_configuration(config_path: &Path) -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let of_service = variable("STATE_DIRECTORY").and_then(|folders| env::split_paths(&folders).next());
    let of_user = || variable("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(home()?.join(".local/state")));
    let base = of_service.unwrap_or_else(|| of_user().unwrap_or_else(|| "/var/lib".into()).join("tailfwd"));
    let path = std::path::absolute(config_path).unwrap_or_else(|_| config_path.into());
    base.join(format!("{:016x}", XxHash3_64::oneshot(path.as_os_str().as_encoded_bytes())))
}

/// After `--user`, `HOME` is still that of whoever started the agent.
fn home() -> Option<PathBuf> {
    let user = nix::unistd::geteuid();
    let is_roots = |home: &PathBuf| !user.is_root() && home.metadata().is_ok_and(|folder| folder.uid() == 0);
    env::home_dir().filter(|home| !is_roots(home)).or_else(|| Some(nix::unistd::User::from_uid(user).ok()??.dir))
}
