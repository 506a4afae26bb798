//! Reads the schema file.

use std::fmt;

use foldhash::HashMap;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value as Json};

use super::schema::{Column, ColumnType, Schema};
use crate::config::{same_name, suggest};
use crate::event::encode;
use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::helpers::time::TimeParser;
use crate::text::Zone;

const KEYS: [&str; 6] = ["fields", "logstore", "types", "time_key", "time_format", "keep_time_key"];
const MAX_LOGSTORE_BYTES: usize = 255;

/// The parameters that apply to every schema.
#[derive(Default)]
pub struct Rules {
    pub infers_types: bool,
    pub id_key: Option<String>,
    pub logstore_key: Option<String>,
    pub zone: Option<Zone>,
}

#[derive(Clone, Default)]
pub struct Schemas {
    pub by_id: HashMap<Box<[u8]>, Schema>,
    /// The number of columns in the widest schema.
    pub width: usize,
}

impl Schemas {
    pub fn read(bytes: &[u8], rules: &Rules) -> Result<Self, String> {
        let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(bytes);
        if has_invalid_bytes {
            return Err("it is not UTF-8".into());
        }
        let mut json = serde_json_lenient::Deserializer::from_str(&text);
        let mut current = None;
        let read = json.deserialize_map(Reader { rules, current: &mut current });
        read.and_then(|schemas| json.end().map(|()| schemas)).map_err(|error| match current {
            Some(id) => format!("in the schema `{}`, {error}", excerpt(id.as_bytes())),
            None => error.to_string(),
        })
    }
}

/// Validates each schema while it is parsed, so that an error has a line and a column.
struct Reader<'a> {
    rules: &'a Rules,
    /// The id of the schema that is being read.
    current: &'a mut Option<String>,
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Schemas;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a schema for each id")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Schemas, A::Error> {
        let mut schemas = Schemas::default();
        while let Some(id) = map.next_key::<String>()? {
            let id = self.current.insert(id);
            if schemas.by_id.contains_key(id.as_bytes()) {
                return Err(de::Error::custom("the id is used twice"));
            }
            let schema = map.next_value_seed(Entry { id, rules: self.rules })?;
            schemas.width = schemas.width.max(schema.width());
            schemas.by_id.insert(id.as_bytes().into(), schema);
            *self.current = None;
        }
        Ok(schemas)
    }
}

struct Entry<'a> {
    id: &'a str,
    rules: &'a Rules,
}

impl<'de> DeserializeSeed<'de> for Entry<'_> {
    type Value = Schema;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Schema, D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Entry<'_> {
    type Value = Schema;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `fields` and `logstore`")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Schema, A::Error> {
        schema(self.id, &Map::deserialize(MapAccessDeserializer::new(map))?, self.rules).map_err(de::Error::custom)
    }
}

fn schema(id: &str, entry: &Map<String, Json>, rules: &Rules) -> Result<Schema, String> {
    let get = |wanted| entry.iter().find(|(key, value)| same_name(key, wanted) && !value.is_null()).map(|(_, v)| v);
    let text = |key| get(key).map(|value| value.as_str().ok_or(format!("`{key}` must be a string"))).transpose();
    // Unknown keys are allowed, but a key that looks like a typo causes a warning.
    for key in entry.keys().filter(|key| key.len() < 32 && !KEYS.iter().any(|known| same_name(key, known))) {
        if let Some(meant) = suggest(key, KEYS) {
            warn_throttled!((id, key); "`{key}` in the schema `{id}` has no effect; did you mean `{meant}`?");
        }
    }

    let logstore = text("logstore")?.ok_or("`logstore` is missing")?;
    let is_invalid = |letter: char| letter.is_whitespace() || letter.is_control();
    if !(1..=MAX_LOGSTORE_BYTES).contains(&logstore.len()) || logstore.contains(is_invalid) {
        return Err(format!(
            "`logstore` becomes part of a tag, so it must have 1 to {MAX_LOGSTORE_BYTES} bytes and no white space"
        ));
    }
    let (mut columns, indexes) = columns(get("fields").ok_or("`fields` is missing")?, rules)?;
    let place =
        |name: &str, key| indexes.get(name).copied().ok_or_else(|| format!("`{name}` in `{key}` is not a field"));
    let types = get("types").map(|types| types.as_object().ok_or("`types` must be an object")).transpose()?;
    for (name, kind) in types.into_iter().flatten() {
        let kind = kind.as_str().ok_or_else(|| "it must be a string".into());
        let kind = kind.and_then(|kind| ColumnType::named(kind, rules.zone.as_ref()));
        columns[place(name, "types")?].kind = kind.map_err(|why| format!("invalid type for `{name}`: {why}"))?;
    }
    let time = match (text("time_key")?, text("time_format")?) {
        (Some(name), format) => {
            let parser = TimeParser::strict(format, rules.zone.clone());
            let parser = parser.map_err(|why| format!("`time_format`: {why}"))?;
            let place = place(name, "time_key")?;
            let is_kept = get("keep_time_key").map_or(Some(false), Json::as_bool);
            if !is_kept.ok_or("`keep_time_key` must be true or false")? {
                columns[place].kind = ColumnType::Skipped;
            }
            Some((place, parser))
        }
        (None, Some(_)) => return Err("`time_format` needs a `time_key`".into()),
        (None, None) => None,
    };

    let mut added = Vec::new();
    for (key, value) in [(&rules.id_key, id), (&rules.logstore_key, logstore)] {
        let Some(key) = key else { continue };
        if indexes.contains_key(key.as_str()) {
            return Err(format!("the field `{key}` is also the parser's `schema_id_key` or `logstore_key`"));
        }
        added.push([encode::encoded_str(key), encode::encoded_str(value)].concat());
    }
    Ok(Schema::new(logstore, columns, time, &added))
}

/// Returns the columns, and the index of each name.
fn columns<'a>(fields: &'a Json, rules: &Rules) -> Result<(Vec<Column<'a>>, HashMap<&'a str, usize>), String> {
    const EXPECTED: &str = "`fields` must be a list of names and nulls";
    let mut columns = Vec::new();
    let mut indexes = HashMap::default();
    for field in fields.as_array().filter(|fields| !fields.is_empty()).ok_or(EXPECTED)? {
        columns.push(match field {
            Json::Null => Column { name: "", kind: ColumnType::Skipped },
            Json::String(name) if indexes.insert(name.as_str(), columns.len()).is_some() => {
                return Err(format!("the field `{name}` occurs twice"));
            }
            Json::String(name) => {
                Column { name, kind: if rules.infers_types { ColumnType::Inferred } else { ColumnType::Text } }
            }
            _ => return Err(EXPECTED.into()),
        });
    }
    Ok((columns, indexes))
}
