//! Rewrites a configuration into one that two private agents can run: it only tails files, and each output that would
//! send or store anything is a `Capture`. Notes what that leaves out.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::capture::{Capture, Clock};
use super::difference::{Columns, OutputFacts};
use super::improvements::SpecialFields;
use super::plugin_types::{self as types, is_among};
use super::varying;
use crate::builtin;
use crate::config::{Place, Seconds, Section, same_name};
use crate::event::EventTime;
use crate::pipeline::outline::OWN_LOG;
use crate::pipeline::plugin_folders;
use crate::pipeline::router::Workers;
use crate::plugin::{Plugin, Registry};

/// The parameters of `tail` that would keep an agent from reading its files to their ends.
const PACING: [&str; 3] = ["read_bytes_limit_per_second", "skip_refresh_on_startup", "pos_file_compaction_interval"];
/// The parameters of `tail` that select files.
const SELECTING: [&str; 5] =
    ["exclude_path", "limit_recently_modified", "path_delimiter", "glob_policy", "path_timezone"];
/// The parameters of `<system>` that are kept. The others name files and ports, or do not change events.
const SYSTEM: [&str; 4] = ["enable_msgpack_time_support", "memory_limit", "ruby_timeout", "ruby_memory_limit"];
/// Both agents look at their files, and check their timers, once a second.
const TIMER_SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub source: &'a Section,
    pub tag: &'a str,
    pub lines: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// `allowed` has the types of plugins that the operator knows to be harmless.
    Logs { allowed: &'a [String] },
    /// As in `tailfwd try`, the operator's own filters and parsers run.
    Sample(Sample<'a>),
}

#[derive(Clone, PartialEq, Serialize)]
pub struct NotCompared {
    pub section: String,
    pub reason: String,
}

pub struct Plan<'a> {
    pub scope: Scope<'a>,
    /// One for each worker that tails files, since a Fluentd without its supervisor is one worker. Their sources have
    /// no `pos_file` yet.
    pub configurations: Vec<Section>,
    pub outputs: Vec<OutputFacts>,
    pub special_fields: SpecialFields,
    pub not_compared: Vec<NotCompared>,
    /// The longest time for which an agent may hold an event after it has read the event's last line.
    pub hold: Duration,
    /// The seconds of the time that both agents give to an event without a parsed time.
    pub reading_time: i64,
    registry: Registry,
}

pub fn title(section: &Section) -> String {
    let place = section.place.to_string();
    format!("{section} {} ({})", kind_of(section), place.rsplit('/').next().unwrap_or_default())
}

fn kind_of(section: &Section) -> &str {
    section.written_type().unwrap_or_default()
}

fn value<'a>(section: &'a Section, key: &str) -> Option<&'a str> {
    section.param(key).map(|param| param.value.as_str())
}

/// The section and all sections inside it.
fn descendants(section: &Section) -> Vec<&Section> {
    std::iter::once(section).chain(section.children.iter().flat_map(descendants)).collect()
}

/// The sources of a configuration, including those of its workers.
pub fn sources_mut(root: &mut Section) -> impl Iterator<Item = &mut Section> {
    let sections = root.children.iter_mut().flat_map(|child| match child.name.as_str() {
        "worker" => &mut child.children[..],
        _ => std::slice::from_mut(child),
    });
    sections.filter(|section| section.name == "source")
}

fn plugin(name: &str, pattern: &str, kind: &str) -> Section {
    let mut section = Section::new(name, pattern, Place::default());
    section.set("@type", kind);
    section
}

impl<'a> Plan<'a> {
    pub fn new(root: &Section, plugin_folders: &[PathBuf], scope: Scope<'a>) -> Self {
        let mut plan = Self {
            scope,
            configurations: Vec::new(),
            outputs: Vec::new(),
            special_fields: SpecialFields::default(),
            not_compared: Vec::new(),
            hold: TIMER_SLACK,
            reading_time: EventTime::now().seconds(),
            registry: plugin_folders::add_to(builtin::registry(), plugin_folders.to_vec()),
        };
        let mut private = Section::new("ROOT", "", Place::default());
        private.children = plan.rewrite_all(&root.children);
        descendants(&private).into_iter().for_each(|section| plan.survey(section));
        // Otherwise Fluentd's own log would go to `<match **>`.
        let mut own_log = Section::new("label", OWN_LOG, Place::default());
        own_log.children.push(plugin("match", "**", "null"));
        private.children.extend([system(root), own_log]);
        plan.configurations = by_worker(&private);
        plan
    }

