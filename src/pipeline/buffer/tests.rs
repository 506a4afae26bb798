//! The buffer as a whole, on a simulated disk and clock.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::{Value as Json, json};

use super::ledger::{Attempt, Target};
use super::*;
use crate::config;
use crate::disk::{Disk, Modes, SimulatedDisk};
use crate::event::{Claim, Entries, EventTime, Guarantee, Outcome, Receipt};
use crate::plugin::{Chunk, Destination, Profile, WriteError};
use crate::testing::{NOW, Rig, entries, records};

mod memory;

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    disk: Arc<SimulatedDisk>,
    chunks: Arc<Chunks>,
    now: Now,
    text: String,
}

impl Bench {
    /// `text` is the body of an output's section.
    fn new(text: &str) -> Self {
        let now = Now { instant: Instant::now(), wall: SystemTime::UNIX_EPOCH + SECOND * NOW.seconds() as u32 };
        Self::on(Arc::default(), text, now)
    }

    fn on(disk: Arc<SimulatedDisk>, text: &str, now: Now) -> Self {
        Self::within(&Arc::default(), disk, text, now)
    }

    fn within(budget: &Arc<MemoryBudget>, disk: Arc<SimulatedDisk>, text: &str, now: Now) -> Self {
        let root = config::parse(&format!("<match>\n{text}\n</match>"), "test.conf").unwrap();
        let pipeline_depth = root.children[0].untracked().value("pipeline_depth").unwrap().unwrap_or_default();
        let profile = Profile { pipeline_depth, pipeline_delay: SECOND, ..Profile::default() };
        let settings = Arc::new(Settings::read(&root.children[0], &profile, Modes::default()).unwrap());
        let style = if settings.storage == Storage::FileSingle { Style::Single } else { Style::WithMeta };
        let layout = Layout::of_path("/buffer".as_ref(), ".log", style, &*disk);
        let store = ChunkStore { disk: disk.clone(), layout, modes: settings.modes };
        let undeliverable = Arc::new(DeadLetterFolder::new(disk.clone(), "/aside".into(), settings.modes, 10_000));
        let chunks = Chunks::new(
            "test".into(),
            settings,
            Default::default(),
            BufferMemory::new(budget, &meter()),
            text.contains("<secondary>"),
            (store, undeliverable),
            Box::new(|_, _| ()),
        );
        chunks.recover(&[], now).unwrap();
        Self { disk, chunks: Arc::new(chunks), now, text: text.into() }
    }

    fn restart(self) -> Self {
        Self::on(self.disk, &self.text, self.now)
    }

    fn append(&self, tag: &str, entries: Entries, guarantee: Guarantee) -> Claim {
        let (receipt, claim) = Receipt::issue(guarantee);
        let pieces = Intake::default().prepare(&tag.into(), entries, &self.chunks.settings).pieces;
        _ = self.chunks.append(pieces, receipt, self.now);
        claim
    }

    fn add(&self, tag: &str, numbers: std::ops::Range<u32>) -> Claim {
        self.append(tag, entries(&numbers.map(|n| json!({"n": n})).collect::<Vec<_>>()), Guarantee::Durable)
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { instant: self.now.instant + time, wall: self.now.wall + time };
        self.chunks.sync_disk(self.now.instant);
    }

    fn begin(&self) -> Option<(Attempt, Chunk)> {
        let now = self.now.instant;
        let attempt = self.chunks.change(now, |ledger| ledger.begin_write(now))?;
        let chunk = self.chunks.open(&attempt, now).unwrap();
        Some((attempt, chunk))
    }

    fn end(&self, attempt: &Attempt, result: Result<(), WriteError>) {
        self.chunks.change(self.now.instant, |ledger| ledger.end_write(attempt, result, self.now.instant));
    }

    /// Writes chunks for as long as one is due, and returns the tag and the numbers of each that was delivered.
    fn write_with(&self, output: impl Fn(&Attempt, &Chunk) -> Result<(), WriteError>) -> Vec<(String, Vec<u64>)> {
        let mut delivered = Vec::new();
        while let Some((attempt, chunk)) = self.begin() {
            let result = match &attempt.target {
                Target::DeadLetters(reason) => self.chunks.store_dead_letter(&attempt, &chunk, reason),
                _ => output(&attempt, &chunk).inspect(|()| delivered.push(contents(&chunk))),
            };
            self.end(&attempt, result);
        }
        delivered
    }

