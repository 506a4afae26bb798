//! Ruby plugins in the real binary. Most tests give the agent this program as its Fluentd, and need no Ruby. Those in
//! `real`, `faults` and `shadow` run with the Fluentd that `TAILFWD_FLUENTD` names, and are ignored without one.

/// The named functions, each with its path below the crate.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        [$((concat!(module_path!(), "::", stringify!($name)).trim_start_matches("ruby::"), $name as fn())),*].to_vec()
    };
}

mod choice;
mod delivery;
mod faults;
mod lifetime;
mod real;
mod setup;
mod shadow;
mod stand_in;
mod supervision;
#[path = "../support/mod.rs"]
pub mod support;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use support::Fluentd;

type Tests = Vec<(&'static str, fn())>;

fn main() -> ExitCode {
    stand_in::run_if_asked();
    let fluentd = Fluentd::from_env();
    let groups = [
        ([choice::tests(), delivery::tests(), lifetime::tests(), supervision::tests()].concat(), true),
        ([real::tests_of_any_version(), shadow::tests()].concat(), fluentd.is_some()),
        ([real::tests_of_v1(), faults::tests()].concat(), fluentd.is_some_and(|fluentd| fluentd.has_v1_api())),
    ];
    let mut trials = Vec::new();
    for (tests, can_run) in groups {
        for (name, test) in tests {
            let run = move || {
                test();
                Ok(())
            };
            trials.push(Trial::test(name, run).with_ignored_flag(!can_run));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
