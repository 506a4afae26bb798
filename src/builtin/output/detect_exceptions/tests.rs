//! Tests of which lines `detect_exceptions` joins, and of how long it holds them.

use serde_json::{Value as Json, json};

use super::*;
use crate::builtin::joining::MAX_STREAMS;
use crate::event::{Claim, Outcome};
use crate::testing::{Rig, TAG, entries};

const HEADLINE: &str = "an Error: é\n";
const FRAME: &str = " at f\n";

fn build(rig: &Rig, params: &str) -> Emitter {
    let built = rig.build(&format!("@type detect_exceptions\nremove_tag_prefix test\n{params}")).unwrap();
    let Destination::Direct(output) = built else { panic!("the output has a buffer") };
    output
}

fn send(output: &Emitter, input: &[Json]) -> Claim {
    let (receipt, claim) = Receipt::issue(Guarantee::Durable);
    drop(output.emit(Batch { tag: TAG.into(), entries: entries(input), receipt }));
    claim
}

fn logs(lines: &[impl AsRef<str>]) -> Vec<Json> {
    lines.iter().map(|line| json!({"log": line.as_ref()})).collect()
}

/// The result is the same for one batch as for a batch for each event.
async fn joined(params: &str, input: &[Json]) -> Vec<Json> {
    let mut results = Vec::new();
    for size in [input.len(), 1] {
        let rig = Rig::new();
        let output = build(&rig, params);
        let claims = Vec::from_iter(input.chunks(size).map(|batch| send(&output, batch)));
        rig.emit_held().await;
        assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
        results.push(rig.events.records());
    }
    assert_eq!(results[0], results[1]);
    results.remove(0)
}

#[tokio::test]
async fn joins_the_traces_of_each_language_as_the_gem_does() {
    let text = include_str!("traces.txt").replace("\\t", "\t").replace("\\s", " ");
    for log in text.split("\n== ").skip(1) {
        let (languages, marked) = log.split_once('\n').unwrap();
        let mut lines = Vec::new();
        let mut expected = Vec::new();
        for (mark, line) in marked.lines().map(|line| line.split_at(1)) {
            expected.extend((mark == "+").then(String::new));
            expected.last_mut().unwrap().extend([line, "\n"]);
            lines.push(format!("{line}\n"));
        }
        assert_eq!(joined(&format!("languages {languages}"), &logs(&lines)).await, logs(&expected));
    }
}

#[tokio::test]
async fn a_trace_ends_at_its_limits() {
    let input = logs(&[HEADLINE, FRAME, FRAME, FRAME]);
    let expected = logs(&[&[HEADLINE, FRAME].concat(), FRAME, FRAME]);
    for params in ["max_lines 2", "max_bytes 18", "max_bytes 23"] {
        assert_eq!(joined(params, &input).await, expected, "{params}");
    }
    assert_eq!(joined("max_lines 1", &input).await, input);
    assert_eq!(joined("max_lines 0\nmax_bytes 30", &input).await.len(), 1);
}

#[tokio::test]
async fn a_stream_keeps_its_message_field_and_any_other_record_ends_its_trace() {
    for other in [json!({"message": FRAME}), json!({"log": 7})] {
        let input =
            [json!({"log": HEADLINE}), json!({"log": FRAME, "message": "m"}), other.clone(), json!({"log": FRAME})];
        let trace = json!({"log": format!("{HEADLINE}{FRAME}")});
        assert_eq!(joined("", &input).await, [trace, other, input[3].clone()]);
    }
}

#[test]
fn a_batch_shares_the_fate_of_the_trace_that_its_lines_end_up_in() {
    for outcome in [Outcome::Settled, Outcome::Failed] {
        let rig = Rig::new();
        rig.events.hold_receipts();
        let output = build(&rig, "");
        let claims = [HEADLINE, FRAME, "next\n"].map(|line| send(&output, &logs(&[line])));
        assert_eq!(claims.each_ref().map(Claim::outcome), [None; 3]);
        rig.events.take_receipts().into_iter().filter(|_| outcome == Outcome::Settled).for_each(Receipt::settle);
        assert_eq!(claims.each_ref().map(Claim::outcome), [Some(outcome); 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_streams_cost_the_oldest_their_wait_and_no_line() {
    let rig = Rig::new();
    let output = build(&rig, "stream id");
    for ids in [0..MAX_STREAMS / 2, MAX_STREAMS / 2..MAX_STREAMS + 1] {
        send(&output, &Vec::from_iter(ids.map(|id| json!({"id": id, "log": HEADLINE}))));
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    assert_eq!(rig.events.records().len(), MAX_STREAMS / 2);
    rig.emit_held().await;
    assert_eq!((rig.events.records().len(), rig.environment.resources.memory.used()), (MAX_STREAMS + 1, 0));
}

#[test]
fn refuses_bad_parameters() {
    for (params, reason) in [("", "remove_tag_prefix"), ("remove_tag_prefix a\nlanguages go, cobol", "`cobol`")] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type detect_exceptions\n{params}"));
        assert!(refusal.contains(reason), "{refusal}");
    }
}
