//! One connection to an HTTP server, and one exchange on it under a deadline.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Frame, SizeHint};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::http::response::Parts;
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::net::Stream;

const PIECE: usize = 64 << 10;
/// Caps a response's head, and what is queued of a request beyond the kernel's buffer.
const MAX_BUFFER: usize = 128 << 10;

#[derive(Debug)]
pub struct Response {
    pub head: Parts,
    pub body: Vec<u8>,
    /// The body is longer than the cap, and this is its start.
    pub is_cut: bool,
}

pub struct Connection {
    sender: SendRequest<Upload>,
    /// Moves the bytes, and closes an idle socket as soon as the server does. Dropping it closes the socket too.
    _driver: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub async fn over(stream: Stream) -> io::Result<Self> {
        let handshake =
            Builder::new().title_case_headers(true).max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(io::Error::other)?;
        Ok(Self { sender, _driver: JoinSet::from_iter([driver]) })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Only sending renews the `patience`, so a response that trickles in cannot last for ever.
    /// The error is `ConnectionAborted` if the connection ended before a response began.
    pub async fn exchange(&mut self, request: Request<Bytes>, patience: Duration, cap: usize) -> io::Result<Response> {
        let progress = Arc::new(Notify::new());
        let mut response = pin!(self.respond(request.map(|rest| Upload { rest, progress: progress.clone() }), cap));
        loop {
            tokio::select! {
                response = &mut response => return response,
                () = progress.notified() => {}
                () = tokio::time::sleep(patience) => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, format!("no whole response within {patience:?}")));
                }
            }
        }
    }

    async fn respond(&mut self, request: Request<Upload>, cap: usize) -> io::Result<Response> {
        let unanswered = |error: hyper::Error| {
            let kind = if error.is_parse() { io::ErrorKind::InvalidData } else { io::ErrorKind::ConnectionAborted };
            io::Error::new(kind, root_cause(&error))
        };
        self.sender.ready().await.map_err(unanswered)?;
        let (head, mut incoming) = self.sender.send_request(request).await.map_err(unanswered)?.into_parts();
        let mut body = Vec::new();
        while body.len() <= cap
            && let Some(frame) = incoming.frame().await
        {
            let frame = frame.map_err(|error| io::Error::other(root_cause(&error)))?;
            body.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        let is_cut = body.len() > cap;
        body.truncate(cap);
        Ok(Response { head, body, is_cut })
    }
}

/// Hyper's own text names only the step that failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// A request's body in pieces. Hyper asks for the next only when the server has taken earlier ones.
struct Upload {
    rest: Bytes,
    progress: Arc<Notify>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.progress.notify_one();
        let length = self.rest.len().min(PIECE);
        Poll::Ready((length > 0).then(|| Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}
