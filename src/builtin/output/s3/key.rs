//! `s3_object_key_format`: the keys that a chunk may have, which are the same at each retry.

use twox_hash::XxHash3_128;

use crate::event::EventTime;
use crate::net::bucket::check_key;
use crate::plugin::{ChunkId, ChunkKey, Chunking, Template};
use crate::text::{Strftime, Zone};

pub struct KeyFormat {
    parts: Vec<KeyPart>,
}

enum KeyPart {
    Text(Template),
    Slice(Strftime, Zone),
    Index { width: usize, kind: char },
    Hex(usize),
    Uuid,
    ChunkId,
    Clock,
}

pub struct Options<'a> {
    pub time_slice_format: Option<&'a str>,
    pub index_format: &'a str,
    pub hex_random_length: usize,
}

impl KeyFormat {
    /// `source` has no `%{path}` or `%{file_extension}` left.
    pub fn new(source: &str, options: &Options<'_>, chunking: &Chunking) -> Result<Self, String> {
        let mut parts = Vec::new();
        let source = source.replace("${chunk_id}", "%{chunk_id}");
        let mut rest = &*source;
        while let Some((before, (name, after))) =
            rest.split_once("%{").and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            parts.push(KeyPart::Text(Template::new(before, chunking)?));
            parts.extend(KeyPart::placeholder(name, options, chunking)?);
            rest = after;
        }
        parts.push(KeyPart::Text(Template::new(rest, chunking)?));
        let format = Self { parts };
        let sample = format.text(&ChunkKey::default(), ChunkId([0; 16]), 0, |_, out| out.push(b'x'));
        check_key(&sample).map(|_| format)
    }

    /// Whether another number gives another key.
    pub fn varies_by_index(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, KeyPart::Index { .. } | KeyPart::Hex(1..) | KeyPart::Clock))
            || self.is_unique()
    }

    /// Whether no other chunk can have the same key.
    pub fn is_unique(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, KeyPart::Uuid | KeyPart::ChunkId))
    }

    /// The chunk's candidate key with this `number`. It is used if all keys with lower numbers are taken.
    pub fn key(&self, key: &ChunkKey, id: ChunkId, number: u32) -> Result<String, String> {
        check_key(&self.text(key, id, number, |value, out| out.extend_from_slice(value))).map(str::to_owned)
    }

    fn text(
        &self,
        key: &ChunkKey,
        id: ChunkId,
        number: u32,
        mut write_value: impl FnMut(&[u8], &mut Vec<u8>),
    ) -> Vec<u8> {
        // If the format has `%{index}`, only that part varies with `number`. Otherwise the id and the clock vary.
        let shift = if self.parts.iter().any(|part| matches!(part, KeyPart::Index { .. })) { 0 } else { number };
        let shifted = ChunkId(u128::from_be_bytes(id.0).wrapping_add(shift.into()).to_be_bytes());
        let mut out = Vec::new();
        for part in &self.parts {
            match *part {
                KeyPart::Text(ref template) => out.extend(template.render_with(key, id, &mut write_value)),
                KeyPart::Slice(ref format, ref zone) => {
                    format.write(EventTime::new(key.timekey.unwrap_or(0), 0), zone, &mut out)
                }
                KeyPart::Index { width, kind: 'x' } => out.extend(format!("{number:0width$x}").bytes()),
                KeyPart::Index { width, kind: 'X' } => out.extend(format!("{number:0width$X}").bytes()),
                KeyPart::Index { width, .. } => out.extend(format!("{number:0width$}").bytes()),
                KeyPart::Hex(length) => out.extend(shifted.to_string().bytes().rev().take(length)),
                KeyPart::Uuid => out.extend(uuid(shifted).bytes()),
                KeyPart::ChunkId => out.extend(shifted.to_string().bytes()),
                KeyPart::Clock => {
                    let created = id.created().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
                    let time = EventTime::new(created as i64 + i64::from(shift), 0);
                    Strftime::new("%H%M%S").write(time, &Zone::utc(), &mut out);
                }
            }
        }
        out
    }
}

impl KeyPart {
    fn placeholder(name: &str, options: &Options<'_>, chunking: &Chunking) -> Result<Option<Self>, String> {
        Ok(Some(match name {
            "time_slice" | "date_slice" => {
                let Some(slicing) = &chunking.by_time else { return Ok(None) };
                let format = options.time_slice_format.unwrap_or(slicing.usual_format());
                Self::Slice(Strftime::new(format), slicing.zone.clone())
            }
            "index" => {
                let wrong = || "`index_format` must be `%d`, `%x` or `%X`, or have a width as in `%04d`".to_owned();
                let digits = options.index_format.strip_prefix('%').and_then(|rest| rest.strip_suffix(['d', 'x', 'X']));
                let width = digits.filter(|digits| digits.is_empty() || digits.starts_with('0')).ok_or_else(wrong)?;
                let width = format!("0{width}").parse::<u8>().map_err(|_| wrong())?.into();
                Self::Index { width, kind: options.index_format.chars().next_back().unwrap_or('d') }
            }
            "hex_random" if options.hex_random_length > 16 => {
                return Err("`hex_random_length` must be at most 16".into());
            }
            "hex_random" => Self::Hex(options.hex_random_length),
            "uuid_flush" => Self::Uuid,
            "chunk_id" => Self::ChunkId,
            "hms_slice" => Self::Clock,
            _ => return Err(format!("there is no placeholder `%{{{name}}}`")),
        }))
    }
}

/// Derives a UUID from the chunk id, in the form of a random one (version 4).
fn uuid(id: ChunkId) -> String {
    let bits = XxHash3_128::oneshot(&id.0) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
