//! The parameters of the `s3` output.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName};
use md5::{Digest, Md5};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access::{AssumeRole, InstanceProfile, Shared, WebIdentity, default_credentials};
use super::body::{Checksum, Encoder};
use super::key::{self, KeyFormat};
use super::output::{IndexCache, S3};
use crate::builtin::defaults;
use crate::config::{self, Pairs, Secret, SectionReader};
use crate::net::aws::{CredentialSource, Keys};
use crate::net::bucket::{Address, Addressing, Bucket, Vendor};
use crate::net::http::client;
use crate::net::tls::{ClientOptions, Verify};
use crate::plugin::{Chunking, Compression, Destination, Flat, Plugin, Profile, Setup, Template, host_name};

/// The gem's parameters that have no effect here, and are accepted without a warning.
const IGNORED: [&str; 5] =
    ["check_apikey_on_start", "use_bundled_cert", "signature_version", "warn_for_delay", "aws_iam_retries"];

/// Stores each chunk as an object in Amazon S3 or an S3-compatible store. Takes an `<inject>`, and a `<format>`, by
/// default `out_file`. The default chunk key is `time`, with a `timekey` of a day. `docs/s3.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The bucket.
    s3_bucket: String,
    /// Its region, by default `$AWS_REGION` or `us-east-1`. If the store names another region, that one is used.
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
    /// The access key's id. If it is absent or empty, the sections below or the usual chain of credentials are tried.
    aws_key_id: Option<Secret<String>>,
    /// That key's secret.
    aws_sec_key: Option<Secret<String>>,
    /// The profile of the shared credentials file to use.
    aws_profile: Option<String>,
    /// Assume a role, with the access key above or else with the usual chain of credentials.
    assume_role_credentials: Option<AssumeRole>,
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
    /// Send a `Content-MD5` with each upload. A bucket with Object Lock needs a checksum.
    #[serde(default = "defaults::yes")]
    compute_checksums: bool,
    /// Send this checksum instead, which Amazon stores with the object. Only `SHA256` is supported.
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
            let header = HeaderName::try_from(format!("x-amz-meta-{name}")).ok().filter(|_| !name.is_empty());
            let header = header.ok_or_else(|| format!("{name:?} is not a valid name for metadata"))?;
            match value.contains("%{index}") {
                true => Err("`%{index}` is not supported in metadata".into()),
                false => Ok((header, Template::new(value, &chunking)?)),
            }
        });
        let metadata = metadata.collect::<Result<_, String>>().map_err(|why| section.error_at("s3_metadata", why))?;
        let encoder = Encoder {
            compression: self.store_as.format().0,
            checksum: self.checksum(section)?,
            spooler: setup.environment().spooler(),
        };
        let customer_key_headers = self.customer_key_headers(section)?;
        let output = S3 {
            keys: self.key_format(section, &chunking)?,
            bucket: self.bucket(section).map_err(|why| section.error(why))?,
            may_create_bucket: self.auto_create_bucket && self.check_bucket,
            encoder,
            upload_headers: self.upload_headers(section, customer_key_headers.clone())?,
            customer_key_headers,
            metadata,
            checks_first: self.check_object,
            may_replace: self.overwrite,
            index_cache: Mutex::new(IndexCache::new()),
            lacks_conditions: false.into(),
            unguarded_upload: Default::default(),
        };
        profile.names_by_chunk_id = output.keys.is_unique();
        Ok(Destination::Buffered(profile, Box::new(output)))
    }
}

