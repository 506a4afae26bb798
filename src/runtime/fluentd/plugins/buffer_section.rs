//! Translates between the `<buffer>` section that a Ruby output has in effect and the agent's.

use crate::config::{Error, Section};
use crate::plugin::{Profile, Setup};
use crate::runtime::fluentd::protocol::Created;
use crate::text::Zone;

/// Fluentd has already taken these into account, or they would contradict what it reports.
const REPLACED: [&str; 3] = ["type", "flush_interval", "queue_limit_length"];

/// The output's section as the pipeline is to read it, with the buffer that the plugin's class and the user have
/// chosen. The plugin itself does the work of `<inject>` and `<format>`.
pub fn for_pipeline(written: &Section, created: &Created) -> Section {
    let mut section = written.clone();
    let written_buffer = section.children.extract_if(.., |child| child.name == "buffer").next();
    section.children.retain(|child| child.name != "inject" && (child.name != "secondary" || created.takes_secondary));
    let mut buffer = written.implied_child("buffer");
    match &created.buffer {
        Some(facts) => {
            buffer = written_buffer.unwrap_or(buffer);
            buffer.arg = facts.keys.join(",");
            buffer.params.retain(|param| !REPLACED.contains(&&*param.key));
            facts.params.iter().for_each(|(key, value)| buffer.set(key, value));
        }
        None => {
            buffer.arg = "tag".into();
            buffer.set("flush_mode", "immediate");
        }
    }
    section.set("time_as_integer", created.buffer.as_ref().is_some_and(|facts| facts.time_as_integer).to_string());
    section.children.push(buffer);
    section
}

/// For a `<secondary>`, a `<buffer>` section with the chunk keys of its primary.
pub fn primary_buffer(setup: &Setup<'_>) -> Result<Section, Error> {
    let chunking = setup.chunking(&Profile::default())?;
    let mut buffer = setup.section().implied_child("buffer");
    let fields = chunking.by_fields.iter().map(|field| field.source());
    let keys = chunking.by_tag.then_some("tag").into_iter().chain(chunking.by_time.as_ref().map(|_| "time"));
    buffer.arg = Vec::from_iter(keys.chain(fields)).join(",");
    if let Some(slicing) = &chunking.by_time {
        buffer.set("timekey", slicing.seconds.to_string());
        if slicing.zone != Zone::local() {
            let minutes = slicing.zone.offset_at(0) / 60;
            let offset =
                format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
            buffer.set("timekey_zone", slicing.zone.to_jiff().iana_name().map_or(offset, Into::into));
        }
    }
    Ok(buffer)
}
