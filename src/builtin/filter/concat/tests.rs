//! Tests of what `concat` holds and for how long. The conformance cases cover each way of joining.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::*;
use crate::builtin::joining::{
    MAX_BYTES_BETWEEN_LINES, MAX_LINKED_RECEIPTS, MAX_RECORD_BYTES, MAX_STREAMS, UnreadLogs,
};
use crate::event::{Claim, Guarantee, Outcome, Receipt};
use crate::plugin::{Filtered, Setup};
use crate::testing::{Rig, TAG, entries, filter, records};

const BY_START: &str = "multiline_start_regexp /^S/\nstream_identity_key id\nflush_interval 5";
const BY_END: &str = "multiline_end_regexp /[.]$/\nstream_identity_key id\nflush_interval 5";
/// The origin of all tailed lines.
const LOG: u64 = 7;

fn section(params: &str) -> String {
    format!("@type concat\nkey m\nseparator +\n{params}")
}

fn concat(params: &str) -> Box<dyn Filter> {
    Rig::new().build(&section(params)).unwrap()
}

fn lines(texts: &[&str]) -> Vec<Json> {
    texts.iter().map(|text| json!({"m": text})).collect()
}

fn send(concat: &mut Box<dyn Filter>, guarantee: Guarantee, input: &[Json]) -> (Filtered, Claim) {
    let (receipt, claim) = Receipt::issue_for((guarantee == Guarantee::Durable).then_some(LOG), guarantee);
    let mut out = Filtered::new(receipt, 0);
    concat.filter(&TAG.into(), &entries(input), &mut out);
    out.join_receipts();
    (out, claim)
}

/// Settles all that came out, and returns its records.
fn deliver(out: Filtered) -> Vec<Json> {
    let mut all = Vec::new();
    for (_, batch) in out.released {
        all.extend(records(&batch.entries));
        batch.receipt.settle();
    }
    out.receipt.settle();
    [all, records(&out.entries)].concat()
}

fn prompt(call: impl FnOnce(&mut Filtered)) -> Filtered {
    let mut out = Filtered::new(Receipt::issue(Guarantee::Buffered).0, 0);
    call(&mut out);
    out
}

#[test]
fn a_batch_shares_the_fate_of_the_record_that_its_lines_end_up_in() {
    for outcome in [Outcome::Settled, Outcome::Failed] {
        let mut concat = concat(BY_START);
        let held = ["S1", "a"].map(|line| {
            let (out, claim) = send(&mut concat, Guarantee::Durable, &lines(&[line]));
            assert_eq!(deliver(out), lines(&[]));
            claim
        });
        let (out, last) = send(&mut concat, Guarantee::Durable, &lines(&["b", "S2"]));
        assert_eq!(records(&out.entries), lines(&["S1+a+b"]));
        assert_eq!(held.each_ref().map(Claim::outcome), [None, None]);
        if outcome == Outcome::Settled {
            out.receipt.settle()
        } else {
            drop(out)
        }
        assert_eq!((held.each_ref().map(Claim::outcome), last.outcome()), ([Some(outcome); 2], None));
    }
}

#[test]
fn a_sender_waits_for_a_held_line_that_is_not_saved() {
    let mut concat = concat(BY_START);
    let (out, claim) = send(&mut concat, Guarantee::Buffered, &lines(&["S1", "a"]));
    assert_eq!((deliver(out), claim.outcome()), (vec![], None));
    assert_eq!(deliver(prompt(|out| concat.finish(out))), lines(&["S1+a"]));
    assert_eq!(claim.outcome(), Some(Outcome::Settled));
}

#[tokio::test(start_paused = true)]
async fn a_record_times_out_after_its_last_line_and_is_still_durable() {
    let (mut concat, mut claims) = (concat(BY_START), Vec::new());
    for line in ["S1", "a"] {
        let (out, claim) = send(&mut concat, Guarantee::Durable, &lines(&[line]));
        deliver(out);
        claims.push(claim);
        tokio::time::advance(Duration::from_secs(4)).await;
        assert_eq!(deliver(prompt(|out| concat.tick(out))), lines(&[]));
    }
    tokio::time::advance(Duration::from_secs(1)).await;
    let out = prompt(|out| concat.tick(out));
    assert_eq!((out.released[0].1.receipt.guarantee(), claims[0].outcome()), (Guarantee::Durable, None));
    assert_eq!(deliver(out), lines(&["S1+a"]));
    assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
}

