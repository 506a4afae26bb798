//! Every generation arrives once, oldest first.

use std::io::ErrorKind;

use super::*;

const ROTATED: &str = "/log/app.log.1";

#[test]
fn a_file_that_comes_a_while_after_the_rename_is_read_from_its_start() {
    for gap in [0.5, 3.0, 8.0, 100.0] {
        let mut agent = Agent::after("path /log/app.log", "old\n");
        agent.rename(LOG, ROTATED).run(gap).write(LOG, "new\n").expect(&["new"]);
        agent.append(LOG, "later\n").expect(&["later"]);
    }
}

#[test]
fn a_rotated_backlog_is_finished_first_however_long_the_output_stalls() {
    let (mut agent, backlog) = (Agent::after(ONE_LOG, ""), numbered("old", 8000));
    agent.rig.events.set_full(true);
    agent.append(LOG, &backlog).run(1.0).rotate().append(LOG, "new\n").run(60.0);
    agent.rig.events.set_full(false);
    agent.expect(&lines_of(&(backlog + "new")));
}

#[test]
fn a_rotated_file_is_followed_for_as_long_as_its_writer_goes_on() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rotate().append(LOG, "new\n").run(1.0);
    (0..5).for_each(|_| _ = agent.append(ROTATED, "late\n").run(4.0));
    agent.expect(&["new", "late", "late", "late", "late", "late"]);
    assert_eq!(agent.disk.open_files(), 2, "the log and the pos file");
}

#[test]
fn generations_that_pass_unseen_or_during_a_shutdown_arrive_in_order() {
    let ways: [Rotation; 3] = [Agent::rotate, Agent::copytruncate, |agent| agent.rotate().compress(ROTATED)];
    for (way, rotate) in ways.into_iter().enumerate() {
        for (is_stopped, history) in [(false, "history\n"), (true, "history\n"), (false, ""), (true, "")] {
            let mut agent = Agent::new(ONE_LOG);
            agent.write(ROTATED, "yesterday\n").write(LOG, history).start().run(3.0).take();
            if is_stopped {
                agent.stop();
            }
            ["one\n", "two\n", "three\n"].iter().for_each(|line| _ = rotate(agent.append(LOG, line)));
            agent.append(LOG, "four\n");
            if is_stopped {
                agent.start();
            }
            assert_eq!(agent.run(12.0).take(), ["one", "two", "three", "four"], "{way} {is_stopped} {history}");
            agent.stop().start().expect(&[]);
        }
    }
}

#[test]
fn a_copy_and_then_a_rename_that_pass_unseen_duplicate_nothing() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.append(LOG, "one\n").copytruncate().append(LOG, "two\n").rotate().expect(&["one", "two"]);
}

#[test]
fn generations_of_one_instant_are_ordered_by_their_numbers() {
    let mut agent = Agent::new(ONE_LOG);
    [("/log/app.log.4", "older\n"), (LOG, "")].iter().for_each(|(path, text)| agent.disk.write(path, text));
    agent.start().step();
    agent.disk.outsider().rename(LOG.as_ref(), "/log/app.log.3".as_ref()).unwrap();
    [(LOG, "c\n"), (ROTATED, "b\n"), ("/log/app.log.2", "a\n")].iter().for_each(|(p, text)| agent.disk.write(p, text));
    agent.expect(&["a", "b", "c"]);
}

#[test]
fn only_files_named_like_the_rotated_one_count_as_generations() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.stop().write("/log/app_2.log", "another log\n").rename(LOG, "/log/app-2025-01-01.log");
    agent.write("/log/app-2025-01-02.log", "missed\n").write(LOG, "new\n").start().expect(&["missed", "new"]);
    agent.write("/log/app-2.log", "another log\n").remove(LOG).write(LOG, "newer\n").expect(&["newer"]);
}

#[test]
fn a_file_renamed_to_anything_is_found_by_its_inode() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.stop().append(LOG, "rest\n").rename(LOG, "/log/archive").start().expect(&["rest"]);
}

#[test]
fn a_large_compressed_generation_is_resumed_at_its_offset() {
    let (mut agent, rest) = (Agent::after(ONE_LOG, &numbered("old", 7000)), numbered("rest", 7000));
    agent.stop().append(LOG, &rest).rotate().compress(ROTATED).start().expect(&lines_of(&rest));
}

#[test]
fn a_generation_that_is_compressed_late_is_not_sent_again() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rotate().append(LOG, "new\n").expect(&["new"]).compress(ROTATED);
    agent.rotate().compress(ROTATED).append(LOG, "newer\n").expect(&["newer"]);
}

