//! Builds sections from the statements of a file in Fluentd's own language, v1 or v0.

use std::path::Path;
use std::sync::Arc;

use super::loader::{Loader, MAX_NESTING, other_language};
use super::section_builder::{Form, ROOT, SectionBuilder};
use super::syntax::{self, Statement, skip_spacing};
use super::template::{Piece, QUOTE_IT, Template};
use super::typing::{is_lookalike_space, lookalike, lookalike_space};
use super::{Error, Place, secrets, v0};

/// The statements of one file, each with its place.
pub struct Cursor<'a> {
    rest: &'a str,
    line: usize,
    path: &'a Path,
    /// What messages call the file.
    name: Arc<str>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, path: &'a Path) -> Self {
        Self { rest: text, line: 1, path, name: path.to_string_lossy().into() }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    fn advance_to(&mut self, rest: &'a str) {
        self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
        self.rest = rest;
    }

    fn next(&mut self, v0: bool, has_user_keys: bool) -> Result<Option<(Statement<'a>, Place)>, Error> {
        let line = loop {
            self.advance_to(skip_spacing(self.rest));
            let Some(line) = self.rest.lines().next() else { return Ok(None) };
            match line.trim_start_matches(is_blank) {
                visible if visible.is_empty() || visible.starts_with('#') => self.advance_to(&self.rest[line.len()..]),
                _ => break line,
            }
        };
        let place = Place::new(self.name.clone(), self.line, line);
        if let Some(blank) = lookalike_space(&line[..line.len() - line.trim_start_matches(is_blank).len()]) {
            place.conceal();
            return Err(Error::new(place, format!("this line is indented with {blank}")).with_help("use plain spaces"));
        }
        let parsed = if v0 { v0::statement(self.rest) } else { syntax::statement(self.rest, has_user_keys) };
        // In a line that does not parse, any part may be a secret.
        let (rest, statement) = parsed.inspect_err(|_| place.conceal()).map_err(|error| error.at(&place))?;
        if matches!(statement, Statement::Param { .. }) {
            check_key(line, has_user_keys, &place)?;
        }
        self.advance_to(rest);
        // Decoding has put U+FFFD wherever bytes were not UTF-8. That is harmless only in a comment.
        let garbled = |template: &Template| {
            let mut pieces = template.pieces.iter();
            pieces.any(|(Piece::Plain(text) | Piece::Ruby(text))| text.contains(char::REPLACEMENT_CHARACTER))
        };
        match &statement {
            Statement::Open { arg: text, .. }
            | Statement::Param { value: text, .. }
            | Statement::Param { key: text, .. }
                if garbled(text) =>
            {
                let help = "save the file as UTF-8, or name its encoding with --conf-encoding";
                Err(Error::new(place, "this line is not valid UTF-8").with_help(help))
            }
            _ => Ok(Some((statement, place))),
        }
    }
}

impl Loader<'_> {
    /// Adds statements to `builder`: up to its end tag if this file `opened` it, or else up to the end of the file.
    pub fn body(&mut self, cursor: &mut Cursor, builder: &mut SectionBuilder, opened: bool) -> Result<(), Error> {
        while let Some((statement, place)) = cursor.next(self.options.v0, builder.has_user_keys())? {
            self.count_item().map_err(|why| Error::new(&place, why))?;
            let section = &builder.section;
            match statement {
                Statement::Open { .. } if self.nesting == MAX_NESTING => {
                    return Err(Error::new(place, format!("sections nest more than {MAX_NESTING} deep")));
                }
                Statement::Open { name, arg } => {
                    let mut child = SectionBuilder::new(name, &self.expand(&arg, &place)?.unwrap_or_default(), place);
                    child.section.written_arg = arg.written();
                    child.section.unexpanded_arg = arg.unexpanded();
                    self.nesting += 1;
                    let outer_worker = self.enter(&child.section);
                    self.body(cursor, &mut child, true)?;
                    self.worker = outer_worker;
                    self.nesting -= 1;
                    builder.section.children.push(child.finish());
                }
                Statement::Close { name } if !opened => {
                    return Err(Error::new(
                        place,
                        format!("</{name}> closes nothing: no section is open in this file"),
                    ));
                }
                Statement::Close { name } if name != section.name => {
                    let help = format!("{section} at {} needs </{}> first", section.place, section.name);
                    return Err(Error::new(place, format!("</{name}> does not match {section}")).with_help(help));
                }
                Statement::Close { .. } => return Ok(()),
                Statement::Param { key, value } => {
                    let form = Form { is_json: false, written: value.written(), unexpanded: value.unexpanded() };
                    let key = self.expand(&key, &place)?.unwrap_or_default();
                    let value = self.expand(&value, &place);
                    // Text that looks like Ruby may be a part of a password, so the error must not quote it.
                    let value =
                        value.map_err(|error| match secrets::names_a_secret(&key) && form.written.is_none() {
                            true => {
                                Error::new(&place, "the embedded Ruby or JSON in this value fails").with_help(QUOTE_IT)
                            }
                            false => error,
                        })?;
                    // Inside a section, the old `include` is an ordinary parameter.
                    if key != "@include" && (key != "include" || opened) {
                        builder.set(key, value, form, place)?;
                    } else if let Some(target) = value {
                        self.include(&target, cursor.path, &place, builder)?;
                    }
                }
            }
        }
        // In v0 the end of the file closes every section.
        if opened && !self.options.v0 {
            let section = &builder.section;
            return Err(section
                .error(format!("{section} is never closed"))
                .with_help(format!("add </{}>", section.name)));
        }
        Ok(())
    }

    fn include(
        &mut self,
        target: &str,
        including_file: &Path,
        place: &Place,
        builder: &mut SectionBuilder,
    ) -> Result<(), Error> {
        self.find(target, including_file, place)?.iter().try_for_each(|path| {
            self.with_file(path, place, |loader, text| {
                if builder.section.name == ROOT {
                    check_language(text, path)?;
                }
                loader.body(&mut Cursor::new(text, path), builder, false)
            })
        })
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || is_lookalike_space(c)
}

/// Refuses a key with `=` or a lookalike character, which would be ignored or would set the wrong field.
fn check_key(line: &str, has_user_keys: bool, place: &Place) -> Result<(), Error> {
    let key = line.split(|c| c == ' ' || c == '\t' || c == '=' && !has_user_keys).next().unwrap_or_default();
    if has_user_keys && key == line.trim_end() && key.contains('=') && !key.starts_with(['"', '\'']) {
        place.conceal();
        return Err(Error::new(place, "this line sets a field whose name holds `=`").with_help("write `name value`"));
    }
    let Some(character) = lookalike(key).filter(|_| !key.starts_with(['"', '\''])) else { return Ok(()) };
    place.conceal();
    let help =
        if has_user_keys { "if the field really has that name, put it in quotes" } else { "type the line again" };
    Err(Error::new(place, format!("the key on this line holds {character}")).with_help(help))
}

/// A file in another language, such as TOML, would read as parameters that nothing uses.
pub fn check_language(text: &str, path: &Path) -> Result<(), Error> {
    let lines = text.lines().map(|line| line.trim_start_matches(is_blank));
    let mut statements = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let is_ours = |line: &str| {
        let target = line.trim_start_matches('@').strip_prefix("include").filter(|rest| rest.starts_with([' ', '\t']));
        line.starts_with('<') || target.is_some_and(|target| !target.trim_start().starts_with('='))
    };
    if statements.peek().is_some() && !statements.any(is_ours) { Err(other_language(path)) } else { Ok(()) }
}
