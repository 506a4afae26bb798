//! Limits on how fast a file is read: `read_bytes_limit_per_second` and `<group>`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Pairs, Seconds};
use crate::metrics::warn_throttled;
use crate::text::{Matcher, Regex};

/// Limits the lines that are read from groups of files. Reading waits, and no line is dropped.
#[derive(Deserialize, JsonSchema)]
pub struct GroupParams {
    /// A regular expression whose named groups take values from a file's path. The default takes `podname`,
    /// `namespace`, `container` and `docker_id` from the names in `/var/log/containers`.
    pattern: Option<String>,
    /// The time to which a limit applies.
    #[serde(default = "five_seconds")]
    rate_period: Seconds,
    /// A file belongs to the first rule that it matches, of those with the most keys.
    rule: Vec<RuleParams>,
}

#[derive(Deserialize, JsonSchema)]
struct RuleParams {
    /// A regular expression for each named group that matters. Without any, every file matches.
    #[serde(default, rename = "match")]
    conditions: Pairs<String>,
    /// How many lines the files of this rule may give in each period, in equal shares. -1 is no limit.
    #[serde(default = "unlimited")]
    limit: i64,
}

fn five_seconds() -> Seconds {
    Seconds::new(5)
}

fn unlimited() -> i64 {
    -1
}

const CONTAINER_LOG: &str = r"/^\/var\/log\/containers\/(?<podname>[^_]+)_(?<namespace>[^_]+)_(?<container>.+)-(?<docker_id>[a-z0-9]{64})\.log$/";

pub struct Groups {
    pattern: Matcher,
    rules: Vec<Rule>,
}

struct Rule {
    /// By index into the pattern's names.
    conditions: Vec<(usize, Matcher)>,
    /// Each file of the rule holds a clone.
    limit: Option<Arc<Limit>>,
}

#[derive(Clone, Copy)]
struct Limit {
    amount: u64,
    period: Duration,
}

impl Groups {
    pub fn new(params: GroupParams) -> Result<Self, String> {
        let compile = |text: &str| Regex::from_config(text).map_err(|error| format!("{text}: {error}"));
        let pattern = compile(params.pattern.as_deref().unwrap_or(CONTAINER_LOG))?;
        let condition = |(key, text): &(String, String)| {
            let index = pattern.names().iter().position(|name| name == key);
            Ok((index.ok_or_else(|| format!("the pattern has no group named `{key}`"))?, compile(text)?.matcher()))
        };
        let mut rules = Vec::new();
        for RuleParams { conditions, limit } in &params.rule {
            if *limit < -1 {
                return Err(format!("a limit is -1 or more, not {limit}"));
            }
            let limit = u64::try_from(*limit).ok().map(|amount| Limit { amount, period: params.rate_period.0 });
            let conditions = conditions.iter().map(condition).collect::<Result<_, String>>()?;
            rules.push(Rule { conditions, limit: limit.map(Arc::new) });
        }
        if rules.is_empty() {
            return Err("it needs a <rule>".into());
        }
        rules.sort_by_key(|rule| std::cmp::Reverse(rule.conditions.len()));
        Ok(Self { pattern: pattern.matcher(), rules })
    }

    fn limit_of(&mut self, path: &Path) -> Option<Arc<Limit>> {
        let text = path.as_os_str().as_bytes();
        let captures = self.pattern.captures(text).unwrap_or_default();
        if captures.is_none() {
            warn_throttled!(path; "{} does not match the pattern of <group>", path.display());
        }
        let holds = |(index, matcher): &mut (usize, Matcher)| {
            let value = captures.as_ref().and_then(|captures| captures.named(*index));
            value.is_some_and(|range| matcher.is_match(&text[range]) == Ok(true))
        };
        self.rules.iter_mut().find_map(|rule| rule.conditions.iter_mut().all(holds).then(|| rule.limit.clone()))?
    }
}

/// The limits of one stream, and what it has used of them.
pub struct Throttle {
    bytes: Option<Limit>,
    lines: Option<Arc<Limit>>,
    bytes_used: Usage,
    lines_used: Usage,
}

#[derive(Default)]
struct Usage {
    amount: u64,
    ends_at: Duration,
}

impl Usage {
    /// What is left of the limit, or else when there is more.
    fn left(&mut self, limit: Option<Limit>, now: Duration) -> Result<Option<u64>, Duration> {
        let Some(limit) = limit else { return Ok(None) };
        if now >= self.ends_at || self.amount == 0 {
            *self = Self { amount: 0, ends_at: now + limit.period.max(Duration::from_millis(10)) };
        }
        if self.amount < limit.amount { Ok(Some(limit.amount - self.amount)) } else { Err(self.ends_at) }
    }
}

impl Throttle {
    pub fn new(path: &Path, bytes_per_second: Option<u64>, groups: Option<&mut Groups>) -> Self {
        Self {
            bytes: bytes_per_second.map(|amount| Limit { amount, period: Duration::from_secs(1) }),
            lines: groups.and_then(|groups| groups.limit_of(path)),
            bytes_used: Usage::default(),
            lines_used: Usage::default(),
        }
    }

    /// The bytes and lines that may be read, or else when to ask again.
    pub fn allowance(&mut self, now: Duration) -> Result<(Option<u64>, Option<u64>), Duration> {
        let share = self.lines.as_ref().map(|limit| {
            let files = (Arc::strong_count(limit) as u64 - 1).max(1);
            Limit { amount: (limit.amount / files).max(limit.amount.min(1)), ..**limit }
        });
        Ok((self.bytes_used.left(self.bytes, now)?, self.lines_used.left(share, now)?))
    }

    pub fn spend(&mut self, bytes: u64, count_lines: impl FnOnce() -> usize) {
        self.bytes_used.amount += bytes;
        if self.lines.is_some() {
            self.lines_used.amount += count_lines() as u64;
        }
    }
}
