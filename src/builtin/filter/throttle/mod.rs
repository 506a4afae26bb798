//! The `throttle` filter.

mod quota;

use std::time::{SystemTime, UNIX_EPOCH};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash3_128;

use self::quota::{Limits, Quota, Verdict};
use crate::config;
use crate::event::{Entries, Raw, Record, Tag, Value};
use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::{Filter, Filtered, Plugin, Setup};
use crate::ruby::write_inspect;

const MAX_GROUPS: usize = 50_000;
/// Groups come from the records, so their messages need a limit in total too.
const MAX_MESSAGES_PER_SECOND: u32 = 20;

/// Drops the events of a group that sends too many. Events are counted by arrival time, and the counts start at zero
/// after a restart or reload.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The fields whose values define a group. A dot leads into a nested field, and a missing field counts as null. An
    /// event goes to `@ERROR` if a dot leads into a value that is not a map.
    group_key: Vec<String>,
    /// The length of a period, in seconds. Periods are aligned to the wall clock.
    group_bucket_period_s: i64,
    /// How many events of a group pass in one period.
    group_bucket_limit: i64,
    /// Drop the events beyond the limit. With `false` there is only the warning.
    group_drop_logs: bool,
    /// A group that has exceeded its limit is also dropped in later periods, until its events per second are fewer than
    /// this, or round to 0. The default and maximum is the limit divided by the period. With -1, each period starts
    /// afresh.
    group_reset_rate_s: Option<i64>,
    /// The seconds between two warnings about one group.
    group_warning_delay_s: i64,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            group_key: vec!["kubernetes.container_name".into()],
            group_bucket_period_s: 60,
            group_bucket_limit: 6000,
            group_drop_logs: true,
            group_reset_rate_s: None,
            group_warning_delay_s: 10,
        }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "throttle";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Throttle::new(self).map_err(|(key, rule)| setup.error_at(key, format!("`{key}` must be {rule}")))?))
    }
}

struct Group {
    quota: Quota,
    /// The number of the group's latest event, among all events.
    last_event: u64,
    warned_at: f64,
}

struct Throttle {
    paths: Vec<Vec<String>>,
    limits: Limits,
    drops: bool,
    warning_delay: f64,
    /// Keyed by a hash of the values, so that a group's size does not depend on them.
    groups: HashMap<u128, Group>,
    event_count: u64,
    /// A second since 1970, and the number of messages that were logged in it.
    messages: (u64, u32),
    values: Vec<u8>,
}

impl Filter for Throttle {
    fn filter(&mut self, _: &Tag, entries: &Entries, out: &mut Filtered) {
        self.filter_at(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(), entries, out);
    }
}

impl Throttle {
    /// The error has a parameter's name, and what its value must be.
    fn new(params: Params) -> Result<Self, (&'static str, String)> {
        let Params { group_bucket_period_s: period, group_bucket_limit: limit, group_warning_delay_s: delay, .. } =
            params;
        let positive =
            [("group_bucket_period_s", period), ("group_bucket_limit", limit), ("group_warning_delay_s", delay)];
        if let Some((key, _)) = positive.into_iter().find(|&(_, value)| value < 1) {
            return Err((key, "at least 1".into()));
        }
        if params.group_key.iter().any(|key| key.starts_with("$[")) {
            return Err(("group_key", "names joined by dots, such as `kubernetes.pod_name`".into()));
        }
        let max_rate = limit / period;
        let reset_rate = params.group_reset_rate_s.unwrap_or(max_rate);
        if !(-1..=max_rate).contains(&reset_rate) {
            return Err(("group_reset_rate_s", format!("from -1 to {max_rate}, the limit divided by the period")));
        }
        Ok(Self {
            paths: params
                .group_key
                .iter()
                .map(|key| key.strip_prefix("$.").unwrap_or(key).split('.').map(String::from).collect())
                .collect(),
            limits: Limits {
                period: period as f64,
                events: limit.unsigned_abs(),
                reset_rate: reset_rate.try_into().ok(),
            },
            drops: params.group_drop_logs,
            warning_delay: delay as f64,
            groups: HashMap::default(),
            event_count: 0,
            messages: (0, 0),
            values: Vec::new(),
        })
    }

