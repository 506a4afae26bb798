//! What short-lived logs cost among many other names, and that their postponed searches miss nothing.

use super::*;

const JOB: &str = "/log/job.log";

/// A running agent whose folder has this many names that are no logs, and has just been listed.
fn among(others: usize) -> Agent {
    let mut agent = Agent::new(ALL_LOGS);
    (0..others).for_each(|number| agent.disk.write(format!("/log/other-{number}"), ""));
    agent.start().run(0.5).write("/log/first.log", "first\n").run(1.6);
    assert_eq!(agent.take(), ["first"]);
    agent
}

/// The disk calls for logs that each live three seconds, over ten seconds and until they are forgotten.
fn calls_for_short_lived_logs(per_second: usize, others: usize) -> u64 {
    let mut agent = among(others);
    let before = agent.disk.calls();
    let path = |number: usize| format!("/log/job{number}.log");
    for number in 0..13 * per_second {
        if number < 10 * per_second {
            agent.disk.write(path(number), format!("line {number}\n"));
        }
        if let Some(old) = number.checked_sub(3 * per_second) {
            agent.disk.outsider().remove(path(old).as_ref()).unwrap();
        }
        agent.run(1.0 / per_second as f64);
    }
    assert_eq!(agent.run(12.0).take().len(), 10 * per_second);
    assert!(agent.disk.open_files() <= 2, "the pos file and the first log");
    assert!(!String::from_utf8(agent.read(POS_FILE)).unwrap().contains("job"));
    assert!(agent.tailer().scheduler.idle.is_empty());
    agent.disk.calls() - before
}

#[test]
fn a_short_lived_log_costs_the_same_at_any_rate_and_in_any_folder() {
    let [slow, fast, crowded] = [(10, 0), (100, 0), (100, 1000)]
        .map(|(rate, others)| calls_for_short_lived_logs(rate, others) / (10 * rate as u64));
    assert!(fast <= slow && slow < 200, "{slow} and {fast} calls for each log");
    assert!(crowded < fast + fast / 4, "{crowded} calls for each log, against {fast}");
}

#[test]
fn a_new_log_that_was_rotated_before_it_was_found_is_read_in_order() {
    among(100).write("/log/job.log.1", "1\n").write(JOB, "2\n").expect(&["1", "2"]);
}

#[test]
fn a_generation_that_is_rotated_after_a_deletion_is_found() {
    for tenths in 0..50 {
        let mut agent = among(100);
        agent.write(JOB, "1\n").run(2.0).remove(JOB).run(f64::from(tenths) / 10.0);
        agent.write(JOB, "2\n").rename(JOB, "/log/job.log-20240101").expect(&["1", "2"]);
    }
}

#[test]
fn the_compressed_copy_of_a_deleted_log_is_not_sent_again() {
    let mut agent = among(100);
    agent.write(JOB, "1\n").run(2.0).rename(JOB, "/log/job.log.1").compress("/log/job.log.1").expect(&["1"]);
    agent.stop().start().write(JOB, "2\n").expect(&["2"]);
}

#[test]
fn an_empty_log_that_is_filled_copied_and_truncated_loses_nothing_even_at_a_shutdown() {
    for stops in [false, true] {
        let mut agent = among(100);
        agent.write(LOG, "").run(1.0).append(LOG, "1\n").copytruncate().append(LOG, "2\n").run(0.2);
        if stops {
            agent.stop().start();
        }
        assert_eq!(agent.run(12.0).sorted(), ["1", "2"]);
    }
}

#[test]
fn a_crash_while_a_search_is_postponed_loses_nothing() {
    for tenths in 0..30 {
        let mut agent = among(100);
        agent.write(LOG, "").run(1.0).append(LOG, "1\n").copytruncate().append(LOG, "2\n");
        let mut lines = agent.run(f64::from(tenths) / 10.0).kill().start().run(12.0).sorted();
        lines.dedup();
        assert_eq!(lines, ["1", "2"], "killed after {tenths} tenths of a second");
    }
}

#[test]
fn a_deleted_log_that_is_created_again_is_found_by_the_next_scan() {
    let mut agent = among(100);
    (0..500).for_each(|number| agent.disk.write(format!("/log/idle{number}.log"), ""));
    agent.write(JOB, "1\n").run(2.0).remove(JOB).run(4.0).take();
    assert_eq!(agent.write(JOB, "2\n").run(1.1).take(), ["2"]);
}
