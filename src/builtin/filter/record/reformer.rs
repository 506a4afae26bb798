//! The parameters of the `record_reformer` output, and the expressions and editor that they describe.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{self, RecordFields, RecordView};
use super::{Editor, Stage, distinct};
use crate::builtin::defaults;
use crate::config::{self, Pairs, Param};
use crate::event::Accessor;
use crate::plugin::Setup;
use crate::ruby::expression::{Expression, Prepared, TimeAs};

/// Every other parameter of the section is a field to set.
const SETTINGS: [&str; 14] = [
    "@id",
    "@type",
    "@label",
    "@log_level",
    "type",
    "message_matcher",
    "tag",
    "output_tag",
    "enable_ruby",
    "auto_typecast",
    "renew_record",
    "keep_keys",
    "renew_time_key",
    "remove_keys",
];

/// A parameter that looks like one of these is refused.
const PROTECTIONS: [&str; 3] = ["remove_keys", "keep_keys", "renew_record"];

/// Adds, changes and removes fields, and routes each event again under a new tag. Any parameter that is not listed here
/// is a field to set, like those of `<record>`.
///
/// The tag, keys and values may hold `${tag}`, `${tag_parts[N]}`, `${tag_prefix[N]}`, `${tag_suffix[N]}`,
/// `${hostname}`, `${time}`, and a field as `${name}` or `${record["name"]}`. All of them read the original record. A
/// value whose Ruby raises an error becomes null, with a warning. If the tag fails or is empty, the event goes to
/// `@ERROR`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The new tag. Either this or `output_tag` is required.
    tag: Option<String>,
    /// The old name of `tag`.
    output_tag: Option<String>,
    /// The fields to set, one `key value` on each line. A value that starts with `{` or `[` is JSON.
    #[serde(default, rename = "record")]
    _record: Pairs<String>,
    /// Evaluate the text inside `${…}` as Ruby.
    #[serde(default = "defaults::yes")]
    enable_ruby: bool,
    /// A value that is one `${…}` and nothing else keeps its type. Otherwise it becomes text.
    #[serde(default)]
    auto_typecast: bool,
    /// Start from an empty record.
    #[serde(default)]
    renew_record: bool,
    /// With `renew_record`, the fields to copy from the old record. A missing field becomes null.
    keep_keys: Option<Vec<String>>,
    /// A field of the new record that sets the event's time, in whole seconds. It holds seconds since 1970, or a date.
    renew_time_key: Option<String>,
    /// The fields to remove as the last step: names, or paths such as `$.user.password`.
    #[serde(default)]
    remove_keys: Vec<Accessor>,
}

/// Where a text is in the section.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Key,
    Value,
    /// A string inside a JSON value.
    Item,
}

