//! The reference pages, in Markdown, generated from the parameter structs.

use std::fmt::Write;

use schemars::{Schema, schema_for};
use serde_json::{Map, Value};

use crate::config::{same_name, suggest};
use crate::plugin::helpers::time;
use crate::plugin::{Entry, Registry};

pub const KINDS: [&str; 6] = ["input", "parser", "filter", "formatter", "output", "section"];

pub struct Page {
    kind: &'static str,
    name: String,
    aliases: &'static [&'static str],
    schemas: Vec<Schema>,
}

/// A page for each plugin, and one for each section that plugins share.
pub fn pages(registry: &Registry) -> Vec<Page> {
    let of_plugin = |Entry { kind, name, aliases, schema, .. }: &Entry| Page {
        kind,
        name: name.clone(),
        aliases,
        schemas: vec![schema()],
    };
    let of_section = |(name, schemas): (&str, _)| Page { kind: "section", name: name.into(), aliases: &[], schemas };
    let sections = shared_sections().into_iter().map(of_section);
    let mut pages: Vec<Page> = registry.entries().iter().map(of_plugin).chain(sections).collect();
    pages.sort_by_key(|page| (KINDS.iter().position(|kind| *kind == page.kind), page.name.clone()));
    pages
}

/// The sections that several plugins share, each with the structs that read it. The first describes the section.
fn shared_sections() -> Vec<(&'static str, Vec<Schema>)> {
    let zone = schema_for!(time::ZoneParams);
    let written_time = schema_for!(time::FormatParams);
    vec![
        (
            "buffer",
            vec![schema_for!(crate::pipeline::buffer::Params), schema_for!(crate::pipeline::buffer::RetryParams)],
        ),
        #[cfg(feature = "elasticsearch")]
        ("elastic_cluster", vec![schema_for!(crate::builtin::output::elastic::cluster::Params)]),
        ("format", vec![schema_for!(crate::builtin::formatter::newline::Params), written_time.clone(), zone.clone()]),
        (
            "extract",
            vec![
                schema_for!(crate::plugin::helpers::extract::Params),
                schema_for!(crate::plugin::helpers::time::ParseParams),
                zone.clone(),
            ],
        ),
        ("inject", vec![schema_for!(crate::plugin::helpers::inject::Params), written_time, zone.clone()]),
        #[cfg(feature = "kafka")]
        ("kafka_client", vec![schema_for!(crate::net::kafka::Params)]),
        #[cfg(feature = "kafka")]
        ("kafka_source", vec![schema_for!(crate::builtin::input::kafka::Params)]),
        #[cfg(feature = "lua")]
        ("lua", vec![schema_for!(crate::runtime::lua::CommonParams), crate::runtime::lua::Http::schema()]),
        ("parse", vec![schema_for!(crate::builtin::parser::fields::Params), schema_for!(time::ParseParams), zone]),
        ("system", vec![schema_for!(crate::pipeline::system::System)]),
        ("transport", vec![schema_for!(crate::net::tls::TransportParams)]),
    ]
}

/// The list of all pages. With `links`, each name links to its page's file.
pub fn index(pages: &[Page], links: bool) -> String {
    let mut text = "# Plugins\n\n`tailfwd plugins NAME` prints a plugin's page.\n".to_owned();
    for of_kind in pages.chunk_by(|a, b| a.kind == b.kind) {
        let (first, rest) = of_kind[0].kind.split_at(1);
        let _ = writeln!(text, "\n## {}{rest}s\n", first.to_uppercase());
        for page in of_kind {
            let name =
                if links { format!("[`{}`]({})", page.name, page.file_name()) } else { format!("`{}`", page.name) };
            let description = description(page.schemas[0].as_value());
            let summary = description.split_inclusive(". ").next().unwrap_or_default().trim();
            let _ = writeln!(text, "- {name}: {summary}");
        }
    }
    text
}

/// The pages of all plugins with that name, or an error message.
pub fn find(pages: &[Page], name: &str) -> Result<String, String> {
    let is_named = |page: &&Page| std::iter::once(&&*page.name).chain(page.aliases).any(|known| same_name(known, name));
    let found: Vec<String> = pages.iter().filter(is_named).map(Page::text).collect();
    if found.is_empty() {
        let hint =
            suggest(name, pages.iter().map(|page| &page.name)).map(|similar| format!("; did you mean `{similar}`?"));
        return Err(format!("there is no plugin `{name}`{}", hint.unwrap_or_default()));
    }
    Ok(found.join("\n"))
}

impl Page {
    fn file_name(&self) -> String {
        format!("{}-{}.md", self.kind, self.name)
    }

    fn text(&self) -> String {
        let mut text = format!("# The `{}` {}\n", self.name, self.kind);
        let about = self.schemas[0].get("description").and_then(Value::as_str).unwrap_or_default();
        let _ = writeln!(text, "\n{about}");
        if !self.aliases.is_empty() {
            let _ = writeln!(text, "\nAlso called `{}`.", self.aliases.join("`, `"));
        }
        let mut list = String::new();
        for schema in &self.schemas {
            let definitions = schema.get("$defs").and_then(Value::as_object).cloned().unwrap_or_default();
            Lister { definitions, text: &mut list }.parameters(schema.as_value(), 0);
        }
        if !list.is_empty() {
            let _ = write!(text, "\n{list}");
        }
        text
    }
}