#[test]
fn a_rename_or_copy_within_the_pattern_duplicates_nothing() {
    let ways: [Rotation; 3] = [Agent::rotate, Agent::copytruncate, |agent| agent.copy().run(1.5).write(LOG, "")];
    for rotate in ways {
        let mut agent = Agent::after("path /log/app.log*\nread_from_head true", "old\n");
        for (round, pause) in [0.1, 6.0, 20.0, 2.0, 5.2, 7.0].into_iter().enumerate() {
            let (before, after) = (format!("before {round}"), format!("after {round}"));
            rotate(agent.append(LOG, format!("{before}\n"))).append(LOG, format!("{after}\n")).run(pause);
            agent.stop().start().expect(&[&before, &after]);
        }
    }
}

#[test]
fn a_copy_that_ends_before_what_was_read_is_not_sent() {
    for path in ["path /log/app.log", "path /log/app.log*"] {
        let mut agent = Agent::after(path, &numbered("old", 10));
        // A backlog makes the file busy, so that it is read without a look at its time.
        agent.append(LOG, numbered("backlog", 6000));
        while agent.run(0.01).take().is_empty() {}
        agent.copy().append(LOG, "between\n").run(0.03).write(LOG, "new\n").expect(&["between", "new"]);
    }
}

#[test]
fn a_truncation_without_a_copy_is_reported_with_the_size_of_the_gap() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rig.events.set_full(true);
    agent.append(LOG, "fills the buffer\n").run(1.0).append(LOG, "never read\n").run(1.0).write(LOG, "new\n");
    agent.rig.events.set_full(false);
    assert_eq!(agent.expect(&["fills the buffer", "new"]).lost_bytes(), 11);
}

#[test]
fn a_file_that_regrows_past_the_offset_starts_over() {
    let header = numbered("header", 10);
    let mut agent = Agent::after(ONE_LOG, &format!("{header}old\n"));
    let regrown = format!("{header}new\nand longer\n");
    agent.write(LOG, &regrown).expect(&lines_of(&regrown));
    agent.stop().write(LOG, numbered("other", 20)).start().expect(&lines_of(&numbered("other", 20)));
}

#[test]
fn a_new_file_with_the_old_inode_is_read_from_its_start() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let inode = agent.stop().inode(LOG);
    agent.remove(LOG);
    let spares = (0..).map(|number| format!("/log/spare-{number}"));
    let reuser = spares.into_iter().find(|spare| agent.write(spare, "new and longer\n").inode(spare) == inode);
    agent.rename(&reuser.unwrap(), LOG).start().expect(&["new and longer"]);
}

#[test]
fn files_that_start_alike_or_are_empty_stay_apart() {
    let (mut agent, header) = (Agent::new(ALL_LOGS), numbered("header", 10));
    agent.write("/log/a.log", &header).write("/log/b.log", &header).write("/log/c.log", "").write("/log/d.log", "");
    assert_eq!(agent.start().run(2.0).take().len(), 20);
    agent.stop().append("/log/a.log", "a\n").append("/log/b.log", "b\n").append("/log/d.log", "d\n");
    agent.start().expect(&["a", "b", "d"]);
}

#[test]
fn a_link_that_is_pointed_elsewhere_has_its_old_target_drained() {
    let mut agent = Agent::new("path /current/app.log\nread_from_head true");
    agent.write("/1/app.log", "one\n").write("/2/app.log", "two\n").disk.symlink("/current", "1");
    agent.start().expect(&["one"]).append("/1/app.log", "rest\n").disk.symlink("/current", "2");
    agent.expect(&["rest", "two"]);
}

#[test]
fn the_target_of_a_link_is_followed_through_rotations_during_a_shutdown() {
    let mut agent = Agent::new(ONE_LOG);
    agent.write("/pod/0.log", "one\n").disk.symlink(LOG, "/pod/0.log");
    agent.start().expect(&["one"]).stop().append("/pod/0.log", "rest\n").rename("/pod/0.log", "/pod/0.log.20260101-0");
    agent.write("/pod/0.log.20260102-0", "missed\n").write("/pod/0.log", "two\n");
    agent.start().expect(&["rest", "missed", "two"]);
}

