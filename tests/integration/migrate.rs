//! `tailfwd migrate`, against the stand-in for systemd in `support/systemctl`.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Agent, files_in, forward, free_port, tail, wait_until};

const TAILFWD: &str = env!("CARGO_BIN_EXE_tailfwd");
const DROP_IN: &str = "etc/systemd/system/tailfwd.service.d/migrate.conf";

struct Host(Agent);

impl Host {
    /// The old service is enabled, and the destination is down.
    fn new(before_output: &str) -> Self {
        let output = forward("**", free_port(), "heartbeat_type none");
        let host = Self(Agent::new(&(tail("format none\nrotate_wait 0.1") + before_output + &output)));
        for (name, content) in
            [("in.log", ""), ("td-agent.log", ""), ("td-agent.enabled", ""), ("td-agent.lifetime", "300")]
        {
            host.0.write(name, content);
        }
        host
    }

    /// Switched to tailfwd, which holds two lines that it cannot deliver.
    fn in_outage(before_output: &str) -> Self {
        let host = Self::new(before_output);
        host.expect("--apply", true, "tailfwd has replaced td-agent");
        host.0.append("in.log", "a\nb\n");
        wait_until("the lines are queued", || host.0.report("out")["buffer"]["queued_chunks"] != 0);
        host
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let path = format!("{}/tests/support:{}", env!("CARGO_MANIFEST_DIR"), std::env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).envs([("PATH", &*path), ("TAILFWD", TAILFWD)]);
        command.env("TAILFWD_TEST_ROOT", self.0.dir());
        command
    }

    fn systemctl(&self, arguments: &str) -> String {
        String::from_utf8(self.command("systemctl", arguments).output().unwrap().stdout).unwrap()
    }

    #[track_caller]
    fn expect(&self, flags: &str, succeeds: bool, text: &str) {
        let output = self.command(TAILFWD, &format!("migrate --timeout 1 {flags}")).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() == succeeds && printed.contains(text), "{printed}");
    }

    /// Standard output must hold nothing but the object.
    #[track_caller]
    fn json(&self, flags: &str) -> Value {
        let output = self.command(TAILFWD, &format!("migrate --timeout 1 --json {flags}")).output().unwrap();
        let object: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(object["ok"], output.status.success(), "{object}");
        object
    }

    #[track_caller]
    fn assert_runs_only(&self, wanted: &str) {
        for unit in ["td-agent", "tailfwd"] {
            let is_running = self.systemctl(&format!("show {unit}")).contains("ActiveState=active");
            assert_eq!([is_running, self.0.path(&format!("{unit}.enabled")).exists()], [unit == wanted; 2], "{unit}");
        }
        assert_eq!(self.0.path(DROP_IN).exists(), wanted == "tailfwd");
    }

    fn chunks_in(&self, folder: &str) -> usize {
        let files = files_in(&self.0.path(".in.pos.tailfwd"));
        files.iter().filter(|path| path.contains(folder) && path.ends_with(".log")).count()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.systemctl("stop tailfwd");
        self.systemctl("stop td-agent");
    }
}

#[test]
fn a_switch_outlives_its_terminal_and_each_way_can_be_taken_twice() {
    let host = Host::new("");
    host.systemctl("start td-agent");
    host.expect("", true, "Nothing was changed");
    host.assert_runs_only("td-agent");
    let mut switch = host.command(TAILFWD, "migrate --apply").stdout(Stdio::piped()).spawn().unwrap();
    drop(switch.stdout.take());
    wait_until("the switch has begun", || host.0.path(DROP_IN).exists());
    rustix::process::kill_process(rustix::process::Pid::from_child(&switch), crate::support::Signal::HUP).unwrap();
    assert!(switch.wait().unwrap().success());
    host.expect("--apply", true, "has already replaced");
    host.assert_runs_only("tailfwd");
    host.expect("--rollback", true, "runs again");
    host.expect("--rollback", true, "nothing to undo");
    host.assert_runs_only("td-agent");
}

