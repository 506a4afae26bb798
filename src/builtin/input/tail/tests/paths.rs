//! Which files are followed, and from where.

use std::io::ErrorKind;

use super::*;
use crate::builtin::input::tail::discovery::PathPatterns;
use crate::builtin::input::tail::params::GlobPolicy;
use crate::testing::NOW;
use crate::text::Zone;

#[test]
fn patterns_are_rubys() {
    let files = ["/a.log", "/b.txt", "/.c.log", "/[x].log", "/sub/d.log", "/sub/deep/e.log", "/.git/f.log"];
    let cases: [(&str, &[&str]); 9] = [
        ("path /log/*", &["/[x].log", "/a.log", "/b.txt"]),
        ("path /log/**.txt", &["/b.txt"]),
        ("path /log/**/[^a].log", &["/sub/d.log", "/sub/deep/e.log"]),
        ("path /log/[x].log, /log/?.log", &["/[x].log"]),
        ("path /log/?.log\nglob_policy extended", &["/a.log"]),
        ("path '/log/\\[*'", &["/[x].log"]),
        ("path /log/{b.txt,s{u,o}b/d.log}\nglob_policy always\npath_delimiter |", &["/b.txt", "/sub/d.log"]),
        ("path /log/**/*.log\nexclude_path [\"/log/sub/**/*\", \"/log/[x].log\"]", &["/a.log"]),
        ("path log/.*.log,./log/a*,/state/*", &["/.c.log", "/a.log"]),
    ];
    for (params, expected) in cases {
        let mut agent = Agent::new(&format!("{params}\nread_from_head true"));
        files.iter().for_each(|name| agent.disk.write(format!("/log{name}"), format!("{name}\n")));
        agent.disk.symlink("/log/sub/circle", "/log");
        assert_eq!(agent.start().run(3.0).take(), expected, "{params}");
    }
}

#[test]
fn a_star_in_the_tag_is_the_dotted_path() {
    let mut agent = Agent::new("path /log/*\nread_from_head true\ntag app.*.raw");
    agent.write("/log/php..log", "line\n").start().expect(&["line"]);
    assert_eq!(agent.rig.events.events()[0].0, "app.log.php.log.raw");
}

#[test]
fn only_files_of_the_first_start_begin_at_their_end() {
    let mut agent = Agent::new("path /log/**/*.log");
    agent.write(LOG, "old\n").write("/other/x.log", "old\n").start().append(LOG, "one\n").expect(&["one"]);
    agent.write("/log/new/a.log", "two\n").expect(&["two"]);
    agent.stop().write("/log/b.log", "three\n").append("/other/x.log", "old\n");
    agent.section = agent.section.replace("path /log", "path /other/*,/log");
    agent.start().expect(&["three"]);
}

#[test]
fn a_dated_file_is_drained_when_its_time_is_over() {
    // The simulated clock starts at 15:06:40 UTC.
    let mut agent = Agent::new("path /log/%H%M.log\npath_timezone +09:00");
    agent.write("/log/0006.log", "").write("/log/0007.log", "").start().run(21.0);
    agent.append("/log/0006.log", "late\n").run(1.0).append("/log/0007.log", "next\n").expect(&["late", "next"]);
    assert_eq!(agent.stop().saved(), [("/log/0007.log".into(), 5)]);
    agent.append("/log/0007.log", "rest\n").disk.advance(Duration::from_secs(60));
    agent.write("/log/0008.log", "new\n").start().expect(&["rest", "new"]);
}

#[test]
fn a_path_that_left_the_configuration_is_not_read() {
    let mut agent = Agent::after(ALL_LOGS, "old\n");
    agent.stop().section = agent.section.replace("*.log", "*.txt");
    assert_eq!(agent.append(LOG, "more\n").start().expect(&[]).saved(), []);
}

#[test]
fn limit_recently_modified_leaves_old_files_out_but_forgets_no_position() {
    let mut agent = Agent::new(&format!("{ALL_LOGS}\nlimit_recently_modified 30m"));
    agent.write("/log/old.log", "old\n").disk.advance(Duration::from_secs(3600));
    agent.write(LOG, "one\n").start().run(3600.0).stop().start().append(LOG, "two\n").expect(&["one", "two"]);
}

#[test]
fn a_forbidden_file_or_folder_affects_no_other_and_is_tried_again() {
    let mut agent = Agent::new("path /log/*/*\nread_from_head true");
    agent.write("/log/1/a", "a\n").write("/log/1/b", "b\n").write("/log/2/c", "c\n");
    ["/log/1/a", "/log/2"].iter().for_each(|path| _ = agent.set_broken(path, Some(ErrorKind::PermissionDenied)));
    agent.start().expect(&["b"]).set_broken("/log/1/a", None).set_broken("/log/2", None).run(60.0).expect(&["a", "c"]);
}

#[test]
fn a_compressed_file_that_the_pattern_matches_is_not_sent_as_lines() {
    let mut agent = Agent::new("path /log/*\nread_from_head true");
    agent.write("/log/old", numbered("old", 500)).compress("/log/old").start().expect(&[]);
}

#[test]
fn paths_that_lead_nowhere_are_named_with_the_cause() {
    let disk = SimulatedDisk::default();
    disk.write(LOG, "");
    let paths =
        PathPatterns::new(&[LOG, "/log/", "/typo.log", "/log/*.txt"], &[], GlobPolicy::default(), Zone::utc()).unwrap();
    let warnings = |is_any_followed| paths.at(NOW).warnings(&disk, is_any_followed);
    let expected = [
        "`/log/` is a folder; for the files in it, write `/log/*`",
        "`/typo.log` does not exist, and is followed once it does",
        "`/log/*.txt` matches no file to follow yet",
    ];
    assert_eq!(warnings(false), expected);
    assert_eq!(warnings(true), expected[..2]);
}
