//! The grammar of a configuration file: sections and plain `key value` lines.

use std::path::Path;

use super::{Error, Param, Place, Section};

/// Reads a configuration file into its root section.
pub fn load(path: impl AsRef<Path>) -> Result<Section, Error> {
    let name = path.as_ref().display().to_string();
    let text =
        std::fs::read_to_string(path).map_err(|error| Error::new(Place::default(), format!("{name}: {error}")))?;
    parse(&text, &name)
}

/// Parses a configuration into its root section. `name` stands for the file in messages.
pub fn parse(text: &str, name: &str) -> Result<Section, Error> {
    let mut current = Section::new("ROOT", "", Place::default());
    let mut parents: Vec<Section> = Vec::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let place = Place::new(name.into(), index + 1, line);
        let words = line.strip_prefix('<').map_or(line, |tag| tag.trim_end_matches('>'));
        let (key, value) = words.split_once(' ').unwrap_or((words, ""));
        if line.starts_with("</") {
            let parent = parents.pop().ok_or_else(|| Error::new(place, "no section is open"))?;
            let child = std::mem::replace(&mut current, parent);
            current.children.push(child);
        } else if line.starts_with('<') {
            parents.push(std::mem::replace(&mut current, Section::new(key, value.trim(), place)));
        } else if !line.is_empty() && !line.starts_with('#') {
            current.params.push(Param::new(key, value.trim(), place));
        }
    }
    if parents.is_empty() { Ok(current) } else { Err(current.error("this section is never closed")) }
}
