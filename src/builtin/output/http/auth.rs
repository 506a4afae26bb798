//! The `<auth>` section of the `http` output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Secret;
use crate::net::http::client;
use crate::plugin::http::Auth;
#[cfg(feature = "s3")]
use crate::{builtin::output::s3::default_credentials, net::sigv4::Signer};

#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// `aws_sigv4` signs each request for an AWS service. It finds its credentials as the `s3` output does by default.
    #[serde(default)]
    method: Method,
    /// For `basic`: the user's name.
    username: Option<String>,
    /// For `basic`: the user's password.
    password: Option<Secret<String>>,
    /// For `aws_sigv4`: the service, such as `osis` or `execute-api`.
    aws_service: Option<String>,
    /// For `aws_sigv4`: its region.
    aws_region: Option<String>,
    /// For `aws_sigv4`: a role to assume with those credentials.
    aws_role_arn: Option<Secret<String>>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    #[default]
    Basic,
    AwsSigv4,
}

impl Params {
    pub fn build(&self) -> Result<Auth, String> {
        if let Method::Basic = self.method {
            let user = self.username.as_deref().unwrap_or_default();
            let password = self.password.as_ref().map_or("", |password| password.expose());
            return Ok(Auth::Header(client::basic_authorization(user.as_bytes(), password.as_bytes())));
        }
        let place = self.aws_service.clone().zip(self.aws_region.clone());
        let (service, region) = place.ok_or("`method aws_sigv4` needs `aws_service` and `aws_region`")?;
        signed(service, region, self.aws_role_arn.as_ref().map(|arn| arn.expose().clone()))
    }
}

#[cfg(feature = "s3")]
fn signed(service: String, region: String, role_arn: Option<String>) -> Result<Auth, String> {
    Signer::new(service, region, default_credentials()?, role_arn).map(|signer| Auth::Signed(signer.into()))
}

#[cfg(not(feature = "s3"))]
fn signed(_: String, _: String, _: Option<String>) -> Result<Auth, String> {
    Err("`method aws_sigv4` needs a build with `--features s3`".into())
}
