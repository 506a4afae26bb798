//! A plugin's name, counters and recent warnings, and the log context: the plugin for which a thread is working.
//!
//! A warning is attributed to the current plugin, so a task or thread that a plugin starts must `inherit` its meter.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;

use super::Counters;
use super::report::{About, Category, Count, Problem, Report};
use super::tally::Tally;

const KEPT_PROBLEMS: usize = 4;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Meter>>> = const { RefCell::new(None) };
}

static AGENT: LazyLock<Arc<Meter>> = LazyLock::new(|| Meter::new(About::internal("agent"), None, Counters::default()));

/// Adds to a report what only the plugin knows. It may block for a moment, and must not keep the plugin alive.
type Probe = Arc<dyn Fn(&mut Report) + Send + Sync>;

pub struct Meter {
    pub about: Mutex<About>,
    pub log_level: Option<LevelFilter>,
    pub counters: Counters,
    probes: Mutex<Vec<Probe>>,
    /// The most recent warnings, oldest first, each with the place in the code that reported it.
    problems: Mutex<VecDeque<(&'static str, Instant, String)>>,
    /// Keyed by the file and line of the code that warns.
    pub(super) warnings: Mutex<HashMap<(&'static str, u32), Tally>>,
}

impl Meter {
    /// The `counters` may be those that the same plugin had before a reload.
    pub fn new(about: About, log_level: Option<LevelFilter>, counters: Counters) -> Arc<Self> {
        let about = Mutex::new(about);
        let probes = Mutex::default();
        let problems = Mutex::default();
        Arc::new(Self { about, log_level, counters, probes, problems, warnings: Mutex::default() })
    }

    pub fn current() -> Arc<Self> {
        CURRENT.with_borrow(Clone::clone).unwrap_or_else(|| AGENT.clone())
    }

    /// The meter for work that belongs to no plugin.
    pub fn agent() -> &'static Arc<Self> {
        &AGENT
    }

    /// Makes this the log context until the result is dropped, which must be before any `await`.
    pub fn enter(self: &Arc<Self>) -> Entered {
        Entered(CURRENT.replace(Some(self.clone())))
    }

    pub fn over<F: Future>(self: &Arc<Self>, work: F) -> impl Future<Output = F::Output> + use<F> {
        let meter = self.clone();
        let mut work = Box::pin(work);
        poll_fn(move |context| {
            let _entered = meter.enter();
            work.as_mut().poll(context)
        })
    }

    pub fn add(&self, what: Count, amount: usize) {
        self.counters.add(what, amount);
    }

    pub fn add_probe(&self, probe: impl Fn(&mut Report) + Send + Sync + 'static) {
        self.probes.lock().push(Arc::new(probe));
    }

    pub fn note_problem(&self, site: &'static str, text: String) {
        let mut problems = self.problems.lock();
        problems.retain(|(other, ..)| *other != site);
        if problems.len() == KEPT_PROBLEMS {
            problems.pop_front();
        }
        problems.push_back((site, Instant::now(), text));
    }

    pub fn report(&self) -> Report {
        let mut report = Report::new(self.about.lock().clone());
        let probes = self.probes.lock().clone();
        probes.iter().for_each(|probe| probe(&mut report));
        for &what in Count::ALL {
            report.add(what, self.counters.get(what));
        }
        let problem = |(_, time, text): &(_, Instant, String)| Problem {
            seconds_ago: time.elapsed().as_secs(),
            text: text.clone(),
        };
        report.warnings = self.problems.lock().iter().rev().map(problem).collect();
        report.redact();
        report.add_dropped_to_received();
        report
    }

    pub fn is_a(&self, category: Category) -> bool {
        self.about.lock().category == category
    }
}

pub struct Entered(Option<Arc<Meter>>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}
