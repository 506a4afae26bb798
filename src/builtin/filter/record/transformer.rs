//! The `record_transformer` filter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{self, RecordFields, RecordView};
use super::{Editor, Stage};
use crate::builtin::defaults;
use crate::config::{self, Pairs, Param};
use crate::event::Accessor;
use crate::plugin::{Filter, Plugin, Setup};
use crate::ruby::expression::{Expression, Prepared, TimeAs};

/// Adds, changes and removes fields. An event on which an expression fails goes to `@ERROR`.
///
/// Keys and values in `<record>` may hold `${tag}`, `${tag_parts[N]}`, `${tag_prefix[N]}`, `${tag_suffix[N]}`,
/// `${hostname}`, `${time}` and `${record["name"]}`. All of them read the original record, before any change.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The fields to set, one `key value` on each line. A value that starts with `{` or `[` is JSON.
    #[serde(default, rename = "record")]
    _record: Pairs<String>,
    /// Evaluate the text inside `${…}` as Ruby.
    #[serde(default)]
    enable_ruby: bool,
    /// A value that is one `${…}` and nothing else keeps its type. Otherwise it becomes text.
    #[serde(default = "defaults::yes")]
    auto_typecast: bool,
    /// Start from an empty record.
    #[serde(default)]
    renew_record: bool,
    /// With `renew_record`, the fields to copy from the old record.
    keep_keys: Option<Vec<String>>,
    /// A field of the new record that sets the event's time. It holds seconds since 1970, or a date.
    renew_time_key: Option<String>,
    /// The fields to remove as the last step: names, or paths such as `$.user.password`.
    #[serde(default)]
    remove_keys: Vec<Accessor>,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "record_transformer";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        if self.keep_keys.is_some() && !self.renew_record {
            return Err(setup.error_at("keep_keys", "`keep_keys` needs `renew_record true`"));
        }
        let compile = |param| {
            let mut compile = |text: &str, is_key| self.compile(text, is_key, param, setup);
            Ok((compile(&param.key, true)?, Expression::from_json(&fields::value_of(param, setup), &mut compile)?))
        };
        let sources =
            fields::written(setup.section()).into_iter().map(compile).collect::<Result<_, config::Error>>()?;
        let mut stages = Vec::from_iter(self.renew_record.then(|| Stage::select(self.keep_keys.unwrap_or_default())));
        stages.push(Stage::Merge);
        stages.extend(self.renew_time_key.map(|name| Stage::renew_time(name, true)));
        stages.extend(self.remove_keys.into_iter().map(Stage::Remove));
        Ok(Box::new(Editor::new(RecordFields::new(sources, RecordView::Incoming, TimeAs::Time), stages)))
    }
}

impl Params {
    fn compile(&self, text: &str, is_key: bool, param: &Param, setup: &Setup<'_>) -> Result<Expression, config::Error> {
        let keeps_type = self.auto_typecast && !is_key;
        if self.enable_ruby {
            let compiled = Expression::with_ruby(text, keeps_type, &Prepared::default());
            return compiled.map_err(|error| config::Error::new(&param.place, error));
        }
        Ok(Expression::with_placeholders(text, keeps_type, &mut |name| {
            let warning = config::Error::new(&param.place, format!("unknown placeholder `{name}` expands to nothing"));
            setup.warn(warning.with_help("a field is ${record[\"name\"]}, and Ruby needs `enable_ruby true`"));
        }))
    }
}
