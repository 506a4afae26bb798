//! Selects the files that a source follows by its path patterns, with their time directives and Ruby's globs.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use glob::{MatchOptions, Pattern};

use super::siblings::{original_of_first, uncompressed_name};
use crate::builtin::input::tail::params::GlobPolicy;
use crate::builtin::input::tail::problems::is_absent;
use crate::disk::{self, Disk, Kind, RealDisk};
use crate::event::EventTime;
use crate::metrics::warn_throttled;
use crate::plugin::{FoundLogs, LogSearch};
use crate::text::{Strftime, Zone};

/// The most paths that the braces of one pattern may expand to.
const MAX_ALTERNATIVES: usize = 10_000;
/// The most time periods that are searched for the files that appeared while the agent was not running.
const MAX_PERIODS: i64 = 100_000;
const RUBY_MATCH_OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: false, require_literal_leading_dot: true };

impl GlobPolicy {
    /// Whether the path is a pattern. In a pattern all glob syntax applies, whatever the policy.
    pub fn is_pattern(self, path: &str) -> bool {
        path.contains('*')
            || (self != Self::BackwardCompatible && (path.contains('?') || has_in_order(path, "[]")))
            || (self == Self::Always && has_braces(path))
    }
}

pub fn has_braces(path: &str) -> bool {
    has_in_order(path, "{,}")
}

fn has_in_order(text: &str, wanted: &str) -> bool {
    let mut characters = text.chars();
    wanted.chars().all(|wanted| characters.any(|c| c == wanted))
}

pub struct PathPatterns {
    /// The patterns of `path`, as they are written.
    pub patterns: Vec<String>,
    included: Vec<Strftime>,
    excluded: Vec<Strftime>,
    /// For each pattern with time directives, a glob that matches its paths at any time.
    dated: Vec<Pattern>,
    policy: GlobPolicy,
    zone: Zone,
}

impl PathPatterns {
    pub fn new(included: &[&str], excluded: &[String], policy: GlobPolicy, zone: Zone) -> Result<Self, String> {
        let mut all = included.iter().copied().chain(excluded.iter().map(String::as_str));
        if let Some(path) = all.find(|path| alternatives(path).len() > MAX_ALTERNATIVES) {
            return Err(format!("the braces in `{path}` expand to more than {MAX_ALTERNATIVES} paths"));
        }
        let dated = included.iter().filter(|path| Strftime::new(path).has_directives());
        Ok(Self {
            patterns: included.iter().map(|&path| path.into()).collect(),
            dated: dated.flat_map(|path| alternatives(path)).map(|path| wildcard(&at_any_time(&path))).collect(),
            included: included.iter().map(|path| Strftime::new(path)).collect(),
            excluded: excluded.iter().map(|path| Strftime::new(path)).collect(),
            policy,
            zone,
        })
    }

    /// Returns a set that has only `pattern`, with the same glob policy and zone as `self`.
    pub fn only(&self, pattern: &str) -> Option<Self> {
        Self::new(&[pattern], &[], self.policy, self.zone.clone()).ok()
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The paths that the patterns expand to at any time in this range of seconds, and whether the list is complete. If
    /// the range has too many periods, only the newest are included.
    pub fn during(&self, seconds: RangeInclusive<i64>) -> (Selection, bool) {
        let units = self.included.iter().filter_map(Strftime::finest_unit);
        // Not every day has 24 hours.
        let step = units.map(|unit| unit.seconds() as i64).fold(3600, i64::min);
        let start = (*seconds.start()).max(seconds.end() - MAX_PERIODS * step);
        let times = (start..*seconds.end()).step_by(step as usize).chain([*seconds.end()]);
        let mut included = Vec::from_iter(times.flat_map(|time| self.at(EventTime::new(time, 0)).included));
        let mut seen = HashSet::new();
        included.retain(|glob| seen.insert(glob.text.clone()));
        (Selection { included, excluded: Vec::new() }, start == *seconds.start())
    }

    pub fn has_directives(&self) -> bool {
        !self.dated.is_empty()
    }

    /// Whether a pattern with time directives could match the path at some time.
    pub fn is_dated(&self, path: &Path) -> bool {
        self.dated.iter().any(|pattern| pattern.matches(&path.to_string_lossy()))
    }

    pub fn at(&self, time: EventTime) -> Selection {
        let globs = |paths: &[Strftime]| {
            let expand = |path: &Strftime| {
                let mut text = Vec::new();
                path.write(time, &self.zone, &mut text);
                let text = String::from_utf8_lossy(&text);
                match self.policy.is_pattern(&text) {
                    true => alternatives(&text).iter().map(|text| Glob::new(text)).collect(),
                    false => vec![Glob::literal(&text)],
                }
            };
            paths.iter().flat_map(expand).collect()
        };
        Selection { included: globs(&self.included), excluded: globs(&self.excluded) }
    }
}

impl fmt::Debug for PathPatterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.patterns).finish()
    }
}

