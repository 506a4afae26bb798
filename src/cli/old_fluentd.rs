//! The warnings of `check` and `migrate` for a host whose Fluentd is 0.12 or older.

use super::config_flags::ConfigFlags;
use crate::config;
use crate::pipeline::Pipeline;

/// Fluentd is asked for its version only if that could give a warning, since Ruby is slow to start.
pub fn warnings(pipeline: &Pipeline, source: &ConfigFlags) -> Vec<config::Error> {
    let risks = pipeline.plugins.values().flat_map(|plugin| &plugin.description.risks_after_0_12);
    let mut risks = Vec::from_iter(risks.cloned());
    if risks.is_empty() || !source.fluentd().and_then(|launch| launch.version()).is_some_and(|text| is_old(&text)) {
        return Vec::new();
    }
    risks.sort_by_cached_key(|risk| risk.place.to_string());
    risks
}

/// td-agent 2 prints Fluentd's version after its own name.
fn is_old(version: &str) -> bool {
    version.split_whitespace().any(|word| word.starts_with("0.12.") || word.starts_with("0.10."))
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_before_0_14_are_old() {
        assert!(["fluentd 0.12.43\n", "td-agent 0.12.40", "td-agent 0.10.55"].into_iter().all(super::is_old));
        assert!(
            !["fluentd 0.14.25", "td-agent 4.4.2 fluentd 1.15.3", "fluentd 10.12.1", ""].into_iter().any(super::is_old)
        );
    }
}
