//! Limits on how fast a file is read: `read_bytes_limit_per_second` and `<group>`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::builtin::input::tail::params::{GroupParams, RuleParams};
use crate::metrics::warn_throttled;
use crate::text::{Matcher, Regex};

const CONTAINER_LOG: &str = r"/^\/var\/log\/containers\/(?<podname>[^_]+)_(?<namespace>[^_]+)_(?<container>.+)-(?<docker_id>[a-z0-9]{64})\.log$/";

pub struct GroupLimits {
    pattern: Matcher,
    rules: Vec<GroupRule>,
}

struct GroupRule {
    /// By index into the pattern's names.
    conditions: Vec<(usize, Matcher)>,
    /// Each file of the rule holds a clone, so the reference count gives the number of files.
    limit: Option<Arc<RateLimit>>,
}

#[derive(Clone, Copy)]
struct RateLimit {
    amount: u64,
    period: Duration,
}

impl GroupLimits {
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
                return Err(format!("`limit` must be at least -1, not {limit}"));
            }
            let limit = u64::try_from(*limit).ok().map(|amount| RateLimit { amount, period: params.rate_period.0 });
            let conditions = conditions.iter().map(condition).collect::<Result<_, String>>()?;
            rules.push(GroupRule { conditions, limit: limit.map(Arc::new) });
        }
        if rules.is_empty() {
            return Err("it needs a <rule>".into());
        }
        rules.sort_by_key(|rule| std::cmp::Reverse(rule.conditions.len()));
        Ok(Self { pattern: pattern.matcher(), rules })
    }

    fn limit_of(&mut self, path: &Path) -> Option<Arc<RateLimit>> {
        let text = path.as_os_str().as_bytes();
        let captures = self.pattern.captures(text).unwrap_or_default();
        if captures.is_none() {
            warn_throttled!(path; "{} does not match the pattern of <group>", path.display());
        }
        let is_met = |(index, matcher): &mut (usize, Matcher)| {
            let value = captures.as_ref().and_then(|captures| captures.named(*index));
            value.is_some_and(|range| matcher.is_match(&text[range]) == Ok(true))
        };
        self.rules.iter_mut().find_map(|rule| rule.conditions.iter_mut().all(is_met).then(|| rule.limit.clone()))?
    }
}

/// The limits of one stream, and what it has used of them.
pub struct Throttle {
    bytes: Option<RateLimit>,
    lines: Option<Arc<RateLimit>>,
    bytes_used: Usage,
    lines_used: Usage,
}

#[derive(Default)]
struct Usage {
    amount: u64,
    ends_at: Duration,
}

impl Usage {
    /// Returns the amount that is left in this period, or `Err` with the start of the next period if none is left.
    fn left(&mut self, limit: Option<RateLimit>, now: Duration) -> Result<Option<u64>, Duration> {
        let Some(limit) = limit else { return Ok(None) };
        if now >= self.ends_at || self.amount == 0 {
            *self = Self { amount: 0, ends_at: now + limit.period.max(Duration::from_millis(10)) };
        }
        if self.amount < limit.amount { Ok(Some(limit.amount - self.amount)) } else { Err(self.ends_at) }
    }
}

impl Throttle {
    pub fn new(path: &Path, bytes_per_second: Option<u64>, groups: Option<&mut GroupLimits>) -> Self {
        Self {
            bytes: bytes_per_second.map(|amount| RateLimit { amount, period: Duration::from_secs(1) }),
            lines: groups.and_then(|groups| groups.limit_of(path)),
            bytes_used: Usage::default(),
            lines_used: Usage::default(),
        }
    }

    /// Returns the numbers of bytes and lines that may be read, or `Err` with the time at which to retry.
    pub fn allowance(&mut self, now: Duration) -> Result<(Option<u64>, Option<u64>), Duration> {
        let share = self.lines.as_ref().map(|limit| {
            let files = (Arc::strong_count(limit) as u64 - 1).max(1);
            RateLimit { amount: (limit.amount / files).max(limit.amount.min(1)), ..**limit }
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
