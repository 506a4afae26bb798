//! `tailfwd try --against`: runs a sample through this agent and through a Fluentd, and compares their events.
//!
//! Both get the same scratch configuration. Its one source tails a copy of the sample, and each output that would send
//! or store anything is replaced by a file in the scratch folder.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value as Json;

use crate::cli::console::{Failure, say};
use crate::cli::plugin_flags::PluginFlags;
use crate::cli::process::Interruptions;
use crate::config::{self, Place, Section};
use crate::disk::{self, Access, Modes};
use crate::event::EventTime;
use crate::text::Encoding;

/// Outputs that only route events. These are not replaced.
const ROUTING: [&str; 9] = [
    "copy",
    "roundrobin",
    "relabel",
    "rewrite_tag_filter",
    "record_modifier",
    "record_reformer",
    "route",
    "detect_exceptions",
    "null",
];
/// The parameters of a tail source that select files or limit the read rate. These are removed.
const FILE_PARAMETERS: [&str; 7] = [
    "exclude_path",
    "limit_recently_modified",
    "read_bytes_limit_per_second",
    "path_delimiter",
    "glob_policy",
    "@id",
    "id",
];
const NEW_FILE: Access = Access::New(Modes::PRIVATE.file);
const TIME_FORMAT: &str = "%s.%N";
const TIMEOUT: Duration = Duration::from_secs(120);

/// For each output, its events as the time (or `now`), the tag and the record.
type Events = BTreeMap<usize, Vec<(String, String, Json)>>;

pub struct Comparison<'a> {
    pub root: &'a Section,
    pub source: &'a Section,
    pub tag: String,
    pub plugins: &'a PluginFlags,
    pub plugin_folders: &'a [PathBuf],
}

impl Comparison<'_> {
    pub fn run(&self, fluentd: &str, sample: &[u8]) -> Result<(), Failure> {
        let private = Permissions::from_mode(Modes::PRIVATE.folder);
        let scratch = tempfile::Builder::new().prefix("tailfwd-try-").permissions(private).tempdir()?;
        let folder = scratch.path();
        let mut titles = Vec::new();
        let marked = Encoding::marked(sample);
        let mut sample = sample.to_vec();
        let is_unfinished = match marked {
            Some(encoding) => encoding.line_ends(&sample).next_back() != Some(sample.len()),
            None => sample.last().is_some_and(|last| !b"\n\0".contains(last)),
        };
        if is_unfinished {
            sample.extend_from_slice(marked.unwrap_or(Encoding::UTF_8).newline());
        }
        disk::write(&folder.join("sample.log"), NEW_FILE, &sample)?;
        disk::write(&folder.join("try.conf"), NEW_FILE, self.configuration(folder, &mut titles).text().as_bytes())?;

        let words = shlex::split(fluentd).filter(|words| !words.is_empty()).ok_or("--against needs a command")?;
        let mut theirs = Command::new(&words[0]);
        theirs.args(&words[1..]).arg("--no-supervisor");
        let is_read = || {
            let positions = disk::read_to_string(&folder.join("run/pos")).unwrap_or_default();
            // Fluentd ignores a byte order mark, and stops within the last line end of UTF-16LE.
            let ends = [sample.len(), sample.strip_suffix(b"\0").unwrap_or(&sample).len()];
            ends.iter().any(|end| positions.contains(&format!("\t{end:016x}\t")))
        };
        let theirs = self.capture(theirs, folder, Some(&is_read)).map_err(|why| format!("{fluentd}: {why}"))?;
        let mut own = Command::new(std::env::current_exe()?);
        own.arg("--once").env("STATE_DIRECTORY", folder);
        own.args(self.plugins.command()?.iter().flat_map(|command| ["--fluentd", command]));
        compare(&theirs, &self.capture(own, folder, None)?, &titles)
    }

    fn configuration(&self, folder: &Path, titles: &mut Vec<String>) -> Section {
        let mut root = Section::new("ROOT", "", Place::default());
        let mut source = self.source.clone();
        if !source.written_type().is_some_and(|kind| config::same_name(kind, "tail")) {
            let default = if source.written_type() == Some("syslog") { "syslog" } else { "json" };
            if source.untracked().child("parse").is_none() && !source.has("format") {
                source.set("format", default);
            }
        }
        source.params.retain(|param| param.key != "type" && !FILE_PARAMETERS.contains(&&*param.key));
        source.children.retain(|child| child.name == "parse");
        let path = |name: &str| folder.join(name).display().to_string();
        for (key, value) in [("@type", "tail".into()), ("read_from_head", "true".into()), ("tag", self.tag.clone())] {
            source.set(key, value);
        }
        source.set("path", path("sample.log"));
        source.set("pos_file", path("run/pos"));
        root.children.push(source);
        for parent in
            self.root.children.iter().flat_map(|child| {
                if child.name == "worker" { &child.children[..] } else { std::slice::from_ref(child) }
            })
        {
            let is_wanted = ["filter", "match", "label"].contains(&&*parent.name) && parent.arg != "@FLUENT_LOG";
            root.children.extend(is_wanted.then(|| captured(parent, folder, titles)));
        }
        if !root.children.iter().any(|child| child.arg == "@ERROR") {
            let mut label = Section::new("label", "@ERROR", Place::default());
            label.children.push(captured(&Section::new("match", "**", Place::default()), folder, titles));
            titles.last_mut().into_iter().for_each(|title| *title = "@ERROR".into());
            root.children.push(label);
        }
        root
    }

    /// Runs one agent and returns its events. It is stopped once `is_read` returns true, or else must exit by itself.
    fn capture(
        &self,
        mut command: Command,
        folder: &Path,
        is_read: Option<&dyn Fn() -> bool>,
    ) -> Result<Events, Failure> {
        let run = folder.join("run");
        let start = Instant::now();
        let began = EventTime::now().seconds();
        disk::create_folder(&run, Modes::PRIVATE.folder)?;
        let log = disk::open(&run.join("log"), NEW_FILE)?;
        command
            .arg("-c")
            .arg(folder.join("try.conf"))
            // The scratch configuration must not be joined by the host's real sources and outputs.
            .env(config::INCLUDE_FOLDER_VARIABLE, "")
            .args(self.plugins.library_flags())
            .args(self.plugin_folders.iter().flat_map(|folder| [Path::new("-p"), folder]));
        let mut interruptions = Interruptions::catch()?;
        let mut agent = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0).spawn()?;
        let group = Pid::from_child(&agent);
        let mut is_terminated = false;
        while agent.try_wait()?.is_none() {
            if start.elapsed() > TIMEOUT {
                kill_process_group(group, Signal::KILL)?;
            } else if !is_terminated && is_read.is_some_and(|is_read| is_read()) {
                is_terminated = kill_process_group(group, Signal::TERM).is_ok();
            }
            if interruptions.arrive_within(Duration::from_millis(50)) {
                kill_process_group(group, Signal::KILL)?;
                return Err(agent.wait().map(|_| "interrupted")?.into());
            }
        }
        if !run.join("pos").exists() || is_read.is_some_and(|is_read| !is_read()) {
            return Err(format!(
                "it did not read the sample:\n{}",
                String::from_utf8_lossy(&disk::read(&run.join("log"))?)
            )
            .into());
        }
        let events = read_events(&run, began..=EventTime::now().seconds())?;
        fs::remove_dir_all(run).map(|()| Ok(events))?
    }
}

