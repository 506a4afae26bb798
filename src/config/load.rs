//! Builds the tree of sections from a file and the files that it includes.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::syntax::{self, Statement, skip_spacing};
use super::template::{Piece, Template};
use super::typing::{is_odd_blank, lookalike, odd_blank};
use super::{Error, Param, Place, Section, Size, suggest, v0, yaml};
use super::{protections, secrets};

pub(super) const MAX_NESTING: usize = 64;
const MAX_INCLUDE_DEPTH: usize = 32;
/// These count over a whole configuration, since a few files that include each other twice grow without bound.
const MAX_FILES: usize = 10_000;
const MAX_BYTES: Size = Size::mib(16);
/// Statements or YAML nodes, each of which takes hundreds of bytes however short its text is.
const MAX_ITEMS: usize = 500_000;

const RESERVED_KEYS: [&str; 5] = ["@type", "@id", "@label", "@log_level", "@include"];
const ROOT: &str = "ROOT";

/// Is given a command in backticks, and answers with what it prints.
pub type RunCommand<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

/// How to read a configuration.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Use the grammar of v0.10.
    pub v0: bool,
    /// The file is YAML, whatever its name.
    pub yaml: bool,
    /// The encoding, if it is not UTF-8. As in Fluentd, it does not apply to included files.
    pub encoding: Option<&'static Encoding>,
    /// Statements that follow those of the file.
    pub inline: Option<&'a str>,
}

/// Reads a configuration file, or a folder of them, into its root section.
pub fn load(path: &Path, options: &Options, run_command: &mut RunCommand) -> Result<Section, Error> {
    let (mut loader, mut root) = (Loader::new(*options, run_command), Draft::root());
    let files = if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] };
    for file in &files {
        loader.with_file(file, &Place::default(), |loader, text| {
            if !loader.is_yaml(file) {
                check_language(text, file)?;
            }
            loader.top_level(text, file, &mut root)
        })?;
    }
    if let Some(inline) = options.inline {
        let text = clean(inline.as_bytes(), UTF_8);
        let mut cursor = Cursor { name: "--inline-config".into(), ..Cursor::new(&text, &files[0]) };
        loader.body(&mut cursor, &mut root, false)?;
    }
    Ok(root.finish())
}

/// Parses a configuration, running no command. `name` is the path that messages show and includes start from.
pub fn parse(text: &str, name: &str) -> Result<Section, Error> {
    let (mut root, mut refuse) = (Draft::root(), |_: &str| Err("commands are not run here".into()));
    let text = clean(text.as_bytes(), UTF_8);
    Loader::new(Options::default(), &mut refuse).top_level(&text, Path::new(name), &mut root)?;
    Ok(root.finish())
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// The configuration files of a folder, in name order. There is at least one.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let refuse = |why: &str| Error::new(Place::default(), format!("cannot read {}: {why}", folder.display()));
    let mut files = included_files("*", &folder.join("*")).map_err(|why| refuse(&why))?;
    files.retain(|file| has_extension(file, &["conf", "yaml", "yml"]) && !file.is_dir());
    if files.is_empty() { Err(refuse("the folder has no .conf, .yaml or .yml file")) } else { Ok(files) }
}

