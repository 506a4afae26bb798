//! The URL of a bucket, the region that its signatures name, and the keys that can be appended to that URL.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::excerpt;
use crate::net::aws::{domain, variable};
use crate::net::http::client::Origin;
use crate::net::network::without_brackets;

const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Vendor {
    #[default]
    Amazon,
    Alibaba,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Addressing {
    /// `ENDPOINT/BUCKET/KEY`
    Path,
    /// `BUCKET.ENDPOINT/KEY`
    Subdomain,
    /// `ENDPOINT/KEY`
    CustomDomain,
}

#[derive(Clone, Default)]
pub struct Address {
    pub vendor: Vendor,
    pub name: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub addressing: Option<Addressing>,
    /// Without an `addressing`, the bucket is named in the host even for a custom endpoint, as Amazon's SDKs do.
    pub prefers_subdomain: bool,
    pub is_accelerated: bool,
    pub is_dual_stack: bool,
}

impl Address {
    /// Fills in the endpoint and the region from the vendor's usual environment variables.
    pub(super) fn inherit(&mut self) {
        let (endpoints, regions): (&[&str], &[&str]) = match self.vendor {
            Vendor::Amazon => {
                (&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], &["AWS_REGION", "AWS_DEFAULT_REGION"])
            }
            Vendor::Alibaba => (&["OSS_ENDPOINT"], &["OSS_REGION"]),
        };
        let given = |text: &mut Option<String>| text.take().filter(|text| !text.is_empty());
        let inherited = variable(endpoints).filter(|_| !self.is_accelerated && !self.is_dual_stack);
        self.endpoint = given(&mut self.endpoint).or(inherited);
        self.region = given(&mut self.region).or_else(|| self.region_of_oss_endpoint()).or_else(|| variable(regions));
    }

    /// `oss-cn-beijing` in `s3.oss-cn-beijing.aliyuncs.com`.
    fn region_of_oss_endpoint(&self) -> Option<String> {
        let endpoint = self.endpoint.as_ref()?.to_ascii_lowercase();
        let label = endpoint.split_once(".aliyuncs.com")?.0.rsplit(['.', '/']).next()?;
        (label.starts_with("oss-") && !label.starts_with("oss-accelerate")).then(|| label.into())
    }

    /// OSS wants the id of a region, without the additions that its endpoints have.
    pub(super) fn signing_region(&self) -> &str {
        let region = self.region.as_deref().unwrap_or(DEFAULT_REGION);
        match region.strip_prefix("oss-").or((self.vendor == Vendor::Alibaba).then_some(region)) {
            Some(region) => region.trim_end_matches("-internal"),
            None => region,
        }
    }

    fn endpoint(&self) -> Result<String, String> {
        let region = self.region.as_deref();
        match (&self.endpoint, self.vendor) {
            (Some(endpoint), _) => Ok(endpoint.trim_end_matches('/').to_owned()),
            (None, Vendor::Amazon) => {
                let region = region.unwrap_or(DEFAULT_REGION);
                let stack = if self.is_dual_stack { ".dualstack" } else { "" };
                Ok(match self.is_accelerated {
                    true => format!("s3-accelerate{stack}.amazonaws.com"),
                    false => format!("s3{stack}.{region}.{}", domain(region)),
                })
            }
            (None, Vendor::Alibaba) => {
                let region = region.ok_or("OSS needs a `region` or an `endpoint`")?;
                Ok(format!("s3.oss-{}.aliyuncs.com", region.trim_start_matches("oss-")))
            }
        }
    }

    /// The URL to which object keys are appended.
    pub(super) fn url(&self) -> Result<String, String> {
        let is_plain = |text: &str| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        if !is_plain(&self.name) || !self.region.as_deref().is_none_or(is_plain) {
            return Err("bucket and region names may contain only letters, digits, `-`, `.` and `_`".into());
        }
        let endpoint = self.endpoint()?;
        let (scheme, address) = endpoint.split_once("://").unwrap_or(("https", &endpoint));
        let checked = |url: String| {
            let uri = url::Url::parse(&url).ok().filter(|_| !url.contains(['@', '?', '#']));
            let uri = uri
                .and_then(|uri| uri.as_str().parse().ok())
                .ok_or("the endpoint is not a URL such as https://HOST")?;
            Origin::of(&uri).map(|origin| (origin, uri.to_string().trim_end_matches('/').to_owned()))
        };
        let (origin, _) = checked(format!("{scheme}://{address}"))?;
        let is_oss = self.vendor == Vendor::Alibaba || origin.host.ends_with(".aliyuncs.com");
        let is_address = without_brackets(&origin.host).parse::<IpAddr>().is_ok() || origin.host == "localhost";
        let default_addressing = if is_address || !is_host_label(&self.name) {
            Addressing::Path
        } else if is_oss && origin.host.starts_with(&format!("{}.", self.name)) {
            Addressing::CustomDomain
        } else if is_oss || self.prefers_subdomain || self.endpoint.is_none() {
            // OSS refuses a bucket in the path.
            Addressing::Subdomain
        } else {
            Addressing::Path
        };
        let url = match self.addressing.unwrap_or(default_addressing) {
            Addressing::Path => format!("{scheme}://{address}/{}", self.name),
            Addressing::Subdomain => format!("{scheme}://{}.{address}", self.name),
            Addressing::CustomDomain => format!("{scheme}://{address}"),
        };
        Ok(checked(url)?.1)
    }
}

