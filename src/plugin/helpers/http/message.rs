//! The public methods of requests and responses, which keep hyper's types out of the API.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use crate::net::http::client::{Error, Origin, Request, Response};

impl Request {
    /// A request for an absolute `http` or `https` URL. Credentials in the URL are not sent.
    pub fn new(method: &str, url: &str, body: Vec<u8>) -> Result<Self, Error> {
        hyper::Request::builder().method(method).uri(url).body(body.into()).map(Self).map_err(Error::invalid)
    }

    /// A `POST` of JSON, as yet without a body. Of headers with one name, the last counts.
    pub(crate) fn json_post(url: &str, headers: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let mut request = Self::new("POST", url, Vec::new())
            .map_err(|_| "the URL is not valid, or lacks its `http://` or `https://`")?;
        Origin::of(request.0.uri())?;
        for (name, value) in [("Content-Type".into(), "application/json".into())].into_iter().chain(headers) {
            insert_header(request.0.headers_mut(), &name, &value)?;
        }
        Ok(request)
    }

    /// Adds a header. The client sets `Content-Length` itself, and has defaults for `Host`, `User-Agent` and `Accept`.
    pub fn with_header(mut self, name: &str, value: impl AsRef<[u8]>) -> Result<Self, Error> {
        let name = HeaderName::try_from(name).map_err(Error::invalid)?;
        let value = HeaderValue::from_bytes(value.as_ref()).map_err(Error::invalid)?;
        self.0.headers_mut().try_append(name, value).map_err(Error::invalid)?;
        Ok(self)
    }

    /// A copy of this request with another body. An output can so check its URL and headers once, at load.
    pub fn with_body(&self, body: Vec<u8>) -> Self {
        Self(self.0.clone().map(|_| body.into()))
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

/// Sets a header that the user has written. An error never quotes its value.
pub fn insert_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), String> {
    parse_header(name, value).map(|(name, value)| drop(headers.insert(name, value)))
}

pub fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let header = name.try_into().map_err(|_| format!("{name:?} is not a valid header name"))?;
    Ok((header, value.try_into().map_err(|_| format!("the header `{name}` holds a control character"))?))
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
        let complete = request().with_header("x-a", "b").unwrap();
        let response = client.send(complete).await.unwrap();
        assert_eq!((response.status(), response.header("X-ID"), &*response.body), (201, Some(&b"7"[..]), &b"ok"[..]));
        let received = &server.requests()[0];
        let lines = ["PUT /in HTTP/1.1", "X-A: b"];
        assert!(lines.iter().all(|line| received.has(line)) && received.body == b"line");

        let refusal = request().with_header("x-a", "secret\r\n").err();
        assert!(matches!(refusal, Some(Error::InvalidRequest(why)) if !why.contains("secret")));
        let relative = Request::new("GET", "/in", Vec::new()).unwrap();
        assert!(matches!(client.send(relative).await, Err(Error::InvalidRequest(_))));
    }
}