/// A file's text without its BOM, and with `\n` for every line end.
fn clean(bytes: &[u8], encoding: &'static Encoding) -> String {
    encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// How a value was written. `Param` has the same fields.
#[derive(Default)]
pub(super) struct Form {
    pub is_json: bool,
    pub written: Option<String>,
}

/// A section that is still being read. Of a repeated parameter, the last value counts, at the position of the first.
pub(super) struct Draft {
    pub section: Section,
    params: Vec<Option<Param>>,
    positions: HashMap<String, usize>,
}

impl Draft {
    pub fn new(name: &str, arg: &str, place: Place) -> Self {
        Self { section: Section::new(name, arg, place), params: Vec::new(), positions: HashMap::new() }
    }

    fn root() -> Self {
        Self::new(ROOT, "", Place::default())
    }

    /// Whether its keys are names that the user chooses.
    fn has_own_keys(&self) -> bool {
        matches!(self.section.name.as_str(), "record" | "labels" | "initlabels")
    }

    /// Without a value, the parameter is left to its default. A field of `<record>` has none, and is null.
    pub fn set(&mut self, key: String, value: Option<String>, form: Form, place: Place) -> Result<(), Error> {
        check_prefix(&key, &self.section, &place)?;
        let position = *self.positions.entry(key.clone()).or_insert_with(|| {
            self.params.push(None);
            self.params.len() - 1
        });
        if let Some(earlier) = self.params[position].as_ref().filter(|earlier| Some(&earlier.value) != value.as_ref())
            && protections::must_be_single(&self.section.name, &key)
        {
            let message = format!("`{key}` is given twice, so the one at {} would have no effect", earlier.place);
            return Err(Error::new(place, message).with_help("join them, or give each a section of its own"));
        }
        value.iter().for_each(|value| secrets::add_urls(value));
        let is_json = form.is_json || value.is_none();
        let value = value.or_else(|| (self.section.name == "record").then(|| "null".into()));
        self.params[position] =
            value.map(|value| Param { is_json, written: form.written, ..Param::new(key, value, place) });
        Ok(())
    }

    pub fn finish(mut self) -> Section {
        self.section.params = self.params.into_iter().flatten().collect();
        self.section
    }
}

/// The statements of one file, each with its place.
struct Cursor<'a> {
    rest: &'a str,
    line: usize,
    path: &'a Path,
    name: Arc<str>,
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str, path: &'a Path) -> Self {
        Self { rest: text, line: 1, path, name: path.to_string_lossy().into() }
    }

    fn advance_to(&mut self, rest: &'a str) {
        self.line += self.rest[..self.rest.len() - rest.len()].matches('\n').count();
        self.rest = rest;
    }

    fn next(&mut self, v0: bool, has_own_keys: bool) -> Result<Option<(Statement<'a>, Place)>, Error> {
        let line = loop {
            self.advance_to(skip_spacing(self.rest));
            let Some(line) = self.rest.lines().next() else { return Ok(None) };
            match line.trim_start_matches(is_blank) {
                visible if visible.is_empty() || visible.starts_with('#') => self.advance_to(&self.rest[line.len()..]),
                _ => break line,
            }
        };
        let place = Place::new(self.name.clone(), self.line, line);
        if let Some(blank) = odd_blank(&line[..line.len() - line.trim_start_matches(is_blank).len()]) {
            place.conceal();
            return Err(Error::new(place, format!("this line is indented with {blank}")).with_help("use plain spaces"));
        }
        let parsed = if v0 { v0::statement(self.rest) } else { syntax::statement(self.rest, has_own_keys) };
        // Nothing says which part of such a line is secret.
        let (rest, statement) = parsed.inspect_err(|_| place.conceal()).map_err(|mistake| mistake.at(&place))?;
        if matches!(statement, Statement::Param { .. }) {
            check_key(line, has_own_keys, &place)?;
        }
        self.advance_to(rest);
        // Decoding has left its mark wherever bytes were not UTF-8. In a comment that does no harm.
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

pub(super) struct Loader<'a> {
    options: Options<'a>,
    run_command: &'a mut RunCommand<'a>,
    /// Finds the files that an include names.
    find: fn(&str, &Path) -> Result<Vec<PathBuf>, String>,
    /// The real paths of the files being read, outermost first.
    reading: Vec<PathBuf>,
    files: usize,
    items: usize,
    pub nesting: usize,
    /// What `worker_id` gives here.
    pub worker: usize,
    /// The bytes that files, embedded Ruby and YAML's aliases may still add.
    pub room: u64,
}

impl<'a> Loader<'a> {
    fn new(options: Options<'a>, run_command: &'a mut RunCommand<'a>) -> Self {
        Self {
            options,
            run_command,
            find: included_files,
            reading: Vec::new(),
            files: 0,
            items: 0,
            nesting: 0,
            worker: 0,
            room: MAX_BYTES.0,
        }
    }

    pub fn find(&self, target: &str, including_file: &Path, place: &Place) -> Result<Vec<PathBuf>, Error> {
        (self.find)(target, including_file).map_err(|why| Error::new(place, why))
    }

    pub fn count_item(&mut self) -> Result<(), String> {
        self.items += 1;
        if self.items > MAX_ITEMS {
            return Err(format!("a configuration may hold {MAX_ITEMS} statements or YAML nodes at most"));
        }
        Ok(())
    }

