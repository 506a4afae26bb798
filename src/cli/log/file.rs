//! The log's file, which stands in the place of standard output, since the `stdout` plugins write there too.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::PathBuf;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::disk::{folder_of, with_suffix};
use crate::engine::system::RotateAge;

/// Fluentd's, where only the other setting is given.
const FILES: u16 = 5;
const SIZE: u64 = 1 << 20;

#[derive(Clone, PartialEq)]
pub struct Plan {
    pub path: PathBuf,
    pub age: Option<RotateAge>,
    pub size: Option<u64>,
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
            fs::create_dir_all(folder)?;
            std::os::unix::fs::chown(folder, user, group)?;
        }
        let is_new = plan.path.symlink_metadata().is_err();
        let file = File::options().append(true).create(true).create_new(is_new).mode(0o644).open(&plan.path)?;
        if is_new {
            fchown(&file, user, group)?;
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
                    let _ = fs::rename(
                        with_suffix(path, &format!(".{number}")),
                        with_suffix(path, &format!(".{}", number + 1)),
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
        fs::rename(path, target)
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        self.reopen()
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
