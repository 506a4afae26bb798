//! Reading lookup files.

use super::*;
use crate::plugin::Setup;
use crate::runtime::lua::{Script, ScriptKind, ScriptOptions};

/// The value of an expression in a section that lists the file `a.txt` with this content.
fn read(content: &[u8], expression: &str) -> Result<Json, String> {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("a.txt"), content).unwrap();
    let mut filter = filter_with(&rig, &format!("return {{ value = {expression} }}"), "lookup_files {DIR}/a.txt");
    outcome(&mut filter, json!({})).map(|mut record| record["value"].take())
}

#[test]
fn a_file_is_read_as_text_as_lines_or_as_rows() {
    assert_eq!(read(b"\xef\xbb\xbfa\r\n", "lookup_file.text('a.txt')"), Ok(json!("a\r\n")));
    assert_eq!(read(b"a\r\n\nb", "lookup_file.lines('a.txt')"), Ok(json!(["a", "", "b"])));
    assert_eq!(read(b"\xff\xfe\xe9\0\r\0\n\0", "lookup_file.lines('a.txt')"), Ok(json!(["é"])));
    let rows =
        read(b"a;\"b\"\"\n;\";\r\n\r\n\"\";5\" disk", "lookup_file.csv('a.txt', { separator = ';', header = false })");
    assert_eq!(rows, Ok(json!([["a", "b\"\n;", ""], ["", "5\" disk"]])));
    assert_eq!(read(b"a,b\n1,2,\n", "lookup_file.csv('a.txt')"), Ok(json!([{"a": "1", "b": "2"}])));
    for (content, reason) in
        [("a\n1\n\"2\n", "line 3 of a.txt has a quote"), ("\"a\"b", "line 1"), ("a\n1,2", "line 2 of a.txt has more")]
    {
        assert!(read(content.as_bytes(), "lookup_file.csv('a.txt')").unwrap_err().contains(reason), "{content}");
    }
}

#[test]
fn only_listed_files_are_read() {
    for name in ["s.lua", "../a.txt", "/a.txt", ".txt", ""] {
        assert!(
            read(b"", &format!("lookup_file.text('{name}')")).unwrap_err().contains("is not in the section's"),
            "{name}"
        );
    }
}

#[test]
fn a_file_that_is_missing_or_too_large_is_named_at_load() {
    let rig = Rig::new();
    ["a", "b"].iter().for_each(|name| std::fs::write(rig.dir().join(name), vec![b'x'; 200_000]).unwrap());
    for (files, reason) in
        [("{DIR}/gone.csv", "/gone.csv: No such file"), ("{DIR}/a,{DIR}/b", "/b: the lookup files are larger")]
    {
        let built =
            build::<Box<dyn Filter>>(&rig, "function filter() end", &format!("memory_limit 1m\nlookup_files {files}"));
        let message = built.err().unwrap().message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_changed_file_is_read_once_it_is_complete_and_a_missing_one_keeps_its_content() {
    let rig = Rig::new();
    let path = rig.dir().join("a.txt");
    let script = rig.dir().join("s.lua");
    std::fs::write(&script, "local text = lookup_file.text('a.txt') function format() return text end").unwrap();
    std::fs::write(&path, "old").unwrap();
    let root = config::parse(&format!("lookup_files {}", path.display()), "test.conf").unwrap();
    let options = ScriptOptions { kind: ScriptKind::Formatter, path: Some(script), http: None };
    let script = Script::new(&Setup::new(root.untracked(), &rig), options).unwrap();
    let input = entries(&[json!({})]);
    let after_check = || {
        let mut out = Vec::new();
        script.look_for_edit();
        script.locked(|held| held.interpreter().format(TAG, input.iter().next().unwrap(), 0, &mut out)).unwrap();
        String::from_utf8(out).unwrap()
    };
    std::fs::write(&path, "ne").unwrap();
    assert_eq!(after_check(), "old");
    std::fs::write(&path, "newer").unwrap();
    assert_eq!([after_check(), after_check()], ["old", "newer"]);
    std::fs::remove_file(&path).unwrap();
    assert_eq!([after_check(), after_check()], ["newer", "newer"]);
    std::fs::write(&path, "back").unwrap();
    assert_eq!([after_check(), after_check()], ["newer", "back"]);
}
