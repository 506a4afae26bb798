//! Decides what proves that a server has a chunk, and remembers across restarts which servers acknowledge.
//!
//! Silence proves nothing, since a server that hangs or is full is silent too. A server counts as one without acks if
//! it has never sent one and, twice in a row, keeps the connection open until our half-close and then closes it. The
//! second time is a probe without events, so that such a server gets no chunk twice.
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
/// How long to wait for an ack from an unknown server before the half-close.
const FIRST_ACK_WAIT: Duration = Duration::from_secs(3);
/// How long to wait for the ack of a probe. A server without acks also gets this wait once in each `RECHECK_INTERVAL`,
/// since another server may have replaced it.
const LATER_ACK_WAIT: Duration = Duration::from_secs(1);
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    Ack,
    /// An ack, or a close that follows our half-close. The duration is the wait for an ack before the half-close.
    AckOrClose(Duration),
    EmptySendQueue,
}

/// What followed a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Ack,
    /// After our half-close, the server has closed the connection cleanly, or has reset it at once as Fluentd does.
    Closed,
    /// The server has reset the connection later, as happens when a server that hung is killed.
    LateReset,
    /// The server's kernel has the message, and no ack was requested.
    Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Delivered,
    /// The result depends on the answer to a probe, which is a message without events.
    NeedsProbe(Proof),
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
    /// The servers without acks, each with the time at which it is next given a chance to send one.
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
        // The files of all outputs are read, since an edit of the configuration can rename an output and keep its
        // servers.
        for file in self.state.of_all_plugins() {
            match file.load().and_then(|bytes| bytes.map(parse).transpose()) {
                Ok(acknowledging) => self.acknowledging.lock().extend(acknowledging.into_iter().flatten()),
                Err(error) => tracing::warn!("cannot read the record of which servers acknowledge chunks: {error}"),
            }
        }
    }

    pub fn proof(&self, server: &str, now: Instant) -> Proof {
        match self.required {
            Some(true) => Proof::Ack,
            Some(false) => Proof::EmptySendQueue,
            None if self.acknowledging.lock().contains(server) => Proof::Ack,
            None => match self.silent.lock().get_mut(server) {
                None => Proof::AckOrClose(FIRST_ACK_WAIT),
                Some(next_check) if now < *next_check => Proof::AckOrClose(Duration::ZERO),
                Some(next_check) => {
                    *next_check = now + RECHECK_INTERVAL;
                    Proof::AckOrClose(LATER_ACK_WAIT)
                }
            },
        }
    }

    pub fn judge(&self, server: &str, answer: Answer) -> io::Result<Verdict> {
        match answer {
            Answer::Sent => Ok(Verdict::Delivered),
            Answer::Ack => {
                self.note_ack(server);
                Ok(Verdict::Delivered)
            }
            _ if self.acknowledging.lock().contains(server) => Err(unacknowledged()),
            _ if !self.silent.lock().contains_key(server) => Ok(Verdict::NeedsProbe(Proof::AckOrClose(LATER_ACK_WAIT))),
            Answer::LateReset => Ok(Verdict::NeedsProbe(Proof::AckOrClose(Duration::ZERO))),
            Answer::Closed => Ok(Verdict::Delivered),
        }
    }

    /// `Ok` if the message before the probe is delivered.
    pub fn judge_probe(&self, server: &str, answer: Answer, now: Instant) -> io::Result<()> {
        if answer == Answer::Ack {
            self.note_ack(server);
        }
        if answer != Answer::Closed || self.acknowledging.lock().contains(server) {
            return Err(unacknowledged());
        }
        if self.silent.lock().insert(server.into(), now + RECHECK_INTERVAL).is_none() {
            tracing::warn!(
                server,
                "the server does not acknowledge chunks, so they count as delivered once it has read them; \
                 set require_ack_response to true to insist, or to false to stop asking"
            );
        }
        Ok(())
    }

    fn note_ack(&self, server: &str) {
        let mut acknowledging = self.acknowledging.lock();
        if self.required.is_some() || acknowledging.contains(server) {
            return;
        }
        acknowledging.insert(server.into());
        let stored = serde_json::to_vec(&Stored { version: VERSION, acknowledging: acknowledging.clone() });
        if let Err(error) = stored.map_err(io::Error::from).and_then(|bytes| self.state.save(&bytes)) {
            tracing::warn!(server, "cannot record in the state folder that the server acknowledges chunks: {error}");
        }
    }
}

