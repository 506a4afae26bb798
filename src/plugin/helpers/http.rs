//! The HTTP client that the built-in plugins use.
//!
//! Build a [`Client`] in [`Plugin::build`](crate::plugin::Plugin::build), and keep it, because it holds the open
//! connections.
//!
//! ```
//! use tailfwd::plugin::WriteError;
//! use tailfwd::plugin::http::{Client, Error, Options, Request};
//!
//! async fn post(client: &Client, url: &str, body: Vec<u8>) -> Result<(), WriteError> {
//!     let request = Request::new("POST", url, body).and_then(|it| it.with_header("Content-Type", "text/plain"));
//!     let request = request.map_err(|error| WriteError::Rejected(error.to_string()))?;
//!     match client.send(request).await {
//!         Ok(response) if (200..300).contains(&response.status()) => Ok(()),
//!         Ok(response) => Err(WriteError::Failed(format!("the server answered {}", response.status()))),
//!         Err(error @ Error::Connect(_)) => Err(WriteError::Unreachable(error.to_string())),
//!         Err(error) => Err(WriteError::Failed(error.to_string())),
//!     }
//! }
//!
//! let mut options = Options::default();
//! options.read_timeout = std::time::Duration::from_secs(10);
//! let client = Client::new(options)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use crate::net::http::client::basic_authorization;
pub use crate::net::http::client::{Client, Error, Options, OptionsError, Request, Response};
pub use crate::net::tls::{ClientOptions as TlsOptions, Verify};

// These methods keep hyper's types out of the public API.

impl Request {
    /// A request for an absolute `http` or `https` URL. Credentials in the URL are not sent.
    pub fn new(method: &str, url: &str, body: Vec<u8>) -> Result<Self, Error> {
        hyper::Request::builder().method(method).uri(url).body(body.into()).map(Self).map_err(Error::invalid)
    }

    /// Adds a header. The client sets `Content-Length` itself, and has defaults for `Host`, `User-Agent` and `Accept`.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self, Error> {
        let name = HeaderName::try_from(name).map_err(Error::invalid)?;
        let value = HeaderValue::from_bytes(value.as_ref()).map_err(Error::invalid)?;
        self.0.headers_mut().try_append(name, value).map_err(Error::invalid)?;
        Ok(self)
    }

    /// Adds basic authentication, and masks the encoded credentials in the agent's log.
    pub fn with_basic_auth(self, user: &str, password: &str) -> Result<Self, Error> {
        self.with_header(AUTHORIZATION.as_str(), basic_authorization(user.as_bytes(), password.as_bytes()))
    }
}

impl Response {
    /// The status code, such as 200.
    pub fn status(&self) -> u16 {
        self.head.status.as_u16()
    }

    /// The first value of a header. The name is not case-sensitive.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(HeaderValue::as_bytes)
    }
}

#[cfg(test)]
mod tests {
    use crate::plugin::http::{Client, Error, Options, Request};
    use crate::testing::web::WebServer;

    #[tokio::test]
    async fn a_request_is_sent_and_its_response_read_without_hyper_types() {
        let server = WebServer::start(&["HTTP/1.1 201 X\r\nX-Id: 7\r\nContent-Length: 2\r\n\r\nok"]).await;
        let url = format!("http://127.0.0.1:{}/in", server.port);
        let request = || Request::new("PUT", &url, b"line".into()).unwrap();
        let client = Client::new(Options::default()).unwrap();
        let complete = request().with_header("x-a", "b").unwrap().with_basic_auth("me", "p@ss").unwrap();
        let response = client.send(complete).await.unwrap();
        assert_eq!((response.status(), response.header("X-ID"), &*response.body), (201, Some(&b"7"[..]), &b"ok"[..]));
        let received = &server.requests()[0];
        let lines = ["PUT /in HTTP/1.1", "X-A: b", "Authorization: Basic bWU6cEBzcw=="];
        assert!(lines.iter().all(|line| received.has(line)) && received.body == b"line");

        let refusal = request().with_header("x-a", "secret\r\n").err();
        assert!(matches!(refusal, Some(Error::InvalidRequest(why)) if !why.contains("secret")));
        let relative = Request::new("GET", "/in", Vec::new()).unwrap();
        assert!(matches!(client.send(relative).await, Err(Error::InvalidRequest(_))));
    }
}
