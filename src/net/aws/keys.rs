//! Access keys, and their variables in the environment.

use std::path::Path;

use jiff::Timestamp;

use crate::net::token_file;

#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
    pub expiry: Option<Timestamp>,
}

impl Keys {
    /// Returns `None` if the id or the secret is empty. Amazon's SDKs then try their next source.
    pub fn new(id: &str, secret: &str, token: Option<&str>) -> Option<Self> {
        let token = token.filter(|token| !token.is_empty()).map(str::to_owned);
        (!id.is_empty() && !secret.is_empty()).then(|| Self {
            id: id.into(),
            secret: secret.into(),
            token,
            expiry: None,
        })
    }

    /// Reads the answer of a service that gives out temporary keys. Only the token's name varies between services.
    pub(super) fn temporary<'a>(field: impl Fn(&str) -> Option<&'a str>, token: &str) -> Option<Self> {
        let expiry = field("Expiration").and_then(|time| time.parse().ok());
        Some(Self { expiry, ..Self::new(field("AccessKeyId")?, field("SecretAccessKey")?, field(token))? })
    }

    pub fn from_variables(id: &[&str], secret: &[&str], token: &[&str]) -> Option<Self> {
        Self::new(&variable(id)?, &variable(secret)?, variable(token).as_deref())
    }

    pub(super) fn from_environment() -> Option<Self> {
        Self::from_variables(
            &["AWS_ACCESS_KEY_ID", "AMAZON_ACCESS_KEY_ID", "AWS_ACCESS_KEY"],
            &["AWS_SECRET_ACCESS_KEY", "AMAZON_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"],
            &["AWS_SESSION_TOKEN", "AMAZON_SESSION_TOKEN"],
        )
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match self.token.iter().chain([&self.id]).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            true => Ok(()),
            false => Err("the access key ID or the session token contains a space or a control character".into()),
        }
    }
}

/// The first of these environment variables that is not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

pub(super) async fn read_token(path: &Path) -> Result<String, String> {
    token_file::read(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))
}