/// A copy of the section in which each output writes to a file. It uses flat parameters, which every Fluentd accepts.
fn captured(section: &Section, folder: &Path, titles: &mut Vec<String>) -> Section {
    let kind = section.written_type().unwrap_or_default();
    let mut copy = section.clone();
    if ["match", "store"].contains(&&*section.name) && config::same_name(kind, "buffer") {
        copy.params.retain(|param| ["@label", "message_matcher"].contains(&&*param.key));
        copy.children.clear();
        copy.set("@type", "relabel");
        return copy;
    }
    if !["match", "store"].contains(&&*section.name) || ROUTING.iter().any(|routing| config::same_name(routing, kind)) {
        copy.children = section.children.iter().map(|child| captured(child, folder, titles)).collect();
        copy.children.retain(|child| child.name != "buffer");
        return copy;
    }
    copy.params.retain(|param| param.key == "message_matcher");
    copy.children.clear();
    copy.set("path", folder.join(format!("run/{}", titles.len())).display().to_string());
    for (key, value) in [
        ("@type", "file"),
        ("append", "true"),
        ("buffer_type", "memory"),
        ("flush_at_shutdown", "true"),
        ("time_slice_format", "%Y%m%d"),
        ("flush_interval", "1"),
        ("format", "out_file"),
        ("time_format", TIME_FORMAT),
    ] {
        copy.set(key, value);
    }
    // Fluentd 1.0 and later take the time format only from this section. Earlier releases ignore it.
    let mut format = Section::new("format", "", Place::default());
    format.set("@type", "out_file");
    format.set("time_format", TIME_FORMAT);
    copy.children.push(format);
    titles.push(format!("{section} {kind} ({})", section.place));
    copy
}

fn read_events(folder: &Path, now: std::ops::RangeInclusive<i64>) -> Result<Events, Failure> {
    let mut events = Events::new();
    let mut paths = Vec::from_iter(fs::read_dir(folder)?.flatten().map(|entry| entry.path()));
    paths.sort();
    for path in paths {
        let Some(output) = path.file_name().and_then(|name| name.to_str()?.split_once('.')?.0.parse().ok()) else {
            continue;
        };
        for line in String::from_utf8_lossy(&disk::read(&path)?).lines() {
            let [time, tag, record] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
            let is_now = time
                .split('.')
                .next()
                .and_then(|seconds| seconds.parse().ok())
                .is_some_and(|seconds| now.contains(&seconds));
            let record = serde_json::from_str(record).unwrap_or(record.into());
            // Fluentd's own log goes to `<match **>`.
            let event =
                (!tag.starts_with("fluent.")).then(|| (if is_now { "now" } else { time }.into(), tag.into(), record));
            events.entry(output).or_default().extend(event);
        }
    }
    Ok(events)
}

/// Ignores order, since neither agent promises one between tags.
fn compare(theirs: &Events, own: &Events, titles: &[String]) -> Result<(), Failure> {
    let mut same = 0;
    let mut different = 0;
    for (output, title) in titles.iter().enumerate() {
        let mut surplus = BTreeMap::<String, i64>::new();
        for (events, weight) in [(theirs, 1), (own, -1)] {
            for (time, tag, record) in events.get(&output).into_iter().flatten() {
                *surplus.entry(format!("{time} {tag} {record}")).or_default() += weight;
                same += weight.max(0);
            }
        }
        surplus.retain(|_, count| *count != 0);
        if !surplus.is_empty() {
            say(title);
        }
        for (event, count) in surplus {
            (0..count.abs())
                .for_each(|_| say(&format!("  only {}: {event}", if count > 0 { "Fluentd" } else { "tailfwd" })));
            (same, different) = (same - count.max(0), different + count.abs());
        }
    }
    say(&format!("{same} events are the same"));
    match (same, different) {
        (0, 0) => Err("no event reached an output, so this proves nothing; `try` without --against shows why".into()),
        (_, 0) => Ok(()),
        _ => Err(format!("{different} events differ").into()),
    }
}
