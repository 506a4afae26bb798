//! The scheme, host and port of a URL.

use std::fmt;

use hyper::Uri;

/// An origin is safe to log, unlike a path or a query, which may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
        // `Uri` ignores a port that is not a number.
        let port = match url.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.strip_prefix(host))
        {
            None | Some("" | ":") => Some(if is_https { 443 } else { 80 }),
            Some(_) => url.port_u16(),
        };
        Ok(Self { is_https, host: host.to_ascii_lowercase(), port: port.ok_or("the URL's port is not valid")? })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "http{}://{}", if self.is_https { "s" } else { "" }, self.host)?;
        match (self.is_https, self.port) {
            (false, 80) | (true, 443) => Ok(()),
            (_, port) => write!(formatter, ":{port}"),
        }
    }
}
