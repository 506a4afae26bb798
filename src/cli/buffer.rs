//! `tailfwd buffer ls | cat | replay`.

use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;

use super::config_flags::ConfigFlags;
use super::console::{Failure, counted, refusal};
use super::log::{printable, printable_json};
use super::plugin_flags::PluginFlags;
use super::process::Account;
use crate::config::{Place, Section};
use crate::disk::{Disk, RealDisk, folder_of};
use crate::event::{escape_controls, json};
use crate::metrics::redact;
use crate::pipeline::Pipeline;
use crate::pipeline::buffer::{Buffer, ChunkFile, ORIGIN_KEY, REASON_KEY, chunk_files};
use crate::plugin::{Chunk, Handover, Purpose};

#[derive(Subcommand)]
pub enum Command {
    /// List chunks, oldest first
    Ls {
        #[command(flatten)]
        chunks: ChunkSelection,
        /// Print a JSON object for each chunk
        #[arg(long)]
        json: bool,
    },
    /// Print the events of chunks as JSON lines, or a formatted chunk's text
    Cat {
        #[command(flatten)]
        chunks: ChunkSelection,
        /// Do not escape control characters, for a formatted chunk that a program is to read
        #[arg(long)]
        raw: bool,
    },
    /// Deliver chunks and delete them; without paths, the dead letters
    Replay(Replay),
}

#[derive(Args)]
pub struct ChunkSelection {
    /// The agent's configuration, which says where its buffers and its state folder are
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    plugins: PluginFlags,
    /// Chunk files, or folders to search
    #[arg(value_name = "PATH", required_unless_present = "config")]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    chunks: ChunkSelection,
    /// Send to this forward server, not to the output that a chunk was meant for
    #[arg(long, value_name = "HOST[:PORT]", required_unless_present = "config")]
    to: Option<String>,
    /// Write to the output with this @id, not to the one that a chunk was meant for
    #[arg(long, value_name = "ID", conflicts_with = "to")]
    output: Option<String>,
    /// Give the events this tag
    #[arg(long)]
    tag: Option<String>,
    /// Do not delete the delivered chunks
    #[arg(long)]
    keep: bool,
}

impl Command {
    pub fn run(&self) -> Result<(), Failure> {
        let mut out = BufWriter::new(io::stdout());
        match self {
            Self::Ls { chunks, json } => list(&chunks.find(chunks.pipeline()?.as_ref())?, *json, &mut out)?,
            Self::Cat { chunks, raw } => print_all(&chunks.find(chunks.pipeline()?.as_ref())?, *raw, &mut out)?,
            Self::Replay(replay) => replay.run()?,
        }
        Ok(out.flush()?)
    }
}

impl ChunkSelection {
    fn load(&self) -> Result<Option<(ConfigFlags, Section)>, Failure> {
        let Some(source) = self.config.as_ref().map(|path| ConfigFlags::at(path, &self.plugins)) else {
            return Ok(None);
        };
        let root = source.load(&mut crate::config::run_command).map_err(|error| refusal(vec![error]))?;
        Ok(Some((source, root)))
    }

    fn pipeline(&self) -> Result<Option<Pipeline>, Failure> {
        build(self.load()?.as_ref())
    }

    fn find(&self, pipeline: Option<&Pipeline>) -> io::Result<Vec<ChunkFile>> {
        let mut files = Vec::new();
        let mut paths = self.paths.clone();
        if let Some(pipeline) = pipeline.filter(|_| paths.is_empty()) {
            files.extend(pipeline.layouts().iter().flat_map(|layout| layout.chunk_files()));
            let parts = |folder: PathBuf| ["spill", "aside", "rejected"].map(|part| folder.join(part));
            paths.extend(pipeline.state_folders().into_iter().flat_map(parts).filter(|folder| folder.exists()));
        }
        for path in paths {
            files.extend(chunk_files(&path)?);
        }
        files.sort_by(|a, b| (a.info().id, a.path()).cmp(&(b.info().id, b.path())));
        let is_same =
            |a: &Path, b: &Path| a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b));
        files.dedup_by(|a, b| a.info().id == b.info().id && is_same(a.path(), b.path()));
        Ok(files)
    }
}

fn build(configuration: Option<&(ConfigFlags, Section)>) -> Result<Option<Pipeline>, Failure> {
    configuration.map(|(source, root)| source.build(root, Purpose::Run)).transpose().map_err(refusal)
}

