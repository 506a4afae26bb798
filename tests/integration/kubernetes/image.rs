//! What the agent does as the entry point of a container. `.ci/run` installs bubblewrap and tini, and runs the ignored
//! tests.

pub mod container;

use std::process::Command;

use self::container::{Container, PACKAGING, output_of};
use crate::support::{Agent, Sink, files_in, forward, tail, wait_until};

#[test]
fn only_watch_config_reloads_an_edited_configuration() {
    let sink = Sink::start();
    let config = |tag: &str| tail("format none").replace("tag app", tag) + &forward("**", sink.port, "");
    let mut plain = Agent::new(&config("tag old"));
    let mut watching = Agent::new(&config("tag old"));
    watching.args.push("--watch-config".into());
    for agent in [&mut plain, &mut watching] {
        agent.start();
        agent.configure(&config("tag edited"));
    }
    watching.wait_for_log("reloaded the configuration");
    watching.append("in.log", "a\n");
    assert_eq!(sink.wait_for(1)[0].tag, "edited");
    plain.append("in.log", "b\n");
    assert_eq!(sink.wait_for(2)[1].tag, "old");
}

/// Tails the containers' logs and the journal. The server's name and the time zone need files of the image.
fn config(tag: &str, port: u16) -> String {
    let inject = "<inject>\ntime_key zone\ntime_type string\ntime_format %z\ntimezone Asia/Tokyo\n</inject>";
    let output = forward("**", port, inject).replace("127.0.0.1", "localhost");
    format!(
        r##"<source>
          @type tail
          path /var/log/containers/*.log
          exclude_path "#{{ENV['FLUENT_CONTAINER_TAIL_EXCLUDE_PATH']}}"
          pos_file /var/log/containers.pos
          read_from_head true
          tag {tag}
          format none
        </source>
        <source>
          @type systemd
          read_from_head true
          tag journal
          <entry>
            fields_lowercase true
          </entry>
        </source>
        {output}"##
    )
}

#[test]
#[ignore = "needs bubblewrap, tini and systemd-journal-remote"]
fn the_image_runs_the_main_job_and_follows_its_config_map() {
    const LOG: &str = "node/containers/web_shop_app-1.log";
    let sink = Sink::start();
    let mut container = Container::new();
    assert_eq!(files_in(&container.files.path("root/usr/bin")), ["tailfwd", "tini"]);
    assert!(container.files.read("root/etc/ssl/certs/ca-certificates.crt").len() > 100_000);
    assert!(!container.files.read("root/usr/share/doc/libsystemd0/copyright").is_empty());

    container.mount("config", "/fluentd/etc", true);
    container.mount("node", "/var/log", false);
    container.project("config", &[("image-test.conf", &config("first", sink.port))]);
    container.env.push(("FLUENTD_CONF".into(), "image-test.conf".into()));
    container.env.push(("FLUENTD_OPT".into(), "--no-supervisor  --watch-config".into()));
    container.files.write(LOG, "1\n");
    container.files.write("node/containers/agent-x7k2p_logging_agent-2.log", "own log\n");
    container.files.write("node/containers/fluentd-b4c9d_logging_fluentd-3.log", "Fluentd's log\n");
    // Long enough for the journal to compress it.
    let entry = "j".repeat(2000);
    let head = format!("__REALTIME_TIMESTAMP=1750000000000000\n__MONOTONIC_TIMESTAMP=1\n_BOOT_ID={:032x}", 7);
    container.files.write("node/journal/export", format!("{head}\nMESSAGE={entry}\n\n"));
    let mut remote = Command::new("/lib/systemd/systemd-journal-remote");
    output_of(remote.args(["--output", "a.journal", "export"]).current_dir(container.files.path("node/journal")));

    container.start();
    assert_eq!(sink.wait_for(2)[0].record["zone"].as_str(), Some("+0900"));

    container.project("config", &[("image-test.conf", "<source>")]);
    container.wait_for_log("the old configuration stays in use");
    container.files.append(LOG, "2\n");
    assert_eq!(sink.wait_for(3)[2].tag, "first");

    container.project("config", &[("image-test.conf", &config("second", sink.port))]);
    container.wait_for_log("reloaded the configuration");
    container.files.append(LOG, "3\n");
    assert_eq!(sink.wait_for(4)[3].tag, "second");
    output_of(&mut container.entry_point(&["check".into()]));
    output_of(
        &mut container.entry_point(&["status", "--ping", "-c", "/fluentd/etc/image-test.conf"].map(String::from)),
    );

    assert_eq!(container.stop(), Some(0));
    container.files.append(LOG, "4\n");
    container.start();
    wait_until("the last line has arrived", || sink.messages().contains(&"4".into()));
    assert_eq!(container.stop(), Some(0));
    assert_eq!(sink.messages(), ["1", "2", "3", "4", &entry]);
}

#[test]
#[ignore = "needs tini"]
fn an_image_over_the_size_limit_is_not_written() {
    let folder = tempfile::tempdir().unwrap();
    let mut build = Command::new(format!("{PACKAGING}/image/build"));
    // Any small program will do.
    let output = build.args(["/usr/bin/tini", "--max-bytes=1000", "--output"]).arg(folder.path()).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("fewer than 1,000"));
    assert_eq!(files_in(folder.path()), [""; 0]);
}
