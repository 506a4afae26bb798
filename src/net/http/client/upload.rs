//! The body of a request as hyper reads it: bytes in memory, or a stream that a thread writes.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{Notify, mpsc};

use crate::metrics;

const FRAME_BYTES: usize = 64 << 10;

type WriteBody = dyn Fn(&mut dyn Write) -> io::Result<()> + Send + Sync;

/// As an extension of a request with an empty body, this is sent as the body.
#[derive(Clone)]
pub struct StreamedBody {
    pub length: u64,
    /// Writes the same `length` bytes at each call. It may block.
    pub write: Arc<WriteBody>,
}

/// Reports its progress: hyper asks for a frame only when the server has accepted earlier ones.
pub struct Upload {
    ready: Bytes,
    /// The frames that follow `ready`. Their thread ends when this is dropped.
    stream: Option<mpsc::Receiver<io::Result<Bytes>>>,
    unsent: u64,
    progress: Arc<Notify>,
}

impl Upload {
    pub fn of(mut request: hyper::Request<Bytes>, progress: Arc<Notify>) -> io::Result<hyper::Request<Self>> {
        let Some(StreamedBody { length, write }) = request.extensions_mut().remove() else {
            return Ok(request.map(|ready| Self { unsent: ready.len() as u64, ready, stream: None, progress }));
        };
        let (frames, stream) = mpsc::channel(4);
        // It waits for the server, so it must not occupy the blocking pool.
        metrics::spawn_thread("upload", move || {
            let mut out = BufWriter::with_capacity(FRAME_BYTES, FrameWriter(&frames));
            if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
                let _ = frames.blocking_send(Err(error));
            }
        })?;
        Ok(request.map(|ready| Self { ready, stream: Some(stream), unsent: length, progress }))
    }
}

struct FrameWriter<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for FrameWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frame = &bytes[..bytes.len().min(FRAME_BYTES)];
        self.0.blocking_send(Ok(Bytes::copy_from_slice(frame))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.ready.is_empty() {
            let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
            let Some(frame) = ready!(stream.poll_recv(context)) else { return Poll::Ready(None) };
            self.ready = frame?;
        }
        self.progress.notify_one();
        let length = self.ready.len().min(FRAME_BYTES);
        self.unsent = self.unsent.saturating_sub(length as u64);
        Poll::Ready(Some(Ok(Frame::data(self.ready.split_to(length)))))
    }

    /// An empty stream has not ended yet, so hyper sends its `Content-Length`.
    fn is_end_stream(&self) -> bool {
        self.ready.is_empty() && self.stream.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent)
    }
}
