//! Text with placeholders for a chunk's keys: `${tag}`, `${tag[1]}`, `${field}`, `${chunk_id}` and `%Y%m%d`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::event::{EventTime, Raw};
use crate::metrics::excerpt;
use crate::plugin::{ChunkId, ChunkKey, Chunking};
use crate::ruby;
use crate::text::{Strftime, Zone};

/// Text with placeholders for the keys of a chunk: `${tag}`, `${tag[1]}`, `${field}`, `${chunk_id}`, and `%Y%m%d` for
/// its time slice. [`Setup::template`](crate::plugin::Setup::template) makes one.
pub struct Template {
    source: String,
    parts: Vec<TemplatePart>,
}

enum TemplatePart {
    Literal(String),
    Time(Strftime, Zone),
    Tag,
    /// A negative index counts from the end.
    TagWord(i64),
    Field(String),
    ChunkId,
}

impl Template {
    /// Refuses a placeholder that is not among the chunk keys.
    pub(crate) fn new(source: &str, chunking: &Chunking) -> Result<Self, String> {
        Self::read(source, chunking, Strftime::new)
    }

    /// Like `new`, for a URL or a header, where `%2F` and `%20` are not time directives.
    pub(crate) fn with_percent_escapes(source: &str, chunking: &Chunking) -> Result<Self, String> {
        // If `time` is a chunk key, `%da` is the day followed by a letter.
        let is_digit =
            |byte: &u8| byte.is_ascii_hexdigit() && !(chunking.by_time.is_some() && byte.is_ascii_lowercase());
        Self::read(source, chunking, |text| {
            let pieces = text.split('%').enumerate().flat_map(|(index, piece)| {
                let is_escape = piece.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(is_digit));
                [
                    if index == 0 {
                        ""
                    } else if is_escape {
                        "%%"
                    } else {
                        "%"
                    },
                    piece,
                ]
            });
            Strftime::new(&pieces.collect::<String>())
        })
    }

    fn read(source: &str, chunking: &Chunking, as_time: impl Fn(&str) -> Strftime) -> Result<Self, String> {
        let literal = |text: &str| match (&chunking.by_time, as_time(text)) {
            (Some(slicing), format) => Ok(TemplatePart::Time(format, slicing.zone.clone())),
            (None, format) if format.finest_unit().is_none() => Ok(TemplatePart::Literal(text.into())),
            (None, _) => Err(format!("`{source}` has placeholders for the time, but `time` is not a chunk key")),
        };
        let mut parts = Vec::new();
        let mut rest = source;
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            let part = TemplatePart::placeholder(name);
            let key = match &part {
                TemplatePart::Tag | TemplatePart::TagWord(_) if !chunking.by_tag => Some("tag"),
                TemplatePart::Field(_) if !chunking.by_fields.iter().any(|field| field.source() == name) => Some(name),
                _ => None,
            };
            if let Some(key) = key {
                return Err(format!("`{source}` has the placeholder ${{{name}}}, but `{key}` is not a chunk key"));
            }
            parts.extend([literal(before)?, part]);
            rest = after;
        }
        parts.push(literal(rest)?);
        Ok(Self { source: source.into(), parts })
    }

    /// Refuses a template that would give the same text for chunks with different keys.
    pub(crate) fn check_has_all_keys(&self, chunking: &Chunking) -> Result<(), String> {
        let missing = |key: &str| Err(format!("`{}` has no placeholder for the chunk key `{key}`", self.source));
        if chunking.by_tag
            && !self.parts.iter().any(|part| matches!(part, TemplatePart::Tag | TemplatePart::TagWord(_)))
        {
            return missing("tag");
        }
        let has_field =
            |name: &str| self.parts.iter().any(|part| matches!(part, TemplatePart::Field(field) if field == name));
        if let Some(field) = chunking.by_fields.iter().find(|field| !has_field(field.source())) {
            return missing(field.source());
        }
        match (&chunking.by_time, Strftime::new(&self.source).finest_unit()) {
            (Some(_), None) => missing("time"),
            (Some(slicing), Some(unit)) if unit.seconds().min(86_400) as i64 > slicing.seconds => {
                Err(format!("the time in `{}` is too coarse for a timekey of {} s", self.source, slicing.seconds))
            }
            _ => Ok(()),
        }
    }

    /// Fills in the placeholders. `write_value` appends each tag or field, and should escape it for the place where the
    /// result is used, since its text comes from events. A missing field is empty.
    pub fn render_with(
        &self,
        key: &ChunkKey,
        id: ChunkId,
        mut write_value: impl FnMut(&[u8], &mut Vec<u8>),
    ) -> Vec<u8> {
        let tag = key.tag.as_deref().unwrap_or_default();
        let mut out = Vec::new();
        for part in &self.parts {
            match part {
                TemplatePart::Literal(text) => out.extend_from_slice(text.as_bytes()),
                TemplatePart::Time(format, zone) => {
                    format.write(EventTime::new(key.timekey.unwrap_or(0), 0), zone, &mut out)
                }
                TemplatePart::Tag => write_value(tag.as_bytes(), &mut out),
                &TemplatePart::TagWord(index) => {
                    let found = match usize::try_from(index) {
                        Ok(index) => tag.split('.').nth(index),
                        Err(_) => tag.rsplit('.').nth(!index as usize),
                    };
                    write_value(found.unwrap_or_default().as_bytes(), &mut out);
                }
                TemplatePart::Field(name) => {
                    let mut text = Vec::new();
                    if let Some((_, value)) = key.variables.iter().find(|(key, _)| key == name) {
                        ruby::write_to_s(Raw::new(value).value(), &mut text);
                    }
                    write_value(&text, &mut out);
                }
                TemplatePart::ChunkId => out.extend_from_slice(id.to_string().as_bytes()),
            }
        }
        out
    }

    /// The text before the first placeholder, or `None` if there is no placeholder.
    pub(crate) fn before_placeholders(&self) -> Option<&str> {
        let has_time = self.parts.iter().any(|part| matches!(part, TemplatePart::Time(..)));
        let starts = [self.source.find("${"), self.source.find('%').filter(|_| has_time)];
        starts.into_iter().flatten().min().map(|start| &self.source[..start])
    }

    pub(crate) fn source(&self) -> &str {
        &self.source
    }

    /// Fills in the placeholders of a path. Fails if a tag or field would make it leave the template's folder.
    pub fn render_path(&self, key: &ChunkKey, id: ChunkId) -> Result<PathBuf, String> {
        let path = self.render_with(key, id, |value, out| out.extend_from_slice(value));
        let reach = |path: &[u8]| {
            (path.starts_with(b"/"), path.split(|&byte| byte == b'/').filter(|part| part == b"..").count())
        };
        if reach(&path) != reach(self.source.as_bytes()) || path.contains(&0) {
            return Err(format!("a tag or field turns `{}` into the unsafe path {:?}", self.source, excerpt(&path)));
        }
        Ok(OsString::from_vec(path).into())
    }
}

