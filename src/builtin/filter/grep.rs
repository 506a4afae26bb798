//! The `grep` filter.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Names, SectionReader, without_equals_sign};
use crate::event::{Accessor, Entries, Record, Tag};
use crate::plugin::{Filter, Filtered, Plugin, Setup, text_of};
use crate::text::{BacktrackLimit, Flags, Matcher, Regex};

/// The highest `N` in the old parameters `regexpN` and `excludeN`.
const MAX_NUMBERED: usize = 20;

/// Keeps or drops events by matching regexes against their fields. A missing field counts as empty text, and a value
/// that is not a string is matched as Ruby prints it. If an event fails a `<regexp>` whose path goes through a scalar
/// value, the event goes to `@ERROR`.
///
/// The old `regexp1 KEY PATTERN` to `regexp20`, and `exclude1` to `exclude20`, are equivalent to `<regexp>` and
/// `<exclude>` sections.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// An event is kept only if all of these match.
    #[serde(default)]
    regexp: Vec<Condition>,
    /// An event is dropped if any of these matches.
    #[serde(default)]
    exclude: Vec<Condition>,
    /// Conditions that apply only if all of them match. Several `<and>` sections act as one.
    #[serde(default)]
    and: Vec<Group>,
    /// Conditions that apply if any of them matches. Several `<or>` sections act as one.
    #[serde(default)]
    or: Vec<Group>,
}

#[derive(Deserialize, JsonSchema)]
struct Group {
    /// Conditions for keeping an event.
    #[serde(default)]
    regexp: Vec<Condition>,
    /// Conditions for dropping an event. A group cannot have both `<regexp>` and `<exclude>`.
    #[serde(default)]
    exclude: Vec<Condition>,
}

#[derive(Deserialize, JsonSchema)]
struct Condition {
    /// The field to look at: a name, or a path such as `$.request.method`.
    key: Accessor,
    /// The regex to match against the field.
    pattern: Regex,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "grep";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        let (mut keep_all, drop_all) = merge_groups(section, "and", self.and)?;
        let (keep_any, mut drop_any) = merge_groups(section, "or", self.or)?;
        keep_all.extend(numbered(section, "regexp")?.into_iter().chain(self.regexp));
        drop_any.extend(numbered(section, "exclude")?.into_iter().chain(self.exclude));
        Ok(Box::new(Grep {
            keep_all: tests(section, keep_all)?,
            keep_any: tests(section, keep_any)?,
            drop_all: tests(section, drop_all)?,
            drop_any: tests(section, drop_any)?,
            scratch: Vec::new(),
        }))
    }
}

/// The `<regexp>` and the `<exclude>` conditions of all groups of one name.
fn merge_groups(
    section: SectionReader<'_>,
    name: &str,
    groups: Vec<Group>,
) -> Result<(Vec<Condition>, Vec<Condition>), config::Error> {
    let mut regexps = Vec::new();
    let mut excludes = Vec::new();
    for (group, written) in groups.into_iter().zip(section.children_named(name)) {
        if !group.regexp.is_empty() && !group.exclude.is_empty() {
            let error = written.error(format!("<{name}> cannot hold both <regexp> and <exclude>"));
            return Err(error.with_help(format!("give each kind an <{name}> of its own")));
        }
        regexps.extend(group.regexp);
        excludes.extend(group.exclude);
    }
    Ok((regexps, excludes))
}

fn numbered(section: SectionReader<'_>, stem: &str) -> Result<Vec<Condition>, config::Error> {
    let read = |name: &str, text: &str| {
        let invalid = |reason: &dyn std::fmt::Display| section.error_at(name, format!("invalid `{name}`: {reason}"));
        let (key, pattern) = text.split_once([' ', '\t']).ok_or_else(|| invalid(&"expected a key and a pattern"))?;
        Names::Fields.check(key).map_err(|error| invalid(&error))?;
        Ok(Condition {
            key: key.parse().map_err(|error| invalid(&error))?,
            pattern: Regex::new(pattern, Flags::default()).map_err(|error| invalid(&error))?,
        })
    };
    let names = (1..=MAX_NUMBERED).map(|number| format!("{stem}{number}"));
    names.filter_map(|name| Some(read(&name, without_equals_sign(section.get(&name)?)))).collect()
}

fn tests(section: SectionReader<'_>, conditions: Vec<Condition>) -> Result<Vec<FieldMatcher>, config::Error> {
    let mut tests = Vec::<FieldMatcher>::new();
    for Condition { key, pattern } in conditions {
        if tests.iter().any(|test| test.key.source() == key.source()) {
            let error = section.error(format!("duplicate key: two conditions of the same kind use `{}`", key.source()));
            return Err(error.with_help("join their patterns, or use a second grep filter"));
        }
        tests.push(FieldMatcher { key, matcher: pattern.matcher() });
    }
    Ok(tests)
}

