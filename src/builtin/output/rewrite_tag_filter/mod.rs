//! The `rewrite_tag_filter` output.

mod params;
mod template;

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

pub use self::params::Params;
use self::params::{RuleParams, numbered_rules};
use self::template::TagPiece;
use crate::config;
use crate::event::{Accessor, Batch, Entries, MAX_TAG_BYTES, Record, Retagged, TAG_TOO_LONG, repair_utf8};
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{Destination, Emitter, Flat, Plugin, Pressure, Setup, Sink, Tags, host_name, text_of};
use crate::text::{BacktrackLimit, Flags, Matcher, Regex};

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "rewrite_tag_filter";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        setup.describe(|plugin| plugin.tags = Some(Tags::Any));
        let section = setup.section();
        let mut written = numbered_rules(section)?;
        written.extend(self.rule);
        if written.is_empty() {
            return Err(section.error("`rewrite_tag_filter` needs a <rule> section"));
        }
        let mut rules = Vec::<TagRule>::new();
        let mut targets = Vec::new();
        for params in written {
            let rule = TagRule::new(params, &mut targets, setup)?;
            if rules.iter().any(|earlier| earlier.condition() == rule.condition()) {
                let key = rule.key.source();
                let pattern = rule.matcher.regex();
                return Err(section.error(format!("duplicated rules: two match {pattern:?} against `{key}`")));
            }
            rules.push(rule);
        }
        let removed_part = match (self.remove_tag_prefix, self.remove_tag_regexp) {
            (Some(_), Some(_)) => {
                return Err(section.error("`remove_tag_prefix` and `remove_tag_regexp` cannot be used together"));
            }
            (Some(prefix), None) => {
                let regex = Regex::new(&format!(r"^{}\.?", Regex::escape(&prefix)), Flags::default());
                Some(regex.map_err(|error| section.error_at("remove_tag_prefix", error))?)
            }
            (None, regex) => regex,
        };
        let own_name = host_name(section)?;
        let rules = RuleSet {
            list: rules,
            removed_part: removed_part.as_ref().map(Regex::matcher),
            capitalizes: self.capitalize_regex_backreference,
            hostname: LazyLock::new(Box::new(|| hostname_from(self.hostname_command, own_name))),
            scratch: Vec::new(),
        };
        Ok(Destination::Direct(Arc::new(Rewriter {
            rules: Mutex::new(rules),
            targets,
            rejects: setup.rejects(),
            unmatched: setup.dead_letters_for("no rule of rewrite_tag_filter gives it a new tag"),
            counters: setup.counters(),
        })))
    }
}

/// The `label` that rules name, and the router of that label.
type LabelEmitter = (Option<String>, Emitter);

struct Rewriter {
    rules: Mutex<RuleSet>,
    targets: Vec<LabelEmitter>,
    rejects: Emitter,
    unmatched: Emitter,
    counters: Counters,
}

struct RuleSet {
    list: Vec<TagRule>,
    /// Matches the part of the old tag that the placeholders omit.
    removed_part: Option<Matcher>,
    capitalizes: bool,
    /// Lazy, so that checking a configuration does not run `hostname_command`.
    hostname: LazyLock<String, Box<dyn FnOnce() -> String + Send>>,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

struct TagRule {
    key: Accessor,
    matcher: Matcher,
    is_inverted: bool,
    tag: Vec<TagPiece>,
    target: usize,
}

impl TagRule {
    fn new(params: RuleParams, targets: &mut Vec<LabelEmitter>, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let RuleParams { key, pattern, tag, label, invert } = params;
        let target = targets.iter().position(|(known, _)| *known == label).unwrap_or(targets.len());
        if target == targets.len() {
            let emitter = match label.as_deref() {
                None | Some("") => setup.emitter()?,
                Some(name) => {
                    let unknown = || setup.section().error(format!("there is no <label {name}>"));
                    setup.label(name).ok_or_else(unknown)?
                }
            };
            targets.push((label, emitter));
        }
        let pieces = template::parse(&tag, !invert);
        for piece in &pieces {
            let (text, fate) = match piece {
                TagPiece::Unknown(text) => (text, "is left out"),
                TagPiece::Text(text) if text.contains("${") => (text, "stays as it is"),
                _ => continue,
            };
            let warning =
                setup.section().error(format!("`{text}` in the tag `{tag}` is not a known placeholder, and {fate}"));
            setup.warn(warning.with_help("the placeholders are $1 and so on, ${tag}, ${tag_parts[N]} and ${hostname}"));
        }
        Ok(Self { key, matcher: pattern.matcher(), is_inverted: invert, tag: pieces, target })
    }

