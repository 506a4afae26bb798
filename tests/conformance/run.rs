//! Runs one case in a folder of its own.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::case::{Action, CAPTURE, Case, Data, Step, TAIL};
use crate::observe::{Observer, difference, lines};
use crate::support::{Agent, Signal, Sink, TIMEOUT, free_port, holds_within};

/// No condition says that nothing more will come, so an event too many gets this long to show.
const QUIET: Duration = Duration::from_millis(300);
/// Lets the agent read one part of a stream before the next arrives.
const BETWEEN_PARTS: Duration = Duration::from_millis(100);
/// Some cases expect no reply, and wait this out.
const REPLY_WAIT: Duration = Duration::from_secs(3);
/// Cases are timed for an optimised build on an idle machine. Only a failing one waits this out.
const SLACK: Duration = Duration::from_secs(10);

/// Runs a case, and says how its result differs from the expected one.
pub fn check(case: &Case) -> Result<(), String> {
    let expected = lines(&serde_json::from_str(&case.expect).unwrap(), case.unordered);
    let mut run = Run::new(case);
    let result = run.result(&expected).unwrap_or_else(|error| json!({ "step_failed": error.to_string() }));
    let got = lines(&result, case.unordered);
    if got == expected {
        return Ok(());
    }
    run.agent.keep();
    Err(format!(
        "{}\n  {}",
        difference(&expected, &got),
        format!("kept in {}; {}", run.agent.dir().display(), case.why).trim_end_matches("; ")
    ))
}

struct Run<'a> {
    case: &'a Case,
    agent: Agent,
    sink: Sink,
    port: u16,
    observer: Observer,
    replies: Vec<Value>,
}

impl<'a> Run<'a> {
    fn new(case: &'a Case) -> Self {
        let agent = Agent::new("");
        let observer = Observer::new(agent.dir());
        let mut run = Self { case, agent, sink: Sink::start(), port: free_port(), observer, replies: Vec::new() };
        run.agent.args = case.args.iter().map(|arg| run.expand(arg)).collect();
        run.agent.env = case.env.iter().map(|(name, value)| (name.clone(), run.expand(value))).collect();
        if let Some(name) = &case.config_name {
            run.agent.config_name = name.clone();
        }
        run.agent.configure(&run.expand(&case.config()));
        run.agent.write("in.log", case.input.as_ref().map(|data| run.bytes(data)).unwrap_or_default());
        for (name, data) in &case.files {
            run.agent.write(name, run.bytes(&data.clone().try_into().unwrap()));
        }
        run
    }

    fn expand(&self, text: &str) -> String {
        text.replace("{TAIL}", TAIL)
            .replace("{CAPTURE}", CAPTURE)
            .replace("{DIR}", self.agent.dir().to_str().unwrap())
            .replace("{SINK}", &self.sink.port.to_string())
            .replace("{PORT}", &self.port.to_string())
    }

