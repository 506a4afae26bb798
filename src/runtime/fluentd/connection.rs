//! One socket to the child, with blocking calls. A frame is two 32-bit lengths, a msgpack header and a body.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::events::{Emitted, invalid};
use super::protocol::{Exception, Reply, Request};
use crate::event::decode;

/// Timeouts are counted in waits of this length, so that time in which the whole host was suspended does not count.
pub const TICK: Duration = Duration::from_millis(500);

const MAX_FRAME: usize = 1 << 30;

/// The timeout for a batch during a shutdown. It is less than the time for which the pipeline waits for a source.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    socket: BufReader<UnixStream>,
    timeout: Timeout,
}

/// How long the child may be silent.
#[derive(Clone, Default)]
pub struct Timeout {
    pub limit: Duration,
    /// Once this is set, the limit is at most `SHUTDOWN_TIMEOUT`.
    pub is_stopping: Option<Arc<AtomicBool>>,
}

impl From<Duration> for Timeout {
    fn from(limit: Duration) -> Self {
        Self { limit, is_stopping: None }
    }
}

impl Timeout {
    /// Repeats `attempt` until it no longer has to wait.
    fn retry<T>(&self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut waited = Duration::ZERO;
        loop {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => waited += TICK,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
            let is_stopping = self.is_stopping.as_ref().is_some_and(|flag| flag.load(Relaxed));
            if waited >= self.limit || (is_stopping && waited >= SHUTDOWN_TIMEOUT) {
                return Err(io::Error::new(ErrorKind::TimedOut, format!("no answer for {waited:?}")));
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The connection can no longer be used.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// With the events that the plugin has emitted before.
    #[error("{0}")]
    Raised(Exception, Vec<Emitted>),
}

pub struct Answer<T> {
    pub value: T,
    pub body: Vec<u8>,
    pub emitted: Vec<Emitted>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        Ok(Self { socket: BufReader::with_capacity(64 << 10, socket), timeout: TICK.into() })
    }

    pub fn set_timeout(&mut self, timeout: impl Into<Timeout>) {
        self.timeout = timeout.into();
    }

    /// From now on, `receive` waits for as long as the child lives.
    pub fn wait_without_timeout(&mut self) -> io::Result<()> {
        self.socket.get_ref().set_read_timeout(None)
    }

    pub fn send(&mut self, request: &Request<'_>, body: &[u8]) -> io::Result<()> {
        let header = rmp_serde::to_vec_named(request).map_err(invalid)?;
        let length = |part: &[u8]| u32::try_from(part.len()).map(u32::to_be_bytes).map_err(invalid);
        for mut rest in [&[&length(&header)?[..], &length(body)?, &header].concat(), body] {
            while !rest.is_empty() {
                rest = &rest[self.timeout.retry(|| self.socket.get_ref().write(rest))?..];
            }
        }
        Ok(())
    }

    /// Waits for one `TICK` at most. True also at the end of the stream.
    pub fn is_readable(&mut self) -> bool {
        !self
            .socket
            .fill_buf()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
    }

    /// Whether a further frame has begun to arrive.
    pub fn has_more(&self) -> bool {
        !self.socket.buffer().is_empty()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(Reply<T>, Vec<u8>)> {
        let lengths = self.read(8)?;
        let [header, body] = [&lengths[..4], &lengths[4..]]
            .map(|field| field.iter().fold(0, |length, &byte| length << 8 | usize::from(byte)));
        if header + body > MAX_FRAME {
            return Err(invalid("a message is larger than 1 GiB"));
        }
        Ok((decode::deserialize(&self.read(header)?).map_err(invalid)?, self.read(body)?))
    }

    /// Memory is taken as the bytes arrive, so a wrong length costs nothing.
    fn read(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(4 << 20));
        while bytes.len() < length {
            let available = self.timeout.retry(|| self.socket.fill_buf().map(<[u8]>::len))?;
            if available == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let count = available.min(length - bytes.len());
            bytes.extend_from_slice(&self.socket.buffer()[..count]);
            self.socket.consume(count);
        }
        Ok(bytes)
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &Request<'_>, body: &[u8]) -> Result<Answer<T>, RequestError> {
        self.send(request, body)?;
        self.answer(|| {})
    }

    /// Reads the replies to the last request.
    pub fn answer<T: DeserializeOwned>(&mut self, on_sent: impl Fn()) -> Result<Answer<T>, RequestError> {
        let mut emitted = Vec::new();
        loop {
            match self.receive()? {
                (Reply::Alive, _) => {}
                (Reply::Sent, _) => on_sent(),
                (Reply::Emit(emit), body) => emitted.extend(Emitted::read(emit, &body)?),
                (Reply::Done(value), body) => return Ok(Answer { value, body, emitted }),
                (Reply::Failed(exception), _) => return Err(RequestError::Raised(exception, emitted)),
                (Reply::Log { .. } | Reply::Confirm, _) => return Err(invalid("an unexpected message").into()),
            }
        }
    }
}