    fn filter_at(&mut self, now: f64, entries: &Entries, out: &mut Filtered) {
        for event in entries.iter() {
            let Some(id) = self.group_of(event.record) else {
                out.reject(event, "`group_key` leads into a value that is not a map");
                continue;
            };
            if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&id) {
                self.forget_idle_groups();
            }
            let new_group = || Group { quota: Quota::new(&self.limits, now), last_event: 0, warned_at: f64::MIN };
            let group = self.groups.entry(id).or_insert_with(new_group);
            self.event_count += 1;
            group.last_event = self.event_count;
            let verdict = group.quota.count_event(&self.limits, now);
            if verdict != Verdict::Over || !self.drops {
                out.entries.push_event(event);
            }
            let is_news = match verdict {
                Verdict::Within => false,
                Verdict::Recovered => self.limits.reset_rate.is_some(),
                Verdict::Over => (now - group.warned_at).abs() >= self.warning_delay,
            };
            if is_news && take_message(&mut self.messages, now) {
                if verdict == Verdict::Over {
                    group.warned_at = now;
                }
                let rate = group.quota.rate;
                self.log(&verdict, event.record, rate);
            }
        }
    }

    fn group_of(&mut self, record: Record<'_>) -> Option<u128> {
        self.values.clear();
        for path in &self.paths {
            let value = value_at(path, record)?;
            // Equal text may be encoded in several ways.
            let (is_text, bytes) = value.as_text().map_or((false, value.bytes()), |text| (true, text));
            self.values.push(u8::from(is_text));
            self.values.extend_from_slice(&bytes.len().to_ne_bytes());
            self.values.extend_from_slice(bytes);
        }
        Some(XxHash3_128::oneshot(&self.values))
    }

    /// Removes the quarter of the groups that have been idle longest, which keeps these passes rare.
    #[cold]
    fn forget_idle_groups(&mut self) {
        let mut last_events = Vec::from_iter(self.groups.values().map(|group| group.last_event));
        let cutoff = *last_events.select_nth_unstable(self.groups.len() / 4).1;
        self.groups.retain(|_, group| group.last_event > cutoff);
        warn_throttled!((); "throttle has {MAX_GROUPS} groups, and forgets the counts of those that have been idle longest");
    }

    #[cold]
    fn log(&self, verdict: &Verdict, record: Record<'_>, rate_s: u64) {
        let values = self.paths.iter().filter_map(|path| value_at(path, record)).map(|value| {
            let mut text = Vec::new();
            write_inspect(value.value(), &mut text);
            excerpt(&text)
        });
        let group_key = format!("[{}]", Vec::from_iter(values).join(", "));
        let period_s = self.limits.period as u64;
        let limit = self.limits.events;
        if *verdict == Verdict::Over {
            tracing::warn!(%group_key, rate_s, period_s, limit, "rate exceeded");
        } else {
            tracing::info!(%group_key, rate_s, period_s, limit, "rate back down");
        }
    }
}

/// Null for a missing field. `None` if the path leads into a value that is not a map.
fn value_at<'a>(path: &[String], record: Record<'a>) -> Option<Raw<'a>> {
    path.iter().try_fold(record.raw(), |inside, key| match inside.value() {
        Value::Map(map) => Some(map.get(key.as_bytes()).unwrap_or(Raw::new(&[0xc0]))),
        Value::Nil => Some(inside),
        _ => None,
    })
}

/// Counts a message, and returns whether it may be logged.
fn take_message((second, count): &mut (u64, u32), now: f64) -> bool {
    if std::mem::replace(second, now as u64) != now as u64 {
        *count = 0;
    }
    *count = count.saturating_add(1);
    *count <= MAX_MESSAGES_PER_SECOND
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::event::{Guarantee, Receipt};
    use crate::testing::{Rig, entries, records};

    fn one_per_minute(keys: &[&str]) -> Throttle {
        let group_key = keys.iter().map(|&key| key.into()).collect();
        Throttle::new(Params { group_key, group_bucket_limit: 1, ..Params::default() }).unwrap()
    }

    fn send(throttle: &mut Throttle, input: &[Json]) -> Filtered {
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        throttle.filter_at(600.0, &entries(input), &mut out);
        out
    }

    #[test]
    fn a_key_may_be_written_as_a_path() {
        let input = [json!({"k": "x"}), json!({"k": "y"}), json!({"k": "x"})];
        assert_eq!(records(&send(&mut one_per_minute(&["$.k"]), &input).entries), input[..2]);
        assert!(Throttle::new(Params { group_key: vec!["$['k']".into()], ..Params::default() }).is_err());
    }

    #[test]
    fn a_group_is_the_values_of_all_keys() {
        let passing = [
            json!({"a": "xy", "b": {"c": ""}}),
            json!({"a": "x", "b": {"c": "y"}}),
            json!({"a": 1}),
            json!({"a": "1"}),
        ];
        let others = [json!({"a": 1, "b": null}), json!({"a": "1", "b": {"c": null}}), json!({"b": "flat"})];
        let out = send(&mut one_per_minute(&["a", "b.c"]), &[&passing[..], &others].concat());
        assert_eq!(records(&out.entries), passing);
        assert_eq!(records(&out.rejected.unwrap().0), others[2..]);
    }

    #[test]
    fn too_many_groups_cost_no_event_and_a_busy_group_stays_limited() {
        let mut throttle = one_per_minute(&["a"]);
        let input = (0..MAX_GROUPS + 10).flat_map(|id| [json!({"a": id}), json!({"a": "busy"})]);
        assert_eq!(send(&mut throttle, &Vec::from_iter(input)).entries.count(), MAX_GROUPS + 11);
        assert!(throttle.groups.len() < MAX_GROUPS);
    }

    #[test]
    fn many_groups_over_their_limit_give_few_warnings() {
        let mut throttle = one_per_minute(&["a"]);
        send(&mut throttle, &Vec::from_iter((0..400).map(|id| json!({"a": id / 4}))));
        let warned = throttle.groups.values().filter(|group| group.warned_at > 0.0);
        assert_eq!(warned.count(), MAX_MESSAGES_PER_SECOND as usize);
    }

    #[test]
    fn refuses_values_out_of_range() {
        for (key, value) in [
            ("group_bucket_period_s", 0),
            ("group_bucket_limit", -5),
            ("group_warning_delay_s", 0),
            ("group_reset_rate_s", -2),
            ("group_reset_rate_s", 101),
        ] {
            let refusal = Rig::new().refusal::<Box<dyn Filter>>(&format!("@type throttle\n{key} {value}"));
            assert!(refusal.contains(&format!("`{key}` must be")), "{refusal}");
        }
    }
}
