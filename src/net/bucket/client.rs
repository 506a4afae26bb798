//! Sends signed requests to a bucket, in the region that the store names.

use std::sync::Arc;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::address::Address;
use crate::metrics::warn_throttled;
use crate::net::aws::{CredentialSource, Credentials, Scope, element, encode_path};
use crate::net::http::client::{Client, Options, Request, Response, StreamedBody};

pub struct Bucket {
    client: Client,
    credentials: Option<Credentials>,
    location: Mutex<Arc<Location>>,
}

struct Location {
    address: Address,
    url: String,
}

/// The body of a request, which is in `stream` if there is one.
pub struct Payload {
    pub bytes: Bytes,
    pub stream: Option<StreamedBody>,
    pub sha256: [u8; 32],
}

impl Payload {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { sha256: Sha256::digest(&bytes).into(), bytes, stream: None }
    }
}

impl Location {
    fn new(address: Address) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self { url: address.url()?, address }))
    }

    /// The bucket's real location, if the response says that this one has the wrong region. Only the region is taken
    /// from the response, so a store cannot direct a request away from the configured endpoint or the vendor's own.
    fn corrected_by(&self, response: &Response) -> Option<Arc<Self>> {
        let in_header = response.head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        let region = in_header.or_else(|| element(response, "Region"))?;
        let is_wrong =
            matches!(response.head.status.as_u16(), 301 | 307 | 400) && region != self.address.signing_region();
        is_wrong.then(|| Self::new(Address { region: Some(region.into()), ..self.address.clone() }).ok())?
    }
}

impl Bucket {
    /// Opens no connection. Without a `source`, requests are anonymous.
    pub fn new(mut address: Address, source: Option<CredentialSource>, options: Options) -> Result<Self, String> {
        address.inherit();
        let location = Location::new(address)?;
        let credentials = source.map(|source| Credentials::new(source, location.address.signing_region(), &options));
        Ok(Self {
            credentials: credentials.transpose()?,
            client: Client::new(options).map_err(|error| error.to_string())?,
            location: location.into(),
        })
    }

    pub fn name(&self) -> String {
        self.location.lock().address.name.clone()
    }

    pub fn region(&self) -> String {
        self.location.lock().address.signing_region().into()
    }

    /// An empty `key` means the bucket itself. Only a request that went to the wrong region is repeated.
    pub async fn send(
        &self,
        method: Method,
        key: &str,
        headers: &HeaderMap,
        body: &Payload,
    ) -> Result<Response, String> {
        let send_to = async |location: &Location| {
            let url = format!("{}/{}", location.url, encode_path(key)).parse().map_err(|_| "the URL is too long")?;
            let mut request = Request::from_parts(method.clone(), url, headers.clone(), body.bytes.clone());
            if let Some(stream) = &body.stream {
                request.0.extensions_mut().insert(stream.clone());
            }
            if let Some(credentials) = &self.credentials {
                let keys = credentials.keys().await?;
                let scope = Scope { service: "s3", region: location.address.signing_region() };
                scope.sign_digest(&mut request, &body.sha256, &keys, Timestamp::now())?;
            }
            self.client.send(request).await.map_err(|error| error.to_string())
        };
        let location = self.location.lock().clone();
        let response = send_to(&location).await?;
        let Some(corrected) = location.corrected_by(&response) else { return Ok(response) };
        let bucket = &corrected.address.name;
        let region = corrected.address.signing_region();
        warn_throttled!(region; "the bucket {bucket} is in the region {region}, which is used from now on");
        *self.location.lock() = corrected.clone();
        send_to(&corrected).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_region_changes_only_amazons_own_host() {
        let corrected = |endpoint: Option<&str>, status: u16, region: &str| {
            let address = Address { name: "b".into(), endpoint: endpoint.map(Into::into), ..Address::default() };
            let head = hyper::Response::builder().status(status).body(()).unwrap().into_parts().0;
            let response = Response { head, body: format!("<Region>{region}</Region>").into(), is_truncated: false };
            Location::new(address).unwrap().corrected_by(&response).map(|location| location.url.clone())
        };
        assert_eq!(corrected(None, 301, "eu-west-1").unwrap(), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!(corrected(Some("store.example"), 400, "eu-west-1").unwrap(), "https://store.example/b");
        for (status, region) in [(200, "eu-west-1"), (400, "us-east-1"), (301, "other.example/"), (301, "")] {
            assert_eq!(corrected(None, status, region), None);
        }
    }
}
