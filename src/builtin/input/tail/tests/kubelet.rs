//! Container logs behind links, which kubelet and Docker rotate, compress and delete.
//!
//! `KUBELET_SEEDS=1000` runs the seeded test with more seeds.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;

const CONTAINERS: &str = "path /log/containers/*.log\nread_from_head true";

/// A container's log. With Docker, the pod's file is a second link.
struct Container {
    link: String,
    pod_file: String,
    file: String,
    /// The rotated files, oldest first.
    rotated: Vec<String>,
    rotations: usize,
    written: Vec<String>,
}

fn node(more: &str) -> Agent {
    let agent = Agent::new(&format!("{CONTAINERS}\n{more}"));
    agent.disk.create_folder("/log/containers".as_ref(), 0o755).unwrap();
    agent
}

impl Container {
    fn start(agent: &mut Agent, pod: usize, restarts: usize, is_docker: bool) -> Self {
        let link = format!("/log/containers/web-{pod}_shop_app-{restarts:064x}.log");
        let pod_file = format!("/log/pods/shop_web-{pod}_uid/app/{restarts}.log");
        let file = if is_docker { format!("/docker/{pod}-{restarts}/id-json.log") } else { pod_file.clone() };
        agent.write(&file, "");
        if is_docker {
            agent.disk.create_folder(Path::new(&pod_file).parent().unwrap(), 0o755).unwrap();
            agent.disk.symlink(&pod_file, &file);
        }
        agent.disk.symlink(&link, &pod_file);
        Self { link, pod_file, file, rotated: Vec::new(), rotations: 0, written: Vec::new() }
    }

    fn log(&mut self, agent: &mut Agent, count: usize) -> &mut Self {
        for _ in 0..count {
            let line = format!("{} {}", self.link, self.written.len());
            agent.append(&self.file, format!("{line}\n"));
            self.written.push(line);
        }
        self
    }

    /// Leaves the link dangling. `pause` runs between the steps.
    fn begin_rotation(&mut self, agent: &mut Agent, pause: &mut dyn FnMut(&mut Agent)) -> &mut Self {
        self.rotations += 1;
        if self.file == self.pod_file {
            if let Some(plain) = self.rotated.pop() {
                let temporary = format!("{plain}.tmp");
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(&agent.read(&plain)).unwrap();
                let bytes = encoder.finish().unwrap();
                pause(agent.write(&temporary, &bytes[..12]));
                pause(agent.append(&temporary, &bytes[12..]).rename(&temporary, &format!("{plain}.gz")));
                pause(agent.remove(&plain));
                self.rotated.push(format!("{plain}.gz"));
            }
            self.rotated.push(format!("{}.20240301-09{:02}00", self.file, self.rotations));
        } else {
            let count = self.rotated.len();
            for (index, old) in self.rotated.iter_mut().enumerate() {
                let extension = if old.ends_with(".gz") { ".gz" } else { "" };
                let new = format!("{}.{}{extension}", self.file, count - index + 1);
                pause(agent.rename(&std::mem::replace(old, new), old));
            }
            self.rotated.push(format!("{}.1", self.file));
        }
        agent.rename(&self.file, self.rotated.last().unwrap());
        self
    }

    fn reopen(&mut self, agent: &mut Agent) -> &mut Self {
        agent.write(&self.file, "");
        self
    }

    fn rotate(&mut self, agent: &mut Agent) -> &mut Self {
        self.begin_rotation(agent, &mut |_| ()).reopen(agent)
    }

    fn remove_files(&mut self, agent: &mut Agent) {
        for file in self.rotated.drain(..).chain([self.file.clone()]) {
            agent.remove(&file);
        }
        if self.file != self.pod_file {
            agent.remove(&self.pod_file);
        }
    }

    /// The lines of this container among `messages`.
    fn among(&self, messages: &[String]) -> Vec<String> {
        messages.iter().filter(|line| line.starts_with(&self.link)).cloned().collect()
    }
}

#[track_caller]
fn expect_all(agent: &mut Agent, container: &Container) {
    assert_eq!(agent.run(12.0).take(), container.written);
}

