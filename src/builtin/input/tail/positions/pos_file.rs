//! Reads and writes the pos file.
//!
//! A line is `PATH \t OFFSET \t INODE`, as Fluentd writes it, and a fourth column that Fluentd ignores:
//! `1:HEAD_LENGTH:HEAD_HASH:BEFORE_LENGTH:BEFORE_HASH:FILE_LENGTH:MODIFIED`. `1` is its version, the hashes are XXH3,
//! the time is in nanoseconds since 1970, and all numbers are hexadecimal. A column of another version is ignored.
//! The lines of one path are its generations, oldest first. A file that is only remembered has `f` (finished) or `e`
//! (earlier) instead of `1`. If the path leads through a symbolic link, a fifth column has the link's target.
//!
//! Each pattern that has run has a line too, whose offset makes Fluentd ignore it:
//! `pattern:PATTERN \t ffffffffffffffff \t FIRST_RUN \t 1:LOCAL_TIME`. See `PatternRun`.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::position::{Digest, Mark, Position, PositionStatus, WINDOW, window_before};
use crate::disk::{self, Access, Disk, File, Modes, Reader};
use crate::metrics::{excerpt, warn_throttled};

const VERSION: u64 = 1;
const STATUSES: [(u64, PositionStatus); 3] =
    [(VERSION, PositionStatus::Reading), (0xf, PositionStatus::Finished), (0xe, PositionStatus::Earlier)];
const PATTERN: &str = "pattern:";
/// Fluentd's offset for a file that it no longer follows.
const UNWATCHED: u64 = u64::MAX;
/// The inode that is assumed for a damaged line. It matches no file, so the file at the path is read from its start.
const NO_INODE: u64 = u64::MAX;
pub const TEMPORARY_SUFFIX: &str = ".new";