#[derive(Clone)]
struct FieldMatcher {
    key: Accessor,
    matcher: Matcher,
}

#[derive(Clone)]
struct Grep {
    keep_all: Vec<FieldMatcher>,
    keep_any: Vec<FieldMatcher>,
    drop_all: Vec<FieldMatcher>,
    drop_any: Vec<FieldMatcher>,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

impl Grep {
    /// Whether to keep the record. The error is the reason why the conditions cannot be evaluated.
    fn keeps(&mut self, record: Record<'_>) -> Result<bool, &'static str> {
        let Self { keep_all, keep_any, drop_all, drop_any, scratch } = self;
        let mut is_blocked = false;
        let mut any_result_is = |tests: &mut [FieldMatcher], wanted: bool, is_required: bool| {
            for test in tests {
                let value = test.key.get(record);
                is_blocked |= is_required
                    && value.is_none()
                    && test.key.top_level_name().is_none()
                    && test.key.is_blocked(record);
                if test.matcher.is_match(text_of(value, scratch)).map_err(|_| BacktrackLimit::REASON)? == wanted {
                    return Ok(true);
                }
            }
            Ok::<_, &str>(false)
        };
        let passes = !any_result_is(keep_all, false, true)?
            && (keep_any.is_empty() || any_result_is(keep_any, true, true)?)
            && (drop_all.is_empty() || any_result_is(drop_all, false, false)?)
            && !any_result_is(drop_any, true, false)?;
        // Fluentd lets such an event pass, whatever the other conditions say.
        if is_blocked && !passes {
            return Err("the path of a `key` goes through a value that is not a map or an array");
        }
        Ok(passes)
    }
}

impl Filter for Grep {
    fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
        for event in entries.iter() {
            match self.keeps(event.record) {
                Ok(true) => out.entries.push_event(event),
                Ok(false) => {}
                Err(error) => out.reject(event, error),
            }
        }
    }

    fn fork(&self) -> Option<Box<dyn Filter>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Rig, filter};

    fn condition(kind: &str, key: &str) -> String {
        format!("<{kind}>\nkey {key}\npattern /^1$/\n</{kind}>\n")
    }

    #[test]
    fn each_kind_of_group_has_its_truth_table() {
        let input = [json!({}), json!({"a": 1}), json!({"b": "1"}), json!({"a": "1", "b": 1})];
        let pair = |kind| condition(kind, "a") + &condition(kind, "$.b");
        let group = |name, kind| format!("<{name}>\n{}</{name}>", pair(kind));
        for (body, kept) in [
            (String::new(), &[0, 1, 2, 3][..]),
            (pair("regexp"), &[3]),
            (pair("exclude"), &[0]),
            (group("and", "regexp"), &[3]),
            (group("or", "regexp"), &[1, 2, 3]),
            (group("and", "exclude"), &[0, 1, 2]),
            (group("or", "exclude"), &[0]),
            ("regexp1 a 1\nexclude20 b 1".into(), &[1]),
        ] {
            let expected: Vec<_> = kept.iter().map(|&index: &usize| input[index].clone()).collect();
            assert_eq!(filter(&format!("@type grep\n{body}"), &input).0, expected, "{body}");
        }
    }

    #[test]
    fn an_event_is_rejected_if_a_required_path_leads_into_a_plain_value() {
        let input = [json!("s"), json!([1]), json!(null), json!({}), json!({"b": 2})].map(|a| json!({"a": a}));
        assert_eq!(
            filter(&format!("@type grep\n{}", condition("regexp", "$.a.b")), &input),
            (vec![], input[..2].to_vec())
        );
    }

    #[test]
    fn such_a_path_does_not_save_an_event_from_another_condition() {
        let body = format!("@type grep\n{}{}", condition("exclude", "$.a.b"), condition("exclude", "secret"));
        let input = [json!({"a": "s", "secret": 1}), json!({"a": "s"})];
        assert_eq!(filter(&body, &input).0, input[1..]);
    }

    #[test]
    fn refuses_what_fluentd_refuses() {
        for (body, reason) in [
            ("regexp1 a".into(), "a key and a pattern"),
            ("exclude1 a (".into(), "invalid regex"),
            (format!("regexp1 a 1\n{}", condition("regexp", "a")), "duplicate key"),
            (format!("<or>\n{}{}</or>", condition("regexp", "a"), condition("exclude", "b")), "both"),
        ] {
            let refusal = Rig::new().refusal::<Box<dyn Filter>>(&format!("@type grep\n{body}"));
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
