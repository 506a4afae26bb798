//! Windows and their statistics.

use futures_util::FutureExt;
use serde_json::{Value as Json, json};

use super::*;
use crate::event::Entries;
use crate::testing::{NOW, Rig, TAG, entries};

fn build(rig: &Rig, body: &str) -> (Emitter, Arc<dyn Service>) {
    let Ok(Destination::Direct(sink)) = rig.build(&format!("@type aggregate\ntag sums\n{body}")) else { panic!() };
    (sink, rig.services.lock().pop().unwrap())
}

fn send(sink: &Emitter, entries: Entries) {
    let (receipt, claim) = Receipt::issue(Guarantee::Durable);
    let _ = sink.emit(Batch { tag: TAG.into(), entries, receipt });
    assert_eq!(claim.outcome(), None, "the window is neither saved nor emitted");
}

fn summaries(body: &str, input: Entries) -> Json {
    let rig = Rig::new();
    let (sink, service) = build(&rig, body);
    send(&sink, input);
    assert_eq!(
        [service.emit_held().now_or_never().unwrap(), service.emit_held().now_or_never().unwrap()],
        [true, false]
    );
    rig.events.records().into()
}

#[test]
fn only_numbers_enter_the_statistics_and_every_event_the_count() {
    let took = [json!(4), json!("1.5"), json!("-"), json!(null), json!("NaN"), json!(-1)];
    let mut input = Vec::from(took.map(|took| json!({"a": {"b": "x"}, "took": took})));
    input.push(json!({}));
    assert_eq!(
        summaries("group_by $.a.b\nfields took\nstats count, MEAN, min, p50", entries(&input)),
        json!([
            {"a.b": "x", "count": 6, "took_mean": 1.5, "took_min": -1.0, "took_p50": 1.5},
            {"a.b": null, "count": 1, "took_mean": null, "took_min": null, "took_p50": null},
        ])
    );
}

#[test]
fn a_value_is_one_group_however_it_is_encoded() {
    let mut input = Entries::default();
    for value in [&b"\xa1x"[..], b"\xc4\x01x", b"\x07", b"\xd1\x00\x07"] {
        input.push(NOW, |out| out.extend([b"\x81\xa1k", value].concat()));
    }
    assert_eq!(summaries("group_by k", input), json!([{"k": "x", "count": 2}, {"k": 7, "count": 2}]));
}

#[test]
fn groups_past_the_cap_or_with_huge_values_are_folded_and_still_counted() {
    let input = [&"x".repeat(5000), "a", "b", "c", "a", "d"].map(|k| json!({"k": k, "n": 1}));
    assert_eq!(
        summaries("group_by k\nmax_groups 2\nfields n\nstats sum", entries(&input)),
        json!([
            {"k": "a", "count": 2, "n_sum": 2.0},
            {"k": "b", "count": 1, "n_sum": 1.0},
            {"k": "_other", "overflow": true, "count": 3, "n_sum": 3.0},
        ])
    );
}

#[tokio::test]
async fn each_window_starts_afresh() {
    let rig = Rig::new();
    let (sink, service) = build(&rig, "interval 0.02");
    tokio::spawn(async move { service.run().await });
    for count in 1..=3 {
        send(&sink, entries(&vec![json!({}); count]));
        assert_eq!(rig.events.wait_for(count).await[count - 1], json!({"count": count}));
    }
}

#[test]
fn sources_pause_while_the_summaries_buffer_is_full() {
    let rig = Rig::new();
    let (sink, service) = build(&rig, "");
    let is_paused = || {
        let receipt = Receipt::issue(Guarantee::Durable).0;
        sink.emit(Batch { tag: TAG.into(), entries: entries(&[json!({})]), receipt }).keep_only_full()
    };
    rig.events.set_full(true);
    assert!(!is_paused());
    service.emit_held().now_or_never().unwrap();
    assert!(is_paused());
    rig.events.set_full(false);
    assert!(!is_paused());
}

#[test]
fn windows_end_by_the_clock() {
    let left = |millis| time_left(Duration::from_secs(60), UNIX_EPOCH + Duration::from_millis(millis)).as_millis();
    assert_eq!([120_000, 130_500, 179_999].map(left), [60_000, 49_500, 60_001]);
}

#[test]
fn what_cannot_work_is_refused() {
    for (body, cause) in [
        ("fields a\nstats median", "unknown statistic `median`"),
        ("fields a\nstats p101", "unknown statistic `p101`"),
        ("stats sum", "requires `fields`"),
        ("group_by count", "two fields named `count`"),
        ("interval 0", "`interval`"),
        ("max_groups 0", "`max_groups`"),
    ] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type aggregate\ntag t\n{body}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}
