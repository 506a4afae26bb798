//! The `none_with_hostname` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::none::WholeLine;
use crate::builtin::defaults;
use crate::config;
use crate::plugin::{Parser, Plugin, Setup, host_name};

/// Stores each line unparsed in one field, and adds the field `hostname`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field for the line.
    #[serde(default = "defaults::message")]
    message_key: String,
    /// The host's name. The default is what `hostname -s` prints.
    hostname: Option<String>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "none_with_hostname";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        if self.message_key == "hostname" {
            return Err(setup.error_at("message_key", "the host's name would overwrite the line"));
        }
        let own = host_name(setup.section())?;
        let hostname = self.hostname.as_deref().or(own.split('.').next()).unwrap_or_default();
        Ok(Box::new(WholeLine::new(&self.message_key, &[("hostname", hostname)])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rig, parse};

    #[test]
    fn adds_the_given_name_or_the_short_one() {
        let record = |body: &str| parse(&format!("@type none_with_hostname\n{body}"), "a").unwrap()[0].1.to_string();
        assert_eq!(record("message_key line\nhostname web7.example"), r#"{"line":"a","hostname":"web7.example"}"#);
        let own = hostname::get().unwrap().into_string().unwrap();
        assert_eq!(record(""), format!(r#"{{"message":"a","hostname":"{}"}}"#, own.split('.').next().unwrap()));
    }

    #[test]
    fn the_line_cannot_share_the_field_of_the_name() {
        let refusal = Rig::new().refusal::<Box<dyn Parser>>("@type none_with_hostname\nmessage_key hostname");
        assert!(refusal.contains("overwrite"), "{refusal}");
    }
}
