//! The HTTP call of inputs and outputs, which reaches only the hosts that their section lists.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::header;
use mlua::{BString, Function, Lua, Table, Value};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::budget::Budget;
use super::error::{Abort, OWN_CODE, fail, with_reason};
use crate::config::{self, Seconds, SectionReader};
use crate::net::http::client::{self, Client, Origin, Request, Response};
use crate::net::tls::ClientOptions;

const MAX_RESPONSE: usize = 16 << 20;
/// Waiting for a response uses none of the instruction budget, so only this limit ends a loop of requests.
const REQUESTS_PER_CALL: usize = 1000;

/// These are for the inputs and outputs that call `http.request`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// What `http.request` may reach: each a `HOST`, with any port, or a `HOST:PORT`.
    allowed_hosts: Vec<String>,
    /// The timeout for each step of a request.
    #[default(Seconds::new(30))]
    http_timeout: Seconds,
    /// A file of certificates to trust besides the system's.
    tls_ca_cert_path: Option<PathBuf>,
}

pub struct Http {
    /// Each host in lower case, with its port if it is limited to one.
    allowed: Vec<(String, Option<u16>)>,
    client: Client,
    /// `Some` while the script is called on a thread that may wait.
    requests_left: Mutex<Option<usize>>,
    is_stopping: watch::Sender<bool>,
}

impl Http {
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(Params)
    }

    pub fn read(section: SectionReader<'_>) -> Result<Arc<Self>, config::Error> {
        let params: Params = section.parse()?;
        let read_host = |text: &String| {
            let origin = format!("http://{text}").parse().ok().filter(|_| !text.contains(['/', '@', '?', '#', '*']));
            let origin = origin.and_then(|url| Origin::of(&url).ok());
            let wrong = || section.error_at("allowed_hosts", format!("`{text}` is neither a HOST nor a HOST:PORT"));
            let Origin { host, port, .. } = origin.ok_or_else(wrong)?;
            Ok((host.clone(), (text.len() > host.len()).then_some(port)))
        };
        let allowed: Vec<_> = params.allowed_hosts.iter().map(read_host).collect::<Result<_, config::Error>>()?;
        let ca_paths = Vec::from_iter(params.tls_ca_cert_path.filter(|_| !allowed.is_empty()));
        let client = Client::new(client::Options {
            connect_timeout: params.http_timeout.0,
            read_timeout: params.http_timeout.0,
            max_response_bytes: MAX_RESPONSE,
            tls: ClientOptions { ca_paths, ..ClientOptions::default() },
            ..client::Options::default()
        });
        let client = client.map_err(|error| section.error_at("tls_ca_cert_path", error.to_string()))?;
        Ok(Arc::new(Self { allowed, client, requests_left: Mutex::default(), is_stopping: watch::Sender::new(false) }))
    }

    /// Runs `call` with requests allowed. The calling thread must be one that may block.
    pub(super) fn enabled<T>(&self, call: impl FnOnce() -> T) -> T {
        *self.requests_left.lock() = Some(REQUESTS_PER_CALL);
        let result = call();
        *self.requests_left.lock() = None;
        result
    }

    pub(super) fn allow_more(&self, requests: usize) {
        self.requests_left.lock().iter_mut().for_each(|left| *left += requests);
    }

    /// Aborts the call that is waiting for a response, and any later call that makes a request.
    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    pub(super) fn calls(self: &Arc<Self>, lua: &Lua, budget: Arc<Budget>) -> mlua::Result<Table> {
        let http = self.clone();
        let plain: Function = lua
            .load("local all = {} for k, v in pairs(...) do all[k] = v end return all")
            .set_name(OWN_CODE)
            .into_function()?;
        let request = lua.create_function(move |lua, options: Table| {
            match &mut *http.requests_left.lock() {
                None => return fail("only `poll` and `write` can make requests"),
                Some(0) => return budget.exhaust(lua, Abort::Requests),
                Some(left) => *left -= 1,
            }
            let request = http.request(&options, &plain)?;
            // The script gets a new budget to process each response.
            budget.renew();
            let mut is_stopping = http.is_stopping.subscribe();
            let runtime = Handle::try_current().or_else(fail)?;
            let answer = runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = is_stopping.wait_for(|&is_stopping| is_stopping) => None,
                    answer = http.client.send(request) => Some(answer),
                }
            });
            Ok(with_reason(match answer {
                None => return budget.exhaust(lua, Abort::Shutdown),
                Some(Ok(response)) if response.is_truncated => Err("the response is larger than 16 MiB".into()),
                Some(Ok(response)) => Ok(Value::Table(response_table(lua, response)?)),
                Some(Err(error)) => Err(error.to_string()),
            }))
        })?;
        lua.create_table_from([("request", request)])
    }

    /// `plain` copies a record into a plain table.
    fn request(&self, options: &Table, plain: &Function) -> mlua::Result<Request> {
        for pair in plain.call::<Table>(options)?.pairs::<String, Value>() {
            let name = pair?.0;
            if !["url", "method", "headers", "body"].contains(&&*name) {
                return fail(format_args!("unknown request option `{name}`; use url, method, headers or body"));
            }
        }
        let body: Option<BString> = options.get("body")?;
        let method: Option<String> = options.get("method")?;
        let method =
            method.map_or(if body.is_some() { "POST" } else { "GET" }.into(), |name| name.to_ascii_uppercase());
        let Some(url) = options.get::<Option<String>>("url")? else { return fail("a request needs a `url`") };
        let mut builder = hyper::Request::builder().method(&*method).uri(url);
        if let Some(headers) = options.get::<Option<Table>>("headers")? {
            for pair in plain.call::<Table>(headers)?.pairs::<String, BString>() {
                let (name, value) = pair?;
                builder = builder.header(name, &value[..]);
            }
        }
        let mut request = builder.body(Vec::from(body.unwrap_or_default()).into()).or_else(fail)?;
        // A `Host` header with another name could lead a shared server to a host that is not listed.
        request.headers_mut().remove(header::HOST);
        let origin = Origin::of(request.uri()).or_else(fail)?;
        let allows =
            |(host, port): &(String, Option<u16>)| *host == origin.host && port.is_none_or(|port| port == origin.port);
        if self.allowed.iter().any(allows) {
            Ok(Request(request))
        } else {
            fail(format_args!("{origin} is not in `allowed_hosts`"))
        }
    }
}

fn response_table(lua: &Lua, Response { head, body, .. }: Response) -> mlua::Result<Table> {
    let joined =
        |name| Vec::from_iter(head.headers.get_all(name).iter().map(|value| value.as_bytes())).join(&b", "[..]);
    let headers =
        lua.create_table_from(head.headers.keys().map(|name| (name.as_str(), BString::from(joined(name)))))?;
    let response = lua.create_table_from([("headers", headers)])?;
    response.set("status", head.status.as_u16())?;
    response.set("body", lua.create_string(body)?)?;
    Ok(response)
}