fn refuse_unsupported(section: SectionReader<'_>) -> Result<(), config::Error> {
    section.refuse(&["aws_credential_process"], "give keys, a role, a web identity or the instance's role")?;
    section.refuse(&["bucket_lifecycle_rule"], "set the rule on the bucket itself")?;
    section.refuse(&["ssl_ca_directory"], "name one file in `ssl_ca_bundle`")?;
    if let Some(instance) = section.child("instance_profile_credentials") {
        instance.ignore(&["retries"]);
    }
    Ok(())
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

    fn checksum(&self, section: SectionReader<'_>) -> Result<Checksum, config::Error> {
        if self.checksum_algorithm.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("sha256")) {
            return Ok(Checksum::Sha256);
        }
        section.refuse(&["checksum_algorithm"], "use `SHA256`")?;
        Ok(if self.compute_checksums { Checksum::Md5 } else { Checksum::None })
    }

    fn customer_key_headers(&self, section: SectionReader<'_>) -> Result<HeaderMap, config::Error> {
        let Some(key) = self.sse_customer_key.as_ref().map(Secret::expose) else { return Ok(HeaderMap::new()) };
        section.ignore(&["sse_customer_algorithm"]);
        section.value::<Secret<String>>("sse_customer_key_md5")?;
        let headers = [
            ("x-amz-server-side-encryption-customer-algorithm", "AES256".into()),
            ("x-amz-server-side-encryption-customer-key", BASE64_STANDARD.encode(key)),
            ("x-amz-server-side-encryption-customer-key-md5", BASE64_STANDARD.encode(Md5::digest(key))),
        ];
        Ok(HeaderMap::from_iter(headers.map(|(name, value)| {
            (HeaderName::from_static(name), value.try_into().expect("base64 is valid in a header"))
        })))
    }

    /// The kind of encryption with the server's keys.
    fn encryption(&self, section: SectionReader<'_>) -> Result<Option<&'static str>, config::Error> {
        let Some(kind) = &self.use_server_side_encryption else {
            let needless = || section.error("`ssekms_key_id` needs `use_server_side_encryption aws:kms`");
            return if self.ssekms_key_id.is_some() { Err(needless().unsafe_in_fluentd()) } else { Ok(None) };
        };
        let known = ["AES256", "aws:kms", "aws:kms:dsse"].into_iter().find(|known| known.eq_ignore_ascii_case(kind));
        let unknown =
            || section.error_at("use_server_side_encryption", "expected `AES256`, `aws:kms` or `aws:kms:dsse`");
        // S3 refuses it beside a key of the customer's.
        Ok(Some(known.ok_or_else(unknown)?).filter(|_| self.sse_customer_key.is_none()))
    }

    fn upload_headers(&self, section: SectionReader<'_>, mut headers: HeaderMap) -> Result<HeaderMap, config::Error> {
        let class = self.reduced_redundancy.then_some("REDUCED_REDUNDANCY").or(self.storage_class.as_deref());
        let tags = form_urlencoded::parse(self.tagging.as_deref().unwrap_or_default().as_bytes());
        let tags = form_urlencoded::Serializer::new(String::new()).extend_pairs(tags).finish();
        let encryption = self.encryption(section)?;
        let kms_key = self.ssekms_key_id.as_ref().filter(|_| encryption.is_some_and(|kind| kind != "AES256"));
        let grant = |key, name| (key, name, section.get(key));
        for (key, name, value) in [
            ("store_as", "content-type", Some(self.store_as.format().2)),
            ("storage_class", "x-amz-storage-class", class.filter(|&class| class != "STANDARD")),
            ("tagging", "x-amz-tagging", Some(&tags)),
            ("use_server_side_encryption", "x-amz-server-side-encryption", encryption),
            ("ssekms_key_id", "x-amz-server-side-encryption-aws-kms-key-id", kms_key.map(|id| &**id.expose())),
            ("acl", "x-amz-acl", self.acl.as_deref()),
            grant("grant_full_control", "x-amz-grant-full-control"),
            grant("grant_read", "x-amz-grant-read"),
            grant("grant_read_acp", "x-amz-grant-read-acp"),
            grant("grant_write_acp", "x-amz-grant-write-acp"),
        ] {
            let Some(value) = value.filter(|value| !value.is_empty()) else { continue };
            let value = value.try_into().ok().filter(|_| value.is_ascii());
            headers.insert(name, value.ok_or_else(|| section.error_at(key, "this is not plain text"))?);
        }
        Ok(headers)
    }

    /// The sources have the order that they have in the gem.
    fn credentials(&mut self, section: SectionReader<'_>) -> Result<CredentialSource, String> {
        let keys = match [&self.aws_key_id, &self.aws_sec_key].map(|key| key.as_ref().map(|key| &**key.expose())) {
            [None | Some(""), None | Some("")] => None,
            [Some(id), Some(secret)] => Keys::new(id, secret, None).or_else(|| {
                section.warn(section.error("`aws_key_id` or `aws_sec_key` is empty, so other credentials are used"));
                None
            }),
            _ => return Err("`aws_key_id` and `aws_sec_key` must be set together".into()),
        };
        let keys = keys.map(CredentialSource::Keys);
        if let Some(role) = self.assume_role_credentials.take() {
            return Ok(role.credentials(keys.map_or_else(default_credentials, Ok)?));
        }
        let profile = self.aws_profile.take().filter(|name| !name.is_empty());
        let by_profile = profile.map(|name| Shared { path: None, profile_name: Some(name) });
        let role = self.web_identity_credentials.take().map(WebIdentity::credentials);
        let role = role.or(self.instance_profile_credentials.take().map(InstanceProfile::credentials));
        match (keys, by_profile, role, self.shared_credentials.take()) {
            (Some(source), ..) | (None, None, Some(source), _) => Ok(source),
            (None, Some(shared), ..) | (None, None, None, Some(shared)) => shared.keys().map(CredentialSource::Keys),
            (None, None, None, None) => default_credentials(),
        }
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

    fn bucket(&mut self, section: SectionReader<'_>) -> Result<Bucket, String> {
        let address = Address {
            vendor: Vendor::Amazon,
            name: self.s3_bucket.clone(),
            endpoint: self.s3_endpoint.clone(),
            region: self.s3_region.clone(),
            addressing: self.force_path_style.then_some(Addressing::Path),
            prefers_subdomain: true,
            is_accelerated: self.enable_transfer_acceleration,
            is_dual_stack: self.enable_dual_stack,
        };
        Bucket::new(address, Some(self.credentials(section)?), self.client_options())
    }
}
