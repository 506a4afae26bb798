//! Tests of single decisions of the ledger.

use super::*;
use crate::config;
use crate::disk::Modes;
use crate::event::Block;
use crate::plugin::{Profile, WriteError};

fn ledger(parameters: &str) -> Ledger {
    ledger_for(&Profile::default(), parameters)
}

fn ledger_for(profile: &Profile, parameters: &str) -> Ledger {
    let output = config::parse(&format!("<buffer>\n{parameters}\n</buffer>\n"), "test.conf").unwrap();
    Ledger::new(
        "test".into(),
        Arc::new(Settings::read(&output, profile, Modes::default()).unwrap()),
        Counters::default(),
        BufferMemory::with_default_budget(),
        false,
    )
}

fn append(ledger: &mut Ledger, events: usize, source: Guarantee, now: Now) -> crate::event::Claim {
    let (receipt, claim) = Receipt::issue(source);
    let piece = |_| Piece { key: ChunkKey::default(), bytes: Block::copy_of(b"event"), count: 1 };
    ledger.append((0..events).map(piece).collect(), receipt, now);
    claim
}

fn saved(ChunkInfo { length, count, is_queued, .. }: &ChunkInfo) -> Saved {
    Saved { path: "chunk".into(), length: *length, count: *count, is_queued: *is_queued, is_named_durably: true }
}

#[test]
fn the_chunks_of_one_batch_have_ids_in_their_order() {
    let mut ledger = ledger("chunk_limit_records 1");
    append(&mut ledger, 50, Guarantee::Durable, Now::read());
    assert_eq!(ledger.chunks.len(), 50);
    assert!(ledger.chunks.values().is_sorted_by_key(|chunk| chunk.info.id));
}

#[test]
fn a_rejected_chunk_does_not_end_the_flush_of_a_stop_but_an_outage_does() {
    let (mut ledger, now) = (ledger("chunk_limit_records 1"), Now::read());
    append(&mut ledger, 3, Guarantee::Durable, now);
    ledger.flush(now.instant);
    let mut drains_after = |result| {
        let attempt = ledger.begin_write(now.instant).unwrap();
        ledger.end_write(&attempt, result, now.instant);
        ledger.is_drained()
    };
    assert!(!drains_after(Err(WriteError::Rejected("odd".into()))));
    assert!(!drains_after(Ok(())));
    assert!(drains_after(Err(WriteError::Unreachable("down".into()))));
}

#[test]
fn what_comes_during_a_save_is_gathered_anew_unless_a_sender_waits() {
    for (source, delay) in [(Guarantee::Durable, Duration::from_millis(500)), (Guarantee::Buffered, Duration::ZERO)] {
        let (mut ledger, start) = (ledger("@type file"), Now::read());
        append(&mut ledger, 1, Guarantee::Durable, start);
        let now = Now { instant: ledger.next_disk_work(start.instant).unwrap(), ..start };
        let snapshot = ledger.snapshot(0).unwrap();
        let _waiting = append(&mut ledger, 1, source, now);
        let saved = saved(&snapshot.info);
        ledger.note_saved(snapshot, saved, now.instant);
        assert_eq!(ledger.next_disk_work(now.instant), Some(now.instant + delay));
    }
}

#[test]
fn a_chunk_of_another_kind_of_output_never_reaches_this_one() {
    let (mut ledger, now) = (ledger(""), Now::read());
    let info = ChunkInfo { is_formatted: true, ..ChunkInfo::new(ChunkId::new(now.wall), ChunkKey::default()) };
    ledger.adopt(Found { saved: saved(&info), info }, true, now);
    for _ in 0..2 {
        let due = ledger.next_write().unwrap();
        let attempt = ledger.begin_write(due).unwrap();
        assert!(matches!(attempt.target, Target::DeadLetters(_)));
        ledger.end_write(&attempt, Err(WriteError::Failed("the folder is full".into())), due);
    }
}

#[test]
fn many_tags_gather_no_more_than_one_where_the_destination_shows_no_chunks() {
    let staged_mib = |is_a_stream, parameters| {
        let (mut ledger, now) = (ledger_for(&Profile { is_a_stream, ..Profile::default() }, parameters), Now::read());
        for number in 0..256 {
            let key = ChunkKey { tag: Some(format!("app.{number}").into()), ..ChunkKey::default() };
            let piece = Piece { key, bytes: Block::copy_of(&[0; 256 << 10]), count: 1 };
            ledger.append(vec![piece], Receipt::issue(Guarantee::Durable).0, now);
        }
        ledger.totals().staged_bytes >> 20
    };
    assert_eq!(staged_mib(true, ""), 2, "31 chunks are too many, and all of them go");
    assert_eq!(staged_mib(true, "flush_mode lazy"), 64);
    assert_eq!(staged_mib(false, ""), 64);
}

