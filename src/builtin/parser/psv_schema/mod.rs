//! The `psv_schema` parser.

mod file;
mod origin;
mod refresh;
mod schema;
mod tags;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::delimited::{Cell, Delimited, StrayQuotes};
use crate::config::{self, Seconds, Secret};
use crate::event::{Text, encode};
use crate::metrics::{excerpt, warn_throttled};
use crate::net::bucket::Addressing;
use crate::plugin::helpers::time::ZoneParams;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use file::{Rules, Schemas};
use origin::Origin;
use refresh::Feed;
use schema::Spare;
use tags::TagTemplate;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Reads lines of the form `schema_id|value|value…`. A JSON file, which may change while the agent runs, names each
/// id's fields and its destination. `docs/schemas.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The schema file: a path, an `http://` or `https://` URL, `s3://BUCKET/KEY` or `oss://BUCKET/KEY`.
    schema_path: Secret<String>,
    /// How often the file is looked at.
    #[serde(default = "twenty_seconds")]
    schema_refresh_interval: Seconds,
    /// The tag of an event, with `${tag}`, `${logstore}` and `${schema_id}`.
    #[serde(default = "tag_and_logstore")]
    tag_template: String,
    /// What stands between values.
    #[serde(default = "bar")]
    delimiter: String,
    /// A value in double quotes may hold the delimiter, and `""` for a quote. With `false`, quotes are plain text.
    #[serde(default = "on")]
    quoted_values: bool,
    /// Make a number of each value without a declared type that would print back as the same text.
    #[serde(default)]
    infer_types: bool,
    /// A line with too many or too few values does not fit. With `false`, its first values fill the first fields.
    #[serde(default = "on")]
    strict_field_count: bool,
    /// A field to add, with the schema's id.
    schema_id_key: Option<String>,
    /// A field to add, with the schema's `logstore`.
    logstore_key: Option<String>,
    /// The object store's URL, without the bucket. The default follows from `region`.
    endpoint: Option<String>,
    /// The bucket's region.
    region: Option<String>,
    /// Where a request names the bucket. The default is `path` for `s3://` with an `endpoint`, and else `subdomain`.
    addressing: Option<Addressing>,
    /// The id of the store's access key. The default comes from the environment.
    access_key_id: Option<Secret<String>>,
    /// That key's secret.
    secret_access_key: Option<Secret<String>>,
    /// The token that goes with a temporary key.
    session_token: Option<Secret<String>>,
    /// Read a public object without any key.
    #[serde(default)]
    anonymous: bool,
    /// A file of certificates to trust besides the system's.
    tls_ca_cert_path: Option<PathBuf>,
}

fn twenty_seconds() -> Seconds {
    Seconds::new(20)
}

fn tag_and_logstore() -> String {
    "${tag}.${logstore}".into()
}

fn bar() -> String {
    "|".into()
}

fn on() -> bool {
    true
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "psv_schema";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section;
        let wrong = |key, why: &str| section.error_at(key, format!("`{key}` is wrong: {why}"));
        let interval = self.schema_refresh_interval.0;
        if interval < SHORTEST_INTERVAL {
            return Err(wrong("schema_refresh_interval", "it must be 0.01s at least"));
        }
        if self.logstore_key.is_some() && self.logstore_key == self.schema_id_key {
            return Err(wrong("logstore_key", "it is the same as `schema_id_key`"));
        }
        let quotes = if self.quoted_values { StrayQuotes::Keep } else { StrayQuotes::Ignore };
        let syntax = Delimited::new(&self.delimiter, quotes, section)?;
        let tags = TagTemplate::new(&self.tag_template).map_err(|why| wrong("tag_template", &why))?;
        let origin = Origin::new(&self).map_err(|why| wrong("schema_path", &why))?;
        let (id_key, logstore_key, zone) = (self.schema_id_key, self.logstore_key, ZoneParams::read(section)?);
        let rules = Rules { infers_types: self.infer_types, id_key, logstore_key, zone };
        Ok(Box::new(PsvSchema {
            feed: Feed::new(origin, rules, interval, setup)?,
            schemas: None,
            syntax,
            tags: Some(tags),
            is_strict: self.strict_field_count,
            cells: Vec::new(),
            spare: Spare::default(),
            unquoted_id: Vec::new(),
        }))
    }
}