impl LogSearch for PathPatterns {
    fn search(&self) -> FoundLogs {
        self.at(EventTime::now()).find_logs()
    }
}

/// The path with a `*` for each time directive.
fn at_any_time(path: &str) -> String {
    let mut pieces = path.split('%');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |path, piece| {
        let letter = piece.trim_start_matches(|c: char| !c.is_ascii_alphabetic() || c == 'E' || c == 'O');
        path + "*" + letter.get(1..).unwrap_or_default()
    })
}

/// Expands the braces. Stops as soon as there are more than `MAX_ALTERNATIVES` patterns.
fn alternatives(pattern: &str) -> Vec<String> {
    let mut done = Vec::new();
    let mut open = vec![pattern.to_owned()];
    while let Some(pattern) = open.pop().filter(|_| done.len() <= MAX_ALTERNATIVES) {
        let Some(cuts) = first_braces(&pattern) else {
            done.push(pattern);
            continue;
        };
        let before = &pattern[..cuts[0]];
        let after = &pattern[cuts[cuts.len() - 1] + 1..];
        open.extend(cuts.windows(2).rev().map(|cut| format!("{before}{}{after}", &pattern[cut[0] + 1..cut[1]])));
    }
    done
}

/// Returns the offsets of the first `{`, its commas and its `}`.
fn first_braces(pattern: &str) -> Option<Vec<usize>> {
    let mut cuts = Vec::new();
    let mut depth = 0;
    let mut bytes = pattern.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, depth) {
            (b'\\', _) => _ = bytes.next(),
            (b'{', 0) | (b',' | b'}', 1) => cuts.push(at),
            _ => {}
        }
        match (byte, depth) {
            (b'{', _) => depth += 1,
            (b'}', 1) => return Some(cuts),
            (b'}', 2..) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Translates Ruby's escapes, `[^…]` and runs of stars.
fn wildcard(text: &str) -> Pattern {
    let mut translated = String::new();
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' => translated += &Pattern::escape(&characters.next().unwrap_or(c).to_string()),
            '^' if translated.ends_with('[') => translated.push('!'),
            '*' if translated.ends_with('*') => {}
            c => translated.push(c),
        }
    }
    // A `[` that is never closed is a literal character.
    Pattern::new(&translated).or_else(|_| Pattern::new(&Pattern::escape(text))).unwrap_or_default()
}

#[derive(PartialEq)]
struct Glob {
    text: String,
    parts: Vec<GlobPart>,
    is_literal: bool,
}

#[derive(PartialEq)]
enum GlobPart {
    Name(PathBuf),
    Wildcard(Pattern),
    /// `**/`
    AnyFolders,
}

impl Glob {
    fn literal(path: &str) -> Self {
        let parts = Path::new(path).iter().map(|name| GlobPart::Name(name.into())).collect();
        Self { text: path.into(), parts, is_literal: true }
    }

    fn new(pattern: &str) -> Self {
        let names: Vec<_> = Path::new(pattern).iter().map(|name| name.to_string_lossy()).collect();
        let part = |(index, name): (usize, &str)| match name {
            "**" if index + 1 < names.len() => GlobPart::AnyFolders,
            name if name.contains(['*', '?', '[', '\\']) => GlobPart::Wildcard(wildcard(name)),
            name => GlobPart::Name(name.into()),
        };
        let mut parts: Vec<GlobPart> = names.iter().map(AsRef::as_ref).enumerate().map(part).collect();
        parts.dedup_by(|one, other| *one == GlobPart::AnyFolders && one == other);
        Self { text: pattern.into(), parts, is_literal: false }
    }
}

fn matches(parts: &[GlobPart], mut names: std::path::Iter<'_>) -> bool {
    let Some((part, rest)) = parts.split_first() else { return names.next().is_none() };
    if *part == GlobPart::AnyFolders && matches(rest, names.clone()) {
        return true;
    }
    let rest = if *part == GlobPart::AnyFolders { parts } else { rest };
    names.next().is_some_and(|name| part.matches_name(name) && matches(rest, names))
}

