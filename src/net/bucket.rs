//! A bucket of an S3-compatible store: `object_store` signs the requests, and the agent's HTTP client sends them.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::client::{Client, Options, Origin, ProxyVariables, Request};
use super::network::without_brackets;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Amazon,
    Alibaba,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Addressing {
    /// `ENDPOINT/BUCKET/KEY`
    Path,
    /// `BUCKET.ENDPOINT/KEY`
    Subdomain,
    /// `ENDPOINT/KEY`
    CustomDomain,
}

/// A field that is `None` is filled in from the vendor's usual environment variables.
pub struct Bucket {
    pub vendor: Vendor,
    pub name: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub addressing: Option<Addressing>,
    /// Without an `addressing`, the bucket is named in the host even for a custom endpoint, as Amazon's SDKs do.
    pub prefers_subdomain: bool,
    pub credentials: CredentialSource,
}

pub enum CredentialSource {
    /// Keys from the environment, or else the role that the environment names, or else the instance's role.
    DefaultChain,
    Keys(AwsCredential),
    /// The role that these settings name, or else the instance's role. Keys in the environment are ignored.
    Role(Vec<(AmazonS3ConfigKey, String)>),
    Anonymous,
}

pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Bucket {
    /// Returns the builder of a store that does not retry requests. Opens no connection.
    pub fn builder(mut self, options: Options) -> Result<AmazonS3Builder, String> {
        let inherited = self.inherit()?;
        let url = self.url()?;
        let mut builder = match self.credentials {
            CredentialSource::DefaultChain => inherited,
            CredentialSource::Keys(keys) => {
                // The signer would panic on a key that no header can hold.
                if !keys.token.iter().chain([&keys.key_id]).all(|key| key.bytes().all(|byte| byte.is_ascii_graphic())) {
                    return Err("the access key ID or the session token contains a space or a control character".into());
                }
                inherited.with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
            }
            CredentialSource::Role(settings) => settings
                .into_iter()
                .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value)),
            CredentialSource::Anonymous => inherited.with_skip_signature(true),
        };
        if let Some(region) = self.region {
            builder = builder.with_region(region);
        }
        // In this style `object_store` uses the endpoint unchanged.
        let builder = builder
            .with_virtual_hosted_style_request(true)
            .with_config(AmazonS3ConfigKey::S3Endpoint, url)
            .with_bucket_name(self.name)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        // Metadata services speak plain HTTP at any configured address, and a proxy must never see their credentials.
        // STS speaks HTTPS, and may be reachable only through `https_proxy`.
        let for_credentials = Options { proxy: None, proxy_variables: ProxyVariables::HttpsOnly, ..options.clone() };
        let store = builder.clone().with_http_connector(StoreTransport::new(for_credentials)?).build();
        let credentials = store.map_err(|error| error.to_string())?.credentials().clone();
        Ok(builder.with_credentials(credentials).with_http_connector(StoreTransport::new(options)?))
    }

    /// Fills in the unset fields from the environment.
    fn inherit(&mut self) -> Result<AmazonS3Builder, String> {
        let keys = |id, secret, token| {
            Some(AwsCredential { key_id: variable(id)?, secret_key: variable(secret)?, token: variable(token) })
        };
        let (builder, endpoint, region, keys) = match self.vendor {
            Vendor::Amazon => (
                AmazonS3Builder::from_env(),
                variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
                variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]),
                keys(&["AWS_ACCESS_KEY_ID"], &["AWS_SECRET_ACCESS_KEY"], &["AWS_SESSION_TOKEN"]),
            ),
            Vendor::Alibaba => (
                AmazonS3Builder::new(),
                variable(&["OSS_ENDPOINT"]),
                variable(&["OSS_REGION"]),
                keys(&["OSS_ACCESS_KEY_ID"], &["OSS_ACCESS_KEY_SECRET"], &["OSS_SESSION_TOKEN"]).or_else(|| {
                    let secret = &["ALIBABA_CLOUD_ACCESS_KEY_SECRET"];
                    keys(&["ALIBABA_CLOUD_ACCESS_KEY_ID"], secret, &["ALIBABA_CLOUD_SECURITY_TOKEN"])
                }),
            ),
        };
        self.endpoint = self.endpoint.take().or(endpoint);
        self.region = self.region.take().or(region);
        if let (CredentialSource::DefaultChain, Some(keys)) = (&self.credentials, keys) {
            self.credentials = CredentialSource::Keys(keys);
        }
        // Without keys `object_store` would ask for the role of an EC2 instance.
        if self.vendor == Vendor::Alibaba && matches!(self.credentials, CredentialSource::DefaultChain) {
            let ways = "`access_key_id` and `secret_access_key`, or OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET";
            return Err(format!("OSS needs {ways}; for a public object, set `anonymous true`"));
        }
        Ok(builder)
    }

    /// The URL to which object keys are appended.
    fn url(&self) -> Result<String, String> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if self.name.is_empty() || !is_plain(&self.name) || !self.region.as_deref().is_none_or(is_plain) {
            return Err("bucket and region names may contain only letters, digits, `-`, `.` and `_`".into());
        }
        let endpoint = match (&self.endpoint, self.vendor, self.region.as_deref()) {
            (Some(endpoint), ..) => endpoint.trim_end_matches('/').to_owned(),
            (None, Vendor::Amazon, Some(region)) if region.starts_with("cn-") => {
                format!("s3.{region}.amazonaws.com.cn")
            }
            (None, Vendor::Amazon, region) => format!("s3.{}.amazonaws.com", region.unwrap_or("us-east-1")),
            (None, Vendor::Alibaba, Some(region)) => {
                format!("s3.oss-{}.aliyuncs.com", region.trim_start_matches("oss-"))
            }
            (None, Vendor::Alibaba, None) => return Err("OSS needs a `region` or an `endpoint`".into()),
        };
        let (scheme, address) = endpoint.split_once("://").unwrap_or(("https", &endpoint));
        let checked = |url: String| {
            let uri = url::Url::parse(&url).ok().filter(|_| !url.contains(['@', '?', '#']));
            let uri = uri
                .and_then(|uri| uri.as_str().parse().ok())
                .ok_or("the endpoint is not a URL such as https://HOST")?;
            Origin::of(&uri).map(|origin| (origin, uri.to_string().trim_end_matches('/').to_owned()))
        };
        let (origin, _) = checked(format!("{scheme}://{address}"))?;
        let default_addressing = match self.vendor {
            _ if without_brackets(&origin.host).parse::<IpAddr>().is_ok() || origin.host == "localhost" => {
                Addressing::Path
            }
            // Amazon's certificates do not cover a bucket with a dot in its name.
            Vendor::Amazon if self.endpoint.is_some() && !self.prefers_subdomain || self.name.contains('.') => {
                Addressing::Path
            }
            Vendor::Alibaba if origin.host.starts_with(&format!("{}.", self.name)) => Addressing::CustomDomain,
            // OSS refuses a bucket in the path.
            Vendor::Amazon | Vendor::Alibaba => Addressing::Subdomain,
        };
        let url = match self.addressing.unwrap_or(default_addressing) {
            Addressing::Path => format!("{scheme}://{address}/{}", self.name),
            Addressing::Subdomain => format!("{scheme}://{}.{address}", self.name),
            Addressing::CustomDomain => format!("{scheme}://{address}"),
        };
        Ok(checked(url)?.1)
    }
}

