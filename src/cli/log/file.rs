//! The log's file, which stands in the place of standard output, since the `stdout` plugins write there too.

use std::fs::File;
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::disk::{self, Access, Modes, folder_of, with_suffix};
use crate::pipeline::system::RotateAge;

/// Fluentd's, where only the other setting is given.
const FILES: u16 = 5;
const SIZE: u64 = 1 << 20;

#[derive(Clone, PartialEq)]
pub struct Plan {
    pub path: PathBuf,
    pub age: Option<RotateAge>,
    pub size: Option<u64>,
    /// The file is private by default, since warnings quote log lines.
    pub modes: Modes,
    /// A daemon has no other place for a panic's message.
    pub takes_errors: bool,
}

pub struct LogFile {
    plan: Plan,
    file: File,
}

impl LogFile {
    /// `owner` is the user and group that the agent is about to become.
    pub fn open(plan: Plan, (user, group): (Option<u32>, Option<u32>)) -> io::Result<Self> {
        let folder = folder_of(&plan.path);
        if !folder.exists() {
            disk::create_folder(folder, plan.modes.folder)?;
            disk::set_owner(folder, (user, group))?;
        }
        let file = match disk::append(&plan.path, Access::New(plan.modes.file)) {
            Ok(file) => fchown(&file, user, group).map(|()| file)?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                disk::append(&plan.path, Access::Create(plan.modes.file))?
            }
            Err(error) => return Err(error),
        };
        if plan.modes.file == Modes::PRIVATE.file {
            make_private(&plan.path);
        }
        rustix::stdio::dup2_stdout(&file)?;
        if plan.takes_errors {
            rustix::stdio::dup2_stderr(&file)?;
        }
        Ok(Self { plan, file })
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        Self::open(self.plan.clone(), (None, None)).map(|fresh| *self = fresh)
    }

    pub fn rotate_if_due(&mut self) -> io::Result<()> {
        let Plan { path, age, size, .. } = &self.plan;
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

/// Closes the log and its rotated files where they are open to everyone. One that another user owns cannot be closed.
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

/// The last day of the period that has `day`. Weeks end on Saturday, as in Ruby's logger.
fn end_of(period: RotateAge, day: Date) -> Date {
    match period {
        RotateAge::Weekly => day.saturating_add(jiff::Span::new().days(6 - day.weekday().to_sunday_zero_offset())),
        RotateAge::Monthly => day.last_of_month(),
        RotateAge::Daily | RotateAge::Files(_) => day,
    }
}
