//! Recognises a log's siblings: the files beside it whose names show that they may be its rotated files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::disk::Stat;

const SEPARATORS: [u8; 3] = *b".-_";
const COMPRESSED: [&str; 9] = [".gz", ".xz", ".lzma", ".zst", ".zstd", ".bz2", ".lz4", ".zip", ".Z"];

/// A file whose name is a log's name with a number or date added.
#[derive(Clone)]
pub struct Sibling {
    pub path: PathBuf,
    pub stat: Stat,
    pub naming: Naming,
    rank: i64,
    starts_with_year: bool,
}

/// What the names of one rotation scheme have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Naming {
    /// True for `app-1.log`, and false for `app.log-1`.
    is_before_extension: bool,
    /// The added text without its digits.
    punctuation: Vec<u8>,
    kind: SuffixKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SuffixKind {
    /// `old` or `bak`.
    Word,
    Counter,
    /// Four or five digits, which are more often a port or a process id than a rotation number.
    Number,
    Date,
}

impl Naming {
    /// Whether the name alone marks a rotated file. `worker-2.log` and `app.log.8080` may be logs of their own.
    pub fn implies_rotation(&self) -> bool {
        !self.is_before_extension && self.punctuation[0] != b'_' && self.kind != SuffixKind::Number
    }

    pub fn is_counter(&self) -> bool {
        self.kind == SuffixKind::Counter
    }
}

impl Sibling {
    pub(super) fn new(path: PathBuf, stat: Stat, (naming, rank): (Naming, i64)) -> Self {
        let digits = rank.to_string();
        Self { path, stat, naming, rank, starts_with_year: digits.len() >= 8 && digits.starts_with("20") }
    }

    /// Whether it is `NAME.0`, which Java's loggers write to instead of `NAME`.
    pub fn is_number_zero(&self) -> bool {
        self.naming.is_counter() && self.rank == 0
    }

    /// Whether, judging by its name, this file may be a later generation than `known`.
    pub fn may_follow(&self, known: Option<&Self>) -> bool {
        let Some(known) = known else { return self.naming.implies_rotation() };
        known.naming == self.naming || (self.naming.implies_rotation() && self.naming.kind != SuffixKind::Word)
    }

    pub fn is_newer_by_name(&self, other: &Self) -> bool {
        self.rank > other.rank
    }
}

pub fn has_compressed_name(path: &Path) -> bool {
    without_compression(name_of(path)).is_some()
}

/// Returns the name without its compression extension, or `None` if it has no such extension.
fn without_compression(name: &[u8]) -> Option<&[u8]> {
    COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending.as_bytes()))
}

pub fn uncompressed_name(name: &OsStr) -> Option<&OsStr> {
    without_compression(name.as_bytes()).map(OsStr::from_bytes)
}

/// Whether `other` has the file name of `path`, with or without a compression extension.
pub fn is_named_after(other: &Path, path: &Path) -> bool {
    without_compression(name_of(other)).unwrap_or(name_of(other)) == name_of(path)
}

/// Returns `NAME` for `NAME.1`, with or without a compression extension.
pub fn original_of_first(name: &OsStr) -> Option<&OsStr> {
    let name = without_compression(name.as_bytes()).unwrap_or(name.as_bytes());
    name.strip_suffix(b".1").map(OsStr::from_bytes)
}

pub fn is_rotated_name(log: &Path, path: &Path) -> bool {
    parse_rotated_name(name_of(log), name_of(path)).is_some()
}

/// Sorts oldest first. Some compressors reset a file's modification time, so dates in names take precedence.
pub fn sort_siblings(siblings: &mut [Sibling]) {
    siblings.sort_by_key(|sibling| (sibling.stat.modified, sibling.rank));
    let newest = siblings.iter().rfind(|sibling| sibling.starts_with_year);
    let Some(naming) = newest.map(|newest| newest.naming.clone()) else { return };
    let is_dated = |sibling: &Sibling| sibling.starts_with_year && sibling.naming == naming;
    let mut dated = Vec::from_iter(siblings.iter().filter(|sibling| is_dated(sibling)).cloned());
    dated.sort_by_key(|sibling| sibling.rank);
    siblings.iter_mut().filter(|sibling| is_dated(sibling)).zip(dated).for_each(|(place, sibling)| *place = sibling);
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// The name before its last dot, and the rest.
fn split_extension(name: &[u8]) -> (&[u8], &[u8]) {
    name.split_at(memchr::memrchr(b'.', name).filter(|&dot| dot > 0).unwrap_or(name.len()))
}

/// If `name` is a rotated name of `log`: its naming, and a rank that is higher for a newer file.
fn parse_rotated_name(log: &[u8], name: &[u8]) -> Option<(Naming, i64)> {
    if without_compression(name) == Some(log) {
        return Some((Naming { is_before_extension: false, punctuation: b".".into(), kind: SuffixKind::Word }, 0));
    }
    let name = without_compression(name).unwrap_or(name);
    let (stem, extension) = split_extension(log);
    let (suffix, is_before_extension) = match name.strip_prefix(log) {
        Some(suffix) => (suffix, false),
        None => (name.strip_prefix(stem)?.strip_suffix(extension)?, true),
    };
    let (separator, text) = suffix.split_first()?;
    let (digits, punctuation): (Vec<u8>, Vec<u8>) = suffix.iter().partition(|byte| byte.is_ascii_digit());
    let is_number = !digits.is_empty() && punctuation.iter().all(|byte| b".-_:+TZ".contains(byte));
    let number = digits.iter().take(18).fold(0, |number, digit| number * 10 + i64::from(digit - b'0'));
    // Dates count up, and logrotate's numbers count down.
    let rank = if digits.len() < 4 { -number } else { number };
    let kind = match digits.len() {
        0 => SuffixKind::Word,
        1..4 => SuffixKind::Counter,
        4 | 5 if punctuation.len() == 1 => SuffixKind::Number,
        _ => SuffixKind::Date,
    };
    (SEPARATORS.contains(separator) && (is_number || text == b"old" || text == b"bak"))
        .then_some((Naming { is_before_extension, punctuation, kind }, rank))
}

/// The logs that `path` may have been rotated from, judging by its name.
pub fn possible_originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let name = name_of(path);
    let is_original =
        move |log: &&[u8]| parse_rotated_name(log, name).is_some_and(|(naming, _)| naming.implies_rotation());
    let originals =
        (1..name.len()).filter(move |&end| SEPARATORS.contains(&name[end])).map(|end| &name[..end]).filter(is_original);
    originals.map(|log| path.with_file_name(OsStr::from_bytes(log)))
}

/// The rotated names of a log among these names, each with its naming and rank.
pub(super) fn rotated_names<'a>(
    sorted: &'a [OsString],
    log: &'a Path,
) -> impl Iterator<Item = (&'a OsString, (Naming, i64))> {
    let log = name_of(log);
    let with_prefix = move |separator| {
        let prefix = [split_extension(log).0, &[separator]].concat();
        let start = sorted.partition_point(|name| name.as_bytes() < &prefix[..]);
        sorted[start..].iter().take_while(move |name| name.as_bytes().starts_with(&prefix))
    };
    let is_listed = |name: &[u8]| sorted.binary_search_by(|other| other.as_bytes().cmp(name)).is_ok();
    let names = SEPARATORS.into_iter().flat_map(with_prefix);
    let names = names.filter(move |name| !without_compression(name.as_bytes()).is_some_and(is_listed));
    names.filter_map(|name| Some((name, parse_rotated_name(log, name.as_bytes())?)))
}
