//! Receipts, and the pos file.

use std::io::ErrorKind;

use super::*;
use crate::event::{Receipt, Text};
use crate::plugin::{ParseError, Parsed};

fn at(offset: u64) -> (String, u64) {
    (LOG.into(), offset)
}

#[test]
fn the_position_moves_only_over_the_unbroken_run_of_settled_batches() {
    let mut agent = Agent::after(ONE_LOG, "");
    agent.rig.events.hold_receipts();
    ["a\n", "b\n", "c\n"].iter().for_each(|line| _ = agent.append(LOG, line).run(1.0));
    let [first, second, third] = agent.rig.events.take_receipts().try_into().unwrap();
    third.settle();
    assert_eq!(agent.run(1.5).saved(), [at(0)]);
    first.settle();
    assert_eq!(agent.run(1.5).saved(), [at(2)]);
    second.settle();
    assert_eq!(agent.run(1.5).saved(), [at(6)]);
}

#[test]
fn a_failed_batch_is_read_again_after_a_pause_and_becomes_dead_letters_the_third_time() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rig.events.hold_receipts();
    agent.append(LOG, "bad\r\n").run(1.0);
    for _ in 0..3 {
        assert_eq!(agent.run(5.0).take(), ["bad"]);
        drop(agent.rig.events.take_receipts());
        assert_eq!((agent.run(0.4).take(), agent.saved()), (vec![], vec![at(4)]));
    }
    agent.append(LOG, "good\n").expect(&["good"]);
    assert_eq!(agent.rig.rejects.records(), [serde_json::json!({"message": "bad"})]);
    assert_eq!(agent.saved(), [at(9)]);
}

#[test]
fn a_filter_that_holds_a_retried_batch_is_not_told_to_wait_for_later_lines() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let section = config::parse(&agent.section, "test.conf").unwrap();
    let logs = crate::builtin::joining::UnreadLogs::of(&Setup::new(section.children[0].untracked(), &agent.rig));
    agent.rig.events.hold_receipts();
    let lines = format!("{}\n", "a".repeat(50_000)).repeat(40);
    assert_eq!(agent.append(LOG, lines).run(2.0).take().len(), 40);
    let origin = agent.rig.events.take_receipts()[0].origin().unwrap();
    assert!((1..40).contains(&agent.run(5.0).take().len()), "only the first batch is retried");
    assert_eq!(logs.bytes_read(origin), None);
}

#[test]
fn lines_that_give_no_event_are_passed_once_all_before_them_are_safe() {
    let mut agent = Agent::after(&format!("{ONE_LOG}\n<parse>\n@type json\n</parse>"), "no\n");
    assert_eq!(agent.saved(), [at(3)]);
    agent.rig.events.hold_receipts();
    assert_eq!(agent.append(LOG, "{}\n").run(2.0).append(LOG, "no\n").run(2.0).saved(), [at(3)]);
    agent.rig.events.take_receipts().into_iter().for_each(Receipt::settle);
    assert_eq!(agent.run(2.0).saved(), [at(9)]);
}

#[test]
fn failures_of_different_batches_do_not_add_up_and_a_success_ends_the_caution() {
    let mut agent = Agent::after(ONE_LOG, "");
    agent.rig.events.hold_receipts();
    for line in ["a", "b", "c", "d"] {
        drop(agent.append(LOG, format!("{line}\n")).expect(&[line]).rig.events.take_receipts());
        agent.expect(&[line]).rig.events.take_receipts().into_iter().for_each(Receipt::settle);
    }
    agent.append(LOG, "e\n").expect(&["e"]).append(LOG, "f\n").expect(&["f"]);
}

#[test]
fn reading_goes_on_when_the_lines_for_dead_letters_are_gone() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rig.events.hold_receipts();
    agent.append(LOG, "bad\n");
    (0..3).for_each(|_| drop(agent.expect(&["bad"]).rig.events.take_receipts()));
    agent.run(0.4).write(LOG, "new\n").expect(&["new"]);
}

#[test]
fn a_failed_batch_is_read_again_from_a_deleted_or_copied_file() {
    let ways: [Rotation; 2] = [Agent::copytruncate, |agent| agent.remove(LOG)];
    for rotate in ways {
        let mut agent = Agent::after(ONE_LOG, "old\n");
        agent.rig.events.hold_receipts();
        rotate(agent.append(LOG, "one\n").run(1.0)).append(LOG, "two\n").expect(&["one", "two"]);
        drop(agent.rig.events.take_receipts());
        agent.expect(&["one"]).rig.events.take_receipts().into_iter().for_each(Receipt::settle);
        agent.expect(&["two"]);
    }
}