    pub fn leave_out(&mut self, section: &Section, reason: impl Into<String>) {
        let note = NotCompared { section: title(section), reason: reason.into() };
        if !self.not_compared.contains(&note) {
            self.not_compared.push(note);
        }
    }

    fn rewrite_all(&mut self, sections: &[Section]) -> Vec<Section> {
        let mut rewritten = Vec::new();
        for section in sections {
            let private = match section.name.as_str() {
                "source" => self.source(section),
                "filter" => self.filter(section),
                "match" => Some(self.output(section)),
                "label" if section.arg == OWN_LOG => None,
                "label" | "worker" => {
                    let mut parent = Section::new(&section.name, &section.arg, section.place.clone());
                    parent.children = self.rewrite_all(&section.children);
                    Some(parent)
                }
                _ => None,
            };
            let Some(private) = private else { continue };
            if ["filter", "match"].contains(&&*private.name) && may_copy_time(&private) {
                let mut clock = plugin("filter", &private.arg, Clock::NAME);
                clock.set("reading_time", self.reading_time.to_string());
                rewritten.push(clock);
            }
            rewritten.push(private);
        }
        rewritten
    }

    fn source(&mut self, section: &Section) -> Option<Section> {
        let kind = kind_of(section);
        let is_tail = same_name(kind, "tail");
        let mut source = section.clone();
        match self.scope {
            Scope::Sample(sample) if !std::ptr::eq(sample.source, section) => return None,
            Scope::Sample(sample) => {
                if same_name(kind, "syslog") {
                    parse_as_syslog(&mut source, sample.lines.starts_with(b"<"));
                } else if !is_tail && source.untracked().child("parse").is_none() && !source.has("format") {
                    source.set("format", "json");
                }
                source.params.retain(|param| !SELECTING.contains(&&*param.key));
                source.set("tag", sample.tag);
            }
            Scope::Logs { .. } => {
                let obstacle = match kind {
                    _ if is_among(kind, types::MONITORING_INPUTS) => Some("it only reports on the agent".into()),
                    _ if !is_tail => Some("only `tail` can be read a second time without disturbing it".into()),
                    _ => self.obstacle_in(section, "input"),
                };
                if let Some(reason) = obstacle {
                    self.leave_out(section, reason);
                    return None;
                }
            }
        }
        source.params.retain(|param| param.key != "type" && !PACING.contains(&&*param.key));
        source.children.retain(|child| ["parse", "pattern", "format", "grok"].contains(&&*child.name));
        source.set("@type", "tail");
        // The files that exist get a position, so this concerns only new ones, which old Fluentds read from the end.
        source.set("read_from_head", "true");
        Some(source)
    }

    fn filter(&mut self, section: &Section) -> Option<Section> {
        let kind = kind_of(section);
        if is_among(kind, types::OBSERVING_FILTERS) {
            return None;
        }
        let obstacle = match types::obstacle(kind) {
            Some(reason) if !self.is_named_as_allowed(kind) => Some(reason.to_owned()),
            _ if !is_among(kind, types::PURE_FILTERS) && !self.is_allowed(kind) => Some(not_allowed("filter", kind)),
            _ => self.obstacle_in(section, "filter"),
        };
        if let Some(reason) = obstacle {
            self.leave_out(section, format!("both agents run without it, since {reason}"));
            return None;
        }
        let mut filter = section.clone();
        filter.children.retain(|child| child.name != "storage");
        self.fix_varying_values(section, &mut filter);
        Some(filter)
    }

    fn output(&mut self, section: &Section) -> Section {
        let kind = kind_of(section);
        let mut output = section.clone();
        output.children.retain(|child| !["buffer", "secondary", "storage"].contains(&&*child.name));
        if same_name(kind, "buffer") {
            output.params.retain(|param| ["@label", "message_matcher"].contains(&&*param.key));
            output.set("@type", "relabel");
        } else if is_among(kind, types::ROUTING_OUTPUTS) && self.obstacle_in(section, "output").is_none() {
            output.params.retain(|param| param.key != "never_flush" && !param.key.starts_with("buffer_"));
            self.fix_varying_values(section, &mut output);
            for store in output.children.iter_mut().filter(|child| child.name == "store") {
                *store = self.output(store);
            }
        } else {
            return self.capture(section);
        }
        output
    }