    fn write(&self) -> Vec<(String, Vec<u64>)> {
        self.write_with(|_, _| Ok(()))
    }

    fn flush(&self) -> Vec<(String, Vec<u64>)> {
        self.chunks.change(self.now.instant, |ledger| ledger.flush(self.now.instant));
        self.write()
    }

    fn is_paused(&self, source: Guarantee) -> bool {
        self.chunks.waits(source, self.now.instant).next().is_some()
    }

    fn files(&self, folder: &str, suffix: &str) -> Vec<PathBuf> {
        let is_wanted = |path: &PathBuf| path.starts_with(folder) && path.to_string_lossy().ends_with(suffix);
        self.disk.files().into_iter().filter(is_wanted).collect()
    }
}

fn contents(chunk: &Chunk) -> (String, Vec<u64>) {
    let records: Vec<Json> = chunk.entries().flat_map(|entries| records(&entries.unwrap())).collect();
    assert_eq!(records.len(), chunk.count);
    (
        chunk.key.tag.as_deref().unwrap_or_default().into(),
        records.iter().map(|record| record["n"].as_u64().unwrap()).collect(),
    )
}

fn of(tag: &str, numbers: std::ops::Range<u64>) -> (String, Vec<u64>) {
    (tag.into(), numbers.collect())
}

fn down(_: &Attempt, _: &Chunk) -> Result<(), WriteError> {
    Err(WriteError::Unreachable("down".into()))
}

#[test]
fn a_memory_chunk_is_written_after_its_interval_and_only_then_is_safe() {
    let mut bench = Bench::new("<buffer tag>\nflush_interval 10\n</buffer>");
    let claims = [bench.add("a", 0..2), bench.add("b", 2..3), bench.add("a", 2..3)];
    bench.pass(9 * SECOND);
    assert_eq!((bench.write(), claims[0].outcome()), (vec![], None));
    bench.pass(SECOND);
    assert_eq!(bench.write(), [of("a", 0..3), of("b", 2..3)]);
    assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
    assert_eq!((bench.chunks.totals(), bench.disk.files()), Default::default());
}

#[test]
fn a_batch_is_cut_at_the_limits_and_a_huge_event_gets_a_chunk_of_its_own() {
    let bench = Bench::new("<buffer>\nchunk_limit_size 100\nchunk_limit_records 3\n</buffer>");
    let mut records: Vec<Json> = (0..7).map(|n| json!({"n": n})).collect();
    records[4]["pad"] = "x".repeat(200).into();
    bench.append("a", entries(&records), Guarantee::Durable);
    assert_eq!(bench.flush(), [of("", 0..3), of("", 3..4), of("", 4..5), of("", 5..7)]);
}

#[test]
fn events_past_the_most_keys_of_a_batch_are_refused() {
    let batch = entries(&Vec::from_iter((0..=250_000).chain([0]).map(|n| json!({"n": n}))));
    let prepared = Intake::default().prepare(&"a".into(), batch, &Bench::new("<buffer n>\n</buffer>").chunks.settings);
    assert_eq!((prepared.pieces.len(), prepared.pieces[0].count), (250_000, 2));
    assert_eq!(records(&prepared.refused.unwrap().0), [json!({"n": 250_000})]);
}

