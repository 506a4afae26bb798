//! `tailfwd plugins`: the reference of the native plugins, followed by that of the host's Ruby plugins.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::config_flags::ConfigFlags;
use super::console::Failure;
use super::log::printable;
use super::reference::{self, KINDS};
use crate::config::same_name;
use crate::plugin::Registry;
use crate::runtime::fluentd::{Catalog, CatalogEntry, Parameter};

pub fn print(name: Option<&str>, source: &ConfigFlags) -> Result<(), Failure> {
    let registry = source.registry();
    let pages = reference::pages(&registry);
    let native = name.map_or_else(|| Ok(reference::index(&pages, false)), |name| reference::find(&pages, name));
    // This comes first, so that it does not wait for Fluentd.
    native.iter().try_for_each(|text| io::stdout().write_all(text.as_bytes()))?;
    let in_ruby = source.fluentd().map_or(Ok(Vec::new()), |launch| ruby_pages(&Catalog::new(launch), &registry, name));
    match (native, in_ruby) {
        (Err(unknown), Ok(pages)) if pages.is_empty() => Err(unknown.into()),
        (Err(_), Err(problem)) => Err(format!("`{}` is not built in, and {problem}", name.unwrap_or_default()).into()),
        (Ok(_), Err(problem)) => Ok(writeln!(io::stderr(), "warning: {}", printable(&problem))?),
        (native, Ok(pages)) => {
            let text = native.map_or("", |_| "\n").to_owned() + &pages.join("\n");
            let mut lines = text.lines().filter(|_| !pages.is_empty());
            Ok(lines.try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))?)
        }
    }
}

/// The index, or the pages of the plugins with that name.
fn ruby_pages(catalog: &Catalog, registry: &Registry, name: Option<&str>) -> Result<Vec<String>, String> {
    let installed = catalog.list().map_err(|problem| format!("the Ruby plugins cannot be listed: {problem}"))?;
    let entries = usable(installed, registry);
    let Some(name) = name else { return Ok(Vec::from_iter((!entries.is_empty()).then(|| index(&entries)))) };
    let pages = entries.iter().filter(|entry| same_name(&entry.name, name)).map(|entry| {
        let problem = |problem| format!("Fluentd cannot load the {} `{}`: {problem}", entry.kind, entry.name);
        Ok(page(entry, &catalog.parameters(entry).map_err(problem)?))
    });
    pages.collect()
}

/// The plugins that a section would run in Ruby: the files in plugin folders, and the installed ones that the agent
/// does not have.
fn usable(installed: Vec<CatalogEntry>, registry: &Registry) -> Vec<CatalogEntry> {
    let files = registry.ruby_plugins().map(|(kind, name, file)| CatalogEntry {
        kind: kind.into(),
        name: name.into(),
        origin: file.display().to_string(),
        file: Some(file.into()),
    });
    let is_native = |entry: &CatalogEntry| {
        let of_kind = registry.entries().iter().filter(|native| native.kind == entry.kind);
        let mut names = of_kind.flat_map(|native| native.aliases.iter().copied().chain([&*native.name]));
        names.any(|name| same_name(name, &entry.name))
    };
    let mut entries = Vec::from_iter(files.chain(installed.into_iter().filter(|entry| !is_native(entry))));
    entries.sort_by_cached_key(|entry| (KINDS.iter().position(|kind| *kind == entry.kind), entry.name.clone()));
    entries.dedup_by(|later, first| later.kind == first.kind && later.name == first.name);
    entries
}

fn index(entries: &[CatalogEntry]) -> String {
    let mut text = "# Ruby plugins\n\nThis host's Fluentd runs these.\n".to_owned();
    for of_kind in entries.chunk_by(|a, b| a.kind == b.kind) {
        let _ = writeln!(text, "\n## Ruby {}s\n", of_kind[0].kind);
        of_kind.iter().for_each(|entry| _ = writeln!(text, "- `{}`: {}", entry.name, entry.origin));
    }
    text
}

fn page(CatalogEntry { kind, name, origin, .. }: &CatalogEntry, parameters: &[Parameter]) -> String {
    let mut text = format!(
        "# The `{name}` {kind}\n\nIt runs in Ruby ({origin}), and also takes the parameters that all {kind}s have in \
         Fluentd.\n"
    );
    text.extend((!parameters.is_empty()).then_some('\n'));
    list(parameters, 0, &mut text);
    text
}

fn list(parameters: &[Parameter], depth: usize, text: &mut String) {
    for Parameter { name, shape, is_required, default, hides_default, description, members } in parameters {
        let mut facts = vec![shape.clone()];
        facts.extend(is_required.then(|| "required".into()));
        facts.extend(default.as_ref().map(|value| format!("default `{value}`")));
        facts.extend(hides_default.then(|| "its default is a secret".into()));
        let description = Vec::from_iter(description.split_whitespace()).join(" ");
        let colon = if description.is_empty() { "" } else { ": " };
        let _ = writeln!(text, "{}- `{name}` ({}){colon}{description}", "  ".repeat(depth), facts.join(", "));
        list(members, depth + 1, text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(kind: &str, name: &str) -> CatalogEntry {
        CatalogEntry { kind: kind.into(), name: name.into(), origin: "a-gem 1.0".into(), file: None }
    }

    #[test]
    fn a_file_wins_over_a_built_in_and_that_over_a_gem() {
        let mut registry = crate::builtin::registry();
        registry.add_ruby_file(Some("filter"), "grep", "/p/filter_grep.rb".as_ref());
        registry.add_ruby_file(Some("output"), "mongo", "/p/out_mongo.rb".as_ref());
        let installed = [("output", "mongo"), ("output", "tail"), ("input", "tail"), ("input", "mongo")];
        let text = index(&usable(installed.map(|(kind, name)| entry(kind, name)).into(), &registry));
        let expected = "## Ruby inputs\n\n- `mongo`: a-gem 1.0\n\n## Ruby filters\n\n- `grep`: /p/filter_grep.rb\n\n\
                        ## Ruby outputs\n\n- `mongo`: /p/out_mongo.rb\n- `tail`: a-gem 1.0\n";
        assert!(text.ends_with(expected), "{text}");
    }

    #[test]
    fn a_page_gives_types_defaults_and_sections() {
        let of = |name: &str, shape: &str| Parameter { name: name.into(), shape: shape.into(), ..Parameter::default() };
        let members = vec![
            Parameter { is_required: true, description: "Its\n name.".into(), ..of("host", "string") },
            Parameter { default: Some("1".into()), ..of("port", "integer") },
        ];
        let parameters = [
            Parameter { hides_default: true, ..of("password", "string") },
            Parameter { members, ..of("<server>", "any number") },
        ];
        let text = page(&entry("output", "db"), &parameters);
        let expected = "\n\n- `password` (string, its default is a secret)\n- `<server>` (any number)\n  \
                        - `host` (string, required): Its name.\n  - `port` (integer, default `1`)\n";
        assert!(text.contains("Ruby (a-gem 1.0)") && text.ends_with(expected), "{text}");
    }
}