    fn capture(&mut self, section: &Section) -> Section {
        let kind = kind_of(section);
        let default = types::default_format(kind);
        if same_name(kind, "roundrobin") {
            self.leave_out(
                section,
                "its stores are compared as one, without formats, since each agent deals in its own order",
            );
        } else if default.is_none() && !is_among(kind, types::FINAL_OUTPUTS) {
            self.leave_out(
                section,
                "the events that it gets are compared, but it is not run, so any that it would emit are not",
            );
        }
        if let Some(secondary) = section.untracked().child("secondary") {
            self.leave_out(secondary.raw, "it gets chunks only when its primary fails");
        }
        let takes_flat = default.is_some_and(|(_, takes_flat)| takes_flat);
        let mut capture = section.clone();
        capture.params.retain(|param| {
            param.key == "message_matcher" || (takes_flat && types::FLAT_FORMAT_PARAMETERS.contains(&&*param.key))
        });
        capture.children.retain(|child| ["format", "inject"].contains(&&*child.name));
        let settings = capture.untracked().child("format").map_or(&capture, |format| format.raw).clone();
        let written = if settings.name == "format" { settings.written_type() } else { value(&settings, "format") };
        let mut format = written.or(default.map(|(format, _)| format));
        if let Some(script) = format.filter(|name| self.is_lua("formatter", name) && !self.is_allowed(name)) {
            self.leave_out(
                section,
                format!("its formatted text is not compared, since {}", not_allowed("formatter", script)),
            );
            format = None;
        }
        match format {
            Some(format) => capture.set("default_format", default.map_or(format, |(default, _)| default)),
            None => {
                capture.params.retain(|param| param.key != "format");
                capture.children.retain(|child| child.name != "format");
            }
        }
        capture.set("@type", Capture::NAME);
        capture.set("number", self.outputs.len().to_string());
        capture.set("reading_time", self.reading_time.to_string());
        self.outputs.push(OutputFacts {
            title: title(section),
            format: format.map(str::to_ascii_lowercase),
            prints: same_name(kind, "stdout"),
            columns: format.and_then(|format| columns(format, &settings)),
        });
        capture
    }

    fn is_named_as_allowed(&self, kind: &str) -> bool {
        matches!(self.scope, Scope::Logs { allowed } if allowed.iter().any(|name| same_name(name, kind)))
    }

    fn is_allowed(&self, kind: &str) -> bool {
        matches!(self.scope, Scope::Sample(_)) || self.is_named_as_allowed(kind)
    }

    fn is_lua(&self, category: &str, kind: &str) -> bool {
        let prefixes = [category, category.strip_suffix("put").unwrap_or(category)];
        let is_script = |name: &str| {
            let stem = name.to_ascii_lowercase();
            let parts = stem.strip_suffix(".lua").and_then(|stem| stem.split_once('_'));
            parts.is_some_and(|(prefix, name)| prefixes.contains(&prefix) && same_name(name, kind))
        };
        let has_script = |folder: &Path| {
            crate::disk::list(folder).unwrap_or_default().iter().any(|name| is_script(&name.to_string_lossy()))
        };
        let mut folders = self.registry.script_folders().iter();
        same_name(kind, "lua") || folders.any(|folder| has_script(folder) || has_script(&folder.join("fluent/plugin")))
    }

    /// Why a section of a harmless type is not run: the operator's own code has that name, or is its parser.
    fn obstacle_in(&self, section: &Section, category: &str) -> Option<String> {
        let kind = kind_of(section);
        let is_replaced = self.is_lua(category, kind)
            || self.registry.ruby_plugins().any(|(own, name, _)| own == category && same_name(name, kind));
        if is_replaced && !self.is_allowed(kind) {
            return Some(not_allowed(category, kind));
        }
        if category == "output" {
            return None;
        }
        let parsers = descendants(section).into_iter().flat_map(|part| [part.written_type(), value(part, "format")]);
        let mut parsers = parsers.skip(1).flatten().filter(|name| !self.is_allowed(name));
        parsers
            .find(|name| same_name(name, "psv_schema") || self.is_lua("parser", name))
            .map(|name| not_allowed("parser", name))
    }

    fn fix_varying_values(&mut self, written: &Section, private: &mut Section) {
        for field in varying::fix_values(private) {
            self.leave_out(written, format!("the field `{field}` differs by nature, so both agents set it to 0"));
        }
    }

