//! Fetches the schema file from a path, a URL or an object store, if the file has changed.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::{self, HeaderMap};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::params::Params;
#[cfg(feature = "s3")]
use crate::net::aws::{CredentialSource, Keys, refusal};
#[cfg(feature = "s3")]
use crate::net::bucket::{Address, Bucket, Payload, Vendor, check_key};
use crate::net::http::client::{self, Client, Request, basic_authorization};
use crate::net::tls::ClientOptions;

const MAX_SIZE: usize = 16 << 20;
const TOO_LARGE: &str = "it is larger than 16 MiB";
const MAX_REDIRECTS: usize = 5;
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct SchemaSource {
    /// Safe to log: it has no password and no query.
    pub name: String,
    /// Identifies a remote file, and names its stored copy.
    pub address: Option<String>,
    fetcher: Fetcher,
}

enum Fetcher {
    File(PathBuf),
    Web {
        client: Box<Client>,
        url: Url,
        conditions: HeaderMap,
    },
    #[cfg(feature = "s3")]
    Object {
        bucket: Box<Bucket>,
        key: String,
        conditions: HeaderMap,
    },
}

impl SchemaSource {
    /// Validates `schema_path`, without opening a file or a connection.
    pub fn new(params: &Params) -> Result<Self, String> {
        let path = params.schema_path.expose();
        let (scheme, rest) = path.split_once("://").unwrap_or(("file", path));
        match scheme.to_ascii_lowercase().as_str() {
            "file" if rest.is_empty() => Err("it is empty".into()),
            "file" => Ok(Self { name: rest.into(), address: None, fetcher: Fetcher::File(rest.into()) }),
            "http" | "https" => {
                let url = Url::parse(path).map_err(|error| format!("it is not a valid URL: {error}"))?;
                let name = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
                let address = Some(format!("{name}{}", &url[Position::AfterPath..Position::AfterQuery]));
                let client = Client::new(client_options(params)).map_err(|error| error.to_string())?;
                let fetcher = Fetcher::Web { client: client.into(), url, conditions: HeaderMap::new() };
                Ok(Self { name, address, fetcher })
            }
            #[cfg(feature = "s3")]
            "s3" => Self::object(Vendor::Amazon, rest, params),
            #[cfg(feature = "s3")]
            "oss" => Self::object(Vendor::Alibaba, rest, params),
            #[cfg(not(feature = "s3"))]
            "s3" | "oss" => Err("this build has no object stores; use a package, or build with `--features s3`".into()),
            _ => Err("it is neither a file nor an http, https, s3 or oss URL".into()),
        }
    }

    #[cfg(feature = "s3")]
    fn object(vendor: Vendor, place: &str, params: &Params) -> Result<Self, String> {
        let (name, key) = place.split_once('/').filter(|(_, key)| !key.is_empty()).ok_or("it has no BUCKET/KEY")?;
        let key = check_key(key.as_bytes())?.to_owned();
        let address = Address {
            vendor,
            name: name.into(),
            endpoint: params.endpoint.clone(),
            region: params.region.clone(),
            addressing: params.addressing,
            ..Address::default()
        };
        let bucket = Bucket::new(address, credentials(vendor, params)?, client_options(params))?;
        // The address omits the endpoint, so that the stored copy is still used after the endpoint changes.
        let name = params.schema_path.expose().clone();
        Ok(Self {
            address: Some(name.clone()),
            name,
            fetcher: Fetcher::Object { bucket: bucket.into(), key, conditions: HeaderMap::new() },
        })
    }

    /// Reads a local file. Returns `None` for a remote file.
    pub fn read_now(&self) -> Option<io::Result<Vec<u8>>> {
        if let Fetcher::File(path) = &self.fetcher { Some(read(path)) } else { None }
    }

    /// Returns `None` if the file is known to be unchanged since the last call. May block.
    pub async fn fetch(&mut self) -> Result<Option<Vec<u8>>, String> {
        match &mut self.fetcher {
            Fetcher::File(path) => read(path).map(Some).map_err(|error| error.to_string()),
            Fetcher::Web { client, url, conditions } => download(client, url.clone(), conditions).await,
            #[cfg(feature = "s3")]
            Fetcher::Object { bucket, key, conditions } => {
                let response = bucket.send(Method::GET, key, conditions, &Payload::new("")).await?;
                match response.head.status {
                    StatusCode::NOT_MODIFIED if !conditions.is_empty() => Ok(None),
                    StatusCode::OK => accept(response, conditions),
                    _ => Err(format!("the store answered {}", refusal(&response))),
                }
            }
        }
    }
}

