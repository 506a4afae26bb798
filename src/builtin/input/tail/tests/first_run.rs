//! Only the files that a pattern matches when it first runs begin at their end.

use std::io::ErrorKind;

use super::*;

const GLOB: &str = "path /log/*.log";

#[test]
fn a_log_that_appears_just_before_a_shutdown_a_kill_or_a_reload_is_read_from_its_head() {
    let ways: [Rotation; 3] =
        [|agent| agent.stop().start(), |agent| agent.kill().start(), |agent| agent.reload("tag app", "tag other")];
    for restart in ways {
        let mut agent = Agent::after(GLOB, "old\n");
        agent.write("/log/new.log", "new\n").append(LOG, "more\n").tailer().scheduler.wakeups.wake(None);
        assert_eq!(restart(&mut agent).run(12.0).sorted(), ["more", "new"]);
    }
}

#[test]
fn a_log_that_is_moved_in_during_a_shutdown_is_new_whatever_its_times() {
    let mut agent = Agent::new(GLOB);
    agent.write("/elsewhere/a.log", "moved\n").start().run(3.0).stop();
    agent.rename("/elsewhere/a.log", "/log/a.log").start().expect(&["moved"]);
}

#[test]
fn the_end_of_a_log_that_cannot_be_read_at_first_is_stored() {
    let mut agent = Agent::new(GLOB);
    agent
        .write(LOG, "old\n")
        .set_broken(LOG, Some(ErrorKind::PermissionDenied))
        .start()
        .append(LOG, "one\n")
        .expect(&[]);
    agent.stop().append(LOG, "two\n").start().expect(&[]).kill().set_broken(LOG, None).start().expect(&["one", "two"]);
}

#[test]
fn a_first_run_that_cannot_be_saved_still_counts() {
    let mut agent = Agent::new(GLOB);
    agent.write(LOG, "").set_broken("/state/pos.new", Some(ErrorKind::Other)).start().run(3.0).stop();
    agent.set_broken("/state/pos.new", None).append(LOG, "during the stop\n").start().expect(&["during the stop"]);
}

#[test]
fn a_wider_pattern_begins_at_the_end_only_of_what_the_old_one_left_out() {
    let mut agent = Agent::after(GLOB, "old\n");
    agent.stop().write("/log/b.log", "new\n").write("/log/c.txt", "old\n");
    agent.section = agent.section.replace("*.log", "*");
    agent.start().expect(&["new"]);
}

#[test]
fn a_pos_file_without_patterns_shows_by_its_positions_that_one_has_run() {
    let mut agent = Agent::new("path /log/*.log,/other/*.log");
    let inode = agent.write(LOG, "old\n").write("/log/b.log", "missed\n").write("/other/c.log", "old\n").inode(LOG);
    agent.write(POS_FILE, format!("{LOG}\t{:016x}\t{inode:016x}\n", 4)).write("/other/d.log", "new\n");
    assert_eq!(agent.start().run(3.0).sorted(), ["missed", "new"]);
}

#[test]
fn a_log_that_is_made_and_rotated_during_a_shutdown_arrives_whole() {
    for is_made_again in [true, false] {
        let mut agent = Agent::after(GLOB, "old\n");
        agent.stop().write("/log/b.log.2", "1\n").compress("/log/b.log.2").write("/log/b.log.1", "2\n");
        if is_made_again {
            agent.write("/log/b.log", "");
        }
        agent.start().expect(&["1", "2"]).stop().start().append("/log/b.log", "3\n").expect(&["3"]);
    }
}

#[test]
fn files_that_are_only_named_after_a_log_that_never_was_are_left_alone() {
    let mut agent = Agent::after("path /log/*.log,/log/plain", "old\n");
    agent
        .write("/log/java.log.0", "a\n")
        .write("/log/java.log.1", "b\n")
        .write("/log/plain.2025-06-15", "c\n")
        .expect(&[]);
}

#[test]
fn the_periods_of_a_shutdown_are_read_once() {
    for path in ["/log/%H/app.log", "/log/%H/*.log"] {
        let mut agent = Agent::new(&format!("path {path}\npath_timezone UTC"));
        agent.write("/log/14/app.log", "before the first start\n").start().run(3.0).stop();
        for hour in 15..20 {
            agent.write(&format!("/log/{hour}/app.log"), format!("{hour}\n")).disk.advance(Duration::from_secs(3600));
        }
        agent.set_broken("/log/17/app.log", Some(ErrorKind::PermissionDenied));
        agent
            .start()
            .expect(&["15", "16", "18", "19"])
            .stop()
            .set_broken("/log/17/app.log", None)
            .start()
            .expect(&["17"]);
        agent.append("/log/19/app.log", "late\n").expect(&["late"]).stop().start().expect(&[]);
    }
}

