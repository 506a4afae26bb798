//! The parameters of the `s3` output.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, IF_NONE_MATCH};
use object_store::aws::{AmazonS3Builder, AwsCredential, Checksum};
use object_store::{Attribute, PutMultipartOptions};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::{InstanceProfile, Shared, WebIdentity};
use super::key::{self, KeyFormat};
use super::output::{IndexCache, S3};
use super::upload::BucketClients;
use crate::builtin::defaults;
use crate::config::{self, Pairs, Secret, SectionReader};
use crate::net::bucket::{Addressing, Bucket, CredentialSource, Vendor, variable};
use crate::net::http::client;
use crate::net::tls::{ClientOptions, Verify};
use crate::plugin::{Chunking, Compression, Destination, Flat, Plugin, Profile, Setup, Template, host_name};

/// The gem's parameters that have no effect here, and are accepted without a warning.
const IGNORED: [&str; 6] = [
    "check_apikey_on_start",
    "use_bundled_cert",
    "compute_checksums",
    "signature_version",
    "warn_for_delay",
    "aws_iam_retries",
];

/// Stores each chunk as an object in Amazon S3 or an S3-compatible store. Takes an `<inject>`, and a `<format>`, by
/// default `out_file`. The default chunk key is `time`, with a `timekey` of a day. `docs/s3.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The bucket.
    s3_bucket: String,
    /// Its region, by default `$AWS_REGION` or `us-east-1`.
    s3_region: Option<String>,
    /// The URL of a store other than Amazon's.
    s3_endpoint: Option<String>,
    /// Name the bucket in the URL's path, and not in its host.
    #[serde(default)]
    force_path_style: bool,
    /// Use Amazon's endpoints for transfer acceleration.
    #[serde(default)]
    enable_transfer_acceleration: bool,
    /// Use Amazon's endpoints that have IPv6 too.
    #[serde(default)]
    enable_dual_stack: bool,
    /// The access key's id. Without it or one of the sections below, the usual chain of credentials is tried.
    aws_key_id: Option<Secret<String>>,
    /// That key's secret.
    aws_sec_key: Option<Secret<String>>,
    /// The profile of the shared credentials file to use.
    aws_profile: Option<String>,
    /// Read the keys from a file.
    shared_credentials: Option<Shared>,
    /// Assume a role with a token from a file, as on EKS.
    web_identity_credentials: Option<WebIdentity>,
    /// Use the role of the EC2 instance or the ECS task.
    instance_profile_credentials: Option<InstanceProfile>,
    /// The value of `%{path}`.
    #[serde(default)]
    path: String,
    /// An object's key, by default `%{path}%{time_slice}_%{index}.%{file_extension}`. It may also hold `%{hex_random}`,
    /// `%{uuid_flush}`, `%{hms_slice}`, `%{hostname}`, `${chunk_id}` and placeholders for the chunk keys.
    s3_object_key_format: Option<String>,
    /// How `%{time_slice}` is written. The default follows from the `timekey`.
    time_slice_format: Option<String>,
    /// How `%{index}` is written, by default `%d`.
    index_format: Option<String>,
    /// The digits of `%{hex_random}`, by default 4.
    hex_random_length: Option<usize>,
    /// How an object is compressed, which also gives its extension and content type.
    #[serde(default)]
    store_as: StoreAs,
    /// Replace an existing object if the key has no placeholder that could make it unique.
    #[serde(default)]
    overwrite: bool,
    /// Check whether a key exists before the upload. Otherwise only the server's `If-None-Match` guards it.
    #[serde(default = "defaults::yes")]
    check_object: bool,
    /// Create the bucket if an upload finds that there is none.
    #[serde(default = "defaults::yes")]
    auto_create_bucket: bool,
    /// With `false`, the bucket is never created.
    #[serde(default = "defaults::yes")]
    check_bucket: bool,
    /// The storage class, such as `STANDARD_IA`.
    storage_class: Option<String>,
    /// The old spelling of `storage_class REDUCED_REDUNDANCY`.
    #[serde(default)]
    reduced_redundancy: bool,
    /// A canned ACL, such as `bucket-owner-full-control`. `grant_read` and the gem's other three grants are taken too.
    acl: Option<String>,
    /// Tags, as in `team=a&kind=log`.
    tagging: Option<String>,
    /// Metadata, with placeholders for the chunk keys in its values.
    #[serde(default)]
    s3_metadata: Pairs<String>,
    /// Only `SHA256` is supported.
    checksum_algorithm: Option<String>,
    /// `AES256`, `aws:kms` or `aws:kms:dsse`.
    use_server_side_encryption: Option<String>,
    /// The key for `aws:kms`.
    ssekms_key_id: Option<Secret<String>>,
    /// A key of your own, of 32 bytes, with which the server encrypts.
    sse_customer_key: Option<Secret<String>>,
    /// Whether the server's certificate and name are checked.
    #[serde(default = "defaults::yes")]
    ssl_verify_peer: bool,
    /// Certificates that are trusted besides the system's.
    ssl_ca_bundle: Option<PathBuf>,
    /// `http://[USER:PASSWORD@]HOST:PORT`. By default `$http_proxy`, `$https_proxy` and `$no_proxy` decide.
    /// Credentials are not fetched through this proxy.
    proxy_uri: Option<Secret<String>>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum StoreAs {
    #[default]
    #[serde(alias = "gzip_command")]
    Gzip,
    Zstd,
    #[serde(alias = "txt")]
    Text,
    Json,
}

