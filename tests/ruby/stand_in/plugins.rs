//! The stand-in's plugins. What a plugin does follows from its kind and its parameters.
//!
//! | parameter | effect |
//! | --- | --- |
//! | `refuse` | is the error with which the section is refused |
//! | `say` | is logged at the start |
//! | `pin`, `colour` | is declared as secret; is reported as unused |
//! | `program` | starts a process while the section is configured |
//! | `stamp`, `drop` | a filter appends this to each message; drops this message |
//! | `count` | an input emits so many events |

use std::io;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rmpv::Value as Msgpack;
use serde_json::{Value, json};

use super::faults::survives;
use super::wire::{Request, Wire};
use super::{IDLE, note};

/// The last two are built into the agent too.
const TYPES: [&str; 9] =
    ["stamp", "words", "multiline_words", "shout", "chunks", "batches", "flood", "grep", "record_transformer"];
const SECONDS: i64 = 1_709_284_500;

pub struct Plugin(Value);

impl Plugin {
    pub fn new(definition: &Value) -> Option<Self> {
        TYPES.contains(&definition["type"].as_str()?).then(|| Self(definition.clone()))
    }

    pub fn param(&self, key: &str) -> Option<&str> {
        self.0["section"]["params"].as_array()?.iter().find(|pair| pair[0] == key)?[1].as_str()
    }

    pub fn configure(&self) -> Value {
        if self.param("program").is_some() {
            let mut program = Command::new(std::env::current_exe().unwrap());
            let pid = program.arg(IDLE).stdin(Stdio::null()).spawn().map(|child| child.id());
            note("program", json!({ "pid": pid.unwrap() }));
        }
        let params = [["flush_mode", "immediate"], ["retry_wait", "0.05"]];
        let is_buffered = self.0["type"] == "chunks";
        json!({
            "error": self.param("refuse"),
            "secrets": [[[], "pin"]],
            "unused": [[[], "colour"]],
            "buffer": is_buffered.then(|| json!({ "keys": ["tag"], "params": params })),
            "has_first_line": self.0["type"] == "multiline_words",
            "takes_secondary": is_buffered,
        })
    }

    pub fn run(&self, wire: &mut Wire) -> io::Result<()> {
        wire.send("done", Value::Null, &[])?;
        let Some(count) = self.param("count") else { return Ok(()) };
        let (progress, watched) = mpsc::channel();
        std::thread::spawn(move || {
            let mut ends = std::iter::repeat_with(|| watched.recv_timeout(Duration::from_secs(1)).err()).flatten();
            note("flood", json!(if ends.next() == Some(RecvTimeoutError::Timeout) { "blocked" } else { "finished" }));
        });
        for number in 0..count.parse::<usize>().unwrap() {
            self.emit(0, "app", &format!("{number:01000}"), wire)?;
            let _ = progress.send(());
        }
        Ok(())
    }

    fn emit(&self, step: usize, tag: &str, message: &str, wire: &mut Wire) -> io::Result<()> {
        let header = json!({ "step": step, "label": self.0["label"], "tag": tag, "times": [SECONDS, 0, 1] });
        wire.send("emit", header, &record(message))
    }
}

fn text(value: &Msgpack) -> String {
    String::from_utf8(value.as_slice().unwrap().into()).unwrap()
}

fn messages(records: &[Msgpack]) -> Vec<String> {
    records.iter().map(|record| text(&record["message"])).collect()
}

fn record(message: &str) -> Vec<u8> {
    rmp_serde::to_vec(&json!({ "message": message })).unwrap()
}

fn all_survive(messages: &[String], wire: &mut Wire) -> io::Result<bool> {
    messages.iter().try_fold(true, |so_far, message| Ok(so_far && survives(message, wire)?))
}

/// The message `emit` also gives an event under the tag `other`, which is sent before the next record is looked at.
pub fn filter(chain: &[impl AsRef<Plugin>], request: &Request, wire: &mut Wire) -> io::Result<()> {
    let mut passed = vec![0; chain.len()];
    let mut times = Vec::new();
    let mut body = Vec::new();
    'records: for (message, [seconds, nanoseconds]) in messages(&request.items()).into_iter().zip(request.times()) {
        if !survives(&message, wire)? {
            return Ok(());
        }
        if message == "emit" {
            chain[0].as_ref().emit(0, "other", "emitted", wire)?;
        }
        let mut stamped = message.clone();
        for (filter, passed) in chain.iter().map(AsRef::as_ref).zip(&mut passed) {
            if filter.param("drop") == Some(&message) {
                continue 'records;
            }
            stamped += filter.param("stamp").unwrap_or_default();
            *passed += 1;
        }
        times.extend([seconds, nanoseconds, 1]);
        body.extend(record(&stamped));
    }
    wire.send("done", json!({ "times": times, "passed": passed }), &body)
}

/// Each text becomes a message.
pub fn parse(request: &Request, wire: &mut Wire) -> io::Result<()> {
    let texts = Vec::from_iter(request.items().iter().map(text));
    if !all_survive(&texts, wire)? {
        return Ok(());
    }
    let body = Vec::from_iter(texts.iter().flat_map(|text| record(text)));
    wire.send("done", json!({ "times": [SECONDS, 0, texts.len()], "exceptions": [] }), &body)
}

/// A line starts a record unless it is indented.
pub fn first_lines(request: &Request, wire: &mut Wire) -> io::Result<()> {
    let lines = Vec::from_iter(request.items().iter().map(|line| text(line).trim_end().to_owned()));
    if !all_survive(&lines, wire)? {
        return Ok(());
    }
    wire.send("done", lines.iter().map(|line| !line.starts_with(' ')).collect(), &[])
}

/// Each message becomes a line in capitals.
pub fn format(request: &Request, wire: &mut Wire) -> io::Result<()> {
    let messages = messages(&request.items());
    if !all_survive(&messages, wire)? {
        return Ok(());
    }
    let lines = Vec::from_iter(messages.iter().map(|message| message.to_uppercase() + "\n"));
    let lengths = Vec::from_iter(lines.iter().map(String::len));
    wire.send("done", json!({ "lengths": lengths, "errors": [] }), lines.concat().as_bytes())
}

pub fn write(wire: &mut Wire) -> io::Result<()> {
    let mut chunk = Vec::new();
    while let Some(part) = Some(wire.receive()?.body).filter(|part| !part.is_empty()) {
        chunk.extend(part);
    }
    let mut rest = &chunk[..];
    let entries = std::iter::from_fn(|| rmpv::decode::read_value(&mut rest).ok());
    deliver(&Vec::from_iter(entries.map(|entry| entry[1].clone())), wire)
}

/// Notes all messages as `delivered`, or none.
pub fn deliver(records: &[Msgpack], wire: &mut Wire) -> io::Result<()> {
    let messages = messages(records);
    if !all_survive(&messages, wire)? {
        return Ok(());
    }
    messages.into_iter().for_each(|message| note("delivered", message.into()));
    wire.send("done", Value::Null, &[])
}