pub struct PosFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The open file, which holds the lock. A replacement is locked before it is renamed to `path`.
    file: Arc<dyn File>,
    /// What the file is known to hold.
    contents: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatternRun {
    /// When the pattern first ran.
    pub since: SystemTime,
    /// For a pattern with time directives, the time up to which its periods have been searched, in seconds since 1970 by
    /// the clock of its zone.
    pub local_time: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedPositions {
    pub positions: BTreeMap<PathBuf, Vec<Position>>,
    /// For each path that led through a symbolic link, where it led.
    pub targets: BTreeMap<PathBuf, PathBuf>,
    /// Keyed by `pattern_name`.
    pub patterns: BTreeMap<String, PatternRun>,
    /// A line could not be read, and may have been a pattern's.
    pub is_damaged: bool,
    /// When an earlier run last wrote the file.
    pub written: Option<SystemTime>,
}

impl SavedPositions {
    /// If both pos files have a path or a pattern, the more recently written file wins. A pos file without lines never
    /// wins.
    pub fn merge(self, other: Self) -> Self {
        let is_blank = self.positions.is_empty() && self.patterns.is_empty();
        let (older, mut newer) = if is_blank || self.written <= other.written { (self, other) } else { (other, self) };
        older.positions.into_iter().for_each(|(path, positions)| _ = newer.positions.entry(path).or_insert(positions));
        older.targets.into_iter().for_each(|(path, target)| _ = newer.targets.entry(path).or_insert(target));
        older.patterns.into_iter().for_each(|(name, run)| _ = newer.patterns.entry(name).or_insert(run));
        newer
    }
}

impl PosFile {
    /// With `by_inode`, Fluentd's lines for one path describe different files. Otherwise a later line replaces an
    /// earlier one.
    pub fn open(disk: Arc<dyn Disk>, path: &Path, modes: Modes, by_inode: bool) -> io::Result<(Self, SavedPositions)> {
        disk.create_folder(disk::folder_of(path), modes.folder)?;
        let opened = disk.open(path, Access::Update);
        let is_new = opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let file = if is_new { disk.open(path, Access::Create(modes.file))? } else { opened? };
        let stat = file.stat()?;
        // Another owner may have replaced the pos file, and unlocked this one, since it was opened.
        if !file.try_lock()? || disk.stat(path)?.inode != stat.inode {
            let cause = "another source or agent is using it, and each needs a pos_file of its own";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        let contents = read_all(&file)?;
        let saved =
            SavedPositions { written: (!is_new).then_some(stat.modified), ..parse_pos_file(&contents, path, by_inode) };
        Ok((Self { path: disk.resolve(path)?, disk, file, contents: Some(contents) }, saved))
    }

    /// Saves `contents`. After a crash the file has either these lines or the lines of an earlier save.
    pub fn save(&mut self, contents: Vec<u8>) -> io::Result<()> {
        if self.contents.take().is_none_or(|old| old != contents) {
            let temporary = disk::with_suffix(&self.path, TEMPORARY_SUFFIX);
            if let Err(error) = self.replace(&temporary, &contents) {
                // If the removal fails, the temporary file only takes up space until the next save.
                let _ = self.disk.remove(&temporary);
                if !forbids_replacing(&error) {
                    return Err(error);
                }
                tracing::debug!("updating {} in place, since it cannot be replaced: {error}", self.path.display());
                let placed = in_order_of(&read_all(&self.file)?, &contents);
                reserve_space(&*self.file, placed.len() as u64)?;
                overwrite(&*self.file, &placed)?;
            }
        }
        self.contents = Some(contents);
        Ok(())
    }

    /// Appends a NUL, which needs no disk space. Call this if the first save has failed: the next start then finds a
    /// damaged line, and concludes that the patterns have run.
    pub fn mark_as_used(&self) -> io::Result<()> {
        self.file.set_length(self.file.stat()?.length + 1)?;
        self.file.sync()?;
        self.sync()
    }

    /// Syncs the folder, so that a crash cannot undo the last save.
    pub fn sync(&self) -> io::Result<()> {
        self.disk.sync_folder(disk::folder_of(&self.path))
    }

    fn replace(&mut self, temporary: &Path, contents: &[u8]) -> io::Result<()> {
        let old = self.file.stat()?;
        let file = self.disk.create_draft(temporary, old.mode)?;
        file.copy_owner_and_mode(&old)?;
        if !file.try_lock()? {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        overwrite(&*file, contents)?;
        self.disk.rename(temporary, &self.path)?;
        self.file = file;
        Ok(())
    }
}

/// Whether to update the pos file in place: the folder is full or not writable, the file is a mount point, or a folder
/// has the temporary name. After other errors the disk may be failing, and could leave a partial write.
fn forbids_replacing(error: &io::Error) -> bool {
    use io::ErrorKind::{IsADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, ResourceBusy, StorageFull};
    matches!(
        error.kind(),
        IsADirectory | PermissionDenied | QuotaExceeded | ReadOnlyFilesystem | ResourceBusy | StorageFull
    )
}

fn read_all(file: &Arc<dyn File>) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    Reader::new(Arc::clone(file), 0).read_to_end(&mut contents)?;
    Ok(contents)
}

/// Orders the `new` lines so that each path keeps its line slots in `old`, with further lines at the end. If lines
/// shifted, a partial write could lose one or join it to another path. So a slot that is no longer needed repeats its
/// path's last line, or is left blank, until there are too many such slots.
fn in_order_of(old: &[u8], new: &[u8]) -> Vec<u8> {
    const SPARE_BYTES: usize = 4096;
    fn lines(contents: &[u8]) -> impl Iterator<Item = &[u8]> {
        contents.split_inclusive(|&byte| byte == b'\n')
    }
    let mut by_path = BTreeMap::<&[u8], (VecDeque<&[u8]>, &[u8])>::new();
    for line in lines(new) {
        let (unplaced, last) = by_path.entry(split_path(line).0).or_default();
        unplaced.push_back(line);
        *last = line;
    }
    let mut placed = Vec::new();
    for line in lines(old) {
        match by_path.get_mut(split_path(line).0) {
            Some((unplaced, last)) => placed.extend(unplaced.pop_front().unwrap_or(last)),
            None => placed.resize(placed.len() + line.len(), b'\n'),
        }
    }
    placed.truncate(placed.iter().rposition(|&byte| byte != b'\n').map_or(0, |last| last + 2));
    placed.extend(by_path.into_values().flat_map(|(unplaced, _)| unplaced).flatten());
    if placed.len() > 2 * new.len() + SPARE_BYTES { new.to_vec() } else { placed }
}

fn split_path(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(memchr::memchr(b'\t', line).unwrap_or(line.len()))
}

/// Lengthens the file by empty lines, so that a full disk fails the save before any old line is overwritten.
fn reserve_space(file: &dyn File, length: u64) -> io::Result<()> {
    let old = file.stat()?.length;
    file.write_at(&vec![b'\n'; length.saturating_sub(old) as usize], old).inspect_err(|_| drop(file.set_length(old)))
}

fn overwrite(file: &dyn File, contents: &[u8]) -> io::Result<()> {
    file.write_at(contents, 0)?;
    file.set_length(contents.len() as u64)?;
    file.sync()
}

pub fn write_position(out: &mut Vec<u8>, path: &Path, position: &Position, target: Option<&Path>) {
    // The format has no escapes. A file whose name was changed here is found again by its inode.
    out.extend(path.as_os_str().as_bytes().iter().map(|&byte| if b"\t\n".contains(&byte) { b'?' } else { byte }));
    let Position { inode, head, mark: Mark { offset, before }, length, modified, status } = position;
    push_hex(out, b'\t', *offset, 16);
    push_hex(out, b'\t', *inode, 16);
    if let Some(modified) = modified {
        push_hex(out, b'\t', STATUSES[*status as usize].0, 1);
        for digest in [head, before] {
            push_hex(out, b':', digest.length as u64, 3);
            push_hex(out, b':', digest.hash, 16);
        }
        push_hex(out, b':', *length, 16);
        push_hex(out, b':', nanos_of(*modified), 16);
        if let Some(target) = target.and_then(Path::to_str).filter(|target| !target.contains(['\t', '\n'])) {
            out.push(b'\t');
            out.extend_from_slice(target.as_bytes());
        }
    }
    out.push(b'\n');
}

/// Appends a separator and a number of this many digits. Each save writes every position, and `write!` is much slower.
fn push_hex(out: &mut Vec<u8>, separator: u8, number: u64, digits: usize) {
    out.push(separator);
    out.extend((0..digits).rev().map(|digit| b"0123456789abcdef"[(number >> (4 * digit)) as usize & 15]));
}

fn nanos_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub fn pattern_name(pattern: &str) -> String {
    pattern.replace(['\t', '\n'], "?")
}

pub fn write_pattern(out: &mut Vec<u8>, name: &str, PatternRun { since, local_time }: PatternRun) {
    let _ = writeln!(out, "{PATTERN}{name}\t{UNWATCHED:016x}\t{:016x}\t{VERSION}:{local_time:016x}", nanos_of(since));
}

fn parse_pattern(line: &[u8]) -> Option<(String, PatternRun)> {
    let columns = Vec::from_iter(str::from_utf8(line).ok()?.strip_prefix(PATTERN)?.split('\t'));
    let [name, offset, since, local_time] = columns[..] else { return None };
    let number = |text: &str| u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
    let since = UNIX_EPOCH + Duration::from_nanos(number(since)?);
    let local_time = number(local_time.strip_prefix("1:")?).and_then(|time| u32::try_from(time).ok())?.into();
    (number(offset)? == UNWATCHED).then(|| (name.into(), PatternRun { since, local_time }))
}

pub fn parse_pos_file(contents: &[u8], pos_file: &Path, by_inode: bool) -> SavedPositions {
    let mut saved = SavedPositions::default();
    let lines = contents.strip_prefix(b"\xef\xbb\xbf").unwrap_or(contents).split(|&byte| byte == b'\n');
    for line in lines.map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty()) {
        if let Some((name, run)) = parse_pattern(line) {
            saved.patterns.insert(name, run);
            continue;
        }
        let (path, columns) = split_path(line);
        let position = str::from_utf8(columns).ok().and_then(parse_columns).unwrap_or_else(|| {
            warn_throttled!(pos_file; "{} has a damaged line: {:?}", pos_file.display(), excerpt(line));
            Position { inode: NO_INODE, ..Position::default() }
        });
        saved.is_damaged |= position.inode == NO_INODE || line.starts_with(PATTERN.as_bytes());
        if position.mark.offset == UNWATCHED {
            continue;
        }
        if let Some(target) = columns.split(|&byte| byte == b'\t').nth(4).filter(|target| target.starts_with(b"/")) {
            saved.targets.insert(OsStr::from_bytes(path).into(), OsStr::from_bytes(target).into());
        }
        saved.positions.entry(OsStr::from_bytes(path).into()).or_default().push(position);
    }
    saved.positions.values_mut().for_each(|generations| remove_replaced(generations, by_inode));
    saved
}

/// A later line replaces one for the same file. Without `by_inode`, a line of Fluentd's replaces all its earlier ones.
fn remove_replaced(generations: &mut Vec<Position>, by_inode: bool) {
    let mut later_files = HashSet::new();
    let mut has_later_plain_line = false;
    generations.reverse();
    generations.retain(|position| {
        let is_plain = position.modified.is_none();
        let is_last = later_files.insert((position.inode, position.head)) && !(is_plain && has_later_plain_line);
        has_later_plain_line |= !by_inode && is_plain && position.inode != NO_INODE;
        is_last
    });
    generations.reverse();
}

fn parse_columns(columns: &str) -> Option<Position> {
    let mut columns = columns.split('\t').skip(1).map(str::trim);
    let mut number = || u64::from_str_radix(columns.next()?, 16).ok();
    let offset = number().filter(|&offset| offset <= i64::MAX as u64 || offset == UNWATCHED)?;
    let inode = number()?;
    let plain = Position { inode, mark: Mark::unhashed(offset), length: offset, ..Position::default() };
    Some(columns.next().and_then(|column| with_identity(plain, column)).unwrap_or(plain))
}

fn with_identity(plain: Position, column: &str) -> Option<Position> {
    let numbers: Vec<u64> = column.split(':').map(|text| u64::from_str_radix(text, 16).ok()).collect::<Option<_>>()?;
    let [code, head_length, head_hash, before_length, before_hash, length, nanos] = numbers[..] else { return None };
    let (_, status) = STATUSES.into_iter().find(|(known, _)| *known == code)?;
    let digest = |length, hash| (length <= WINDOW as u64).then_some(Digest { length: length as usize, hash });
    let is_whole = column.rsplit(':').next()?.len() == 16;
    let mark = Mark { before: digest(before_length, before_hash)?, ..plain.mark };
    let modified = Some(UNIX_EPOCH + Duration::from_nanos(nanos));
    // A partial write can put the head's length out of range. A mark near the start covers the first bytes too.
    let first_bytes = if before_length == mark.offset { mark.before } else { Digest::default() };
    let head = digest(head_length, head_hash).unwrap_or(first_bytes);
    let mut position = Position { head, mark, length, modified, status, ..plain };
    if position.is_torn() && before_length == length && mark.before.length < WINDOW {
        // The head of such a short file was still growing, and may be torn too. The old mark covers the same bytes.
        position.head = mark.before;
    }
    // An interrupted in-place update can leave an offset with the hashes of a different offset.
    let can_be_checked = position.is_torn() || mark.before.length == window_before(mark.offset);
    is_whole.then_some(if can_be_checked { position } else { Position { mark: Mark::default(), ..position } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_in_place_moves_no_line() {
        let update = |old: &str, new: &str| String::from_utf8(in_order_of(old.as_bytes(), new.as_bytes())).unwrap();
        assert_eq!(update("a\t1\na\t2\nb\t3\n", "a\t4\nb\t5\n"), "a\t4\na\t4\nb\t5\n");
        assert_eq!(update("a\t1\nb\t2\nc\t3\n", "b\t4\n"), "\n\n\n\nb\t4\n");
        assert_eq!(update("a\t1\nb\t2\n", "a\t3\na\t4\nb\t5\n"), "a\t3\nb\t5\na\t4\n");
        assert_eq!(update(&format!("{}b\t1\n", "a\t1\n".repeat(2000)), "b\t2\n"), "b\t2\n");
        let (half, other_half) = ("a\t1\n".repeat(3000), "b\t1\n".repeat(3000));
        assert_eq!(update(&format!("{half}{other_half}"), &other_half).len(), 2 * half.len());
    }

    #[test]
    fn a_torn_head_length_leaves_the_file_its_identity() {
        let columns = "\t4b\t7\t1:20b:1111111111111111:04b:2222222222222222:000000000000004b:0000000000000001";
        let position = parse_columns(columns).unwrap();
        assert_eq!((position.head, position.mark.offset), (Digest { length: 0x4b, hash: 0x2222222222222222 }, 0x4b));
        assert!(position.modified.is_some());
    }

    fn inodes_and_offsets(lines: &[&str], by_inode: bool) -> Vec<(u64, u64)> {
        let contents = String::from_iter(lines.iter().map(|columns| format!("log\t{columns}\n")));
        let positions = parse_pos_file(contents.as_bytes(), "pos".as_ref(), by_inode).positions.into_values().flatten();
        positions.map(|position| (position.inode, position.mark.offset)).collect()
    }

    #[test]
    fn a_later_line_of_fluentds_replaces_only_another_of_fluentds_and_only_without_follow_inodes() {
        let ours = "4\t3\t1:004:1:004:1:4:0000000000000001";
        assert_eq!(inodes_and_offsets(&["8\t1", "9\t2"], false), [(2, 9)]);
        assert_eq!(inodes_and_offsets(&["8\t1", "9\t2", "a\t1"], true), [(2, 9), (1, 10)]);
        let many = Vec::from_iter((0..100_000).map(|line| format!("8\t{:x}", 1 + line % 60_000)));
        assert_eq!(inodes_and_offsets(&Vec::from_iter(many.iter().map(String::as_str)), true).len(), 60_000);
        assert_eq!(inodes_and_offsets(&[ours, "9\t2"], false), [(3, 4), (2, 9)]);
        assert_eq!(inodes_and_offsets(&["9\t2", ours], false), [(2, 9), (3, 4)]);
    }

    #[test]
    fn an_unwatched_line_is_passed_over_and_a_damaged_one_stands_for_a_file_that_is_gone() {
        assert_eq!(inodes_and_offsets(&["8\t1", "ffffffffffffffff\t2"], false), [(1, 8)]);
        for damaged in ["8000000000000000\t2", "9", "nine\t2"] {
            assert_eq!(inodes_and_offsets(&["8\t1", damaged], false), [(1, 8), (NO_INODE, 0)], "{damaged}");
        }
    }

    #[test]
    fn an_offset_beside_the_hash_of_another_is_not_trusted() {
        assert_eq!(inodes_and_offsets(&["8\t3\t1:004:1:004:1:8:0000000000000001"], false), [(3, 0)]);
    }
}
