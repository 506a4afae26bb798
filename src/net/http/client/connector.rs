//! Opens the connections of hyper-util's pool: TCP, then a proxy's tunnel, then TLS, each step with a timeout.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::origin::Origin;
use super::proxy::{Proxy, ProxyRules};
use crate::net::endpoint::{Endpoint, Lookup};
use crate::net::stream::Stream;
use crate::net::timeout::within;
use crate::net::tls;

#[derive(Clone)]
pub struct HttpConnector {
    pub tls: tls::Connector,
    /// `None` for direct connections.
    pub proxies: Option<Arc<ProxyRules>>,
    pub connect_timeout: Duration,
    pub write_timeout: Duration,
}

impl HttpConnector {
    async fn connect(self, url: Uri) -> io::Result<TokioIo<PooledStream>> {
        let target = Origin::of(&url).map_err(io::Error::other)?;
        let proxy = self.proxies.as_ref().map_or(Ok(None), |proxies| proxies.for_scheme(&target))?;
        let mut stream = match proxy {
            Some(proxy) => self.connect_through(proxy, &target, url).await.map_err(|error| {
                io::Error::new(error.kind(), format!("the proxy {}: {}", proxy.origin, root_cause(&error)))
            })?,
            None => self.connect_tcp(&target).await?,
        };
        if target.is_https {
            let handshake = self.tls.connect(stream, &target.host);
            stream = within(self.connect_timeout, "the TLS handshake did not finish", handshake).await?;
        }
        let is_proxied = proxy.is_some() && !target.is_https;
        Ok(TokioIo::new(PooledStream { stream, is_proxied, write_timeout: self.write_timeout, write_deadline: None }))
    }

    async fn connect_tcp(&self, origin: &Origin) -> io::Result<Stream> {
        let lookup = Lookup { lifetime: Duration::ZERO, is_shuffled: false };
        Endpoint::new(&origin.host, origin.port, lookup).connect(self.connect_timeout).await
    }

    /// A proxy forwards `http` requests itself, and opens a tunnel for `https`.
    async fn connect_through(&self, proxy: &Proxy, target: &Origin, url: Uri) -> io::Result<Stream> {
        let stream = self.connect_tcp(&proxy.origin).await?;
        if !target.is_https {
            return Ok(stream);
        }
        let mut tunnel = Tunnel::new(Uri::default(), AlreadyConnected(Some(stream)));
        if let Some(authorization) = &proxy.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        let opening = async { tunnel.call(url).await.map(TokioIo::into_inner).map_err(io::Error::other) };
        within(self.connect_timeout, "no tunnel was opened", opening).await
    }
}

impl Service<Uri> for HttpConnector {
    type Response = TokioIo<PooledStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        Box::pin(self.clone().connect(url))
    }
}

/// Hands `Tunnel` an open connection to the proxy, so that connecting and the tunnel have a timeout each.
struct AlreadyConnected(Option<Stream>);

impl Service<Uri> for AlreadyConnected {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        std::future::ready(self.0.take().map(TokioIo::new).ok_or(io::ErrorKind::NotConnected.into()))
    }
}

/// hyper's own message names only the step that failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Attached to each connection, and set once a response has arrived on it.
#[derive(Clone, Default)]
pub struct WasUsed(pub Arc<AtomicBool>);

/// A stream whose writes time out. The pool drives each connection in a task of its own, which flushes before it ends.
/// Without the timeout, a server that stops reading would keep that task and its socket alive after the request failed.
pub struct PooledStream {
    stream: Stream,
    is_proxied: bool,
    write_timeout: Duration,
    write_deadline: Option<Pin<Box<Sleep>>>,
}

impl PooledStream {
    fn poll_with_timeout<T>(
        &mut self,
        context: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(result) = write(Pin::new(&mut self.stream), context) {
            self.write_deadline = None;
            return Poll::Ready(result);
        }
        ready!(self.write_deadline.get_or_insert_with(|| Box::pin(sleep(self.write_timeout))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Connection for PooledStream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxied).extra(WasUsed::default())
    }
}

impl AsyncRead for PooledStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, out)
    }
}

impl AsyncWrite for PooledStream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_with_timeout(context, |stream, context| stream.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_with_timeout(context, |stream, context| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_with_timeout(context, |stream, context| stream.poll_shutdown(context))
    }
}
