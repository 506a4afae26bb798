//! Describes a script and its parameters for `tailfwd plugins`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::interpreter::Interpreter;
use super::settings::{CommonParams, ScriptKind, ScriptSettings};
use super::state;

/// Adds a script's parameters to the schema of the `lua` plugin. The script's opening comment becomes the description.
pub fn describe(path: &Path, folders: &[PathBuf], mut schema: Json) -> Json {
    let settings = ScriptSettings::new(path, folders, ScriptKind::Unknown, CommonParams::default(), None, None);
    let params_result = Arc::default();
    let loaded = Interpreter::load(&Arc::new(settings), &Arc::default(), &params_result, state::EMPTY);
    let declarations = Mutex::lock(&params_result).declarations.take();
    let mut properties = schema["properties"].take();
    let source = crate::disk::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();
    let comment = source.trim_start_matches('\u{feff}').lines().map_while(|line| line.strip_prefix("-- "));
    let mut about = Vec::from_iter(comment.map(str::to_owned));
    about.push(format!("The script is {}.", path.display()));
    about.extend(loaded.err().filter(|_| declarations.is_none()).map(|why| format!("The script does not load: {why}")));

    properties.as_object_mut().map(|properties| properties.shift_remove("path"));
    let declarations = declarations.unwrap_or_default();
    declarations.iter().for_each(|(name, declaration)| properties[name] = declaration.schema());
    let required = Vec::from_iter(declarations.iter().filter(|(_, declared)| declared.required).map(|(name, _)| name));
    json!({"description": about.join("\n"), "properties": properties, "required": required})
}
