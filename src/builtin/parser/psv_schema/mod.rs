//! The `psv_schema` parser.

mod file;
mod origin;
mod params;
mod refresh;
mod schema;
mod tags;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::delimited::{Cell, Delimited, StrayQuotes};
use crate::config;
use crate::event::{Text, encode};
use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::helpers::time::ZoneParams;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup, Tags};
use file::{Rules, Schemas};
use origin::SchemaSource;
pub use params::Params;
use refresh::RefreshHandle;
use schema::Scratch;
use tags::TagTemplate;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "psv_schema";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        let wrong = |key, why: &str| section.error_at(key, format!("invalid `{key}`: {why}"));
        let interval = self.schema_refresh_interval.0;
        if interval < SHORTEST_INTERVAL {
            return Err(wrong("schema_refresh_interval", "it must be at least 0.01s"));
        }
        if self.logstore_key.is_some() && self.logstore_key == self.schema_id_key {
            return Err(wrong("logstore_key", "it is the same as `schema_id_key`"));
        }
        let quotes = if self.quoted_values { StrayQuotes::Keep } else { StrayQuotes::Ignore };
        let syntax = Delimited::new(&self.delimiter, quotes, section)?;
        let tags = TagTemplate::new(&self.tag_template).map_err(|why| wrong("tag_template", &why))?;
        let is_suffix = self.tag_template.starts_with("${tag}");
        setup.describe(|plugin| plugin.tags = Some(if is_suffix { Tags::Suffixed } else { Tags::Any }));
        let origin = SchemaSource::new(&self).map_err(|why| wrong("schema_path", &why))?;
        let zone = ZoneParams::read(section)?;
        let rules =
            Rules { infers_types: self.infer_types, id_key: self.schema_id_key, logstore_key: self.logstore_key, zone };
        Ok(Box::new(PsvSchema {
            refresh: RefreshHandle::new(origin, rules, interval, setup)?,
            schemas: None,
            syntax,
            tags: Some(tags),
            is_strict: self.strict_field_count,
            cells: Vec::new(),
            scratch: Scratch::default(),
            unquoted_id: Vec::new(),
        }))
    }
}

#[derive(Clone)]
struct PsvSchema {
    refresh: RefreshHandle,
    schemas: Option<Schemas>,
    syntax: Delimited,
    /// `None` if the parser runs in a filter, which cannot change tags.
    tags: Option<TagTemplate>,
    is_strict: bool,
    cells: Vec<Cell>,
    scratch: Scratch,
    unquoted_id: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mismatch {
    UnknownSchema,
    FieldCount,
    BadValue,
}

impl Parser for PsvSchema {
    fn parse(&mut self, line: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        // Not only in `is_ready`, so that all forks change to new schemas at the same time.
        self.update();
        self.fit(line, out).or_else(|mismatch| self.retry_after_refresh(line, mismatch, out))
    }

    fn adapt(&mut self, reading: Reading) {
        self.tags.take_if(|_| reading.keeps_tag);
    }

    fn is_ready(&mut self) -> bool {
        self.update();
        self.schemas.is_some()
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

impl PsvSchema {
    /// Changes to the latest schemas, and returns whether they are new.
    #[inline]
    fn update(&mut self) -> bool {
        let is_outdated = self.refresh.has_update();
        if is_outdated {
            self.schemas = self.refresh.take_update();
        }
        is_outdated
    }

    #[inline]
    fn fit(&mut self, line: Text<'_>, out: &mut Parsed) -> Result<(), Mismatch> {
        let schemas = self.schemas.as_mut().ok_or(Mismatch::UnknownSchema)?;
        // One value more than the widest schema has is enough to show that a line has too many.
        let split = self.syntax.split(line.bytes(), schemas.width + 2, &mut self.cells);
        let (id, values) = self.cells.split_first().ok_or(Mismatch::UnknownSchema)?;
        let id = id.text(line, &mut self.unquoted_id).map_or(&[][..], Text::bytes);
        let schema = schemas.by_id.get_mut(id).ok_or(Mismatch::UnknownSchema)?;
        split.map_err(|_| Mismatch::BadValue)?;
        // The extra values may be further lines, as in the body of an HTTP request.
        let has_more_lines = || values.len() > schema.width() && line.bytes().trim_ascii_end().contains(&b'\n');
        if values.len() != schema.width() && (self.is_strict || has_more_lines()) {
            return Err(Mismatch::FieldCount);
        }
        let now = out.now;
        let entries = match &mut self.tags {
            Some(tags) => out.entries_under_cached(&mut schema.tag_cache, |tag| tags.render(tag, &schema.logstore, id)),
            None => &mut out.entries,
        };
        entries.try_push(|record| schema.write(line, values, now, &mut self.scratch, record).ok_or(Mismatch::BadValue))
    }

    /// Refreshes the schemas and parses again, since the line's schema may be newer than the last refresh.
    #[cold]
    fn retry_after_refresh(
        &mut self,
        line: Text<'_>,
        mut mismatch: Mismatch,
        out: &mut Parsed,
    ) -> Result<(), ParseError> {
        if let ([id, _, ..], Mismatch::UnknownSchema | Mismatch::FieldCount) = (&self.cells[..], mismatch)
            && let Some(id) = id.text(line, &mut self.unquoted_id)
        {
            let id = id.bytes().to_vec();
            let refresh = self.refresh.clone();
            let mut early = refresh.early();
            // Another fork may have refreshed the schemas while this one waited for its turn.
            if self.update() && self.fit(line, out).map_err(|again| mismatch = again).is_ok() {
                return Ok(());
            }
            early.refresh_for(&id);
            if self.update() && self.fit(line, out).map_err(|again| mismatch = again).is_ok() {
                return Ok(());
            }
        }
        let reason = match mismatch {
            Mismatch::UnknownSchema => "unknown_schema",
            Mismatch::FieldCount => "field_count",
            Mismatch::BadValue => "bad_value",
        };
        if self.tags.is_none() || line.is_blank() {
            return Err(ParseError::Invalid(reason.into()));
        }
        let tag = format!("{}.unmatched", out.tag);
        let now = out.now;
        warn_throttled!((&tag, mismatch); tag, reason, "a line fits no schema: {:?}", excerpt(line.bytes()));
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
