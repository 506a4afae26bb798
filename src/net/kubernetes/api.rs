//! Sends requests to the API server with the current token, and remembers what has failed for `tailfwd status`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::objects::{ListPage, Resource, Status};
use crate::metrics::{HIDDEN, excerpt, warn_throttled};
use crate::net::http::client::{Client, Origin, Request, Response};
use crate::net::http::json::parse_lenient;
use crate::net::token_file;

/// A wrong header must not stop the watches for long.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("there is no such object")]
    NotFound,
    /// The server cannot continue from this resource version or page, so the objects must be listed again.
    #[error("the resource version has expired")]
    Gone,
    #[error("the API server is overloaded (429)")]
    TooManyRequests { retry_after: Duration },
    #[error("an answer of the API server is too large")]
    TooLarge,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

/// A verb and a resource, as in an RBAC rule.
type Permission = (&'static str, &'static str);

pub struct Api {
    client: Client,
    /// As in `https://HOST/api/v1`.
    base: String,
    origin: Origin,
    token_file: Option<PathBuf>,
    /// Each missing permission, and under `None` the last other failure.
    troubles: Mutex<BTreeMap<Option<Permission>, String>>,
}

impl Api {
    /// A `url` without a path gets `/api`.
    pub fn new(client: Client, url: &str, version: &str, token_file: Option<PathBuf>) -> Result<Self, &'static str> {
        let url: Uri = url.parse().map_err(|_| "it is not a valid URL")?;
        let origin = Origin::of(&url)?;
        let path = Some(url.path().trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or("/api");
        Ok(Self { client, base: format!("{origin}{path}/{version}"), origin, token_file, troubles: Mutex::default() })
    }

    pub fn troubles(&self) -> Vec<String> {
        self.troubles.lock().values().cloned().collect()
    }

    pub async fn get<T: Resource>(&self, namespace: Option<&str>, name: &str) -> Result<T, ApiError> {
        // Names come from tags and records, and must not change the path.
        if !namespace.into_iter().chain([name]).all(is_object_name) {
            return Err(ApiError::NotFound);
        }
        let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        self.read(("get", T::PLURAL), &format!("{scope}{}/{name}", T::PLURAL)).await
    }

    pub(super) async fn list<T: Resource>(&self, query: &[(&str, &str)]) -> Result<ListPage<T>, ApiError> {
        self.read(("list", T::PLURAL), &with_query(T::PLURAL, query)).await
    }

    /// Returns the stream of events.
    pub(super) async fn watch<T: Resource>(&self, query: &[(&str, &str)]) -> Result<Incoming, ApiError> {
        let permission = ("watch", T::PLURAL);
        let open = async {
            let (request, token) = self.request(&with_query(T::PLURAL, query)).await?;
            let (response, events) = self.client.open(request).await.map_err(|error| self.unreachable(error))?;
            events.ok_or_else(|| self.refusal(permission, &response, &token))
        };
        self.noted(permission, open.await)
    }

    async fn read<T: DeserializeOwned>(&self, permission: Permission, target: &str) -> Result<T, ApiError> {
        let read = async {
            let (request, token) = self.request(target).await?;
            let response = self.client.send(request).await.map_err(|error| self.unreachable(error))?;
            if !response.head.status.is_success() {
                return Err(self.refusal(permission, &response, &token));
            } else if response.is_truncated {
                return Err(ApiError::TooLarge);
            }
            parse_lenient(&response.body).map_err(|error| self.unreadable(error))
        };
        self.noted(permission, read.await)
    }

    async fn request(&self, target: &str) -> Result<(Request, String), ApiError> {
        let mut headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static("application/json"))]);
        let mut token = String::new();
        if let Some(path) = &self.token_file {
            let invalid = |why: String| ApiError::Failed(format!("cannot read the token {}: {why}", path.display()));
            let text = token_file::read(path).await.map_err(|error| invalid(error.to_string()))?;
            token = text.trim_start_matches('\u{feff}').trim_start().into();
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value = value.map_err(|_| invalid("it is not one line of text".into()))?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        let url = format!("{}/{target}", self.base).parse().map_err(|error| self.unreachable(error))?;
        Ok((Request::from_parts(Method::GET, url, headers, Default::default()), token))
    }

    fn unreachable(&self, error: impl std::fmt::Display) -> ApiError {
        ApiError::Failed(format!("the API server {} cannot be reached: {error}", self.origin))
    }

    pub(super) fn unreadable(&self, error: impl std::fmt::Display) -> ApiError {
        ApiError::Failed(format!("the answer of the API server {} cannot be read: {error}", self.origin))
    }

    fn refusal(&self, (verb, resource): Permission, response: &Response, token: &str) -> ApiError {
        let status = parse_lenient::<Status>(&response.body).ok();
        let message = status.as_ref().map_or("", |status| &status.message);
        let message = if token.is_empty() { message.into() } else { message.replace(token, HIDDEN) };
        let message = excerpt(message.as_bytes());
        match (response.head.status.as_u16(), &self.token_file) {
            (401, Some(path)) => {
                ApiError::Failed(format!("the API server does not accept the token in {} (401)", path.display()))
            }
            (401, None) => ApiError::Failed("the API server asks for a token, and there is none (401)".into()),
            (403, _) => ApiError::Forbidden(format!("the permission to {verb} {resource} is missing (403): {message}")),
            // A proxy or a wrong URL answers 404 too, but with no `Status`.
            (404, _) if verb == "get" && status.is_some() => ApiError::NotFound,
            (410, _) => ApiError::Gone,
            // The server is behind the version that was asked for, as after a restore from a backup.
            (504, _) if verb == "watch" => ApiError::Gone,
            (429, _) => {
                let seconds = response.head.headers.get(header::RETRY_AFTER).and_then(|text| text.to_str().ok());
                let seconds = seconds.and_then(|text| text.trim().parse().ok()).unwrap_or(1).max(1);
                ApiError::TooManyRequests { retry_after: Duration::from_secs(seconds).min(MAX_RETRY_AFTER) }
            }
            _ => {
                let status = response.head.status;
                ApiError::Failed(format!(
                    "the API server {} answered {status} to {verb} {resource}: {message}",
                    self.origin
                ))
            }
        }
    }

    /// Keeps a failure as a trouble, until a request shows that it is over.
    pub(super) fn noted<T>(&self, permission: Permission, result: Result<T, ApiError>) -> Result<T, ApiError> {
        let mut troubles = self.troubles.lock();
        let had_troubles = !troubles.is_empty();
        troubles.remove(&None);
        match &result {
            Ok(_) | Err(ApiError::NotFound | ApiError::Gone) => drop(troubles.remove(&Some(permission))),
            Err(error) => {
                let key = matches!(error, ApiError::Forbidden(_)).then_some(permission);
                troubles.insert(key, error.to_string());
                warn_throttled!(error.to_string(); "{error}");
            }
        }
        if had_troubles && troubles.is_empty() {
            tracing::info!("the API server answers again");
        }
        result
    }
}

fn with_query(path: &str, query: &[(&str, &str)]) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

/// Whether a pod or a namespace can have this name.
fn is_object_name(name: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.bytes().all(is_allowed)
}