#[test]
fn a_recovered_chunk_takes_no_more_events_where_its_id_names_it() {
    for (names_by_chunk_id, chunks) in [(false, 1), (true, 2)] {
        let (mut ledger, now) = (ledger_for(&Profile { names_by_chunk_id, ..Profile::default() }, ""), Now::read());
        let info = ChunkInfo::new(ChunkId::new(now.wall), ChunkKey::default());
        ledger.adopt(Found { saved: saved(&info), info }, true, now);
        append(&mut ledger, 1, Guarantee::Durable, now);
        assert_eq!(ledger.chunks.len(), chunks);
    }
}

#[test]
fn chunks_with_long_keys_fill_a_buffer_however_small_their_events_are() {
    const OTHERS: u64 = (32 << 20) - (100 << 10);
    for (parameters, is_full, chunks) in [("", true, 30), ("overflow_action drop_oldest_chunk", false, 20)] {
        let (mut ledger, tag) = (ledger(parameters), crate::event::Tag::from("t".repeat(4 << 10)));
        ledger.totals.overhead = OTHERS;
        for timekey in 0..30 {
            let key = ChunkKey { tag: Some(tag.clone()), timekey: Some(timekey), ..ChunkKey::default() };
            let piece = Piece { key, bytes: Block::copy_of(b"event"), count: 1 };
            ledger.append(vec![piece], Receipt::issue(Guarantee::Buffered).0, Now::read());
        }
        assert_eq!((ledger.is_full(), ledger.totals().events), (is_full, chunks));
        ledger.abandon();
        assert_eq!(ledger.totals(), Totals { overhead: OTHERS, ..Totals::default() });
    }
}

#[test]
fn no_chunk_overtakes_the_blocked_chunk_of_its_key() {
    let profile = Profile { keeps_order: true, ..Profile::default() };
    let mut ledger = ledger_for(&profile, "chunk_limit_records 1\nflush_thread_count 4");
    let now = Now::read();
    append(&mut ledger, 3, Guarantee::Durable, now);
    let first = ledger.begin_write(now.instant).unwrap();
    assert!(ledger.begin_write(now.instant).is_none());
    ledger.end_write(&first, Err(WriteError::Blocked("no".into())), now.instant);
    // As if the write of another key had lasted beyond the time of the retry.
    let later = now.instant + Duration::from_secs(10);
    let written = std::iter::from_fn(|| {
        let attempt = ledger.begin_write(later)?;
        ledger.end_write(&attempt, Ok(()), later);
        Some(attempt.serial)
    });
    assert_eq!(Vec::from_iter(written), [0, 1, 2]);
}

fn resend(ledger: &mut Ledger, now: Now) -> oneshot::Receiver<Result<(), ResendFailure>> {
    let info = ChunkInfo { count: 2, length: 10, ..ChunkInfo::new(ChunkId::new(now.wall), ChunkKey::default()) };
    let (reply, outcome) = oneshot::channel();
    ledger.resend(Found { saved: saved(&info), info }, reply, now);
    outcome
}

#[test]
fn a_dead_letter_that_fails_again_keeps_its_file_and_costs_no_other_chunk_a_retry() {
    let (mut ledger, now) = (ledger("retry_max_times 0\nflush_mode immediate"), Now::read());
    let mut outcome = resend(&mut ledger, now);
    let attempt = ledger.begin_write(now.instant).unwrap();
    append(&mut ledger, 1, Guarantee::Durable, now);
    ledger.end_write(&attempt, Err(WriteError::Failed("odd".into())), now.instant);
    assert_eq!(outcome.try_recv(), Ok(Err(ResendFailure::Failed("odd".into()))));
    assert_eq!((ledger.totals.events, ledger.take_trash().len()), (1, 0));
    assert_eq!(ledger.begin_write(now.instant).unwrap().target, Target::Primary);
}

#[test]
fn a_dead_letter_that_is_partly_delivered_again_and_again_is_no_longer_sent_by_itself() {
    let (mut ledger, now) = (ledger("retry_max_times 0"), Now::read());
    let mut outcome = resend(&mut ledger, now);
    let attempt = ledger.begin_write(now.instant).unwrap();
    let chunk = ledger.chunks[&attempt.serial].info.view();
    chunk.progress().mark_delivered(0);
    *ledger.progress(&attempt).unwrap() = Some(chunk.progress);
    ledger.end_write(&attempt, Err(WriteError::Failed("odd".into())), now.instant);
    let failure = outcome.try_recv().unwrap();
    assert!(matches!(failure, Err(ResendFailure::Refused(reason)) if !reason.starts_with(OUT_OF_RETRIES)));
    assert_eq!((ledger.totals.events, ledger.take_trash().len()), (0, 0));
}
