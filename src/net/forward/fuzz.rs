//! Mutated streams against the decoder and both sides of the handshake: no panic, hang or large allocation.

use serde_json::json;

use super::handshake::{AuthPolicy, Client, Credentials, HandshakeStep, MAX_MESSAGE_LENGTH, Server};
use super::tests::{CAPTURES, COMPRESSIONS, LIMIT, View, capture, decode_pieces, decode_taking, packed_forward};
use crate::testing::fuzz::{largest_allocation, mutated, run_for_a_while};

const CREDENTIALS: Credentials<'_> = Credentials { username: "ann", password: "password" };
/// Heads that declare much, or open a level.
const HEADS: [&[u8]; 8] = [
    b"\xdb\xff\xff\xff\xff",
    b"\xc6\x20\0\0\0",
    b"\xdd\x10\0\0\0",
    b"\xdf\xff\xff\xff\xff",
    b"\xc9\x01\0\0\0\0",
    b"\xdc\xff\xff",
    b"\x91",
    b"\x81\xa1k",
];

fn samples() -> Vec<Vec<u8>> {
    let mut samples: Vec<_> = CAPTURES.iter().map(|(name, _)| capture(&format!("{name}.client")).repeat(2)).collect();
    samples.push(br#"["t",[[1,{"a":"b\\\u00e9"}],[2.5,{"c":[1e3,null]}]],{"chunk":"x"}] ["t",0,{}]"#.into());
    samples.push(b"\xc0\x94\xa1t\x92\xc7\x08\0\0\0\0\x01\0\0\0\x02\x80\x81\xa1k\xc4\x01v\x81\xa5chunk\x01".into());
    samples.extend(compressed(&b"\x92\x01\x81\xa1k\xa1v".repeat(9), 2));
    samples
}

fn compressed(entries: &[u8], members: usize) -> [Vec<u8>; 2] {
    COMPRESSIONS.map(|(name, compress)| packed_forward(&compress(entries).repeat(members), json!({"compressed": name})))
}

fn damaged(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = if random.u8(..3) == 0 { mutated(sample, random) } else { sample.to_vec() };
    for _ in 0..random.usize(..3) {
        let at = random.usize(..=bytes.len());
        match (random.u8(..4), bytes.get_mut(at)) {
            (0 | 1, Some(byte)) => *byte = random.u8(..),
            (2, Some(byte)) => *byte ^= 1 << random.u8(..8),
            _ => drop(bytes.splice(at..at, random.choice(HEADS).unwrap().repeat(1 << random.u8(..10)))),
        }
    }
    bytes
}

fn is_decoded(bytes: &[u8], piece: usize) -> bool {
    let view: View = |record| record.raw().bytes().len().into();
    let decode = |piece| decode_pieces(LIMIT, bytes.chunks(piece), view);
    let ((whole, cut), largest) = largest_allocation(|| (decode(usize::MAX), decode(piece)));
    // A buffer that doubles may pass the limit once.
    assert!(largest <= 4 * LIMIT, "{largest} bytes were allocated at once");
    assert_eq!((&whole.events, &whole.acks), (&cut.events, &cut.acks));
    // A message that is too large for memory takes another path.
    if whole.error.is_none()
        && let Some(taken) = decode_taking(bytes, piece, view)
    {
        assert_eq!((&whole.events, &whole.acks), (&taken.events, &taken.acks), "in pieces of {piece}");
    }
    whole.error.is_none() && !whole.events.is_empty()
}

/// Runs a handshake in which `damage` gets each message, and the number of its turn.
fn is_shaken(mut damage: impl FnMut(u8, Vec<u8>) -> Option<Vec<u8>>) -> Option<bool> {
    fn small<T>(step: impl FnOnce() -> T) -> T {
        let (result, largest) = largest_allocation(step);
        assert!(largest <= 4 * MAX_MESSAGE_LENGTH, "{largest} bytes were allocated at once");
        result
    }
    let server =
        Server::new("server", AuthPolicy::Authenticate { shared_key: "key", users: Some(vec![CREDENTIALS]) }).unwrap();
    let mut client = Client::new("client", "key", CREDENTIALS).unwrap();
    let mut helo = damage(0, server.helo(true))?;
    let Ok(HandshakeStep::Send(ping)) = small(|| client.advance(&mut helo)) else { return Some(false) };
    let mut ping = damage(1, ping)?;
    let Some(verdict) = small(|| server.answer(&mut ping)) else { return Some(false) };
    assert!(verdict.outcome.as_ref().ok().is_none_or(|name| name == b"client"));
    let mut pong = damage(2, verdict.pong)?;
    let is_done = matches!(small(|| client.advance(&mut pong)), Ok(HandshakeStep::Done { .. }));
    assert!(!is_done || verdict.outcome.is_ok());
    Some(is_done)
}

fn fuzz(seed: u64, go_on: &mut dyn FnMut(&[u8]) -> bool) -> (u64, u64) {
    let samples = samples();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut counts = (0, 0);
    let bombs = compressed(&vec![0xc1; LIMIT / 8], 64);
    loop {
        // Bombs are slow, so they are rare.
        let sample = if random.u8(..) == 0 { &bombs[random.usize(..2)] } else { random.choice(&samples).unwrap() };
        let victim = random.u8(..10);
        let piece = random.usize(1..40);
        let mut damage = |bytes: &[u8]| Some(damaged(bytes, &mut random)).filter(|bytes| go_on(bytes));
        let is_accepted = match victim {
            0..3 => is_shaken(|turn, bytes| if turn == victim { damage(&bytes) } else { Some(bytes) }),
            _ => damage(sample).map(|bytes| is_decoded(&bytes, piece)),
        };
        match is_accepted {
            Some(true) => counts.0 += 1,
            Some(false) => counts.1 += 1,
            None => return counts,
        }
    }
}

#[test]
fn mutated_streams_are_taken_or_refused() {
    let mut rounds = 0..1000;
    let (accepted, refused) = fuzz(1, &mut |_| rounds.next().is_some());
    assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_hangs_or_allocates_much() {
    run_for_a_while(fuzz);
}