    fn bytes(&self, data: &Data) -> Vec<u8> {
        match data {
            Data::Text(text) => self.expand(text).into_bytes(),
            Data::Hex { hex } => {
                let digits: String = hex.split_whitespace().collect();
                (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
            }
            Data::Msgpack { msgpack } => rmp_serde::to_vec(&serde_json::from_str::<Value>(msgpack).unwrap()).unwrap(),
            Data::Parts(parts) => parts.iter().flat_map(|part| self.bytes(part)).collect(),
        }
    }

    fn result(&mut self, expected: &[String]) -> io::Result<Value> {
        if !self.start() {
            return Ok(self.early_exit());
        }
        self.case.steps.iter().try_for_each(|step| self.step(step))?;
        // A result that comes only with the stop is waited for in vain, so such a case sets `settle`.
        let limit = self.case.settle.map_or(SLACK, |seconds| Duration::from_secs_f64(seconds * 2.0));
        holds_within(limit, || lines(&self.observe(), self.case.unordered) == expected);
        sleep(QUIET);
        let status = self.agent.stop();
        self.sink.drain();
        let mut result = self.observe();
        if status != Some(0) {
            result["exit_after_sigterm"] = json!(status);
        }
        Ok(result)
    }

    fn start(&mut self) -> bool {
        self.agent.try_start(self.case.start_seconds.map_or(TIMEOUT, Duration::from_secs_f64))
    }

    /// For an agent that never ran. A refusal counts only if its message names the cause.
    fn early_exit(&mut self) -> Value {
        let (status, said) = (self.agent.wait(), self.agent.log());
        match status {
            Some(0) => json!({ "exit": 0 }),
            Some(1..100) if self.case.names.as_ref().is_some_and(|cause| said.contains(cause)) => {
                json!({ "refused": true })
            }
            _ => json!({ "exit": status, "said": said }),
        }
    }

    fn observe(&self) -> Value {
        let output = self.agent.output();
        let is_marked = |line: &&[u8]| {
            self.case.printed.as_ref().is_some_and(|mark| memchr::memmem::find(line, mark.as_bytes()).is_some())
        };
        let printed = output.split(|&byte| byte == b'\n').filter(is_marked).map(|line| self.observer.bytes(line));
        json!({
            "events": self.sink.events().iter().map(|event| self.observer.event(event)).collect::<Value>(),
            "files": self.observer.files(),
            "printed": printed.collect::<Value>(),
            "protocol_errors": self.sink.errors(),
            "replies": self.replies,
        })
    }

    fn step(&mut self, step: &Step) -> io::Result<()> {
        let (agent, address) = (&self.agent, ("127.0.0.1", self.port));
        match step {
            Step::Append { append, data } => agent.append(append, self.bytes(data)),
            Step::Write { write, data } => agent.write(write, self.bytes(data)),
            Step::Rename { rename, to } => fs::rename(agent.path(rename), agent.path(to))?,
            Step::Symlink { symlink, to } => {
                std::os::unix::fs::symlink(agent.path(to), agent.path(".link"))?;
                fs::rename(agent.path(".link"), agent.path(symlink))?;
            }
            Step::Remove { remove } => fs::remove_file(agent.path(remove))?,
            Step::Sleep { sleep: seconds } => sleep(Duration::from_secs_f64(*seconds)),
            Step::WaitEvents { wait_events } => _ = holds_within(TIMEOUT / 2, || self.sink.count() >= *wait_events),
            Step::Signal { signal: name } => self.agent.signal(signal(name)),
            Step::Agent { agent: Action::Stop } => _ = self.agent.stop(),
            Step::Agent { agent: Action::Start } => _ = self.start(),
            Step::Udp { udp } => _ = UdpSocket::bind("127.0.0.1:0")?.send_to(&self.bytes(udp), address)?,
            Step::Tcp { tcp, reply } => {
                let stream = TcpStream::connect(address)?;
                stream.set_read_timeout(Some(REPLY_WAIT))?;
                self.send(stream, tcp, *reply)?;
            }
            Step::Unix { unix, reply } => {
                let stream = UnixStream::connect(agent.path("agent.sock"))?;
                stream.set_read_timeout(Some(REPLY_WAIT))?;
                self.send(stream, unix, *reply)?;
            }
            Step::Http { http, data, method, headers } => {
                let body = data.as_ref().map(|data| self.bytes(data)).unwrap_or_default();
                let status = request(self.port, method.as_deref().unwrap_or("POST"), http, headers.as_ref(), &body)?;
                self.replies.push(status.into());
            }
        }
        Ok(())
    }

    fn send(&mut self, mut stream: impl Read + Write, data: &Data, reply: Option<bool>) -> io::Result<()> {
        let parts = if let Data::Parts(parts) = data { &parts[..] } else { std::slice::from_ref(data) };
        for part in parts {
            stream.write_all(&self.bytes(part))?;
            sleep(BETWEEN_PARTS);
        }
        if reply == Some(true) {
            let mut buffer = vec![0; 1 << 16];
            let length = stream.read(&mut buffer).unwrap_or(0);
            let mut rest = &buffer[..length];
            let replies = std::iter::from_fn(|| rmpv::decode::read_value(&mut rest).ok());
            self.replies.push(replies.map(|reply| self.observer.value(&reply)).collect());
        }
        Ok(())
    }
}

fn signal(name: &str) -> Signal {
    match name {
        "HUP" => Signal::HUP,
        "INT" => Signal::INT,
        "TERM" => Signal::TERM,
        "KILL" => Signal::KILL,
        "STOP" => Signal::STOP,
        "CONT" => Signal::CONT,
        "USR1" => Signal::USR1,
        "USR2" => Signal::USR2,
        _ => panic!("unknown signal {name}"),
    }
}

/// Sends one HTTP request exactly as the case spells it, and returns the status of the final response.
fn request(port: u16, method: &str, path: &str, headers: Option<&toml::Table>, body: &[u8]) -> io::Result<u16> {
    let headers = headers.cloned().unwrap_or_default();
    let has = |name: &str| headers.keys().any(|key| key.eq_ignore_ascii_case(name));
    let wants_length = !(has("Content-Length") || has("Transfer-Encoding") || (method == "GET" && body.is_empty()));
    let defaults = [
        (!has("Host"), "Host", format!("127.0.0.1:{port}")),
        (!has("Accept-Encoding"), "Accept-Encoding", "identity".into()),
        (wants_length, "Content-Length", body.len().to_string()),
    ];
    let mut head = format!("{method} {path} HTTP/1.1\r\n");
    head.extend(defaults.iter().filter(|header| header.0).map(|(_, name, value)| format!("{name}: {value}\r\n")));
    head.extend(headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.as_str().unwrap())));

    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
    let status = |line: String| line.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok();
    let mut statuses = BufReader::new(stream).lines().map_while(Result::ok).filter_map(status);
    statuses.find(|&status| status != 100).ok_or_else(|| io::Error::other("no HTTP response"))
}