#[test]
fn a_file_with_several_names_is_read_once_under_the_first() {
    let mut agent = Agent::new("path /log/*.log\nread_from_head true\ntag *");
    agent.write("/log/b.log", "line\n").disk.symlink("/log/a.log", "b.log");
    agent.disk.link("/log/c.log", "/log/b.log");
    agent.start().expect(&["line"]).stop().start().expect(&[]);
    assert_eq!(agent.rig.events.events()[0].0, "log.a.log");
}

#[test]
fn a_file_moved_to_another_followed_folder_keeps_its_position() {
    let mut agent = Agent::after("path /log/*,/done/*\nread_from_head true", "old\n");
    agent.write("/done/other", "").stop().append(LOG, "rest\n").rename(LOG, "/done/app.log").start().expect(&["rest"]);
}

#[test]
fn errors_of_the_disk_only_delay_lines() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.disk.set_faults(1, 1.0);
    agent.append(LOG, "one\n").run(20.0).rotate().append(LOG, "two\n").expect(&[]).disk.set_faults(1, 0.0);
    agent.expect(&["one", "two"]);
}

#[test]
fn the_copy_of_a_new_file_that_fails_to_open_is_no_generation() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rotate().append(LOG, "new\n").copy().set_broken(LOG, Some(ErrorKind::Other)).run(3.0);
    agent.set_broken(LOG, None).run(3.0).write(LOG, "newer\n").expect(&["new", "newer"]);
}

#[test]
fn a_new_file_that_is_forbidden_at_first_holds_up_nothing() {
    let mut agent = Agent::after(ALL_LOGS, "old\n");
    agent.append(LOG, "rest\n").rotate().set_broken(LOG, Some(ErrorKind::PermissionDenied)).append(LOG, "new\n");
    agent.write("/log/other.log", "other\n").expect(&["rest", "other"]);
    agent.set_broken(LOG, None).run(60.0).expect(&["new"]);
}

#[test]
fn rotated_files_that_are_forbidden_hold_up_nothing_and_are_read_once_they_can_be() {
    for restarts in [false, true] {
        let mut agent = Agent::after(ONE_LOG, "old\n");
        agent.stop().append(LOG, "rest\n").tick().rotate().append(LOG, "missed\n").tick().rotate().append(LOG, "new\n");
        let rotated = [ROTATED, "/log/app.log.2"];
        rotated.iter().for_each(|path| _ = agent.set_broken(path, Some(ErrorKind::PermissionDenied)));
        agent.start().run(130.0).expect(&["new"]);
        if restarts {
            agent.stop().start().run(130.0).expect(&[]);
        }
        rotated.iter().for_each(|path| _ = agent.set_broken(path, None));
        assert_eq!(agent.run(130.0).expect(&["rest", "missed"]).lost_bytes(), 0);
        agent.stop().start().run(130.0).expect(&[]);
    }
}

#[test]
fn a_forbidden_copy_goes_on_from_its_position_wherever_it_lies() {
    let ways: [(&str, Rotation); 3] = [
        (ROTATED, Agent::copytruncate),
        ("/log/app.log.1.gz", |agent| agent.rotate().compress(ROTATED)),
        ("/log/old/app.log.1", |agent| agent.write("/log/old/other", "").rename(LOG, "/log/old/app.log.1")),
    ];
    for (path, rotate) in ways {
        let mut agent = Agent::after(ONE_LOG, "old\n");
        rotate(agent.stop().append(LOG, "rest\n").tick()).tick().append(LOG, "new\n");
        agent.set_broken(path, Some(ErrorKind::PermissionDenied)).start().run(130.0).expect(&["new"]);
        agent.set_broken(path, None).run(130.0).expect(&["rest"]);
    }
}

#[test]
fn a_missed_generation_is_read_if_it_is_compressed_and_a_gap_if_it_goes_while_forbidden() {
    let forbid = |path: &str| {
        let mut agent = Agent::after(ONE_LOG, "old\n");
        agent.stop().rotate().tick().append(LOG, "missed\n").tick().rotate().append(LOG, "new\n");
        if path != ROTATED {
            agent.compress(ROTATED);
        }
        agent.set_broken(path, Some(ErrorKind::PermissionDenied)).start().run(130.0).expect(&["new"]);
        agent
    };
    forbid("/log/app.log.1.gz").set_broken("/log/app.log.1.gz", None).run(130.0).expect(&["missed"]);
    assert_eq!(forbid(ROTATED).set_broken(ROTATED, None).remove(ROTATED).run(130.0).lost_bytes(), 7);
}

