//! Fetches the keys of an EC2 instance's role or a container's role from the local metadata service.

use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};

use super::keys::{Keys, read_token, variable};
use crate::net::http::client::{Client, Options, Request, Response};

const ROLES: &str = "/latest/meta-data/iam/security-credentials/";

/// What is not set here comes from the environment, as in Amazon's SDKs.
#[derive(Default)]
pub struct MetadataService {
    /// The path of a container's keys at its agent. Without one, the instance is asked.
    pub container_path: Option<String>,
    /// A host or a URL.
    pub address: Option<String>,
    pub port: Option<u16>,
    pub connect_timeout: Option<Duration>,
    pub read_timeout: Option<Duration>,
}

pub struct MetadataClient {
    client: Client,
    url: String,
    is_container: bool,
}

impl MetadataClient {
    pub fn new(service: MetadataService) -> Result<Self, String> {
        let address = service.address.filter(|address| !address.is_empty());
        let full_url = variable(&["AWS_CONTAINER_CREDENTIALS_FULL_URI"]).filter(|_| address.is_none());
        let base = |usual: String| {
            let address = address.unwrap_or(usual);
            match address.contains("://") {
                true => address.trim_end_matches('/').to_owned(),
                false if address.parse::<std::net::Ipv6Addr>().is_ok() => {
                    format!("http://[{address}]:{}", service.port.unwrap_or(80))
                }
                false => format!("http://{address}:{}", service.port.unwrap_or(80)),
            }
        };
        let path = service.container_path.or_else(|| variable(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]));
        let (url, is_container) = match (path, full_url) {
            (Some(path), _) => (format!("{}/{}", base("169.254.170.2".into()), path.trim_start_matches('/')), true),
            (None, Some(url)) => (url, true),
            (None, None) => (base(instance_address()), false),
        };
        // The answer to a request for a token never arrives in a container that is too many hops away.
        let timeout = Duration::from_secs(if is_container { 5 } else { 1 });
        let options = Options {
            connect_timeout: service.connect_timeout.unwrap_or(timeout),
            read_timeout: service.read_timeout.unwrap_or(timeout),
            // A proxy must never see the keys.
            proxy: Some(String::new()),
            keep_alive: false,
            ..Options::default()
        };
        Ok(Self { client: Client::new(options).map_err(|error| error.to_string())?, url, is_container })
    }

    pub async fn fetch(&self) -> Result<Keys, String> {
        let answer = if self.is_container { self.ask_container().await } else { self.ask_instance().await };
        let answer = answer.map_err(|why| format!("cannot get keys from the metadata service: {why}"))?;
        let answer: serde_json::Value = serde_json::from_str(&answer).unwrap_or_default();
        Keys::temporary(|name| answer[name].as_str(), "Token").ok_or("the metadata service has no keys".into())
    }

    async fn ask_container(&self) -> Result<String, String> {
        let token = match variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]) {
            Some(path) => Some(read_token(path.as_ref()).await?),
            None => variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN"]),
        };
        text(self.send(Method::GET, "", token.as_deref().map(|token| (AUTHORIZATION, token))).await?)
    }

    /// Uses IMDSv2, or else IMDSv1, which needs no token. Only a 400 shows that the service has tokens after all.
    async fn ask_instance(&self) -> Result<String, String> {
        if is_true("AWS_EC2_METADATA_DISABLED") {
            return Err("AWS_EC2_METADATA_DISABLED is set".into());
        }
        let lifetime = (HeaderName::from_static("x-aws-ec2-metadata-token-ttl-seconds"), "600");
        let answer = self.send(Method::PUT, "/latest/api/token", Some(lifetime)).await;
        let is_required = is_true("AWS_EC2_METADATA_V1_DISABLED")
            || answer.as_ref().is_ok_and(|answer| answer.head.status == StatusCode::BAD_REQUEST);
        let token = answer.and_then(text);
        let token = if is_required { Some(token?) } else { token.ok() };
        let header = token.as_deref().map(|token| (HeaderName::from_static("x-aws-ec2-metadata-token"), token.trim()));
        let roles = text(self.send(Method::GET, ROLES, header.clone()).await?)?;
        let role = roles.split_whitespace().next().ok_or("the instance has no role")?;
        text(self.send(Method::GET, &format!("{ROLES}{role}"), header).await?)
    }

    async fn send(&self, method: Method, path: &str, header: Option<(HeaderName, &str)>) -> Result<Response, String> {
        let url = format!("{}{path}", self.url).parse().map_err(|_| "its URL is not valid")?;
        let mut headers = HeaderMap::new();
        if let Some((name, value)) = header {
            headers.insert(name, HeaderValue::try_from(value).map_err(|_| "its token is not plain text")?);
        }
        let request = Request::from_parts(method, url, headers, Default::default());
        self.client.send(request).await.map_err(|error| error.to_string())
    }
}

fn instance_address() -> String {
    let is_ipv6 =
        variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"]).is_some_and(|mode| mode.eq_ignore_ascii_case("ipv6"));
    let usual = if is_ipv6 { "fd00:ec2::254" } else { "169.254.169.254" };
    variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"]).unwrap_or(usual.into())
}

fn is_true(name: &str) -> bool {
    variable(&[name]).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn text(response: Response) -> Result<String, String> {
    match response.head.status {
        StatusCode::OK => Ok(String::from_utf8_lossy(&response.body).into_owned()),
        status => Err(format!("it answered {status}")),
    }
}