/// Adds each suffix of `parts` that can remain after the parts before it have matched all of `names`.
fn add_remainders<'a>(parts: &'a [GlobPart], mut names: std::path::Iter<'_>, remainders: &mut Vec<&'a [GlobPart]>) {
    let before = names.clone();
    let Some(name) = names.next() else { return remainders.push(parts) };
    let Some((part, rest)) = parts.split_first() else { return };
    if *part == GlobPart::AnyFolders {
        add_remainders(rest, before, remainders);
    }
    if part.matches_name(name) {
        add_remainders(if *part == GlobPart::AnyFolders { parts } else { rest }, names, remainders);
    }
}

impl GlobPart {
    fn matches_name(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(wanted) => wanted == name,
            Self::Wildcard(pattern) => pattern.matches_with(&name.to_string_lossy(), RUBY_MATCH_OPTIONS),
            Self::AnyFolders => !name.as_encoded_bytes().starts_with(b"."),
        }
    }
}

/// The patterns with their time directives expanded for one time.
#[derive(Default, PartialEq)]
pub struct Selection {
    included: Vec<Glob>,
    excluded: Vec<Glob>,
}

/// The result of a search through the folders.
#[derive(Default)]
pub struct Scan {
    /// A message for each folder that could not be listed.
    pub errors: Vec<String>,
    /// Those folders.
    pub unlisted: Vec<PathBuf>,
    /// The matching paths, ordered by pattern and then by name. They need not exist or be files.
    pub paths: Vec<PathBuf>,
    /// The folders in which a change could change the result, and when each last changed.
    pub folders: Vec<(PathBuf, Option<SystemTime>)>,
    /// How many names were looked at.
    pub names_seen: usize,
}

impl Selection {
    /// Scans the host's disk, for a command that does not run the source.
    pub fn find_logs(&self) -> FoundLogs {
        let scan = self.scan(&RealDisk);
        FoundLogs { files: scan.paths, unlisted: scan.unlisted }
    }

    pub fn includes(&self, path: &Path) -> bool {
        self.included.iter().any(|glob| matches(&glob.parts, path.iter()))
    }

    pub fn excludes(&self, path: &Path) -> bool {
        self.excluded.iter().any(|glob| matches(&glob.parts, path.iter()))
    }

    pub fn names_literally(&self, path: &Path) -> bool {
        self.included.iter().any(|glob| glob.is_literal && matches(&glob.parts, path.iter()))
    }

    /// A warning for each literal path that leads to no file and, if no file at all is followed, for each pattern.
    pub fn warnings(&self, disk: &dyn Disk, is_any_followed: bool) -> Vec<String> {
        let warning = |Glob { text, is_literal, .. }: &Glob| match is_literal.then(|| disk.stat(text.as_ref())) {
            None if !is_any_followed => Some(format!("`{text}` matches no file to follow yet")),
            Some(Err(error)) if is_absent(&error) => {
                Some(format!("`{text}` does not exist, and is followed once it does"))
            }
            Some(Ok(stat)) if stat.kind == Kind::Folder => {
                Some(format!("`{text}` is a folder; for the files in it, write `{}/*`", text.trim_end_matches('/')))
            }
            Some(Ok(stat)) if stat.kind == Kind::Other => {
                Some(format!("`{text}` is not a regular file, and is not followed"))
            }
            _ => None,
        };
        self.included.iter().filter_map(warning).collect()
    }

    pub fn scan(&self, disk: &dyn Disk) -> Scan {
        self.scan_below(Path::new(""), disk)
    }

    /// The logs that would match if they had not been compressed, where the compressed file changed after `since`. A
    /// file whose compressed name matches too is left out, since the match does not show that it was a log.
    pub fn scan_compressed(&self, disk: &dyn Disk, since: SystemTime) -> Vec<PathBuf> {
        let mut walk = Walk::new(disk);
        for (_, folder) in self.included.iter().filter_map(|glob| glob.parts.split_last()) {
            walk.descend(PathBuf::new(), folder);
        }
        let mut logs = Vec::new();
        for folder in BTreeSet::from_iter(walk.scan.paths) {
            for name in disk.list(as_folder(&folder)).unwrap_or_default() {
                let Some(log) = uncompressed_name(&name).map(|name| folder.join(name)) else { continue };
                let path = folder.join(&name);
                let is_recent = disk.stat(&path).is_ok_and(|stat| stat.modified > since);
                logs.extend((is_recent && self.includes(&log) && !self.includes(&path)).then_some(log));
            }
        }
        logs.sort_unstable();
        logs
    }