#[test]
fn a_batch_takes_one_trip_to_a_remote_formatter_however_it_is_wrapped() {
    let remote = "<format>\n@type remote\n</format>";
    for (output, separator) in [
        (format!("@type file\npath {{DIR}}/out\n{remote}"), ""),
        (format!("@type stdout\n{remote}"), "\n"),
        ("@type stdout\n<format>\n@type stdout\noutput_type remote\ntime_format T\n</format>".into(), "\n"),
        (format!("@type exec\ncommand true\n{remote}"), "\n"),
    ] {
        let Destination::Buffered(profile, _) = Rig::with_remote().build(&output).unwrap() else { panic!("{output}") };
        let intake = Intake { formatter: profile.formatter.map(Into::into), ..Intake::default() };
        let settings = &Bench::new("<buffer>\n</buffer>").chunks.settings;
        for trip in 1..=2 {
            let pieces = intake.prepare(&"a".into(), entries(&[json!({"n": 1}), json!({"n": 2})]), settings).pieces;
            let text = String::from_utf8_lossy(&pieces[0].bytes).replace("T a: ", "");
            assert_eq!(text, format!(r#"{trip} a {{"n":1}};{separator}{trip} a {{"n":2}};{separator}"#), "{output}");
        }
    }
}

#[test]
fn a_slice_waits_for_its_end_and_for_late_events() {
    let mut bench = Bench::new("<buffer time>\ntimekey 100\ntimekey_wait 22\ntimekey_use_utc\n</buffer>");
    let mut mixed = Entries::default();
    for (n, offset) in [(0, -1), (1, 0), (2, 99), (3, 100)] {
        mixed.push(EventTime::new(NOW.seconds() + offset, 0), |out| {
            out.extend(rmp_serde::to_vec(&json!({"n": n})).unwrap())
        });
    }
    bench.append("a", mixed, Guarantee::Durable);
    for (seconds, expected) in [(21, vec![]), (1, vec![of("", 0..1)]), (99, vec![]), (1, vec![of("", 1..3)])] {
        bench.pass(seconds * SECOND);
        assert_eq!(bench.write(), expected);
    }
}

#[test]
fn what_a_file_buffer_has_settled_outlives_a_power_cut() {
    for (seed, section) in (0..60).zip(
        ["@type file", "@type file\ncompress gzip", "@type file\ncompress zstd", "@type file_single"].iter().cycle(),
    ) {
        let mut bench = Bench::new(&format!("<buffer tag>\n{section}\nchunk_limit_records 4\n</buffer>"));
        let claims = [0..3, 3..4, 4..6].map(|numbers| {
            let claim = bench.add("a/b", numbers);
            bench.pass(SECOND);
            claim
        });
        assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
        bench.disk.crash(&mut fastrand::Rng::with_seed(seed));
        let mut bench = bench.restart();
        bench.add("a/b", 6..7);
        assert_eq!(bench.flush(), [of("a/b", 0..4), of("a/b", 4..7)], "{section}, seed {seed}");
        bench.pass(SECOND);
        assert_eq!(bench.disk.files(), [] as [PathBuf; 0]);
    }
}

#[test]
fn a_senders_batch_is_safe_once_synced_unless_a_memory_buffer_was_asked_for() {
    let add = |bench: &Bench| bench.append("a", entries(&[json!({"n": 0})]), Guarantee::Buffered);
    assert_eq!(add(&Bench::new("<buffer>\n@type memory\n</buffer>")).outcome(), Some(Outcome::Settled));
    for section in ["", "<buffer>\n@type file\n</buffer>"] {
        let mut bench = Bench::new(section);
        let claim = add(&bench);
        assert_eq!(claim.outcome(), None);
        bench.pass(Duration::ZERO);
        assert_eq!((claim.outcome(), bench.disk.files().len()), (Some(Outcome::Settled), 2));
    }
}

#[test]
fn a_sender_waits_for_the_delivery_of_what_cannot_be_saved() {
    let mut bench = Bench::new("<buffer tag>\nflush_interval 1h\n</buffer>");
    bench.disk.set_capacity(Some(0));
    let claim = bench.append("a", entries(&[json!({"n": 0})]), Guarantee::Buffered);
    bench.pass(Duration::ZERO);
    assert_eq!(claim.outcome(), None);
    assert_eq!((bench.write(), claim.outcome()), (vec![of("a", 0..1)], Some(Outcome::Settled)));
}

#[test]
fn a_memory_buffer_spills_after_two_minutes_and_at_a_stop() {
    let mut bench = Bench::new("<buffer tag>\nflush_interval 1h\n</buffer>");
    let early = bench.add("a", 0..1);
    bench.pass(120 * SECOND);
    let late = bench.add("a", 1..2);
    assert_eq!((early.outcome(), late.outcome()), (Some(Outcome::Settled), None));
    bench.chunks.close(bench.now.instant);
    assert_eq!(late.outcome(), Some(Outcome::Settled));
    assert_eq!(bench.restart().flush(), [of("a", 0..2)]);
}

#[test]
fn what_cannot_be_saved_at_a_stop_fails_its_receipt() {
    let bench = Bench::new("");
    let claim = bench.add("a", 0..1);
    bench.disk.set_capacity(Some(0));
    bench.chunks.close(bench.now.instant);
    assert_eq!([claim.outcome(), bench.add("a", 1..2).outcome()], [Some(Outcome::Failed); 2]);
}

#[test]
fn a_full_buffer_pauses_its_sources_and_flushes_what_it_has() {
    let bench = Bench::new("<buffer>\ntotal_limit_size 100\nflush_mode lazy\n</buffer>");
    bench.add("a", 0..50);
    assert!(bench.is_paused(Guarantee::Durable) && bench.is_paused(Guarantee::Buffered));
    assert_eq!(bench.write(), [of("", 0..50)]);
    assert!(!bench.is_paused(Guarantee::Durable));
}

#[test]
fn drop_oldest_chunk_drops_instead_of_pausing() {
    let bench = Bench::new("<buffer>\ntotal_limit_size 100\noverflow_action drop_oldest_chunk\n</buffer>");
    let dropped = bench.add("a", 0..50);
    bench.add("a", 50..100);
    assert_eq!((dropped.outcome(), bench.is_paused(Guarantee::Durable)), (Some(Outcome::Settled), false));
    assert_eq!(bench.write(), [of("", 50..100)]);
}

#[test]
fn sources_stay_just_ahead_of_a_working_output_and_read_on_in_an_outage() {
    let mut bench = Bench::new("<buffer>\nchunk_limit_size 1m\n</buffer>");
    let big = entries(&[json!({"n": 0, "pad": "x".repeat(1 << 20)})]);
    (0..3).for_each(|_| drop(bench.append("a", big.clone(), Guarantee::Durable)));
    let (attempt, _) = bench.begin().unwrap();
    assert!(bench.is_paused(Guarantee::Durable) && bench.is_paused(Guarantee::Buffered));
    bench.pass(SECOND);
    assert!(bench.is_paused(Guarantee::Durable) && !bench.is_paused(Guarantee::Buffered));
    bench.end(&attempt, Err(WriteError::Unreachable("down".into())));
    assert!(!bench.is_paused(Guarantee::Durable));
}

#[test]
fn a_second_chunk_joins_a_write_only_when_that_is_slow() {
    let mut bench = Bench::new("pipeline_depth 2\n<buffer tag>\nflush_mode immediate\n</buffer>");
    drop(["a", "b", "c", "d"].map(|tag| bench.add(tag, 0..1)));
    let (first, _) = bench.begin().unwrap();
    assert!(bench.begin().is_none());
    bench.end(&first, Ok(()));
    assert!(bench.begin().is_some() && bench.begin().is_none());
    bench.pass(SECOND);
    assert!(bench.begin().is_some());
    bench.pass(SECOND);
    assert!(bench.begin().is_none());
}

#[test]
fn a_full_disk_leaves_no_remains_and_loses_nothing() {
    let mut bench = Bench::new("<buffer>\n@type file\nflush_interval 1h\n</buffer>");
    bench.disk.set_capacity(Some(300));
    let claim = bench.add("a", 0..100);
    bench.pass(SECOND);
    assert_eq!((claim.outcome(), bench.disk.files()), (None, vec![]));
    bench.disk.set_capacity(None);
    bench.pass(SECOND);
    assert_eq!(claim.outcome(), Some(Outcome::Settled));
    assert_eq!(bench.restart().write(), [of("", 0..100)]);
}

#[test]
fn writes_that_fail_side_by_side_take_the_back_off_one_step() {
    let mut bench =
        Bench::new("<buffer tag>\nflush_mode immediate\nflush_thread_count 4\nretry_randomize false\n</buffer>");
    ["a", "b", "c"].iter().for_each(|tag| drop(bench.add(tag, 0..1)));
    let attempts: Vec<_> = std::iter::from_fn(|| bench.begin()).collect();
    attempts.iter().for_each(|(attempt, chunk)| bench.end(attempt, down(attempt, chunk)));
    assert_eq!((attempts.len(), bench.write()), (3, vec![]));
    bench.pass(SECOND);
    assert_eq!(bench.write(), [of("a", 0..1), of("b", 0..1), of("c", 0..1)]);
}

#[test]
fn one_bad_chunk_holds_up_no_other_and_ends_set_aside() {
    let mut bench = Bench::new("<buffer tag>\nflush_mode immediate\nretry_timeout 100\n</buffer>");
    let bad = bench.add("bad", 0..1);
    let mut delivered = 0;
    for n in 0..200 {
        bench.add("good", n..n + 1);
        bench.pass(SECOND);
        let picky = |_: &Attempt, chunk: &Chunk| match chunk.key.tag.as_deref() {
            Some("bad") => Err(WriteError::Failed("no".into())),
            _ => Ok(()),
        };
        delivered += bench.write_with(picky).iter().map(|(_, numbers)| numbers.len()).sum::<usize>();
        assert!(n < 10 || delivered == n as usize + 1, "{delivered} after {n}");
    }
    assert_eq!((bad.outcome(), bench.files("/aside", ".log").len()), (Some(Outcome::Settled), 1));
}

#[test]
fn used_up_retries_set_chunks_aside_and_past_the_cap_keep_them() {
    let mut bench = Bench::new("<buffer tag>\nflush_mode immediate\nretry_max_times 0\n</buffer>");
    let (small, large) = (bench.add("small", 0..2), bench.add("large", 0..1000));
    bench.write_with(down);
    assert_eq!((small.outcome(), large.outcome()), (Some(Outcome::Settled), None));
    let undeliverable =
        ChunkStore { disk: bench.disk.clone(), layout: Layout::in_folder("/aside".into()), modes: Modes::default() };
    let kept = undeliverable.recover(&Default::default(), false).unwrap();
    assert_eq!(contents(&undeliverable.view(&kept[0]).unwrap()), of("small", 0..2));
    assert_eq!(kept[0].info.reason.as_deref(), Some("the retries are used up: down"));
    bench.pass(60 * SECOND);
    assert_eq!(bench.write(), [of("large", 0..1000)]);
}

#[test]
fn the_secondary_takes_over_at_its_threshold() {
    let mut bench =
        Bench::new("<buffer>\nflush_mode immediate\nretry_timeout 100\n</buffer>\n<secondary>\n</secondary>");
    bench.add("a", 0..1);
    let only_secondary = |attempt: &Attempt, chunk: &Chunk| match attempt.target {
        Target::Secondary => Ok(()),
        _ => down(attempt, chunk),
    };
    for second in 0..=80 {
        assert_eq!(bench.write_with(only_secondary).len(), usize::from(second == 80), "at {second} s");
        bench.pass(SECOND);
    }
}

/// A buffer after a restart that found its one chunk, of the numbers 0 to 9, changed by `damage`.
fn damaged(section: &str, damage: impl Fn(&SimulatedDisk, PathBuf, Vec<u8>)) -> Bench {
    let mut bench = Bench::new(&format!("<buffer tag>\n@type file\n{section}\n</buffer>"));
    for n in 0..10 {
        bench.append("a", entries(&[json!({"n": n, "pad": "x".repeat(100)})]), Guarantee::Durable);
    }
    bench.pass(SECOND);
    let path = bench.files("/buffer", ".log").remove(0);
    damage(&bench.disk, path.clone(), bench.disk.read(&path).unwrap());
    bench.restart()
}

#[test]
fn a_damaged_chunk_gives_its_sound_part_and_the_rest_is_kept() {
    for section in ["", "compress gzip", "compress zstd"] {
        let cut = damaged(section, |disk, path, bytes| disk.write(path, &bytes[..bytes.len() * 55 / 100]));
        let zeroed = damaged(section, |disk, path, mut bytes| {
            let start = bytes.len() * 55 / 100;
            bytes[start..].fill(0);
            disk.write(path, bytes);
        });
        let extended = damaged(section, |disk, path, bytes| disk.append(path, &bytes[..20]));
        for (bench, sound) in [(cut, 5), (zeroed, 5), (extended, 10)] {
            assert_eq!(bench.flush(), [of("a", 0..sound)], "{section}");
            assert_eq!(bench.files("/aside", "").len(), 1);
        }
    }
}

#[test]
fn a_chunk_whose_meta_is_lost_goes_under_a_fallback_tag() {
    let meta = |path: PathBuf| crate::disk::with_suffix(&path, ".meta");
    for section in ["", "compress gzip", "compress zstd"] {
        let emptied = damaged(section, |disk, path, _| disk.write(meta(path), ""));
        let removed = damaged(section, |disk, path, _| disk.remove(&meta(path)).unwrap());
        for bench in [emptied, removed] {
            assert_eq!(bench.write(), [of("tailfwd.recovered", 0..10)]);
        }
    }
}

#[test]
fn a_meta_under_the_old_name_counts_where_the_one_under_the_new_name_was_never_filled() {
    let bench = damaged("", |disk, path, _| {
        let queued = path.to_string_lossy().replace(".b", ".q");
        disk.rename(&path, queued.as_ref()).unwrap();
        disk.write(format!("{queued}.meta"), "");
    });
    assert_eq!((bench.files("/buffer", ".meta").len(), bench.write()), (1, vec![of("a", 0..10)]));
}

#[test]
fn the_zeros_of_a_torn_append_do_not_take_the_saved_event_before_them() {
    for section in ["", "compress gzip", "compress zstd"] {
        for last in [json!("text"), json!(0), json!(256), json!(0.0), json!({"inner": [1, 0]})] {
            let mut bench = Bench::new(&format!("<buffer tag>\n@type file_single\n{section}\n</buffer>"));
            bench.append("a", entries(&[json!({"n": 0, "z": last})]), Guarantee::Durable);
            bench.pass(SECOND);
            bench.disk.append(&bench.files("/buffer", ".buf")[0], [0; 100]);
            assert_eq!(bench.restart().flush(), [of("a", 0..1)], "{section} {last}");
        }
    }
}

#[test]
fn zeros_do_not_pass_for_the_end_of_a_text_or_for_whole_fields() {
    for (record, cut) in [(json!({"n": 0, "z": "text"}), 2), (json!({"n": 1, "z": 1}), 3)] {
        let mut bench = Bench::new("<buffer tag>\n@type file_single\n</buffer>");
        bench.append("a", entries(&[json!({"n": 0}), record]), Guarantee::Durable);
        bench.pass(SECOND);
        let path = bench.files("/buffer", ".buf").remove(0);
        let bytes = bench.disk.read(&path).unwrap();
        bench.disk.write(path, [&bytes[..bytes.len() - cut], &[0; 100]].concat());
        assert_eq!(bench.restart().flush(), [of("a", 0..1)], "{cut}");
    }
}

#[test]
fn a_chunk_that_cannot_be_read_for_now_is_not_taken_for_damaged() {
    let bench = damaged("", |disk, path, bytes| {
        disk.remove(&path).unwrap();
        disk.write(path.to_string_lossy().replace(".b", ".q"), bytes);
    });
    let (path, now) = (bench.files("/buffer", ".log").remove(0), bench.now.instant);
    bench.disk.set_broken(&path, Some(ErrorKind::PermissionDenied));
    let attempt = bench.chunks.change(now, |ledger| ledger.begin_write(now)).unwrap();
    assert!(matches!(bench.chunks.open(&attempt, now), Err(WriteError::Failed(_))));
    bench.disk.set_broken(&path, None);
    assert_eq!(contents(&bench.chunks.open(&attempt, now).unwrap()), of("a", 0..10));
}

#[test]
fn a_deleted_chunk_file_costs_only_what_it_held() {
    let mut bench = Bench::new("<buffer>\n@type file\n</buffer>");
    bench.add("a", 0..1);
    bench.pass(SECOND);
    bench.disk.remove(&bench.files("/buffer", ".log")[0]).unwrap();
    let claim = bench.add("a", 1..2);
    (0..2).for_each(|_| bench.pass(SECOND));
    assert_eq!(claim.outcome(), Some(Outcome::Settled));
    assert_eq!(bench.restart().flush(), [of("", 1..2)]);
}

#[test]
fn a_resume_point_survives_a_crash_with_all_of_its_chunk() {
    let bench = Bench::new("<buffer>\n@type file\nflush_mode immediate\n</buffer>");
    bench.add("a", 0..3);
    let (_, chunk) = bench.begin().unwrap();
    chunk.progress.save_resume_point(b"begun".into()).unwrap();
    bench.disk.crash(&mut fastrand::Rng::with_seed(1));
    let (_, again) = bench.restart().begin().unwrap();
    assert_eq!((again.id, again.progress.resume_point()), (chunk.id, Some(b"begun".into())));
    assert_eq!(contents(&again), of("", 0..3));
}

#[tokio::test]
async fn each_output_keeps_its_own_progress_and_each_event_is_counted_once() {
    let mut bench = Bench::new("<buffer>\nflush_mode immediate\n</buffer>\n<secondary>\n</secondary>");
    let rejects: Emitter = Arc::new(crate::testing::Recorder::default());
    let pending = |chunk: &Chunk| Vec::from_iter((0..4).filter(|&index| chunk.progress().is_pending(index)));
    bench.add("a", 0..4);
    let (attempt, chunk) = bench.begin().unwrap();
    chunk.progress().mark_delivered(0);
    chunk.progress().reject(2, "odd");
    chunk.emit_rejected(&rejects).await.unwrap();
    bench.end(&attempt, down(&attempt, &chunk));

    bench.pass(10 * SECOND);
    let (attempt, chunk) = bench.begin().unwrap();
    assert_eq!(pending(&chunk), [1, 3]);
    bench.end(&attempt, Err(WriteError::Rejected("odd".into())));
    let (attempt, chunk) = bench.begin().unwrap();
    assert_eq!((&attempt.target, pending(&chunk)), (&Target::Secondary, vec![0, 1, 2, 3]));
    bench.end(&attempt, Ok(()));

    bench.add("a", 4..6);
    let (attempt, chunk) = bench.begin().unwrap();
    chunk.progress().mark_chunk_dropped();
    bench.end(&attempt, Ok(()));
    assert_eq!([Count::Delivered, Count::Refused].map(|what| bench.chunks.counters.get(what)), [3, 2]);
}

#[test]
fn a_retry_waits_as_long_as_the_destination_has_asked() {
    for (error, others_wait) in [
        (WriteError::Unreachable as fn(String) -> WriteError, true),
        (WriteError::Failed, false),
        (WriteError::Blocked, false),
    ] {
        let mut bench = Bench::new("<buffer tag>\nflush_mode immediate\n</buffer>");
        bench.add("a", 0..3);
        let (attempt, chunk) = bench.begin().unwrap();
        chunk.progress().mark_dropped(1);
        chunk.progress().delay_retry(30 * SECOND);
        bench.end(&attempt, Err(error("busy".into())));
        bench.add("b", 3..4);
        bench.pass(29 * SECOND);
        assert_eq!(bench.write().len(), usize::from(!others_wait));
        bench.pass(SECOND);
        bench.write();
        assert_eq!([Count::Delivered, Count::Refused].map(|what| bench.chunks.counters.get(what)), [3, 1]);
    }
}

#[tokio::test]
async fn a_rejected_event_that_cannot_be_stored_is_pending_again() {
    struct Failing;
    impl Sink for Failing {
        fn take(&self, _: Batch, _: &mut Pressure) {}
    }
    let chunk = crate::testing::chunk_of(&[json!({"n": 0})]);
    chunk.progress().reject(0, "odd");
    chunk.emit_rejected(&(Arc::new(Failing) as Emitter)).await.unwrap_err();
    assert_eq!((chunk.progress().is_pending(0), chunk.progress.rejected()), (true, 0));
}

fn meter() -> Arc<Meter> {
    Meter::new(crate::metrics::report::About::internal("test"), None, Default::default())
}

impl BufferMemory {
    pub fn with_default_budget() -> Self {
        Self::new(&Arc::default(), &meter())
    }
}

impl Settings {
    pub fn read(
        output: &crate::config::Section,
        profile: &Profile,
        modes: Modes,
    ) -> Result<Self, crate::config::Error> {
        super::BufferSection::read(output.untracked())?.settings(output.untracked(), profile, modes)
    }
}
