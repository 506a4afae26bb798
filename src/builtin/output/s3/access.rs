//! Which credentials the `s3` output signs with.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Secret;
use crate::net::aws::{CredentialSource, Keys, MetadataService, Role, variable};

#[derive(Default, Deserialize, JsonSchema)]
pub struct Shared {
    /// The file, by default `$AWS_SHARED_CREDENTIALS_FILE` or `~/.aws/credentials`. A reload reads it again.
    pub path: Option<PathBuf>,
    /// The profile in it, by default `$AWS_PROFILE` or `default`.
    pub profile_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AssumeRole {
    /// The role to assume.
    role_arn: Secret<String>,
    /// The name of the session.
    role_session_name: String,
    /// An IAM policy in JSON, which narrows the role's permissions.
    policy: Option<String>,
    /// How long the role's keys last, by default an hour. They are renewed in time.
    duration_seconds: Option<u32>,
    /// The id that the trust policy of a role in another account may ask for.
    external_id: Option<Secret<String>>,
    /// The region of the STS that is asked, by default `s3_region`.
    sts_region: Option<String>,
    /// That STS's URL.
    sts_endpoint_url: Option<String>,
    /// The proxy for STS, by default `$https_proxy`.
    sts_http_proxy: Option<Secret<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct WebIdentity {
    /// The role to assume.
    role_arn: Secret<String>,
    /// The name of the session.
    role_session_name: String,
    /// The file of the token.
    web_identity_token_file: String,
    /// An IAM policy in JSON, which narrows the role's permissions.
    policy: Option<String>,
    /// How long the role's keys last, by default an hour. They are renewed in time.
    duration_seconds: Option<u32>,
    /// The region of the STS that is asked, by default `s3_region`.
    sts_region: Option<String>,
    /// That STS's URL.
    sts_endpoint_url: Option<String>,
    /// The proxy for STS, by default `$https_proxy`.
    sts_http_proxy: Option<Secret<String>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InstanceProfile {
    /// The address of the metadata service, if it is not the usual one.
    ip_address: Option<String>,
    /// The port at that address.
    port: Option<u16>,
    /// The timeout for connecting to it, in seconds. The default is 1 on an instance and 5 in a container.
    http_open_timeout: Option<f64>,
    /// The timeout for its response, with the same default.
    http_read_timeout: Option<f64>,
}

/// Those of the environment, or else of the shared file, or else of the host's role.
pub fn default_credentials() -> Result<CredentialSource, String> {
    Ok(CredentialSource::chain(|| Shared::default().keys().ok()))
}

impl Shared {
    pub fn keys(&self) -> Result<Keys, String> {
        let in_home = || Some(PathBuf::from(variable(&["HOME"])?).join(".aws/credentials"));
        let from_environment = || variable(&["AWS_SHARED_CREDENTIALS_FILE"]).map(PathBuf::from);
        let path = self.path.clone().or_else(from_environment).or_else(in_home).unwrap_or_default();
        let profile = self.profile_name.clone().or_else(|| variable(&["AWS_PROFILE"]));
        let profile = profile.as_deref().unwrap_or("default");
        let file = crate::disk::read_to_string(&path);
        let file = file.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        keys_in(&file, profile).ok_or_else(|| format!("{} has no keys for the profile `{profile}`", path.display()))
    }
}

fn keys_in(file: &str, profile: &str) -> Option<Keys> {
    let is_header = |line: &str| {
        line.strip_prefix('[').and_then(|line| line.split_once(']')).is_some_and(|(name, _)| name.trim() == profile)
    };
    let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim).skip_while(|line| !is_header(line)).skip(1);
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let value = |name: &str| Some(pairs.clone().find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?.1.trim());
    Keys::new(value("aws_access_key_id")?, value("aws_secret_access_key")?, value("aws_session_token"))
}

impl AssumeRole {
    pub fn credentials(self, own: CredentialSource) -> CredentialSource {
        let role = Role {
            arn: self.role_arn.expose().clone(),
            session_name: self.role_session_name,
            policy: self.policy,
            duration_seconds: self.duration_seconds,
            external_id: self.external_id.map(|id| id.expose().clone()),
            sts_region: self.sts_region,
            sts_endpoint: self.sts_endpoint_url,
            sts_proxy: self.sts_http_proxy.map(|url| url.expose().clone()),
        };
        CredentialSource::AssumedRole(role, own.into())
    }
}

impl WebIdentity {
    pub fn credentials(self) -> CredentialSource {
        let role = Role {
            arn: self.role_arn.expose().clone(),
            session_name: self.role_session_name,
            policy: self.policy,
            duration_seconds: self.duration_seconds,
            external_id: None,
            sts_region: self.sts_region,
            sts_endpoint: self.sts_endpoint_url,
            sts_proxy: self.sts_http_proxy.map(|url| url.expose().clone()),
        };
        CredentialSource::WebIdentity(role, self.web_identity_token_file.into())
    }
}

impl InstanceProfile {
    pub fn credentials(self) -> CredentialSource {
        let timeout = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok().filter(|time| !time.is_zero());
        CredentialSource::Metadata(MetadataService {
            container_path: None,
            address: self.ip_address,
            port: self.port,
            connect_timeout: timeout(self.http_open_timeout),
            read_timeout: timeout(self.http_read_timeout),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_found_however_the_file_was_saved() {
        let file = "\u{feff}[a]\r\naws_access_key_id=1\r\n\r\n[ b ]\r\n# why\r\nAWS_ACCESS_KEY_ID\t= 2\r\naws_secret_access_key = s=\r\n";
        assert!(keys_in(file, "a").is_none());
        assert_eq!(keys_in(file, "b"), Some(Keys { id: "2".into(), secret: "s=".into(), token: None, expiry: None }));
    }
}
