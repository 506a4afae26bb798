//! Passes batches through the filters of one label to the first output that matches their tag and content.

mod loops;
#[cfg(test)]
mod order_tests;
mod selective;
mod worker;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::RwLock;
use twox_hash::XxHash3_64;

pub use loops::MAX_HOPS;
pub use selective::Selective;
pub use worker::Workers;

use self::loops::LoopCheck;
use crate::config::TagPattern;
use crate::event::{Batch, Guarantee, Receipt, Tag};
use crate::metrics::{Count, Meter, warn_throttled};
use crate::pipeline::watch::{Step, Watchers};
use crate::plugin::{Emitter, Filter, Filtered, Gate, Pressure, ReplayPoint, RouteProbe, Service, Sink, Store};
use crate::resources::Forks;
use crate::text::BacktrackLimit;

/// Tags come from outside, so the cache of routes is cleared when it has this many.
const MAX_CACHED_ROUTES: usize = 16_384;
const LONGEST_CACHED_TAG: usize = 1 << 10;

/// What can keep a filter or output from taking batches for a while, such as a child process that restarts.
pub type Gates = Vec<Arc<dyn Gate>>;

pub struct Rule {
    /// For a filter: its name in a replay point.
    pub version: String,
    pub pattern: TagPattern,
    pub workers: Workers,
    pub meter: Arc<Meter>,
    pub action: Action,
    /// For an output: it takes batches in any order, because it or the router behind it restores their order.
    pub restores_order: bool,
    /// For a filter: it may send events along another route.
    pub has_emitter: bool,
    /// For a filter: its `Filter::link`.
    pub link: Option<u32>,
    /// For a filter.
    pub gates: Gates,
}

pub enum Action {
    Filter(Forks<Box<dyn Filter>>),
    Output(Store),
}

impl Action {
    pub fn filter(filter: Box<dyn Filter>) -> Self {
        Self::Filter(Forks::new(filter, |filter| filter.fork()))
    }
}

pub struct Router {
    rules: OnceLock<Vec<Rule>>,
    /// For each tag, the rules that match it.
    routes: RwLock<HashMap<Tag, Arc<[usize]>>>,
    exits: Exits,
}

/// Where a router sends the events that no rule can take, and who watches it.
pub struct Exits {
    /// The name under which a replay finds this router again.
    pub label: String,
    /// For events that a filter rejects, or that are in a loop.
    pub rejects: Emitter,
    /// For events that are still in a loop after they were rejected.
    pub last_resort: Emitter,
    /// For events that no `<match>` takes.
    pub unmatched: Emitter,
    pub watchers: Arc<Watchers>,
}

impl Router {
    /// The rules are set later, since their plugins need emitters for the routers.
    pub fn new(exits: Exits) -> Arc<Self> {
        Arc::new(Self { rules: OnceLock::new(), routes: RwLock::default(), exits })
    }

    pub fn set_rules(self: &Arc<Self>, rules: Vec<Rule>) {
        self.rules.get_or_init(|| rules);
        for (rule, filter) in self.filters() {
            filter.with(|filter| filter.set_downstream(Arc::new(Downstream { router: Arc::downgrade(self), rule })));
        }
    }

    /// The emitter does not keep the router alive, since the router owns the plugins that hold it.
    pub fn emitter(self: &Arc<Self>) -> Emitter {
        Arc::new(RouterEmitter(Arc::downgrade(self)))
    }

    pub fn label(&self) -> &str {
        &self.exits.label
    }

    fn rules(&self) -> &[Rule] {
        self.rules.get().map_or(&[], Vec::as_slice)
    }

    fn filters(&self) -> impl Iterator<Item = (usize, &Forks<Box<dyn Filter>>)> {
        self.rules().iter().enumerate().filter_map(|(index, rule)| match &rule.action {
            Action::Filter(filter) => Some((index, filter)),
            Action::Output(_) => None,
        })
    }

    /// The filters that have a timer, each with its period.
    pub fn timers(&self) -> Vec<(usize, Duration)> {
        self.filters().filter_map(|(index, filter)| Some((index, filter.with(|filter| filter.period())?))).collect()
    }