fn list(files: &[ChunkFile], as_json: bool, out: &mut dyn Write) -> io::Result<()> {
    let tag = |file: &ChunkFile| file.info().key.tag.as_deref().unwrap_or("-").escape_debug().to_string();
    let width = files.iter().map(|file| tag(file).len()).fold(3, usize::max).min(60);
    if !as_json {
        writeln!(out, "{:20}  {:6}  {:>8}  {:>10}  {:width$}  PATH", "CREATED", "STATE", "EVENTS", "BYTES", "TAG")?;
    }
    for file in files {
        let info = file.info();
        let path = file.path().display().to_string();
        let created = jiff::Timestamp::try_from(info.id.created()).map_or("-".into(), |time| format!("{time:.0}"));
        let state = match (&info.reason, info.is_queued) {
            (Some(_), _) => "aside",
            (None, true) => "queued",
            (None, false) => "staged",
        };
        let events = if info.count == 0 && !info.is_formatted {
            file.read().map_or(0, |chunk| count_events(&chunk).0)
        } else {
            info.count
        };
        let reason = info.reason.clone().or_else(|| info.key.text(REASON_KEY));
        let origin = info.key.text(ORIGIN_KEY);
        if as_json {
            let row = json!({
                "path": path, "created": created, "state": state, "events": events, "bytes": info.length,
                "tag": info.key.tag.as_deref(), "formatted": info.is_formatted, "reason": reason, "origin": origin,
            });
            writeln!(out, "{}", printable_json(&row.to_string()))?;
        } else {
            let origin = origin.map(|origin| format!("; from {}", origin.escape_debug())).unwrap_or_default();
            let reason = reason.map(|reason| format!("  ({}{origin})", reason.escape_debug())).unwrap_or_default();
            writeln!(
                out,
                "{created:20}  {state:6}  {events:8}  {:10}  {:width$}  {}{reason}",
                info.length,
                tag(file),
                printable(&path)
            )?;
        }
    }
    Ok(())
}

/// The number of valid entries, and the error that follows them, if any.
fn count_events(chunk: &Chunk) -> (usize, io::Result<()>) {
    let mut count = 0;
    let ending = chunk.entries().try_for_each(|entries| entries.map(|entries| count += entries.count()));
    (count, ending)
}

/// A chunk that is damaged, or was delivered meanwhile, does not prevent the others from being printed.
fn print_all(files: &[ChunkFile], is_raw: bool, out: &mut dyn Write) -> Result<(), Failure> {
    let mut failures = Vec::new();
    for file in files {
        match print(file, is_raw, out) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(error.into()),
            Err(error) => failures.push(format!("{}: {error}", file.path().display())),
            Ok(()) => {}
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

fn print(file: &ChunkFile, is_raw: bool, out: &mut dyn Write) -> io::Result<()> {
    let chunk = file.read()?;
    let mut write = |lines: &[u8]| {
        if is_raw {
            return out.write_all(lines);
        }
        let mut escaped = Vec::new();
        escape_controls(lines, &mut escaped);
        out.write_all(&escaped)
    };
    if file.info().is_formatted {
        let mut reader = io::BufReader::new(chunk.reader());
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            write(&line)?;
            line.clear();
        }
        return Ok(());
    }
    let tag = json!(chunk.key.tag.as_deref());
    for entries in chunk.entries() {
        let mut lines = Vec::new();
        for event in entries?.iter() {
            let seconds = event.time.seconds();
            let nanos = event.time.nanos();
            write!(lines, r#"{{"tag":{tag},"time":{seconds}.{nanos:09},"record":"#)?;
            json::write(event.record.raw(), &mut lines);
            lines.extend_from_slice(b"}\n");
        }
        write(&lines)?;
    }
    Ok(())
}

impl Replay {
    /// Opens no buffer and no source, so the agent may be running.
    fn run(&self) -> Result<(), Failure> {
        let runtime = tokio::runtime::Runtime::new()?;
        let _entered = runtime.enter();
        // Only root may be able to read the configuration, so it is loaded before the user changes.
        let configuration = self.chunks.load()?;
        let mut configured = build(configuration.as_ref())?;
        let mut files = self.chunks.find(configured.as_ref())?;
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
                &forward_to(server),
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
                if !started.iter().any(|known| std::ptr::eq(*known, buffer)) {
                    buffer.output().start().await?;
                    started.push(buffer);
                }
                self.deliver(file, buffer).await
            };
            match delivered.await {
                Ok(events) => {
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
            (all, _) => Err(format!("{failures} of {all} chunks were not delivered, and stay where they are").into()),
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
            None => "it names no output of this configuration; choose one with --output or --to".to_owned(),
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
        let as_user = |error: io::Error| format!("{error}, as user {}", rustix::process::geteuid().as_raw());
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

const REPLAY_ID: &str = "replay";

/// A configuration of one forward output.
fn forward_to(address: &str) -> Section {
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
    output.children.push(server);
    root.children.push(output);
    root
}
