//! `tailfwd buffer`: the commands for chunks and dead letters.

mod dead_letters;
mod print;
mod replay;
mod selection;

use std::io::{self, BufWriter, Write};

use clap::{ArgGroup, Subcommand};

use self::selection::{ChunkSelection, DeadLetterSelection};
use super::console::Failure;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Count the dead letters by reason and origin
    DeadLetters {
        #[command(flatten)]
        source: DeadLetterSelection,
        /// Print a JSON object for each reason and origin
        #[arg(long)]
        json: bool,
    },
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
    /// Send dead letters again and delete them; with paths, any chunks
    Replay(replay::Replay),
    /// Delete dead letters for good
    #[command(group = ArgGroup::new("which").args(["reason", "origin", "all"]).multiple(true).required(true))]
    Purge {
        #[command(flatten)]
        source: DeadLetterSelection,
        /// Delete all of them, whatever their reason and origin
        #[arg(long, conflicts_with_all = ["reason", "origin"])]
        all: bool,
    },
}

impl Command {
    pub fn run(&self) -> Result<(), Failure> {
        let mut out = BufWriter::new(io::stdout());
        match self {
            Self::DeadLetters { source, json } => dead_letters::list(source, *json, &mut out)?,
            Self::Ls { chunks, json } => {
                let (files, outputs) = chunks.find_to_read()?;
                print::list(&files, &outputs, *json, &mut out)?;
            }
            Self::Cat { chunks, raw } => {
                print::print_all(&chunks.find_to_read()?.0, *raw, &mut out)?;
            }
            Self::Replay(replay) => replay.run()?,
            Self::Purge { source, .. } => dead_letters::purge(source)?,
        }
        Ok(out.flush()?)
    }
}