    pub fn tick(&self, rule: usize) {
        self.call_filter(rule, |filter, out| filter.tick(out));
    }

    /// Calls a filter without a batch. The events that it releases ignore backpressure. Returns whether there were any.
    fn call_filter(&self, rule: usize, call: fn(&mut dyn Filter, &mut Filtered)) -> bool {
        let Some(Rule { action: Action::Filter(filter), meter, .. }) = self.rules().get(rule) else { return false };
        let mut has_released = false;
        contain_panic(|| {
            let mut out = Filtered::new(Receipt::issue(Guarantee::Buffered).0, 0);
            let entered = meter.enter();
            filter.with(|filter| call(&mut **filter, &mut out));
            self.count_call(meter, 0, &out);
            drop(entered);
            has_released = !out.released.is_empty();
            // The filter has counted these events, and no source is known for them.
            let mut pressure = Pressure::default();
            pressure.route.sender = Some(Meter::agent().clone());
            self.release(&mut out, (rule, &[]), &mut pressure);
            for entries in [out.entries].into_iter().chain(out.rejected.map(|(entries, _)| entries)) {
                if !entries.is_empty() {
                    let batch = Batch { tag: "tailfwd.untagged".into(), entries, receipt: out.receipt.split() };
                    self.exits.rejects.reject_for(meter, batch, "a filter gave events without a tag", &mut pressure);
                }
            }
        });
        has_released
    }

    fn route(&self, tag: &Tag) -> Result<Arc<[usize]>, BacktrackLimit> {
        if let Some(route) = self.routes.read().get(tag) {
            return Ok(route.clone());
        }
        let verdicts =
            self.rules().iter().enumerate().map(|(index, rule)| Ok(rule.pattern.try_match(tag)?.then_some(index)));
        let route: Arc<[usize]> = verdicts.filter_map(Result::transpose).collect::<Result<_, BacktrackLimit>>()?;
        if tag.len() > LONGEST_CACHED_TAG {
            return Ok(route);
        }
        let mut routes = self.routes.write();
        if routes.len() >= MAX_CACHED_ROUTES {
            routes.clear();
        }
        routes.insert(tag.clone(), route.clone());
        Ok(route)
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        let worker = route.pressure.route.worker;
        let mut may_divert = false;
        let indexes = self.route(tag).unwrap_or_default();
        for rule in indexes.iter().map(|&index| &self.rules()[index]).filter(|rule| rule.workers.include(worker)) {
            let address = std::ptr::from_ref(rule).addr() as u64;
            route.id = XxHash3_64::oneshot([route.id, address].map(u64::to_ne_bytes).as_flattened());
            match &rule.action {
                Action::Filter(filter) => {
                    route.serial_filter = route.serial_filter.or(filter.is_serial().then_some(address));
                    may_divert |= rule.has_emitter;
                    route.pressure.add_full(&rule.gates);
                }
                Action::Output(store) if may_divert => {
                    // The events may never reach this output, so its backpressure must not hold them up.
                    let earlier = route.pressure.clone();
                    store.probe(tag, route);
                    route.pressure = earlier;
                    route.is_unpredictable = true;
                    return;
                }
                Action::Output(store) => return store.probe(tag, route),
            }
        }
    }

    /// Routes dead letters again. They skip the filters that they have `passed`, and pass any that were added since.
    pub fn resume(&self, batch: Batch, passed: &[String], pressure: &mut Pressure) {
        contain_panic(|| self.dispatch(batch, (0, passed), pressure));
    }

    /// Calls `exit` with the replay point of a batch that has passed the filters among `rules`, and `passed` before.
    #[cold]
    fn leave(&self, rules: &[usize], passed: &[String], pressure: &mut Pressure, exit: impl FnOnce(&mut Pressure)) {
        let filters =
            rules.iter().map(|&index| &self.rules()[index]).filter(|rule| matches!(rule.action, Action::Filter(_)));
        let others = filters.map(|rule| &rule.version).filter(|version| !passed.contains(version));
        let passed = passed.iter().chain(others).cloned().collect();
        let point = ReplayPoint::Label { name: self.exits.label.clone(), worker: pressure.route.worker, passed };
        pressure.route.replay_point = Some(Box::new(point));
        exit(pressure);
        pressure.route.replay_point = None;
    }