impl StoreAs {
    /// The compression, the file extension and the content type.
    fn format(self) -> (Compression, &'static str, &'static str) {
        match self {
            Self::Gzip => (Compression::Gzip, "gz", "application/x-gzip"),
            Self::Zstd => (Compression::Zstd, "zst", "application/x-zst"),
            Self::Text => (Compression::Text, "txt", "text/plain"),
            Self::Json => (Compression::Text, "json", "application/json"),
        }
    }
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "s3";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format, Flat::Buffer("time")];

    fn build(mut self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        let section = setup.section();
        section.ignore(&IGNORED);
        refuse_unsupported(section)?;
        let mut profile = Profile {
            chunk_keys: &["time"],
            timekey: Some(Duration::from_secs(86_400)),
            formatter: Some(setup.formatter(Some("out_file"))?),
            ..Profile::default()
        };
        let chunking = setup.chunking(&profile)?;
        let metadata = self.s3_metadata.iter().map(|(name, value)| {
            HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a valid name for metadata"))?;
            match value.contains("%{index}") {
                true => Err("`%{index}` is not supported in metadata".into()),
                false => Ok((name.clone(), Template::new(value, &chunking)?)),
            }
        });
        let metadata = metadata.collect::<Result<_, String>>().map_err(|why| section.error_at("s3_metadata", why))?;
        let region = self.s3_region.take().filter(|region| !region.is_empty());
        let region = region.or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])).unwrap_or("us-east-1".into());
        let output = S3 {
            keys: self.key_format(section, &chunking)?,
            clients: self.clients(section, &region)?,
            create_bucket_body: (self.auto_create_bucket && self.check_bucket).then(|| create_bucket_body(&region)),
            compression: self.store_as.format().0,
            options: self.options(section)?,
            metadata,
            checks_first: self.check_object,
            may_replace: self.overwrite,
            index_cache: Mutex::new(IndexCache::new()),
            bucket: self.s3_bucket,
        };
        profile.names_by_chunk_id = output.keys.is_unique();
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

fn refuse_unsupported(section: SectionReader<'_>) -> Result<(), config::Error> {
    let supported = "give keys, a web identity or the instance's role";
    section.refuse(&["aws_credential_process", "assume_role_credentials"], supported)?;
    section.refuse(&["bucket_lifecycle_rule"], "set the rule on the bucket itself")?;
    section.refuse(&["ssl_ca_directory"], "name one file in `ssl_ca_bundle`")?;
    if let Some(identity) = section.child("web_identity_credentials") {
        identity.refuse(
            &["policy", "sts_http_proxy"],
            "the role is assumed without a policy, and `$https_proxy` names the proxy for STS",
        )?;
        identity.ignore(&["duration_seconds"]);
    }
    if let Some(instance) = section.child("instance_profile_credentials") {
        instance.ignore(&["retries", "http_open_timeout", "http_read_timeout"]);
    }
    Ok(())
}

