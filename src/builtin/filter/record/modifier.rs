//! The `record_modifier` filter. The output of the same name shares its parameters.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{self, RecordFields, RecordView};
use super::recode::Recoding;
use super::{Editor, Replacement, Stage};
use crate::config::{self, Pairs, Param, SectionReader};
use crate::event::{Accessor, encode};
use crate::plugin::{Filter, Plugin, RawTextQuery, Setup};
use crate::ruby::expression::{Expression, ExpressionError, Prepared, TimeAs};
use crate::text::Regex;

/// Sets fields, removes fields, replaces text and converts encodings, in that order. An event on which an expression
/// fails goes to `@ERROR`.
///
/// The text inside `${…}` is Ruby, and can use `tag`, `tag_parts`, `time` and `record`. An expression sees the fields
/// that were set before it, and may change the record.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The fields to set, one `key value` on each line. A value that is one `${…}` and nothing else keeps its type.
    #[serde(default, rename = "record")]
    _record: Pairs<String>,
    /// Ruby that runs once, at load, and sets `@` variables for the expressions to read.
    prepare_value: Option<String>,
    /// The fields to remove: names, or paths such as `$.user.password`.
    remove_keys: Option<Vec<Accessor>>,
    /// The only fields to keep, besides those of `<record>`. Cannot be used with `remove_keys`.
    whitelist_keys: Option<Vec<String>>,
    /// Replacements in the text of fields, which are made in order.
    #[serde(default)]
    replace: Vec<ReplaceParams>,
    /// The encoding of all values, as in `cp932`, or `FROM:TO` to convert them. A character that `TO` does not have
    /// becomes `?`.
    char_encoding: Option<String>,
    /// Whether values stay in the last encoding that `char_encoding` names, instead of becoming UTF-8, which JSON and
    /// `forward` need. By default they stay if every `<match>` that the filter's events may reach has the format
    /// `single_value`, `ltsv`, `csv` or `tsv`.
    keep_encoded: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct ReplaceParams {
    /// The name of the field.
    key: String,
    /// The regex to search for. Every match is replaced.
    expression: Regex,
    /// The replacement text. `\1` or `\k<name>` inserts a group.
    replace: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "record_modifier";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let prepared = self.prepare(setup.section())?;
        Ok(Box::new(self.editor(setup, &prepared)?))
    }
}

impl Params {
    pub fn prepare(&self, section: SectionReader<'_>) -> Result<Prepared, config::Error> {
        let prepared = self.prepare_value.as_deref().map(Prepared::new).transpose();
        prepared.map(Option::unwrap_or_default).map_err(|error| section.error_at("prepare_value", error))
    }

    pub fn editor(self, setup: &Setup<'_>, prepared: &Prepared) -> Result<Editor, config::Error> {
        let section = setup.section();
        if self.remove_keys.is_some() && self.whitelist_keys.is_some() {
            return Err(section.error("`remove_keys` and `whitelist_keys` cannot be used together"));
        }
        let written = fields::written(section);
        let sources = written.iter().map(|param| Ok((Expression::constant(&param.key), value_of(param, prepared)?)));
        let fields =
            RecordFields::new(sources.collect::<Result<_, config::Error>>()?, RecordView::Edited, TimeAs::EventTime);
        let mut stages = vec![Stage::Merge];
        stages.extend(self.remove_keys.into_iter().flatten().map(Stage::Remove));
        if let Some(names) = self.whitelist_keys {
            stages.push(Stage::select(names.into_iter().chain(written.iter().map(|param| param.key.clone()))));
        }
        for ReplaceParams { key, expression, replace } in self.replace {
            if key.starts_with("$.") || key.starts_with("$[") || key.contains(',') {
                let error = section.error(format!("<replace> takes the name of one top-level field, not `{key}`"));
                return Err(error
                    .with_help("give each field a <replace>, and use `gsub` in <record> for a nested one")
                    .unsafe_in_fluentd());
            }
            stages.push(Stage::Replace(Box::new(Replacement {
                key: encode::encoded_str(&key),
                matcher: expression.matcher(),
                expression: Expression::replacement(&key, &expression, &replace).map_err(|why| section.error(why))?,
                name: key,
                value: Vec::new(),
            })));
        }
        if let Some(names) = self.char_encoding {
            let recoding = Recoding::new(&names, self.keep_encoded == Some(true));
            let recoding = recoding.map_err(|why| section.error_at("char_encoding", why))?;
            if let Some(recoding) = recoding.as_ref().filter(|_| self.keep_encoded.is_none())
                && let Some(target) = recoding.other_target()
            {
                let in_doubt = section
                    .error_at("char_encoding", format!("values are written in UTF-8, not in {target}"))
                    .with_help(format!(
                        "for a text format in {target}, add `keep_encoded true`; otherwise add `keep_encoded false`"
                    ));
                let query = RawTextQuery { answer: recoding.keeps_bytes.clone(), in_doubt };
                setup.describe(|plugin| plugin.raw_text_query = Some(query));
            }
            stages.extend(recoding.map(Stage::Recode));
        }
        Ok(Editor::new(fields, stages))
    }
}

fn value_of(param: &Param, prepared: &Prepared) -> Result<Expression, config::Error> {
    if param.is_json
        && let Ok(json) = serde_json::from_str(&param.value)
    {
        return Expression::from_json(&json, &mut |text, _| Ok(Expression::constant(text)));
    }
    compile(&param.value, prepared).map_err(|error| config::Error::new(&param.place, error))
}

/// Compiles text that contains `${` as Ruby, and any other text as a constant.
pub fn compile(text: &str, prepared: &Prepared) -> Result<Expression, ExpressionError> {
    if text.contains("${") { Expression::with_ruby(text, true, prepared) } else { Ok(Expression::constant(text)) }
}
