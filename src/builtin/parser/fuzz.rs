//! Mutated lines for each built-in parser: the entries are valid, and earlier lines change nothing in them.

use crate::event::{Entries, Tag, Text, decode, repeated};
use crate::plugin::{ParseError, Parsed, Parser, Reading};
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};
use crate::testing::{NOW, Rig, TAG};

const ACCESS: &[u8] = br#"192.0.2.1 - u [05/Mar/2024:19:00:00 +0900] "GET /a\"b HTTP/1.1" 200 51 "-" "b""#;
const SCHEMAS: &str = r#"{"s": {"fields": ["a", "b"], "logstore": "x"}, "t": {"fields": ["a", null, "b", "c", "d"],
    "logstore": "y", "types": {"a": "integer", "b": "float", "c": "bool"}, "time_key": "d"}}"#;
const CASES: [(&str, &[u8]); 21] = [
    ("cri", b"2024-03-01T09:15:00.123456789Z stdout F a \xc3\xa9"),
    ("cri\n<parse>\n@type json\n</parse>", br#"2024-03-01T09:15:00+09:00 stderr P {"stream":1,"time":1700000000.5}"#),
    ("kubernetes", b"I0301 09:15:00.123456   1 main.go:88] Started"),
    ("multiline_kubernetes", b"E0301 09:15:00.123456 1 a.go:8] Failed\n\tat b"),
    ("csv\nkeys a,b,c,time\ntypes a:integer,b:array:;\nnull_empty_string true", br#"-1_2,"x;""y"";",,1700000000"#),
    ("csv\nkeys a,b,c\nparser_type fast", br#"a,"b,""c",d"#),
    ("tsv\nkeys a,b,c\ndelimiter ::\ntypes a:float,b:bool,c:time:%d/%b/%Y", b"1.5e3::yes::05/Mar/2024"),
    ("ltsv\nnull_value_pattern /^-$/", b"time:2024-03-05 19:00:00\ta:-\tb:\xc3\xa9\ta:2:3"),
    ("ltsv\ndelimiter_pattern /\\s+/\nlabel_delimiter =", b"a=1  b=2 c="),
    ("json\ntypes a:integer,b:string,c:array", br#"[{"a":"12","b":[1.5,{}],"c":"x,y","time":1700000000},{"a":1e30}]"#),
    (
        "msgpack\ntime_key t\ntime_type float",
        b"\x83\xa1t\x05\xa1n\x82\x01\xc0\x01\xc3\xd9\x01n\xc4\x01v\x92\x80\x81\xa0\x02",
    ),
    ("apache2", ACCESS),
    ("nginx\ntypes code:integer", ACCESS),
    ("apache_error", b"[Tue Mar 05 19:00:01.000200 2024] [a:error] [pid 8] [client c] b"),
    ("syslog\nmessage_format auto\nwith_priority true", br#"<13>1 2024-03-05T10:00:00.5Z h a 7 - [a b="\]"] c"#),
    ("regexp\nexpression /^(?<time>\\S+) (?<a>\\d+) (?<b>.*)$/\ntime_format %T.%L", b"09:15:00.120 7 \xc3\xa9"),
    ("multiline\nformat1 /(?<a>\\w*)=(?<b>.?)/\nunmatched_lines true", b"a=1\nb\nc=\xc3\xa9"),
    ("grok\ngrok_pattern %{IP:ip} %{NUMBER:n:float} %{GREEDYDATA:rest}", b"192.0.2.1 1.5 a b"),
    (
        "multi_format\nformat_key f\n<pattern>\nformat json\n</pattern>\n<pattern>\nformat /^(?<f>\\d+) /\n</pattern>",
        br#"{"f":"1 ","time":1700000000}"#,
    ),
    ("psv_schema\nschema_path {DIR}/s.json\nschema_id_key id", br#"s|a|"b|""c""#),
    ("psv_schema\nschema_path {DIR}/s.json\ninfer_types true", b"t|-12|x|1.5|yes|1700000000.5"),
];

fn parse(parser: &mut dyn Parser, input: &[u8]) -> (Result<(), ParseError>, Vec<(Tag, Entries)>) {
    let mut out = Parsed::new(TAG.into(), NOW);
    assert!(parser.is_ready());
    (parser.parse(Text::new(input), &mut out), out.into_parts().collect())
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("s.json"), SCHEMAS).unwrap();
    let build = |body, by_byte| {
        let mut parser: Box<dyn Parser> = rig.build(&format!("@type {body}")).unwrap();
        parser.adapt(Reading { by_byte, ..Reading::default() });
        (parser.fork(), parser)
    };
    let mut parsers = CASES.map(|(body, _)| [false, true].map(|by_byte| build(body, by_byte)));
    // An unknown schema id would wait for a refresh service that never starts.
    rig.services.lock().clear();
    check_mutations(seed, go_on, &CASES.map(|(_, sample)| sample), |index, input, random| {
        let (body, _) = CASES[index];
        let (unused, parser) = random.choice(&mut parsers[index]).unwrap();
        let result = parse(&mut **parser, input);
        if let Some(unused) = unused {
            assert_eq!(result, parse(&mut *unused.fork().unwrap(), input), "{body}");
        }
        for (_, entries) in &result.1 {
            let valid = decode::valid_prefix(entries.bytes());
            assert_eq!((valid.count, valid.flaw), (entries.count(), None), "{body}");
            assert!(entries.iter().all(|event| !repeated::check(event.bytes).unwrap().has_repeats), "{body}");
        }
        result.0.is_ok()
    })
}

#[test]
fn mutated_lines_give_valid_entries_whatever_came_before() {
    run_briefly(fuzz, 2000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
