//! What holds for all parsers that are built on an expression.

use crate::event::{Text, decode};
use crate::plugin::{Parsed, Parser, Reading};
use crate::testing::{NOW, Rig, TAG};

/// The sample with up to three bytes changed, added or removed, or cut short. Delimiters are favoured.
pub fn damage(sample: &str, random: &mut fastrand::Rng) -> Vec<u8> {
    const DELIMITERS: &[u8] = b"   \"\"\\[]<>:-\t\r\n";
    let mut line = sample.as_bytes().to_vec();
    for _ in 0..random.usize(..4) {
        let byte = if random.u8(..4) == 0 { random.u8(..) } else { DELIMITERS[random.usize(..DELIMITERS.len())] };
        let at = random.usize(..=line.len());
        match random.u8(..10) {
            0..3 if at < line.len() => line[at] = byte,
            3..6 if at < line.len() => drop(line.remove(at)),
            6 => line.truncate(at),
            _ => line.insert(at, byte),
        }
    }
    line
}

#[test]
fn damaged_lines_give_sound_entries_or_none() {
    let access = r#"192.0.2.1 - é [05/Mar/2024:19:00:00 +0900] "GET /a HTTP/1.1" 200 51 "-" "b""#;
    let (old, new) = ("<13>Mar  5 10:00:00 h é[1]: hi", r#"<13>1 2024-03-05T10:00:00.5Z h a 7 - [a b="\]"] é"#);
    let syslog = "syslog\nmessage_format auto\nwith_priority true\nkeep_time_key true";
    let by_words = format!("{syslog}\nparser_type string");
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(2));
    for (body, sample) in [
        ("regexp\nexpression /(?<a>..)(?=(?<b>.*))(?<c>\\b.)?/\ntypes b:array:", "é日 1,x"),
        ("multiline\nformat1 /(?<a>\\w*)=?(?<b>.?)/\nunmatched_lines true", "a=é\nb=日\n"),
        ("nginx\ntypes code:integer", access),
        ("apache", access),
        ("apache2", access),
        ("apache_error", "[Tue Mar 05 19:00:01.000200 2024] [a:error] [pid 8] [client é] b"),
        (syslog, old),
        (syslog, new),
        (&by_words, old),
        (&by_words, new),
    ] {
        let mut parser: Box<dyn Parser> = rig.build(&format!("@type {body}")).unwrap();
        let mut out = Parsed::new(TAG.into(), NOW);
        for _ in 0..3000 {
            let (line, before) = (damage(sample, &mut random), out.entries.count());
            parser.adapt(Reading { by_byte: random.bool(), keeps_unmatched: random.bool(), ..Reading::default() });
            let outcome = parser.parse(Text::new(&line), &mut out);
            assert_eq!(outcome.is_ok(), out.entries.count() > before, "{body}: {}", line.escape_ascii());
        }
        let prefix = decode::valid_prefix(out.entries.bytes());
        assert_eq!((prefix.count, prefix.flaw), (out.entries.count(), None), "{body}");
        assert!(prefix.count > 700, "{body}");
    }
}
