//! The kernel's notifications. The source's own thread waits for them, so that a write to a log wakes only one thread.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::wakeups::{StreamId, Wakeups, Watcher};
use crate::metrics::warn_throttled;

/// A flood of notifications must not keep the thread from reading the logs.
const MAX_EVENTS_AT_ONCE: usize = 16_384;

pub struct Inotify {
    descriptor: OwnedFd,
    files: Watches,
    folders: Watches,
}

/// Paths that lead to the same inode share the kernel's watch, so a watch has a list of ids.
#[derive(Default)]
struct Watches {
    by_path: HashMap<PathBuf, (i32, u64)>,
    ids: HashMap<i32, Vec<u64>>,
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { descriptor, files: Watches::default(), folders: Watches::default() })
    }
}

impl Watcher for Inotify {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool {
        let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF | WatchFlags::DELETE_SELF;
        self.files.add(&self.descriptor, path, changes, stream)
    }

    fn unwatch(&mut self, path: &Path) {
        self.files.remove(&self.descriptor, path);
    }

    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool {
        self.folders.add(&self.descriptor, folder, WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::ONLYDIR, id)
    }

    fn unwatch_folder(&mut self, folder: &Path) {
        self.folders.remove(&self.descriptor, folder);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.descriptor.as_fd())
    }

    fn report_changes(&self, wakeups: &Wakeups) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
        let mut count = 0;
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.files.by_path.values().for_each(|&(_, stream)| wakeups.wake(Some(stream)));
                wakeups.add_new_name(None);
            }
            self.files.ids_of(event.wd()).for_each(|stream| wakeups.wake(Some(stream)));
            if let Some(name) = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())) {
                self.folders.ids_of(event.wd()).for_each(|id| wakeups.add_new_name(Some((id, name.into()))));
            }
            count += 1;
            if count >= MAX_EVENTS_AT_ONCE && reader.is_buffer_empty() {
                break;
            }
        }
    }
}

impl Watches {
    fn add(&mut self, descriptor: &OwnedFd, path: &Path, changes: WatchFlags, id: u64) -> bool {
        self.remove(descriptor, path);
        let added = inotify::add_watch(descriptor, path, changes);
        if added == Err(Errno::NOSPC) {
            warn_throttled!((); "some logs are polled, since fs.inotify.max_user_watches has been reached");
        }
        let Ok(watch) = added else { return false };
        self.by_path.insert(path.into(), (watch, id));
        self.ids.entry(watch).or_default().push(id);
        true
    }

    fn remove(&mut self, descriptor: &OwnedFd, path: &Path) {
        let Some((watch, id)) = self.by_path.remove(path) else { return };
        let ids = self.ids.entry(watch).or_default();
        ids.retain(|&other| other != id);
        if ids.is_empty() {
            self.ids.remove(&watch);
            // The watch of a deleted file is gone already.
            let _ = inotify::remove_watch(descriptor, watch);
        }
    }

    fn ids_of(&self, watch: i32) -> impl Iterator<Item = u64> {
        self.ids.get(&watch).into_iter().flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    /// The kernel queues a notification before the call that caused it returns, so there is nothing to wait for.
    fn woken(inotify: &Inotify, wakeups: &Wakeups) -> Vec<StreamId> {
        wakeups.wait(Duration::ZERO, Some(inotify));
        Vec::from_iter(wakeups.take_streams())
    }

    fn rig() -> (tempfile::TempDir, Inotify, Wakeups) {
        let wakeups = Wakeups::default();
        wakeups.allow_waiting().unwrap();
        (tempfile::tempdir().unwrap(), Inotify::new().unwrap(), wakeups)
    }

    #[test]
    fn a_write_a_rename_and_a_deletion_each_wake_the_stream() {
        let (folder, mut inotify, wakeups) = rig();
        let [log, rotated, other] = ["log", "log.1", "other"].map(|name| folder.path().join(name));
        assert!(!inotify.watch(&log, 1));
        [&log, &other].iter().for_each(|path| fs::write(path, "").unwrap());
        assert!(inotify.watch(&log, 1) && inotify.watch(&other, 2));
        let _held_open = fs::File::open(&log).unwrap();
        assert!(woken(&inotify, &wakeups).is_empty());
        fs::write(&log, "line\n").unwrap();
        assert_eq!(woken(&inotify, &wakeups), [1]);
        fs::rename(&log, &rotated).unwrap();
        assert_eq!(woken(&inotify, &wakeups), [1]);
        fs::remove_file(&rotated).unwrap();
        assert_eq!(woken(&inotify, &wakeups), [1]);
    }

    #[test]
    fn two_paths_of_one_file_are_watched_independently() {
        let (folder, mut inotify, wakeups) = rig();
        let [log, link] = ["log", "link"].map(|name| folder.path().join(name));
        fs::write(&log, "").unwrap();
        std::os::unix::fs::symlink(&log, &link).unwrap();
        assert!(inotify.watch(&log, 1) && inotify.watch(&link, 2));
        for (expected, next_to_go) in [(&[1, 2][..], &log), (&[2], &link), (&[], &link)] {
            fs::write(&log, "line\n").unwrap();
            assert_eq!(woken(&inotify, &wakeups), expected);
            inotify.unwatch(next_to_go);
        }
    }

    #[test]
    fn a_folder_reports_its_new_names_and_no_writes() {
        let (folder, mut inotify, wakeups) = rig();
        assert!(inotify.watch_folder(folder.path(), 7));
        fs::write(folder.path().join("a"), "line\n").unwrap();
        assert!(woken(&inotify, &wakeups).is_empty());
        assert_eq!(wakeups.take_new_names().names, [(7, "a".into())]);
        fs::rename(folder.path().join("a"), folder.path().join("b")).unwrap();
        woken(&inotify, &wakeups);
        assert_eq!(wakeups.take_new_names().names, [(7, "a".into()), (7, "b".into())]);
    }

    #[test]
    fn a_wait_ends_with_a_notification_or_a_wakeup_from_another_thread() {
        let (folder, mut inotify, wakeups) = rig();
        let log = folder.path().join("log");
        fs::write(&log, "").unwrap();
        assert!(inotify.watch(&log, 1));
        for stream in [1, 2].repeat(50) {
            std::thread::scope(|scope| {
                scope.spawn(|| if stream == 1 { fs::write(&log, "x").unwrap() } else { wakeups.wake(Some(2)) });
                while !wakeups.take_streams().contains(&stream) {
                    wakeups.wait(Duration::from_secs(3600), Some(&inotify));
                }
            });
        }
    }
}
