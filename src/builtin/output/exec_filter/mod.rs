//! The `exec_filter` output: its parameters, and its pool of programs.

#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::config::{self, Seconds, Size};
use crate::plugin::{
    Chunk, Destination, Flat, Inject, Output, Plugin, Profile, Service, Setup, StartError, Tags, WriteError,
};
use crate::runtime::program::{self, OutputReader, ShutdownSignal, Tagging};
use crate::text::Encoding;
use worker::{Job, Program, Worker};

const MAX_CHILDREN: usize = 1024;

/// Writes events to the standard input of a long-running command, and emits its output as new events. `<format>` and
/// `<inject>` apply to the command's input, and `<parse>` and `<extract>` to its output. By default both formats are
/// `tsv`, an injected time is in whole seconds, and `flush_interval` is 1 s.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The command line, which `/bin/sh` runs.
    command: String,
    /// The tag of the new events, unless `tag_key` in `<extract>` finds one.
    tag: Option<String>,
    /// How many copies of the command run. Chunks are distributed among them round-robin.
    #[serde(default = "one")]
    num_children: usize,
    /// With `none` or 0, a command that exits is not restarted. With `inf`, -1 or any other number, it always is.
    child_respawn: Option<String>,
    /// A prefix to remove from the tag that is sent to the command.
    remove_prefix: Option<String>,
    /// A prefix to add to the tags that the command prints.
    add_prefix: Option<String>,
    /// Has no effect.
    #[serde(rename = "read_block_size")]
    _read_block_size: Option<Size>,
    /// Has no effect: a repeated warning is logged once a minute.
    #[serde(rename = "suppress_error_log_interval")]
    _suppress_error_log_interval: Option<Seconds>,
}

fn one() -> usize {
    1
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "exec_filter";
    const FLAT: &'static [Flat] = &[Flat::BothDirections, Flat::Buffer("")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        setup.describe(|plugin| plugin.tags = Some(Tags::Any));
        let section = setup.section();
        if !(1..=MAX_CHILDREN).contains(&self.num_children) {
            return Err(section.error_at("num_children", format!("`num_children` must be from 1 to {MAX_CHILDREN}")));
        }
        // Fluentd resets its count for each new child, so every number except 0 means no limit.
        let respawns = match self.child_respawn.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("none") => false,
            Some("inf" | "-1") => true,
            Some(count) => {
                let refusal =
                    |_| section.error_at("child_respawn", "`child_respawn` must be `none`, `inf` or a number");
                count.parse::<u64>().map_err(refusal)? > 0
            }
        };
        let tagging = Tagging { default: self.tag.as_deref(), prefix: self.add_prefix.as_deref() };
        let reader = |_| Ok(Arc::new(OutputReader::new(setup, &tagging, Encoding::UTF_8)?.into()));
        let readers = (0..self.num_children).map(reader).collect::<Result<_, config::Error>>()?;
        let inject = Inject::read_with(section, |inject| {
            if !inject.has("time_type") {
                inject.set("time_type", if inject.has("time_format") { "string" } else { "unixtime" });
            }
        })?;
        let profile = Profile {
            inject: inject.map(|inject| Box::new(inject.removing_tag_prefix(self.remove_prefix.clone()))),
            formatter: Some(program::formatter(setup, self.remove_prefix)?),
            flush_interval: Some(Duration::from_secs(1)),
            // A write lasts until its program has read the chunk, and the others must not idle meanwhile.
            pipeline_depth: self.num_children,
            ..Profile::default()
        };
        let program = Arc::new(Program { line: self.command, respawns, output: section.place.to_string() });
        let output = ExecFilter { program, readers, pool: Arc::default() };
        setup.add_service(Arc::new(output.clone()));
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

#[derive(Clone)]
struct ExecFilter {
    program: Arc<Program>,
    /// One reader for each child process.
    readers: Vec<Arc<tokio::sync::Mutex<OutputReader>>>,
    /// `None` after `emit_held`. A later chunk starts a new pool.
    pool: Arc<Mutex<Option<Pool>>>,
}

struct Pool {
    jobs: mpsc::UnboundedSender<Job>,
    stop: watch::Sender<()>,
    workers: JoinSet<()>,
}

impl ExecFilter {
    fn start_pool(&self) -> Pool {
        // The buffer bounds the writes in flight, and with them this queue.
        let (jobs, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(tokio::sync::Mutex::new(queue));
        let (stop, shutdown) = ShutdownSignal::new();
        let workers = self.readers.iter().map(|reader| {
            let worker = Worker { program: self.program.clone(), queue: queue.clone(), shutdown: shutdown.clone() };
            worker.run(reader.clone())
        });
        Pool { jobs, stop, workers: workers.collect() }
    }
}

#[async_trait]
impl Output for ExecFilter {
    async fn start(&self) -> Result<(), StartError> {
        self.pool.lock().get_or_insert_with(|| self.start_pool());
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let (outcome, ended) = oneshot::channel();
        // When the last worker exits, the queue is dropped with its jobs, which fails their writes.
        let _ =
            self.pool.lock().get_or_insert_with(|| self.start_pool()).jobs.send(Job { chunk: chunk.clone(), outcome });
        let gone =
            |_| WriteError::Unreachable("the command no longer runs; `child_respawn inf` would restart it".into());
        ended.await.map_err(gone)?
    }

    async fn stop(&self) {
        self.emit_held().await;
    }
}

#[async_trait]
impl Service for ExecFilter {
    /// A program such as `sort` prints only when its input ends, so this stops the programs.
    async fn emit_held(&self) -> bool {
        // A pool whose programs have exited is kept, so that no later chunk restarts them.
        let pool = self.pool.lock().take_if(|pool| !pool.jobs.is_closed());
        let Some(Pool { stop, mut workers, .. }) = pool else { return false };
        drop(stop);
        while workers.join_next().await.is_some() {}
        true
    }

    fn emits_after_flush(&self) -> bool {
        true
    }
}
