//! Flushes the old service, and finds out whether that emptied its memory buffers. Otherwise stopping it would lose
//! events.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use serde_json::Value as Json;

use super::old_service::OldService;
use super::steps::Steps;
use super::survey::Survey;
use crate::cli::Failure;
use crate::disk::with_suffix;
use crate::disk::{self, Access};
use crate::net::http::client::{Client, Options, Request};

/// Fluentd's flush threads look for work once a second.
const FLUSH_WAIT: Duration = Duration::from_secs(4);
const LOG_TAIL_BYTES: u64 = 4 << 20;

pub fn flush(old: &OldService, survey: &Survey, timeout: Duration, steps: &mut Steps) -> Result<(), Failure> {
    steps.flush(&old.unit)?;
    // Any output of a configuration that tailfwd cannot build may have a memory buffer.
    if survey.errors.is_empty() && !survey.outputs.iter().any(|output| output.is_in_memory) {
        return Ok(());
    }
    std::thread::sleep(FLUSH_WAIT);
    let is_on_disk = |id: &str| survey.outputs.iter().any(|output| output.name == id && !output.is_in_memory);
    let poll = || {
        let by_monitor = survey.monitor.as_deref().and_then(|address| stuck_by_monitor(address).ok());
        let by_log = || {
            let log = old.log.as_deref().filter(|_| !survey.hides_warnings)?;
            // The last retry may be in the rotated log.
            Some(stuck_by_log(&(read_tail(&with_suffix(log, ".1")).unwrap_or_default() + &read_tail(log).ok()?)))
        };
        let stuck = by_monitor
            .or_else(by_log)
            .ok_or("the flush cannot be confirmed without a monitor_agent or a log file with warnings")?;
        stuck.into_iter().find(|(id, _)| !is_on_disk(id)).map_or(Ok(()), |(_, evidence)| Err(evidence))
    };
    super::health::wait_for(timeout, 1, poll).map_err(|why| {
        format!(
            "{} has not flushed its memory buffers, and would lose them: {why}\n--force continues anyway",
            old.unit.0
        )
        .into()
    })
}

/// The outputs that have chunks queued, by id.
fn stuck_by_monitor(address: &str) -> Result<BTreeMap<String, String>, Failure> {
    let client = Client::new(Options {
        connect_timeout: Duration::from_secs(5),
        read_timeout: Duration::from_secs(5),
        max_response_bytes: 16 << 20,
        proxy: Some(String::new()),
        ..Options::default()
    })?;
    let request = Request::new("GET", &format!("http://{address}/api/plugins.json"), Vec::new())?;
    let answer: Json = serde_json::from_slice(&tokio::runtime::Runtime::new()?.block_on(client.send(request))?.body)?;
    let stuck = answer["plugins"].as_array().ok_or("no plugins")?.iter().filter_map(|plugin| {
        let id = plugin["plugin_id"].as_str()?;
        let queued = plugin["buffer_queue_length"].as_u64().filter(|&chunks| chunks > 0)?;
        Some((id.to_owned(), format!("its {} output {id} has {queued} chunks queued", plugin["type"].as_str()?)))
    });
    Ok(stuck.collect())
}

fn read_tail(log: &Path) -> std::io::Result<String> {
    let mut file = disk::open(log, Access::Read)?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    file.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into())
}

/// The outputs whose last logged flush failed, by id. In Fluentd 1.x, an output without an id is known only by its
/// chunk.
fn stuck_by_log(log: &str) -> BTreeMap<String, String> {
    let mut stuck = BTreeMap::new();
    for line in log.lines() {
        let id = |before: &str| {
            let stated = before.strip_suffix("] ").and_then(|rest| Some(rest.rsplit_once('[')?.1));
            let field = |name: &str| line.split_once(name)?.1.split('"').next();
            let mut fields = [" plugin_id=\"", " chunk=\"", " chunk_id=\""].into_iter().filter_map(field);
            stated.or_else(|| fields.next()).unwrap_or_default().to_owned()
        };
        if line.contains("starting fluentd") {
            stuck.clear();
        } else if let Some((before, _)) = line.split_once("failed to flush the buffer") {
            stuck.insert(id(before), crate::metrics::excerpt(line.as_bytes()));
        } else if let Some((before, _)) = line.split_once("retry succeeded") {
            stuck.remove(&id(before));
        }
    }
    stuck
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_failure_counts_until_its_output_recovers_or_the_service_restarts() {
        let log = "[warn]: #0 [old] failed to flush the buffer.\n[info]: starting fluentd-1.16.11\n\
                   [warn]: #0 [a] failed to flush the buffer.\n[warn]: #0 [b] failed to flush the buffer.\n\
                   [warn]: temporarily failed to flush the buffer.\n[warn]: #0 [a] retry succeeded.";
        assert_eq!(Vec::from_iter(super::stuck_by_log(log).into_keys()), ["", "b"]);
    }

    #[test]
    fn outputs_without_ids_do_not_vouch_for_each_other() {
        let log = r#"[warn]: #0 failed to flush the buffer. retry_times=0 chunk="a1" error="x"
            [warn]: #0 failed to flush the buffer. retry_times=0 chunk="b2" error="x"
            [warn]: temporarily failed to flush the buffer. error="x" plugin_id="object:3"
            [warn]: #0 retry succeeded. chunk_id="a1"
            [warn]: retry succeeded. plugin_id="object:4""#;
        assert_eq!(Vec::from_iter(super::stuck_by_log(log).into_keys()), ["b2", "object:3"]);
    }
}