/// Sends the requests of `object_store`.
#[derive(Clone)]
struct StoreTransport(Arc<Client>);

impl StoreTransport {
    fn new(options: Options) -> Result<Self, String> {
        Ok(Self(Arc::new(Client::new(options).map_err(|error| error.to_string())?)))
    }
}

impl fmt::Debug for StoreTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}

impl HttpConnector for StoreTransport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for StoreTransport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let sent = self.0.send(Request(hyper::Request::from_parts(head, body.collect().await?.to_bytes()))).await;
        let response = sent.map_err(|error| HttpError::new(HttpErrorKind::Request, error))?;
        if response.is_truncated {
            return Err(HttpError::new_boxed(HttpErrorKind::Decode, "the response is too long".into()));
        }
        Ok(HttpResponse::from_parts(response.head, response.body.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::Vendor::{Alibaba, Amazon};
    use super::*;

    fn url(vendor: Vendor, name: &str, endpoint: &str, region: &str, addressing: Option<Addressing>) -> String {
        let [endpoint, region] = [endpoint, region].map(|text| (!text.is_empty()).then(|| text.to_owned()));
        let bucket = Bucket {
            vendor,
            name: name.into(),
            endpoint,
            region,
            addressing,
            prefers_subdomain: false,
            credentials: CredentialSource::Anonymous,
        };
        bucket.url().unwrap_or_else(|refusal| refusal)
    }

    #[test]
    fn each_vendor_is_addressed_by_its_rules() {
        for (vendor, name, endpoint, region, expected) in [
            (Amazon, "b", "", "", "https://b.s3.us-east-1.amazonaws.com"),
            (Amazon, "a.b", "", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/a.b"),
            (Amazon, "b", "HTTP://store.example:9000/", "", "http://store.example:9000/b"),
            (Alibaba, "b", "", "cn-hangzhou", "https://b.s3.oss-cn-hangzhou.aliyuncs.com"),
            (Alibaba, "b", "", "oss-cn-hangzhou", "https://b.s3.oss-cn-hangzhou.aliyuncs.com"),
            (Alibaba, "b", "oss-accelerate.aliyuncs.com", "", "https://b.oss-accelerate.aliyuncs.com"),
            (Alibaba, "b", "b.oss-accelerate.aliyuncs.com", "", "https://b.oss-accelerate.aliyuncs.com"),
            (Alibaba, "b", "http://[::1]:81", "", "http://[::1]:81/b"),
        ] {
            assert_eq!(url(vendor, name, endpoint, region, None), expected);
        }
        assert_eq!(url(Alibaba, "b", "own.example", "", Some(Addressing::CustomDomain)), "https://own.example");
    }

    #[test]
    fn nothing_but_the_endpoint_chooses_the_host() {
        for (name, endpoint, region, cause) in [
            ("b@evil", "", "r", "letters"),
            ("b", "", "r/x", "letters"),
            ("b", "https://u:p@h", "", "not a URL"),
            ("b", "ftp://h", "", "http://"),
            ("b", "", "", "`region`"),
        ] {
            let refusal = url(Alibaba, name, endpoint, region, None);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