#[tokio::test(start_paused = true)]
async fn a_record_waits_for_the_unread_lines_of_its_log_unless_many_have_passed_it() {
    for progress in [None, Some(MAX_BYTES_BETWEEN_LINES)] {
        let rig = Rig::new();
        let root = config::parse("", "test.conf").unwrap();
        let mut log = UnreadLogs::of(&Setup::new(root.untracked(), &rig)).entry(LOG);
        let mut concat: Box<dyn Filter> = rig.build(&section(BY_END)).unwrap();
        deliver(send(&mut concat, Guarantee::Durable, &lines(&["a"])).0);
        for (bytes_read, seconds, released) in [(Some(0), 60, &[][..]), (progress, 4, &[]), (progress, 1, &["a"])] {
            log.set(bytes_read);
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(deliver(prompt(|out| concat.tick(out))), lines(released));
        }
    }
}

#[test]
fn a_position_stops_only_between_records() {
    let mut concat = concat(BY_END);
    let line = |id: &str, text: &str| json!({"id": id, "m": text});
    let mut batches = vec![vec![line("out", "a")], vec![line("err", "b")]];
    for id in ["out", "err"].repeat(50) {
        batches.push(vec![line(id, "end."), line(id, "start")]);
    }
    batches.extend([vec![line("out", "c.")], vec![line("err", "d.")]]);
    let mut claims = Vec::<Claim>::new();
    for batch in batches {
        assert_eq!(claims.first().and_then(Claim::outcome), None);
        let (out, claim) = send(&mut concat, Guarantee::Durable, &batch);
        deliver(out);
        claims.push(claim);
    }
    assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
}

#[test]
fn a_position_advances_even_if_every_batch_ends_inside_a_record() {
    let mut concat = concat(BY_END);
    let claims = Vec::from_iter((0..=MAX_LINKED_RECEIPTS).map(|_| {
        let (out, claim) = send(&mut concat, Guarantee::Durable, &lines(&["end.", "start"]));
        deliver(out);
        claim
    }));
    assert_eq!(claims[0].outcome(), Some(Outcome::Settled));
}

