//! Builds the tree of sections from a file and the files that it includes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use super::syntax::{Statement, skip_spacing, statement};
use super::{Error, Param, Place, Section, Size, suggest, v0};

const MAX_NESTING: usize = 64;
const MAX_INCLUDE_DEPTH: usize = 32;
/// These two count over a whole configuration, since a few files that include each other twice grow without bound.
const MAX_FILES: usize = 10_000;
const MAX_BYTES: Size = Size::mib(16);

const RESERVED_KEYS: [&str; 5] = ["@type", "@id", "@label", "@log_level", "@include"];
const ROOT: &str = "ROOT";

/// Is given a command in backticks, and answers with what it prints.
pub type RunCommand<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

/// How to read a configuration.
#[derive(Default)]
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

/// Reads a configuration file into its root section.
pub fn load(path: impl AsRef<Path>) -> Result<Section, Error> {
    load_with(path.as_ref(), &Options::default(), &mut |_| Err("commands are not run here".into()))
}

/// Reads a configuration file, or a folder of them, into its root section.
pub fn load_with(path: &Path, options: &Options, _run_command: &mut RunCommand) -> Result<Section, Error> {
    let mut root = Section::new(ROOT, "", Place::default());
    let mut loader = Loader { v0: options.v0, encoding: options.encoding, ..Loader::default() };
    let files = if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] };
    for file in &files {
        loader.file(file, &Place::default(), &mut root)?;
    }
    if let Some(inline) = options.inline {
        let text = clean(inline.as_bytes(), UTF_8);
        let mut cursor = Cursor { name: "--inline-config".into(), ..Cursor::new(&text, &files[0]) };
        loader.body(&mut cursor, &mut root, false)?;
    }
    Ok(finished(root))
}

/// Parses a configuration into its root section. `name` is the path that messages show and includes start from.
pub fn parse(text: &str, name: &str) -> Result<Section, Error> {
    let mut root = Section::new(ROOT, "", Place::default());
    Loader::default().body(&mut Cursor::new(&clean(text.as_bytes(), UTF_8), Path::new(name)), &mut root, false)?;
    Ok(finished(root))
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

/// Of a repeated parameter, the last value counts, at the position of the first.
fn finished(mut section: Section) -> Section {
    let mut positions = HashMap::new();
    for param in std::mem::take(&mut section.params) {
        match positions.entry(param.key.clone()) {
            Entry::Occupied(first) => section.params[*first.get()] = param,
            Entry::Vacant(position) => {
                position.insert(section.params.len());
                section.params.push(param);
            }
        }
    }
    section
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

    fn next(&mut self, v0: bool) -> Result<Option<(Statement<'a>, Place)>, Error> {
        self.advance_to(skip_spacing(self.rest));
        let Some(line) = self.rest.lines().next() else { return Ok(None) };
        let place = Place::new(self.name.clone(), self.line, line);
        let (rest, statement) = if v0 { v0::statement(self.rest) } else { statement(self.rest) }
            .map_err(|mistake| Error { help: mistake.help.map(String::from), ..Error::new(&place, mistake.message) })?;
        self.advance_to(rest);
        // Decoding has left its mark wherever bytes were not UTF-8. In a comment that does no harm.
        let garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        match &statement {
            Statement::Open { arg: text, .. }
            | Statement::Param { value: text, .. }
            | Statement::Param { key: text, .. }
                if garbled(text) =>
            {
                Err(Error::new(place, "this line is not valid UTF-8").with_help("save the file as UTF-8"))
            }
            _ => Ok(Some((statement, place))),
        }
    }
}

#[derive(Default)]
struct Loader {
    v0: bool,
    encoding: Option<&'static Encoding>,
    /// The real paths of the files being read, outermost first.
    reading: Vec<PathBuf>,
    nesting: usize,
    files: usize,
    bytes: u64,
}

impl Loader {
    /// Adds the statements of a file to `section`. `from` is the line that includes it.
    fn file(&mut self, path: &Path, from: &Place, section: &mut Section) -> Result<(), Error> {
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
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES.0 - self.bytes + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error))?;
        self.files += 1;
        self.bytes += bytes.len() as u64;
        if self.files > MAX_FILES || self.bytes > MAX_BYTES.0 {
            return Err(refuse(&format_args!("a configuration may hold {MAX_FILES} files and {MAX_BYTES} at most")));
        }
        let encoding = self.encoding.filter(|_| self.reading.is_empty()).unwrap_or(UTF_8);
        self.reading.push(real_path);
        self.body(&mut Cursor::new(&clean(&bytes, encoding), path), section, false)?;
        self.reading.pop();
        Ok(())
    }

    /// Adds statements to `section`: up to its end tag if this file `opened` it, or else up to the end of the file.
    fn body(&mut self, cursor: &mut Cursor, section: &mut Section, opened: bool) -> Result<(), Error> {
        while let Some((statement, place)) = cursor.next(self.v0)? {
            match statement {
                Statement::Open { .. } if self.nesting == MAX_NESTING => {
                    return Err(Error::new(place, format!("sections nest more than {MAX_NESTING} deep")));
                }
                Statement::Open { name, arg } => {
                    let mut child = Section::new(name, arg, place);
                    self.nesting += 1;
                    self.body(cursor, &mut child, true)?;
                    self.nesting -= 1;
                    section.children.push(finished(child));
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
                // Inside a section, the old `include` is an ordinary parameter.
                Statement::Param { key, value } if key == "@include" || (key == "include" && !opened) => {
                    for path in included_files(&value, cursor.path).map_err(|why| Error::new(&place, why))? {
                        self.file(&path, &place, section)?;
                    }
                }
                Statement::Param { key, value } => {
                    check_prefix(&key, section, &place)?;
                    section.params.push(Param::new(key, value, place));
                }
            }
        }
        if opened {
            return Err(section
                .error(format!("{section} is never closed"))
                .with_help(format!("add </{}>", section.name)));
        }
        Ok(())
    }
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
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Loads the first of these files.
    fn load_files(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Section, Error> {
        let folder = tempfile::Builder::new().prefix("conf[1]").tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name.as_ref());
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        load(folder.path().join(files[0].0.as_ref()))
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
        let error = load_files(&[("main", b"\nk \x82\xa0")]).unwrap_err();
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
    fn structural_mistakes_point_at_their_line() {
        for (text, expected) in [
            ("<a>\n</a>\n<label @X>\n", "c:3: <label @X> is never closed; add </label>"),
            ("<a>\n\n</b>", "c:3: </b> does not match <a>; <a> at c:1 needs </a> first"),
            ("</a>", "c:1: </a> closes nothing"),
            ("<source>\n@lable x", "did you mean `@label`?"),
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
        fn any_text_is_parsed_or_refused_with_a_place(text in r#"(<a>\n|</a>\n|k |[<>/"'#{}\[\]\\ \t\r\n\x0cé1,:*]){0,16}"#) {
            if let Err(error) = parse(&text, "c") {
                prop_assert!(!error.message.is_empty() && error.render().contains("c:"), "{error:?}");
            }
        }
    }
}
