//! The messages between the agent and the script. Both are parts of one binary, so the protocol has no versions.
//!
//! A connection carries one `Request` at a time, and the child answers with any number of `Reply`s up to a `Done` or a
//! `Failed`. After `Supervise` and `Run`, it goes on sending replies for as long as it lives.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::config::Section;
use crate::event::{Raw, encode};
use crate::plugin::ChunkKey;

/// Identifies a plugin in the child.
pub type Id = u32;

/// The times of some events, as runs of three numbers: seconds, nanoseconds and how many events have that time.
pub type Times = Vec<i64>;

/// A request with `times` has a msgpack array of records as its body, and a reply has the records without the array.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    /// The first request to a child. Its connection then carries the child's log and heartbeat.
    Supervise {
        labels: &'a [String],
        log_level: &'a str,
        may_write: bool,
    },
    Evaluate {
        code: &'a str,
        worker: usize,
        command_output: Option<&'a str>,
    },
    List {},
    /// `file` is as in a `Definition`.
    Parameters {
        kind: &'a str,
        name: &'a str,
        file: Option<&'a str>,
    },
    Create(&'a Definition),
    /// Starts a plugin. Its connection then carries the events that the plugin emits on its own.
    Run {
        id: Id,
    },
    /// The answer to a child that asks for it.
    Confirmed {
        is_safe: bool,
    },
    Stop {
        id: Id,
        stage: Stage,
    },
    Flush {
        id: Id,
    },
    /// The body is an array of texts. `default_time` is for an event that the parser gives no time.
    Parse {
        id: Id,
        default_time: Option<i64>,
    },
    FirstLines {
        id: Id,
    },
    Format {
        id: Id,
        tag: &'a str,
        times: &'a Times,
    },
    Filter {
        id: Id,
        followers: &'a [Id],
        tag: &'a str,
        times: &'a Times,
    },
    Process {
        id: Id,
        tag: &'a str,
        times: &'a Times,
    },
    Pieces {
        id: Id,
        tag: &'a str,
        times: &'a Times,
        chunk_bytes: u64,
        chunk_events: u32,
    },
    /// The chunk's bytes follow as `Data`, up to an empty one. That says whether the chunk could be read to its end.
    Write {
        id: Id,
        chunk_id: String,
        key: Key,
        count: usize,
        created: u64,
        compression: &'a str,
    },
    Data {
        is_damaged: bool,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    /// The child, or the request, is making progress.
    Alive,
    Log {
        id: Option<Id>,
        level: String,
        message: String,
    },
    Emit(Emit),
    /// Asks for `Request::Confirmed` once the earlier events are routed.
    Confirm,
    /// `try_write` has returned, and the chunk waits for its commit.
    Sent,
    Done(T),
    Failed(Exception),
}

/// Events for a label or, with an `error`, for `@ERROR`.
#[derive(Deserialize)]
pub struct Emit {
    /// Which filter of a chain has emitted them.
    #[serde(default)]
    pub step: usize,
    pub label: Option<String>,
    pub error: Option<String>,
    pub tag: String,
    pub times: Times,
    /// The plugin waits for a `Request::Confirmed`, which is sent once these events are settled.
    #[serde(default)]
    pub is_confirmed: bool,
}

#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Exception {
    pub message: String,
    pub kind: ExceptionKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExceptionKind {
    UnknownPlugin,
    /// The output takes no events at present.
    Full,
    /// Fluentd would not retry.
    Unrecoverable,
    /// An error of the network or the system.
    Unreachable,
    Other,
}

/// How far a plugin is shut down. Each stage includes the earlier ones.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Stop,
    Shutdown,
    Close,
}

#[derive(Clone, Deserialize)]
pub struct Hello {
    /// The command may be a wrapper, whose process is not Ruby's.
    pub pid: u32,
    pub version: String,
    pub ruby: String,
}

#[derive(Deserialize)]
pub struct Evaluated {
    pub text: Option<String>,
    pub commands: Vec<String>,
}

