//! Lines, encodings and multiline records.

use serde_json::json;

use super::*;
use crate::disk::Access;
use crate::event::{Text, encode};
use crate::plugin::{Framing, ParseError, Parsed};

/// A record starts at a capital letter or, without a first line, ends with a dot.
struct Multiline(Framing);

impl Parser for Multiline {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        if self.0 == Framing::UntilParsed && !text.bytes().trim_ascii_end().ends_with(b".") {
            return Err(ParseError::NoMatch);
        }
        out.entries.push(out.now, |record| {
            encode::map_header(record, 1);
            encode::str(record, "message");
            encode::text(record, text);
        });
        Ok(())
    }

    fn framing(&self) -> Framing {
        self.0
    }

    fn starts_record(&mut self, line: Text<'_>) -> bool {
        line.bytes()[0].is_ascii_uppercase()
    }
}

fn multiline(params: &str) -> Agent {
    let mut agent = with(params);
    agent.parser = Some(|| Box::new(Multiline(Framing::FirstLine)));
    agent.stop().start();
    agent
}

fn with(params: &str) -> Agent {
    Agent::after(&format!("{ONE_LOG}\n{params}"), "")
}

#[test]
fn only_line_ends_and_a_leading_bom_are_taken_off() {
    let mut agent = with("");
    agent
        .append(LOG, b"\xef\xbb")
        .run(1.0)
        .append(LOG, b"\xbfa\r\n\n \t\r\r\n\xef\xbb\xbfb\0\rc\n\0\0\0\0\0\0\0\0\0\n");
    agent.append(LOG, b"\xff\n");
    agent.expect(&["a", "", " \t\r", "\u{feff}b\0\rc", "\0\0\0\0\0\0\0\0\0", r#"{"message":{"hex":"ff"}}"#]);
}

#[test]
fn an_unfinished_line_waits_until_its_file_is_over() {
    for start in ["half".to_owned(), "x".repeat(700_000)] {
        let mut agent = with("");
        agent.append(LOG, &start).expect(&[]).stop().start().append(LOG, " and").expect(&[]);
        agent.append(LOG, format!(" whole\n{start}")).expect(&[&format!("{start} and whole")]);
        agent.rotate().expect(&[&start]);
    }
}

#[test]
fn a_line_over_the_limit_is_a_dead_letter_whole() {
    let mut agent = with("max_line_size 6");
    agent.append(LOG, "12345\n123456\n").append(LOG, vec![b'x'; 3 << 20]).expect(&["12345"]);
    agent.stop().start().append(LOG, "end\nnext\n").expect(&["next"]);
    let letters = agent.rig.dead_letters.records();
    let texts = Vec::from_iter(letters.iter().map(|letter| letter["message"].as_str().unwrap()));
    assert!(texts[0] == "123456" && texts[1..].concat() == "x".repeat(3 << 20) + "end\n" && letters[1]["path"] == LOG);
}

#[test]
fn the_hole_that_copytruncate_leaves_is_skipped() {
    let mut agent = Agent::after(ONE_LOG, &numbered("old", 6000));
    let writer = agent.copytruncate().disk.outsider().open(LOG.as_ref(), Access::Update).unwrap();
    writer.write_at(b"after the hole\n", 600_000).unwrap();
    agent.expect(&["after the hole"]);
}

#[test]
fn nuls_at_the_end_are_read_again_once_they_are_filled() {
    for room in [100, 256 << 10, 600_000] {
        let mut agent = with("");
        agent.append(LOG, "one\n").append(LOG, vec![0; room]).expect(&["one"]);
        agent.disk.outsider().open(LOG.as_ref(), Access::Update).unwrap().write_at(b"two\n", 4).unwrap();
        agent.expect(&["two"]);
    }
}

#[test]
fn utf_16_is_split_at_whole_code_units() {
    for (order, unit) in [("LE", u16::to_le_bytes as fn(u16) -> [u8; 2]), ("BE", u16::to_be_bytes)] {
        let mut agent = with(&format!("from_encoding UTF-16{order}\nencoding UTF-8"));
        for byte in "\u{feff}上\u{a00}\u{100}\u{a0a}😀\r\nnext\n".encode_utf16().flat_map(unit) {
            agent.append(LOG, [byte]).run(0.2);
        }
        agent.expect(&["上\u{a00}\u{100}\u{a0a}😀", "next"]);
    }
}

#[test]
fn utf_32_is_split_at_whole_code_units() {
    for (order, unit) in [("LE", u32::to_le_bytes as fn(u32) -> [u8; 4]), ("BE", u32::to_be_bytes)] {
        for (params, mark) in [(format!("encoding UTF-32{order}"), ""), (String::new(), "\u{feff}")] {
            let mut agent = with(&params);
            for byte in format!("{mark}上\u{a00}\u{a0000}😀\r\nnext\n").chars().map(u32::from).flat_map(unit) {
                agent.append(LOG, [byte]).run(0.2);
            }
            agent.expect(&["上\u{a00}\u{a0000}😀", "next"]);
        }
    }
}

#[test]
fn encodings_have_rubys_tables() {
    let samples: [(&str, &[u8], &str); 8] = [
        ("CP850", b"gel\x94scht", "gelöscht"),
        ("ISO-8859-9", b"\xf0\x80", "ğ\u{80}"),
        ("eucJP-ms", b"\xad\xa1\x8f\xf4\xfb", "①髙"),
        ("Shift_JIS", b"\x95\x5c\x81\x60\xff", "表〜\u{fffd}"),
        ("cp932", b"\x87\x40\x81\x60", "①～"),
        ("EUC-JP", b"\xb7\xef", "件"),
        ("ISO-8859-1", b"\xe9\x80", "é\u{80}"),
        ("Windows-1252", b"\xe9\x80", "é€"),
    ];
    for (name, bytes, text) in samples {
        with(&format!("from_encoding {name}\nencoding UTF-8")).append(LOG, bytes).append(LOG, "\n").expect(&[text]);
    }
}

#[test]
fn path_key_yields_to_the_records_own_value_and_marks_unmatched_lines() {
    let mut agent = with("path_key file\nemit_unmatched_lines true\n<parse>\n@type json\n</parse>");
    agent.append(LOG, "{\"file\":\"own\"}\n{\"file\":null}\nplain\n").run(1.0);
    let expected = [json!({"file": "own"}), json!({"file": LOG}), json!({"unmatched_line": "plain", "file": LOG})];
    assert_eq!(agent.rig.events.records(), expected);
}

#[test]
fn a_quiet_record_is_sent_by_its_own_timer() {
    let mut agent = multiline("multiline_flush_interval 2\nenable_watch_timer false");
    assert_eq!(agent.append(LOG, " stray\nA\n a\nB\n").run(1.5).append(LOG, " b\n").run(1.9).take(), ["A\n a"]);
    assert_eq!(agent.run(0.4).take(), ["B\n b"]);
}

#[test]
fn a_partial_record_is_read_again_after_a_kill_and_sent_at_a_shutdown() {
    let mut agent = multiline("");
    assert_eq!(agent.append(LOG, "A\nB\n").run(1.0).append(LOG, " 1\n").expect(&["A"]).saved(), [(LOG.into(), 2)]);
    agent.kill().append(LOG, " 2\n 3").start().expect(&[]).stop().append(LOG, "\n").start().expect(&[]);
    assert_eq!(agent.stop().take(), ["B\n 1\n 2\n 3"]);
    assert!(agent.start().run(1.0).stop().take().is_empty());
}

#[test]
fn a_record_that_goes_on_after_a_shutdown_also_arrives_whole() {
    for rest in [" 2\n", &format!(" {}\n", "x".repeat(100_000))] {
        let mut agent = multiline("");
        assert_eq!(agent.append(LOG, "A\nB\n 1\n").expect(&["A"]).stop().take(), ["B\n 1"]);
        assert_eq!(agent.append(LOG, rest).start().run(1.0).stop().take().len(), 1);
        agent
            .append(LOG, " 3\n")
            .start()
            .run(1.0)
            .kill()
            .append(LOG, "C\n")
            .start()
            .expect(&[&format!("B\n 1\n{rest} 3")]);
        assert!(agent.rig.dead_letters.records().is_empty());
    }
}

#[test]
fn the_position_waits_for_the_dead_letter_of_a_line_that_belongs_to_no_record() {
    let mut agent = multiline("");
    agent.rig.dead_letters.hold_receipts();
    assert_eq!(agent.append(LOG, " stray\n").expect(&[]).saved(), [(LOG.into(), 0)]);
    let letter = json!({"message": " stray", "error": "the line belongs to no record", "path": LOG});
    assert_eq!(agent.rig.dead_letters.records(), [letter]);
    agent.rig.dead_letters.take_receipts().into_iter().for_each(crate::event::Receipt::settle);
    assert_eq!(agent.run(2.0).saved(), [(LOG.into(), 7)]);
}

#[test]
fn a_record_that_a_rotation_cuts_is_joined_even_across_a_kill() {
    for rotate in [Agent::rotate, Agent::copytruncate] {
        let mut agent = multiline("");
        rotate(agent.append(LOG, "A\nB\n 1\n").expect(&["A"])).append(LOG, " 2\n").expect(&[]);
        agent.kill().append(LOG, "C\n").start().expect(&["B\n 1\n 2"]);
        assert_eq!(agent.saved(), [(LOG.into(), 3)]);
    }
}

#[test]
fn the_last_record_of_a_rotated_file_is_sent_when_the_file_is_over() {
    multiline("").append(LOG, "A\n 1").rotate().expect(&["A\n 1"]);
}

#[test]
fn a_record_is_cut_at_the_size_limit() {
    let (mut agent, line) = (multiline(""), format!(" {}\n", "x".repeat((1 << 20) - 2)));
    let records = agent.append(LOG, "A\n").append(LOG, line.repeat(17)).append(LOG, "B\nC\n").run(1.0).take();
    assert_eq!(records.iter().map(String::len).collect::<Vec<_>>(), [(15 << 20) + 1, 1]);
}

#[test]
fn without_a_first_line_a_record_ends_when_it_parses() {
    let mut agent = with("");
    agent.parser = Some(|| Box::new(Multiline(Framing::UntilParsed)));
    agent.stop().start().append(LOG, "1\n2.\n3\n").expect(&["1\n2."]);
    agent.stop().append(LOG, "4.\n").start().expect(&["3\n4."]);
}
