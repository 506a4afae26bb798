//! The programs that write and rotate the logs.

use std::io::Write;
use std::time::Duration;

use crate::disk::{Disk, SimulatedDisk};

pub struct Log {
    pub path: &'static str,
    pub tag: &'static str,
}

/// The last log does not exist at the first start.
pub const LOGS: [Log; 3] = [
    Log { path: "/log/a.log", tag: "log.a.log" },
    Log { path: "/log/b.log", tag: "log.b.log" },
    Log { path: "/log/job.log", tag: "log.job.log" },
];

#[derive(Clone, Copy, Debug)]
pub enum Rotation {
    Rename,
    /// The writer adds a line to the renamed file before it notices.
    RenameUnderWriter,
    RenameCompress,
    /// logrotate's `delaycompress`.
    RenameCompressPrevious,
    CopyTruncate,
    CopyTruncateCompress,
    /// The same as `RenameCompressPrevious`, but the compressed file has a new time.
    Kubelet,
}

pub const ROTATIONS: [Rotation; 7] = [
    Rotation::Kubelet,
    Rotation::Rename,
    Rotation::RenameUnderWriter,
    Rotation::RenameCompress,
    Rotation::RenameCompressPrevious,
    Rotation::CopyTruncate,
    Rotation::CopyTruncateCompress,
];

pub struct Logs {
    disk: SimulatedDisk,
    is_dated: bool,
    /// The rotated files of each log, oldest first, without `.gz`.
    rotated: [Vec<String>; LOGS.len()],
    /// The indexes of the rotated files that were renamed, and that a writer may therefore still have open.
    renamed: [Vec<usize>; LOGS.len()],
}

impl Logs {
    pub fn new(disk: SimulatedDisk, is_dated: bool) -> Self {
        let logs = Self { disk: disk.outsider(), is_dated, rotated: Default::default(), renamed: Default::default() };
        LOGS[..2].iter().for_each(|log| logs.empty(log.path));
        logs
    }

    /// Advances the clock, so that the next change has a later time.
    fn tick(&self) {
        self.disk.advance(Duration::from_millis(5));
    }

    pub fn exists(&self, path: &str) -> bool {
        self.disk.stat(path.as_ref()).is_ok()
    }

    pub fn append(&self, path: &str, text: &str) {
        self.disk.append(path, text);
        self.tick();
    }

    pub fn empty(&self, path: &str) {
        self.disk.write(path, "");
        self.tick();
    }

    pub fn rename(&self, from: &str, to: &str) {
        self.disk.rename(from.as_ref(), to.as_ref()).unwrap();
        self.tick();
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.disk.write(to, self.disk.read(from.as_ref()).unwrap());
        self.tick();
    }

    pub fn compress(&self, path: &str, keeps_time: bool) {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.disk.read(path.as_ref()).unwrap()).unwrap();
        let modified = self.disk.stat(path.as_ref()).unwrap().modified;
        self.disk.write(format!("{path}.gz"), encoder.finish().unwrap());
        if keeps_time {
            // As gzip and logrotate do.
            self.disk.set_modified(format!("{path}.gz"), modified);
        }
        self.disk.remove(path.as_ref()).unwrap();
        self.tick();
    }

    pub fn compress_previous(&self, log: usize, keeps_time: bool) {
        self.rotated[log]
            .iter()
            .rev()
            .nth(1)
            .filter(|path| self.exists(path))
            .inspect(|path| self.compress(path, keeps_time));
    }

    /// Replaces a log by renaming a longer copy over it, as rsync and editors do.
    pub fn replace_by_longer_copy(&self, path: &str, more: &str) {
        self.copy(path, "/log/.draft");
        self.append("/log/.draft", more);
        self.rename("/log/.draft", path);
    }

    /// Deletes a log with its rotated files.
    pub fn remove(&mut self, log: usize) {
        let rotated = std::mem::take(&mut self.rotated[log]).into_iter().flat_map(|path| [format!("{path}.gz"), path]);
        for path in rotated.chain([LOGS[log].path.into()]).filter(|path| self.exists(path)) {
            self.disk.remove(path.as_ref()).unwrap();
            self.tick();
        }
        self.renamed[log].clear();
    }

    pub fn note_renamed(&mut self, log: usize) {
        self.renamed[log].push(self.rotated[log].len() - 1);
    }

    /// The rotated files of a log that a writer may still have open.
    pub fn still_open(&self, log: usize) -> Vec<String> {
        self.renamed[log]
            .iter()
            .map(|&index| self.rotated[log][index].clone())
            .filter(|path| self.exists(path))
            .collect()
    }

    /// The name for a log's next rotated file, after any renaming that frees it.
    pub fn make_room(&mut self, log: usize) -> String {
        let (path, count) = (LOGS[log].path, self.rotated[log].len());
        if self.is_dated {
            self.rotated[log].push(format!("{path}-{}", 2_025_061_500 + count));
        } else {
            self.rotated[log].insert(0, format!("{path}.{}", count + 1));
            for pair in self.rotated[log].windows(2) {
                let extension = if self.exists(&pair[1]) { "" } else { ".gz" };
                self.rename(&format!("{}{extension}", pair[1]), &format!("{}{extension}", pair[0]));
            }
        }
        self.rotated[log][count].clone()
    }
}
