//! The `<labels>` section. Each value is a record path such as `$.a.b`, or text with placeholders.

use super::page::add_label;
use crate::config::{self, Param, SectionReader};
use crate::event::{Accessor, Raw, Record, Value};
use crate::plugin::host_name;
use crate::ruby;

/// Label values come from events and stay in memory, so longer ones are truncated.
const MAX_VALUE_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Labels(Vec<(String, Vec<LabelPart>)>);

#[derive(Clone)]
enum LabelPart {
    Text(String),
    /// Gives empty text if the record has no such field.
    Path(Accessor),
    /// `${name}` or `${name[index]}`, which is left as written if it cannot be resolved.
    Placeholder {
        written: String,
        name: String,
        index: Option<String>,
    },
}

/// Returns the formatted `labels` with `more` appended.
pub fn joined(labels: &str, more: &[(&str, &str)]) -> String {
    let mut labels = labels.to_owned();
    more.iter().for_each(|(name, value)| add_label(&mut labels, name, value));
    labels
}

/// Whether the name has only letters, digits and `punctuation`, and does not start with a digit.
pub fn is_name(name: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    name.chars().all(is_allowed) && name.starts_with(|c: char| !c.is_ascii_digit())
}

impl Labels {
    /// Adds the section's `<labels>`, which override these. Omits the `reserved` names, which the metric sets itself.
    pub fn extended(&self, section: SectionReader<'_>, reserved: &[&str]) -> Result<Self, config::Error> {
        let host = host_name(section)?;
        let mut labels = self.clone();
        let sections = section.children_named("labels").inspect(|labels| labels.ignore_all());
        for param in sections.flat_map(|labels| &labels.raw.params) {
            if !is_name(&param.key, "_") || param.key.starts_with("__") {
                return Err(config::Error::new(
                    &param.place,
                    "a label's name may contain only letters, digits and `_`",
                ));
            }
            labels.0.retain(|(name, _)| *name != param.key);
            labels.0.push((param.key.clone(), parts(param, &host)?));
        }
        labels.0.retain(|(name, _)| !reserved.contains(&&**name));
        Ok(labels)
    }

    /// A copy in which each label that `values` names has that constant value.
    pub fn with_values(&self, values: SectionReader<'_>) -> Self {
        let part = |(name, parts): &(String, Vec<LabelPart>)| {
            (name.clone(), values.get(name).map_or(parts.clone(), |value| vec![LabelPart::Text(value.into())]))
        };
        Self(self.0.iter().map(part).collect())
    }

    /// The formatted labels, or `None` if any of them depends on the event.
    pub fn constant(&self) -> Option<String> {
        let mut text = String::new();
        let is_constant = self.0.iter().flat_map(|(_, parts)| parts).all(|part| matches!(part, LabelPart::Text(_)));
        is_constant.then(|| self.write("", Record::new(b"\x80"), &mut Vec::new(), &mut text)).map(|()| text)
    }

    /// Replaces `out` with the formatted labels of an event. `value` is a buffer for each label's value.
    pub fn write(&self, tag: &str, record: Record<'_>, value: &mut Vec<u8>, out: &mut String) {
        out.clear();
        for (name, parts) in &self.0 {
            value.clear();
            for part in parts {
                match part {
                    LabelPart::Text(text) => value.extend_from_slice(text.as_bytes()),
                    LabelPart::Path(path) => ruby::write_to_s(path.get(record).map_or(Value::Nil, Raw::value), value),
                    LabelPart::Placeholder { written, name, index } => {
                        let found = look_up(name, index.as_deref(), tag, record);
                        ruby::write_to_s(found.unwrap_or(Value::Text(written.as_bytes())), value);
                    }
                }
            }
            add_label(out, name, &String::from_utf8_lossy(&value[..value.len().min(MAX_VALUE_BYTES)]));
        }
    }
}

fn parts(param: &Param, host: &str) -> Result<Vec<LabelPart>, config::Error> {
    if param.value.starts_with("$.") || param.value.starts_with("$[") {
        let path = Accessor::try_from(param.value.clone()).map_err(|error| config::Error::new(&param.place, error))?;
        return Ok(vec![LabelPart::Path(path)]);
    }
    let mut parts = Vec::new();
    let mut rest = param.value.as_str();
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((inside, after)) = opened.split_once('}')
    {
        let (name, index) = inside.split_once('[').map_or((inside, None), |(name, index)| (name, Some(index)));
        let index = index.map(|index| index.trim_end_matches(']').to_owned());
        parts.push(LabelPart::Text(before.into()));
        parts.push(match inside {
            "hostname" => LabelPart::Text(host.into()),
            "worker_id" => LabelPart::Text("0".into()),
            _ => LabelPart::Placeholder { written: format!("${{{inside}}}"), name: name.into(), index },
        });
        rest = after;
    }
    parts.push(LabelPart::Text(rest.into()));
    Ok(parts)
}

fn look_up<'a>(name: &str, index: Option<&str>, tag: &'a str, record: Record<'a>) -> Option<Value<'a>> {
    let dots = || tag.match_indices('.').map(|(at, _)| at);
    let of_tag = match (name, index.map(str::parse::<i64>)) {
        ("tag", None) => Some(tag),
        ("tag_parts", Some(Ok(at @ 0..))) => tag.split('.').nth(at as usize),
        ("tag_parts", Some(Ok(at))) => tag.rsplit('.').nth(!at as usize),
        ("tag_prefix", Some(Ok(at @ 0..))) => dots().chain([tag.len()]).nth(at as usize).map(|end| &tag[..end]),
        // Unlike in `record_transformer`, index 0 is the shortest suffix.
        ("tag_suffix", Some(Ok(at @ 0..))) => {
            dots().rev().map(|at| at + 1).chain([0]).nth(at as usize).map(|start| &tag[start..])
        }
        _ => {
            return match (record.get(name.as_bytes())?.value(), index) {
                (Value::Array(items), Some(index)) => Some(items.get(index.parse().ok()?)?.value()),
                (Value::Map(map), Some(key)) => Some(map.get(key.trim_matches('"').as_bytes())?.value()),
                (Value::Array(_) | Value::Map(_), None) | (_, Some(_)) => None,
                (value, None) => Some(value),
            };
        }
    };
    of_tag.map(|text| Value::Text(text.as_bytes()))
}
