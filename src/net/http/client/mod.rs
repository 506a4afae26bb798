//! An HTTP/1.1 client. Every step has a deadline and a response has a cap. Redirects are returned, never followed, so
//! a request goes only to the host that its caller named.

mod connection;
mod proxy;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Uri};
use parking_lot::Mutex;

use crate::net::tls::Connector;
use crate::net::{Endpoint, Lookup, Stream, within};
use connection::Connection;
pub use connection::Response;
pub use proxy::Proxy;

const MAX_IDLE_CONNECTIONS: usize = 64;
/// Less than the minute after which load balancers commonly forget a connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(50);

pub struct Options {
    /// For each of connecting, the proxy's tunnel and the TLS handshake.
    pub open_timeout: Duration,
    /// For the server to take more of the request, and after that for the whole response.
    pub read_timeout: Duration,
    /// The most bytes of a response's body that are read.
    pub max_response: usize,
    pub keeps_alive: bool,
    pub proxy: Option<Proxy>,
    /// Without one, `https` fails.
    pub tls: Option<Connector>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing of the request was sent on the last attempt.
    #[error("{0}")]
    Connect(io::Error),
    /// The server may have acted on the request.
    #[error("{0}")]
    Exchange(io::Error),
}

/// Where a URL leads. It is fit for a log, which a path or a query with a token in it is not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub is_https: bool,
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
}

impl Origin {
    pub fn of(url: &Uri) -> Result<Self, &'static str> {
        let is_https = match url.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err("the URL must start with http:// or https://"),
        };
        let host = url.host().filter(|host| !host.is_empty()).ok_or("the URL has no host")?;
        // `Uri` passes over a port that is no number.
        let port = match url.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.strip_prefix(host))
        {
            None | Some("" | ":") => Some(if is_https { 443 } else { 80 }),
            Some(_) => url.port_u16(),
        };
        Ok(Self { is_https, host: host.to_ascii_lowercase(), port: port.ok_or("the URL's port is not valid")? })
    }

    fn host_header(&self) -> String {
        match (self.is_https, self.port) {
            (false, 80) | (true, 443) => self.host.clone(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }

    async fn connect(&self, patience: Duration) -> io::Result<Stream> {
        Endpoint::new(&self.host, self.port, Lookup { lifetime: Duration::ZERO, is_shuffled: false })
            .connect(patience)
            .await
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "http{}://{}", if self.is_https { "s" } else { "" }, self.host_header())
    }
}

pub fn basic_authorization(user: &[u8], password: &[u8]) -> HeaderValue {
    let token = STANDARD.encode([user, b":", password].concat());
    // A server may quote it.
    crate::metrics::add_secret(&token, crate::metrics::HIDDEN);
    let text = format!("Basic {token}");
    let mut value = HeaderValue::try_from(text).expect("base64 is fit for a header");
    value.set_sensitive(true);
    value
}

pub struct Client {
    options: Options,
    /// The oldest comes first.
    idle: Mutex<Vec<Idle>>,
}

struct Idle {
    origin: Origin,
    since: Instant,
    connection: Connection,
}

impl Client {
    /// Opens nothing.
    pub fn new(options: Options) -> Self {
        Self { options, idle: Mutex::default() }
    }

    /// The request's URL must be absolute. If a kept connection turns out to be closed, the request is sent once more
    /// on a new one, so the server may see it twice. Cancelling the call closes its connection.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response, Error> {
        let origin = Origin::of(request.uri()).map_err(|why| Error::Connect(io::Error::other(why)))?;
        self.address(&mut request, &origin).map_err(|error| Error::Connect(io::Error::other(error)))?;
        if let Some(connection) = self.take_idle(&origin) {
            match self.exchange(connection, request.clone(), &origin).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                result => return result.map_err(Error::Exchange),
            }
        }
        let connection = self.connect(&origin).await.map_err(Error::Connect)?;
        self.exchange(connection, request, &origin).await.map_err(Error::Exchange)
    }

    fn proxy_for(&self, origin: &Origin) -> Option<&Proxy> {
        self.options.proxy.as_ref().filter(|proxy| proxy.is_for(origin))
    }

    /// Gives the request the target and the headers that it has on the wire.
    fn address(&self, request: &mut Request<Bytes>, origin: &Origin) -> Result<(), hyper::http::Error> {
        let proxy = self.proxy_for(origin).filter(|_| !origin.is_https);
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", request.uri().path());
        *request.uri_mut() = if proxy.is_some() { format!("{origin}{target}") } else { target }.parse()?;

        let headers = request.headers_mut();
        // The body alone says how long it is.
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::TRANSFER_ENCODING);
        headers.entry(header::HOST).or_insert(origin.host_header().try_into()?);
        headers
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("tailfwd/", env!("CARGO_PKG_VERSION"))));
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if let Some(authorization) = proxy.and_then(Proxy::authorization) {
            headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
        }
        Ok(())
    }

    async fn connect(&self, origin: &Origin) -> io::Result<Connection> {
        let patience = self.options.open_timeout;
        let mut stream = match self.proxy_for(origin) {
            Some(proxy) => proxy.connect(origin, patience).await?,
            None => origin.connect(patience).await?,
        };
        if origin.is_https {
            let tls = self.options.tls.as_ref().ok_or_else(|| io::Error::other("TLS is not set up"))?;
            stream = within(patience, "the TLS handshake did not finish", tls.connect(stream, &origin.host)).await?;
        }
        Connection::over(stream).await
    }

    /// A connection that has seen an error, or has a part of a response left in it, is never used again.
    async fn exchange(
        &self,
        mut connection: Connection,
        request: Request<Bytes>,
        origin: &Origin,
    ) -> io::Result<Response> {
        let response = connection.exchange(request, self.options.read_timeout, self.options.max_response).await?;
        if self.options.keeps_alive && !response.is_cut {
            let mut idle = self.idle.lock();
            if idle.len() == MAX_IDLE_CONNECTIONS {
                idle.remove(0);
            }
            idle.push(Idle { origin: origin.clone(), since: Instant::now(), connection });
        }
        Ok(response)
    }

    fn take_idle(&self, origin: &Origin) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME && !idle.connection.is_closed());
        let newest = idle.iter().rposition(|idle| idle.origin == *origin)?;
        Some(idle.remove(newest).connection)
    }
}
