//! Chooses the byte at which both agents start in each log, and writes that as a pos file.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use crate::builtin::input::tail;
use crate::config::{self, Section};
use crate::disk::{self, Access};
use crate::text::{Matcher, Regex};

/// How far before the end of a file the start of its last line or record is looked for.
const REACH: u64 = 64 << 10;

pub struct Positions {
    pub pos_file: Vec<u8>,
    /// Why some or all of the source's files may give no events.
    pub problems: Vec<String>,
    /// The source's `exclude_path`, with the pipes and devices, on which Fluentd would hang.
    pub excluded: Vec<String>,
}

pub fn of_source(source: &Section) -> Result<Positions, config::Error> {
    let mut first_line = first_line_pattern(source).map(|regex| regex.matcher());
    let (logs, excluded) = tail::Params::followed_paths(source.untracked())?;
    let problems = logs.unlisted.iter().map(|folder| format!("cannot list {}", folder.display())).collect();
    let mut positions = Positions { pos_file: Vec::new(), problems, excluded };
    for path in logs.files {
        if path.metadata().is_ok_and(|file| !file.is_file()) {
            positions.excluded.push(path.to_string_lossy().into());
        }
        match position(&path, first_line.as_mut()) {
            Ok((offset, inode)) => {
                positions.pos_file.extend(path.as_os_str().as_bytes());
                positions.pos_file.extend(format!("\t{offset:016x}\t{inode:016x}\n").bytes());
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => positions.problems.push(format!("cannot read {}: {error}", path.display())),
        }
    }
    if positions.pos_file.is_empty() && positions.problems.is_empty() {
        positions.problems.push("its path matched no file at the start".into());
    }
    Ok(positions)
}

fn first_line_pattern(source: &Section) -> Option<Regex> {
    let sections = source.children.iter().chain([source]);
    let mut patterns =
        sections.flat_map(|section| ["format_firstline", "multiline_start_regexp"].map(|key| section.param(key)));
    Regex::from_config(&patterns.find_map(|param| param)?.value).ok()
}

/// Returns the offset and the inode.
fn position(path: &Path, first_line: Option<&mut Matcher>) -> io::Result<(u64, u64)> {
    let file = disk::open(path, Access::Read)?;
    let metadata = file.metadata()?;
    let origin = metadata.len().saturating_sub(REACH);
    let mut end = vec![0; (metadata.len() - origin) as usize];
    let length = file.read_at(&mut end, origin)?;
    Ok((origin + start_in(&end[..length], origin == 0, first_line) as u64, metadata.ino()))
}

/// Where to start within the last bytes of a file. The agents treat the rest of a record differently, so a record that
/// may still grow is read from its first line.
fn start_in(end: &[u8], is_whole_file: bool, first_line: Option<&mut Matcher>) -> usize {
    // Text in UTF-16 has NULs, and other line ends.
    if end.contains(&0) {
        return end.len();
    }
    let after_line_ends = memchr::memchr_iter(b'\n', end).map(|at| at + 1);
    let starts = Vec::from_iter(is_whole_file.then_some(0).into_iter().chain(after_line_ends));
    let record = first_line.and_then(|pattern| {
        starts.windows(2).rev().find(|line| pattern.is_match(&end[line[0]..line[1]]).unwrap_or(false))
    });
    record.map(|line| line[0]).or(starts.last().copied()).unwrap_or(end.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_or_record_is_read_from_its_start() {
        assert_eq!(start_in(b"a\nb\n", true, None), 4);
        assert_eq!(start_in(b"a\nb", true, None), 2);
        assert_eq!(start_in(b"ab", true, None), 0);
        assert_eq!(start_in(b"ab", false, None), 2);
        let mut first_line = Regex::from_config("/^E/").unwrap().matcher();
        assert_eq!(start_in(b"E1\n a\nE2\n b\n c", true, Some(&mut first_line)), 6);
        assert_eq!(start_in(b"E1\n a\n", false, Some(&mut first_line)), 6);
    }
}