    /// Notes the timers and the special fields of a section that is run.
    fn survey(&mut self, section: &Section) {
        let kind = kind_of(section);
        let timer = |key, default| {
            let written = value(section, key).and_then(|text| text.parse::<Seconds>().ok());
            written.unwrap_or(Seconds::new(default)).0
        };
        let names_multiline = |part: &&Section| {
            [part.written_type(), value(part, "format")].into_iter().flatten().any(|name| name.contains("multiline"))
        };
        let hold = match kind {
            _ if section.name == "source" && descendants(section).iter().any(names_multiline) => {
                timer("rotate_wait", 5).max(timer("multiline_flush_interval", 0))
            }
            _ if same_name(kind, "concat") => timer("flush_interval", 60),
            _ if same_name(kind, "detect_exceptions") => timer("multiline_flush_interval", 60),
            _ => Duration::ZERO,
        };
        self.hold = self.hold.max(hold + TIMER_SLACK);
        self.special_fields.paths.extend(value(section, "path_key").map(str::to_owned));
        self.special_fields.numbers.extend(value(section, "types").into_iter().flat_map(numeric_fields));
    }
}

/// Gives a `tail` source the parser that a `syslog` source has by default.
fn parse_as_syslog(source: &mut Section, has_priority: bool) {
    let parse = source.children.iter().position(|child| child.name == "parse");
    let (settings, key) = match parse {
        Some(index) => (&mut source.children[index], "@type"),
        None => (source, "format"),
    };
    if !settings.has(key) {
        settings.set(key, "syslog");
    }
    if value(settings, key) == Some("syslog") {
        settings.set("with_priority", has_priority.to_string());
    }
}

fn not_allowed(category: &str, kind: &str) -> String {
    format!("the {category} `{kind}` may store something or talk to a service; if it does not, add --allow {kind}")
}

fn may_copy_time(section: &Section) -> bool {
    match kind_of(section) {
        kind if same_name(kind, "copy") => section.children.iter().any(may_copy_time),
        kind => kind != Capture::NAME && !is_among(kind, types::IGNORE_TIME),
    }
}

/// The fields that a `types` parameter, in either of its forms, turns into numbers.
fn numeric_fields(types: &str) -> HashSet<String> {
    let unquoted = |text: &str| text.trim_matches([' ', '"', '{', '}']).to_owned();
    let pairs = types.split(',').filter_map(|pair| pair.split_once(':'));
    pairs.filter(|(_, kind)| ["integer", "float"].contains(&&*unquoted(kind))).map(|(name, _)| unquoted(name)).collect()
}

fn columns(format: &str, settings: &Section) -> Option<Columns> {
    let (key, usual) = [("csv", "fields", b','), ("tsv", "keys", b'\t')]
        .into_iter()
        .find_map(|(name, key, usual)| same_name(name, format).then_some((key, usual)))?;
    let names = value(settings, key)?.split(',').map(|name| name.trim_matches([' ', '"', '[', ']']).to_owned());
    let delimiter = match value(settings, "delimiter") {
        Some("TAB" | "\\t") => b'\t',
        written => written.and_then(|text| text.bytes().next()).unwrap_or(usual),
    };
    Some(Columns { names: names.collect(), delimiter, has_quotes: key == "fields" })
}

fn system(root: &Section) -> Section {
    let mut system = Section::new("system", "", Place::default());
    let written = root.children.iter().filter(|child| child.name == "system").flat_map(|child| &child.params);
    written.filter(|param| SYSTEM.contains(&&*param.key)).for_each(|param| system.set(&param.key, &param.value));
    // On one thread, all events of a line are sent by the time that the line counts as read.
    system.set("workers", "1");
    system.set("set_aside_limit_size", "4m");
    system
}

/// Splits a configuration into one for each worker that has a source. The top level's sources go to worker 0.
fn by_worker(root: &Section) -> Vec<Section> {
    let workers = |section: &Section| (section.name == "worker").then(|| Workers::parse(&section.arg)).flatten();
    let is_source = |section: &Section| section.name == "source";
    let first_worker = |child: &Section| match workers(child) {
        Some(workers) => workers.first().filter(|_| child.children.iter().any(is_source)),
        None => is_source(child).then_some(0),
    };
    let numbers = BTreeSet::from_iter(root.children.iter().filter_map(first_worker));
    let configuration = |number| {
        let mut private = root.clone();
        private.children.retain(|child| match workers(child) {
            Some(workers) => workers.include(Some(number)),
            None => number == 0 || !is_source(child),
        });
        for worker in private.children.iter_mut().filter(|child| child.name == "worker") {
            let is_first = workers(worker).and_then(|workers| workers.first()) == Some(number);
            worker.children.retain(|child| is_first || !is_source(child));
            worker.arg = "0".into();
        }
        private
    };
    numbers.into_iter().map(configuration).collect()
}
