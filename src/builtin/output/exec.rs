//! The `exec` output.

use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Seconds};
use crate::disk::{self, Access, Modes};
use crate::plugin::{Chunk, ChunkReadError, Destination, Flat, Inject, Output, Plugin, Profile, Setup, WriteError};
use crate::runtime::program::{self, Child};

/// Runs a command for each chunk. Its last argument is the path of a temporary file that contains the events. Takes a
/// `<format>`, by default `tsv`. By default, an injected time is a string in UTC.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The command line, which `/bin/sh` runs. If its exit status is not 0, the chunk is retried.
    command: String,
    /// How long the command may run before it is killed.
    #[serde(default = "default_timeout")]
    command_timeout: Seconds,
}

fn default_timeout() -> Seconds {
    Seconds::new(270)
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "exec";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format, Flat::Buffer("time")];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let inject = Inject::read_with(setup.section(), |inject| {
            if !inject.has("time_type") {
                inject.set("time_type", "string");
            }
            if !inject.has("time_format")
                && let Some(flat) = setup.section().get("time_format")
            {
                inject.set("time_format", flat);
            }
            if !inject.has("localtime") && !inject.has("utc") {
                inject.set("utc", "true");
            }
        })?;
        let profile = Profile {
            formatter: Some(program::formatter(setup, None)?),
            inject: inject.map(Box::new),
            ..Profile::default()
        };
        // The path is passed as a positional parameter, so the shell never interprets it.
        let line = format!("{} \"$1\"", self.command.trim_end());
        Ok(Destination::Buffered(profile, Box::new(Exec { line, timeout: self.command_timeout.0 })))
    }
}

struct Exec {
    line: String,
    timeout: Duration,
}

#[async_trait]
impl Output for Exec {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let file = chunk.read_with(TemporaryCopy::of).await.map_err(|ChunkReadError(error)| {
            WriteError::Failed(format!("cannot copy the chunk to {}: {error}", std::env::temp_dir().display()))
        })?;
        match self.run(&file).await {
            Ok(Some(status)) if status.success() => Ok(()),
            Ok(Some(status)) => Err(WriteError::Failed(format!("the command ended with {status}"))),
            Ok(None) => Err(WriteError::Failed(format!("the command did not end within {:?}", self.timeout))),
            Err(error) => Err(WriteError::Unreachable(format!("cannot run the command: {error}"))),
        }
    }
}

impl Exec {
    /// `None` if the command timed out.
    async fn run(&self, file: &TemporaryCopy) -> io::Result<Option<ExitStatus>> {
        let mut child = Child::spawn(program::shell(&self.line).arg("sh").arg(&file.0).stderr(Stdio::inherit()))?;
        match tokio::time::timeout(self.timeout, child.wait()).await {
            Ok(status) => status.map(Some),
            Err(_) => child.kill().await.map(|_| None),
        }
    }
}

/// The chunk's own file cannot be used: it may be compressed or lack the newest events, and the command may change it.
struct TemporaryCopy(PathBuf);

impl TemporaryCopy {
    fn of(chunk: &Chunk) -> io::Result<Self> {
        let path = std::env::temp_dir().join(format!("tailfwd-exec-{}-{:016x}", chunk.id, fastrand::u64(..)));
        let mut file = disk::open(&path, Access::New(Modes::PRIVATE.file))?;
        let copy = Self(path);
        io::copy(&mut chunk.reader(), &mut file)?;
        Ok(copy)
    }
}

impl Drop for TemporaryCopy {
    fn drop(&mut self) {
        let _ = disk::remove(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::{Rig, chunk};

    fn output(rig: &Rig, script: &str, rest: &str) -> Box<dyn Output> {
        fs::write(rig.folder.path().join("script"), format!("cd \"${{0%/*}}\"\n{script}")).unwrap();
        rig.writer(&format!("@type exec\ncommand sh {{DIR}}/script\n{rest}\n<format>\nkeys a\n</format>"))
    }

    fn read(rig: &Rig, name: &str) -> String {
        fs::read_to_string(rig.folder.path().join(name)).unwrap_or_default()
    }

    #[tokio::test]
    async fn the_command_gets_the_events_in_a_private_file_that_is_then_removed() {
        let (rig, text) = (Rig::new(), "$(echo a); `echo b` \"'\n");
        let output = output(&rig, r#"cp "$1" copy; stat -c %a "$1" > mode; printf %s "$1" > path"#, "");
        assert_eq!(output.write(&chunk(text.as_bytes(), 1)).await, Ok(()));
        assert_eq!([read(&rig, "copy"), read(&rig, "mode")], [text, "600\n"]);
        assert!(read(&rig, "path").contains("tailfwd-exec-") && !fs::exists(read(&rig, "path")).unwrap());
    }

    #[tokio::test]
    async fn a_command_that_fails_or_hangs_leaves_the_chunk_for_a_retry() {
        let (rig, chunk) = (Rig::new(), chunk(b"a\n", 1));
        let failure = |text: &str| Err(WriteError::Failed(text.into()));
        assert_eq!(output(&rig, "exit 3", "").write(&chunk).await, failure("the command ended with exit status: 3"));
        let hanging = output(&rig, "sleep 600", "command_timeout 0.05");
        assert_eq!(hanging.write(&chunk).await, failure("the command did not end within 50ms"));
    }

    #[tokio::test]
    async fn a_cancelled_write_kills_the_group() {
        let (rig, chunk) = (Rig::new(), chunk(b"a\n", 1));
        let output = output(&rig, "sleep 600 & echo $! > pid; wait", "");
        let started = async {
            while !read(&rig, "pid").ends_with('\n') {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            ended = output.write(&chunk) => panic!("{ended:?}"),
            () = started => {}
        }
        program::wait_until_gone(read(&rig, "pid").trim()).await;
    }
}