/// Returns `None` for anonymous requests.
#[cfg(feature = "s3")]
fn credentials(vendor: Vendor, params: &Params) -> Result<Option<CredentialSource>, String> {
    let keys = [&params.access_key_id, &params.secret_access_key, &params.session_token];
    let keys = match keys.map(|key| key.as_ref().map(|key| &**key.expose())) {
        [None | Some(""), None | Some(""), _] => None,
        [Some(id), Some(secret), token] => Keys::new(id, secret, token),
        _ => return Err("`access_key_id` and `secret_access_key` must be set together".into()),
    };
    let of_oss = || Keys::from_variables(&["OSS_ACCESS_KEY_ID"], &["OSS_ACCESS_KEY_SECRET"], &["OSS_SESSION_TOKEN"]);
    let of_alibaba = || {
        let secret = &["ALIBABA_CLOUD_ACCESS_KEY_SECRET"];
        Keys::from_variables(&["ALIBABA_CLOUD_ACCESS_KEY_ID"], secret, &["ALIBABA_CLOUD_SECURITY_TOKEN"])
    };
    match (keys, vendor) {
        _ if params.anonymous => Ok(None),
        (Some(keys), _) => Ok(Some(CredentialSource::Keys(keys))),
        (None, Vendor::Amazon) => Ok(Some(CredentialSource::chain(|| None))),
        (None, Vendor::Alibaba) => {
            of_oss().or_else(of_alibaba).map(CredentialSource::Keys).map(Some).ok_or_else(|| {
                let ways = "`access_key_id` and `secret_access_key`, or OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET";
                format!("OSS needs {ways}; for a public object, set `anonymous true`")
            })
        }
    }
}

fn client_options(params: &Params) -> client::Options {
    let ca_paths = Vec::from_iter(params.tls_ca_cert_path.clone());
    client::Options {
        connect_timeout: STEP_TIMEOUT,
        read_timeout: STEP_TIMEOUT,
        max_response_bytes: MAX_SIZE,
        tls: ClientOptions { ca_paths, ..ClientOptions::default() },
        ..client::Options::default()
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if crate::disk::open(path, crate::disk::Access::Read)?.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)? > MAX_SIZE
    {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, TOO_LARGE));
    }
    Ok(bytes)
}

async fn download(client: &Client, mut url: Url, conditions: &mut HeaderMap) -> Result<Option<Vec<u8>>, String> {
    let home = url.origin();
    let [user, password] =
        [url.username(), url.password().unwrap_or_default()].map(|text| Vec::from_iter(percent_decode_str(text)));
    for _ in 0..=MAX_REDIRECTS {
        let target = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let target = target.parse::<hyper::Uri>().map_err(|error| error.to_string())?;
        let mut headers = conditions.clone();
        if url.origin() == home && !(user.is_empty() && password.is_empty()) {
            headers.insert(header::AUTHORIZATION, basic_authorization(&user, &password));
        }
        let request = Request::from_parts(Method::GET, target, headers, Default::default());
        let response = client.send(request).await.map_err(|error| error.to_string())?;
        let status = response.head.status;
        let headers = &response.head.headers;
        let location = headers.get(header::LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        match (status, location) {
            (StatusCode::NOT_MODIFIED, _) if !conditions.is_empty() => return Ok(None),
            (StatusCode::OK, _) => return accept(response, conditions),
            (_, Some(next)) if status.is_redirection() && [url.scheme(), "https"].contains(&next.scheme()) => {
                url = next
            }
            _ => return Err(format!("the server answered {status}")),
        }
    }
    Err(format!("the server redirects more than {MAX_REDIRECTS} times"))
}

/// Takes the file from a response, and sets the conditions of the next request.
fn accept(response: client::Response, conditions: &mut HeaderMap) -> Result<Option<Vec<u8>>, String> {
    if response.is_truncated {
        return Err(TOO_LARGE.into());
    }
    *conditions = conditions_from(&response.head.headers);
    Ok(Some(response.body))
}

/// `Last-Modified` has whole seconds. If it equals the response's `Date`, it is not used, since it would hide another
/// edit within that second.
fn conditions_from(answer: &HeaderMap) -> HeaderMap {
    let by_etag = answer.get(header::ETAG).map(|etag| (header::IF_NONE_MATCH, etag.clone()));
    let time = answer.get(header::LAST_MODIFIED).filter(|&time| answer.get(header::DATE) != Some(time));
    HeaderMap::from_iter(by_etag.or_else(|| Some((header::IF_MODIFIED_SINCE, time?.clone()))))
}
