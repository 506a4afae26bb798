//! The sources of keys, and the cache that renews temporary keys before they expire.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::keys::{Keys, read_token, variable};
use super::metadata::{MetadataClient, MetadataService};
use super::sts::{Role, Sts};
use crate::metrics::warn_throttled;
use crate::net::http::client::{Options, ProxyVariables};

const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// Assumed for temporary keys that come without an expiry. STS gives none for a shorter time.
const SHORTEST_LIFETIME: SignedDuration = SignedDuration::from_mins(15);

pub enum CredentialSource {
    Keys(Keys),
    /// A role that is assumed with the keys of another source.
    AssumedRole(Role, Box<CredentialSource>),
    /// A role that is assumed with the token in this file.
    WebIdentity(Role, PathBuf),
    /// The role of the container or the instance.
    Metadata(MetadataService),
}

impl CredentialSource {
    /// The keys or the web identity that the environment names, or else `next`, or else the host's role.
    pub fn chain(next: impl FnOnce() -> Option<Keys>) -> Self {
        let web_identity = || {
            // A role's trust policy may ask for the name of the session, so the default must not change.
            let session_name = variable(&["AWS_ROLE_SESSION_NAME"]).unwrap_or("WebIdentitySession".into());
            let role = Role { arn: variable(&["AWS_ROLE_ARN"])?, session_name, ..Role::default() };
            Some(Self::WebIdentity(role, variable(&["AWS_WEB_IDENTITY_TOKEN_FILE"])?.into()))
        };
        let found = Keys::from_environment().map(Self::Keys).or_else(web_identity).or_else(|| next().map(Self::Keys));
        found.unwrap_or(Self::Metadata(MetadataService::default()))
    }
}

pub struct Credentials {
    provider: Provider,
    /// The keys, and the time from which they are renewed.
    cached: Mutex<Option<(Keys, Timestamp)>>,
}

enum Provider {
    Keys(Keys),
    AssumedRole(Sts, Box<Credentials>),
    WebIdentity(Sts, PathBuf),
    Metadata(MetadataClient),
}

impl Credentials {
    /// Opens no connection. STS is asked in `region`, with the certificates and timeouts of `options`.
    pub fn new(source: CredentialSource, region: &str, options: &Options) -> Result<Self, String> {
        // A proxy must not see keys in plain HTTP, but STS may be reachable only through `https_proxy`.
        let options = &Options { proxy_variables: ProxyVariables::HttpsOnly, ..options.clone() };
        let provider = match source {
            CredentialSource::Keys(keys) => keys.check().map(|()| Provider::Keys(keys))?,
            CredentialSource::AssumedRole(role, own) => {
                let sts = Sts::new(role, region, &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"], options)?;
                Provider::AssumedRole(sts, Self::new(*own, region, options)?.into())
            }
            // Whoever sees the token can use it, and `AWS_ENDPOINT_URL` often names another vendor's store.
            CredentialSource::WebIdentity(role, path) => {
                Provider::WebIdentity(Sts::new(role, region, &["AWS_ENDPOINT_URL_STS"], options)?, path)
            }
            CredentialSource::Metadata(service) => Provider::Metadata(MetadataClient::new(service)?),
        };
        Ok(Self { provider, cached: Mutex::default() })
    }

    pub async fn keys(&self) -> Result<Keys, String> {
        self.keys_at(Timestamp::now()).await.map_err(|why| format!("no AWS credentials: {why}"))
    }

    pub(super) async fn keys_at(&self, now: Timestamp) -> Result<Keys, String> {
        let mut cached = self.cached.lock().await;
        let mut keys = match &*cached {
            Some((keys, renewal)) if now < *renewal => return Ok(keys.clone()),
            Some((keys, _)) if keys.expiry > Some(now) => self.fetch(now).await.unwrap_or_else(|why| {
                warn_throttled!("renewal"; "cannot renew the AWS credentials, which will soon expire: {why}");
                keys.clone()
            }),
            _ => self.fetch(now).await?,
        };
        let left = keys.expiry.get_or_insert(now + SHORTEST_LIFETIME).duration_since(now).max(SignedDuration::ZERO);
        // Within the margin, each attempt waits for half of the time that is left.
        *cached = Some((keys.clone(), now + (left - RENEWAL_MARGIN).max(left / 2)));
        Ok(keys)
    }

    async fn fetch(&self, now: Timestamp) -> Result<Keys, String> {
        match &self.provider {
            Provider::Keys(keys) => Ok(keys.clone()),
            Provider::AssumedRole(sts, own) => sts.assume(&Box::pin(own.keys_at(now)).await?).await,
            Provider::WebIdentity(sts, path) => sts.assume_with_web_identity(&read_token(path).await?).await,
            Provider::Metadata(service) => service.fetch().await,
        }
    }
}
