//! The library of named grok patterns, and the expansion of a pattern into a regex.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use crate::config::suggest;

const MAX_DEPTH: usize = 64;
const MAX_EXPRESSION: usize = 1 << 20;

pub struct PatternLibrary(HashMap<String, String>);

#[derive(Default)]
pub struct Expansion {
    pub source: String,
    /// Fields and their types, as for `types`.
    pub types: Vec<(String, String)>,
}

impl PatternLibrary {
    pub fn standard() -> Self {
        Self(super::standard::patterns())
    }

    /// Adds the `NAME PATTERN` lines of a file, or of each file in a folder.
    pub fn add(&mut self, path: &Path, warn: &dyn Fn(String)) -> Result<(), String> {
        let cannot_read = |error: io::Error| format!("cannot read {}: {error}", path.display());
        if path.is_dir() {
            let files = path.read_dir().and_then(|files| files.map(|file| Ok(file?.path())).collect());
            let mut files: Vec<_> = files.map_err(cannot_read)?;
            files.retain(|file| {
                file.is_file() && file.file_name().is_some_and(|name| name.as_encoded_bytes()[0] != b'.')
            });
            files.sort();
            return files.iter().try_for_each(|file| self.add(file, warn));
        }
        let text = crate::disk::read_to_string(path).map_err(cannot_read)?;
        let lines =
            text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')).map(str::trim_start).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let located = |problem: &str| format!("{}:{number}: {problem}", path.display());
            let (name, pattern) =
                line.split_once([' ', '\t']).ok_or_else(|| located("expected a name and a pattern"))?;
            if pattern.ends_with([' ', '\t']) {
                warn(located(&format!("`{name}` ends with white space, which a line must also have to match")));
            }
            self.0.insert(name.into(), pattern.trim_start().into());
        }
        Ok(())
    }

    pub fn expand(&self, pattern: &str) -> Result<Expansion, String> {
        let mut expansion = Expansion::default();
        self.write(pattern, 0, &mut expansion).map(|()| expansion)
    }

    fn write(&self, mut rest: &str, depth: usize, out: &mut Expansion) -> Result<(), String> {
        if depth == MAX_DEPTH || out.source.len() > MAX_EXPRESSION {
            return Err("a pattern refers to itself, nests deeper than 64, or grows beyond 1 MiB".into());
        }
        while let Some((before, open)) = rest.split_once("%{") {
            out.source.push_str(before);
            let Some((reference, after)) = Reference::read(open) else {
                out.source.push_str("%{");
                rest = open;
                continue;
            };
            match &reference.field {
                Some(field) => out.source.extend(["(?<", field, ">"]),
                None => out.source.push_str("(?:"),
            }
            out.types.extend(reference.field.zip(reference.kind.map(String::from)));
            self.write(self.find(reference.name)?, depth + 1, out)?;
            out.source.push(')');
            rest = after;
        }
        out.source.push_str(rest);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<&str, String> {
        self.0.get(name).map(String::as_str).ok_or_else(|| {
            let hint = suggest(name, self.0.keys()).map(|similar| format!("; did you mean `{similar}`?"));
            format!("there is no grok pattern `{name}`{}", hint.unwrap_or_default())
        })
    }
}

/// `%{NAME}`, `%{NAME:field}` or `%{NAME:field:type}`.
struct Reference<'a> {
    name: &'a str,
    field: Option<String>,
    kind: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// `text` starts after the opening brace. Also returns the text after the closing brace.
    fn read(text: &'a str) -> Option<(Self, &'a str)> {
        let name_end =
            text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').filter(|&end| end > 0)?;
        let (name, rest) = text.split_at(name_end);
        if let Some(after) = rest.strip_prefix('}') {
            return Some((Self { name, field: None, kind: None }, after));
        }
        let (inside, after) = rest.strip_prefix(':')?.split_once('}')?;
        // A field's name may hold colons too.
        let is_type = |text: &str| {
            let word = text.split(':').next().unwrap_or_default();
            ["string", "bool", "int", "integer", "float", "time", "array"].contains(&word)
        };
        let colon = inside.match_indices(':').map(|(at, _)| at).find(|&at| is_type(&inside[at + 1..]));
        let (field, kind) = colon.map_or((inside, None), |at| (&inside[..at], Some(&inside[at + 1..])));
        let nested = field.strip_prefix('[').and_then(|field| field.strip_suffix(']'));
        let field = nested.map_or_else(|| field.into(), |steps| steps.replace("][", "."));
        let kind = kind.filter(|&kind| kind != "string").map(|kind| if kind == "int" { "integer" } else { kind });
        Some((Self { name, field: Some(field), kind }, after))
    }
}
