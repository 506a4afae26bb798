//! Asks the Security Token Service (STS) for the keys of a role.

use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Uri};

use super::keys::{Keys, variable};
use super::signature::Scope;
use crate::metrics::excerpt;
use crate::net::http::client::{Client, Options, Origin, Request, Response};

#[derive(Default)]
pub struct Role {
    pub arn: String,
    pub session_name: String,
    pub policy: Option<String>,
    pub duration_seconds: Option<u32>,
    pub external_id: Option<String>,
    /// By default the region of the service that the keys are for.
    pub sts_region: Option<String>,
    pub sts_endpoint: Option<String>,
    pub sts_proxy: Option<String>,
}

pub struct Sts {
    role: Role,
    region: String,
    url: Uri,
    client: Client,
}

impl Sts {
    /// `url_variables` may name the endpoint, unless the role does.
    pub fn new(mut role: Role, region: &str, url_variables: &[&str], options: &Options) -> Result<Self, String> {
        let given = |text: &mut Option<String>| text.take().filter(|text| !text.is_empty());
        let region = given(&mut role.sts_region).unwrap_or_else(|| region.into());
        let url = given(&mut role.sts_endpoint).or_else(|| variable(url_variables));
        let url = url.unwrap_or_else(|| format!("https://sts.{region}.{}", domain(&region)));
        let url = url.parse().ok().filter(|url| Origin::of(url).is_ok());
        let url = url.ok_or("the endpoint of STS is not a URL such as https://HOST")?;
        let client = Client::new(Options { proxy: given(&mut role.sts_proxy), ..options.clone() });
        Ok(Self { role, region, url, client: client.map_err(|error| error.to_string())? })
    }

    pub async fn assume(&self, own: &Keys) -> Result<Keys, String> {
        let mut request = self.request("AssumeRole", ("ExternalId", self.role.external_id.as_deref()));
        Scope { service: "sts", region: &self.region }.sign(&mut request, own)?;
        self.send(request).await
    }

    pub async fn assume_with_web_identity(&self, token: &str) -> Result<Keys, String> {
        self.send(self.request("AssumeRoleWithWebIdentity", ("WebIdentityToken", Some(token)))).await
    }

    fn request(&self, action: &str, proof: (&str, Option<&str>)) -> Request {
        let duration = self.role.duration_seconds.map(|seconds| seconds.to_string());
        let fields = [
            ("Action", Some(action)),
            ("Version", Some("2011-06-15")),
            ("RoleArn", Some(&self.role.arn)),
            ("RoleSessionName", Some(&self.role.session_name)),
            ("Policy", self.role.policy.as_deref()),
            ("DurationSeconds", duration.as_deref()),
            proof,
        ];
        let fields =
            fields.into_iter().filter_map(|(name, value)| Some((name, value.filter(|text| !text.is_empty())?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
        Request::from_parts(Method::POST, self.url.clone(), HeaderMap::from_iter([(CONTENT_TYPE, kind)]), form.into())
    }

    async fn send(&self, request: Request) -> Result<Keys, String> {
        let response = self.client.send(request).await.map_err(|error| format!("cannot reach STS: {error}"))?;
        let keys = Keys::temporary(|name| element(&response, name), "SessionToken");
        keys.ok_or_else(|| format!("cannot assume the role: STS answered {}", refusal(&response)))
    }
}

/// The domain of the region's endpoints.
pub fn domain(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}

/// The text of the first XML element of that name.
pub fn element<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    let start = memchr::memmem::find(&response.body, format!("<{name}>").as_bytes())? + name.len() + 2;
    let rest = &response.body[start..];
    Some(str::from_utf8(&rest[..memchr::memchr(b'<', rest)?]).ok()?.trim())
}

/// The status, the code and the message of an error. The rest of the body may quote a session token.
pub fn refusal(response: &Response) -> String {
    let details = ["Code", "Message"].into_iter().filter_map(|name| element(response, name));
    details.fold(response.head.status.to_string(), |text, detail| format!("{text}: {}", excerpt(detail.as_bytes())))
}
