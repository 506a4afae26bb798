//! Cross-origin resource sharing (CORS): decides which web pages may post, and sets the response headers.

use hyper::HeaderMap;
use hyper::header::{self, HeaderValue};

use super::Params;
use crate::config::{self, SectionReader};

pub struct Cors {
    /// `None` turns CORS off: no preflight succeeds, and no post is refused for its origin.
    origins: Option<Vec<String>>,
    allows_all: bool,
    allows_credentials: bool,
}

impl Cors {
    pub fn new(params: &Params, section: SectionReader<'_>) -> Result<Self, config::Error> {
        let origins = params.cors_allow_origins.clone();
        let allows_all = origins.iter().flatten().any(|origin| origin == "*");
        if params.cors_allow_credentials && (origins.is_none() || allows_all) {
            let message = "`cors_allow_credentials` needs `cors_allow_origins` with origins other than `*`";
            return Err(section.error_at("cors_allow_credentials", message));
        }
        Ok(Self { origins, allows_all, allows_credentials: params.cors_allow_credentials })
    }

    pub fn admits(&self, request: &HeaderMap) -> bool {
        self.origins.is_none() || !request.contains_key(header::ORIGIN) || self.allowed_origin(request).is_some()
    }

    /// Adds the headers that let the page read the response, if its origin is allowed.
    pub fn grant(&self, request: &HeaderMap, response: &mut HeaderMap) {
        let Some(origin) = self.allowed_origin(request) else { return };
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.allows_credentials {
            response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }

    /// The headers for the response to a preflight request, or `None` if the page may not post.
    pub fn preflight(&self, request: &HeaderMap) -> Option<HeaderMap> {
        self.allowed_origin(request)?;
        let method = request.get(header::ACCESS_CONTROL_REQUEST_METHOD).filter(|&method| method == "POST")?;
        let headers = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        Some(HeaderMap::from_iter([
            (header::ACCESS_CONTROL_ALLOW_METHODS, method.clone()),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, headers.unwrap_or(HeaderValue::from_static(""))),
        ]))
    }

    fn allowed_origin(&self, request: &HeaderMap) -> Option<HeaderValue> {
        if self.allows_all {
            return Some(HeaderValue::from_static("*"));
        }
        let origin = request.get(header::ORIGIN)?;
        let text = origin.to_str().ok()?;
        let matches = |pattern: &String| match pattern.split_once('*') {
            Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => pattern == text,
        };
        self.origins.as_ref()?.iter().any(matches).then(|| origin.clone())
    }
}