fn unacknowledged() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection without an ack")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Place, Section};
    use crate::plugin::Setup;
    use crate::testing::Rig;

    fn started(rig: &Rig, required: Option<bool>) -> AckPolicy {
        let section = Section::new("match", "", Place::default());
        let policy = AckPolicy::new(required, Setup::new(section.untracked(), rig).stored_state("acks"));
        policy.load();
        policy
    }

    #[test]
    fn what_one_output_has_learned_of_a_server_holds_for_the_next() {
        let rig = Rig::new();
        let earlier = StoredState::new(&rig.environment, rig.environment.state_path("renamed", "acks"));
        AckPolicy::new(None, earlier).judge("a:1", Answer::Ack).unwrap();
        assert_eq!(started(&rig, None).proof("a:1", Instant::now()), Proof::Ack);
    }

    #[test]
    fn a_server_that_has_acknowledged_must_always_do_so() {
        let (rig, now) = (Rig::new(), Instant::now());
        let policy = started(&rig, None);
        policy.judge("a:1", Answer::Ack).unwrap();
        assert_eq!(policy.state.load().unwrap().unwrap(), br#"{"version":1,"acknowledging":["a:1"]}"#);
        for policy in [policy, started(&rig, None)] {
            assert_eq!(policy.proof("a:1", now), Proof::Ack);
            assert_eq!(policy.proof("b:1", now), Proof::AckOrClose(FIRST_ACK_WAIT));
        }
        assert_eq!(started(&rig, Some(false)).proof("a:1", now), Proof::EmptySendQueue);
        assert_eq!(started(&rig, Some(true)).proof("b:1", now), Proof::Ack);
    }

    #[test]
    fn a_server_counts_as_one_without_acks_after_two_closes_and_is_tried_again_now_and_then() {
        let (rig, now) = (Rig::new(), Instant::now());
        let policy = started(&rig, None);
        let verdict = policy.judge("a:1", Answer::Closed).unwrap();
        assert_eq!(verdict, Verdict::NeedsProbe(Proof::AckOrClose(LATER_ACK_WAIT)));
        policy.judge_probe("a:1", Answer::LateReset, now).unwrap_err();
        assert_eq!(policy.proof("a:1", now), Proof::AckOrClose(FIRST_ACK_WAIT));
        policy.judge_probe("a:1", Answer::Closed, now).unwrap();
        assert_eq!(policy.proof("a:1", now), Proof::AckOrClose(Duration::ZERO));
        assert_eq!(policy.judge("a:1", Answer::Closed).unwrap(), Verdict::Delivered);
        assert_ne!(policy.judge("a:1", Answer::LateReset).unwrap(), Verdict::Delivered);
        assert_eq!(policy.proof("a:1", now + RECHECK_INTERVAL), Proof::AckOrClose(LATER_ACK_WAIT));
        assert_eq!(policy.proof("a:1", now + RECHECK_INTERVAL), Proof::AckOrClose(Duration::ZERO));
    }

    #[test]
    fn an_ack_of_the_probe_shows_that_the_chunk_was_not_taken() {
        let (rig, now) = (Rig::new(), Instant::now());
        let policy = started(&rig, None);
        policy.judge_probe("a:1", Answer::Ack, now).unwrap_err();
        assert_eq!(policy.proof("a:1", now), Proof::Ack);
        policy.judge("a:1", Answer::Closed).unwrap_err();
    }

    #[test]
    fn a_damaged_or_newer_note_is_not_trusted() {
        let rig = Rig::new();
        for note in [r#"{"vers"#, r#"{"version":2,"acknowledging":["a:1"]}"#] {
            started(&rig, None).state.save(note.as_bytes()).unwrap();
            assert_eq!(started(&rig, None).proof("a:1", Instant::now()), Proof::AckOrClose(FIRST_ACK_WAIT));
        }
    }
}