/// A host name would lose the difference between upper and lower case, and a wildcard certificate covers no dot.
fn is_host_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    name.len() <= 63 && name.bytes().all(is_allowed) && !name.starts_with('-') && !name.ends_with('-')
}

/// A proxy or a store may resolve `..`, and so reach another bucket, or take a key of slashes for the bucket itself.
pub fn check_key(key: &[u8]) -> Result<&str, String> {
    let is_valid = |key: &&str| {
        key.len() <= 1024
            && key.contains(|letter| letter != '/')
            && !key.split('/').any(|part| [".", ".."].contains(&part))
    };
    str::from_utf8(key)
        .ok()
        .filter(is_valid)
        .filter(|key| !key.contains(|letter: char| letter.is_ascii_control()))
        .ok_or_else(|| {
            let rule = "up to 1,024 bytes of text, with more than slashes and with no part that is `.` or `..`";
            format!("the key {:?} is not supported: a key is {rule}", excerpt(key))
        })
}

#[cfg(test)]
mod tests {
    use super::Vendor::{Alibaba, Amazon};
    use super::*;

    fn address(vendor: Vendor, name: &str, endpoint: &str, region: &str) -> Address {
        let [endpoint, region] = [endpoint, region].map(|text| (!text.is_empty()).then(|| text.to_owned()));
        Address { vendor, name: name.into(), endpoint, region, ..Address::default() }
    }

    #[test]
    fn each_vendor_is_addressed_by_its_rules() {
        for (vendor, name, endpoint, region, expected) in [
            (Amazon, "b", "", "", "https://b.s3.us-east-1.amazonaws.com"),
            (Amazon, "b", "", "cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn"),
            (Amazon, "a.b", "", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/a.b"),
            (Amazon, "b", "HTTP://store.example:9000/", "", "http://store.example:9000/b"),
            (Amazon, "b", "oss-cn-beijing.aliyuncs.com", "", "https://b.oss-cn-beijing.aliyuncs.com"),
            (Alibaba, "b", "", "cn-hangzhou", "https://b.s3.oss-cn-hangzhou.aliyuncs.com"),
            (Alibaba, "b", "", "oss-cn-hangzhou", "https://b.s3.oss-cn-hangzhou.aliyuncs.com"),
            (Alibaba, "b", "oss-accelerate.aliyuncs.com", "", "https://b.oss-accelerate.aliyuncs.com"),
            (Alibaba, "b", "b.oss-accelerate.aliyuncs.com", "", "https://b.oss-accelerate.aliyuncs.com"),
            (Alibaba, "b", "http://[::1]:81", "", "http://[::1]:81/b"),
        ] {
            assert_eq!(address(vendor, name, endpoint, region).url().unwrap(), expected);
        }
        let own = Address { addressing: Some(Addressing::CustomDomain), ..address(Alibaba, "b", "own.example", "") };
        assert_eq!(own.url().unwrap(), "https://own.example");
        let dual = Address { is_dual_stack: true, ..address(Amazon, "b", "", "eu-west-1") };
        assert_eq!(dual.url().unwrap(), "https://b.s3.dualstack.eu-west-1.amazonaws.com");
        let accelerated = Address { is_accelerated: true, ..dual };
        assert_eq!(accelerated.url().unwrap(), "https://b.s3-accelerate.dualstack.amazonaws.com");
    }

    #[test]
    fn a_name_that_is_no_host_name_goes_in_the_path() {
        for name in ["Logs", "my_logs", "my.logs", "-logs", "logs-", &"x".repeat(64)] {
            let address = Address { prefers_subdomain: true, ..address(Amazon, name, "store.example", "") };
            assert_eq!(address.url().unwrap(), format!("https://store.example/{name}"));
        }
    }

    #[test]
    fn a_signature_for_oss_names_the_id_of_the_region() {
        for (vendor, endpoint, region, expected) in [
            (Alibaba, "", "oss-cn-beijing", "cn-beijing"),
            (Alibaba, "", "cn-beijing-internal", "cn-beijing"),
            (Alibaba, "oss-cn-beijing.aliyuncs.com", "", "cn-beijing"),
            (Alibaba, "https://oss-b.oss-eu-central-1-internal.aliyuncs.com/", "", "eu-central-1"),
            (Alibaba, "oss-accelerate.aliyuncs.com", "cn-beijing", "cn-beijing"),
            (Amazon, "https://s3.oss-cn-beijing.aliyuncs.com", "", "cn-beijing"),
            (Amazon, "https://s3.oss-cn-beijing.aliyuncs.com", "oss-cn-beijing", "cn-beijing"),
            (Amazon, "store.example", "site-internal", "site-internal"),
        ] {
            let mut address = address(vendor, "b", endpoint, region);
            address.inherit();
            assert_eq!(address.signing_region(), expected, "{endpoint} {region}");
        }
    }

    #[test]
    fn nothing_but_the_endpoint_chooses_the_host() {
        for (name, endpoint, region, cause) in [
            ("b@evil", "", "r", "letters"),
            ("b", "", "r/x", "letters"),
            ("b", "https://u:p@h", "", "not a URL"),
            ("b", "ftp://h", "", "http://"),
            ("b", "", "", "`region`"),
        ] {
            let refusal = address(Alibaba, name, endpoint, region).url().unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