    fn dispatch(&self, mut batch: Batch, (first_rule, passed): (usize, &[String]), pressure: &mut Pressure) {
        let worker = pressure.route.worker;
        let applies = |&&index: &&usize| {
            let rule = &self.rules()[index];
            index >= first_rule && rule.workers.include(worker) && !passed.contains(&rule.version)
        };
        let Ok(route) = self.route(&batch.tag) else {
            let reject = |pressure: &mut Pressure| self.exits.rejects.reject(batch, BacktrackLimit::REASON, pressure);
            return self.leave(&[], passed, pressure, reject);
        };
        // The results of the next filters, if an earlier one has run them too, and how many events it gave the next.
        let mut following = Vec::<Filtered>::new().into_iter();
        let mut handed_on = 0;
        for (position, &index) in route.iter().enumerate().filter(|(_, index)| applies(index)) {
            if batch.entries.is_empty() && following.len() == 0 {
                break;
            }
            let filter = match &self.rules()[index].action {
                Action::Output(store) => {
                    if store.selector.is_some() || !self.rules()[index].restores_order {
                        pressure.route.wait_for_earlier_batches();
                    }
                    let taken = store.take_from(&mut batch, pressure);
                    pressure.sender().add(Count::Passed, taken);
                    continue;
                }
                Action::Filter(filter) => filter,
            };
            let Batch { tag, entries, receipt } = batch;
            let known = following.next();
            let is_known = known.is_some();
            let mut out = match known {
                Some(out) => {
                    receipt.settle();
                    out
                }
                None => Filtered::new(receipt, entries.bytes().len() * 9 / 8),
            };
            // A watcher wants to see what each filter makes of the events.
            if !is_known && self.rules()[index].link.is_some() && !self.exits.watchers.are_watching() {
                let later = route[position + 1..].iter().filter(applies);
                out.followers = later.map_while(|&index| self.rules()[index].link).collect();
            }
            let meter = &self.rules()[index].meter;
            let entered = meter.enter();
            // Every batch takes each step in order, even if it has nothing to do there.
            let mut call = || {
                if !is_known {
                    filter.with(|filter| filter.filter(&tag, &entries, &mut out));
                    following = std::mem::take(&mut out.following).into_iter();
                }
            };
            if filter.is_serial() {
                pressure.route.in_order(call)
            } else {
                call()
            }
            self.exits.watchers.show(meter, &tag, Step::Filtered(&out.entries));
            let (filtered, added) = self.count_call(meter, entries.count() + handed_on, &out);
            handed_on = out.handed_on;
            meter.add(Count::Bytes, out.entries.bytes().len());
            drop(entered);
            pressure.sender().add(Count::Filtered, filtered);
            pressure.sender().add(Count::Added, added);
            out.join_receipts();
            pressure.absorb(&mut out.pressure);
            pressure.add_full(&self.rules()[index].gates);
            self.release(&mut out, (index, passed), pressure);
            if let Some((entries, reason)) = out.rejected {
                let rejected = Batch { tag: tag.clone(), entries, receipt: out.receipt.split() };
                let reject =
                    |pressure: &mut Pressure| self.exits.rejects.reject_for(meter, rejected, &reason, pressure);
                self.leave(&route[..position], passed, pressure, reject);
            }
            batch = Batch { tag, entries: out.entries, receipt: out.receipt };
        }
        if !batch.entries.is_empty() {
            pressure.sender().add(Count::Unmatched, batch.entries.count());
            self.exits.watchers.show(pressure.sender(), &batch.tag, Step::Unmatched(&batch.entries));
            warn_throttled!(batch.tag, count = batch.entries.count(); tag = &*batch.tag, "no patterns matched");
            pressure.route.wait_for_earlier_batches();
            return self.leave(&route, passed, pressure, |pressure| self.exits.unmatched.take(batch, pressure));
        }
        batch.receipt.settle();
    }

