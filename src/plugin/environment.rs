//! What all plugins of an agent share: the disk, the state folder, memory and CPU, and the purpose of the run.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{Disk, Modes};
use crate::resources::{Resources, Spooler};

#[derive(Clone)]
pub struct Environment {
    pub disk: Arc<dyn Disk>,
    pub modes: Modes,
    /// The permissions of the state folder and of other copies of events.
    pub private_modes: Modes,
    /// Created on first use.
    pub state_folder: PathBuf,
    pub purpose: Purpose,
    pub resources: Resources,
}

impl Environment {
    pub fn state_path(&self, identity: &str, name: &str) -> PathBuf {
        self.state_folder.join("plugins").join(format!("{identity}.{name}"))
    }

    /// The folder for the chunks of an output that has no buffer path of its own.
    pub fn spill_folder(&self, identity: &str) -> PathBuf {
        self.state_folder.join("spill").join(identity)
    }

    /// The permissions of a file that is either at a `state_path` or at a configured path.
    pub fn modes_for(&self, file: &Path) -> Modes {
        if file.starts_with(self.state_folder.join("plugins")) { self.private_modes } else { self.modes }
    }

    pub fn spooler(&self) -> Spooler {
        let space = self.resources.spool_space.clone();
        let descriptors = self.resources.descriptors.clone();
        Spooler { folder: self.state_folder.clone(), modes: (self.modes, self.private_modes), space, descriptors }
    }

    pub fn create_state_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.create_private_folder(folder, self.modes, self.private_modes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// Files are read to their ends and no further, and no other source runs.
    Once,
    /// For `tailfwd try`: nothing is sent or stored.
    Preview,
}