#[derive(Serialize)]
pub struct Definition {
    pub id: Id,
    pub kind: &'static str,
    #[serde(rename = "type")]
    pub name: String,
    /// The file in a plugin folder that registers the type.
    pub file: Option<String>,
    /// The label that the section is in.
    pub label: String,
    pub section: Element,
    /// For a `<secondary>`, a `<buffer>` section with the chunk keys of its primary.
    pub primary: Option<Element>,
}

#[derive(Serialize)]
pub struct Element {
    name: String,
    arg: String,
    params: Vec<(String, Option<String>)>,
    children: Vec<Element>,
}

impl From<&Section> for Element {
    fn from(section: &Section) -> Self {
        let params = section.params.iter().map(|param| {
            let is_nil = param.is_json && param.value == "null";
            (param.key.clone(), (!is_nil).then(|| param.value.clone()))
        });
        Self {
            name: section.name.clone(),
            arg: section.arg.clone(),
            params: params.collect(),
            children: section.children.iter().map(Self::from).collect(),
        }
    }
}

/// A parameter: the indexes of the nested sections that lead to it, and its key.
pub type ParamPath = (Vec<usize>, String);

/// The answer to `Request::Create`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Created {
    /// Why the plugin refuses its section.
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub unused: Vec<ParamPath>,
    pub secrets: Vec<ParamPath>,
    /// For a parser: it implements `firstline?`.
    pub has_first_line: bool,
    /// For an output that writes the agent's chunks.
    pub buffer: Option<BufferFacts>,
    /// The output has left its `<secondary>` to the agent.
    pub takes_secondary: bool,
    pub has_router: bool,
    /// The output's code looks as if it emitted events.
    pub emits: bool,
    /// Events may rest in a buffer of Fluentd's.
    pub has_own_buffer: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BufferFacts {
    /// The chunk keys and the parameters of the `<buffer>` section that is in effect.
    pub keys: Vec<String>,
    pub params: Vec<(String, String)>,
    /// The plugin makes the bytes of its chunks itself.
    pub formats: bool,
    pub time_as_integer: bool,
    /// The plugin implements `try_write`.
    pub commits_later: bool,
}

#[derive(Deserialize)]
pub struct ParsedTexts {
    pub times: Times,
    /// For each text that did not simply give one event: its index, its number of events, and any error. The error is
    /// empty if the text did not match.
    pub exceptions: Vec<(usize, usize, Option<String>)>,
}

/// The body is the texts, one after another.
#[derive(Deserialize)]
pub struct FormattedTexts {
    pub lengths: Vec<usize>,
    pub errors: Vec<(usize, String)>,
}

#[derive(Deserialize)]
pub struct FilteredEvents {
    pub times: Times,
    /// How many events have passed each filter.
    pub passed: Vec<usize>,
}

/// Describes the next `length` bytes of the body.
#[derive(Deserialize)]
pub struct PieceHeader {
    pub key: Key,
    pub count: usize,
    pub length: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Key {
    tag: Option<String>,
    timekey: Option<i64>,
    /// Each value is msgpack.
    variables: Vec<(String, ByteBuf)>,
}

impl From<&ChunkKey> for Key {
    fn from(key: &ChunkKey) -> Self {
        let variables = key.variables.iter().map(|(name, value)| (name.clone(), value.clone().into()));
        Self { tag: key.tag.as_deref().map(Into::into), timekey: key.timekey, variables: variables.collect() }
    }
}

impl From<Key> for ChunkKey {
    fn from(Key { tag, timekey, variables }: Key) -> Self {
        let variables = variables.into_iter().map(|(name, packed)| {
            let mut valid = Vec::new();
            encode::value_or_text(&mut valid, &packed);
            (name, Self::normalize(Raw::new(&valid)))
        });
        Self { tag: tag.map(Into::into), timekey, variables: variables.collect() }
    }
}
