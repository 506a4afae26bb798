//! The `<endpoint>` section, for Amazon OpenSearch Service and OpenSearch Serverless.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Seconds, Secret};
use crate::plugin::http::Auth;

#[derive(Deserialize, JsonSchema)]
#[cfg_attr(not(feature = "s3"), expect(dead_code))]
pub struct Params {
    /// The URL of the domain or the collection, to use instead of `host`.
    pub url: String,
    /// Its region.
    region: String,
    /// `aoss` is OpenSearch Serverless.
    #[serde(default)]
    aws_service_name: Service,
    /// The access key. Without it and a role, credentials are found as the `s3` output does by default.
    access_key_id: Option<Secret<String>>,
    /// Its secret.
    secret_access_key: Option<Secret<String>>,
    /// Without keys: a role to assume.
    assume_role_arn: Option<Secret<String>>,
    /// The name of that role's session, by default `fluentd`.
    assume_role_session_name: Option<String>,
    /// The file of a token with which that role is assumed.
    assume_role_web_identity_token_file: Option<PathBuf>,
    /// The region of the STS that is asked for that role, by default `region`.
    sts_credentials_region: Option<String>,
    /// Without keys and a role: the path at which ECS gives out the task's credentials.
    ecs_container_credentials_relative_uri: Option<String>,
    /// Has no effect: credentials are renewed before they expire.
    #[serde(rename = "refresh_credentials_interval")]
    _refresh_credentials_interval: Option<Seconds>,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Service {
    #[default]
    Es,
    Aoss,
}

/// Treats an empty value as unset, since unused values that come from environment variables are empty.
pub fn non_empty(text: &Option<Secret<String>>) -> Option<&str> {
    Some(text.as_ref()?.expose().as_str()).filter(|text| !text.is_empty())
}

impl Params {
    #[cfg(feature = "s3")]
    pub fn auth(&self) -> Result<Auth, String> {
        use crate::builtin::output::s3::default_credentials;
        use crate::net::aws::{CredentialSource, Keys, MetadataService, Role};
        use crate::net::sigv4::Signer;

        let named = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let keys = || Keys::new(non_empty(&self.access_key_id)?, non_empty(&self.secret_access_key)?, None);
        let role = non_empty(&self.assume_role_arn).map(|arn| Role {
            arn: arn.into(),
            session_name: named(&self.assume_role_session_name).unwrap_or("fluentd".into()),
            sts_region: named(&self.sts_credentials_region),
            ..Role::default()
        });
        let token_file = self.assume_role_web_identity_token_file.clone().filter(|path| path != "");
        let source = match (keys(), role, token_file) {
            (Some(keys), ..) => CredentialSource::Keys(keys),
            (None, Some(role), Some(token_file)) => CredentialSource::WebIdentity(role, token_file),
            (None, Some(role), None) => CredentialSource::AssumedRole(role, default_credentials()?.into()),
            (None, None, _) => match named(&self.ecs_container_credentials_relative_uri) {
                None => default_credentials()?,
                container_path => CredentialSource::Metadata(MetadataService { container_path, ..Default::default() }),
            },
        };
        let service = if self.aws_service_name == Service::Aoss { "aoss" } else { "es" };
        Signer::new(service.into(), self.region.clone(), source, None).map(|signer| Auth::Signed(signer.into()))
    }

    #[cfg(not(feature = "s3"))]
    pub fn auth(&self) -> Result<Auth, String> {
        Err("<endpoint> needs a build with `--features s3`".into())
    }
}
