//! Order and receipts when the batches of one file are routed on several threads.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::json;

use super::{Action, Exits, Router, Rule, Workers};
use crate::config::TagPattern;
use crate::event::{Batch, Entries, Guarantee, Outcome, Receipt, Tag};
use crate::metrics::Meter;
use crate::pipeline::source_routes::SourceRoutes;
use crate::plugin::{Emitter, Filter, Filtered, Pressure, Sink, Store};
use crate::resources::{CpuPool, JobQueue, Sequence};
use crate::testing::{entries, records};

const BATCHES: u64 = 200;

/// What the seed has chosen for a batch. The filter that is named acts on it.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Delivered,
    Dropped(usize),
    Rejected(usize),
    Panics(usize),
}

/// The numbers of the batches that have arrived somewhere, in their order.
#[derive(Default)]
struct Arrivals(Mutex<Vec<u64>>);

fn number(entries: &Entries) -> u64 {
    records(entries)[0]["n"].as_u64().unwrap()
}

impl Sink for Arrivals {
    fn take(&self, batch: Batch, _: &mut Pressure) {
        self.0.lock().push(number(&batch.entries));
        batch.receipt.settle();
    }
}

#[derive(Clone)]
struct Scripted {
    index: usize,
    seed: u64,
    fates: Arc<[Fate]>,
    /// Only a filter without forks records what it sees.
    seen: Option<Arc<Arrivals>>,
}

impl Filter for Scripted {
    fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
        let n = number(entries);
        (0..Rng::with_seed(self.seed ^ n << 8 ^ self.index as u64).u32(..4)).for_each(|_| std::thread::yield_now());
        self.seen.iter().for_each(|seen| seen.0.lock().push(n));
        match self.fates[n as usize] {
            Fate::Dropped(index) if index == self.index => {}
            Fate::Rejected(index) if index == self.index => entries.iter().for_each(|event| out.reject(event, "no")),
            Fate::Panics(index) if index == self.index => std::panic::resume_unwind(Box::new(())),
            _ => entries.iter().for_each(|event| out.entries.push_event(event)),
        }
    }

    fn fork(&self) -> Option<Box<dyn Filter>> {
        self.seen.is_none().then(|| Box::new(self.clone()) as _)
    }
}

fn router(filters: &[Scripted], output: Emitter, is_relabel: bool, rejects: Emitter) -> Arc<Router> {
    let rule = |action| Rule {
        version: String::new(),
        pattern: TagPattern::new("**").unwrap(),
        workers: Workers::default(),
        meter: Meter::agent().clone(),
        action,
        restores_order: is_relabel,
        has_emitter: false,
        link: None,
        gates: Vec::new(),
    };
    let exits = Exits {
        label: String::new(),
        last_resort: rejects.clone(),
        unmatched: rejects.clone(),
        rejects,
        watchers: Arc::default(),
    };
    let router = Router::new(exits);
    let filters = filters.iter().map(|filter| Action::filter(Box::new(filter.clone())));
    router.set_rules(filters.chain([Action::Output(Store { output, selector: None })]).map(rule).collect());
    router
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut fate = |_| match (rng.u8(..20), rng.usize(..4)) {
        (0, filter) => Fate::Dropped(filter),
        (1, filter) => Fate::Rejected(filter),
        (2, filter) => Fate::Panics(filter),
        _ => Fate::Delivered,
    };
    let fates: Arc<[Fate]> = (0..BATCHES).map(&mut fate).collect();
    let filters =
        [0, 1, 2, 3].map(|index| Scripted { index, seed, fates: fates.clone(), seen: rng.bool().then(Arc::default) });
    let [delivered, rejected] = [(); 2].map(|()| Arc::<Arrivals>::default());
    let label = router(&filters[2..], delivered.clone(), false, rejected.clone());
    let root = router(&filters[..2], label.emitter(), true, rejected.clone());
    let routes = Arc::<SourceRoutes>::default();
    let source = routes.add(root.emitter(), Meter::agent().clone(), None);

    let cpu = Arc::<CpuPool>::default();
    cpu.set_workers(rng.usize(2..6));
    let mut jobs = JobQueue::new(cpu);
    let sequence = Arc::<Sequence>::default();
    let mut claims = Vec::new();
    std::thread::scope(|scope| {
        for n in 0..BATCHES {
            let (receipt, claim) = Receipt::issue(Guarantee::Durable);
            let entry = sequence.add();
            let source = source.clone();
            claims.push(claim);
            jobs.push(move || {
                let mut pressure = Pressure::default();
                pressure.route.place = Some(entry.place());
                source.take(Batch { tag: "a".into(), entries: entries(&[json!({"n": n})]), receipt }, &mut pressure);
            });
            if rng.u8(..40) == 0 {
                scope.spawn(|| {
                    let reloaded = Arc::<SourceRoutes>::default();
                    reloaded.add(root.emitter(), Meter::agent().clone(), None);
                    routes.pause();
                    routes.resume_with(&reloaded);
                });
            }
        }
        jobs.finish();
    });

    let batches = |keep: &dyn Fn(Fate) -> bool| Vec::from_iter((0..BATCHES).filter(|&n| keep(fates[n as usize])));
    assert_eq!(*delivered.0.lock(), batches(&|fate| fate == Fate::Delivered), "seed {seed}");
    assert_eq!(*rejected.0.lock(), batches(&|fate| matches!(fate, Fate::Rejected(_))), "seed {seed}");
    for (index, seen) in filters.iter().filter_map(|filter| Some((filter.index, filter.seen.as_ref()?))) {
        let arrives = |fate| match fate {
            Fate::Delivered => true,
            Fate::Dropped(last) | Fate::Rejected(last) | Fate::Panics(last) => index <= last,
        };
        assert_eq!(*seen.0.lock(), batches(&arrives), "filter {index}, seed {seed}");
    }
    for (claim, fate) in claims.iter().zip(&*fates) {
        let expected = if matches!(fate, Fate::Panics(_)) { Outcome::Failed } else { Outcome::Settled };
        assert_eq!(claim.outcome(), Some(expected), "seed {seed}");
    }
}

#[test]
fn batches_keep_their_order_and_their_receipts_through_forks_labels_panics_and_reloads() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _context = runtime.enter();
    (0..30).for_each(run);
}
