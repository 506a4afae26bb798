//! Follows each source through its filters to its outputs, for `tailfwd check`, and finds what looks unintended.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::ruby_uses::{OWN_BUFFER, RubyUse, own_plugin};
use crate::config::{Error, Seconds, Section, TagPattern, without_equals_sign};
use crate::pipeline::PluginFacts;
use crate::pipeline::buffer::{Overflow, Settings};
use crate::pipeline::outline::{ERROR, OWN_LOG, Outline, ROOT, WorkerSection};
use crate::pipeline::router::MAX_HOPS;
use crate::plugin::{Description, RubyCause, Tags};

/// A section on a route, with the sections that events go to next.
#[derive(Debug, Serialize)]
pub struct Node {
    pub section: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub place: String,
    pub notes: Vec<String>,
    /// The plugin, its parser and its formatter, as far as they run in Ruby.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ruby: Vec<RubyUse>,
    pub next: Vec<Node>,
}

/// Returns the routes, and warnings about what works as written but may be a mistake: rules that no event reaches, and
/// ways to lose events.
pub fn trace(outline: &Outline<'_>, plugins: &HashMap<String, PluginFacts>) -> (Vec<Node>, Vec<Error>) {
    let mut walk = Walk {
        outline,
        plugins,
        advice: Vec::new(),
        drawn: HashSet::new(),
        path: Vec::new(),
        worker: None,
        source_without_replay: None,
    };
    let mut routes: Vec<Node> = outline.sources.iter().map(|source| walk.source(source)).collect();
    (walk.worker, walk.source_without_replay) = (None, None);
    for definition in [ERROR, OWN_LOG].iter().filter_map(|name| outline.label(name)?.definitions.first()) {
        walk.drawn.clear();
        routes.push(Node { next: walk.label(&definition.section.arg, &KnownTags::Any), ..node(&definition.section) });
    }
    walk.find_unreachable();
    let mut seen = HashSet::new();
    walk.advice.retain(|warning| seen.insert(warning.one_line()));
    (routes, walk.advice)
}

/// What is known of the tags on a route.
#[derive(Clone, PartialEq, Eq, Hash)]
enum KnownTags {
    Any,
    Exactly(String),
    /// The rest of the tag comes from a file's path or a message's priority.
    StartingWith(String),
}

impl KnownTags {
    /// Whether some of these tags match the pattern, and whether all do.
    fn match_pattern(&self, text: &str, pattern: &TagPattern) -> (bool, bool) {
        let (prefix, rests) = match self {
            Self::Exactly(tag) => return (pattern.matches(tag), pattern.matches(tag)),
            Self::StartingWith(prefix) => (prefix.as_str(), ["q", "q.r", "q.r.s.t"]),
            Self::Any => return (true, text.is_empty() || text.split_whitespace().any(|text| text == "**")),
        };
        let matches = rests.map(|rest| pattern.matches(&format!("{prefix}{rest}")));
        let is_narrower =
            text.split_whitespace().any(|text| text.starts_with(prefix) || text.starts_with(['*', '/', '{']));
        (is_narrower || matches.contains(&true), !matches.contains(&false))
    }
}

struct Walk<'a> {
    outline: &'a Outline<'a>,
    plugins: &'a HashMap<String, PluginFacts>,
    advice: Vec<Error>,
    /// The labels in the current source's tree, so that each is drawn once and a loop ends.
    drawn: HashSet<(String, KnownTags)>,
    /// The labels on the way to the current rule.
    path: Vec<(String, KnownTags)>,
    worker: Option<u32>,
    /// The type of the current source, if its events cannot be read again.
    source_without_replay: Option<String>,
}

fn node(section: &Section) -> Node {
    let kind = section.written_type().unwrap_or_default().into();
    let notes = Vec::from_iter(value(section, "message_matcher").map(|condition| format!("if {condition}")));
    Node {
        section: section.to_string(),
        kind,
        place: section.place.to_string(),
        notes,
        ruby: Vec::new(),
        next: Vec::new(),
    }
}

fn value<'a>(section: &'a Section, key: &str) -> Option<&'a str> {
    section.param(key).map(|param| param.value.as_str())
}