#[test]
fn a_restart_finds_the_files_of_a_link_that_dangles_or_is_gone() {
    for (is_docker, is_gone) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut agent = node("");
        let mut container = Container::start(&mut agent, 0, 0, is_docker);
        container.log(&mut agent, 3);
        agent.start().run(3.0).kill();
        container.log(&mut agent, 3).rotate(&mut agent).log(&mut agent, 3).begin_rotation(&mut agent, &mut |_| ());
        if is_gone {
            agent.remove(&container.link);
        }
        expect_all(agent.start(), &container);
    }
}

#[test]
fn the_target_of_a_dangling_link_is_found_long_before_the_refresh_interval() {
    for is_known in [false, true] {
        let mut agent = node("refresh_interval 1h");
        agent.start();
        let mut container = Container::start(&mut agent, 0, 0, false);
        container.log(&mut agent, 1);
        agent.run(if is_known { 3.0 } else { 0.0 });
        container.begin_rotation(&mut agent, &mut |_| ());
        agent.run(20.0);
        container.reopen(&mut agent).log(&mut agent, 1);
        assert_eq!(agent.run(2.0).take(), container.written);
    }
}

#[test]
fn a_position_of_fluentds_loses_nothing_however_often_the_log_was_rotated_since() {
    for (follows_inodes, rotations) in [false, true].into_iter().flat_map(|flag| (0..4).map(move |count| (flag, count)))
    {
        let mut agent = node(&format!("follow_inodes {follows_inodes}"));
        let mut container = Container::start(&mut agent, 0, 0, false);
        container.log(&mut agent, 2);
        let (offset, inode) = (agent.read(&container.file).len(), agent.inode(&container.file));
        let gone = "/log/containers/old.log\tffffffffffffffff\t00000000000000ff\n/log/containers/older.log\t10\tfe\n";
        agent.write(POS_FILE, format!("{gone}{}\t{offset:016x}\t{inode:016x}\n", container.link));
        for _ in 0..rotations {
            agent.disk.advance(Duration::from_secs(10));
            container.log(&mut agent, 3).rotate(&mut agent);
        }
        container.log(&mut agent, 3);
        // The second rotation compresses the file that the position is in.
        let first = if rotations < 2 { 2 } else { 0 };
        assert_eq!(agent.start().run(12.0).take(), container.written[first..], "{rotations} rotations");
        assert_eq!(agent.saved().len(), 1);
    }
}

#[test]
fn a_new_file_is_not_read_before_the_last_lines_of_the_old_one() {
    let mut agent = node("");
    let mut container = Container::start(&mut agent, 0, 0, false);
    container.log(&mut agent, 1);
    agent.start().run(3.0);
    container.rotate(&mut agent);
    agent.run(1.5);
    let lineage = &agent.tailer().scheduler.stream_at(container.link.as_ref()).unwrap().lineage;
    assert!(lineage.is_writer_on_older_file(1));
    container.log(&mut agent, 1);
    assert_eq!(agent.run(0.2).take(), container.written);
}

#[test]
fn a_pod_that_lives_for_little_more_than_a_second_is_read_in_an_outage_too() {
    let mut agent = node("");
    (0..110).for_each(|pod| _ = Container::start(&mut agent, pod, 0, false));
    agent.start().run(3.0).rig.events.set_full(true);
    let mut written = Vec::new();
    for pod in 110..120 {
        let mut container = Container::start(&mut agent, pod, 0, false);
        agent.run(1.1);
        container.log(&mut agent, 1).remove_files(&mut agent);
        agent.remove(&container.link).run(0.2);
        written.extend(container.written);
    }
    agent.run(100.0).rig.events.set_full(false);
    assert_eq!(agent.run(12.0).sorted(), written);
    assert_eq!(agent.disk.open_files(), 110 + 1);
}

#[test]
fn a_shutdown_in_an_outage_keeps_the_order_of_compressed_and_deleted_files() {
    let mut agent = node("");
    let mut container = Container::start(&mut agent, 0, 0, false);
    agent.start().stop();
    (0..4).for_each(|_| _ = container.log(&mut agent, 3).rotate(&mut agent));
    agent.rig.events.set_full(true);
    agent.start().run(3.0);
    container.log(&mut agent, 3).rotate(&mut agent);
    agent.run(3.0).stop().rig.events.set_full(false);
    expect_all(agent.start(), &container);
}

/// What can happen to the agent.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Running,
    Paused,
    Stopped,
}

