//! The calls that a script gets.

use super::*;
use crate::plugin::{ParseError, Parsed, Parser, WriteError};
use crate::testing::web::{OK, WebServer};
use crate::testing::{NOW, chunk};

#[test]
fn json_regexes_and_times() {
    let text = r#"{"b":[],"a":{},"n":null,"id":18446744073709551615}"#;
    assert_eq!(values(&format!("json.encode(json.decode('{text}')), (json.decode('{{'))")), json!([text]));
    assert_eq!(
        values(
            r"regex('/^A/i'):test('ab'), regex([[(?<k>\w+)=(?<v>\d+)?]]):match('a=x'), regex('(a)(b)'):match('ab')[2],
              regex('x*'):gsub('éx', '-'), regex('[0-9]'):gsub('a1b2', function(m) return m[0] == '2' and 'two' end)"
        ),
        json!([true, {"k": "a"}, "b", "-é--", "a1btwo"])
    );
    assert_eq!(
        values(
            "format_time(time, '%H:%M %N', '+09:00'), parse_time('02/Jan/1970', '%d/%b/%Y', 'UTC'), format_time(0, nil, 'UTC'),
             format_time(parse_time('2026-01-01T00:00:00.000000001Z'), '%N'), to_s({a = {1e15}}), to_s(nil), parse_time('x')"
        ),
        json!(["00:06 123456789", 86400, "1970-01-01T00:00:00+00:00", "000000001", r#"{"a"=>[1.0e+15]}"#, "", null, "invalid time: x"])
    );
}

const DECLARING: &str = r#"
    params = { text = "a", count = 1, ratio = 0.5, on = false, list = {}, codes = { 200 }, map = { a = "b" },
      wait = { type = "time", default = "1m" }, size = { type = "size" }, mode = { default = "x", choices = { "x", "y_z" } },
      key = { type = "integer", secret = true }, name = { required = true } }
    local early = params
    function filter() return early end"#;

#[test]
fn parameters_take_the_type_of_their_declaration_from_the_next_line_on() {
    let given = "name n\ntext 5\ncount 7\nratio 2\non yes\nlist p, q\ncodes 1,2\nmap k:v\nsize 1k\nmode YZ";
    assert_eq!(
        outcome(&mut build(&Rig::new(), DECLARING, given).unwrap(), json!({})).unwrap(),
        json!({"name": "n", "text": "5", "count": 7, "ratio": 2.0, "on": true, "list": ["p", "q"], "codes": [1, 2],
               "map": {"k": "v"}, "wait": 60, "size": 1024, "mode": "y_z"})
    );
    for (given, cause) in [("", "`name` is required"), ("count x", "expected an integer"), ("mode w", "one of x, y_z")]
    {
        assert!(refusal(DECLARING, given).contains(cause), "{given}");
    }
    assert!(!refusal(DECLARING, "key hunter2").contains("hunter2"));
    assert!(refusal("\nparams = { a = { type = 'text' } }", "").contains("s.lua:2: invalid declaration of `a`"));
}

#[test]
fn a_script_loads_however_it_was_saved_or_says_why_not() {
    let rig = Rig::new();
    std::fs::create_dir(rig.folder.path().join("lib")).unwrap();
    std::fs::write(rig.folder.path().join("lib/two.lua"), "\u{feff}return { n = 2 }\r\n").unwrap();
    let script = "\u{feff}#!/usr/bin/lua\r\nfunction filter()\r\n\treturn require 'lib.two'\r\nend\r\n";
    assert_eq!(outcome(&mut build(&rig, script, "").unwrap(), json!({})), Ok(json!({"n": 2})));
    for (script, cause) in [
        (&b"\xff\xfef\0"[..], "UTF-16"),
        (b"local function filter() end", "no global function `filter`"),
        (b"\n\nfunction filter(", "s.lua:3:"),
        (b"while true do end", "`instruction_limit`"),
        (b"require 'absent'", "s.lua:1: no plugin folder has absent.lua"),
        (b"emit('a', 0, {})", "can emit events"),
    ] {
        assert!(refusal(script, "").contains(cause), "{}", refusal(script, ""));
    }
}

#[test]
fn a_line_on_which_a_parser_fails_is_kept() {
    let rig = Rig::new();
    let script = "function parse(text) if text ~= 'other' then emit('own', 1, {n = text + 1}) end end";
    let (mut parser, mut out) = (build::<Box<dyn Parser>>(&rig, script, "").unwrap(), Parsed::new(TAG.into(), NOW));
    let results = ["1", "other", "x"].map(|line| parser.parse(line.into(), &mut out));
    assert!(matches!(results, [Ok(()), Err(ParseError::NoMatch), Err(ParseError::Invalid(_))]));
    assert_eq!(records(out.entries_under("own")), [json!({"n": 2})]);
    assert_eq!(rig.rejects.records(), [json!({"message": "x"})]);
}

#[tokio::test]
async fn an_output_reaches_only_its_hosts_and_its_failures_are_retried_or_final() {
    let answers =
        ["HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n", "HTTP/1.1 400 No\r\nContent-Length: 3\r\n\r\nbad", OK];
    let (rig, server, unlisted) = (Rig::new(), WebServer::start(&answers).await, WebServer::start(&[]).await);
    std::fs::write(rig.folder.path().join("s.lua"), include_str!("../../../../plugin-examples/out_webhook.lua"))
        .unwrap();
    let allowed = format!("@type lua\npath {{DIR}}/s.lua\nallowed_hosts 127.0.0.1:{}", server.port);
    let output = |port, token| rig.writer(&format!("{allowed}\nurl http://127.0.0.1:{port}/in\ntoken \"{token}\""));
    let chunk = chunk(entries(&[json!({"n": 1}), json!({"n": 2})]).bytes(), 2);

    let good = output(server.port, "t");
    assert!(matches!(good.write(&chunk).await, Err(WriteError::Failed(why)) if why.ends_with("answered 503")));
    assert_eq!(good.write(&chunk).await, Err(WriteError::Rejected("bad".into())));
    assert_eq!(good.write(&chunk).await, Ok(()));
    let sent: Json = serde_json::from_slice(&server.requests()[2].body).unwrap();
    assert_eq!(sent[1], json!({"record": {"n": 2}, "tag": TAG, "at": "2025-06-15T15:06:40.123456789Z"}));
    assert!(server.requests()[2].has("Authorization: Bearer t"));

    assert!(output(unlisted.port, "t").write(&chunk).await.unwrap_err().to_string().contains("`allowed_hosts`"));
    assert!(output(server.port, r"t\r\nX: y").write(&chunk).await.is_err());
    assert_eq!((server.requests().len(), unlisted.requests().len()), (3, 0));
}

#[tokio::test]
async fn an_output_may_post_each_event_but_not_for_ever() {
    let (rig, server) = (Rig::new(), WebServer::start(&[]).await);
    let script = "params = { url = '', count = 0 }
        function write() for _ = 1, params.count do http.request{ url = params.url, headers = ordered() } end end";
    std::fs::write(rig.folder.path().join("s.lua"), script).unwrap();
    let section =
        format!("@type lua\npath {{DIR}}/s.lua\nallowed_hosts 127.0.0.1\nurl http://127.0.0.1:{}", server.port);
    let chunk = chunk(entries(&vec![json!({}); 10]).bytes(), 10);
    assert_eq!(rig.writer(&format!("{section}\ncount 1040")).write(&chunk).await, Ok(()));
    let endless = rig.writer(&format!("{section}\ncount 99999999")).write(&chunk).await;
    assert!(endless.unwrap_err().to_string().contains("too many requests"));
}