impl Walk<'_> {
    /// Also adds the risks that the plugin has described to the advice.
    fn plugin(&mut self, section: &Section) -> (Node, Description) {
        let facts = self.plugins.get(&section.place.to_string());
        let mut description = facts.map(|facts| facts.description.clone()).unwrap_or_default();
        self.advice.append(&mut description.risks);
        (Node { ruby: description.ruby_plugins.iter().map(RubyUse::from).collect(), ..node(section) }, description)
    }

    fn source(&mut self, WorkerSection { section, workers }: &WorkerSection<'_>) -> Node {
        let (mut node, description) = self.plugin(section);
        let tags = match (&description.tags, value(section, "tag").map(without_equals_sign)) {
            (Some(Tags::Exactly(tag)), _) => KnownTags::Exactly(tag.clone()),
            (Some(Tags::Any), _) | (_, None) => KnownTags::Any,
            (_, Some(tag)) if let Some((start, _)) = tag.split_once('*') => KnownTags::StartingWith(start.into()),
            (Some(Tags::Suffixed), Some(tag)) => KnownTags::StartingWith(format!("{tag}.")),
            (_, Some(tag)) => KnownTags::Exactly(tag.into()),
        };
        self.source_without_replay = description.cannot_replay.then(|| node.kind.clone());
        self.worker = workers.first();
        self.drawn.clear();
        if !section.has("tag") && self.source_without_replay.is_none() && !section.has("@label") {
            return node;
        }
        node.notes
            .extend(["path", "port", "tag"].iter().filter_map(|key| Some(format!("{key} {}", value(section, key)?))));
        node.next = self.label(value(section, "@label").unwrap_or(ROOT), &tags);
        // A Ruby input may emit nothing, or choose a label by itself.
        let emits_here = own_plugin(&description).is_none() || section.has("tag") || section.has("@label");
        if emits_here && !node.next.iter().any(|rule| rule.section.starts_with("<match")) {
            self.advice.push(
                section.error_at("tag", "no <match> takes the events of this source, so they become dead letters"),
            );
        }
        node
    }

    fn label(&mut self, name: &str, tags: &KnownTags) -> Vec<Node> {
        let (Some(label), mut nodes) = (self.outline.label(name), Vec::new()) else { return Vec::new() };
        self.drawn.insert((name.into(), tags.clone()));
        self.path.push((name.into(), tags.clone()));
        for (WorkerSection { section, workers }, pattern) in &label.rules {
            let (some_match, all_match) = tags.match_pattern(&section.arg, pattern);
            if !some_match || !workers.include(self.worker) {
                continue;
            }
            nodes.push(if section.name == "filter" {
                self.plugin(section).0
            } else {
                self.output(section, name, tags)
            });
            if all_match && is_final(section) {
                break;
            }
        }
        self.path.pop();
        nodes
    }

    fn output(&mut self, section: &Section, label: &str, tags: &KnownTags) -> Node {
        let (mut node, description) = self.plugin(section);
        let servers = section.children.iter().filter(|child| child.name == "server");
        let servers = servers.map(|server| {
            ["host", "port"].map(|key| value(server, key)).into_iter().flatten().collect::<Vec<_>>().join(":")
        });
        let targets: Vec<String> =
            servers.chain(value(section, "path").filter(|path| !path.is_empty()).map(str::to_owned)).collect();
        node.notes.extend((!targets.is_empty()).then(|| format!("to {}", targets.join(", "))));
        let buffer = self.plugins.get(&node.place).and_then(|facts| facts.buffer.as_ref());
        let in_ruby = own_plugin(&description);
        if in_ruby.is_some_and(|plugin| plugin.has_own_buffer) {
            node.notes.push(OWN_BUFFER.into());
        } else if let Some(settings) = buffer {
            node.notes.push(describe_flushing(settings));
            self.find_losses(section, settings, &description);
        }
        for inner in section.children.iter().filter(|child| matches!(child.name.as_str(), "store" | "secondary")) {
            let is_ours = inner.name == "secondary" && self.plugins.contains_key(&inner.place.to_string());
            node.next.push(if in_ruby.is_none() || is_ours {
                self.output(inner, label, tags)
            } else {
                self.part_of_ruby(inner)
            });
        }

        let Some(emitted) = &description.tags else { return node };
        let onward = value(section, "@label").unwrap_or(label);
        // Fluentd gives a router to many outputs that never emit, so the rules that follow would mislead.
        if in_ruby.is_some() && !section.has("@label") {
            node.notes.push(format!("any events that it emits go on to {onward}"));
        } else if description.branches.is_empty() {
            self.follow(section, (label, tags), (onward, emitted), &mut node);
        }
        for (onward, emitted) in &description.branches {
            self.follow(section, (label, tags), (onward.as_deref().unwrap_or(label), emitted), &mut node);
        }
        node
    }

    /// Adds to an output's node the rules that its events meet in the label `onward`.
    fn follow(
        &mut self,
        section: &Section,
        (label, tags): (&str, &KnownTags),
        (onward, emitted): (&str, &Tags),
        node: &mut Node,
    ) {
        let tags = match emitted {
            Tags::Unchanged => tags.clone(),
            Tags::Exactly(tag) => KnownTags::Exactly(tag.clone()),
            Tags::Suffixed | Tags::Any => KnownTags::Any,
        };
        let note = format!("on to {onward}{}", if tags == KnownTags::Any { ", under any tag" } else { "" });
        if !node.notes.contains(&note) {
            node.notes.push(note);
        }
        let next = (onward.to_owned(), tags.clone());
        // If the tags are unknown, only some of them may loop back.
        let loops_back = onward == label || (matches!(tags, KnownTags::Exactly(_)) && self.path.contains(&next));
        if self.path.len() == MAX_HOPS {
            self.advice.push(section.error(format!("events have made {MAX_HOPS} hops here, so they end in @ERROR")));
        } else if !self.drawn.contains(&next) {
            node.next.extend(self.label(onward, &tags));
        } else if loops_back && *emitted == Tags::Unchanged && !section.has("message_matcher") {
            self.advice.push(section.error("this leads back to itself, so its events go round in a loop"));
        }
    }

    /// A `<store>` or `<secondary>` that a Ruby output builds by itself. Only what is written there is known.
    fn part_of_ruby(&mut self, section: &Section) -> Node {
        let mut node = node(section);
        node.notes.push("Fluentd's own plugin, inside the Ruby output".into());
        let inner = section.children.iter().filter(|child| matches!(child.name.as_str(), "store" | "secondary"));
        node.next.extend(inner.map(|child| self.part_of_ruby(child)));
        if let Some(onward) = value(section, "@label") {
            node.notes.push(format!("on to {onward}, under any tag"));
            if self.path.len() < MAX_HOPS && !self.drawn.contains(&(onward.into(), KnownTags::Any)) {
                node.next.extend(self.label(onward, &KnownTags::Any));
            }
        }
        node
    }

    /// Whether a Ruby plugin in `section` may look this label up: a gem by a parameter, a plugin file also in its code.
    fn ruby_may_use(&self, section: &Section, label: &str) -> bool {
        match self.plugins.get(&section.place.to_string()).and_then(|facts| own_plugin(&facts.description)) {
            Some(plugin) => matches!(plugin.cause, RubyCause::File(_)) || mentions(section, label),
            None => section.children.iter().any(|child| self.ruby_may_use(child, label)),
        }
    }

    fn find_losses(&mut self, output: &Section, settings: &Settings, description: &Description) {
        let buffer = output.children.iter().find(|child| child.name == "buffer").unwrap_or(output);
        let waits = settings.flush_after != Some(Duration::ZERO) || !description.writes_to_stdout;
        if let Some(source) = self
            .source_without_replay
            .as_ref()
            .filter(|_| !settings.is_persistent() && !settings.saves_received && waits)
        {
            let loss = format!("a crash loses what this memory buffer holds from the `{source}` source");
            self.advice
                .push(buffer.error(loss).with_help("leave its `@type` out, or give it `@type file` and a `path`"));
        }
        if settings.overflow == Overflow::DropOldestChunk {
            self.advice.push(buffer.error_at("overflow_action", "this buffer drops its oldest events when it is full"));
        }
    }

    fn find_unreachable(&mut self) {
        let sources = self.outline.sources.iter();
        let rules = self.outline.labels.iter().flat_map(|label| label.rules.iter().map(|(part, _)| part));
        let mut named = HashSet::from([ROOT, ERROR, OWN_LOG]);
        let sections = Vec::from_iter(sources.chain(rules).map(|part| part.section.raw));
        sections.iter().for_each(|section| add_named_labels(section, &mut named));
        for label in &self.outline.labels {
            let is_used =
                named.contains(label.name) || sections.iter().any(|section| self.ruby_may_use(section, label.name));
            if let Some(definition) = label.definitions.first().filter(|_| !is_used) {
                self.advice.push(definition.section.error("nothing sends events to this label"));
            }
            // The earlier rules that take every event they match, indexed by the literal prefixes of their patterns.
            let mut final_rules = HashMap::<&str, Vec<usize>>::new();
            for (index, (WorkerSection { section, workers }, _)) in label.rules.iter().enumerate() {
                let samples = sample_tags(&section.arg);
                let hides = |&&index: &&usize| {
                    let (part, pattern) = &label.rules[index];
                    let takes_all = |samples: &Vec<String>| samples.iter().all(|tag| pattern.matches(tag));
                    part.workers == *workers
                        && samples
                            .as_ref()
                            .map_or_else(|| KnownTags::Any.match_pattern(&part.section.arg, pattern).1, takes_all)
                };
                let tag = samples.iter().flatten().next().map_or("", String::as_str);
                let starts = (0..=tag.len().min(TagPattern::MAX_PREFIX_LENGTH)).filter_map(|end| tag.get(..end));
                let first = starts.filter_map(|start| final_rules.get(start)?.iter().find(hides)).min().copied();
                if is_final(section) {
                    TagPattern::literal_prefixes(&section.arg)
                        .for_each(|start| final_rules.entry(start).or_default().push(index));
                }
                if let Some(earlier_rule) = first.map(|index| label.rules[index].0.section) {
                    let unreachable = section.error(format!(
                        "no event reaches {section}: {earlier_rule} at {} takes them all",
                        earlier_rule.place
                    ));
                    self.advice.push(unreachable.with_help("move it above that rule"));
                }
            }
        }
    }
}