fn live_on_a_node(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut agent = node(&format!("follow_inodes {}", rng.bool()));
    let is_docker = rng.bool();
    let compresses = is_docker && rng.bool();
    let mut condition = Condition::Running;
    let mut was_killed = false;
    // Whether a shutdown could lose lines, because deleted files are waiting for the end of an outage.
    let mut has_deleted_files = false;
    let mut live = Vec::<Container>::new();
    let mut gone = Vec::new();
    agent.start();
    for step in 0..60 {
        let mut pause = {
            let mut rng = rng.fork();
            move |agent: &mut Agent| {
                let seconds = [0.0, 0.0, 0.0, 0.05, 1.5, 11.0][rng.usize(..6)];
                match condition {
                    Condition::Stopped => agent.disk.advance(Duration::from_secs_f64(seconds)),
                    _ => _ = agent.run(seconds),
                }
            }
        };
        let index = rng.usize(..live.len().max(1));
        match (rng.u8(..12), live.get_mut(index)) {
            (0, _) | (_, None) => live.push(Container::start(&mut agent, step % 3, step, is_docker)),
            (1..=3, Some(container)) => _ = container.log(&mut agent, rng.usize(1..9)),
            (4..=7, Some(container)) => {
                container.log(&mut agent, rng.usize(1..9)).begin_rotation(&mut agent, &mut pause);
                pause(&mut agent);
                container.reopen(&mut agent);
                if let Some(last) = container.rotated.last_mut().filter(|_| compresses) {
                    pause(&mut agent);
                    agent.compress(last);
                    *last += ".gz";
                }
                // The oldest file goes only once the agent has had the time to open it.
                if container.rotated.len() > 4 && condition == Condition::Running {
                    agent.run(3.0).remove(&container.rotated.remove(0));
                }
            }
            (8, Some(_)) if condition != Condition::Stopped => {
                let mut container = live.swap_remove(index);
                agent.run(3.0);
                container.log(&mut agent, 2);
                if rng.bool() {
                    pause(agent.remove(&container.link));
                    container.remove_files(&mut agent);
                } else {
                    container.remove_files(&mut agent);
                    pause(&mut agent);
                    agent.remove(&container.link);
                }
                gone.push(container);
                has_deleted_files = true;
            }
            _ => {
                condition = match (condition, rng.u8(..3)) {
                    (Condition::Stopped, _) => (agent.start(), Condition::Running).1,
                    (Condition::Running, 0) => Condition::Paused,
                    (Condition::Paused, 0) => Condition::Running,
                    (_, 1) if !has_deleted_files => {
                        was_killed = true;
                        (agent.kill(), Condition::Stopped).1
                    }
                    _ => {
                        has_deleted_files = false;
                        (agent.stop(), Condition::Stopped).1
                    }
                };
                agent.rig.events.set_full(condition == Condition::Paused);
                continue;
            }
        }
        pause(&mut agent);
    }
    if condition == Condition::Stopped {
        agent.start();
    }
    agent.rig.events.set_full(false);
    let messages = agent.run(12.0).take();
    for container in live.iter().chain(&gone) {
        let mut lines = container.among(&messages);
        let mut seen = HashSet::new();
        lines.retain(|line| !was_killed || seen.insert(line.clone()));
        assert_eq!(lines, container.written, "seed {seed}");
    }
    for mut container in live {
        container.remove_files(&mut agent);
        agent.remove(&container.link);
    }
    assert_eq!(agent.run(30.0).take(), [""; 0], "seed {seed}");
    assert_eq!(agent.disk.open_files(), 1, "seed {seed}: only the pos file");
    assert_eq!(String::from_utf8(agent.read(POS_FILE)).unwrap().lines().count(), 1, "seed {seed}: only the pattern");
    let Tailer { scheduler, scanner, .. } = agent.run(60.0).tailer();
    assert_eq!((scheduler.idle.len(), scheduler.followed.len(), scanner.missing.len()), (0, 0, 0), "seed {seed}");
}

#[test]
fn every_line_arrives_and_nothing_is_kept_of_pods_that_are_gone() {
    let seeds = std::env::var("KUBELET_SEEDS").map_or(40, |count| count.parse().unwrap());
    let failed = Vec::from_iter((0..seeds).filter(|&seed| std::panic::catch_unwind(|| live_on_a_node(seed)).is_err()));
    assert_eq!(failed, [0; 0]);
}
