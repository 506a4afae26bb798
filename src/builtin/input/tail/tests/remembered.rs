//! A generation is remembered until its file is gone, and known by its content.

use super::*;
use crate::disk::Access;

const ROTATED: &str = "/log/app.log.1";

fn compressed(format: &str, text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    match format {
        "xz" => std::io::copy(&mut liblzma::read::XzEncoder::new(text, 0), &mut bytes),
        "bz2" => std::io::copy(&mut bzip2::read::BzEncoder::new(text, bzip2::Compression::fast()), &mut bytes),
        _ => std::io::copy(&mut zstd::stream::read::Encoder::new(text, 1).unwrap(), &mut bytes),
    }
    .unwrap();
    bytes
}

#[test]
fn a_late_write_arrives_once_also_after_a_restart_a_rotation_or_a_compression() {
    for path in ["path /log/app.log", "path /log/app.log*"] {
        for history in ["old\n", ""] {
            let mut agent = Agent::after(path, history);
            agent.rotate().run(60.0).append(ROTATED, "1\n").expect(&["1"]);
            assert_eq!(agent.disk.open_files(), 2, "the log and the pos file");
            agent.stop().append(ROTATED, "2\n").start().expect(&["2"]);
            agent.rotate().run(60.0).append("/log/app.log.2", "3\n").expect(&["3"]);
            agent.kill().append("/log/app.log.2", "4\n").compress("/log/app.log.2").start().expect(&["4"]);
            agent.rotate().stop().start().expect(&[]);
        }
    }
}

#[test]
fn a_late_write_arrives_while_the_path_is_vacant_and_all_is_forgotten_with_the_file() {
    let mut agent = Agent::after(ALL_LOGS, "old\n");
    agent.rename(LOG, ROTATED).run(60.0).stop().start().append(ROTATED, "late\n").expect(&["late"]);
    let pos_file = agent.remove(ROTATED).run(5.0).read(POS_FILE);
    assert!(pos_file.starts_with(b"pattern:"), "{}", String::from_utf8_lossy(&pos_file));
}

#[test]
fn a_write_to_a_finished_file_that_is_deleted_before_its_lines_are_safe_arrives() {
    let mut agent = Agent::after(ONE_LOG, "");
    agent.rig.events.hold_receipts();
    agent.append(LOG, "one\n").rotate().expect(&["one"]).append(ROTATED, "late\n").remove(ROTATED).expect(&["late"]);
}

#[test]
fn a_finished_file_that_gets_its_name_back_goes_on() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.rename(LOG, ROTATED).run(60.0).rename(ROTATED, LOG).append(LOG, "more\n").expect(&["more"]);
    assert_eq!(agent.stop().start().append(LOG, "again\n").expect(&["again"]).saved(), [(LOG.into(), 15)]);
}

#[test]
fn a_finished_file_that_becomes_a_log_of_its_own_duplicates_nothing() {
    let mut agent = Agent::after(ALL_LOGS, "old\n");
    agent.rename(LOG, "/log/b.log").run(20.0).append("/log/b.log", "1\n").expect(&["1"]);
    agent.rename("/log/b.log", "/log/b.log.1").run(20.0).stop().start().expect(&[]);
}

/// kubelet compresses the file of the rotation before, which gives it a new time.
fn rotate_as_kubelet(agent: &mut Agent, number: usize) -> &mut Agent {
    let name = |number| format!("{LOG}.20250615-1506{number:02}");
    if agent.exists(&name(number - 1)) {
        agent.compress(&name(number - 1));
    }
    agent.rename(LOG, &name(number)).write(LOG, "")
}

#[test]
fn kubelets_generations_arrive_once_and_in_order() {
    let mut agent = Agent::new("path /log/app.log");
    rotate_as_kubelet(agent.write(LOG, "before the first start\n"), 1).start();
    rotate_as_kubelet(agent.append(LOG, "1\n"), 2).expect(&["1"]).stop().start();
    rotate_as_kubelet(agent.append(LOG, "2\n"), 3).expect(&["2"]).stop();
    (4..9).for_each(|number| _ = rotate_as_kubelet(agent.append(LOG, format!("{}\n", number - 1)), number));
    agent.start().expect(&["3", "4", "5", "6", "7"]);
}

#[test]
fn a_new_generation_that_starts_as_a_deleted_one_did_is_read_whole() {
    let mut agent = Agent::after(ONE_LOG, "header\n");
    agent.rotate().append(LOG, "other\n").expect(&["other"]).stop().remove(ROTATED);
    agent.rotate().append(LOG, "header\nrow\n").rotate().start().expect(&["header", "row"]);
}

