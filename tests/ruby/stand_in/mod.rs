//! Takes the place of Fluentd and of the agent's script. It notes what it is asked in a journal in the agent's folder.
//!
//! It never exits on its own before a test would give up, so a test that sees it gone has seen the agent's work.

mod faults;
mod plugins;
mod wire;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::TIMEOUT;
use plugins::Plugin;
use wire::{Control, Wire};

pub const JOURNAL: &str = "journal.jsonl";
/// While this file exists, the stand-in fails as a Fluentd with a missing gem does.
pub const BROKEN: &str = "broken";
/// The argument with which this program only waits.
const IDLE: &str = "--idle";

/// Returns only if the program was started to run the tests.
pub fn run_if_asked() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if arguments == [IDLE] {
        linger();
    }
    if arguments.iter().any(|argument| argument == "--no-supervisor") {
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let milliseconds = uptime.tv_sec * 1000 + uptime.tv_nsec / 1_000_000;
        note("start", json!({ "pid": std::process::id(), "arguments": arguments, "milliseconds": milliseconds }));
        if std::fs::exists(BROKEN).unwrap() {
            eprintln!("cannot load such file -- msgpack (LoadError)\n\tfrom bin/fluentd:5");
            std::process::exit(1);
        }
        let _ = accept_all();
        linger();
    }
}

fn linger() -> ! {
    thread::sleep(2 * TIMEOUT);
    std::process::exit(0)
}

fn note(name: &str, value: Value) {
    let mut journal = File::options().create(true).append(true).open(JOURNAL).unwrap();
    journal.write_all(format!("{}\n", json!({ name: value })).as_bytes()).unwrap();
}

struct Server {
    plugins: Mutex<HashMap<u64, Arc<Plugin>>>,
    /// Carries the log and the heartbeat.
    supervised: Mutex<Wire>,
}

fn accept_all() -> io::Result<()> {
    let control = Control::from_stdin()?;
    let mut supervised = control.accept()?;
    assert_eq!(supervised.receive()?.name, "supervise");
    supervised.send("done", json!({ "pid": std::process::id(), "version": "0.0.1", "ruby": "0.0.2" }), &[])?;
    let server = Server { plugins: Mutex::default(), supervised: Mutex::new(supervised) };
    thread::scope(|scope| {
        scope.spawn(|| {
            while server.tell("alive", Value::Null).is_ok() {
                thread::sleep(Duration::from_millis(200));
            }
        });
        while let Ok(wire) = control.accept() {
            scope.spawn(|| server.serve(wire));
        }
        linger()
    })
}

impl Server {
    fn tell(&self, name: &str, arguments: Value) -> io::Result<()> {
        self.supervised.lock().unwrap().send(name, arguments, &[])
    }

    fn plugin(&self, id: &Value) -> Arc<Plugin> {
        self.plugins.lock().unwrap()[&id.as_u64().unwrap()].clone()
    }

    fn serve(&self, mut wire: Wire) -> io::Result<()> {
        loop {
            let request = wire.receive()?;
            let arguments = &request.arguments;
            note(&request.name, arguments.clone());
            match request.name.as_str() {
                "evaluate" => wire.send("done", json!({ "text": "evaluated", "commands": [] }), &[])?,
                "create" => match Plugin::new(arguments) {
                    Some(plugin) => {
                        let facts = plugin.configure();
                        self.plugins.lock().unwrap().insert(arguments["id"].as_u64().unwrap(), plugin.into());
                        wire.send("done", facts, &[])?;
                    }
                    None => wire.send("failed", json!({ "message": "Unknown", "kind": "unknown_plugin" }), &[])?,
                },
                "run" => {
                    let plugin = self.plugin(&arguments["id"]);
                    if let Some(message) = plugin.param("say") {
                        self.tell("log", json!({ "id": arguments["id"], "level": "warn", "message": message }))?;
                    }
                    plugin.run(&mut wire)?;
                }
                "stop" | "flush" => wire.send("done", Value::Null, &[])?,
                "filter" => {
                    let ids = [&arguments["id"]].into_iter().chain(arguments["followers"].as_array().unwrap());
                    plugins::filter(&Vec::from_iter(ids.map(|id| self.plugin(id))), &request, &mut wire)?;
                }
                "parse" => plugins::parse(&request, &mut wire)?,
                "first_lines" => plugins::first_lines(&request, &mut wire)?,
                "format" => plugins::format(&request, &mut wire)?,
                "process" => plugins::deliver(&request.items(), &mut wire)?,
                "write" => plugins::write(&mut wire)?,
                other => panic!("the stand-in does not know the request {other}"),
            }
        }
    }
}