#[test]
fn the_file_of_an_elapsed_period_is_read_after_it_was_compressed() {
    let mut agent = Agent::new("path /log/%H.log\npath_timezone UTC");
    agent.start().stop().write("/log/16.log", "line\n").compress("/log/16.log").disk.advance(Duration::from_secs(9000));
    agent.start().expect(&["line"]).stop().start().expect(&[]);
}

#[test]
fn a_log_that_is_made_and_compressed_during_a_shutdown_is_read_once() {
    for (path, log) in
        [("/log/*.log", "/log/b.log"), ("/log/%Y.log", "/log/2025.log"), ("/log/%H/*.log", "/log/16/b.log")]
    {
        let mut agent = Agent::new(&format!("path {path}\npath_timezone UTC"));
        agent.write("/log/old.log", "old\n").compress("/log/old.log").start().stop();
        agent.write(log, "line\n").compress(log).disk.advance(Duration::from_secs(9000));
        agent.start().expect(&["line"]).stop().start().expect(&[]);
        if !path.contains("%H") {
            agent.append(log, "again\n").expect(&["again"]);
        }
    }
}

#[test]
fn a_log_that_is_compressed_under_a_name_of_its_own_is_read_on_from_its_position() {
    let mut agent = Agent::after(GLOB, "old\n");
    agent.append(LOG, "read\n").expect(&["read"]).stop().append(LOG, "unread\n");
    agent.rename(LOG, "/log/monday.log").compress("/log/monday.log").write(LOG, "");
    agent.start().expect(&["unread"]).stop().start().expect(&[]);
}

#[test]
fn a_log_that_is_compressed_while_the_pos_file_is_renamed_is_read() {
    let mut agent = Agent::after(GLOB, "old\n");
    agent.stop().write("/log/job.log", "line\n").compress("/log/job.log");
    agent.section = agent.section.replace(POS_FILE, "/state/other");
    agent.start().expect(&["line"]);
}

#[test]
fn an_archive_that_a_pattern_matches_is_no_log() {
    let mut agent = Agent::after("path /log/*", "old\n");
    agent.stop().write("/log/dump.sql", "secret\n").compress("/log/dump.sql").start().expect(&[]);
}

#[test]
fn without_a_pos_file_positions_are_in_the_state_folder_unless_the_head_is_asked_for() {
    for (params, expected) in [(GLOB, &["new"][..]), (ALL_LOGS, &["old", "new"])] {
        let mut agent = Agent::new(params);
        agent.section = agent.section.replace(&format!("pos_file {POS_FILE}"), "");
        agent.write(LOG, "old\n").start().run(3.0).take();
        agent.stop().append(LOG, "new\n").start().expect(expected);
        agent.append(LOG, "more\n").reload("tag app", "tag other").expect(&["more"]);
    }
}

#[test]
fn positions_follow_a_source_whose_pos_file_is_renamed_removed_or_added() {
    let mut agent = Agent::after(GLOB, "old\n");
    let section = agent.section.clone();
    for line in ["pos_file /state/other", "", "pos_file /state/third", "", "pos_file /state/other"] {
        agent.stop().append(LOG, "new\n").section = section.replace(&format!("pos_file {POS_FILE}"), line);
        agent.start().expect(&["new"]);
    }
}

#[test]
fn a_pos_file_that_is_deleted_takes_its_positions_along() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.stop().remove(POS_FILE).start().expect(&["old"]);
}

#[test]
fn a_reload_takes_the_positions_to_another_pos_file() {
    let mut agent = Agent::after(GLOB, "old\n");
    agent.rig.events.hold_receipts();
    agent.append(LOG, "not safe\n").expect(&["not safe"]).reload(POS_FILE, "/state/other").expect(&["not safe"]);
}

#[test]
fn a_first_run_begins_before_the_room_that_a_writer_has_allocated() {
    let mut agent = Agent::new(GLOB);
    agent.write(LOG, "old\n").append(LOG, vec![0; 200_000]).start().run(1.0);
    agent.disk.outsider().open(LOG.as_ref(), crate::disk::Access::Update).unwrap().write_at(b"new\n", 4).unwrap();
    agent.expect(&["new"]);
}
