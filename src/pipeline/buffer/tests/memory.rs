//! Buffers within the memory budget, and at their limits.

use super::*;

const LIMIT: usize = 8 << 20;

fn budget() -> Arc<MemoryBudget> {
    Arc::new(MemoryBudget::new(LIMIT))
}

fn bench_within(budget: &Arc<MemoryBudget>, text: &str) -> Bench {
    Bench::within(budget, Arc::default(), text, Now::read())
}

/// Appends one event of about 250 kB.
fn add_large(bench: &Bench, n: u64) -> Claim {
    let mut entries = Entries::default();
    entries.push(NOW, |out| out.extend(rmp_serde::to_vec(&json!({"n": n, "pad": "x".repeat(250_000)})).unwrap()));
    bench.append("a", entries, Guarantee::Durable)
}

fn numbers(chunks: Vec<(String, Vec<u64>)>) -> Vec<u64> {
    chunks.into_iter().flat_map(|(_, numbers)| numbers).collect()
}

#[test]
fn in_an_outage_chunks_go_to_disk_and_the_source_reads_on_up_to_the_total_limit() {
    for kind in ["", "@type memory"] {
        let budget = budget();
        let mut bench =
            bench_within(&budget, &format!("<buffer>\n{kind}\nchunk_limit_size 1m\ntotal_limit_size 20m\n</buffer>"));
        let mut count = 0;
        while !bench.is_paused(Guarantee::Durable) {
            add_large(&bench, count);
            count += 1;
            bench.write_with(down);
            assert!(budget.used() < LIMIT / 2, "{} bytes after {count} events", budget.used());
            bench.pass(Duration::ZERO);
        }
        assert_eq!(count, 84);
        assert_eq!(numbers(bench.flush()), Vec::from_iter(0..count));
        assert_eq!(budget.used(), 0);
    }
}

#[test]
fn an_idle_buffer_spills_when_it_is_the_largest_holder() {
    let budget = budget();
    let [mut idle, mut growing] = [(); 2].map(|()| bench_within(&budget, "<buffer>\nflush_mode lazy\n</buffer>"));
    let claims = Vec::from_iter((0..10).map(|n| add_large(&idle, n)));
    idle.pass(Duration::ZERO);
    assert_eq!(idle.disk.files().len(), 0);
    while budget.used() <= LIMIT / 2 {
        add_large(&growing, 0);
    }
    [&mut idle, &mut growing].into_iter().for_each(|bench| bench.pass(Duration::ZERO));
    assert_eq!((idle.disk.files().len(), growing.disk.files().len()), (2, 0));
    assert!(claims.iter().all(|claim| claim.outcome() == Some(Outcome::Settled)));
}

#[test]
fn a_buffer_that_cannot_spill_pauses_only_its_own_sources() {
    let budget = budget();
    let mut dead = bench_within(&budget, "<buffer>\nflush_mode lazy\nchunk_limit_size 1m\n</buffer>");
    let healthy = bench_within(&budget, "<buffer>\nflush_mode immediate\n</buffer>");
    dead.disk.set_capacity(Some(0));
    let mut count = 0;
    while !dead.is_paused(Guarantee::Durable) {
        add_large(&dead, count);
        count += 1;
        dead.write_with(down);
        dead.pass(Duration::ZERO);
    }
    assert!((LIMIT..LIMIT + (1 << 20)).contains(&budget.used()), "{}", budget.used());
    add_large(&healthy, 0);
    assert!(!healthy.is_paused(Guarantee::Durable));
    dead.pass(60 * SECOND);
    assert_eq!(numbers(dead.write()), Vec::from_iter(0..count));
}

#[test]
fn drop_oldest_chunk_never_pauses_a_memory_buffer_that_cannot_spill_and_keeps_what_is_on_disk() {
    let budget = budget();
    let mut bench =
        bench_within(&budget, "<buffer>\nchunk_limit_size 1m\noverflow_action drop_oldest_chunk\n</buffer>");
    for n in 0..100 {
        if n == 20 {
            bench.disk.set_capacity(Some(bench.disk.used()));
        }
        add_large(&bench, n);
        bench.write_with(down);
        bench.pass(Duration::ZERO);
        assert!(!bench.is_paused(Guarantee::Durable) && budget.used() < LIMIT + (1 << 20), "{n}");
    }
    let delivered = numbers(bench.flush());
    assert!(delivered.starts_with(&Vec::from_iter(0..16)) && delivered.ends_with(&Vec::from_iter(80..100)));
    assert_eq!(bench.chunks.counters.get(Count::Overflow), 100 - delivered.len() as u64);
}

#[test]
fn writes_that_hang_do_not_keep_more_and_more_chunks_in_memory() {
    let budget = budget();
    let mut bench = bench_within(&budget, "<buffer>\nchunk_limit_size 1m\nflush_thread_count 16\n</buffer>");
    let mut writes = Vec::new();
    for n in 0..65 {
        add_large(&bench, n);
        writes.extend(bench.begin());
        bench.pass(Duration::ZERO);
    }
    writes.extend(bench.begin());
    let in_memory: usize = writes.iter().flat_map(|(_, chunk)| &chunk.unsaved).map(|block| block.capacity()).sum();
    assert_eq!(writes.len(), 16);
    assert!(in_memory <= budget.used() && budget.used() < LIMIT, "{in_memory} of {}", budget.used());
}

#[test]
fn a_full_buffer_makes_no_chunk_for_each_further_batch() {
    let bench = Bench::new("<buffer>\ntotal_limit_size 100\nflush_mode lazy\n</buffer>");
    (0..50).for_each(|n| drop(bench.add("a", n..n + 1)));
    assert_eq!(bench.write(), [of("", 0..50)]);
}

#[test]
fn chunks_that_are_saved_together_survive_a_power_cut_at_any_step() {
    for (seed, kind) in (0..120).zip(["file", "file_single"].iter().cycle()) {
        let mut bench = Bench::new(&format!("<buffer tag>\n@type {kind}\n</buffer>"));
        let mut claims = Vec::from_iter(["a", "b"].map(|tag| (tag, 0, bench.add(tag, 0..1))));
        bench.pass(SECOND);
        claims.extend(["a", "b", "c", "d"].map(|tag| (tag, 1, bench.add(tag, 1..2))));
        bench.disk.set_fuse(Some(seed as u32 / 4));
        bench.pass(SECOND);
        bench.disk.crash(&mut fastrand::Rng::with_seed(seed));
        bench.disk.set_fuse(None);
        claims.retain(|(.., claim)| claim.outcome() == Some(Outcome::Settled));
        assert!(seed < 116 || claims.len() == 6);
        let found = bench.restart().flush();
        for (tag, n, _) in claims {
            assert!(found.iter().any(|(own, numbers)| own == tag && numbers.contains(&n)), "seed {seed}: {found:?}");
        }
    }
}
