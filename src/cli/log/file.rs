//! The log file and its rotation. It replaces standard output, so that the `stdout` plugins write to it too.

use std::fs::File;
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::disk::{self, Access, Modes, folder_of, with_suffix};
use crate::pipeline::system::RotateAge;

/// Fluentd's defaults, for when only one of `rotate_age` and `rotate_size` is set.
const FILES: u16 = 5;
const SIZE: u64 = 1 << 20;

#[derive(Clone, PartialEq)]
pub struct LogFileOptions {
    pub path: PathBuf,
    pub age: Option<RotateAge>,
    pub size: Option<u64>,
    /// The file is private by default, since warnings quote log lines.
    pub modes: Modes,
    /// Also replace standard error, since a daemon has no other place for a panic's message.
    pub replaces_stderr: bool,
}

pub struct LogFile {
    options: LogFileOptions,
    file: File,
}

impl LogFile {
    /// `owner` is the user and group that the agent is about to become.
    pub fn open(options: LogFileOptions, (user, group): (Option<u32>, Option<u32>)) -> io::Result<Self> {
        let folder = folder_of(&options.path);
        if !folder.exists() {
            disk::create_folder(folder, options.modes.folder)?;
            disk::set_owner(folder, (user, group))?;
        }
        let file = match disk::append(&options.path, Access::New(options.modes.file)) {
            Ok(file) => fchown(&file, user, group).map(|()| file)?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                disk::append(&options.path, Access::Create(options.modes.file))?
            }
            Err(error) => return Err(error),
        };
        if options.modes.file == Modes::PRIVATE.file {
            make_private(&options.path);
        }
        rustix::stdio::dup2_stdout(&file)?;
        if options.replaces_stderr {
            rustix::stdio::dup2_stderr(&file)?;
        }
        Ok(Self { options, file })
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        Self::open(self.options.clone(), (None, None)).map(|fresh| *self = fresh)
    }

    pub fn rotate_if_due(&mut self) -> io::Result<()> {
        let LogFileOptions { path, age, size, .. } = &self.options;
        if age.is_none() && size.is_none() {
            return Ok(());
        }
        let metadata = self.file.metadata()?;
        let target = match age.unwrap_or(RotateAge::Files(FILES)) {
            RotateAge::Files(count) if count > 0 && metadata.len() > size.unwrap_or(SIZE) => {
                // The count includes the current file.
                for number in (0..count.saturating_sub(2)).rev() {
                    let _ = disk::rename(
                        &with_suffix(path, &format!(".{number}")),
                        &with_suffix(path, &format!(".{}", number + 1)),
                    );
                }
                with_suffix(path, ".0")
            }
            RotateAge::Files(_) => return Ok(()),
            period => {
                let day = |time: jiff::Timestamp| TimeZone::system().to_datetime(time).date();
                let last_day = end_of(period, day(metadata.modified()?.try_into().map_err(io::Error::other)?));
                let target = with_suffix(path, &last_day.strftime(".%Y%m%d").to_string());
                if day(jiff::Timestamp::now()) <= last_day || metadata.len() == 0 || target.exists() {
                    return Ok(());
                }
                target
            }
        };
        // Another program may have moved it.
        disk::rename(path, &target)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        self.reopen()
    }
}

/// Removes other users' access to the log and its rotated files. This fails silently for a file that another user owns.
fn make_private(log: &Path) {
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    let is_rotated = |other: &str| {
        let label = other.strip_prefix(&*name).and_then(|rest| rest.strip_prefix(['.', '-']));
        label.is_some_and(|label| label.starts_with(|first: char| first.is_ascii_digit()))
    };
    let mut rotated = disk::list(folder_of(log)).unwrap_or_default();
    rotated.retain(|other| other.to_str().is_some_and(is_rotated));
    for path in rotated.iter().map(|other| log.with_file_name(other)).chain([log.into()]) {
        let _ = disk::make_private(&path);
    }
}

/// The last day of the period that contains `day`. Weeks end on Saturday, as in Ruby's logger.
fn end_of(period: RotateAge, day: Date) -> Date {
    match period {
        RotateAge::Weekly => day.saturating_add(jiff::Span::new().days(6 - day.weekday().to_sunday_zero_offset())),
        RotateAge::Monthly => day.last_of_month(),
        RotateAge::Daily | RotateAge::Files(_) => day,
    }
}
