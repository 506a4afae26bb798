//! Decides what proves that a server has a chunk, and remembers across restarts which servers acknowledge.
//!
//! The stored state is JSON: `{"version": 1, "acknowledging": ["host:port", …]}`.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::plugin::StoredState;

const VERSION: u32 = 1;
const FIRST_TRIAL: Duration = Duration::from_secs(5);
/// A silent server may only have been frozen when it was first tried, so it is asked again now and then, briefly.
const LATER_TRIAL: Duration = Duration::from_secs(1);
const TRIAL_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    Ack,
    /// An ack, or an empty send queue followed by this much silence on a connection that stays open.
    AckOrSilence(Duration),
    EmptySendQueue,
}

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    version: u32,
    acknowledging: BTreeSet<String>,
}

pub struct AckPolicy {
    /// `require_ack_response`.
    required: Option<bool>,
    state: StoredState,
    acknowledging: Mutex<BTreeSet<String>>,
    /// The servers that let a trial pass, each with the time of its next.
    silent: Mutex<HashMap<String, Instant>>,
}

impl AckPolicy {
    pub fn new(required: Option<bool>, state: StoredState) -> Self {
        Self { required, state, acknowledging: Mutex::default(), silent: Mutex::default() }
    }

    pub fn load(&self) {
        let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
            Stored { version: VERSION, acknowledging } => Ok(acknowledging),
            Stored { version, .. } => Err(io::Error::other(format!("its version, {version}, is unknown"))),
        };
        match self.state.load().and_then(|bytes| bytes.map(parse).transpose()) {
            Ok(acknowledging) => *self.acknowledging.lock() = acknowledging.unwrap_or_default(),
            Err(error) => tracing::warn!("cannot read the note of which servers acknowledge chunks: {error}"),
        }
    }

    pub fn proof(&self, server: &str, now: Instant) -> Proof {
        match self.required {
            Some(true) => Proof::Ack,
            Some(false) => Proof::EmptySendQueue,
            None if self.acknowledging.lock().contains(server) => Proof::Ack,
            None => match self.silent.lock().get_mut(server) {
                None => Proof::AckOrSilence(FIRST_TRIAL),
                Some(next_trial) if now < *next_trial => Proof::EmptySendQueue,
                Some(next_trial) => {
                    *next_trial = now + TRIAL_INTERVAL;
                    Proof::AckOrSilence(LATER_TRIAL)
                }
            },
        }
    }

    /// Records how a trial ended.
    pub fn learn(&self, server: &str, did_acknowledge: bool, now: Instant) {
        if did_acknowledge {
            let mut acknowledging = self.acknowledging.lock();
            acknowledging.insert(server.into());
            let stored = serde_json::to_vec(&Stored { version: VERSION, acknowledging: acknowledging.clone() });
            if let Err(error) = stored.map_err(io::Error::from).and_then(|bytes| self.state.save(&bytes)) {
                tracing::warn!(server, "cannot note in the state folder that the server acknowledges chunks: {error}");
            }
        } else if self.silent.lock().insert(server.into(), now + TRIAL_INTERVAL).is_none() {
            tracing::warn!(
                server,
                "the server does not acknowledge chunks, so they count as delivered once they are sent; \
                 set require_ack_response to true to insist, or to false to stop asking"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Place, Section};
    use crate::plugin::Setup;
    use crate::testing::Rig;

    fn started(rig: &Rig, required: Option<bool>) -> AckPolicy {
        let section = Section::new("match", "", Place::default());
        let policy = AckPolicy::new(required, Setup { section: &section, host: rig }.stored_state("acks"));
        policy.load();
        policy
    }

    #[test]
    fn a_server_that_has_acknowledged_must_always_do_so() {
        let (rig, now) = (Rig::new(), Instant::now());
        let policy = started(&rig, None);
        policy.learn("a:1", true, now);
        assert_eq!(policy.state.load().unwrap().unwrap(), br#"{"version":1,"acknowledging":["a:1"]}"#);
        for policy in [policy, started(&rig, None)] {
            assert_eq!(policy.proof("a:1", now), Proof::Ack);
            assert_eq!(policy.proof("b:1", now), Proof::AckOrSilence(FIRST_TRIAL));
        }
        assert_eq!(started(&rig, Some(false)).proof("a:1", now), Proof::EmptySendQueue);
        assert_eq!(started(&rig, Some(true)).proof("b:1", now), Proof::Ack);
    }

    #[test]
    fn a_silent_server_is_asked_again_now_and_then() {
        let (rig, now) = (Rig::new(), Instant::now());
        let policy = started(&rig, None);
        policy.learn("a:1", false, now);
        assert_eq!(policy.proof("a:1", now), Proof::EmptySendQueue);
        assert_eq!(policy.proof("a:1", now + TRIAL_INTERVAL), Proof::AckOrSilence(LATER_TRIAL));
        assert_eq!(policy.proof("a:1", now + TRIAL_INTERVAL), Proof::EmptySendQueue);
        policy.learn("a:1", true, now);
        assert_eq!(policy.proof("a:1", now), Proof::Ack);
    }

    #[test]
    fn a_damaged_or_newer_note_is_not_trusted() {
        let rig = Rig::new();
        for note in [r#"{"vers"#, r#"{"version":2,"acknowledging":["a:1"]}"#] {
            started(&rig, None).state.save(note.as_bytes()).unwrap();
            assert_eq!(started(&rig, None).proof("a:1", Instant::now()), Proof::AckOrSilence(FIRST_TRIAL));
        }
    }
}