struct Panics;

impl Parser for Panics {
    fn parse(&mut self, _: Text<'_>, _: &mut Parsed) -> Result<(), ParseError> {
        panic!("a fault in a plugin");
    }

    fn is_ready(&mut self) -> bool {
        panic!("a fault in a plugin");
    }
}

#[test]
fn lines_that_panic_the_parser_become_dead_letters() {
    let mut agent = Agent::new(ONE_LOG);
    agent.parser = Some(|| Box::new(Panics));
    agent.write(LOG, "one\n").start().expect(&[]).append(LOG, "two\n").expect(&[]);
    assert_eq!((agent.rig.rejects.records().len(), agent.saved()), (2, vec![at(8)]));
}

#[test]
fn a_draining_generation_has_a_line_before_the_current_one() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rig.events.hold_receipts();
    agent.append(LOG, "rest\n").rotate().append(LOG, "new\n").expect(&["rest", "new"]);
    assert_eq!(agent.saved(), [at(4), at(0)]);
    agent.kill().start().expect(&["rest", "new"]);
}

#[test]
fn the_format_of_version_1_is_written_and_read() {
    const LINE: &str = "/log/app.log\t0000000000000004\t0000000000000001\t\
        1:004:ecec4b7e59dfe945:004:ecec4b7e59dfe945:0000000000000004:18493fba64ef0000\n";
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let pattern = "pattern:/log/app.log\tffffffffffffffff\t18493fba64ef0000\t1:0000000000000000\n";
    assert_eq!(String::from_utf8(agent.stop().read(POS_FILE)).unwrap(), [LINE, pattern].concat());
    agent.write(POS_FILE, LINE).write(LOG, "new\nlines\n").start().expect(&["new", "lines"]);
}

#[test]
fn fluentds_positions_are_resumed_however_the_file_was_saved() {
    for (start, end) in [("", "\n"), ("\u{feff}", "\r\n\r\n"), ("", "\t2:of a later release\n"), ("", "")] {
        let mut agent = Agent::new("path /log/*.log");
        let inode = agent.write(LOG, "old\nrest\n").rename(LOG, "/log/app.log.1").inode("/log/app.log.1");
        let dead = "/log/gone.log\tffffffffffffffff\t0000000000000009\nhalf an entr\n";
        let lines = format!("{start}{LOG}\t{:016x}\t{inode:016x}\n{dead}{LOG}\t{:016x}\t{inode:016X}{end}", 0, 4);
        agent.write(LOG, "new\n").write(POS_FILE, lines).start().expect(&["rest", "new"]);
        assert_eq!(agent.saved(), [at(4)]);
    }
}

#[test]
fn a_torn_line_costs_at_most_duplicates_of_its_own_file() {
    for cut in 1..130 {
        let mut agent = Agent::new("path /log/*.log");
        agent.write("/log/a.log", "").write("/log/b.log", "").start();
        let saved = agent.append("/log/a.log", "a\n").append("/log/b.log", "b\n").run(2.0).stop().read(POS_FILE);
        agent.take();
        agent.write(POS_FILE, &saved[..saved.len() - cut.min(saved.len() / 2 - 11)]).append("/log/b.log", "new\n");
        let messages = agent.start().run(2.0).take();
        assert!(messages == ["new"] || messages == ["b", "new"], "{cut}: {messages:?}");
    }
}

#[test]
fn an_update_in_place_that_is_torn_at_any_byte_duplicates_nothing_from_before_it() {
    for (history, rotates) in [(2, false), (9, false), (9, true)] {
        let update = numbered("update", 5);
        for cut in 0.. {
            let mut agent = Agent::after(ONE_LOG, &numbered("history", history));
            let old = agent.read(POS_FILE);
            let new = agent.append(LOG, &update).expect(&lines_of(&update)).kill().read(POS_FILE);
            let Some(end) = old.get(cut..) else { break };
            agent.write(POS_FILE, [&new[..cut], end].concat()).append(LOG, "rest\n");
            if rotates {
                agent.copytruncate();
            }
            let messages = agent.start().run(12.0).take();
            let is_right = messages == ["rest"] || messages == lines_of(&format!("{update}rest"));
            assert!(is_right, "{history} {rotates} {cut}: {messages:?}");
        }
    }
}