    fn condition(&self) -> (&str, &str, Flags, bool) {
        (self.key.source(), self.matcher.regex().source(), self.matcher.regex().flags(), self.is_inverted)
    }
}

impl RuleSet {
    /// The old tag as the placeholders see it.
    fn shorten(&mut self, tag: &str) -> Result<String, BacktrackLimit> {
        let found = self.removed_part.as_mut().map_or(Ok(None), |matcher| matcher.captures(tag.as_bytes()))?;
        let range = found.map_or(0..0, |found| found.whole());
        Ok([&tag[..range.start], &tag[range.end..]].concat())
    }

    /// Writes the tag of the first rule that matches, and returns the index of that rule's target.
    fn apply(
        &mut self,
        record: Record<'_>,
        old_tag: &str,
        new_tag: &mut String,
    ) -> Result<Option<usize>, BacktrackLimit> {
        for rule in &mut self.list {
            let text = text_of(rule.key.get(record), &mut self.scratch);
            if text.is_empty() && !rule.is_inverted {
                continue;
            }
            let found = rule.matcher.captures(text)?;
            if found.is_some() == rule.is_inverted {
                continue;
            }
            new_tag.clear();
            for piece in &rule.tag {
                match piece {
                    TagPiece::Text(text) => new_tag.push_str(text),
                    TagPiece::Tag => new_tag.push_str(old_tag),
                    TagPiece::TagPart(index) => new_tag.extend(old_tag.split('.').nth(*index)),
                    TagPiece::Hostname => new_tag.push_str(&self.hostname),
                    TagPiece::Unknown(_) | TagPiece::Group(0) => {}
                    TagPiece::Group(number) => {
                        let range = found.and_then(|found| found.get(*number)).unwrap_or_default();
                        push_group(&text[range], self.capitalizes, new_tag);
                    }
                }
            }
            return Ok(Some(rule.target));
        }
        Ok(None)
    }
}

/// Bytes that are not UTF-8 become `?`.
fn push_group(group: &[u8], capitalizes: bool, tag: &mut String) {
    let pieces = repair_utf8(group, |_| "?");
    if capitalizes {
        let mut letters = pieces.flat_map(str::chars);
        tag.extend(letters.next().into_iter().flat_map(char::to_uppercase));
        tag.extend(letters.flat_map(char::to_lowercase));
    } else {
        tag.extend(pieces);
    }
}

/// Returns the output of `command`, or `own` if there is no command or no output.
fn hostname_from(command: Option<String>, own: String) -> String {
    let Some(command) = command else { return own };
    let printed = config::run_command(&command).unwrap_or_default();
    let name = printed.trim_end_matches(['\r', '\n']);
    if name.is_empty() {
        tracing::warn!("`hostname_command` printed no name, so the system's host name is used");
        return own;
    }
    name.into()
}

/// The events of one batch, by where they go.
#[derive(Default)]
struct Sorted {
    retagged: Retagged,
    too_long: Entries,
    undecided: Entries,
    unmatched: Entries,
}

impl Rewriter {
    fn sort(&self, tag: &str, entries: &Entries) -> Sorted {
        let mut rules = self.rules.lock();
        let old_tag = rules.shorten(tag).ok();
        let mut new_tag = String::new();
        let mut sorted = Sorted::default();
        for event in entries.iter() {
            let Some(Ok(target)) = old_tag.as_ref().map(|old_tag| rules.apply(event.record, old_tag, &mut new_tag))
            else {
                sorted.undecided.push_event(event);
                continue;
            };
            let Some(target) = target.filter(|&target| new_tag != tag || self.targets[target].0.is_some()) else {
                sorted.unmatched.push_event(event);
                continue;
            };
            if new_tag.len() > MAX_TAG_BYTES {
                sorted.too_long.push_event(event);
                continue;
            }
            sorted.retagged.group(target, &new_tag).push_event(event);
        }
        sorted
    }
}

impl Sink for Rewriter {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        // `sort` unlocks the rules before any routing, because a new tag may lead back to this output.
        let Sorted { retagged, too_long, undecided, unmatched } = self.sort(&tag, &entries);
        drop(entries);
        if !unmatched.is_empty() {
            self.counters.add(Count::Unmatched, unmatched.count());
            warn_throttled!(tag, count = unmatched.count(); tag = &*tag, "events get no new tag from rewrite_tag_filter, and become dead letters");
            self.unmatched.take(Batch { tag: tag.clone(), entries: unmatched, receipt: receipt.split() }, pressure);
        }
        for (entries, reason) in [(too_long, TAG_TOO_LONG), (undecided, BacktrackLimit::REASON)] {
            if !entries.is_empty() {
                self.rejects.reject(Batch { tag: tag.clone(), entries, receipt: receipt.split() }, reason, pressure);
            }
        }
        for (target, tag, entries) in retagged.groups {
            self.targets[target].1.take(Batch { tag, entries, receipt: receipt.split() }, pressure);
        }
        receipt.settle();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::event::{Claim, Guarantee, Outcome, Receipt};
    use crate::testing::{Rig, TAG, entries};