#[test]
fn files_are_found_and_held_under_backpressure_and_closed_once_drained() {
    let mut agent = Agent::after(ONE_LOG, "");
    agent.rig.events.set_full(true);
    ["one\n", "two\n", "three\n"].iter().for_each(|line| _ = agent.append(LOG, line).run(8.0).remove(LOG).run(8.0));
    assert_eq!(agent.take(), ["one"]);
    agent.rig.events.set_full(false);
    assert_eq!(agent.expect(&["two", "three"]).disk.open_files(), 1, "the pos file");
}

#[test]
fn a_shutdown_reads_what_only_a_deleted_file_holds() {
    let mut agent = Agent::after(ONE_LOG, "");
    agent.rig.events.set_full(true);
    agent.append(LOG, "one\n").run(1.0).append(LOG, "two\nthree").remove(LOG).run(1.0);
    assert_eq!(agent.stop().take(), ["one", "two", "three"]);
}

#[test]
fn a_copy_made_by_hand_neither_hides_nor_duplicates_lines() {
    let ways: [Rotation; 3] = [Agent::rotate, Agent::copytruncate, |agent| agent.rotate().compress(ROTATED)];
    for (way, rotate) in ways.into_iter().enumerate() {
        for copy in ["/log/app.log.bak", "/log/app.log.20261225", "/log/app.log-20261225"] {
            let mut agent = Agent::after(ONE_LOG, "old\n");
            rotate(agent.stop().append(LOG, "a\n").write(copy, "old\na\n").append(LOG, "b\n"));
            rotate(agent.append(LOG, "c\n")).append(LOG, "d\n").start();
            assert_eq!(agent.run(12.0).take(), ["a", "b", "c", "d"], "{way} {copy}");
            rotate(agent.write(copy, "d\n").run(1.0)).append(LOG, "e\n");
            assert_eq!(agent.run(12.0).take(), ["e"], "{way} {copy}");
        }
    }
}

#[test]
fn a_log_named_after_a_port_is_no_generation() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.write("/log/app.log.8080", "other\n").rotate().append(LOG, "new\n").expect(&["new"]);
}

#[test]
fn a_saved_time_in_the_future_hides_no_generation() {
    let ways: [Rotation; 3] = [Agent::rotate, Agent::copytruncate, |agent| agent.rotate().compress(ROTATED)];
    for (way, rotate) in ways.into_iter().enumerate() {
        for (rest, runs_between) in [("", false), ("rest\n", false), ("rest\n", true)] {
            let mut agent = Agent::new(ONE_LOG);
            agent.disk.advance(Duration::from_secs(7200));
            agent.write(ROTATED, "yesterday\n").write(LOG, "old\n").start().expect(&["old"]).stop();
            agent.disk.step_back(Duration::from_secs(3600));
            if !rest.is_empty() {
                agent.append(LOG, rest);
            }
            if runs_between {
                agent.start().run(3.0).stop();
            }
            rotate(rotate(&mut agent).append(LOG, "one\n")).append(LOG, "two\n").start();
            assert_eq!(agent.run(12.0).take(), lines_of(&format!("{rest}one\ntwo")), "{way} {rest} {runs_between}");
        }
    }
}

#[test]
fn generations_in_a_subfolder_are_found() {
    let mut agent = Agent::new(ONE_LOG);
    agent.write("/log/old/app.log.3", "yesterday\n").write(LOG, "old\n").start().expect(&["old"]);
    agent.stop().append(LOG, "rest\n").rename(LOG, "/log/old/app.log.2");
    agent.write("/log/old/app.log.1", "missed\n").write("/log/other/app.log.1", "another log\n");
    agent.write(LOG, "new\n").start().expect(&["rest", "missed", "new"]);
}

#[test]
fn a_generation_in_a_foreign_format_is_not_sent_as_text() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent
        .stop()
        .write("/log/app.log.1.lz4", b"\x04\x22\x4d\x18compressed\n")
        .write(LOG, "new\n")
        .start()
        .expect(&["new"]);
}

#[test]
fn the_cut_off_line_of_a_truncated_archive_is_rejected() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(b"whole\ncut off").unwrap();
    encoder.flush().unwrap();
    agent.stop().rename(LOG, "/log/app.log.2").write("/log/app.log.1.gz", encoder.get_ref()).write(LOG, "new\n");
    agent.start().expect(&["whole", "new"]).stop().start().expect(&[]);
    let rejects = agent.rig.rejects.records();
    assert_eq!(rejects.iter().map(|record| record["message"].as_str()).collect::<Vec<_>>(), [Some("cut off")]);
}
