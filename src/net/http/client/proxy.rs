//! Chooses the proxy for a request: the configured one, or else the one that Ruby's `URI#find_proxy` would find.
//!
//! hyper-util's `Matcher` follows curl instead. It ignores ports in `no_proxy`, never resolves a name, and sends
//! requests for loopback addresses to the proxy.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use hyper::Uri;
use hyper::header::HeaderValue;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::message::basic_authorization;
use super::options::{Options, OptionsError, ProxyVariables};
use super::origin::Origin;
use crate::net::endpoint::resolve;
use crate::net::network::parse_network;

/// Name lookups are often slow on a host that needs a proxy, so a decision is cached for this long.
const DECISION_LIFETIME: Duration = Duration::from_secs(60);
/// The metadata services whose addresses are not link-local: Alibaba Cloud's, and the IPv6 network of Amazon's.
const ALIBABA_METADATA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
const AMAZON_METADATA_PREFIX: [u16; 2] = [0xfd00, 0xec2];

#[derive(Clone)]
pub struct Proxy {
    pub origin: Origin,
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    /// An error does not quote the URL, which may hold a password.
    fn parse(url: &str) -> Result<Self, &'static str> {
        let url = if url.contains("://") { url.parse() } else { format!("http://{url}").parse() };
        let url: Uri = url.map_err(|_| "it is not a valid URL")?;
        if url.scheme_str() != Some("http") {
            return Err("only a proxy at http:// is supported");
        }
        let credentials = url.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
        let authorization = credentials.map(|(credentials, _)| {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            let decode = |text| Vec::from_iter(percent_decode_str(text));
            basic_authorization(&decode(user), &decode(password))
        });
        Ok(Self { origin: Origin::of(&url)?, authorization })
    }
}

#[derive(Default)]
pub struct ProxyRules {
    /// An invalid environment variable fails only the requests that would use its proxy.
    for_http: Option<Result<Proxy, String>>,
    for_https: Option<Result<Proxy, String>>,
    /// `None` for a configured proxy, which has no exceptions.
    no_proxy: Option<String>,
    /// For each origin, when the decision expires and whether the proxy is bypassed.
    decisions: Mutex<HashMap<Origin, (Instant, bool)>>,
}

impl ProxyRules {
    pub fn new(options: &Options, environment: impl Fn(&str) -> Option<String>) -> Result<Self, OptionsError> {
        if let Some(url) = &options.proxy {
            let proxy = (!url.is_empty()).then(|| Proxy::parse(url)).transpose();
            let proxy = proxy.map_err(|why| OptionsError::Proxy(why.into()))?.map(Ok);
            return Ok(Self { for_http: proxy.clone(), for_https: proxy, ..Self::default() });
        }
        // A lower-case variable overrides the upper-case one even if it is empty.
        let variable = |name: &str| {
            [name.to_owned(), name.to_uppercase()].into_iter().find_map(|name| Some((environment(&name)?, name)))
        };
        let proxy = |variable: Option<(String, String)>| {
            let (url, name) = variable.filter(|(url, _)| !url.is_empty())?;
            Some(Proxy::parse(&url).map_err(|why| format!("the proxy in ${name} is not valid: {why}")))
        };
        let http = variable("http_proxy").filter(|_| options.proxy_variables != ProxyVariables::HttpsOnly);
        let fallback = http.clone().filter(|_| options.proxy_variables == ProxyVariables::HttpAsFallback);
        Ok(Self {
            for_http: proxy(http),
            for_https: proxy(variable("https_proxy").or(fallback)),
            no_proxy: Some(variable("no_proxy").unwrap_or_default().0),
            ..Self::default()
        })
    }

    /// The proxy for the scheme of `target`, regardless of exceptions.
    pub fn for_scheme(&self, target: &Origin) -> io::Result<Option<&Proxy>> {
        let proxy = if target.is_https { &self.for_https } else { &self.for_http };
        proxy.as_ref().map(|proxy| proxy.as_ref().map_err(|why| io::Error::other(why.clone()))).transpose()
    }

    pub async fn choose(&self, target: &Origin) -> io::Result<Option<&Proxy>> {
        match self.for_scheme(target) {
            Ok(None) => Ok(None),
            _ if self.resolves_to_exception(target).await => Ok(None),
            proxy => proxy,
        }
    }

    async fn resolves_to_exception(&self, target: &Origin) -> bool {
        if self.no_proxy.is_none() || self.is_exception(target, None) {
            return self.no_proxy.is_some();
        }
        let lookup = async { Some(resolve(&target.host, target.port).await.ok()?.first()?.ip().to_canonical()) };
        self.decide(target, Instant::now(), lookup).await
    }

    /// Whether `target` bypasses the proxy. `lookup` gives no address if the name server fails, or if only the proxy can
    /// resolve the name. A host that was reached directly then still is, so that its credentials do not go to the proxy.
    pub async fn decide(&self, target: &Origin, now: Instant, lookup: impl Future<Output = Option<IpAddr>>) -> bool {
        self.decisions.lock().retain(|_, (expiry, is_exception)| *is_exception || now < *expiry);
        let (expiry, was_exception) = self.decisions.lock().get(target).copied().unwrap_or((now, false));
        if now < expiry {
            return was_exception;
        }
        let is_exception = lookup.await.map_or(was_exception, |address| self.is_exception(target, Some(address)));
        self.decisions.lock().insert(target.clone(), (now + DECISION_LIFETIME, is_exception));
        is_exception
    }

    /// Whether `target`, whose host resolves to `address`, bypasses the proxy.
    pub fn is_exception(&self, target: &Origin, address: Option<IpAddr>) -> bool {
        let Some(no_proxy) = &self.no_proxy else { return false };
        let mut entries = no_proxy.split(|letter: char| letter == ',' || letter.is_whitespace());
        address.is_some_and(is_local) || entries.any(|entry| entry_matches(entry, target, address))
    }
}

/// A proxy that connects to one of these addresses reaches its own host, or fetches its own host's credentials.
fn is_local(address: IpAddr) -> bool {
    address.is_loopback()
        || match address {
            IpAddr::V4(address) => address.is_link_local() || address == ALIBABA_METADATA,
            IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[..2] == AMAZON_METADATA_PREFIX,
        }
}

/// An entry of `no_proxy` is a domain or a network, with an optional port. Ruby supports neither `*` nor IPv6 networks.
fn entry_matches(entry: &str, target: &Origin, address: Option<IpAddr>) -> bool {
    let host = match entry.rsplit_once(':').filter(|_| parse_network(entry).is_none()) {
        Some((host, port)) if port.parse() == Ok(target.port) => host,
        Some(_) => return false,
        None => entry,
    };
    let domain = host.to_ascii_lowercase();
    let is_in_domain = match target.host.strip_suffix(&domain) {
        Some(rest) => domain.starts_with('.') || rest.is_empty() || rest.ends_with('.') && !domain.is_empty(),
        None => domain == "*",
    };
    is_in_domain || parse_network(host).zip(address).is_some_and(|(network, address)| network.contains(&address))
}