#[test]
fn the_old_fluentd_is_recorded_and_started_only_for_a_section_that_needs_it() {
    let host = Host::new("");
    let fluentd = host.0.path("fluentd");
    host.0.write("fluentd", "#!/bin/sh\necho \"gems=$GEM_HOME preload=$LD_PRELOAD $*\" >>started\nexit 1\n");
    std::fs::set_permissions(&fluentd, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    host.expect("--apply", true, "needs Ruby         nothing, so the old package can go");
    let drop_in = String::from_utf8(host.0.read(DROP_IN)).unwrap();
    assert!(drop_in.contains(&format!("Environment=\"TAILFWD_FLUENTD={}\"\n", fluentd.display())), "{drop_in}");
    assert!(String::from_utf8(host.0.read("started")).unwrap().lines().all(|line| line.ends_with(" --version")));
    host.0.write("started", "");

    host.0.append("agent.conf", "<filter x>\n@type from_a_gem\n</filter>\n");
    host.expect("", false, &format!("cannot start Fluentd as `{}`", fluentd.display()));
    assert!(host.0.read("started").starts_with(b"gems=/gems preload= -r own "));
}

#[test]
fn a_command_that_runs_the_old_packages_ruby_keeps_the_package() {
    let host = Host::new("<match x>\n@type exec\ncommand /opt/td-agent/bin/ruby send.rb\nformat json\n</match>\n");
    host.expect("", true, "`command` names a path in /opt/td-agent/\n                   keep the old package");
}

#[test]
fn a_log_without_warnings_is_no_proof_of_a_flush() {
    let host = Host::new("<system>\nlog_level error\n</system>\n");
    host.systemctl("start td-agent");
    host.expect("--apply", false, "has not flushed");
    host.assert_runs_only("td-agent");
}

#[test]
fn undelivered_lines_are_handed_back() {
    let host = Host::in_outage("");
    host.expect("--rollback", true, "rewind the pos files");
    host.assert_runs_only("td-agent");
    assert!(host.0.read("in.pos").starts_with(b"in.log\t0000000000000000\t"));
    assert_eq!([host.chunks_in("spill"), host.chunks_in("handed-back")], [0, 1]);
}

#[test]
fn lines_of_a_rotated_file_are_not_handed_back() {
    let host = Host::in_outage("");
    std::fs::rename(host.0.path("in.log"), host.0.path("in.log.1")).unwrap();
    host.0.write("in.log", "c\n");
    wait_until("the rotation is seen", || host.0.report("in")["files"][0]["rotated_files"] == 1);
    host.expect("--rollback", false, "rotated file");
    host.assert_runs_only("tailfwd");
    host.expect("--rollback --force", true, "tailfwd buffer replay");
    assert_eq!(host.chunks_in("handed-back"), 0);
}

#[test]
fn events_that_positions_have_passed_are_not_handed_back() {
    let program = "<match app>\n@type exec_filter\ncommand cat\ntag made\nin_format json\nout_format json\nflush_interval 0.05\n</match>\n";
    let host = Host::in_outage(program);
    host.expect("--rollback", false, "Fluentd would not see them");
    host.assert_runs_only("tailfwd");
}

#[test]
fn chunks_are_named_if_someone_has_started_the_old_service() {
    let host = Host::in_outage("");
    host.systemctl("start td-agent");
    host.expect("--rollback", true, "tailfwd buffer replay");
    host.assert_runs_only("td-agent");
}

#[test]
fn a_way_back_that_fails_leaves_tailfwd_running() {
    let host = Host::new("");
    host.expect("--apply", true, "tailfwd has replaced");
    host.0.write("td-agent.lifetime", "0");
    host.expect("--rollback", false, "does not stay up");
    host.assert_runs_only("tailfwd");
    host.0.append("agent.conf", "<match x>\n@type unknown\n</match>\n");
    host.expect("--rollback", false, "does not load");
    host.assert_runs_only("tailfwd");
}

#[test]
fn json_describes_the_report_the_switch_the_rollback_and_a_failure() {
    let host = Host::new("");
    let summary = |flags: &str| {
        let object = host.json(flags);
        let fields = ["action", "outcome", "ok"].map(|name| object[name].clone());
        json!([fields, object["old_service"]["enabled"], object["new_service"]["running"]])
    };
    assert_eq!(summary(""), json!([["report", "ready", true], true, false]));
    assert_eq!(host.json("")["pos_files"], json!([host.0.path("in.pos")]));
    assert_eq!(summary("--apply"), json!([["apply", "switched", true], false, true]));
    assert_eq!(summary("--apply"), json!([["apply", "already_switched", true], false, true]));
    let back = host.json("--rollback");
    assert_eq!([&back["outcome"], &back["steps"][0]], ["rolled_back", "start tailfwd.service"]);

    host.0.append("agent.conf", "<match x>\n@type http\nendpoint \"ftp://user:hunter2secret@127.0.0.1\"\n</match>\n");
    let refused = host.json("--apply");
    assert_eq!(json!([refused["outcome"], refused["loads"], refused["steps"]]), json!(["failed", false, []]));
    assert!(!refused.to_string().contains("hunter2secret"), "{refused}");
    let unknown = host.json("--unit fluentd");
    assert!(unknown["error"].as_str().unwrap().contains("--unit") && unknown["old_service"].is_null(), "{unknown}");
}

#[test]
fn another_configuration_must_share_the_pos_files_and_buffers() {
    let host = Host::new("");
    let config = String::from_utf8(host.0.read("agent.conf")).unwrap();
    let flag = format!("-c {}", host.0.path("new.conf").display());
    host.0.write("new.conf", config.replace("in.pos", "new.pos"));
    host.expect(&format!("--apply --force {flag}"), false, "agent.conf has the pos file");
    host.0.write("new.conf", config.replace("heartbeat_type", "buffer_type file\nbuffer_path chunks\nheartbeat_type"));
    host.expect(&flag, false, "new.conf has the file buffer");
    assert!(!host.0.path(DROP_IN).exists());

    host.0.write("new.conf", &config);
    host.expect(&format!("--apply {flag}"), true, "tailfwd has replaced");
    let drop_in = String::from_utf8(host.0.read(DROP_IN)).unwrap();
    assert!(drop_in.contains("/new.conf\"\nEnvironmentFile=") && !drop_in.contains("agent.conf"), "{drop_in}");
    assert_eq!(host.json("")["configuration"], json!(host.0.path("new.conf")));
    host.expect(&format!("--apply -c {}", host.0.path("agent.conf").display()), false, "roll back first");
    host.0.write("new.conf", config.replace("in.pos", "new.pos"));
    host.expect("--rollback", false, "read twice");

    // Fluentd's routes may differ, so it is not left to read undelivered lines again.
    host.0.write("new.conf", &config);
    host.0.append("in.log", "a\n");
    wait_until("the line is queued", || host.0.report("out")["buffer"]["queued_chunks"] != 0);
    host.expect("--rollback", false, "Fluentd would not see them");
    assert_eq!(host.json("--rollback --force")["replay_commands"].as_array().unwrap().len(), 1);
    host.assert_runs_only("td-agent");
}

#[test]
fn the_old_services_own_buffers_must_flush_even_if_tailfwd_cannot_build_them() {
    let host = Host::new("<system>\nlog_level error\n</system>\n<match x>\n@type from_a_gem\n</match>\n");
    host.0.write("new.conf", tail("format none") + "<match **>\n@type null\n</match>\n");
    host.systemctl("start td-agent");
    host.expect(&format!("--apply -c {}", host.0.path("new.conf").display()), false, "has not flushed");
    host.assert_runs_only("td-agent");
}

#[test]
fn a_configuration_that_is_not_found_is_named_and_proved_by_its_pos_files() {
    let host = Host::new("");
    std::fs::rename(host.0.path("agent.conf"), host.0.path("real.conf")).unwrap();
    let flag = format!("-c {}", host.0.path("real.conf").display());
    host.expect("", false, "does not load");
    host.expect(&flag, false, "has never written the pos file");
    host.0.write("in.pos", "");
    host.systemctl("start td-agent");
    host.expect(&flag, false, "does not seem to have the pos file");
    let _held_open = std::fs::File::options().write(true).open(host.0.path("in.pos")).unwrap();
    host.expect(&flag, true, "cannot be read, so the two are not compared");
}

#[test]
fn the_report_on_td_agent_2_names_time_as_integer() {
    let host = Host::new("");
    host.0.write("fluentd", "#!/bin/sh\necho td-agent 0.12.40\n");
    assert!(Command::new("chmod").arg("+x").arg(host.0.path("fluentd")).status().unwrap().success());
    host.expect("", true, "`time_as_integer true`");
}

#[test]
fn a_host_without_systemd_is_pointed_to_the_manual_steps() {
    let host = Host::new("");
    let printed = || {
        let output = host.command(TAILFWD, "migrate").env("PATH", host.0.dir()).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(printed().contains("Switching without systemd"));
    std::os::unix::fs::symlink("/bin/false", host.0.path("systemctl")).unwrap();
    assert!(printed().contains("not running on this host; to switch by hand"));
    host.0.write("run/systemd/system/a.service", "");
    assert!(printed().contains("`systemctl show fluentd.service` failed"));
}
