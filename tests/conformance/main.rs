//! Runs the black-box cases in `cases/` against the real binary, as one test for each topic. See `README.md`.

mod case;
mod observe;
mod run;
#[path = "../support/mod.rs"]
pub mod support;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use libtest_mimic::{Arguments, Failed, Trial};

use case::Case;
use support::{FLUENTD, Fluentd};

/// Cases spend most of their time waiting, so more of them run at once than there may be cores.
const CASES_AT_ONCE: usize = 6;
/// The topic that needs a Fluentd with the v1 API. The others run without one.
const RUBY_TOPIC: &str = "ruby-plugins";

fn main() -> std::process::ExitCode {
    let wanted = std::env::var("TAILFWD_CASES").unwrap_or_default();
    let is_wanted = |name: &str| {
        wanted.is_empty() || wanted.split([' ', ',']).any(|start| !start.is_empty() && name.starts_with(start))
    };
    let mut trials = Vec::new();
    for path in topics() {
        let topic = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut cases = case::load(&path);
        cases.retain(|case| is_wanted(&format!("{topic}/{}", case.name)));
        if !cases.is_empty() {
            trials.push(trial(topic, cases));
        }
    }
    assert!(!trials.is_empty(), "no case starts with {wanted:?}");
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(topic: String, mut cases: Vec<Case>) -> Trial {
    let mut is_ignored = false;
    if topic == RUBY_TOPIC {
        match Fluentd::from_env().filter(Fluentd::has_v1_api) {
            Some(fluentd) => {
                cases.iter_mut().for_each(|case| _ = case.env.insert(FLUENTD.into(), fluentd.command.clone()))
            }
            None => is_ignored = true,
        }
    }
    Trial::test(topic.clone(), move || run_topic(&topic, &cases)).with_ignored_flag(is_ignored)
}

fn topics() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut topics: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "toml")).collect();
    topics.sort();
    topics
}

fn run_topic(topic: &str, cases: &[Case]) -> Result<(), Failed> {
    let queue = Mutex::new(cases.iter());
    let next = || queue.lock().unwrap().next();
    let work = || -> Vec<String> {
        let report = |case: &Case| run::check(case).err().map(|why| format!("{topic}/{}: {why}", case.name));
        std::iter::from_fn(next).filter_map(report).collect()
    };
    let mut failures: Vec<String> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..CASES_AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort();
    match failures.len() {
        0 => Ok(()),
        count => Err(format!("{count} of {} cases failed\n\n{}", cases.len(), failures.join("\n\n")).into()),
    }
}
