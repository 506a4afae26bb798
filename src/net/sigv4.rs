//! Signs HTTP requests for one AWS service in one region.

use super::aws::{CredentialSource, Credentials, Role, Scope};
use super::http::client::{Options, Request};

pub struct Signer {
    service: String,
    region: String,
    credentials: Credentials,
}

impl Signer {
    /// Opens no connection. `role_arn` is a role to assume with the keys of `source`.
    pub fn new(
        service: String,
        region: String,
        mut source: CredentialSource,
        role_arn: Option<String>,
    ) -> Result<Self, String> {
        if ![&service, &region].iter().all(|name| name.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err("the name of the service or the region contains a space or a control character".into());
        }
        if let Some(arn) = role_arn {
            // A role's policy may ask for the name that Fluentd gives its session.
            let role = Role { arn, session_name: "fluentd".into(), ..Role::default() };
            source = CredentialSource::AssumedRole(role, source.into());
        }
        let credentials = Credentials::new(source, &region, &Options::default())?;
        Ok(Self { service, region, credentials })
    }

    /// Adds the signature's headers, among them `x-amz-content-sha256`.
    pub async fn sign(&self, request: &mut Request) -> Result<(), String> {
        Scope { service: &self.service, region: &self.region }.sign(request, &self.credentials.keys().await?)
    }
}
