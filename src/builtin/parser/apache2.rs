//! The `apache2` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::access_log::{LogFormat, Parts, TIME_FORMAT, scan};
use super::fields::Key;
use super::regexp::built_in;
use super::types::{reads_as_number, write_invalid, write_to_i};
use crate::config;
use crate::event::{Text, Value, encode};
use crate::metrics::Counters;
use crate::plugin::helpers::time::{TimeParser, ZoneParams, invalid_time};
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{self, Matcher};

pub(super) const EXPRESSION: &str = concat!(
    r"^(?<host>[^ ]*) [^ ]* (?<user>[^ ]*) \[(?<time>[^\]]*)\] ",
    r#""(?<method>\S+)(?: +(?<path>(?:[^"]|\\")*?)(?: +\S*)?)?" (?<code>[^ ]*) (?<size>[^ ]*)"#,
    r#"(?: "(?<referer>(?:[^"]|\\")*)" "(?<agent>(?:[^"]|\\")*)")?$"#,
);

/// Reads Apache's common or combined log into `host`, `user`, `method`, `path`, `code`, `size`, `referer` and `agent`.
/// `code` and `size` are integers, and a `-` is null.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Keep the line's time text in the field `time`.
    #[serde(default)]
    keep_time_key: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "apache2";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let time = TimeParser::for_format(Some(TIME_FORMAT), ZoneParams::read(setup.section())?);
        Ok(Box::new(Apache2 {
            matcher: built_in(EXPRESSION).matcher(),
            time: time.map_err(|error| setup.section().error(error))?,
            keys: ["host", "user", "method", "path", "code", "size", "referer", "agent", "time"].map(Key::new),
            count: 8 + usize::from(self.keep_time_key),
            counters: setup.counters(),
        }))
    }
}

#[derive(Clone)]
struct Apache2 {
    matcher: Matcher,
    time: TimeParser,
    keys: [Key; 9],
    /// How many of the keys a record has.
    count: usize,
    counters: Counters,
}

enum Field<'a> {
    Text(Option<Text<'a>>),
    Integer(&'static str, Option<Text<'a>>),
}

impl Parser for Apache2 {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let [host, user, time, method, path, code, size, referer, agent] =
            if let Some(groups) = scan(text.bytes(), LogFormat::Apache, &mut Parts::default()) {
                std::array::from_fn(|index| Some(text.slice(groups.get(index)?.clone())))
            } else {
                let captures = self.matcher.captures(text.bytes())?.ok_or(ParseError::NoMatch)?;
                std::array::from_fn(|index| Some(text.slice(captures.named(index)?)))
            };
        let stamp = Value::Text(time.ok_or(ParseError::NoMatch)?.bytes());
        let event_time = self.time.parse(stamp, out.now).ok_or_else(|| invalid_time(stamp))?;
        let is_given = |text: &Text<'_>| text.bytes() != b"-";
        let fields = [
            Field::Text(host.filter(is_given)),
            Field::Text(user.filter(is_given)),
            Field::Text(method),
            Field::Text(path),
            Field::Integer("code", code.filter(|code| text::to_i(code.bytes()) != 0)),
            Field::Integer("size", size.filter(is_given)),
            Field::Text(referer.filter(is_given)),
            Field::Text(agent.filter(is_given)),
            Field::Text(time),
        ];
        out.entries.push(event_time, |record| {
            encode::map_header(record, self.count);
            for (key, field) in self.keys.iter().zip(&fields).take(self.count) {
                key.write(record);
                match *field {
                    Field::Text(Some(text)) => encode::text(record, text),
                    Field::Integer(_, Some(text)) if reads_as_number(text.bytes()) => write_to_i(text.bytes(), record),
                    Field::Integer(name, Some(text)) => write_invalid(name, text.bytes(), &self.counters, record),
                    Field::Text(None) | Field::Integer(_, None) => encode::nil(record),
                }
            }
        });
        Ok(())
    }

    fn adapt(&mut self, reading: Reading) {
        self.matcher.match_by_byte(reading.by_byte);
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}