impl Params {
    /// The new tag as it is written, and its expression.
    pub fn tag<'a>(&self, setup: &Setup<'a>) -> Result<(&'a str, Expression), config::Error> {
        let section = setup.section().raw;
        let key = match (&self.tag, &self.output_tag) {
            (None, Some(_)) => "output_tag",
            _ => "tag",
        };
        let param = section.param(key).ok_or_else(|| setup.section().error("`record_reformer` needs a `tag`"))?;
        let written = config::without_equals_sign(&param.value);
        Ok((written, self.compile(written, Position::Value, param, setup)?))
    }

    pub fn editor(self, setup: &Setup<'_>) -> Result<Editor, config::Error> {
        if self.keep_keys.is_some() && !self.renew_record {
            return Err(setup.error_at("keep_keys", "`keep_keys` needs `renew_record true`"));
        }
        let section = setup.section();
        let flat = section.raw.params.iter().filter(|param| !SETTINGS.contains(&&*param.key));
        for param in flat.clone() {
            if let Some(meant) = config::suggest(param.key.trim_end_matches(':'), PROTECTIONS) {
                let error = section
                    .error_at(&param.key, format!("`{}` would be a field to set, and protect nothing", param.key));
                return Err(error
                    .with_help(format!("write `{meant}`, or put the field in <record>"))
                    .unsafe_in_fluentd());
            }
        }
        let mut sources = Vec::new();
        for param in fields::written_after(flat.inspect(|param| section.ignore(&[&param.key])), section) {
            let value = fields::value_of(param, setup);
            let of_values = if value.is_string() { Position::Value } else { Position::Item };
            let mut compile =
                |text: &str, is_key| self.compile(text, if is_key { Position::Key } else { of_values }, param, setup);
            sources.push((compile(&param.key, true)?, Expression::from_json(&value, &mut compile)?));
        }
        let mut fields = RecordFields::new(sources, RecordView::Incoming, TimeAs::Time);
        fields.nulls_failures = true;
        let kept = distinct(self.keep_keys.unwrap_or_default());
        let mut stages = Vec::from_iter(self.renew_record.then_some(Stage::SelectOrNull(kept)));
        stages.push(Stage::Merge);
        stages.extend(self.renew_time_key.map(|name| Stage::renew_time(name, false)));
        stages.extend(self.remove_keys.into_iter().map(Stage::Remove));
        Ok(Editor::new(fields, stages))
    }

    fn compile(
        &self,
        text: &str,
        position: Position,
        param: &Param,
        setup: &Setup<'_>,
    ) -> Result<Expression, config::Error> {
        let keeps_type = self.auto_typecast && position != Position::Key;
        if !self.enable_ruby {
            return Ok(Expression::with_placeholders(&with_full_placeholders(text), keeps_type, &mut |name| {
                let warning =
                    config::Error::new(&param.place, format!("unknown placeholder `{name}` expands to nothing"));
                setup.warn(warning.with_help("a field is ${name}, and Ruby needs `enable_ruby true`"));
            }));
        }
        let text = with_tags_variable(text);
        let compiled = if position == Position::Item && text.contains("${") {
            Expression::with_ruby(&null_if_raised(&text, keeps_type), true, &Prepared::default())
        } else {
            Expression::with_ruby(&text, keeps_type, &Prepared::default())
        };
        compiled.map_err(|error| config::Error::new(&param.place, error))
    }
}

/// Rewrites `${name}` and `${tags[N]}` into the placeholders that `record_transformer` has for them.
fn with_full_placeholders(text: &str) -> String {
    const RESERVED: [&str; 8] = ["tag", "tags", "tag_parts", "tag_prefix", "tag_suffix", "hostname", "time", "record"];
    let mut full = String::new();
    let mut rest = text;
    while let Some((before, inside)) = rest.split_once("${")
        && let Some((name, after)) = inside.split_once('}')
    {
        let placeholder = match name.strip_prefix("tags[") {
            Some(index) => format!("tag_parts[{index}"),
            None if name.is_empty() || name.contains('[') || RESERVED.contains(&name) => name.into(),
            None => format!("record[\"{name}\"]"),
        };
        full.extend([before, "${", &placeholder, "}"]);
        rest = after;
    }
    full + rest
}

/// Defines `tags`, the old name of `tag_parts`, for Ruby that may use it.
fn with_tags_variable(text: &str) -> String {
    let is_in_name = |before: char| before.is_alphanumeric() || "_\"'".contains(before);
    let uses_tags = text.match_indices("tags").any(|(at, _)| !text[..at].ends_with(is_in_name));
    if uses_tags { text.replacen("${", "${tags = tag_parts; ", 1) } else { text.into() }
}

/// One `${…}` that gives the value of `text`, or nil if that raises, so that the rest of a JSON value stays.
fn null_if_raised(text: &str, keeps_type: bool) -> String {
    let alone = text.strip_prefix("${").filter(|rest| keeps_type && !rest.contains("${"));
    match alone.and_then(|rest| rest.strip_suffix('}')) {
        Some(code) => format!("${{({code}) rescue nil}}"),
        None => format!("${{(%Q[{}]) rescue nil}}", text.replace("${", "#{")),
    }
}
