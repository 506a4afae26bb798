//! Fairness, limits on the rate, and what many files cost.

use std::collections::BTreeSet;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::*;
use crate::builtin::input::tail::wakeups::StreamId;

#[test]
fn a_quiet_file_does_not_wait_for_a_backlog() {
    let mut agent = Agent::new(ALL_LOGS);
    agent.write("/log/a.log", numbered("backlog", 10_000)).write("/log/b.log", "quiet\n").start().step();
    let messages = agent.take();
    assert!(messages.len() < 3000 && messages.contains(&"quiet".into()));
}

#[test]
fn many_backlogs_overshoot_a_full_buffer_by_a_bounded_amount() {
    let (mut agent, backlog) = (Agent::new(ALL_LOGS), ("x".repeat(9999) + "\n").repeat(26));
    (0..100).for_each(|number| agent.disk.write(format!("/log/{number}.log"), &backlog));
    agent.rig.events.set_full(true);
    assert!((100..900).contains(&agent.start().run(5.0).take().len()));
}

#[test]
fn other_files_wait_briefly_with_the_first_that_meets_a_full_buffer() {
    let mut agent = Agent::new(ALL_LOGS);
    (0..10).for_each(|number| agent.disk.write(format!("/log/{number}.log"), "line\n"));
    agent.rig.events.set_full(true);
    assert_eq!(agent.start().run(0.015).take().len(), 1);
    assert_eq!(agent.run(0.01).take().len(), 9);
}

#[test]
fn files_outnumber_descriptors_at_linear_cost() {
    let calls = |files: usize| {
        let mut agent = Agent::new(ALL_LOGS);
        agent.descriptors = 50;
        let paths: Vec<String> = (0..files).map(|number| format!("/log/{number}.log")).collect();
        paths.iter().for_each(|path| agent.disk.write(path, format!("{path}\n")));
        assert_eq!(agent.start().run(2.0).take().len(), files);
        assert!(agent.disk.open_files() <= 51);
        for path in &paths {
            agent.disk.append(path, "rest\n");
            agent.disk.outsider().rename(path.as_ref(), format!("{path}.1").as_ref()).unwrap();
            agent.disk.write(path, "new\n");
        }
        assert_eq!(agent.run(20.0).stop().start().run(1.0).take().len(), 2 * files);
        assert!(agent.disk.open_files() <= 51);
        agent.disk.calls()
    };
    assert!(calls(1200) < 5 * calls(300));
}

#[test]
fn open_on_every_update_holds_no_log_open_and_loses_no_rotation() {
    let mut agent = Agent::after(&format!("{ONE_LOG}\nopen_on_every_update true"), "old\n");
    assert_eq!(agent.disk.open_files(), 1, "the pos file");
    agent.append(LOG, "rest\n").rotate().append(LOG, "new\n").expect(&["rest", "new"]);
}

#[test]
fn read_bytes_limit_per_second_paces_a_file_through_its_rotation() {
    let mut agent = Agent::new(&format!("{ONE_LOG}\nread_bytes_limit_per_second 10000"));
    agent.write(LOG, numbered("line", 1000)).start();
    assert_eq!(agent.run(2.5).take().len(), 300);
    assert_eq!(agent.rotate().remove("/log/app.log.1").run(10.0).take().len(), 700);
}

#[test]
fn a_group_shares_its_limit_among_its_files_and_the_most_specific_rule_wins() {
    let rules = "<rule>\nlimit 1\n</rule>\n<rule>\nmatch {\"team\": \"/^shop$/\"}\nlimit 10\n</rule>";
    let group = format!("<group>\npattern /(?<team>\\w+)-/\nrate_period 10s\n{rules}\n</group>");
    let mut agent = Agent::new(&format!("{ALL_LOGS}\n{group}"));
    ["shop-1", "shop-2", "blog-1"]
        .iter()
        .for_each(|name| agent.disk.write(format!("/log/{name}.log"), numbered(name, 99)));
    let messages = agent.start().run(15.0).take();
    let count = |name| messages.iter().filter(|message| message.starts_with(name)).count();
    assert_eq!(["shop-1", "shop-2", "blog-1"].map(count), [10, 10, 2]);
}

#[derive(Clone, Default)]
struct Watches(Arc<Mutex<BTreeSet<(PathBuf, StreamId)>>>);

impl Watcher for Watches {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool {
        self.0.lock().insert((path.into(), stream))
    }

    fn unwatch(&mut self, path: &Path) {
        self.0.lock().retain(|(watched, _)| watched != path);
    }

    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool {
        self.watch(folder, id)
    }

    fn unwatch_folder(&mut self, folder: &Path) {
        self.unwatch(folder);
    }
}

#[test]
fn a_quiet_file_is_watched_and_seldom_polled_and_a_busy_one_only_polled() {
    let (mut agent, watches) = (Agent::new(ALL_LOGS), Watches::default());
    (0..100).for_each(|number| agent.disk.write(format!("/log/idle-{number}.log"), ""));
    agent.tailer = agent.write(LOG, "").launch(Some(Box::new(watches.clone()))).ok();
    let calls = agent.run(5.0).disk.calls();
    assert!(agent.run(10.0).disk.calls() - calls < 600);

    let watch = || watches.0.lock().iter().find(|(path, _)| path == LOG).map(|(_, stream)| *stream);
    let write_every = |agent: &mut Agent, seconds| {
        for _ in 0..5 {
            agent.append(LOG, "line\n").tailer().scheduler.wakeups.wake(watch());
            assert_eq!(agent.run(0.011).take(), ["line"]);
            agent.run(seconds);
        }
        watch().is_some()
    };
    assert!(write_every(&mut agent, 0.3));
    assert!(!write_every(&mut agent, 0.0));
    assert!(write_every(agent.run(0.3), 0.3));
}

#[test]
fn among_many_files_a_new_one_is_found_by_its_notification_alone() {
    let (mut agent, watches) = (Agent::new("path /log/**/*.log"), Watches::default());
    (0..3000).for_each(|number| agent.disk.write(format!("/log/other-{number}"), ""));
    agent.tailer = agent.launch(Some(Box::new(watches.clone()))).ok();
    let announce = |agent: &mut Agent, folder: &str, name: &str| {
        let id = watches.0.lock().iter().find(|(path, _)| path == folder).unwrap().1;
        agent.tailer().scheduler.wakeups.add_new_name(Some((id, name.into())));
        agent.run(0.01).take()
    };
    let calls = agent.run(0.1).disk.calls();
    assert_eq!(announce(agent.write("/log/a.log", "a\n"), "/log", "a.log"), ["a"]);
    assert_eq!(announce(agent.write("/log/pod/b.log", "b\n"), "/log", "pod"), ["b"]);
    assert_eq!(announce(agent.write("/log/pod/c.log", "c\n"), "/log/pod", "c.log"), ["c"]);
    assert!(agent.disk.calls() - calls < 3000 / 16, "a listing of the large folder takes so many calls");

    // It was rotated before its first notification was read.
    assert_eq!(announce(agent.write("/log/d.log.1", "1\n").write("/log/d.log", "2\n"), "/log", "d.log"), ["2"]);
    assert_eq!(announce(&mut agent, "/log", "d.log.1"), ["1"]);
}