fn create_bucket_body(region: &str) -> String {
    match region {
        "us-east-1" => String::new(),
        _ => format!(
            "<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>"
        ),
    }
}

impl Params {
    fn key_format(&self, section: SectionReader<'_>, chunking: &Chunking) -> Result<KeyFormat, config::Error> {
        let usual = match self.check_object {
            true => "%{path}%{time_slice}_%{index}.%{file_extension}",
            false => "%{path}/%{time_slice}_%{hms_slice}.%{file_extension}",
        };
        let source = self.s3_object_key_format.as_deref().unwrap_or(usual).replace("%{path}", &self.path);
        let source =
            source.replace("%{file_extension}", self.store_as.format().1).replace("%{hostname}", &host_name(section)?);
        let options = key::Options {
            time_slice_format: self.time_slice_format.as_deref(),
            index_format: self.index_format.as_deref().unwrap_or("%d"),
            hex_random_length: self.hex_random_length.unwrap_or(4),
        };
        let place = if section.has("s3_object_key_format") { "s3_object_key_format" } else { "path" };
        KeyFormat::new(&source, &options, chunking).map_err(|why| {
            section.error_at(place, why).with_help(format!("`s3_object_key_format` and `path` expand to `{source}`"))
        })
    }

    fn options(&self, section: SectionReader<'_>) -> Result<PutMultipartOptions, config::Error> {
        let mut options = PutMultipartOptions::default();
        options.attributes.insert(Attribute::ContentType, self.store_as.format().2.into());
        let class = self.reduced_redundancy.then(|| "REDUCED_REDUNDANCY".into()).or(self.storage_class.clone());
        if let Some(class) = class.filter(|class| class != "STANDARD") {
            if !class.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(section.error_at("storage_class", "this is not a valid storage class"));
            }
            options.attributes.insert(Attribute::StorageClass, class.into());
        }
        for (name, value) in form_urlencoded::parse(self.tagging.as_deref().unwrap_or_default().as_bytes()) {
            options.tags.push(&name, &value);
        }
        Ok(options)
    }

    fn credentials(&mut self) -> Result<CredentialSource, String> {
        match (&self.aws_key_id, &self.aws_sec_key) {
            (Some(id), Some(secret)) => {
                return Ok(CredentialSource::Keys(AwsCredential {
                    key_id: id.expose().clone(),
                    secret_key: secret.expose().clone(),
                    token: None,
                }));
            }
            (None, None) => {}
            _ => return Err("`aws_key_id` and `aws_sec_key` must be set together".into()),
        }
        let by_profile = self.aws_profile.take().map(|name| Shared { path: None, profile_name: Some(name) });
        let role = self.web_identity_credentials.take().map(WebIdentity::credentials);
        let role = role.or(self.instance_profile_credentials.take().map(InstanceProfile::credentials));
        match (by_profile, role, self.shared_credentials.take()) {
            (Some(shared), ..) | (None, None, Some(shared)) => shared.credentials(true),
            (None, Some(role), _) => Ok(role),
            _ => super::access::default_credentials(),
        }
    }

    fn endpoint(&self, region: &str) -> Option<String> {
        self.s3_endpoint.clone().or(match (self.enable_transfer_acceleration, self.enable_dual_stack) {
            (false, false) => None,
            (false, true) => Some(format!("s3.dualstack.{region}.amazonaws.com")),
            (true, false) => Some("s3-accelerate.amazonaws.com".into()),
            (true, true) => Some("s3-accelerate.dualstack.amazonaws.com".into()),
        })
    }

    fn client_options(&self) -> client::Options {
        let verify = if self.ssl_verify_peer { Verify::ChainAndName } else { Verify::Nothing };
        let ca_paths = Vec::from_iter(self.ssl_ca_bundle.clone());
        client::Options {
            connect_timeout: Duration::from_secs(15),
            proxy: self.proxy_uri.as_ref().map(|url| url.expose().clone()),
            tls: ClientOptions { ca_paths, verify, ..ClientOptions::default() },
            ..client::Options::default()
        }
    }

    fn with_encryption_and_checksum(
        &self,
        mut builder: AmazonS3Builder,
        section: SectionReader<'_>,
    ) -> Result<AmazonS3Builder, config::Error> {
        match self.checksum_algorithm.as_deref() {
            Some(name) if name.eq_ignore_ascii_case("sha256") => {
                builder = builder.with_checksum_algorithm(Checksum::SHA256)
            }
            _ => section.refuse(&["checksum_algorithm"], "use `SHA256`")?,
        }
        let key = |name: &str| name.parse().expect("it is one of `object_store`'s keys");
        if let Some(kind) = &self.use_server_side_encryption {
            let known =
                ["AES256", "aws:kms", "aws:kms:dsse"].into_iter().find(|known| known.eq_ignore_ascii_case(kind));
            let unknown =
                || section.error_at("use_server_side_encryption", "expected `AES256`, `aws:kms` or `aws:kms:dsse`");
            builder = builder.with_config(key("aws_server_side_encryption"), known.ok_or_else(unknown)?);
            if let Some(id) = &self.ssekms_key_id {
                builder = builder.with_config(key("aws_sse_kms_key_id"), id.expose());
            }
        } else if self.ssekms_key_id.is_some() {
            return Err(section
                .error("`ssekms_key_id` needs `use_server_side_encryption aws:kms`")
                .unsafe_in_fluentd());
        }
        if let Some(own) = &self.sse_customer_key {
            section.ignore(&["sse_customer_algorithm"]);
            section.value::<Secret<String>>("sse_customer_key_md5")?;
            builder = builder.with_ssec_encryption(BASE64_STANDARD.encode(own.expose()));
        }
        Ok(builder)
    }

    fn clients(&mut self, section: SectionReader<'_>, region: &str) -> Result<BucketClients, config::Error> {
        let refusal = |why: String| section.error(why);
        let bucket = Bucket {
            vendor: Vendor::Amazon,
            name: self.s3_bucket.clone(),
            endpoint: self.endpoint(region),
            region: Some(region.into()),
            addressing: self.force_path_style.then_some(Addressing::Path),
            prefers_subdomain: true,
            credentials: self.credentials().map_err(refusal)?,
        };
        let builder = bucket.builder(self.client_options()).map_err(refusal)?;
        let builder = self.with_encryption_and_checksum(builder, section)?;
        let store = |headers: HeaderMap| {
            let options = object_store::ClientOptions::new().with_default_headers(headers);
            builder.clone().with_client_options(options).build().map_err(|error| refusal(error.to_string()))
        };
        let mut grants = HeaderMap::new();
        let others = ["grant_full_control", "grant_read", "grant_read_acp", "grant_write_acp"]
            .map(|key| (key, section.get(key)));
        for (key, value) in others.into_iter().chain([("acl", self.acl.as_deref())]) {
            let Some(value) = value else { continue };
            let name = HeaderName::try_from(format!("x-amz-{}", key.replace('_', "-"))).expect("it is made of letters");
            let value = value.try_into().ok().filter(|_| value.is_ascii());
            grants.insert(name, value.ok_or_else(|| section.error_at(key, "this is not plain text"))?);
        }
        let exclusive = HeaderMap::from_iter([(IF_NONE_MATCH, hyper::header::HeaderValue::from_static("*"))]);
        Ok(BucketClients {
            plain: store(HeaderMap::new())?,
            granting: store(grants)?,
            exclusive: store(exclusive)?,
            lacks_conditions: false.into(),
        })
    }
}