struct Lister<'a> {
    definitions: Map<String, Value>,
    text: &'a mut String,
}

impl Lister<'_> {
    fn parameters(&mut self, object: &Value, depth: usize) {
        /// Sections that may hold themselves are listed this deep.
        const MAX_DEPTH: usize = 3;
        let required = object["required"].as_array().cloned().unwrap_or_default();
        for (name, property) in object["properties"].as_object().into_iter().flatten() {
            let shape = self.resolve(property);
            let inner = self.resolve(&shape["items"]);
            let section = [&shape, &inner].into_iter().find(|shape| shape.get("properties").is_some());
            let mut facts = vec![match section {
                Some(_) if shape.get("items").is_some() => "any number".to_owned(),
                Some(_) => "section".to_owned(),
                None => self.type_name(&shape),
            }];
            facts.extend(required.contains(&name.as_str().into()).then(|| "required".into()));
            facts.extend(default(property).filter(|_| section.is_none()).map(|value| format!("default `{value}`")));
            let name = match (name.as_str(), section) {
                ("@arg", _) => "the section's argument".to_owned(),
                (_, Some(_)) => format!("`<{name}>`"),
                (_, None) => format!("`{name}`"),
            };
            let _ =
                writeln!(self.text, "{}- {name} ({}): {}", "  ".repeat(depth), facts.join(", "), description(property));
            if let Some(section) = section.filter(|_| depth < MAX_DEPTH) {
                self.parameters(section, depth + 1);
            }
        }
    }

    /// Follows references, and unwraps `Option`s.
    fn resolve(&self, schema: &Value) -> Value {
        let definition = schema["$ref"].as_str().and_then(|path| self.definitions.get(path.rsplit('/').next()?));
        let present =
            schema["anyOf"].as_array().and_then(|choices| choices.iter().find(|choice| choice["type"] != "null"));
        definition.or(present).map_or_else(|| schema.clone(), |inner| self.resolve(inner))
    }

    fn type_name(&self, shape: &Value) -> String {
        let variants = shape["oneOf"].as_array().into_iter().flatten().chain([shape]);
        let choices =
            variants.flat_map(|variant| variant["enum"].as_array().into_iter().flatten().chain(variant.get("const")));
        let choices: Vec<String> = choices.filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect();
        if !choices.is_empty() {
            return choices.join(" | ");
        }
        match shape["type"].as_str().or(shape["type"][0].as_str()).unwrap_or("string") {
            "string" => shape["format"].as_str().unwrap_or("string").into(),
            "array" => format!("list of {}", self.type_name(&self.resolve(&shape["items"]))),
            "object" => "hash".into(),
            other => other.into(),
        }
    }
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn default(property: &Value) -> Option<String> {
    match &property["default"] {
        Value::Null => None,
        Value::String(text) if text.trim() == text && !text.is_empty() => Some(text.clone()),
        Value::Array(items) if items.is_empty() => None,
        Value::Object(fields) if fields.is_empty() => None,
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;
    use std::path::Path;

    use super::*;

    fn pages() -> Vec<Page> {
        super::pages(&crate::builtin::registry())
    }

    #[test]
    #[cfg_attr(
        not(all(feature = "elasticsearch", feature = "kafka", feature = "lua", feature = "s3")),
        ignore = "the docs describe the default features"
    )]
    fn the_pages_in_the_docs_are_current() {
        let (pages, folder) = (pages(), Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/plugins"));
        let mut wanted: BTreeMap<String, String> = pages.iter().map(|page| (page.file_name(), page.text())).collect();
        assert_eq!(wanted.len(), pages.len(), "a plugin is listed twice");
        wanted.insert("README.md".into(), index(&pages, true));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            let _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(&folder).unwrap();
            wanted.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        }
        let read =
            |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
        let found: BTreeMap<String, String> = fs::read_dir(folder).unwrap().map(Result::unwrap).map(read).collect();
        let stale: Vec<&String> =
            wanted.keys().chain(found.keys()).filter(|name| wanted.get(*name) != found.get(*name)).collect();
        assert!(stale.is_empty(), "run `UPDATE_DOCS=1 cargo test --lib reference` for {stale:?}");
    }

    #[test]
    fn every_plugin_and_parameter_has_a_description() {
        for text in pages().iter().map(Page::text) {
            assert!(!text.contains("\n\n\n") && !text.contains("): \n"), "{text}");
        }
    }

    #[test]
    fn a_page_gives_types_defaults_and_sections() {
        let text = find(&pages(), "Forward").unwrap();
        for line in [
            "# The `forward` input",
            "- `port` (integer, default `24224`)",
            "- `<server>` (any number)",
            "  - `host` (string",
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
        assert!(find(&pages(), "forwrd").unwrap_err().contains("did you mean `forward`?"));
    }
}