struct PsvSchema {
    feed: Feed,
    schemas: Option<Schemas>,
    syntax: Delimited,
    /// `None` in a filter.
    tags: Option<TagTemplate>,
    is_strict: bool,
    cells: Vec<Cell>,
    spare: Spare,
    unquoted_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Misfit {
    UnknownSchema,
    FieldCount,
    BadValue,
}

impl Parser for PsvSchema {
    fn parse(&mut self, line: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.fit(line, out).or_else(|misfit| self.reconsider(line, misfit, out))
    }

    fn adapt(&mut self, reading: Reading) {
        self.tags.take_if(|_| reading.keeps_tag);
    }

    fn is_ready(&mut self) -> bool {
        self.schemas = self.feed.news().or(self.schemas.take());
        self.schemas.is_some()
    }
}

impl PsvSchema {
    #[inline]
    fn fit(&mut self, line: Text<'_>, out: &mut Parsed) -> Result<(), Misfit> {
        let schemas = self.schemas.as_mut().ok_or(Misfit::UnknownSchema)?;
        // One value more than the widest schema has is enough to show that a line has too many.
        let split = self.syntax.split(line.bytes(), schemas.width + 2, &mut self.cells);
        let (id, values) = self.cells.split_first().ok_or(Misfit::UnknownSchema)?;
        let id = id.text(line, &mut self.unquoted_id).map_or(&[][..], Text::bytes);
        let schema = schemas.by_id.get_mut(id).ok_or(Misfit::UnknownSchema)?;
        split.map_err(|_| Misfit::BadValue)?;
        // What is too much may be whole lines, as in the body of an HTTP request.
        let has_more_lines = || values.len() > schema.width() && line.bytes().trim_ascii_end().contains(&b'\n');
        if values.len() != schema.width() && (self.is_strict || has_more_lines()) {
            return Err(Misfit::FieldCount);
        }
        let now = out.now;
        let entries = match &mut self.tags {
            Some(tags) => out.entries_at(&mut schema.bookmark, |tag| tags.render(tag, &schema.logstore, id)),
            None => &mut out.entries,
        };
        entries.try_push(|record| schema.write(line, values, now, &mut self.spare, record).ok_or(Misfit::BadValue))
    }

    /// The line may be of a schema that is newer than the last look.
    #[cold]
    fn reconsider(&mut self, line: Text<'_>, mut misfit: Misfit, out: &mut Parsed) -> Result<(), ParseError> {
        if let ([id, _, ..], Misfit::UnknownSchema | Misfit::FieldCount) = (&self.cells[..], misfit)
            && let Some(id) = id.text(line, &mut self.unquoted_id)
            && let Some(news) = self.feed.look_for(id.bytes())
        {
            self.schemas = Some(news);
            let Err(again) = self.fit(line, out) else { return Ok(()) };
            misfit = again;
        }
        let reason = match misfit {
            Misfit::UnknownSchema => "unknown_schema",
            Misfit::FieldCount => "field_count",
            Misfit::BadValue => "bad_value",
        };
        if self.tags.is_none() || line.is_blank() {
            return Err(ParseError::Invalid(reason.into()));
        }
        let (tag, now) = (format!("{}.unmatched", out.tag), out.now);
        warn_throttled!((&tag, misfit); tag, reason, "a line fits no schema: {:?}", excerpt(line.bytes()));
        out.entries_under(&tag).push(now, |record| {
            encode::map_header(record, 2);
            encode::str(record, "unmatched_line");
            encode::text(record, line);
            encode::str(record, "reason");
            encode::str(record, reason);
        });
        Ok(())
    }
}