#[test]
fn each_format_is_read_as_a_generation_and_never_as_text() {
    for format in ["xz", "bz2", "zst"] {
        // logrotate keeps the ending `.gz` unless it is told another.
        for ending in [format, "gz"] {
            let mut agent = Agent::after("path /log/app.log*", "old\n");
            let rest = numbered("rest", 4000);
            let two_members = [compressed(format, b"old\n"), compressed(format, rest.as_bytes())].concat();
            agent.stop().remove(LOG).write(&format!("/log/app.log.2.{ending}"), two_members);
            agent.write(&format!("{ROTATED}.{ending}"), compressed(format, b"missed\n")).write(LOG, "new\n");
            agent.start().expect(&lines_of(&format!("{rest}missed\nnew"))).stop().start().expect(&[]);
        }
        let mut agent = Agent::after("path /log/*", "");
        agent
            .write("/log/archive.tmp", "")
            .run(3.0)
            .append("/log/archive.tmp", compressed(format, numbered("x", 999).as_bytes()));
        assert_eq!(agent.expect(&[]).lost_bytes(), 0);
    }
}

#[test]
fn the_whole_lines_of_a_damaged_archive_arrive() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text = String::from_iter((0..20_000).map(|_| format!("{:x}\n", rng.u128(..))));
    for format in ["xz", "bz2", "zst"] {
        let (mut agent, bytes) = (Agent::after(ONE_LOG, "old\n"), compressed(format, text.as_bytes()));
        agent.stop().rename(LOG, "/log/app.log.2").write(&format!("{ROTATED}.{format}"), &bytes[..bytes.len() * 3 / 4]);
        let mut messages = agent.write(LOG, "new\n").start().run(12.0).take();
        assert_eq!(messages.pop().unwrap(), "new");
        assert!(messages.len() > 1000 && messages == lines_of(&text)[..messages.len()], "{format}");
    }
}

#[test]
fn a_longer_copy_in_the_logs_place_gives_only_its_new_lines() {
    let ways: [fn(&mut Agent, Vec<u8>); 4] = [
        |agent, text| _ = agent.write("/log/.draft", text).rename("/log/.draft", LOG),
        |agent, text| _ = agent.stop().write("/log/.draft", text).rename("/log/.draft", LOG).start(),
        |agent, text| _ = agent.rename(LOG, "/log/app.log~").write(LOG, "").run(0.5).write(LOG, text),
        |agent, text| _ = agent.write(LOG, "").run(0.5).write(LOG, text),
    ];
    for replace in ways {
        let mut agent = Agent::after(ONE_LOG, &numbered("old", 20));
        for line in ["1", "2"] {
            let longer = [agent.read(LOG), format!("{line}\n").into()].concat();
            replace(&mut agent, longer);
            assert_eq!(agent.expect(&[line]).lost_bytes(), 0);
        }
        agent.stop().start().expect(&[]);
    }
}

#[test]
fn the_writer_of_a_replaced_log_is_still_followed() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    let writer = agent.disk.outsider().open(LOG.as_ref(), Access::Update).unwrap();
    agent.write("/log/.draft", "old\nedited\n").rename("/log/.draft", LOG).run(1.0);
    writer.write_at(b"unaware\n", 4).unwrap();
    agent.expect(&["edited", "unaware"]);
}

#[test]
fn a_new_generation_with_the_same_text_is_no_copy() {
    let ways: [Rotation; 2] = [Agent::rotate, |agent| agent.rotate().compress(ROTATED)];
    for rotate in ways {
        let mut agent = Agent::after(ONE_LOG, "header\n");
        rotate(&mut agent).append(LOG, "header\nrow\n").expect(&["header", "row"]);
    }
}

#[test]
fn missed_generations_outnumber_descriptors() {
    let mut agent = Agent::after(ONE_LOG, "old\n");
    agent.stop().rename(LOG, "/log/app.log-20250101000").descriptors = 8;
    let lines = Vec::from_iter((1..300).map(|number| format!("line {number}")));
    for (number, line) in lines.iter().enumerate() {
        let path = format!("/log/app.log-20250101{:03}", number + 1);
        agent.write(&path, format!("{line}\n"));
        if number % 2 == 0 {
            agent.compress(&path);
        }
    }
    agent.write(LOG, "").start().kill().start();
    assert_eq!(agent.run(20.0).take(), lines);
    assert!(agent.disk.most_open_files() < 16, "{}", agent.disk.most_open_files());
    agent.stop().start().rotate().expect(&[]);
}

#[test]
fn padding_is_read_once_and_its_file_is_let_go() {
    let mut agent = Agent::after(ONE_LOG, "");
    let writer =
        agent.write(LOG, vec![0; 8 << 20]).run(2.0).disk.outsider().open(LOG.as_ref(), Access::Update).unwrap();
    let calls = agent.disk.calls();
    for line in 0..10 {
        writer.write_at(b"line\n", 5 * line).unwrap();
        assert_eq!(agent.tick().run(0.2).take(), ["line"]);
    }
    assert!(agent.disk.calls() - calls < 300, "one pass over the padding takes 128 calls");
    writer.write_at(b"last", 50).unwrap();
    assert_eq!(agent.rotate().expect(&["last"]).lost_bytes(), 0);
    assert_eq!(agent.disk.open_files(), 2, "the log and the pos file");
    writer.write_at(b"late\n", 54).unwrap();
    agent.tick().expect(&["late"]).stop().start().expect(&[]);
}
