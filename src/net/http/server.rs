//! Serves HTTP/1 on a `Connection`.
//!
//! hyper reads and writes memory only, and this file moves the bytes. So TLS, deadlines, the bound on unfinished
//! messages and the orderly shutdown work as in every other listener.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use crate::event::Block;
use crate::net::server::Connection;
use crate::net::timeout::{is_hang_up, within};
use crate::resources::{Account, MemoryShare};

/// The size limit of the request line and the headers together.
const MAX_HEAD_SIZE: usize = 80 << 10;
/// The size of the reads of a request that has already brought more than `SMALL_REQUEST` bytes.
const LARGE_READ_SIZE: usize = 256 << 10;
const SMALL_REQUEST: usize = 4 << 10;
/// The most bytes that hyper gets at a time. It doubles its buffer of 8 KiB whenever a read fills it, and never frees it.
const MAX_HANDED_OVER: usize = 15 << 10;
/// How long a refused client's data is read and discarded: at most in total, and at most without a new byte.
const LINGER_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER_IDLE_TIMEOUT: Duration = Duration::from_millis(250);

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Adds `Connection: close` to a response.
pub fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

/// Answers requests until the client disconnects, the server stops, or no request begins within `keepalive`.
pub async fn serve<A, F>(connection: Connection, keepalive: Duration, answer: A) -> io::Result<()>
where
    A: Fn(Request) -> F,
    F: Future<Output = Response>,
{
    serve_within(None, connection, keepalive, answer).await
}

/// Like `serve`, for requests with large bodies. Reads are large only while `account` has room for them. `answer` has to
/// account for what it keeps of a body.
pub async fn serve_within<A, F>(
    account: Option<Arc<Account>>,
    mut connection: Connection,
    keepalive: Duration,
    answer: A,
) -> io::Result<()>
where
    A: Fn(Request) -> F,
    F: Future<Output = Response>,
{
    let buffers = &Mutex::new(Buffers { share: account.map(|account| account.share()), ..Buffers::default() });
    let service = service_fn(|request| {
        let answering = answer(request);
        async move {
            let response = answering.await;
            let mut buffers = buffers.lock();
            buffers.unanswered_bytes = 0;
            buffers.has_answered = true;
            buffers.has_refused = !response.status().is_success();
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.half_close(true).title_case_headers(true).header_read_timeout(None);
    builder.max_header_size(MAX_HEAD_SIZE).max_buf_size(2 * MAX_HEAD_SIZE);
    let mut protocol = pin!(builder.serve_connection(TokioIo::new(BufferIo(buffers)), service));
    let ended = loop {
        let needed_input = buffers.lock().needs_input;
        let step = poll_fn(|context| match (protocol.as_mut().poll(context), buffers.lock()) {
            (Poll::Ready(ended), _) => Poll::Ready(Some(ended)),
            (_, buffers) if !buffers.outgoing.is_empty() || buffers.needs_input != needed_input => Poll::Ready(None),
            _ => Poll::Pending,
        });
        let input = async {
            if !needed_input {
                // The answer may be waiting for room in a buffer.
                connection.pause(pending::<()>()).await;
                return pending().await;
            }
            receive(&mut connection, buffers, keepalive).await
        };
        let ended = tokio::select! {
            biased;
            ended = step => ended,
            received = input => received.map(|()| None)?,
        };
        send(&mut connection, buffers).await?;
        if let Some(ended) = ended {
            break ended;
        }
    };
    if ended.is_err() || buffers.lock().has_refused {
        linger(&mut connection).await;
    }
    ended.map_err(|error| io::Error::other(format!("the data is not a valid HTTP/1 request: {error}")))
}

/// Reads the next bytes for hyper, or records the end of the stream. May be cancelled and called again.
async fn receive(connection: &mut Connection, buffers: &Mutex<Buffers>, keepalive: Duration) -> io::Result<()> {
    let mut buffer = buffers.lock().new_read_buffer();
    // The connection has to know that a request is unfinished. Of its body, hyper holds only a little.
    let held = buffers.lock().unanswered_bytes.min(SMALL_REQUEST);
    let has_answered = buffers.lock().has_answered;
    let reading = connection.read_holding(&mut buffer, held);
    let has_more = match (held, has_answered) {
        (0, true) => timeout(keepalive, reading).await.unwrap_or(Ok(false))?,
        (0, false) => within(keepalive, "no request arrived", reading).await?,
        _ => reading.await?,
    };
    let mut buffers = buffers.lock();
    buffers.set_incoming(buffer);
    buffers.needs_input = false;
    buffers.has_ended = !has_more;
    Ok(())
}

async fn send(connection: &mut Connection, buffers: &Mutex<Buffers>) -> io::Result<()> {
    let outgoing = std::mem::take(&mut buffers.lock().outgoing);
    if outgoing.is_empty() {
        return Ok(());
    }
    match connection.write(&outgoing).await {
        // The client has disconnected without waiting. The requests that it sent earlier must still be read.
        Err(error) if is_hang_up(&error) => Ok(()),
        written => written,
    }
}

/// Closing with bytes unread resets the connection, and a client that is still sending would never see its answer.
async fn linger(connection: &mut Connection) {
    let mut unwanted = Block::default();
    let draining = async {
        while let Ok(Ok(true)) = timeout(LINGER_IDLE_TIMEOUT, connection.read(&mut unwanted)).await {
            unwanted.clear();
        }
    };
    let _ = timeout(LINGER_TIMEOUT, draining).await;
}

/// The buffers between hyper and the connection.
#[derive(Default)]
struct Buffers {
    incoming: Block,
    /// Accounts for `incoming`.
    share: Option<MemoryShare>,
    /// How many bytes of `incoming` hyper has read.
    taken: usize,
    /// hyper tried to read while `incoming` was empty.
    needs_input: bool,
    has_ended: bool,
    outgoing: Vec<u8>,
    /// How many bytes hyper has read since the last response.
    unanswered_bytes: usize,
    has_answered: bool,
    /// The last response was a refusal, perhaps before the body was read.
    has_refused: bool,
}

impl Buffers {
    /// The connection reads only a little into a buffer without capacity.
    fn new_read_buffer(&self) -> Block {
        let has_room = || self.share.as_ref().is_some_and(|share| !share.account.should_spill());
        let is_large = self.unanswered_bytes >= SMALL_REQUEST && has_room();
        if is_large { Block::with_capacity(LARGE_READ_SIZE) } else { Block::default() }
    }

    fn set_incoming(&mut self, incoming: Block) {
        if let Some(share) = &mut self.share {
            share.set(incoming.capacity());
        }
        self.incoming = incoming;
        self.taken = 0;
    }
}

/// hyper's view of the buffers. It needs no waker, since `serve` polls hyper after every read.
struct BufferIo<'a>(&'a Mutex<Buffers>);

impl AsyncRead for BufferIo<'_> {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let buffers = &mut *self.0.lock();
        if buffers.incoming.is_empty() && !buffers.has_ended {
            buffers.needs_input = true;
            return Poll::Pending;
        }
        let count = out.remaining().min(buffers.incoming.len() - buffers.taken).min(MAX_HANDED_OVER);
        out.put_slice(&buffers.incoming[buffers.taken..][..count]);
        buffers.taken += count;
        buffers.unanswered_bytes += count;
        if buffers.taken == buffers.incoming.len() {
            buffers.set_incoming(Block::default());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for BufferIo<'_> {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.lock().outgoing.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