    /// Scans only `path` and the paths below it.
    pub fn scan_below(&self, path: &Path, disk: &dyn Disk) -> Scan {
        let mut walk = Walk::new(disk);
        let mut remainders = Vec::new();
        self.included.iter().for_each(|glob| add_remainders(&glob.parts, path.iter(), &mut remainders));
        for rest in remainders {
            if path.as_os_str().is_empty() || rest.is_empty() || walk.is_real_folder(path) {
                walk.descend(path.into(), rest);
            }
        }
        walk.scan.paths.retain(|path| !self.excludes(path));
        walk.scan
    }
}

pub fn last_change(disk: &dyn Disk, folder: &Path) -> Option<SystemTime> {
    disk.stat(folder).ok().map(|stat| stat.modified)
}

/// The walk of a relative pattern starts with an empty path.
fn as_folder(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

struct Walk<'a> {
    disk: &'a dyn Disk,
    scan: Scan,
    recorded: HashSet<PathBuf>,
    /// The last folder listing, which the next pattern may need too.
    listing: Option<(PathBuf, Vec<OsString>)>,
}

impl<'a> Walk<'a> {
    fn new(disk: &'a dyn Disk) -> Self {
        Self { disk, scan: Scan::default(), recorded: HashSet::new(), listing: None }
    }

    fn descend(&mut self, path: PathBuf, parts: &[GlobPart]) {
        match parts {
            [] => self.scan.paths.push(path),
            [GlobPart::Name(name), rest @ ..] => {
                let path = path.join(name);
                if rest.is_empty() {
                    self.record_folder(disk::folder_of(&path));
                }
                self.descend(path, rest);
            }
            [part @ GlobPart::Wildcard(_), rest @ ..] => {
                for child in self.children(&path, part, rest.is_empty()) {
                    self.descend(child, rest);
                }
            }
            [part @ GlobPart::AnyFolders, rest @ ..] => {
                self.descend(path.clone(), rest);
                for child in self.children(&path, part, false) {
                    if self.is_real_folder(&child) {
                        self.descend(child, parts);
                    }
                }
            }
        }
    }

    fn record_folder(&mut self, folder: &Path) {
        if self.recorded.insert(folder.into()) {
            self.scan.folders.push((folder.into(), last_change(self.disk, folder)));
            self.scan.names_seen += 1;
        }
    }

    /// The entries that match `part`. With `with_rotated`, `NAME.1` also counts as an entry `NAME`.
    fn children(&mut self, path: &Path, part: &GlobPart, with_rotated: bool) -> Vec<PathBuf> {
        let folder = as_folder(path);
        self.record_folder(folder);
        let listing = self.listing.take().filter(|(listed, _)| listed == folder);
        let (_, all) =
            self.listing.insert(listing.unwrap_or_else(|| (folder.into(), list(self.disk, folder, &mut self.scan))));
        let mut names = Vec::new();
        for name in all.iter() {
            let original = original_of_first(name).filter(|_| with_rotated);
            names.extend([name.as_os_str()].into_iter().chain(original).filter(|name| part.matches_name(name)));
        }
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(|name| path.join(name)).collect()
    }

    /// `**/` follows no symbolic link, so it cannot loop.
    fn is_real_folder(&self, path: &Path) -> bool {
        let resolve = |path| self.disk.resolve(path).ok();
        self.disk.stat(path).is_ok_and(|stat| stat.kind == Kind::Folder)
            && resolve(path) == resolve(disk::folder_of(path)).zip(path.file_name()).map(|(real, name)| real.join(name))
    }
}

fn list(disk: &dyn Disk, folder: &Path, scan: &mut Scan) -> Vec<OsString> {
    let names = disk.list(folder).unwrap_or_else(|error| {
        if !is_absent(&error) {
            let warning = format!("cannot look for logs in {}: {error}", folder.display());
            warn_throttled!(folder; "{warning}");
            scan.errors.push(warning);
            scan.unlisted.push(folder.into());
        }
        Vec::new()
    });
    scan.names_seen += names.len();
    names
}
