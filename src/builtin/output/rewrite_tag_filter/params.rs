//! The parameters of `rewrite_tag_filter`, and its rules in both syntaxes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Names, SectionReader, without_equals_sign};
use crate::event::Accessor;
use crate::text::{Flags, Regex};

/// Gives each event the tag of the first rule that matches it, and routes it again. An event becomes a dead letter if
/// no rule matches it, or if a rule without a `label` leaves its tag unchanged.
///
/// The old `rewriterule1 KEY PATTERN TAG` and so on act as `<rule>` sections. A `!` before the pattern inverts it.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The rules, which are tried in order.
    #[serde(default)]
    pub(super) rule: Vec<RuleParams>,
    /// Write `$1` and so on with a capital first letter, and the rest in lower case.
    #[serde(default)]
    pub(super) capitalize_regex_backreference: bool,
    /// A prefix to remove, with the dot after it, from `${tag}` and `${tag_parts[N]}`.
    pub(super) remove_tag_prefix: Option<String>,
    /// A regex whose first match is removed from `${tag}` and `${tag_parts[N]}`, instead of `remove_tag_prefix`.
    pub(super) remove_tag_regexp: Option<Regex>,
    /// A shell command that prints `${hostname}`. It runs once, for the first event that needs it.
    pub(super) hostname_command: Option<String>,
    /// Has no effect: events are always routed in one batch for each new tag.
    #[serde(rename = "emit_mode")]
    _emit_mode: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RuleParams {
    /// The field to look at: a name, or a path such as `$.kubernetes.namespace`.
    pub key: Accessor,
    /// The regex to match against the field. A missing or empty field never matches, unless the rule is inverted.
    pub pattern: Regex,
    /// The new tag. It may hold `$1` and so on, `${tag}`, `${tag_parts[N]}` and `${hostname}`.
    pub tag: String,
    /// The label that the event goes to.
    pub label: Option<String>,
    /// Apply the rule when the pattern does not match.
    #[serde(default)]
    pub invert: bool,
}

/// The `rewriteruleN` parameters, in the order of their numbers.
pub fn numbered_rules(section: SectionReader<'_>) -> Result<Vec<RuleParams>, config::Error> {
    let number = |key: &str| key.strip_prefix("rewriterule")?.parse::<u64>().ok();
    let mut keys: Vec<_> = section.params.iter().filter_map(|param| Some((number(&param.key)?, &param.key))).collect();
    keys.sort();
    let read = |key: &str| {
        let rule = numbered_rule(without_equals_sign(section.get(key).unwrap_or_default()));
        rule.map_err(|reason| section.error_at(key, format!("invalid `{key}`: {reason}")))
    };
    keys.into_iter().map(|(_, key)| read(key)).collect()
}

fn numbered_rule(text: &str) -> Result<RuleParams, String> {
    const BLANKS: [char; 2] = [' ', '\t'];
    let words = text.split_once(BLANKS).and_then(|(key, rest)| Some((key, rest.trim().rsplit_once(BLANKS)?)));
    let (key, (pattern, tag)) = words.ok_or("expected a key, a pattern and a tag")?;
    Names::Fields.check(key)?;
    let pattern = pattern.trim_end();
    let bare = pattern.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(pattern);
    let source = bare.strip_prefix('!').unwrap_or(bare);
    Ok(RuleParams {
        key: key.parse::<Accessor>().map_err(|error| error.to_string())?,
        pattern: Regex::new(source, Flags::default()).map_err(|error| error.to_string())?,
        tag: tag.into(),
        label: None,
        invert: pattern.starts_with('!'),
    })
}
