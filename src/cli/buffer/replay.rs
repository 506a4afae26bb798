//! `tailfwd buffer replay`. If no agent can do it, this process builds the outputs and writes the chunks itself.

use std::io::{self, Write};
use std::path::Path;

use clap::Args;

use super::dead_letters::replay_in_agent;
use super::print::count_events;
use super::selection::{ChunkSelection, build};
use crate::cli::console::{Failure, counted, refusal};
use crate::cli::control::Request;
use crate::cli::log::printable;
use crate::cli::process::Account;
use crate::config::{Place, Section};
use crate::disk::{Disk, RealDisk, folder_of};
use crate::metrics::redact;
use crate::pipeline::Pipeline;
use crate::pipeline::buffer::{Buffer, ChunkFile};
use crate::pipeline::dead_letters::lock;
use crate::plugin::{Handover, Purpose};

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    chunks: ChunkSelection,
    /// Send to this forward server, not to the output that a chunk was meant for
    #[arg(long, value_name = "HOST[:PORT]")]
    to: Option<String>,
    /// With --to, send times as whole seconds, for Fluentd 0.12
    #[arg(long, requires = "to")]
    time_as_integer: bool,
    /// Write to the output with this @id, not to the one that a chunk was meant for
    #[arg(long, value_name = "ID", conflicts_with = "to", requires = "config")]
    output: Option<String>,
    /// Give the events this tag
    #[arg(long)]
    tag: Option<String>,
    /// Do not delete the delivered chunks
    #[arg(long)]
    keep: bool,
}

impl Replay {
    pub fn run(&self) -> Result<(), Failure> {
        let is_redirected = self.to.is_some() || self.output.is_some() || self.tag.is_some() || self.keep;
        let source = &self.chunks.source;
        match self.chunks.paths.is_empty() && source.has_agent()? {
            true if is_redirected => {
                let collected = source.agent().ask_for(&Request::CollectDeadLetters);
                self.replay_here().and(collected)
            }
            true => replay_in_agent(source),
            false => self.replay_here(),
        }
    }

    /// Opens no buffer and no source, so the agent may be running.
    fn replay_here(&self) -> Result<(), Failure> {
        let runtime = tokio::runtime::Runtime::new()?;
        let _entered = runtime.enter();
        // Only root may be able to read the configuration, so it is loaded before the user changes.
        let configuration = self.chunks.source.load()?;
        let mut configured = build(configuration.as_ref())?;
        let (mut files, _) = self.chunks.find(configured.as_ref())?;
        if self.chunks.paths.is_empty() {
            files.retain(|file| file.info().reason.is_some());
        }
        if let Some(account) = self.agent_account(&files, configured.as_ref())? {
            account.switch_to()?;
            // The state folder can depend on the user. If that user cannot build the pipeline, because the agent relies
            // on a capability, root's build is used.
            configured = build(configuration.as_ref()).unwrap_or(configured);
        }
        let pipeline = match (&self.to, configured) {
            (Some(server), _) => Pipeline::build(
                &forward_to(server, self.time_as_integer),
                Path::new("replay"),
                (crate::builtin::registry(), None),
                Purpose::Run,
                Handover::default(),
            )
            .map_err(refusal)?,
            (None, configured) => configured.ok_or("give a configuration, or a server with --to")?,
        };
        runtime.block_on(self.deliver_all(&files, &pipeline))
    }

    /// The user that root should become, so that the agent can later use the files that the outputs create. A chunk
    /// that is named by its path may be anyone's copy, so in that case the owner of the manifest is preferred.
    fn agent_account(&self, files: &[ChunkFile], pipeline: Option<&Pipeline>) -> Result<Option<Account>, Failure> {
        let manifest = pipeline.filter(|_| !self.chunks.paths.is_empty()).map(Pipeline::manifest_path);
        let mut paths = manifest.iter().chain(files.iter().rev().map(ChunkFile::path));
        let owned = paths.find_map(|path| RealDisk.stat_entry(path).ok());
        let is_root = rustix::process::geteuid().is_root();
        owned.filter(|file| is_root && file.user != 0).as_ref().map(Account::of_file).transpose()
    }

