//! Logs whose byte order mark names their encoding.

use super::*;

type Encode = fn(&str) -> Vec<u8>;

const LITTLE: Encode = |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
const BIG: Encode = |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect();
/// In UTF-16, the code units of this text contain the byte of a newline.
const TRICKY: &str = "上\u{a00}\u{a0a}😀";

#[test]
fn a_mark_counts_even_if_it_is_written_byte_by_byte() {
    for encode in [LITTLE, BIG] {
        let mut agent = Agent::after(ONE_LOG, "");
        for byte in encode(&format!("\u{feff}{TRICKY}\r\nnext\n")) {
            agent.append(LOG, [byte]).run(0.2);
        }
        agent.expect(&[TRICKY, "next"]);
    }
}

#[test]
fn a_mark_counts_far_from_the_start_of_its_file() {
    for encode in [LITTLE, BIG] {
        let history = encode(&format!("\u{feff}{}", numbered("old", 20)));
        // The writer may be in the middle of a code unit at the first start.
        for unwritten in [0, 1] {
            let (before, after) = history.split_at(history.len() - unwritten);
            let mut agent = Agent::new("path /log/app.log");
            agent.write(LOG, before).start().run(1.0).append(LOG, after).append(LOG, encode("one\n")).expect(&["one"]);
            agent.stop().append(LOG, encode(&format!("{TRICKY}\n"))).start().expect(&[TRICKY]);
        }
    }
}

#[test]
fn fluentds_position_inside_a_line_end_is_resumed() {
    let mut agent = Agent::new(ONE_LOG);
    agent.write(LOG, LITTLE("\u{feff}one\ntwo\n"));
    agent.disk.create_folder("/state".as_ref(), 0o755).unwrap();
    let line = format!("{LOG}\t{:016x}\t{:016x}\n", 9, agent.inode(LOG));
    agent.write(POS_FILE, line).start().expect(&["two"]);
}

#[test]
fn each_generation_has_its_own_encoding() {
    let mut agent = Agent::new(ONE_LOG);
    agent.write(LOG, LITTLE(&format!("\u{feff}{}", numbered("old", 20)))).start().run(3.0).take();
    agent.stop().append(LOG, LITTLE("rest\n")).rotate().compress("/log/app.log.1");
    agent.append(LOG, BIG("\u{feff}missed\n")).rotate().compress("/log/app.log.1");
    agent.append(LOG, "plain\n").start().expect(&["rest", "missed", "plain"]);
    agent.copytruncate().append(LOG, LITTLE("\u{feff}marked again\n")).expect(&["marked again"]);
}

#[test]
fn a_mark_wins_over_the_configuration() {
    let mut agent = Agent::new("path /log/*.log\nread_from_head true\nfrom_encoding Shift_JIS\nencoding UTF-8");
    agent.write("/log/a.log", b"\x95\x5c\n").write("/log/b.log", BIG("\u{feff}é\n")).write("/log/c.log", "\u{feff}ü\n");
    assert_eq!(agent.start().run(3.0).sorted(), ["é", "ü", "表"]);
}

#[test]
fn a_record_that_a_shutdown_has_cut_is_joined_again() {
    let parse = "<parse>\n@type multiline\nformat_firstline /^S/\nformat1 /(?<message>.*)/\n</parse>";
    let mut agent = Agent::new(&format!("{ONE_LOG}\n{parse}"));
    agent.write(LOG, LITTLE("\u{feff}S1\n a\n")).start().run(3.0).stop().take();
    agent.append(LOG, LITTLE(" b\nS2\n")).start().expect(&["S1\n a\n b"]);
}
