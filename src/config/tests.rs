//! Tests of typed parameters, from configuration text to struct, error or warning.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::*;

#[derive(Debug, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Flush {
    Lazy,
    AtOnce,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Server {
    #[serde(rename = "@arg")]
    role: Option<String>,
    port: u16,
    login: Option<Secret<u32>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Params {
    #[serde(alias = "old_name")]
    pos_file: String,
    flush: Option<Flush>,
    limit: Size,
    server: Vec<Server>,
    primary: Option<Server>,
    record: Pairs<String>,
}

fn section(body: &str) -> Section {
    parse(&format!("<match a>\n{body}\n</match>"), "t.conf").unwrap().children.remove(0)
}

fn value<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
    section(&format!("k {text}")).untracked().value("k").ok().flatten()
}

#[test]
fn text_is_coerced_to_the_type_of_its_field() {
    assert_eq!(["", "yes", "True", "# remark"].map(value), [Some(true); 4]);
    assert_eq!(["no", "\"false\"", "maybe"].map(value), [Some(false), Some(false), None]);
    assert_eq!(["1_000", "-3", "2.9", "010", "ten"].map(value), [Some(1000), Some(-3), Some(2), Some(10), None]);
    assert_eq!(["0.5", "2", "nan"].map(value), [Some(0.5), Some(2.0), None]);
    assert_eq!(["LAZY", ":at_once", "soon"].map(value), [Some(Flush::Lazy), Some(Flush::AtOnce), None]);
    assert_eq!(["1, 2,", "[1, \"2\"]", ""].map(value), [Some(vec![1, 2]), Some(vec![1, 2]), Some(vec![])]);
    let pairs = Pairs(vec![("z".to_owned(), "a:b".to_owned()), ("a".into(), "1".into())]);
    assert_eq!(["z:a:b, a:1", r#"{"z": "a:b", "a": 1}"#].map(value), [Some(pairs.clone()), Some(pairs)]);
}

#[test]
fn sizes_times_and_modes_read_back_what_they_write() {
    for (text, bytes) in [("512", 512), ("1K", 1024), ("8MB", 8 << 20), ("1.5g", 3 << 29), ("2 TiB", 2 << 40)] {
        assert_eq!([text, &Size(bytes).to_string()].map(value), [Some(Size(bytes)); 2]);
    }
    for (text, millis) in [("0.5", 500), ("5sec", 5000), ("1.5m", 90_000), ("2h", 7_200_000), ("1d", 86_400_000)] {
        let seconds = Seconds(std::time::Duration::from_millis(millis));
        assert_eq!([text, &seconds.to_string()].map(value), [Some(seconds); 2]);
    }
    assert_eq!(["640", &Mode(0o640).to_string(), "0698"].map(value), [Some(Mode(0o640)), Some(Mode(0o640)), None]);
    assert_eq!(["-1", "k", "99999999999t"].map(value::<Size>), [None, None, Some(Size(1 << 60))]);
    assert_eq!(["-1", "soon"].map(value::<Seconds>), [None; 2]);
}

#[test]
fn text_after_a_number_is_ignored_with_a_warning() {
    let usage = Usage::default();
    let section = section("a 10times\nb 5m# remark\nc 2k;\nd 1.5x\ne 8MB");
    assert_eq!(section.tracked(&usage).value("a").unwrap(), Some(10));
    assert_eq!(section.tracked(&usage).value("b").unwrap(), Some(Seconds::new(300)));
    assert_eq!(section.tracked(&usage).value("c").unwrap(), Some(Size::kib(2)));
    assert_eq!(section.tracked(&usage).value("d").unwrap(), Some(1.5));
    assert_eq!(section.tracked(&usage).value("e").unwrap(), Some(Size::mib(8)));
    let warnings = usage.warnings();
    assert_eq!(warnings.len(), 4);
    assert_eq!(warnings[0].one_line(), "t.conf:2: the text after the number in `a` is ignored");
}

#[test]
fn fields_read_aliases_sections_and_arguments() {
    let usage = Usage::default();
    let section = section(
        "old_name p\n<server main>\nport 1\nlogin 7\n</server>\n<server>\nport 2\n</server>\n<record>\nb 1\na 2\n</record>",
    );
    let params: Params = section.tracked(&usage).parse().unwrap();
    assert_eq!(params.pos_file, "p");
    let servers: Vec<_> = params.server.iter().map(|server| (server.role.as_deref(), server.port)).collect();
    assert_eq!(servers, [(Some("main"), 1), (None, 2)]);
    assert_eq!(params.server[0].login.as_ref().map(Secret::expose), Some(&7));
    assert_eq!(format!("{:?}", params.server[0].login), "Some(******)");
    assert_eq!(params.record.0, [("b".into(), "1".into()), ("a".into(), "2".into())]);
    assert!(params.primary.is_none() && params.flush.is_none() && usage.unused(&section).is_empty());
}

#[test]
fn nil_leaves_a_number_or_a_boolean_unset_and_is_otherwise_text() {
    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Limits {
        count: u32,
        size: Option<Size>,
        wait: Option<Seconds>,
        is_on: Option<bool>,
        name: String,
        inner: Vec<Limits>,
    }
    let usage = Usage::default();
    let written = section("count nil\nsize nil\nis_on nil\nname nil\n<inner>\nwait nil\ncount 2\n</inner>");
    let inner = vec![Limits { count: 2, ..Limits::default() }];
    assert_eq!(
        written.tracked(&usage).parse::<Limits>().unwrap(),
        Limits { name: "nil".into(), inner, ..Limits::default() }
    );
    assert!(usage.unused(&written).is_empty());
    assert_eq!(written.untracked().value::<u32>("count").unwrap(), None);
    let required = section("<server>\nport nil\n</server>").untracked().parse::<Params>().unwrap_err();
    assert_eq!(required.one_line(), "t.conf:2: `port` is required in <server>");
}

#[test]
fn errors_point_at_their_line() {
    for (body, expected) in [
        (
            "\nflush lasy",
            "t.conf:3: invalid `flush`: expected one of lazy, at_once, but got `lasy`; did you mean `lazy`?",
        ),
        ("<server>\nport 70000\n</server>", "t.conf:3: invalid `port`: invalid value: integer `70000`, expected u16"),
        ("<server>\nprot 1\n</server>", "t.conf:2: `port` is required in <server>; is `prot` a misspelling of `port`?"),
        ("<primary>\n</primary>\n<primary>\n</primary>", "t.conf:4: <primary> may appear only once here"),
        ("<limit>\n</limit>", "t.conf:2: <limit>: expected a parameter, not a section"),
    ] {
        assert_eq!(section(body).untracked().parse::<Params>().unwrap_err().one_line(), expected);
    }
}

#[test]
fn a_rendered_error_shows_the_whole_line_and_no_secret() {
    let long = "word ".repeat(60) + "end";
    let shown =
        section(&format!("limit {long}")).untracked().parse::<Params>().unwrap_err().with_help("try this").render();
    assert!(
        ["t.conf:2", &format!("limit {long}"), &format!("`{long}`"), "try this"]
            .iter()
            .all(|part| shown.contains(part))
    );

    let wrong_type = section("<server>\nport 1\nlogin hunter2\n</server>").untracked().parse::<Params>().unwrap_err();
    let misspelt = Usage::default().unused(&section("shraed_kye hunter2")).remove(0);
    let unclosed = parse("password \"hunter2", "t.conf").unwrap_err();
    for error in [wrong_type, misspelt, unclosed] {
        assert!(error.render().contains("******") && !format!("{} {error:?}", error.render()).contains("hunter2"));
    }
}

#[test]
fn what_nobody_read_is_reported_with_a_hint() {
    let usage = Usage::default();
    let section = section("pos_flie p\nother 1\n<server>\nport 1\ncolour blue\n</server>\n<recrod>\na 1\n</recrod>");
    section.clone().tracked(&usage).parse::<Params>().unwrap();
    section.tracked(&usage).get("other");
    assert_eq!(
        usage.unused(&section).iter().map(Error::one_line).collect::<Vec<_>>(),
        [
            "t.conf:2: parameter `pos_flie` in <match a> is not used; did you mean `pos_file`?",
            "t.conf:6: parameter `colour` in <server> is not used",
            "t.conf:8: section <recrod> is not used in <match a>; did you mean `record`?",
        ]
    );
}

#[test]
fn an_odd_blank_or_a_misspelt_section_is_named_as_the_cause() {
    let usage = Usage::default();
    let indented = parse("<a>\n\u{3000}\n\u{a0}# remark\n\u{3000}port 1\n</a>", "t.conf").unwrap_err();
    assert_eq!(
        indented.one_line(),
        "t.conf:4: this line is indented with a full-width space (U+3000); use plain spaces"
    );

    let misspelt = section("<sever>\n</sever>");
    misspelt.tracked(&usage).parse::<Params>().unwrap();
    assert_eq!(
        misspelt.tracked(&usage).error("no server").help.unwrap(),
        "is <sever> at t.conf:2 a misspelling of <server>?"
    );
}

#[test]
fn a_schema_shows_defaults_in_configuration_syntax() {
    let schema = schemars::schema_for!(Params).to_value();
    assert_eq!(schema["properties"]["limit"], json!({ "type": "string", "format": "size", "default": "0" }));
}
