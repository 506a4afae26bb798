//! Tells a topic that fails for a moment from one that keeps failing, such as a misspelt one in a record.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

/// For so long, a topic's order matters more than the delay of the other topics.
const SHORT_FAILURE: Duration = Duration::from_secs(60);
const MAX_TOPICS: usize = 10_000;

/// Since when each topic has failed.
#[derive(Default)]
pub struct FailingTopics(HashMap<String, Instant>);

impl FailingTopics {
    /// Notes the topics of a write, and returns whether all that `failed` have done so for long.
    pub fn note(&mut self, working: &HashSet<String>, failed: HashSet<String>, now: Instant) -> bool {
        self.0.retain(|topic, _| failed.contains(topic) || !working.contains(topic));
        if self.0.len() > MAX_TOPICS {
            self.0.retain(|topic, _| failed.contains(topic));
        }
        let latest = failed.into_iter().map(|topic| *self.0.entry(topic).or_insert(now)).max();
        latest.is_some_and(|since| now - since >= SHORT_FAILURE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_long_after_a_minute_without_a_delivery_to_its_topic() {
        let (mut topics, start) = (FailingTopics::default(), Instant::now());
        let set = |names: &str| names.chars().map(String::from).collect();
        let writes = [
            (0, "", "a"),
            (59, "b", "a"),
            (60, "a", "a"),
            (61, "", "ab"),
            (62, "a", ""),
            (200, "", "a"),
            (201, "", "b"),
        ];
        let results = writes
            .map(|(at, working, failed)| topics.note(&set(working), set(failed), start + Duration::from_secs(at)));
        assert_eq!(results, [false, false, true, false, false, false, true]);
    }
}