#[test]
fn a_torn_update_in_place_that_adds_a_line_takes_no_generation_from_another_log() {
    for cut in 0.. {
        let mut agent = Agent::new("path /log/*.log\nread_from_head true\ntag *");
        agent.write(LOG, "old\n").write("/log/b.log", "").start().expect(&["old"]).rig.events.hold_receipts();
        agent.append("/log/b.log", "unsafe\n").rename("/log/b.log", "/log/b.log.1").write("/log/b.log", "");
        let old = agent.expect(&["unsafe"]).read(POS_FILE);
        agent.set_broken("/state/pos.new", Some(ErrorKind::PermissionDenied));
        let new = agent.rotate().run(3.0).kill().read(POS_FILE);
        assert!(new.len() > old.len());
        let Some(end) = old.get(cut..) else { break };
        agent.write(POS_FILE, [&new[..cut], end].concat()).start().expect(&["unsafe"]);
        assert_eq!(agent.rig.events.events().last().unwrap().0, "log.b.log", "{cut}");
    }
}

#[test]
fn a_second_user_of_the_pos_file_is_refused_also_after_it_was_replaced() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let refusal = agent.launch(None).err().unwrap().to_string();
    assert!(refusal.contains(POS_FILE) && refusal.contains("another source or agent"), "{refusal}");
    agent.stop().start();
}

#[test]
fn the_pos_file_keeps_its_owner_and_is_left_alone_while_nothing_moves() {
    let mut agent = Agent::new(ONE_LOG);
    let file = agent.write(POS_FILE, "").disk.open(POS_FILE.as_ref(), crate::disk::Access::Update).unwrap();
    file.copy_owner_and_mode(&crate::disk::Stat { user: 7, mode: 0o600, ..file.stat().unwrap() }).unwrap();
    let stat = agent.write(LOG, "one\n").start().expect(&["one"]).disk.stat(POS_FILE.as_ref()).unwrap();
    assert_eq!((stat.user, stat.mode, file.stat().unwrap().links), (7, 0o600, 0));
    assert_eq!(agent.run(200.0).stop().disk.stat(POS_FILE.as_ref()).unwrap(), stat);
}

#[test]
fn the_pos_file_is_updated_in_place_where_it_cannot_be_replaced() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.append(LOG, "one\n").disk.set_capacity(Some(0));
    assert_eq!(agent.expect(&["one"]).saved(), [at(8)]);
    agent.disk.set_capacity(None);
    agent.set_broken("/state/pos.new", Some(ErrorKind::PermissionDenied)).append(LOG, "two\n");
    assert_eq!(agent.expect(&["two"]).saved(), [at(12)]);
    assert!(!agent.exists("/state/pos.new"));
}

#[test]
fn the_pos_file_is_left_as_it_was_where_an_update_in_place_could_tear() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.set_broken("/state/pos.new", Some(ErrorKind::Other)).append(LOG, "one\n");
    assert_eq!(agent.expect(&["one"]).saved(), [at(4)]);
    assert_eq!(agent.set_broken("/state/pos.new", None).run(2.0).saved(), [at(8)]);

    let old = agent.read(POS_FILE);
    agent.rig.events.hold_receipts();
    let used = agent.append(LOG, "two\n").rotate().disk.used();
    agent.disk.set_capacity(Some(used + 20));
    assert_eq!(agent.expect(&["two"]).read(POS_FILE), old);
}

#[test]
fn a_power_cut_leaves_old_or_new_positions_whole() {
    for seed in 0..40 {
        let mut agent = Agent::new("path /log/app.log");
        agent.write(LOG, "old\n").start().append(LOG, "one\n").run(2.0).append(LOG, "two\n").run(2.0);
        agent.disk.crash(&mut fastrand::Rng::with_seed(seed));
        assert!([[at(4)], [at(8)], [at(12)]].iter().any(|whole| agent.saved() == whole), "{seed}");
    }
}

#[test]
fn the_pos_file_forgets_files_that_are_gone() {
    let mut agent = Agent::after(ALL_LOGS, "old\n");
    for number in 0..50 {
        let path = format!("/log/job-{number}.log");
        agent.write(&path, "line\n").run(2.5).remove(&path);
    }
    assert_eq!((agent.run(12.0).take().len(), agent.saved()), (50, vec![at(4)]));
}

#[test]
fn a_name_with_a_tab_or_newline_forges_no_line_and_keeps_its_position() {
    let mut agent = Agent::new(ALL_LOGS);
    agent.write("/log/a\t0\t1\nb.log", "one\n").start().expect(&["one"]);
    assert_eq!(agent.saved().len(), 1);
    agent.stop().append("/log/a\t0\t1\nb.log", "two\n").start().expect(&["two"]);
}
