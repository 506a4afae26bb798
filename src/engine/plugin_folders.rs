//! Finds the scripts in the plugin folders, and the Ruby files that are not run.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lua;
use crate::plugin::Registry;

/// How a file's name may start, and the kind of plugin that it is then. The short ones are Fluentd's.
const PREFIXES: [(&str, &str); 7] = [
    ("in", "input"),
    ("input", "input"),
    ("parser", "parser"),
    ("filter", "filter"),
    ("formatter", "formatter"),
    ("out", "output"),
    ("output", "output"),
];

/// The folders that were `named`, and then `plugin` in or beside the configuration.
pub fn of(named: &[PathBuf], config: &Path) -> Vec<PathBuf> {
    let homes = [config.is_dir().then_some(config), config.parent()];
    named.iter().cloned().chain(homes.into_iter().flatten().map(|home| home.join("plugin"))).collect()
}

/// Adds the plugins of `folders`. A script comes before those of later folders, and before a built-in
/// plugin: one that a later release brings must not displace it.
pub fn add_to(mut registry: Registry, folders: Vec<PathBuf>) -> Registry {
    for path in folders.iter().rev().flat_map(|folder| files_in(folder)) {
        let Some((stem, extension)) = path.file_name().and_then(|name| name.to_str()?.rsplit_once('.')) else {
            continue;
        };
        let (prefix, name) = stem.split_once('_').unwrap_or_default();
        let kind = PREFIXES.iter().find(|(known, _)| prefix.eq_ignore_ascii_case(known)).map(|&(_, kind)| kind);
        match (extension.to_ascii_lowercase().as_str(), kind) {
            ("lua", Some(kind)) => {
                let (script, folders) = (path.clone(), folders.clone());
                registry.add_script(kind, name, &path, move |schema| lua::describe(&script, &folders, schema));
            }
            ("rb", Some(_)) => registry.add_ruby_file(kind, name, &path),
            // Old releases of Fluentd loaded every file, whatever its name.
            ("rb", None) => registry.add_ruby_file(None, stem, &path),
            _ => {}
        }
    }
    registry.set_script_folders(folders);
    registry
}

/// td-agent's units name a folder that need not exist.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = [folder.to_owned(), folder.join("fluent/plugin")].map(fs::read_dir).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}
