//! Builds the tree of sections from a file and the files that it includes.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;

use super::loader::{Loader, Options, clean, included_files};
use super::section::IncludeFolder;
use super::section_builder::SectionBuilder;
use super::statements::{Cursor, check_language};
use super::template::RunCommand;
use super::{Error, Place, Section, yaml};

/// Reads a configuration file, or a folder of them, into its root section.
pub fn load(path: &Path, options: &Options, run_command: &mut RunCommand) -> Result<Section, Error> {
    let mut loader = Loader::new(*options, run_command);
    let mut root = SectionBuilder::root();
    let files = if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] };
    for file in &files {
        read_file(&mut loader, file, &mut root)?;
    }
    if let Some(inline) = options.inline {
        let text = clean(inline.as_bytes(), UTF_8);
        let mut cursor = Cursor::new(&text, &files[0]).named("--inline-config");
        loader.body(&mut cursor, &mut root, false)?;
    }
    let mut root = root.finish();
    add_include_folder(&mut loader, path, &mut root)?;
    Ok(Section { snippets: loader.snippets, ..root })
}

fn read_file(loader: &mut Loader, file: &Path, root: &mut SectionBuilder) -> Result<(), Error> {
    loader.with_file(file, &Place::default(), |loader, text| {
        if !is_yaml(&loader.options, file) {
            check_language(text, file)?;
        }
        top_level(loader, text, file, root)
    })
}

/// Appends the sections of the files in `config_include_dir`.
fn add_include_folder(loader: &mut Loader, config: &Path, root: &mut Section) -> Result<(), Error> {
    let mut folder = IncludeFolder::default();
    let files = folder.find(root, config, loader.options.include_folder, |file| loader.has_read(file))?;
    loader.options.yaml = false;
    let mut parts = Vec::new();
    for file in files {
        if !loader.has_read(&file) {
            let mut part = SectionBuilder::root();
            parts.push((read_file(loader, &file, &mut part).map(|()| part.finish()), file));
            // A file that failed may have left these inside a section.
            loader.nesting = 0;
            loader.worker = 0;
        }
    }
    // A file that a later one includes belongs there, and need not be valid by itself.
    for (part, file) in parts.into_iter().filter(|(_, file)| !loader.has_included(file)) {
        let Section { params, mut children, .. } = part?;
        for system in children.extract_if(.., |child| child.name == "system") {
            let warning = system.error("a <system> in `config_include_dir` has no effect, as in Fluentd");
            folder.warnings.push(warning.with_help("move it to the main file"));
        }
        root.params.extend(Vec::from_iter(params.into_iter().filter(|param| !root.has(&param.key))));
        root.children.append(&mut children);
        folder.files.push(file);
    }
    root.include_folder = folder;
    Ok(())
}

/// Parses a configuration, running no command. `name` is the path that messages show and includes start from.
pub fn parse(text: &str, name: &str) -> Result<Section, Error> {
    let mut root = SectionBuilder::root();
    let mut refuse = |_: &str| Err("commands are not run here".into());
    let text = clean(text.as_bytes(), UTF_8);
    top_level(&mut Loader::new(Options::default(), &mut refuse), &text, Path::new(name), &mut root)?;
    Ok(root.finish())
}

fn top_level(loader: &mut Loader, text: &str, path: &Path, root: &mut SectionBuilder) -> Result<(), Error> {
    if is_yaml(&loader.options, path) {
        yaml::read(loader, text, path, root)
    } else {
        loader.body(&mut Cursor::new(text, path), root, false)
    }
}

fn is_yaml(options: &Options, path: &Path) -> bool {
    options.yaml || has_extension(path, &["yaml", "yml"])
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

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::loader::{MAX_BYTES, MAX_INCLUDE_DEPTH, MAX_ITEMS};

    /// Loads the first of these files, or all of `folder` if the file is in that folder.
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
            let a = root.untracked().child("a").unwrap();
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
            let mut loader = Loader::new(Options::default(), &mut refuse);
            loader.items = MAX_ITEMS - 1;
            let error = top_level(&mut loader, text, name.as_ref(), &mut SectionBuilder::root()).unwrap_err();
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
            prop_assert_eq!([conf.children[0].untracked().get("k"), yaml.children[0].untracked().get("k")], [Some(value.as_str()); 2]);
        }

        #[test]
        fn any_text_is_parsed_or_refused_with_a_place(text in r#"(<a>\n|</a>\n|k |[<>/"'#{}\[\]\\ \t\r\n\x0cé1,:*]){0,16}"#) {
            if let Err(error) = parse(&text, "c") {
                prop_assert!(!error.message.is_empty() && error.render().contains("c:"), "{error:?}");
            }
        }
    }
}
