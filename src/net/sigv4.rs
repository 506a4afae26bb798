//! Signs HTTP requests for an AWS service, with the credentials that the `s3` output would find or with a role's.

use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Uri};
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpRequest, HttpRequestBody};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::bucket::{Bucket, CredentialSource, Vendor, variable};
use super::http::client::{Client, Options, Request};

/// STS gives keys for an hour, unless it is asked otherwise.
const ROLE_KEYS_LIFETIME: Duration = Duration::from_secs(45 * 60);

pub struct Signer {
    service: String,
    region: String,
    credentials: AwsCredentialProvider,
    role: Option<Role>,
}

struct Role {
    arn: String,
    sts: Uri,
    client: Client,
    /// The role's keys, with the time at which they were asked for.
    keys: Mutex<Option<(AwsCredential, Instant)>>,
}

impl Signer {
    /// Opens no connection.
    pub fn new(
        service: String,
        region: String,
        source: CredentialSource,
        role_arn: Option<String>,
    ) -> Result<Self, String> {
        // `object_store` gives out its chain of credentials only as a part of a store, which is never used.
        let bucket = Bucket {
            vendor: Vendor::Amazon,
            name: "unused".into(),
            endpoint: None,
            region: Some(region.clone()),
            addressing: None,
            prefers_subdomain: false,
            credentials: source,
        };
        let store = bucket.builder(Options::default())?.build().map_err(|error| error.to_string())?;
        if !is_header_text(&service) {
            return Err("the name of the service contains a space or a control character".into());
        }
        let role = role_arn.map(|arn| Role::new(arn, &region)).transpose()?;
        Ok(Self { service, region, credentials: store.credentials().clone(), role })
    }

    /// Adds the signature's headers.
    pub async fn sign(&self, request: &mut Request) -> Result<(), String> {
        let own = self.credentials.get_credential().await.map_err(|error| format!("no AWS credentials: {error}"))?;
        match &self.role {
            Some(role) => sign(request, &role.keys(&own, &self.region).await?, &self.service, &self.region),
            None => sign(request, &own, &self.service, &self.region),
        }
    }
}

fn is_header_text(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// As in Fluentd, the signature covers the method, the URL, the body and its type.
fn sign(Request(request): &mut Request, keys: &AwsCredential, service: &str, region: &str) -> Result<(), String> {
    // The signer would panic on these.
    if !keys.token.iter().chain([&keys.key_id]).all(|key| is_header_text(key)) {
        return Err("the access key ID or the session token contains a space or a control character".into());
    }
    url::Url::parse(&request.uri().to_string()).map_err(|error| format!("the URL cannot be signed: {error}"))?;
    let mut signed = HttpRequest::new(HttpRequestBody::empty());
    *signed.method_mut() = request.method().clone();
    *signed.uri_mut() = request.uri().clone();
    let content_type = request.headers().get(CONTENT_TYPE).filter(|value| value.to_str().is_ok());
    signed.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, value.clone())));
    let digest = Sha256::digest(request.body());
    AwsAuthorizer::new(keys, service, region)
        .try_authorize(&mut signed, Some(&digest))
        .map_err(|error| error.to_string())?;
    request.headers_mut().extend(signed.into_parts().0.headers);
    Ok(())
}

impl Role {
    fn new(arn: String, region: &str) -> Result<Self, String> {
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        let sts = variable(&["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"]);
        let sts = sts.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{suffix}"));
        Ok(Self {
            arn,
            sts: sts.parse().map_err(|_| "the endpoint of STS is not a URL")?,
            client: Client::new(Options::default()).map_err(|error| error.to_string())?,
            keys: Mutex::default(),
        })
    }

    async fn keys(&self, own: &AwsCredential, region: &str) -> Result<AwsCredential, String> {
        let mut cached = self.keys.lock().await;
        let (keys, _) = match cached.take().filter(|(_, since)| since.elapsed() < ROLE_KEYS_LIFETIME) {
            Some(fresh) => cached.insert(fresh),
            None => {
                let since = Instant::now();
                let keys = self.assume(own, region).await.map_err(|why| format!("cannot assume the role: {why}"))?;
                cached.insert((keys, since))
            }
        };
        Ok(AwsCredential {
            key_id: keys.key_id.clone(),
            secret_key: keys.secret_key.clone(),
            token: keys.token.clone(),
        })
    }

    async fn assume(&self, own: &AwsCredential, region: &str) -> Result<AwsCredential, String> {
        // A role's policy may ask for the name that Fluentd gives its session.
        let fields = [
            ("Action", "AssumeRole"),
            ("Version", "2011-06-15"),
            ("RoleArn", &self.arn),
            ("RoleSessionName", "fluentd"),
        ];
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"))]);
        let mut request = Request::from_parts(Method::POST, self.sts.clone(), headers, Bytes::from(form));
        sign(&mut request, own, "sts", region)?;
        let response = self.client.send(request).await.map_err(|error| error.to_string())?;
        let xml = String::from_utf8_lossy(&response.body);
        let element = |name: &str| Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim().to_owned());
        let keys = || {
            let token = Some(element("SessionToken")?);
            Some(AwsCredential { key_id: element("AccessKeyId")?, secret_key: element("SecretAccessKey")?, token })
        };
        keys().ok_or_else(|| format!("STS answered {} {}", response.head.status, element("Code").unwrap_or_default()))
    }
}
