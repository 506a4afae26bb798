//! `--watch-config`: asks for a reload when the files of the configuration change.
//!
//! The files are polled by path. kubelet updates a ConfigMap by replacing the link `..data`, so a watch on a file's
//! inode would never fire.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use super::rpc::{AgentCommand, Commands};
use crate::disk;
use crate::metrics::spawn_thread;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Other files are ignored, since the folder may also hold pos files or logs.
const EXTENSIONS: [&str; 5] = ["conf", "yaml", "yml", "lua", "rb"];

/// The inode, size and modification time of each file.
type Snapshot = BTreeMap<PathBuf, (u64, u64, Option<SystemTime>)>;

pub struct ConfigWatch {
    config: PathBuf,
    loaded: Snapshot,
    previous: Snapshot,
}

impl ConfigWatch {
    /// Call it before the configuration is read, so that a change during startup is not missed.
    pub fn new(config: &Path) -> Self {
        let loaded = snapshot(config);
        Self { config: config.into(), previous: loaded.clone(), loaded }
    }

    pub fn start(mut self, commands: Commands) -> io::Result<()> {
        spawn_thread("config-watch", move || {
            while !commands.is_closed() {
                std::thread::sleep(POLL_INTERVAL);
                if self.poll() {
                    tracing::info!("the configuration's files have changed");
                    let _ = commands.blocking_send((AgentCommand::Reload, oneshot::channel().0));
                }
            }
        })
    }

    /// Whether a reload is due. Two polls must agree, so that an update of several files is loaded as a whole.
    fn poll(&mut self) -> bool {
        let current = snapshot(&self.config);
        let is_due = current == self.previous && current != self.loaded;
        if is_due {
            self.loaded = current.clone();
        }
        self.previous = current;
        is_due
    }
}

fn snapshot(config: &Path) -> Snapshot {
    let mut files = Snapshot::new();
    let mut visited = HashSet::new();
    let mut pending = vec![config.to_owned()];
    pending.extend((!config.is_dir()).then(|| disk::folder_of(config).to_owned()));
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.metadata() else { continue };
        if !metadata.is_dir() {
            if path == config || path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known)) {
                files.insert(path, (metadata.ino(), metadata.len(), metadata.modified().ok()));
            }
        } else if visited.insert((metadata.dev(), metadata.ino())) {
            let mut names = disk::list(&path).unwrap_or_default();
            // A folder with two names must get the same one in every snapshot.
            names.sort();
            // Hidden names are kubelet's versions of the folder, editors' files and state folders.
            names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
            pending.extend(names.iter().map(|name| path.join(name)));
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_change_is_reported_once_after_it_has_settled() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("main"), "").unwrap();
        fs::create_dir(path("conf.d")).unwrap();
        symlink("..", path("conf.d/loop")).unwrap();
        let mut watch = ConfigWatch::new(&path("main"));

        for name in ["in.pos", "agent.log", ".#a.conf"] {
            fs::write(path(name), "ignored").unwrap();
        }
        assert_eq!([watch.poll(), watch.poll()], [false, false]);

        fs::write(path("main"), "edited").unwrap();
        assert!(!watch.poll());
        fs::write(path("conf.d/a.conf"), "").unwrap();
        assert_eq!([watch.poll(), watch.poll(), watch.poll()], [false, true, false]);

        fs::remove_file(path("conf.d/a.conf")).unwrap();
        assert_eq!([watch.poll(), watch.poll()], [false, true]);
    }
}
