//! Measures the CPU time and memory of processes and all their descendants, from `/proc`.

use std::fs;

use serde::Serialize;

use crate::resources::{ProcessStat, StatField};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// The sum of each process's peak resident memory.
    pub peak_memory_bytes: u64,
}

struct ProcessEntry {
    pid: u32,
    parent: u32,
    /// Its own time, and that of the children that it has reaped.
    ticks: u64,
}

pub struct ProcessTable(Vec<ProcessEntry>);

impl ProcessTable {
    pub fn read() -> Self {
        let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        Self(names.filter_map(|name| entry(name.to_str()?.parse().ok()?)).collect())
    }

    /// Raises `usage` to what the processes `roots` and their descendants have used.
    pub fn measure(&self, roots: impl IntoIterator<Item = u32>, usage: &mut Usage) {
        let mut unvisited = Vec::from_iter(roots);
        let mut ticks = 0;
        let mut memory = 0;
        while let Some(pid) = unvisited.pop() {
            ticks += self.0.iter().find(|entry| entry.pid == pid).map_or(0, |entry| entry.ticks);
            memory += peak_memory(pid).unwrap_or(0);
            unvisited.extend(self.0.iter().filter(|entry| entry.parent == pid).map(|entry| entry.pid));
        }
        usage.cpu_seconds = usage.cpu_seconds.max(ticks as f64 / rustix::param::clock_ticks_per_second() as f64);
        usage.peak_memory_bytes = usage.peak_memory_bytes.max(memory);
    }
}

fn entry(pid: u32) -> Option<ProcessEntry> {
    use StatField::{ChildrenSystemTime, ChildrenUserTime, Parent, SystemTime, UserTime};
    let stat = ProcessStat::read(pid);
    let times = [UserTime, SystemTime, ChildrenUserTime, ChildrenSystemTime].map(|field| stat.get(field));
    Some(ProcessEntry { pid, parent: stat.get(Parent)? as u32, ticks: times.into_iter().sum::<Option<u64>>()? })
}

fn peak_memory(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
