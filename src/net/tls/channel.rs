//! An encrypted connection after its handshake, made to behave as a plain socket does.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::{ConnectionCommon, IoState};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsStream;

use super::error::explain;

/// In TLS 1.3 a client's handshake ends before the server has verified the client's certificate, and the server
/// need not announce that it accepts. The client counts as accepted after this long without a refusal.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Channel {
    stream: TlsStream<TcpStream>,
    /// An error that is returned once the data before it has been read.
    failure: Option<io::Error>,
    refusal_deadline: Option<Instant>,
    /// The connection is to be reset, so the peer must not see an orderly close first.
    pub is_aborted: bool,
}

impl Channel {
    pub fn new(stream: TlsStream<TcpStream>, may_be_refused: bool) -> Box<Self> {
        Box::new(Self {
            stream,
            failure: None,
            is_aborted: false,
            refusal_deadline: may_be_refused.then(|| Instant::now() + REFUSAL_TIMEOUT),
        })
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref().0
    }

    pub fn writer(&mut self) -> &mut (dyn AsyncWrite + Unpin) {
        &mut self.stream
    }

    /// Reads as many records as have arrived and fit, so that batches are as large as over plain TCP.
    pub fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while self.failure.is_none() && buffer.remaining() > 0 {
            let before = buffer.filled().len();
            match Pin::new(&mut self.stream).poll_read(context, buffer) {
                Poll::Pending if before == start => return Poll::Pending,
                Poll::Ready(Ok(())) => {
                    // Data, or an orderly close, shows that the server has accepted the client.
                    self.refusal_deadline = None;
                    if buffer.filled().len() == before {
                        break;
                    }
                }
                // Many peers close without `close_notify`. The application protocols detect a truncated message.
                Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => self.failure = Some(error),
                _ => break,
            }
        }
        Poll::Ready(self.failure.take_if(|_| buffer.filled().len() == start).map(explain).map_or(Ok(()), Err))
    }

    /// Processes the records that the kernel holds first, since a session ticket or a key update is not application
    /// data.
    pub fn is_quiet(&mut self) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let is_quiet = match &mut self.stream {
            TlsStream::Client(stream) => process_queued(stream.get_mut()),
            TlsStream::Server(stream) => process_queued(stream.get_mut()),
        };
        is_quiet.map_err(|error| self.failure = Some(error)).unwrap_or(false)
    }

    /// Whether written bytes may fail to reach the peer's application although the kernel's queue is empty.
    pub fn is_unsettled(&self) -> bool {
        // A server that issues a ticket has accepted the client.
        let has_ticket = matches!(&self.stream, TlsStream::Client(it) if it.get_ref().1.tls13_tickets_received() > 0);
        self.stream.get_ref().1.wants_write()
            || !has_ticket && self.refusal_deadline.is_some_and(|due| Instant::now() < due)
    }
}

/// Sends `close_notify` if that does not block. OpenSSL reports a close without it as an error.
impl Drop for Channel {
    fn drop(&mut self) {
        if self.is_aborted {
            return;
        }
        self.stream.get_mut().1.send_close_notify();
        match &mut self.stream {
            TlsStream::Client(stream) => send_pending(stream.get_mut()),
            TlsStream::Server(stream) => send_pending(stream.get_mut()),
        }
    }
}

type Parts<'a, C> = (&'a mut TcpStream, &'a mut C);

/// Processes the queued records, and returns true if they hold neither application data nor a close.
fn process_queued<Side>(
    (socket, session): Parts<'_, impl std::ops::DerefMut<Target = ConnectionCommon<Side>>>,
) -> io::Result<bool> {
    let has_input = |state: IoState| state.plaintext_bytes_to_read() > 0 || state.peer_has_closed();
    while !has_input(session.process_new_packets().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?)
    {
        match session.read_tls(&mut &*SockRef::from(&*socket)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            Ok(0) => break,
            read => read?,
        };
    }
    Ok(false)
}

fn send_pending<Side>((socket, session): Parts<'_, impl std::ops::DerefMut<Target = ConnectionCommon<Side>>>) {
    let _ = session.write_tls(&mut &*SockRef::from(&*socket));
}
