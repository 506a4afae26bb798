//! A script's `params`: what it declares, and the values that its section gives them.

use std::collections::BTreeMap;

use mlua::{Lua, Table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::fail;
use crate::config::{self, Seconds, Secret, Section, SectionReader, Size};

/// One parameter of a script. The script writes it as a table with any of these keys, or as just the default value.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    #[serde(rename = "type")]
    kind: Option<Type>,
    default: Json,
    pub required: bool,
    secret: bool,
    choices: Vec<String>,
    description: String,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Integer,
    #[serde(rename(serialize = "number"))]
    Float,
    #[serde(rename(serialize = "boolean"), alias = "boolean")]
    Bool,
    Time,
    Size,
    Array,
    #[serde(rename(serialize = "object"))]
    Hash,
}

pub type Declarations = BTreeMap<String, Declaration>;

/// The result of the script's assignment to `params`, which is kept here for the code that loads the script.
#[derive(Default)]
pub struct ParamsResult {
    pub declarations: Option<Declarations>,
    pub values: Map<String, Json>,
    /// An error in the configuration section, as opposed to an error in the script.
    pub config_error: Option<config::Error>,
}

impl ParamsResult {
    /// Without a section only the declarations are needed, so this then stops the script with an error.
    pub fn configure(
        &mut self,
        declared: Json,
        section: Option<SectionReader<'_>>,
    ) -> mlua::Result<&Map<String, Json>> {
        let Json::Object(declared) = declared else { return fail("`params` must be a table of names and defaults") };
        let read = |(name, written): (String, Json)| match Declaration::read(written) {
            Ok(declaration) => Ok((name, declaration)),
            Err(error) => fail(format_args!("invalid declaration of `{name}`: {error}")),
        };
        let declarations = self.declarations.insert(declared.into_iter().map(read).collect::<mlua::Result<_>>()?);
        let Some(section) = section else { return fail("the parameters are known") };
        for (name, declaration) in declarations {
            match declaration.value(name, section) {
                Ok(Json::Null) => {}
                Ok(value) => drop(self.values.insert(name.clone(), value)),
                Err(error) => return fail(self.config_error.insert(error)),
            }
        }
        Ok(&self.values)
    }
}

impl Declaration {
    fn read(written: Json) -> serde_json::Result<Self> {
        let keys = ["type", "default", "required", "secret", "choices", "description"];
        let is_long = keys.iter().any(|key| written.get(key).is_some());
        if is_long { serde_json::from_value(written) } else { Ok(Self { default: written, ..Self::default() }) }
    }

    fn kind(&self) -> Type {
        self.kind.unwrap_or(match &self.default {
            Json::Null | Json::String(_) => Type::String,
            Json::Bool(_) => Type::Bool,
            Json::Number(number) if number.is_f64() => Type::Float,
            Json::Number(_) => Type::Integer,
            Json::Object(fields) if !fields.is_empty() => Type::Hash,
            Json::Object(_) | Json::Array(_) => Type::Array,
        })
    }

    fn value(&self, name: &str, section: SectionReader<'_>) -> Result<Json, config::Error> {
        let mut with_default = Section::new(&section.name, "", section.place.clone());
        match (self.typed(name, section)?, &self.default) {
            (Json::Null, _) if self.required => Err(section.error(format!("`{name}` is required"))),
            // A default such as "5m" is read as the section's value would be.
            (Json::Null, default @ (Json::String(_) | Json::Number(_) | Json::Bool(_))) => {
                with_default.set(name, default.as_str().map_or_else(|| default.to_string(), str::to_owned));
                self.typed(name, with_default.untracked())
            }
            (Json::Null, default) => Ok(default.clone()),
            (given, _) => Ok(given),
        }
    }

    fn typed(&self, name: &str, section: SectionReader<'_>) -> Result<Json, config::Error> {
        let value = match self.kind() {
            Type::String => json!(self.get::<String>(name, section)?),
            Type::Integer => json!(self.get::<i64>(name, section)?),
            Type::Float => json!(self.get::<f64>(name, section)?),
            Type::Bool => json!(self.get::<bool>(name, section)?),
            Type::Time => json!(self.get::<Seconds>(name, section)?.map(|Seconds(time)| match time.subsec_nanos() {
                0 => json!(time.as_secs()),
                _ => json!(time.as_secs_f64()),
            })),
            Type::Size => json!(self.get::<Size>(name, section)?.map(|size| size.0)),
            Type::Array if self.default[0].is_i64() => json!(self.get::<Vec<i64>>(name, section)?),
            Type::Array if self.default[0].is_f64() => json!(self.get::<Vec<f64>>(name, section)?),
            Type::Array => json!(self.get::<Vec<Json>>(name, section)?),
            Type::Hash => json!(self.get::<Map<String, Json>>(name, section)?),
        };
        let Some(word) = value.as_str().filter(|_| !self.choices.is_empty()) else { return Ok(value) };
        let unknown = || section.error_at(name, format!("`{name}` must be one of {}", self.choices.join(", ")));
        let choice = self.choices.iter().find(|choice| config::same_name(choice, word));
        Ok(json!(choice.ok_or_else(unknown)?))
    }

    fn get<T: DeserializeOwned + Clone>(
        &self,
        name: &str,
        section: SectionReader<'_>,
    ) -> Result<Option<T>, config::Error> {
        if self.secret {
            return Ok(section.value::<Option<Secret<T>>>(name)?.flatten().map(|secret| secret.expose().clone()));
        }
        Ok(section.value::<Option<T>>(name)?.flatten())
    }

    pub fn schema(&self) -> Json {
        let mut schema = match self.kind() {
            kind @ (Type::Time | Type::Size) => json!({"type": "string", "format": kind}),
            kind => json!({"type": kind}),
        };
        schema["description"] = json!(self.description);
        schema["default"] = if self.secret { Json::Null } else { self.default.clone() };
        if !self.choices.is_empty() {
            schema["enum"] = json!(self.choices);
        }
        schema
    }
}

/// Makes plain tables, which a script can change at full speed.
pub fn to_lua(lua: &Lua, value: &Json) -> mlua::Result<mlua::Value> {
    let table: Table = match value {
        Json::Null => return Ok(mlua::Value::NULL),
        Json::Bool(value) => return lua.pack(*value),
        Json::Number(number) => {
            return number.as_i64().map_or_else(|| lua.pack(number.as_f64()), |whole| lua.pack(whole));
        }
        Json::String(text) => return lua.pack(text.as_str()),
        Json::Array(items) => {
            lua.create_sequence_from(items.iter().map(|item| to_lua(lua, item)).collect::<mlua::Result<Vec<_>>>()?)?
        }
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| Ok((name.as_str(), to_lua(lua, value)?)));
            lua.create_table_from(fields.collect::<mlua::Result<Vec<_>>>()?)?
        }
    };
    Ok(mlua::Value::Table(table))
}
