//! Finds the scripts in the plugin folders, and the Ruby files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::plugin::Registry;
#[cfg(feature = "lua")]
use crate::runtime::lua;

/// File name prefixes, each with the kind of plugin that it implies. `in` and `out` are Fluentd's.
const PREFIXES: [(&str, &str); 7] = [
    ("in", "input"),
    ("input", "input"),
    ("parser", "parser"),
    ("filter", "filter"),
    ("formatter", "formatter"),
    ("out", "output"),
    ("output", "output"),
];

/// The folders that were given with `-p`, and then `plugin` in or beside the configuration.
pub fn of(named: &[PathBuf], config: &Path) -> Vec<PathBuf> {
    let homes = [config.is_dir().then_some(config), config.parent()];
    named.iter().cloned().chain(homes.into_iter().flatten().map(|home| home.join("plugin"))).collect()
}

/// Adds the plugins of `folders`. A script takes precedence over those in later folders, and over a built-in plugin,
/// so that a new built-in of a later release cannot replace it.
pub fn add_to(mut registry: Registry, folders: Vec<PathBuf>) -> Registry {
    for path in folders.iter().rev().flat_map(|folder| files_in(folder)) {
        let Some((stem, extension)) = path.file_name().and_then(|name| name.to_str()?.rsplit_once('.')) else {
            continue;
        };
        let (prefix, name) = stem.split_once('_').unwrap_or_default();
        let kind = PREFIXES.iter().find(|(known, _)| prefix.eq_ignore_ascii_case(known)).map(|&(_, kind)| kind);
        match (extension.to_ascii_lowercase().as_str(), kind) {
            #[cfg(feature = "lua")]
            ("lua", Some(kind)) => {
                let script = path.clone();
                let folders = folders.clone();
                registry.add_script(kind, name, &path, move |schema| lua::describe(&script, &folders, schema));
            }
            // A built-in plugin of the same name must not run instead of the script.
            #[cfg(not(feature = "lua"))]
            ("lua", Some(kind)) => registry.leave_out(kind, name, "lua"),
            ("rb", _) => {
                registry.add_ruby_file(kind, if kind.is_some() { name } else { stem }, &path);
                // Old releases of Fluentd loaded every file, whatever its name, and a file may hold several plugins.
                let source = disk::read(&path).unwrap_or_default();
                registered(&String::from_utf8_lossy(&source))
                    .for_each(|(kind, name)| registry.add_ruby_file(kind, name, &path));
            }
            _ => {}
        }
    }
    registry.set_script_folders(folders);
    registry
}

/// The kinds and names in calls such as `register_filter("grep", self)`. The old `register_template` gives no kind.
fn registered(ruby: &str) -> impl Iterator<Item = (Option<&'static str>, &str)> {
    ruby.lines().filter(|line| !line.trim_start().starts_with('#')).filter_map(|line| {
        let (call, arguments) = line.split_once("register_")?.1.split_once(['(', ' '])?;
        let kind = PREFIXES.iter().map(|&(_, kind)| kind).find(|&kind| kind == call);
        let name = arguments.trim_start().strip_prefix(['"', '\'', ':'])?.split(['"', '\'', ',']).next()?;
        (kind.is_some() || call == "template").then_some((kind, name))
    })
}

/// A missing folder has no files: td-agent's service units name a folder that need not exist.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = [folder.to_owned(), folder.join("fluent/plugin")].map(fs::read_dir).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}