impl TemplatePart {
    fn placeholder(name: &str) -> Self {
        let index = name.strip_prefix("tag[").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
        match (name, index) {
            (_, Some(index)) => Self::TagWord(index),
            ("tag", _) => Self::Tag,
            ("chunk_id", _) => Self::ChunkId,
            _ => Self::Field(name.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::encode::encoded_str;
    use crate::plugin::Slicing;

    fn all_keys() -> Chunking {
        let by_time = Some(Slicing { seconds: 3600, zone: Zone::parse("+09:00").unwrap() });
        Chunking { by_tag: true, by_time, by_fields: vec!["$.a.b".parse().unwrap()] }
    }

    fn path(source: &str, tag: &str, field: &str) -> Result<PathBuf, String> {
        let variables = vec![("$.a.b".into(), encoded_str(field))];
        let key = ChunkKey { tag: Some(tag.into()), timekey: Some(0), variables };
        Template::new(source, &all_keys()).unwrap().render_path(&key, ChunkId([0xab; 16]))
    }

    #[test]
    fn values_are_put_in_as_text() {
        let rendered = path("/${tag[-1]}/${tag[0]}${tag[9]}/%Y%m%d%H/${$.a.b}.${chunk_id}", "a.b.c", "%Y${tag}");
        assert_eq!(rendered, Ok(format!("/c/a/1970010109/%Y${{tag}}.{}", "ab".repeat(16)).into()));
    }

    #[test]
    fn no_value_leaves_the_folder() {
        assert_eq!(path("/log/../x/${$.a.b}", "t", "..a/b"), Ok("/log/../x/..a/b".into()));
        for (source, tag, field) in [
            ("/log/${tag}", "../etc", ""),
            ("/log/${$.a.b}/x", "t", ".."),
            ("/log/${tag}${$.a.b}/x", ".", "."),
            ("${$.a.b}/etc/x", "t", ""),
            ("/log/${$.a.b}", "t", "a\0"),
        ] {
            assert!(path(source, tag, field).is_err(), "{source} {tag} {field}");
        }
    }

    #[test]
    fn placeholders_and_chunk_keys_must_agree() {
        for source in ["${tag}", "${tag[0]}", "${host}", "%d"] {
            assert!(Template::new(source, &Chunking::default()).err().unwrap().contains(source));
        }
        let check = |source| Template::new(source, &all_keys()).unwrap().check_has_all_keys(&all_keys());
        assert_eq!(check("${tag[1]}${$.a.b}%H"), Ok(()));
        for source in ["${$.a.b}%H", "${tag}%H", "${tag}${$.a.b}", "${tag}${$.a.b}%d"] {
            assert!(check(source).is_err(), "{source}");
        }
    }
}
