//! A forward server on loopback that records every event. It shares no code with the agent's own.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rmpv::Value;

use super::{free_port, wait_until};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub tag: String,
    pub seconds: i64,
    pub nanoseconds: u32,
    pub record: Value,
}

impl Event {
    /// A field's bytes, whether they came as `str` or as `bin`.
    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.record[key].as_slice()
    }
}

/// Acknowledges each message that asks for it. Dropping it closes the port and every connection.
pub struct Sink {
    pub port: u16,
    seen: Arc<Mutex<Seen>>,
    listener: TcpListener,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Seen {
    events: Vec<Event>,
    errors: Vec<String>,
    connections: Vec<(Arc<TcpStream>, JoinHandle<()>)>,
}

impl Sink {
    pub fn start() -> Self {
        Self::start_on(free_port())
    }

    /// For a server that comes up late, or comes back.
    pub fn start_on(port: u16) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let seen = Arc::<Mutex<Seen>>::default();
        let (incoming, shared) = (listener.try_clone().unwrap(), seen.clone());
        let acceptor = thread::spawn(move || {
            for stream in incoming.incoming().map_while(Result::ok).map(Arc::new) {
                let (theirs, seen) = (stream.clone(), shared.clone());
                let mut list = shared.lock().unwrap();
                list.connections.retain(|(_, thread)| !thread.is_finished());
                list.connections.push((stream, thread::spawn(move || serve(&theirs, &seen))));
            }
        });
        Self { port, seen, listener, acceptor: Some(acceptor) }
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().events.len()
    }

    pub fn events(&self) -> Vec<Event> {
        self.seen.lock().unwrap().events.clone()
    }

    /// The `message` of each event, sorted.
    pub fn messages(&self) -> Vec<String> {
        let mut messages =
            Vec::from_iter(self.events().iter().map(|event| event.record["message"].as_str().unwrap().into()));
        messages.sort();
        messages
    }

    /// What was received that is not the forward protocol.
    pub fn errors(&self) -> Vec<String> {
        self.seen.lock().unwrap().errors.clone()
    }

    /// Waits for at least `count` events, and returns all that there are.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Event> {
        wait_until(&format!("{count} events have arrived"), || self.count() >= count);
        self.events()
    }

    /// Waits until all that a sender wrote before it ended has been recorded.
    pub fn drain(&self) {
        // Connections are accepted in order, so once this one is served, none is still waiting.
        let mut last = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        last.shutdown(Shutdown::Write).unwrap();
        last.read_to_end(&mut Vec::new()).unwrap();
        wait_until("every sender has hung up", || {
            self.seen.lock().unwrap().connections.iter().all(|(_, thread)| thread.is_finished())
        });
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // This makes a blocked `accept` fail.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.acceptor.take().map(JoinHandle::join);
        for (stream, _) in &self.seen.lock().unwrap().connections {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn serve(mut stream: &TcpStream, seen: &Mutex<Seen>) {
    let mut reader = BufReader::new(stream);
    let error = loop {
        let message = match rmpv::decode::read_value(&mut reader) {
            Ok(Value::Nil) => continue,
            Ok(message) => message,
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => break None,
            Err(error) => break Some(error.to_string()),
        };
        let (events, chunk) = match decode(&message) {
            Ok(decoded) => decoded,
            Err(error) => break Some(error),
        };
        seen.lock().unwrap().events.extend(events);
        if !chunk.is_nil() {
            let mut ack = Vec::new();
            rmpv::encode::write_value(&mut ack, &Value::Map(vec![("ack".into(), chunk.clone())])).unwrap();
            // A sender that has hung up may have left more messages to read.
            let _ = stream.write_all(&ack);
        }
    };
    seen.lock().unwrap().errors.extend(error);
    let _ = stream.shutdown(Shutdown::Both);
}

/// A message's events, and the id to acknowledge or nil.
fn decode(message: &Value) -> Result<(Vec<Event>, &Value), String> {
    let tag = String::from_utf8_lossy(message[0].as_slice().ok_or("the message has no tag")?);
    let (entries, options) = match (&message[1], message[1].as_slice()) {
        (_, Some(packed)) => (unpack(packed, &message[2])?, &message[2]),
        (Value::Array(entries), _) => (entries.clone(), &message[2]),
        (time, _) => (vec![Value::Array(vec![time.clone(), message[2].clone()])], &message[3]),
    };
    if let Some(size) = options["size"].as_u64().filter(|&size| size != 0 && size != entries.len() as u64) {
        return Err(format!("the option size is {size}, but the message holds {} events", entries.len()));
    }
    let events = entries.iter().map(|entry| {
        let (seconds, nanoseconds) = time(&entry[0]).ok_or_else(|| format!("{} is not a time", entry[0]))?;
        Ok(Event { tag: tag.to_string(), seconds, nanoseconds, record: entry[1].clone() })
    });
    Ok((events.collect::<Result<_, String>>()?, &options["chunk"]))
}

fn unpack(body: &[u8], options: &Value) -> Result<Vec<Value>, String> {
    let mut inflated = Vec::new();
    let mut packed = body;
    if options["compressed"].as_str() == Some("gzip") {
        flate2::read::MultiGzDecoder::new(body).read_to_end(&mut inflated).map_err(|error| error.to_string())?;
        packed = &inflated;
    }
    let mut entries = Vec::new();
    while !packed.is_empty() {
        entries.push(rmpv::decode::read_value(&mut packed).map_err(|error| format!("broken entry: {error}"))?);
    }
    Ok(entries)
}

fn time(value: &Value) -> Option<(i64, u32)> {
    match value {
        Value::Ext(0, bytes) => {
            let both = u64::from_be_bytes(bytes[..].try_into().ok()?);
            Some(((both >> 32) as i64, both as u32))
        }
        Value::Integer(seconds) => Some((seconds.as_i64()?, 0)),
        other => other.as_f64().map(|seconds| (seconds as i64, (seconds.fract() * 1e9) as u32)),
    }
}