    fn release(&self, out: &mut Filtered, (rule, passed): (usize, &[String]), pressure: &mut Pressure) {
        for (emitter, batch) in out.released.drain(..) {
            pressure.route.wait_for_earlier_batches();
            match emitter {
                Some(emitter) => emitter.take(batch, pressure),
                None => self.dispatch(batch, (rule + 1, passed), pressure),
            }
        }
        if let Some((queue, batch)) = out.deferred.take() {
            pressure.route.wait_for_earlier_batches();
            queue.take(batch, pressure);
        }
    }

    /// Counts one call of a filter. Returns by how many events the batch has shrunk, and by how many it has grown.
    fn count_call(&self, meter: &Meter, received: usize, out: &Filtered) -> (usize, usize) {
        out.released
            .iter()
            .for_each(|(_, batch)| self.exits.watchers.show(meter, &batch.tag, Step::Filtered(&batch.entries)));
        let passed = out.entries.count()
            + out.handed_on
            + out.deferred.as_ref().map_or(0, |(_, batch)| batch.entries.count())
            + out.released.iter().map(|(_, batch)| batch.entries.count()).sum::<usize>();
        let rejected = out.rejected.as_ref().map_or(0, |(entries, _)| entries.count());
        let filtered = received.saturating_sub(passed + rejected);
        let added = (passed + rejected).saturating_sub(received);
        meter.add(Count::Received, received);
        meter.add(Count::Passed, passed);
        meter.add(Count::Rejected, rejected);
        meter.add(Count::Filtered, filtered);
        meter.add(Count::Added, added);
        (filtered, added)
    }
}

/// Makes the filters of all labels emit the events that they hold.
pub struct Filters(pub Vec<Arc<Router>>);

#[async_trait]
impl Service for Filters {
    /// A filter in another label may hold the released events again, so this takes several rounds. The filters hold no
    /// events afterwards, so this returns false.
    async fn emit_held(&self) -> bool {
        for _ in 0..MAX_HOPS {
            let filters = self.0.iter().flat_map(|router| router.filters().map(move |(rule, _)| (router, rule)));
            if filters.filter(|(router, rule)| router.call_filter(*rule, |filter, out| filter.finish(out))).count() == 0
            {
                break;
            }
        }
        false
    }
}

struct RouterEmitter(Weak<Router>);

impl Sink for RouterEmitter {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let Some(router) = self.0.upgrade() else { return };
        // The batch of an `@ERROR` label has not left the pipeline after all.
        pressure.route.replay_point = None;
        let worker = pressure.route.worker;
        let verdict = loops::enter(&mut pressure.route, Arc::as_ptr(&router).addr(), batch.entries.count());
        contain_panic(|| match verdict {
            LoopCheck::Loops => router.leave(&[], &[], pressure, |pressure| {
                router.exits.rejects.reject(batch, "the routes form a loop", pressure)
            }),
            LoopCheck::LoopsAgain => router.exits.last_resort.take(batch, pressure),
            LoopCheck::Continue => router.dispatch(batch, (0, &[]), pressure),
        });
        // A panic skips the calls that would restore the worker.
        pressure.route.worker = worker;
        pressure.route.routers.pop();
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        let Some(router) = self.0.upgrade() else { return };
        let address = Arc::as_ptr(&router).addr();
        // The tag never changes in a probe, so a second visit would find nothing new.
        if !route.pressure.route.routers.contains(&address) {
            route.pressure.route.routers.push(address);
            router.probe(tag, route);
        }
    }
}

/// The rules after a filter, for the batches that it has deferred.
struct Downstream {
    router: Weak<Router>,
    rule: usize,
}

impl Sink for Downstream {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let Some(router) = self.router.upgrade() else { return };
        let meter = &router.rules()[self.rule].meter;
        meter.add(Count::Bytes, batch.entries.bytes().len());
        router.exits.watchers.show(meter, &batch.tag, Step::Filtered(&batch.entries));
        contain_panic(|| router.dispatch(batch, (self.rule + 1, &[]), pressure));
    }
}