    async fn deliver_all(&self, files: &[ChunkFile], pipeline: &Pipeline) -> Result<(), Failure> {
        let mut started = Vec::<&Buffer>::new();
        let mut failures = 0;
        for file in files {
            let delivered = async {
                let buffer = self.destination(file, pipeline)?;
                let Some(locked) = lock(file.path()).await.map_err(as_user)? else { return Ok(None) };
                if !started.iter().any(|known| std::ptr::eq(*known, buffer)) {
                    buffer.output().start().await?;
                    started.push(buffer);
                }
                self.deliver(&locked.file, buffer).await.map(Some)
            };
            match delivered.await {
                Ok(None) => _ = writeln!(io::stdout(), "{}: another replay has sent it", file.path().display()),
                Ok(Some(events)) => {
                    if file.info().reason.is_some() && !self.keep && self.chunks.paths.is_empty() {
                        // Only a running agent can add to its history.
                        let _ = self.chunks.source.agent().ask_for::<()>(&Request::CountReplayed(events as u32));
                    }
                    _ = writeln!(io::stdout(), "{}: delivered {}", file.path().display(), counted(events, "event"))
                }
                Err(failure) => {
                    _ = writeln!(
                        io::stderr(),
                        "{}",
                        printable(&redact(&format!("{}: {failure}", file.path().display())))
                    );
                    failures += 1;
                }
            }
        }
        for buffer in started {
            buffer.output().stop().await;
        }
        match (files.len(), failures) {
            (0, _) => Ok(writeln!(io::stdout(), "there is no chunk to replay")?),
            (_, 0) => Ok(()),
            (all, _) => {
                let may_need_flag = self.to.is_some() && !self.time_as_integer && failures == all;
                let advice =
                    if may_need_flag { "; a server that runs Fluentd 0.12 needs --time-as-integer" } else { "" };
                Err(format!("{failures} of {all} chunks were not delivered, and stay where they are{advice}").into())
            }
        }
    }

    fn destination<'a>(&self, file: &ChunkFile, pipeline: &'a Pipeline) -> Result<&'a Buffer, Failure> {
        let id = self.output.as_deref().or(self.to.as_ref().map(|_| REPLAY_ID));
        let is_meant = |buffer: &Buffer| match id {
            Some(id) => buffer.name() == id,
            None => file.info().output.as_ref() == Some(&buffer.settings().identity),
        };
        let buffer = pipeline.buffers().iter().find(|buffer| is_meant(buffer)).ok_or_else(|| match id {
            Some(id) => format!("no buffered output has the @id `{id}`"),
            None => {
                "it has no output in this configuration; replay it while the agent runs, or choose --output or --to"
                    .to_owned()
            }
        })?;
        match (file.info().is_formatted, buffer.settings().is_formatted) {
            (true, false) => Err("it holds formatted text, and this output takes events".into()),
            (false, true) => {
                Err("it holds events, and this output takes formatted text; use --to with a forward input".into())
            }
            _ => Ok(buffer),
        }
    }

    async fn deliver(&self, file: &ChunkFile, buffer: &Buffer) -> Result<usize, Failure> {
        let mut chunk = file.read().map_err(as_user)?;
        if !self.keep {
            // Otherwise each further replay would deliver it again.
            rustix::fs::access(folder_of(file.path()), rustix::fs::Access::WRITE_OK)
                .map_err(|error| format!("it could not be deleted, so it is not sent: {}", as_user(error.into())))?;
        }
        chunk.key.tag = self.tag.as_deref().map(Into::into).or(chunk.key.tag);
        if !file.info().is_formatted {
            let (count, ending) = count_events(&chunk);
            ending.map_err(|error| format!("it is damaged after {count} events, which `cat` shows: {error}"))?;
            chunk.count = count;
        }
        if chunk.length() > 0 {
            buffer.replay(&chunk).await?;
        }
        if !self.keep {
            file.remove()?;
        }
        Ok(chunk.count)
    }
}

fn as_user(error: io::Error) -> String {
    format!("{error}, as user {}", rustix::process::geteuid().as_raw())
}

const REPLAY_ID: &str = "replay";

/// A configuration of one forward output.
fn forward_to(address: &str, time_as_integer: bool) -> Section {
    let [mut root, mut output, mut server] =
        ["ROOT", "match", "server"].map(|name| Section::new(name, "", Place::default()));
    let has_port = |(host, _): &(&str, &str)| !host.contains(':') || host.ends_with(']');
    let (host, port) = address.rsplit_once(':').filter(has_port).unwrap_or((address, "24224"));
    server.set("host", host.trim_matches(['[', ']']));
    server.set("port", port);
    // A chunk is deleted afterwards, so an ack is required.
    for (key, value) in
        [("@type", "forward"), ("@id", REPLAY_ID), ("require_ack_response", "true"), ("heartbeat_type", "none")]
    {
        output.set(key, value);
    }
    output.set("time_as_integer", time_as_integer.to_string());
    output.children.push(server);
    root.children.push(output);
    root
}
