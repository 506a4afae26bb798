//! Fetches the schema file from a path, a URL or an object store, if the file has changed.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::header::{self, HeaderMap};
use hyper::{Method, StatusCode};
#[cfg(feature = "s3")]
use object_store::aws::{AmazonS3, AwsCredential};
#[cfg(feature = "s3")]
use object_store::{GetOptions, ObjectStore};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::params::Params;
use crate::metrics::excerpt;
#[cfg(feature = "s3")]
use crate::net::bucket::{Bucket, CredentialSource, Vendor};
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
        store: AmazonS3,
        key: object_store::path::Path,
        etag: Option<String>,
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
        let key = object_store::path::Path::parse(key).map_err(|error| error.to_string())?;
        let keys = match (&params.access_key_id, &params.secret_access_key) {
            (Some(id), Some(secret)) => Some(AwsCredential {
                key_id: id.expose().clone(),
                secret_key: secret.expose().clone(),
                token: params.session_token.as_ref().map(|token| token.expose().clone()),
            }),
            (None, None) => None,
            _ => return Err("`access_key_id` and `secret_access_key` must be set together".into()),
        };
        let bucket = Bucket {
            vendor,
            name: name.into(),
            endpoint: params.endpoint.clone(),
            region: params.region.clone(),
            addressing: params.addressing,
            prefers_subdomain: false,
            credentials: if params.anonymous {
                CredentialSource::Anonymous
            } else {
                keys.map_or(CredentialSource::DefaultChain, CredentialSource::Keys)
            },
        };
        let store = bucket.builder(client_options(params))?.build().map_err(|error| error.to_string())?;
        // The address omits the endpoint, so that the stored copy is still used after the endpoint changes.
        let name = params.schema_path.expose().clone();
        Ok(Self { address: Some(name.clone()), name, fetcher: Fetcher::Object { store, key, etag: None } })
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
            Fetcher::Object { store, key, etag } => {
                let options = GetOptions { if_none_match: etag.clone(), ..GetOptions::default() };
                let found = match store.get_opts(key, options).await {
                    Err(object_store::Error::NotModified { .. }) => return Ok(None),
                    found => found.map_err(|error| excerpt(error.to_string().as_bytes()))?,
                };
                let version = found.meta.e_tag.clone();
                let bytes = found.bytes().await.map_err(|error| error.to_string())?;
                *etag = version;
                Ok(Some(bytes.into()))
            }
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
            (StatusCode::OK, _) if response.is_truncated => return Err(TOO_LARGE.into()),
            (StatusCode::OK, _) => {
                *conditions = conditions_from(headers);
                return Ok(Some(response.body));
            }
            (_, Some(next)) if status.is_redirection() && [url.scheme(), "https"].contains(&next.scheme()) => {
                url = next
            }
            _ => return Err(format!("the server answered {status}")),
        }
    }
    Err(format!("the server redirects more than {MAX_REDIRECTS} times"))
}

/// `Last-Modified` has whole seconds. If it equals the response's `Date`, it is not used, since it would hide another
/// edit within that second.
fn conditions_from(answer: &HeaderMap) -> HeaderMap {
    let by_etag = answer.get(header::ETAG).map(|etag| (header::IF_NONE_MATCH, etag.clone()));
    let time = answer.get(header::LAST_MODIFIED).filter(|&time| answer.get(header::DATE) != Some(time));
    HeaderMap::from_iter(by_etag.or_else(|| Some((header::IF_MODIFIED_SINCE, time?.clone()))))
}