    fn send(rig: &Rig, body: &str, input: &[Json]) -> Claim {
        let built = rig.build(&format!("@type rewrite_tag_filter\n{body}")).unwrap();
        let Destination::Direct(output) = built else { panic!("the output has a buffer") };
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        drop(output.emit(Batch { tag: TAG.into(), entries: entries(input), receipt }));
        claim
    }

    fn tags(body: &str, input: &[Json]) -> Vec<String> {
        let rig = Rig::new();
        assert_eq!(send(&rig, body, input).outcome(), Some(Outcome::Settled));
        rig.events.events().into_iter().map(|(tag, ..)| tag).collect()
    }

    #[test]
    fn expands_placeholders_in_the_rule_but_not_in_the_record() {
        for (body, expected) in [
            ("rewriterule1 k (.+) a.$1$2$0", "a.é${tag}X"),
            ("rewriterule1 k (.+) $1\ncapitalize_regex_backreference true", "É${tag}x"),
            ("rewriterule1 k !z $1.__TAG_PARTS[1]__.${tag_parts[2]}${what}__WHAT__", "$1.tag."),
            ("rewriterule10 k . ten\nrewriterule9\tk\t\"X$\"\t__TAG__\nremove_tag_prefix test", "tag"),
            ("rewriterule1 k . ${hostname}\nhostname_command echo edge", "edge"),
        ] {
            assert_eq!(tags(body, &[json!({"k": "é${tag}X"})]), [expected]);
        }
    }

    #[test]
    fn a_batch_is_safe_once_each_of_its_new_tags_is() {
        let rig = Rig::new();
        rig.events.hold_receipts();
        let input: Vec<_> = (0..60).map(|n| json!({"k": n % 20})).collect();
        let claim = send(&rig, "rewriterule1 k (.+) $1", &input);
        let receipts = rig.events.take_receipts();
        assert_eq!((receipts.len(), claim.outcome()), (20, None));
        assert!(rig.events.events().iter().all(|(tag, _, record)| tag.parse().ok() == record["k"].as_u64()));
        receipts.into_iter().for_each(Receipt::settle);
        assert_eq!((rig.events.records().len(), claim.outcome()), (60, Some(Outcome::Settled)));
    }

    #[test]
    fn drops_what_keeps_its_tag_and_rejects_a_tag_that_is_too_long() {
        let (rig, long) = (Rig::new(), json!({"k": "x".repeat(MAX_TAG_BYTES + 1)}));
        let claim = send(&rig, "rewriterule1 k (.+) $1", &[json!({}), json!({"k": TAG}), long.clone()]);
        assert_eq!((rig.events.records(), rig.rejects.records()), (vec![], vec![long]));
        assert_eq!(claim.outcome(), Some(Outcome::Settled));
    }

    #[test]
    fn refuses_broken_rules() {
        for (body, reason) in [
            ("rewriterule1 k a", "a key, a pattern and a tag"),
            ("rewriterule1 k a b\nrewriterule2 k a c", "duplicated"),
            ("rewriterule1 k a b\nremove_tag_prefix a\nremove_tag_regexp /a/", "cannot be used together"),
        ] {
            let refusal = Rig::new().refusal::<Destination>(&format!("@type rewrite_tag_filter\n{body}"));
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
