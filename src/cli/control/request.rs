//! The name of the control socket, and its requests.

use std::path::Path;

use clap::Args;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::pipeline::dead_letters::Selection;

pub const PREFIX: &str = "tailfwd/control";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Tap(EventSelection),
    /// Each line of the response to these is a `Result`, whose error is a message.
    Since {
        seconds: u64,
    },
    ChunkFolders,
    DeadLetters,
    CollectDeadLetters,
    /// The client has sent this many dead letters itself.
    CountReplayed(u32),
    Replay(Selection),
    Purge(Selection),
}

impl Request {
    /// These use the running pipeline, which must be that of the newest configuration.
    pub fn waits_for_reload(&self) -> bool {
        match self {
            Self::ChunkFolders | Self::DeadLetters | Self::CollectDeadLetters | Self::Replay(_) | Self::Purge(_) => {
                true
            }
            Self::Status | Self::Tap(_) | Self::Since { .. } | Self::CountReplayed(_) => false,
        }
    }
}

pub fn config_key(config: &Path) -> String {
    path_key(&config.canonicalize().unwrap_or(config.into()))
}

/// As `config_key`, without following links. It stays the same when a link changes, as in an update of a ConfigMap.
pub fn path_key(config: &Path) -> String {
    let path = std::path::absolute(config).unwrap_or(config.into());
    format!("{:016x}", XxHash3_64::oneshot(path.as_os_str().as_encoded_bytes()))
}

#[derive(Args, Clone, Deserialize, Serialize)]
pub struct EventSelection {
    /// The tags, as in a <match>
    #[arg(default_value = "**")]
    pub pattern: String,
    /// Show only the events that match this `message_matcher` expression
    #[arg(short, long, value_name = "EXPRESSION")]
    pub matcher: Option<String>,
    /// Show events as their sources emit them, and not as a <match> gets them
    #[arg(long)]
    pub unfiltered: bool,
    /// Print each event as one JSON object
    #[arg(long)]
    pub json: bool,
}