    pub fn expand(&mut self, template: &Template, place: &Place) -> Result<Option<String>, Error> {
        template.expand(self.worker, self.run_command, &mut self.room).map_err(|mistake| mistake.at(place))
    }

    /// Makes the first worker of a `<worker>` the current one. Returns the one to restore after the section.
    pub fn enter(&mut self, section: &Section) -> usize {
        let first = section.arg.split('-').next().filter(|_| section.name == "worker");
        let worker = first.and_then(|first| first.trim().parse().ok()).unwrap_or(self.worker);
        std::mem::replace(&mut self.worker, worker)
    }

    /// Hands a file's text to `read`. `from` is the line that includes it.
    pub fn with_file<T>(
        &mut self,
        path: &Path,
        from: &Place,
        read: impl FnOnce(&mut Self, &str) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let refuse = |why: &dyn std::fmt::Display| Error::new(from, format!("cannot read {}: {why}", path.display()));
        // A pipe can be read, but has no real path.
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.reading.contains(&real_path) {
            return Err(refuse(&"it includes itself"));
        }
        if self.reading.len() > MAX_INCLUDE_DEPTH {
            return Err(refuse(&format_args!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let mut bytes = Vec::new();
        crate::disk::open_stream(path)
            .and_then(|file| file.take(self.room + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error))?;
        self.files += 1;
        if self.files > MAX_FILES || bytes.len() as u64 > self.room {
            return Err(refuse(&format_args!("a configuration may hold {MAX_FILES} files and {MAX_BYTES} at most")));
        }
        self.room -= bytes.len() as u64;
        let encoding = self.options.encoding.filter(|_| self.reading.is_empty()).unwrap_or(UTF_8);
        self.reading.push(real_path);
        let result = read(self, &clean(&bytes, encoding));
        self.reading.pop();
        result
    }

    fn is_yaml(&self, path: &Path) -> bool {
        self.options.yaml || has_extension(path, &["yaml", "yml"])
    }

    fn top_level(&mut self, text: &str, path: &Path, root: &mut Draft) -> Result<(), Error> {
        if self.is_yaml(path) {
            yaml::read(self, text, path, root)
        } else {
            self.body(&mut Cursor::new(text, path), root, false)
        }
    }

    /// Adds statements to `draft`: up to its end tag if this file `opened` it, or else up to the end of the file.
    fn body(&mut self, cursor: &mut Cursor, draft: &mut Draft, opened: bool) -> Result<(), Error> {
        while let Some((statement, place)) = cursor.next(self.options.v0, draft.has_own_keys())? {
            self.count_item().map_err(|why| Error::new(&place, why))?;
            let section = &draft.section;
            match statement {
                Statement::Open { .. } if self.nesting == MAX_NESTING => {
                    return Err(Error::new(place, format!("sections nest more than {MAX_NESTING} deep")));
                }
                Statement::Open { name, arg } => {
                    let mut child = Draft::new(name, &self.expand(&arg, &place)?.unwrap_or_default(), place);
                    child.section.written_arg = arg.written();
                    self.nesting += 1;
                    let outer_worker = self.enter(&child.section);
                    self.body(cursor, &mut child, true)?;
                    self.worker = outer_worker;
                    self.nesting -= 1;
                    draft.section.children.push(child.finish());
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
                    let form = Form { is_json: false, written: value.written() };
                    let (key, value) = (self.expand(&key, &place)?.unwrap_or_default(), self.expand(&value, &place));
                    // What looks like Ruby may be a part of a password.
                    let value =
                        value.map_err(|error| match secrets::names_a_secret(&key) && form.written.is_none() {
                            true => Error::new(&place, "the embedded Ruby or JSON in this value fails")
                                .with_help(syntax::QUOTE_IT),
                            false => error,
                        })?;
                    // Inside a section, the old `include` is an ordinary parameter.
                    if key != "@include" && (key != "include" || opened) {
                        draft.set(key, value, form, place)?;
                    } else if let Some(target) = value {
                        self.include(&target, cursor.path, &place, draft)?;
                    }
                }
            }
        }
        // In v0 the end of the file closes every section.
        if opened && !self.options.v0 {
            let section = &draft.section;
            return Err(section
                .error(format!("{section} is never closed"))
                .with_help(format!("add </{}>", section.name)));
        }
        Ok(())
    }

    fn include(&mut self, target: &str, including_file: &Path, place: &Place, draft: &mut Draft) -> Result<(), Error> {
        self.find(target, including_file, place)?.iter().try_for_each(|path| {
            self.with_file(path, place, |loader, text| {
                if draft.section.name == ROOT {
                    check_language(text, path)?;
                }
                loader.body(&mut Cursor::new(text, path), draft, false)
            })
        })
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || is_odd_blank(c)
}

/// A key that holds such a character would be passed over, or would set another field than the one that is meant.
fn check_key(line: &str, has_own_keys: bool, place: &Place) -> Result<(), Error> {
    let key = line.split(|c| c == ' ' || c == '\t' || c == '=' && !has_own_keys).next().unwrap_or_default();
    if has_own_keys && key == line.trim_end() && key.contains('=') && !key.starts_with(['"', '\'']) {
        place.conceal();
        return Err(Error::new(place, "this line sets a field whose name holds `=`").with_help("write `name value`"));
    }
    let Some(character) = lookalike(key).filter(|_| !key.starts_with(['"', '\''])) else { return Ok(()) };
    place.conceal();
    let help = if has_own_keys { "if the field really has that name, put it in quotes" } else { "type the line again" };
    Err(Error::new(place, format!("the key on this line holds {character}")).with_help(help))
}

/// A file in another language, such as TOML, would read as parameters that nothing uses.
fn check_language(text: &str, path: &Path) -> Result<(), Error> {
    let lines = text.lines().map(|line| line.trim_start_matches(is_blank));
    let mut statements = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
    let is_ours = |line: &str| {
        let target = line.trim_start_matches('@').strip_prefix("include").filter(|rest| rest.starts_with([' ', '\t']));
        line.starts_with('<') || target.is_some_and(|target| !target.trim_start().starts_with('='))
    };
    if statements.peek().is_some() && !statements.any(is_ours) { Err(other_language(path)) } else { Ok(()) }
}

pub(super) fn other_language(path: &Path) -> Error {
    let help = "a configuration is in Fluentd's language, with <source> and <match> sections, or in Fluentd's YAML, \
        with a `config` list in a .yaml file; TOML, JSON and the files of other agents are not read";
    Error::new(Place::default(), format!("{} has statements, but no section and no include", path.display()))
        .with_help(help)
}

fn check_prefix(key: &str, section: &Section, place: &Place) -> Result<(), Error> {
    let is_directive = [ROOT, "source", "filter", "match", "system"].contains(&section.name.as_str());
    if is_directive && key.starts_with('@') && !RESERVED_KEYS.contains(&key) {
        let message = format!("unknown parameter `{key}`: the prefix `@` is reserved for {}", RESERVED_KEYS.join(", "));
        return Err(Error::new(place, message).with_suggestion(suggest(key, RESERVED_KEYS)));
    }
    Ok(())
}

/// The files that an include names, in byte order of their paths. As in Fluentd, there may be none.
fn included_files(target: &str, including_file: &Path) -> Result<Vec<PathBuf>, String> {
    let target = target.strip_prefix("file://").unwrap_or(target);
    if target.is_empty() {
        return Err("@include needs a path".into());
    }
    if target.contains("://") {
        return Err("@include reads files only, not URLs".into());
    }
    if target.split_once('{').is_some_and(|(_, rest)| rest.contains('}')) {
        return Err("braces are not expanded in an include; write one include for each path".into());
    }
    let target = target.replace("[^", "[!");
    let folder = glob::Pattern::escape(&including_file.parent().unwrap_or(including_file).to_string_lossy());
    // To Ruby, `**` is a plain `*` unless a slash follows it.
    let parts =
        target.split_inclusive('/').map(|part| if part == "**/" { part.into() } else { part.replace("**", "*") });
    let pattern = Path::new(&folder).join(parts.collect::<String>());
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("invalid pattern: {}", error.msg))?
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Loads the first of these files, or all of `folder` if it is in there.
    fn load_files(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Section, Error> {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().join("conf[1]");
        for (name, text) in files {
            let path = folder.join(name.as_ref());
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let first = folder.join(files[0].0.as_ref());
        let path = if first.starts_with(folder.join("folder")) { first.parent().unwrap() } else { &first };
        load(path, &Options::default(), &mut |command| Ok(format!("ran {command}")))
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "# top\n<a x>\n  k \"1\n2\"\n  empty\n  <b>\n    j é\n  </b>\n</a>";
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            text.into(),
            format!("\u{feff}{text}\n\n").into_bytes(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace(' ', "\t").into_bytes(),
            [b"# \x83\x5c\xff", text.as_bytes()].concat(),
            utf16,
        ] {
            let root = load_files(&[("main", saved)]).unwrap();
            let a = root.child("a").unwrap();
            assert_eq!(a.outline(), "<a x> k=1\n2 empty= <b> j=é </> </>");
            assert!(a.children[0].place.to_string().ends_with("main:6"));
        }
    }

    #[test]
    fn a_value_in_another_encoding_is_refused() {
        let error = load_files(&[("main", b"<a>\nk \x82\xa0")]).unwrap_err();
        assert!(error.one_line().contains("main:2: this line is not valid UTF-8"));
    }

    #[test]
    fn includes_are_spliced_in_by_name_from_the_including_file() {
        let root = load_files(&[
            ("main", "include none/*\n<a>\nk first\n@include d/**.conf # remark\ninclude kept\n</a>"),
            ("d/9.conf", "nine\n@include \"../e/**/g\""),
            ("d/10.conf", "ten\nk second"),
            ("d/.hidden.conf", "hidden"),
            ("e/f/g", "<deep>\n</deep>"),
        ]);
        assert_eq!(root.unwrap().children[0].outline(), "<a> k=second ten= nine= include=kept <deep> </> </>");
    }

    #[test]
    fn a_folder_is_read_in_name_order_and_each_file_by_its_name() {
        let root = load_files(&[
            ("folder/2.yml", "config:\n- !include d/*\n- c: !include m"),
            ("folder/1.conf", "<a>\n</a>"),
            ("folder/1.conf.bak", "<old>\n</old>"),
            ("folder/d/1", "- b: {k: 1}"),
            ("folder/d/2", ""),
            ("folder/d/3", "- b: {k: 3}"),
            ("folder/m", "k: v"),
        ]);
        assert_eq!(root.unwrap().outline(), "<ROOT> <a> </> <b> k=1 </> <b> k=3 </> <c> k=v </> </>");
        assert!(load_files(&[("folder/notes.txt", "")]).unwrap_err().message.contains("has no .conf"));
        assert!(load_files(&[("a.yaml", "config: !include a.yaml")]).unwrap_err().message.contains("itself"));
    }

    #[test]
    fn ruby_runs_in_arguments_values_json_and_includes() {
        let main = r##"<a "x#{1 + 1}">
            k "#{"}" + `date`}."
            list ["#{2 * 2}", {"n": #{5}}]
            gone first
            gone "a#{nil || use_default}"
            @include "#{'pa' + 'rt'}"
        </a>"##;
        let root = load_files(&[("main", main), ("part", "j 1")]).unwrap();
        assert_eq!(root.children[0].outline(), r#"<a x2> k=}ran date. list=["4",{"n":5}] j=1 </>"#);
    }

    #[test]
    fn a_caret_negates_a_class_in_an_include() {
        let root = load_files(&[("main", "@include d/[^a]"), ("d/a", "<a>\n</a>"), ("d/b", "<b>\n</b>")]);
        assert_eq!(root.unwrap().outline(), "<ROOT> <b> </> </>");
    }

    #[test]
    fn a_file_in_another_language_is_refused() {
        let toml = "# an agent\n[sources.app]\ntype = \"file\"\ninclude = [\n  \"/var/log/*\",\n]\n";
        for files in [
            &[("a.toml", toml)][..],
            &[("main", "@include d/*"), ("d/a", toml)],
            &[("a.conf", "[INPUT]\n  Name tail")],
            &[("a.conf", "{\"config\": []}")],
            &[("a.yaml", "sources:\n  app: {type: file}")],
        ] {
            let refusal = load_files(files).unwrap_err().one_line();
            assert!(refusal.contains("Fluentd's language"), "{refusal}");
        }
        assert!(load_files(&[("main", "# nothing yet\n\n")]).is_ok());
    }

    #[test]
    fn worker_id_is_that_of_the_enclosing_worker() {
        let conf = "<worker 2-3>\n<a>\nk \"#{worker_id}\"\n</a>\n</worker>\n<b>\nk \"#{worker_id}\"\n</b>";
        let yaml = "config:\n- worker:\n    config:\n    - a:\n        k: !fluent/s \"#{worker_id}\"\n    $arg: 2-3\n\
            - b:\n    k: !fluent/s \"#{worker_id}\"";
        for (text, name) in [(conf, "c"), (yaml, "c.yaml")] {
            assert_eq!(parse(text, name).unwrap().outline(), "<ROOT> <worker 2-3> <a> k=2 </> </> <b> k=0 </> </>");
        }
    }

    #[test]
    fn runaway_includes_are_refused() {
        let cycle = load_files(&[("a", "@include b"), ("b", "@include ./a")]).unwrap_err();
        assert!(cycle.message.ends_with("it includes itself"), "{cycle}");
        let chain = |length: usize, times: usize| -> Vec<_> {
            (0..length).map(|n| (n.to_string(), format!("@include {}\n", n + 1).repeat(times))).collect()
        };
        assert!(load_files(&chain(MAX_INCLUDE_DEPTH + 1, 1)).is_ok());
        assert!(load_files(&chain(MAX_INCLUDE_DEPTH + 2, 1)).unwrap_err().message.contains("nest more than"));
        assert!(load_files(&chain(20, 2)).unwrap_err().message.contains("10000 files"));
        assert!(load_files(&[("big", vec![b' '; MAX_BYTES.0 as usize + 1])]).unwrap_err().message.contains("16m"));
    }

    #[test]
    fn too_many_statements_or_nodes_are_refused() {
        for (name, text) in [("a.conf", "<a>\n</a>\n"), ("a.yaml", "- 1\n- 2\n")] {
            let mut refuse = |_: &str| Err(String::new());
            let mut loader = Loader { items: MAX_ITEMS - 1, ..Loader::new(Options::default(), &mut refuse) };
            let error = loader.top_level(text, name.as_ref(), &mut Draft::root()).unwrap_err();
            assert!(error.message.contains("500000 statements"), "{error}");
        }
    }

    #[test]
    fn structural_mistakes_point_at_their_line() {
        for (text, expected) in [
            ("<a>\n</a>\n<label @X>\n", "c:3: <label @X> is never closed; add </label>"),
            ("<a>\n\n</b>", "c:3: </b> does not match <a>; <a> at c:1 needs </a> first"),
            ("<a>\n\u{3000}</a>", "c:2: this line is indented with a full-width space (U+3000)"),
            ("\nk \"#{ENV.fetch('NEVER_SET')}\"", "c:2: in embedded Ruby"),
            ("k [%d/%b]", "c:1: a value that starts with `[` or `{` must be JSON"),
            (&format!("k {}{}", "[".repeat(100_000), "]".repeat(100_000)), "recursion limit"),
            ("</a>", "c:1: </a> closes nothing"),
            ("<source>\n@lable x", "did you mean `@label`?"),
            ("@include d/{a,b}.conf", "c:1: braces are not expanded"),
            ("@include http://127.0.0.1/a.conf", "c:1: @include reads files only"),
            (&"<a>\n".repeat(10_000), "c:65: sections nest more than 64 deep"),
        ] {
            let said = parse(text, "c").unwrap_err().one_line();
            assert!(said.contains(expected), "{said}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_quoted_value_reads_the_same_in_both_formats(value in r#"[ -~é\n\t]{0,24}"#) {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('#', r"\#");
            let conf = parse(&format!("<system>\nk \"{escaped}\"\n</system>"), "c").unwrap();
            let yaml = parse(&serde_json::json!({ "system": { "k": value } }).to_string(), "c.yaml").unwrap();
            prop_assert_eq!([conf.children[0].get("k"), yaml.children[0].get("k")], [Some(value.as_str()); 2]);
        }

        #[test]
        fn any_text_is_parsed_or_refused_with_a_place(text in r#"(<a>\n|</a>\n|k |[<>/"'#{}\[\]\\ \t\r\n\x0cé1,:*]){0,16}"#) {
            if let Err(error) = parse(&text, "c") {
                prop_assert!(!error.message.is_empty() && error.render().contains("c:"), "{error:?}");
            }
        }
    }
}
