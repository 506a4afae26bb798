//! Which credentials the `s3` output signs with.

use std::path::PathBuf;

use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Secret;
use crate::net::bucket::{CredentialSource, variable};

#[derive(Default, Deserialize, JsonSchema)]
pub struct Shared {
    /// The file, by default `$AWS_SHARED_CREDENTIALS_FILE` or `~/.aws/credentials`. A reload reads it again.
    pub path: Option<PathBuf>,
    /// The profile in it, by default `$AWS_PROFILE` or `default`.
    pub profile_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct WebIdentity {
    /// The role to assume.
    role_arn: Secret<String>,
    /// The name of the session.
    role_session_name: String,
    /// The file of the token.
    web_identity_token_file: String,
    /// The region of the STS that is asked.
    sts_region: Option<String>,
    /// That STS's URL.
    sts_endpoint_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct InstanceProfile {
    /// The address of the metadata service, if it is not the usual one.
    ip_address: Option<String>,
    /// The port at that address.
    port: Option<u16>,
}

/// Those of the environment, or else of the shared file, or else of a role.
pub fn default_credentials() -> Result<CredentialSource, String> {
    match variable(&["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]) {
        Some(_) => Ok(CredentialSource::DefaultChain),
        None => Shared::default().credentials(false),
    }
}

impl Shared {
    /// With `is_required`, a missing file or profile is an error.
    pub fn credentials(&self, is_required: bool) -> Result<CredentialSource, String> {
        let in_home = || Some(PathBuf::from(variable(&["HOME"])?).join(".aws/credentials"));
        let from_environment = || variable(&["AWS_SHARED_CREDENTIALS_FILE"]).map(PathBuf::from);
        let path = self.path.clone().or_else(from_environment).or_else(in_home).unwrap_or_default();
        let profile = self.profile_name.clone().or_else(|| variable(&["AWS_PROFILE"]));
        let profile = profile.as_deref().unwrap_or("default");
        match crate::disk::read_to_string(&path).as_deref().map(|text| keys_in(text, profile)) {
            Ok(Some(keys)) => Ok(CredentialSource::Keys(keys)),
            _ if !is_required => Ok(CredentialSource::DefaultChain),
            Ok(None) => Err(format!("{} has no keys for the profile `{profile}`", path.display())),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }
}

fn keys_in(file: &str, profile: &str) -> Option<AwsCredential> {
    let is_header = |line: &str| {
        line.strip_prefix('[').and_then(|line| line.split_once(']')).is_some_and(|(name, _)| name.trim() == profile)
    };
    let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim).skip_while(|line| !is_header(line)).skip(1);
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let value =
        |name: &str| Some(pairs.clone().find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?.1.trim().to_owned());
    let key_id = value("aws_access_key_id")?;
    let secret_key = value("aws_secret_access_key")?;
    Some(AwsCredential { key_id, secret_key, token: value("aws_session_token") })
}

impl WebIdentity {
    pub fn credentials(self) -> CredentialSource {
        let endpoint =
            self.sts_endpoint_url.or(self.sts_region.map(|region| format!("https://sts.{region}.amazonaws.com")));
        let settings = [
            (Key::RoleArn, self.role_arn.expose().clone()),
            (Key::RoleSessionName, self.role_session_name),
            (Key::WebIdentityTokenFile, self.web_identity_token_file),
        ];
        CredentialSource::Role(settings.into_iter().chain(endpoint.map(|url| (Key::StsEndpoint, url))).collect())
    }
}

impl InstanceProfile {
    pub fn credentials(self) -> CredentialSource {
        let endpoint = self.ip_address.map(|address| format!("http://{address}:{}", self.port.unwrap_or(80)));
        let container = variable(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]);
        let settings = [(Key::MetadataEndpoint, endpoint), (Key::ContainerCredentialsRelativeUri, container)];
        CredentialSource::Role(settings.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_is_found_however_the_file_was_saved() {
        let file = "\u{feff}[a]\r\naws_access_key_id=1\r\n\r\n[ b ]\r\n# why\r\nAWS_ACCESS_KEY_ID\t= 2\r\naws_secret_access_key = s=\r\n";
        assert!(keys_in(file, "a").is_none());
        assert_eq!(
            keys_in(file, "b"),
            Some(AwsCredential { key_id: "2".into(), secret_key: "s=".into(), token: None })
        );
    }
}
