//! The programs that write and rotate the logs.

use std::io::Write;
use std::time::Duration;

use crate::disk::{Disk, SimulatedDisk};

pub struct Log {
    pub path: &'static str,
    pub tag: &'static str,
}

pub const LOGS: [Log; 2] = [Log { path: "/log/a.log", tag: "log.a.log" }, Log { path: "/log/b.log", tag: "log.b.log" }];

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
}

pub const ROTATIONS: [Rotation; 6] = [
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
}

impl Logs {
    pub fn new(disk: SimulatedDisk, is_dated: bool) -> Self {
        let logs = Self { disk: disk.outsider(), is_dated, rotated: Default::default() };
        LOGS.iter().for_each(|log| logs.empty(log.path));
        logs
    }

    /// What follows has a later time.
    fn tick(&self) {
        self.disk.advance(Duration::from_millis(5));
    }

    fn exists(&self, path: &str) -> bool {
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

    pub fn compress(&self, path: &str) {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.disk.read(path.as_ref()).unwrap()).unwrap();
        let modified = self.disk.stat(path.as_ref()).unwrap().modified;
        self.disk.write(format!("{path}.gz"), encoder.finish().unwrap());
        // As gzip and logrotate do.
        self.disk.set_modified(format!("{path}.gz"), modified);
        self.disk.remove(path.as_ref()).unwrap();
        self.tick();
    }

    pub fn compress_previous(&self, log: usize) {
        self.rotated[log].iter().rev().nth(1).filter(|path| self.exists(path)).inspect(|path| self.compress(path));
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
