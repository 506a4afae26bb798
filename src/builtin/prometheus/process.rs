//! The metrics of the process, under the names that Prometheus's client libraries use.

use std::fs;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::{Kind, Page};

/// The numbers of fields in `/proc/self/stat`, as in proc(5).
const STATE: usize = 3;
const USER_TIME: usize = 14;
const SYSTEM_TIME: usize = 15;
const START_TIME: usize = 22;
const VIRTUAL_SIZE: usize = 23;
const RESIDENT_PAGES: usize = 24;

/// A figure that cannot be read is left out.
pub fn collect(page: &mut Page) {
    let stat = fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let field = |number| stat_field(&stat, number);
    let ticks = clock_ticks_per_second() as f64;
    let cpu = field(USER_TIME).zip(field(SYSTEM_TIME)).map(|(user, system)| (user + system) / ticks);
    let start = boot_time().zip(field(START_TIME)).map(|(boot, start)| boot + start / ticks);
    let resident = field(RESIDENT_PAGES).map(|pages| pages * page_size() as f64);
    // The listing has a descriptor of its own.
    let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count().saturating_sub(1) as f64);
    let limit = getrlimit(Resource::Nofile).current.map_or(f64::INFINITY, |limit| limit as f64);
    let metrics = [
        ("process_cpu_seconds_total", Kind::Counter, "Total user and system CPU time spent in seconds.", cpu),
        ("process_resident_memory_bytes", Kind::Gauge, "Resident memory size in bytes.", resident),
        ("process_virtual_memory_bytes", Kind::Gauge, "Virtual memory size in bytes.", field(VIRTUAL_SIZE)),
        ("process_open_fds", Kind::Gauge, "Number of open file descriptors.", open),
        ("process_max_fds", Kind::Gauge, "Maximum number of open file descriptors.", Some(limit)),
        ("process_start_time_seconds", Kind::Gauge, "Start time of the process since unix epoch in seconds.", start),
    ];
    for (name, kind, help, value) in metrics {
        if let Some(value) = value {
            page.family(name, kind, help).add("", "", value);
        }
    }
}

/// The second field is the program's name in parentheses, and may itself contain spaces and parentheses.
fn stat_field(stat: &str, number: usize) -> Option<f64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - STATE)?.parse().ok()
}

fn boot_time() -> Option<f64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_after_any_name() {
        let stat = "7 (a) 1 (b) S 4 5 6 7 8 9 10 11 12 13 140 150\n";
        let fields = [USER_TIME, SYSTEM_TIME, START_TIME].map(|number| stat_field(stat, number));
        assert_eq!(fields, [Some(140.0), Some(150.0), None]);
    }
}
