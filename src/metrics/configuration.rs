//! Which configuration the agent is running, since when, and whether its last reload failed.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use super::redact;
use super::report::{ConfigurationReport, Problem};

const HASH_BYTES: usize = 6;

#[derive(Default)]
pub struct ConfigurationState {
    loaded: Option<Loaded>,
    /// When and why the last reload failed, unless one has succeeded since.
    failure: Option<(Instant, String)>,
    failures: u64,
}

struct Loaded {
    hash: String,
    at: Instant,
    unix_time: u64,
}

impl ConfigurationState {
    /// `text` must have no secrets: a weak one could be found from the hash by trial.
    pub fn note_loaded(&mut self, text: &str) {
        let hash = Sha256::digest(text).iter().take(HASH_BYTES).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>();
        let unix_time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        self.loaded = Some(Loaded { hash: hash.concat(), at: Instant::now(), unix_time });
        self.failure = None;
    }

    pub fn note_failed_reload(&mut self, cause: &str) {
        self.failure = Some((Instant::now(), cause.into()));
        self.failures += 1;
    }

    pub(super) fn report(&self) -> Option<ConfigurationReport> {
        let loaded = self.loaded.as_ref()?;
        let problem =
            |(at, cause): &(Instant, String)| Problem { seconds_ago: at.elapsed().as_secs(), text: redact(cause) };
        Some(ConfigurationReport {
            hash: loaded.hash.clone(),
            loaded_at: loaded.unix_time,
            age_seconds: loaded.at.elapsed().as_secs(),
            reload_failures: self.failures,
            failed_reload: self.failure.as_ref().map(problem),
        })
    }
}
