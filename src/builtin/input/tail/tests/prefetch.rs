//! A parser in another process. Each message starts with the number of its trip.

use super::*;
use crate::testing::remote::messages;

fn remote(params: &str, multiline: bool) -> Agent {
    remote_with(params, &format!("multiline {multiline}"))
}

fn remote_with(params: &str, parser_params: &str) -> Agent {
    let mut agent = Agent::new(&format!("{ONE_LOG}\n{params}\n<parse>\n@type remote\n{parser_params}\n</parse>"));
    agent.rig = Rig::with_remote();
    agent.rig.environment.disk = Arc::new(agent.disk.clone());
    agent.write(LOG, "").start().run(3.0);
    agent
}

#[test]
fn a_block_of_lines_takes_one_trip() {
    let mut agent = remote("max_line_size 8\nfrom_encoding ISO-8859-1\nencoding UTF-8", false);
    agent.append(LOG, b"a\r\nfar too long\n\xe9\nbad\nRestart\n").expect(&["1 a", "1 é", "1 Restart"]);
    agent.append(LOG, "b\nc\n").expect(&["2 b", "2 c"]);
    assert_eq!(messages(&agent.rig.dead_letters.records()), ["far too long", "bad"]);
}

#[test]
fn a_block_of_records_takes_two_trips_and_keeps_the_order_of_dead_letters() {
    let mut agent = remote("max_line_size 8\nfrom_encoding ISO-8859-1\nencoding UTF-8", true);
    agent.append(LOG, b"stray\nA bad\nB\n \xe9\nfar too long\nC\nD\n").expect(&["2 B\n é", "2 C"]);
    assert_eq!(messages(&agent.rig.dead_letters.records()), ["stray", "A bad", "far too long"]);
    agent.append(LOG, " more\n").expect(&[]).append(LOG, "E\n").expect(&["5 D\n more"]);
}

#[test]
fn unmatched_lines_keep_their_place() {
    let mut agent = remote("emit_unmatched_lines true", true);
    agent.append(LOG, "stray\nA bad\nB\nC\n").expect(&["2 stray", r#"{"unmatched_line":"A bad"}"#, "2 B"]);
}

#[test]
fn the_search_for_the_start_of_a_record_takes_a_trip_for_many_lines() {
    let mut agent = remote("", true);
    let record = format!("B\n{}", " b\n".repeat(5000));
    agent.append(LOG, format!("A\n{record}")).expect(&["2 A"]).stop().take();
    // One trip for the new line, two for the search, one to join the old lines, and two for the new block.
    agent.append(LOG, " end\nC\n").start().expect(&[&format!("6 {record} end")]);
}

#[test]
fn a_partial_record_waits_for_a_parser_that_is_not_ready() {
    let mut agent = remote("multiline_flush_interval 0.01", true);
    agent.append(LOG, "Restart\nA\n").expect(&["2 Restart", "3 A"]);
}

/// The texts of the events, without the numbers of their trips. There must be no dead letters.
#[track_caller]
fn texts(agent: &mut Agent) -> Vec<String> {
    let messages = agent.run(10.0).take();
    assert_eq!(agent.rig.dead_letters.records().len(), 0);
    messages.iter().map(|message| message.split_once(' ').unwrap().1.to_owned()).collect()
}

#[test]
fn records_stay_whole_whichever_trip_finds_the_parser_unavailable() {
    for trip in 1..=6 {
        for params in ["multiline true", "until_dot true"] {
            let mut agent = remote_with("", &format!("{params}\nfailing_trip {trip}"));
            agent.append(LOG, "A\n a.\nB\n").run(10.0).append(LOG, " b\n b.\nC\n");
            assert_eq!(texts(&mut agent), ["A\n a.", "B\n b\n b."], "{params}, trip {trip}");
        }
    }
}

#[test]
fn the_search_for_the_start_of_a_record_is_repeated_if_the_parser_is_unavailable() {
    // The first run takes two trips.
    for trip in 3..=4 {
        let mut agent = remote_with("", &format!("multiline true\nfailing_trip {trip}"));
        agent.append(LOG, "B\n b\n").run(1.0).stop().take();
        assert_eq!(texts(agent.append(LOG, " end\nC\n").start()), ["B\n b\n end"], "trip {trip}");
    }
}
