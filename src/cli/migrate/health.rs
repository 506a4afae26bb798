//! Polls the health of the running tailfwd.

use std::time::{Duration, Instant};

use crate::cli::control::status::Status;
use crate::metrics::Count;
use crate::metrics::report::BufferReport;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many polls in a row must find an agent healthy.
pub const HEALTHY_POLLS: usize = 6;

/// Calls `poll` until it has succeeded `times` times in a row. After the timeout, returns its last error.
pub fn wait_for(timeout: Duration, times: usize, mut poll: impl FnMut() -> Result<(), String>) -> Result<(), String> {
    let start = Instant::now();
    let mut successes = 0;
    while successes < times {
        match poll() {
            Ok(()) => successes += 1,
            Err(why) if start.elapsed() > timeout => return Err(why),
            Err(_) => successes = 0,
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn status(pid: Option<u32>) -> Result<Status, String> {
    Status::of(pid.ok_or("it is not running")?).map_err(|_| "it has ended".into())
}

pub fn is_healthy(pid: Option<u32>, outputs_may_fail: bool) -> Result<(), String> {
    let problem = status(pid)?.plugins.into_iter().find_map(|plugin| {
        let unreadable =
            plugin.files.iter().find_map(|file| Some(format!("cannot read {}: {}", file.path, file.error.as_ref()?)));
        let is_failing = |buffer: &BufferReport| !plugin.troubles.is_empty() || buffer.stuck_seconds > 1;
        let failing = plugin.buffer.as_ref().filter(|buffer| !outputs_may_fail && is_failing(buffer));
        let failure = failing.and_then(|buffer| plugin.troubles.first().or(buffer.waiting.as_ref()).cloned());
        let dead_letters = (plugin.get(Count::SetAside) > 0 && !outputs_may_fail)
            .then(|| "it has turned chunks into dead letters".into());
        let is_excused = |kind: &str| outputs_may_fail && ["output", "secondary"].contains(&kind);
        let down = plugin.ruby_plugins.iter().find(|ruby| !ruby.is_up && !is_excused(&ruby.kind));
        let down = down.and_then(|_| plugin.troubles.first().cloned());
        Some(format!("{}: {}", plugin.about.title(), unreadable.or(failure).or(down).or(dead_letters)?))
    });
    problem.map_or(Ok(()), Err)
}

pub fn has_empty_queues(pid: Option<u32>) -> Result<(), String> {
    let mut buffers = status(pid)?.plugins.into_iter().filter_map(|plugin| plugin.buffer);
    if buffers.any(|buffer| buffer.queued_chunks > 0) { Err("chunks are queued".into()) } else { Ok(()) }
}

/// A path whose rotated file still has lines that are neither delivered nor saved.
pub fn unfinished_rotation(pid: Option<u32>) -> Result<Option<String>, String> {
    let mut files = status(pid)?.plugins.into_iter().flat_map(|plugin| plugin.files);
    Ok(files.find(|file| file.rotated_files > 0).map(|file| file.path))
}
