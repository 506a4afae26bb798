//! The metrics of the process, under the names that Prometheus's client libraries use.

use std::fs;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::{Kind, Page};
use crate::resources::{ProcessStat, StatField};

/// A figure that cannot be read is left out.
pub fn collect(page: &mut Page) {
    let stat = ProcessStat::read("self");
    let field = |field| stat.get(field).map(|value| value as f64);
    let ticks = clock_ticks_per_second() as f64;
    let cpu =
        field(StatField::UserTime).zip(field(StatField::SystemTime)).map(|(user, system)| (user + system) / ticks);
    let start = boot_time().zip(field(StatField::StartTime)).map(|(boot, start)| boot + start / ticks);
    let resident = field(StatField::ResidentPages).map(|pages| pages * page_size() as f64);
    let mapped = field(StatField::VirtualSize);
    // The listing has a descriptor of its own.
    let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count().saturating_sub(1) as f64);
    let limit = getrlimit(Resource::Nofile).current.map_or(f64::INFINITY, |limit| limit as f64);
    let metrics = [
        ("process_cpu_seconds_total", Kind::Counter, "The CPU time that the agent has used.", cpu),
        ("process_resident_memory_bytes", Kind::Gauge, "The agent's memory that is in RAM.", resident),
        ("process_virtual_memory_bytes", Kind::Gauge, "The address space that the agent has mapped.", mapped),
        ("process_open_fds", Kind::Gauge, "The file descriptors that the agent holds.", open),
        ("process_max_fds", Kind::Gauge, "How many file descriptors it may hold.", Some(limit)),
        ("process_start_time_seconds", Kind::Gauge, "When the agent started, in seconds since 1970.", start),
    ];
    for (name, kind, help, value) in metrics {
        if let Some(value) = value {
            page.family(name, kind, help).add("", "", value);
        }
    }
}

fn boot_time() -> Option<f64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.trim().parse().ok())
}