#[tokio::test(start_paused = true)]
async fn too_many_streams_cost_the_oldest_their_wait_and_no_line() {
    let (mut concat, mut released) = (concat(BY_START), Vec::new());
    for ids in [0..MAX_STREAMS / 2, MAX_STREAMS / 2..MAX_STREAMS + 1] {
        let input: Vec<_> = ids.map(|id| json!({"id": id, "m": "S"})).collect();
        released.extend(deliver(send(&mut concat, Guarantee::Durable, &input).0));
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    assert_eq!(released.iter().filter_map(|record| record["id"].as_u64()).max(), Some(MAX_STREAMS as u64 / 2 - 1));
    assert_eq!(released.len() + deliver(prompt(|out| concat.finish(out))).len(), MAX_STREAMS + 1);
}

#[test]
fn the_streams_together_hold_no_more_than_the_largest_event() {
    let rig = Rig::new();
    let budget = &rig.environment.resources.memory;
    let mut concat: Box<dyn Filter> = rig.build(&section(BY_START)).unwrap();
    let line = "S".repeat(budget.largest_event() / 8);
    let mut released = Vec::new();
    for id in 0..5 {
        released.push(send(&mut concat, Guarantee::Durable, &[json!({"id": id, "m": line})]).0.released.len());
        assert!((line.len()..=budget.largest_event()).contains(&budget.used()));
    }
    assert!(released[0] == 0 && released.iter().sum::<usize>() > 0);
    prompt(|out| concat.finish(out));
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_record_ends_at_the_cap_on_its_size() {
    let half = "x".repeat(MAX_RECORD_BYTES / 2);
    let (passed, _) = filter(&section("multiline_end_regexp /^end/"), &lines(&["a", &half, &half, "b", "end"]));
    assert!(passed == lines(&[&format!("a+{half}+{half}"), "b+end"]));
}

#[test]
fn a_record_gets_no_field_from_the_next_one() {
    let input = [json!({"m": "S1"}), json!({"m": "S2", "user": "bo"})];
    assert_eq!(filter(&section(BY_START), &input).0, lines(&["S1"]));
}

#[test]
fn cri_streams_are_joined_apart() {
    let input = [("out", "P", "a"), ("err", "F", "x"), ("out", "F:more", "b")];
    let input = input.map(|(stream, logtag, line)| json!({"stream": stream, "t": logtag, "m": line}));
    let params = "use_partial_cri_logtag true\npartial_cri_logtag_key t\nkeep_partial_key true";
    assert_eq!(filter(&section(params), &input).0, [json!({"t": "F", "m": "x"}), json!({"t": "F:more", "m": "a+b"})]);
}

#[test]
fn docker_parts_are_put_in_order() {
    let input = [("2", "false"), ("1", "false"), ("10", "true")].map(|(ordinal, last)| {
        json!({"m": ordinal, "CONTAINER_PARTIAL_ID": "a", "CONTAINER_PARTIAL_ORDINAL": ordinal, "CONTAINER_PARTIAL_LAST": last})
    });
    let params = "use_partial_metadata true\npartial_metadata_format docker-journald";
    assert_eq!(filter(&section(params), &input).0, lines(&["1+2+10"]));
}

#[test]
fn each_overflow_method_does_as_it_says() {
    let input = [("a", "y"), ("b", "y"), ("c", "y"), ("d", "n")].map(|(line, more)| json!({"m": line, "p": more}));
    for (method, expected) in
        [("ignore", &["a+b+c+d"][..]), ("truncate", &["a+b", "d"]), ("drop", &["d"]), ("new", &["a+b", "c+d"])]
    {
        let params = format!("partial_key p\npartial_value y\nbuffer_limit_size 8\nbuffer_overflow_method {method}");
        assert_eq!(filter(&section(&params), &input).0, lines(expected), "{method}");
    }
}

#[test]
fn needs_exactly_one_way_to_end_a_record() {
    for (params, reason) in [
        ("", "needs one of"),
        ("n_lines 2\nmultiline_end_regexp /a/", "cannot be used with"),
        ("partial_key p", "partial_value"),
        ("use_partial_cri_logtag true", "partial_cri_logtag_key"),
    ] {
        let refusal = Rig::new().refusal::<Box<dyn Filter>>(&section(params));
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn whole_lines_are_the_same_with_and_without_the_shortcut() {
    let mut random = fastrand::Rng::with_seed(26);
    for params in ["partial_key t\npartial_value P", "use_partial_cri_logtag true\npartial_cri_logtag_key t"] {
        for keeps in [false, true] {
            let params = format!("{params}\nstream_identity_key id\nkeep_partial_key {keeps}");
            let (mut quick, mut plain) = (concat(&params), concat(&params));
            // A record that is pending in any stream turns the shortcut off.
            send(&mut plain, Guarantee::Durable, &[json!({"m": "a", "t": "P", "id": "other"})]);
            for _ in 0..300 {
                let mut field =
                    |key: &str, values: &[Json]| Some((key.into(), values.get(random.usize(..=values.len()))?.clone()));
                let mut record = || {
                    let marker = field("t", &[json!("F"), json!("F"), json!("F:x"), json!("P"), json!(1)]);
                    let line = field("m", &[json!("é"), json!("x".repeat(300)), json!(7), json!(null)]);
                    Json::Object([field("stream", &[json!("stdout")]), marker, line].into_iter().flatten().collect())
                };
                let input = [record(), record(), record()];
                let [quick, plain] = [&mut quick, &mut plain].map(|concat| send(concat, Guarantee::Durable, &input).0);
                assert_eq!(quick.entries, plain.entries, "{params} {input:?}");
            }
        }
    }
}