/// Whether the rule takes every event whose tag it matches.
fn is_final(rule: &Section) -> bool {
    rule.name == "match" && !rule.has("message_matcher")
}

fn add_named_labels<'a>(section: &'a Section, named: &mut HashSet<&'a str>) {
    named.extend(section.params.iter().filter(|param| param.key.ends_with("label")).map(|param| param.value.as_str()));
    section.children.iter().for_each(|child| add_named_labels(child, named));
}

/// Whether a value in the section holds the label's name, or makes a label from a placeholder.
fn mentions(section: &Section, label: &str) -> bool {
    let may_name = |key: &str, value: &str| {
        value.contains(label) || (key.contains("label") && ["${", "__"].iter().any(|start| value.contains(start)))
    };
    section.params.iter().any(|param| may_name(&param.key, &param.value))
        || section.children.iter().any(|child| mentions(child, label))
}

/// Example tags that represent everything a pattern matches. `None` if a few examples are not enough.
fn sample_tags(patterns: &str) -> Option<Vec<String>> {
    if patterns.is_empty() || patterns.contains(['/', '{']) {
        return None;
    }
    let samples = patterns.split_whitespace().flat_map(|pattern| {
        let shortest = pattern.replace(".**", "").replace("**.", "");
        [shortest.replace("**", "q"), pattern.replace("**", "q"), pattern.replace("**", "q.r.s")]
    });
    Some(samples.map(|sample| sample.replace('*', "z9")).collect())
}

/// Describes when an output flushes.
fn describe_flushing(settings: &Settings) -> String {
    let span = |time: Duration| Seconds(time).to_string();
    let by_slice = settings.chunking.by_time.as_ref().map(|slicing| {
        let length = span(Duration::from_secs(slicing.seconds as u64));
        format!("{} after each slice of {length} has ended", span(settings.timekey_wait))
    });
    let storage = if settings.is_persistent() { "file buffer" } else { "memory buffer" };
    let when = match (settings.flush_after, by_slice) {
        (Some(Duration::ZERO), _) => return format!("{storage}, flushes at once"),
        (Some(interval), _) => format!("every {}, or ", span(interval)),
        (None, Some(by_slice)) => format!("{by_slice}, or "),
        (None, None) => "only ".into(),
    };
    format!("{storage}, flushes {when}when a chunk reaches {}", HumanBytes(settings.chunk_bytes))
}
