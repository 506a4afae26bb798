//! An HTTP proxy. It is handed plain requests whole, and opens a tunnel for those under TLS.

use std::io;
use std::time::Duration;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Origin, basic_authorization};
use crate::metrics::excerpt;
use crate::net::{Stream, within};

const MAX_ANSWER: usize = 16 << 10;

pub struct Proxy {
    origin: Origin,
    authorization: Option<HeaderValue>,
    /// Intercepts the hosts that the proxy is for.
    scope: Option<Matcher>,
}

impl Proxy {
    /// Takes `[http://][USER:PASSWORD@]HOST[:PORT]`. An error does not quote it.
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        let url = if url.contains("://") { url.parse() } else { format!("http://{url}").parse() };
        let url: Uri = url.map_err(|_| "it is no valid URL")?;
        if url.scheme_str() != Some("http") {
            return Err("only a proxy at http:// is supported");
        }
        let login = url.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let authorization = login.map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            let [user, password] = [user, password].map(|text| percent_decode_str(text).collect::<Vec<_>>());
            basic_authorization(&user, &password)
        });
        Ok(Self { origin: Origin::of(&url)?, authorization, scope: None })
    }

    /// `hosts` is a list as in `$NO_PROXY`.
    pub fn except_for(self, hosts: &str) -> Self {
        Self { scope: Some(Matcher::builder().all(self.origin.to_string()).no(hosts).build()), ..self }
    }

    pub(super) fn is_for(&self, target: &Origin) -> bool {
        let is_in = |scope: &Matcher| target.to_string().parse().is_ok_and(|url| scope.intercept(&url).is_some());
        self.scope.as_ref().is_none_or(is_in)
    }

    pub(super) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }

    /// A stream for requests to `target`: to the proxy itself or, for `https`, through it.
    pub(super) async fn connect(&self, target: &Origin, patience: Duration) -> io::Result<Stream> {
        let connected = async {
            let mut stream = self.origin.connect(patience).await?;
            if target.is_https {
                within(patience, "no tunnel was opened", self.open_tunnel(&mut stream, target)).await?;
            }
            Ok(stream)
        };
        connected
            .await
            .map_err(|error: io::Error| io::Error::new(error.kind(), format!("the proxy {}: {error}", self.origin)))
    }

    async fn open_tunnel(&self, stream: &mut Stream, Origin { host, port, .. }: &Origin) -> io::Result<()> {
        let mut request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n").into_bytes();
        if let Some(authorization) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;

        // In TLS the client speaks first, so nothing follows the answer that could be read along with it.
        let mut answer = Vec::new();
        while ![&b"\n\r\n"[..], b"\n\n"].iter().any(|end| memchr::memmem::find(&answer, end).is_some()) {
            answer.reserve(1024);
            if stream.read_buf(&mut answer).await? == 0 || answer.len() > MAX_ANSWER {
                return Err(io::Error::other("its answer to CONNECT has no end"));
            }
        }
        let status_line = answer.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
        match status_line.strip_prefix(b"HTTP/1.") {
            Some([_, b' ', b'2', ..]) => Ok(()),
            _ => Err(io::Error::other(format!("it answered {:?}", excerpt(status_line)))),
        }
    }
}
