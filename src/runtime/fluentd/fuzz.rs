//! Mutated frames from the child: the events and chunk keys that come out of them are valid.

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::connection::Connection;
use super::protocol::PieceHeader;
use crate::event::{MAX_DEPTH, MAX_TAG_BYTES, decode};
use crate::plugin::ChunkKey;
use crate::testing::fuzz::{GoOn, check_mutations, overwritten, run_briefly, run_for_a_while};

/// Each is a header and a body.
fn samples() -> [Vec<u8>; 4] {
    let emit = json!({"emit": {"label": "@a", "error": null, "tag": "t", "times": [1_700_000_000, -5, 2, -1, 0, 1]}});
    let key = json!({"tag": "t", "timekey": 60, "variables": [["a", [0xa1, 0x62]], ["b", [0x91, 1]]]});
    let too_deep = [&b"\x81\xa1k"[..], &[0x91; MAX_DEPTH], b"\x01\x80"].concat();
    [
        (emit.clone(), &b"\x82\xa1a\x01\xa1b\x92\xc0\xc4\x01v\x80\xde\0\x01\xa1k\xa1v"[..]),
        (emit, &too_deep),
        (json!({"done": [{"key": key, "count": 1, "length": 1}]}), b"a"),
        (json!({"failed": {"message": "m", "kind": "full"}}), b""),
    ]
    .map(|(header, body)| [&rmp_serde::to_vec(&header).unwrap(), body].concat())
}

/// The lengths are added after the mutation, or nearly every frame would be refused for them.
fn lengths(message: &[u8]) -> Vec<u8> {
    let header = decode::value_length(message).unwrap_or(message.len());
    [header, message.len() - header].map(|length| (length as u32).to_be_bytes()).concat()
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let done = b"\x81\xa4done\x90";
    check_mutations(seed, go_on, &samples(), |_, input, random| {
        let start = if random.u8(..16) == 0 { overwritten(&lengths(input), random) } else { lengths(input) };
        let (mut child, agent) = UnixStream::pair().unwrap();
        // What does not fit into the socket's buffer is lost, as if the child had died.
        child.set_nonblocking(true).unwrap();
        drop(child.write_all(&[&start, input, &lengths(done), done].concat()));
        drop(child);
        let Ok(answer) = Connection::new(agent).unwrap().answer::<Vec<PieceHeader>>(|| {}) else { return false };
        for emitted in answer.emitted {
            let valid = decode::valid_prefix(emitted.entries.bytes());
            assert_eq!((valid.count, valid.flaw), (emitted.entries.count(), None));
            assert!(emitted.tag.len() <= MAX_TAG_BYTES);
        }
        for (_, value) in answer.value.into_iter().flat_map(|piece| ChunkKey::from(piece.key).variables) {
            assert_eq!(decode::value_length(&value), Ok(value.len()));
        }
        true
    })
}

#[test]
fn mutated_frames_give_valid_events_or_an_error() {
    run_briefly(fuzz, 3000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