/// A plugin's panic fails the receipt of one batch, and does not end the source's thread.
fn contain_panic(call: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(call)).is_err() {
        warn_throttled!((); "a plugin panicked, and its batch has failed");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{Entries, Outcome};
    use crate::testing::{Recorder, entries};

    struct Scripted(fn(&Entries, &mut Filtered));

    impl Filter for Scripted {
        fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
            self.0(entries, out);
        }
    }

    fn filter(pattern: &str, script: fn(&Entries, &mut Filtered)) -> Rule {
        Rule {
            version: String::new(),
            meter: Meter::current(),
            pattern: TagPattern::new(pattern).unwrap(),
            workers: Workers::default(),
            action: Action::filter(Box::new(Scripted(script))),
            restores_order: false,
            has_emitter: false,
            link: None,
            gates: Vec::new(),
        }
    }

    fn output(pattern: &str, emitter: Emitter) -> Rule {
        Rule {
            version: String::new(),
            meter: Meter::current(),
            pattern: TagPattern::new(pattern).unwrap(),
            workers: Workers::default(),
            action: Action::Output(Store { output: emitter, selector: None }),
            restores_order: false,
            has_emitter: false,
            link: None,
            gates: Vec::new(),
        }
    }

    fn new_router(rejects: Emitter, last_resort: Emitter, unmatched: Emitter) -> Arc<Router> {
        Router::new(Exits { label: String::new(), rejects, last_resort, unmatched, watchers: Arc::default() })
    }

    fn send(router: &Arc<Router>, tag: &str) -> Option<Outcome> {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let entries = entries(&[json!({"n": 1}), json!({"n": 2})]);
        drop(router.emitter().emit(Batch { tag: tag.into(), entries, receipt }));
        claim.outcome()
    }

    #[test]
    fn a_long_tag_is_routed_but_not_remembered() {
        let events = Arc::new(Recorder::default());
        let router = new_router(events.clone(), events.clone(), Arc::new(Recorder::default()));
        router.set_rules(vec![output("**", events.clone())]);
        for length in [LONGEST_CACHED_TAG, LONGEST_CACHED_TAG + 1] {
            send(&router, &"t".repeat(length));
        }
        assert_eq!((events.records().len(), router.routes.read().len()), (4, 1));
    }

    #[test]
    fn what_a_timer_leaves_without_a_tag_is_not_lost() {
        let rejects = Arc::new(Recorder::default());
        let router = new_router(rejects.clone(), rejects.clone(), Arc::new(Recorder::default()));
        router.set_rules(vec![filter("**", |_, _| ())]);
        router.call_filter(0, |_, out| {
            out.entries = entries(&[json!({"n": 1})]);
            out.reject(entries(&[json!({"n": 2})]).iter().next().unwrap(), "why");
        });
        assert_eq!(rejects.records(), [json!({"n": 1}), json!({"n": 2})]);
    }

    #[test]
    fn filters_run_up_to_the_first_output_that_matches() {
        let [first, second, rejects]: [Arc<Recorder>; 3] = Default::default();
        let router = new_router(rejects.clone(), rejects.clone(), Arc::new(Recorder::default()));
        router.set_rules(vec![
            filter("a.*", |entries, out| {
                let events: Vec<_> = entries.iter().collect();
                out.entries.push_event(events[0]);
                out.reject(events[1], "odd");
            }),
            output("a.b", first.clone()),
            filter("**", |_, _| {}),
            output("a.*", second.clone()),
        ]);
        for tag in ["a.b", "a.c", "unmatched"] {
            assert_eq!(send(&router, tag), Some(Outcome::Settled));
        }
        assert_eq!((first.records(), second.records()), (vec![json!({"n": 1})], vec![]));
        assert_eq!(rejects.records(), [json!({"n": 2}), json!({"n": 2})]);
    }

    #[tokio::test]
    async fn a_stop_releases_what_one_label_hands_to_an_earlier_one() {
        let rig = crate::testing::Rig::new();
        let routers =
            [(); 2].map(|()| new_router(rig.rejects.clone(), rig.rejects.clone(), Arc::new(Recorder::default())));
        for (router, next) in routers.iter().zip([rig.events.clone(), routers[0].emitter()]) {
            let keeper = Action::filter(Box::new(Keeper(Vec::new())));
            router.set_rules(vec![Rule { action: keeper, ..output("**", next.clone()) }, output("**", next)]);
        }
        assert_eq!(send(&routers[1], "a"), None);
        Filters(routers.into()).emit_held().await;
        assert_eq!(rig.events.records().len(), 2);
    }

    struct Keeper(Vec<Batch>);

    impl Filter for Keeper {
        fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
            self.0.push(Batch { tag: tag.clone(), entries: entries.clone(), receipt: out.hold() });
        }

        fn finish(&mut self, out: &mut Filtered) {
            self.0.drain(..).for_each(|batch| out.release(batch));
        }
    }

    #[test]
    fn a_panic_fails_one_batch() {
        let sink = Arc::new(Recorder::default());
        let router = new_router(sink.clone(), sink.clone(), Arc::new(Recorder::default()));
        router.set_rules(vec![filter("bad", |_, _| panic!("on purpose")), output("**", sink.clone())]);
        assert_eq!([send(&router, "bad"), send(&router, "good")], [Some(Outcome::Failed), Some(Outcome::Settled)]);
    }

    struct Fork(Vec<Emitter>);

    impl Sink for Fork {
        fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
            for next in &self.0 {
                next.take(Batch { tag: tag.clone(), entries: entries.clone(), receipt: receipt.split() }, pressure);
            }
            receipt.settle();
        }
    }

    #[test]
    fn a_loop_that_multiplies_its_events_is_cut_short_and_spares_other_labels() {
        for errors_loop_too in [false, true] {
            let [caught, delivered]: [Arc<Recorder>; 2] = Default::default();
            let errors = new_router(caught.clone(), caught.clone(), Arc::new(Recorder::default()));
            let [router, other] =
                [(); 2].map(|()| new_router(errors.emitter(), caught.clone(), Arc::new(Recorder::default())));
            let fork = Fork(vec![router.emitter(), router.emitter(), other.emitter()]);
            router.set_rules(vec![output("loop", Arc::new(fork)), output("**", delivered.clone())]);
            other.set_rules(vec![output("**", delivered.clone())]);
            errors.set_rules(vec![output("**", if errors_loop_too { router.emitter() } else { caught.clone() })]);
            assert_eq!(send(&router, "loop"), Some(Outcome::Settled));
            let counts = [&caught, &delivered].map(|recorder| recorder.records().len());
            assert!(counts.iter().all(|count| (MAX_HOPS..8 * MAX_HOPS).contains(count)), "{counts:?}");
            assert_eq!(send(&router, "straight"), Some(Outcome::Settled));
            assert_eq!(delivered.records().len(), counts[1] + 2);
        }
    }

    #[test]
    fn a_loop_ends_in_the_error_label_or_if_that_loops_too_in_the_last_resort() {
        let last_resort = Arc::new(Recorder::default());
        let errors = new_router(last_resort.clone(), last_resort.clone(), Arc::new(Recorder::default()));
        let router = new_router(errors.emitter(), last_resort.clone(), Arc::new(Recorder::default()));
        router.set_rules(vec![output("**", router.emitter())]);
        let caught = Arc::new(Recorder::default());
        errors.set_rules(vec![output("again", router.emitter()), output("**", caught.clone())]);
        assert_eq!([send(&router, "once"), send(&router, "again")], [Some(Outcome::Settled); 2]);
        assert_eq!((caught.records().len(), last_resort.records().len()), (2, 2));
    }

    #[test]
    fn a_tag_on_which_a_pattern_gives_up_passes_no_filter_by() {
        let (events, rejects) = (Arc::new(Recorder::default()), Arc::new(Recorder::default()));
        let router = new_router(rejects.clone(), events.clone(), events.clone());
        router.set_rules(vec![filter(r"/(a|a)*\1/", |_, _| {}), output("**", events.clone())]);
        assert_eq!(send(&router, &("a".repeat(80) + "!")), Some(Outcome::Settled));
        assert_eq!((events.events().len(), rejects.events().len()), (0, 2));
    }
}
