//! The decoder and the envelope against real captures, bad input, and any way to cut a stream.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::error::Error;
use super::*;
use crate::event::{Block, EventTime, MAX_DEPTH, decode, encode};
use crate::testing::{NOW, to_json};

pub(super) const LIMIT: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Decoded {
    pub events: Vec<(String, EventTime, Json)>,
    pub acks: Vec<u8>,
    skipped: usize,
    strays: usize,
    oversize: usize,
    pub error: Option<Error>,
}

impl Decoded {
    fn records(&self) -> Vec<Json> {
        self.events.iter().map(|(.., record)| record.clone()).collect()
    }

    fn times(&self) -> Vec<EventTime> {
        self.events.iter().map(|(_, time, _)| *time).collect()
    }

    fn add(&mut self, tag: &[u8], collector: Collector, view: View) {
        self.skipped += collector.skipped_count;
        let tag = String::from_utf8_lossy(tag);
        let entries = collector.into_entries();
        assert_eq!(decode::valid_prefix(entries.bytes()).length, entries.bytes().len());
        self.events.extend(entries.iter().map(|event| (tag.to_string(), event.time, view(event.record))));
    }

    fn add_pieces(&mut self, header: &Header, entries: EntryReader, view: View) {
        let mut pieces = Pieces::new(entries, header.zero_is_now);
        while !pieces.is_finished() {
            match pieces.next(NOW, usize::MAX, Some(LIMIT)).unwrap() {
                Piece::Events(collector) => self.add(&header.tag, collector, view),
                Piece::Unusable { is_first, .. } => self.skipped += usize::from(is_first),
                Piece::LargeEvent => panic!("a limit was given"),
            }
        }
    }

    /// `view` turns a record into JSON.
    fn feed(&mut self, decoder: &mut Decoder, bytes: &[u8], view: View) -> Result<(), Error> {
        decoder.buffer().extend_from_slice(bytes);
        while let Some(frame) = decoder.next_frame()? {
            match frame {
                Frame::Stray(_) => self.strays += 1,
                Frame::Oversize(_) => self.oversize += 1,
                Frame::End(..) => panic!("nothing was taken from the decoder"),
                Frame::Message(message) => {
                    if let Some(format) = message.compression() {
                        let compressed = || reader_of(message.body()[0]);
                        check_compressed(format, compressed(), LIMIT as u64, drop)?;
                        self.add_pieces(&message.header(), decompressor(format, compressed())?, view);
                    } else {
                        let mut collector = Collector::new(NOW);
                        collector.add(&message);
                        self.add(message.tag, collector, view);
                    }
                    if let Some(id) = message.chunk.map(|id| id.bytes().to_vec()) {
                        decoder.write_ack(crate::event::Raw::new(&id), &mut self.acks);
                    }
                }
            }
        }
        Ok(())
    }
}

fn reader_of(bytes: &[u8]) -> EntryReader {
    Box::new(std::io::Cursor::new(bytes.to_vec()))
}

/// Decodes as `decode` does, but takes all that it can out of the decoder after each piece. `None` if the stream
/// has anything but messages.
pub(super) fn decode_taking(bytes: &[u8], piece: usize, view: View) -> Option<Decoded> {
    let mut decoder = Decoder::new(usize::MAX);
    let mut decoded = Decoded::default();
    let mut taken = Vec::new();
    for piece in bytes.chunks(piece) {
        decoder.buffer().extend_from_slice(piece);
        while let Some(frame) = decoder.next_frame().ok()? {
            let (header, body) = match frame {
                Frame::Message(message) => (message.header(), message.body().concat()),
                Frame::End(end, outline) => {
                    let whole = [&std::mem::take(&mut taken), end].concat();
                    let mut body = Vec::new();
                    let header = match outline {
                        Outline::Json => read_json(&*whole, 4 * LIMIT, |block| body.extend_from_slice(&block)).ok()?,
                        Outline::Msgpack(fields) => {
                            let parsed = read_msgpack(fields, |range| Ok(Block::copy_of(&whole[range]))).unwrap();
                            parsed.inspect(|(_, range)| body = whole[range.clone()].into()).map(|(header, _)| header)
                        }
                    };
                    (header?, body)
                }
                _ => return None,
            };
            let mut entries = reader_of(&[header.body_prefix, &body].concat());
            if let Some(format) = &header.compression {
                entries = decompressor(format, entries).unwrap();
            }
            decoded.add_pieces(&header, entries, view);
            header.chunk.iter().for_each(|id| decoder.write_ack(crate::event::Raw::new(id), &mut decoded.acks));
        }
        taken.extend_from_slice(&decoder.take_scanned());
    }
    Some(decoded)
}

pub(super) type View = fn(crate::event::Record<'_>) -> Json;

pub(super) fn decode_pieces<'a>(limit: usize, pieces: impl IntoIterator<Item = &'a [u8]>, view: View) -> Decoded {
    let (mut decoder, mut decoded) = (Decoder::new(limit), Decoded::default());
    decoded.error = pieces.into_iter().try_for_each(|piece| decoded.feed(&mut decoder, piece, view)).err();
    decoded
}

/// Also checks that the result is the same byte by byte.
fn decode_within(limit: usize, bytes: &[u8]) -> Decoded {
    let whole = decode_pieces(limit, [bytes], to_json);
    assert_eq!(whole, decode_pieces(limit, bytes.chunks(1), to_json));
    whole
}

fn decode(bytes: &[u8]) -> Decoded {
    decode_within(LIMIT, bytes)
}

fn pack(values: &[Json]) -> Vec<u8> {
    values.iter().flat_map(|value| rmp_serde::to_vec(value).unwrap()).collect()
}

pub(super) fn packed_forward(entries: &[u8], options: Json) -> Vec<u8> {
    rmp_serde::to_vec(&("t", serde_bytes::Bytes::new(entries), options)).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(super) fn capture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/wire/{name}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(super) const CAPTURES: [(&str, bool); 8] = [
    ("fluent-bit.plain", true),
    ("fluent-bit.ack-gzip", true),
    ("fluent-bit.time-as-integer", false),
    ("fluentd-0.12.43.plain", false),
    ("fluentd-0.12.43.ack", false),
    ("fluentd-1.16.11.plain", true),
    ("fluentd-1.16.11.ack", true),
    ("fluentd-1.16.11.gzip", true),
];

#[test]
fn every_real_sender_gives_the_same_events() {
    for (name, has_nanos) in CAPTURES {
        let time = |seconds, nanos| EventTime::new(seconds, if has_nanos { nanos } else { 0 });
        let second = json!({"n": 2, "text": "café", "deep": {"ratio": 0.5, "list": [true, null]}});
        let expected = [
            ("app.json".to_owned(), time(1_700_000_000, 123_456_789), json!({"n": 1, "text": "plain"})),
            ("app.json".to_owned(), time(1_700_000_001, 500_000_000), second),
        ];
        let decoded = decode(&capture(&format!("{name}.client")));
        assert_eq!(decoded.events, expected, "{name}");
        assert_eq!(decoded.acks.is_empty(), !name.contains("ack"), "{name}");
    }
}

#[test]
fn the_ack_is_the_one_that_fluentd_sends() {
    assert_eq!(decode(&capture("fluentd-1.16.11.ack.client")).acks, capture("fluentd-1.16.11.ack.server"));
}

#[test]
fn the_envelope_is_the_one_that_fluentd_sends() {
    let id = BASE64_STANDARD.decode("ZjeCbqL1rBeI34bFczCITQ==").unwrap().try_into().unwrap();
    let envelope = Envelope { tag: "app.json", length: 81, count: 2, compressed: "text", id };
    for (name, asks_for_ack) in [("fluentd-1.16.11.ack.client", true), ("fluentd-1.16.11.plain.client", false)] {
        let sent = capture(name);
        assert_eq!([&envelope.opening(), &sent[15..96], &envelope.closing(asks_for_ack)].concat(), sent);
    }
    let Ok(Some(Reply::Ack(id))) = Reply::take(&mut capture("fluentd-1.16.11.ack.server")) else { panic!("no ack") };
    assert!(envelope.is_acknowledged_by(&id));
    assert!(!Envelope { id: [0; 16], ..envelope }.is_acknowledged_by(&id));
}

#[test]
fn replies_are_told_apart() {
    assert_eq!(Reply::take(&mut capture("fluentd-1.16.11.shared-key.server")), Ok(Some(Reply::Helo)));
    assert_eq!(Reply::take(&mut capture("fluentd-1.16.11.ack.server")[..9].to_vec()), Ok(None));
    assert_eq!(Reply::take(&mut b"HTTP/1.1 400 Bad Request".to_vec()), Err(Error::NotForward));
    assert_eq!(Reply::take(&mut [b"\xdb\xff\xff\xff\xff".as_slice(), &[0; 5000]].concat()), Err(Error::NotForward));
}

#[test]
fn zero_and_nil_mean_now_except_in_packed_entries() {
    let listed = pack(&[json!(["t", 0, {}]), json!(["t", null, {}]), json!(["t", [[0, {}], [null, {}], [7, {}]]])]);
    assert_eq!(decode(&listed).times(), [NOW, NOW, NOW, NOW, EventTime::new(7, 0)]);
    assert_eq!(decode(&packed_forward(&pack(&[json!([0, {}])]), json!(null))).times(), [EventTime::new(0, 0)]);
}

#[test]
fn a_float_time_becomes_an_event_time() {
    let mut decoder = Decoder::new(LIMIT);
    decoder.buffer().extend(packed_forward(&pack(&[json!([1.5, {}])]), json!({})));
    let Ok(Some(Frame::Message(message))) = decoder.next_frame() else { panic!("no message") };
    let mut collector = Collector::new(NOW);
    collector.add(&message);
    assert_eq!(collector.into_entries().bytes(), b"\x92\xd7\x00\0\0\0\x01\x1d\xcd\x65\x00\x80");
}

/// The same entries as Forward, PackedForward and compressed messages, and as one Message each.
/// That mode has no times with metadata, since an array in their place means Forward mode.
fn in_every_mode(events: &[(&[u8], &[u8])]) -> Vec<Vec<u8>> {
    let joined =
        |opening: &[u8]| Vec::from_iter(events.iter().flat_map(|&(time, record)| [opening, time, record].concat()));
    let entries = joined(b"\x92");
    let mut listed = b"\x92\xa1t".to_vec();
    encode::array_header(&mut listed, events.len());
    let mut modes = vec![
        [listed, entries.clone()].concat(),
        packed_forward(&entries, json!({})),
        packed_forward(&gzip(&entries), json!({"compressed": "gzip"})),
    ];
    modes.extend((events[0].0[0] != 0x92).then(|| joined(b"\x93\xa1t")));
    modes
}

#[test]
fn a_repeated_key_keeps_its_last_value_in_every_mode() {
    let plain: &[u8] = b"\x82\xa1a\x01\xa1b\x81\xa1a\x02";
    let repeating: &[u8] = b"\x83\xa1a\x03\xa1b\x91\x82\xa1c\x04\xa1c\x05\xa1a\x06";
    let merged: &[u8] = b"\x82\xa1a\x06\xa1b\x91\x81\xa1c\x05";
    for time in [&b"\x01"[..], b"\x92\x01\x80"] {
        for message in in_every_mode(&[plain, plain, plain, repeating, plain].map(|record| (time, record))) {
            let decoded = decode_pieces(LIMIT, [&*message], |record| record.raw().bytes().into());
            assert_eq!(decoded.records(), [plain, plain, plain, merged, plain].map(Json::from));
        }
    }
}

#[test]
fn group_markers_are_neither_events_nor_invalid() {
    let stamp = |seconds: u32, nanos: u32| [&b"\xd7\0"[..], &seconds.to_be_bytes(), &nanos.to_be_bytes()].concat();
    let stamps = [stamp(u32::MAX, 0), stamp(7, 0), stamp(u32::MAX - 1, 0), stamp(u32::MAX - 2, 0), stamp(u32::MAX, 1)];
    let expected = [EventTime::new(7, 0), EventTime::new(0xffff_fffd, 0), EventTime::new(0xffff_ffff, 1)];
    let with_metadata = stamps.clone().map(|stamp| [b"\x92", &stamp[..], b"\x80"].concat());
    for times in [stamps, with_metadata] {
        for message in in_every_mode(&times.each_ref().map(|time| (&time[..], &b"\x80"[..]))) {
            for decoded in [decode(&message), decode_taking(&message, 3, to_json).unwrap()] {
                assert_eq!((decoded.times(), decoded.skipped), (expected.to_vec(), 0));
            }
        }
    }
}

#[test]
fn a_bad_event_costs_only_itself() {
    let entries =
        [json!([1, {"n": 1}]), json!([2, "text"]), json!(["text", {}]), json!(5), json!([]), json!([3, {"n": 2}])];
    for message in
        [pack(&[json!(["t", entries, {"chunk": "a"}])]), packed_forward(&pack(&entries), json!({"chunk": "a"}))]
    {
        let decoded = decode(&message);
        assert_eq!((decoded.records(), decoded.skipped), (vec![json!({"n": 1}), json!({"n": 2})], 4));
        assert_eq!(decoded.acks, pack(&[json!({"ack": "a"})]));
    }
    assert_eq!(decode(&pack(&[json!(["t", 1, 2]), json!(["t", 1])])).skipped, 2);
}

#[test]
fn packed_entries_that_break_off_keep_their_sound_start() {
    let decoded = decode(&packed_forward(b"\x92\x01\x80\x92\x02\x81\xa1", json!({})));
    assert_eq!((decoded.events.len(), decoded.skipped), (1, 1));
}

#[test]
fn a_record_that_nests_too_deep_is_skipped() {
    let record = |levels: usize| [b"\x81\xa1k".repeat(levels), vec![0xc0]].concat();
    for opening in [b"\x93\xa1t\x01".as_slice(), b"\x92\xa1t\x91\x92\x01"] {
        let outcome = |levels| {
            let bytes = [opening, &record(levels), b"\x93\xa1t\x01\x80"].concat();
            let decoded = decode_pieces(LIMIT, [&*bytes], |_| Json::Null);
            (decoded.events.len(), decoded.skipped)
        };
        assert_eq!([outcome(MAX_DEPTH), outcome(MAX_DEPTH + 1), outcome(100_000)], [(2, 0), (1, 1), (1, 1)]);
    }
}

#[test]
fn heartbeats_and_strays_do_not_end_the_stream() {
    let decoded = decode(&pack(&[json!(null), json!({"a": 1}), json!([]), json!([1, 2, {}]), json!(["t", 1, {}])]));
    assert_eq!((decoded.events.len(), decoded.strays, decoded.error), (1, 3, None));
}

#[test]
fn other_protocols_are_refused_at_once() {
    assert_eq!(decode(b"G").error, Some(Error::NotForward));
    assert_eq!(decode(b"\x16\x03\x01").error, Some(Error::Tls));
    assert_eq!(decode(b"\x93\xa1t\xc1").error, Some(Error::NotForward));
    assert!(matches!(decode(br#"["t", oops]"#).error, Some(Error::Json(_))));
}

#[test]
fn json_is_read_and_answered_in_json() {
    let text = "\u{feff}[\"t\",1,{\"a\":\"]\\\"\\\\\"}]\r\n\t[\"t\",[[2,{\"b\":[]}]],{\"chunk\":\"id\"}]";
    let decoded = decode(text.as_bytes());
    assert_eq!(decoded.records(), [json!({"a": "]\"\\"}), json!({"b": []})]);
    assert_eq!(decoded.acks, br#"{"ack":"id"}"#);
}

#[test]
fn a_message_over_the_limit_is_dropped_and_the_next_is_read() {
    let messages = [json!(["t", [[1, {"pad": "x".repeat(200)}], [1, {}]], {"chunk": "a"}]), json!(["t", 1, {"n": 1}])];
    for bytes in [pack(&messages), format!("{}{}", messages[0], messages[1]).into_bytes()] {
        let decoded = decode_within(100, &bytes);
        assert_eq!((decoded.records(), decoded.oversize, decoded.acks), (vec![json!({"n": 1})], 1, vec![]));
    }
    let exact = pack(&messages[1..]);
    assert_eq!((decode_within(exact.len(), &exact).oversize, decode_within(exact.len() - 1, &exact).oversize), (0, 1));
}

#[test]
fn a_declared_length_reserves_nothing() {
    assert_eq!(decode(b"\x92\xa1t\xdb\xff\xff\xff\xff").error, Some(Error::TooLarge(LIMIT)));
    assert_eq!(decode(b"\x92\xa1t\xdd\xff\xff\xff\xff").error, Some(Error::TooLarge(LIMIT)));
    let (mut decoder, mut decoded) = (Decoder::new(LIMIT), Decoded::default());
    decoded.feed(&mut decoder, b"\x92\xa1t\xdb\x10\0\0\0", to_json).unwrap();
    for _ in 0..1000 {
        decoded.feed(&mut decoder, &[0; 4096], to_json).unwrap();
    }
    assert_eq!(decoded.oversize, 1);
    assert!(decoder.buffer().capacity() <= 8192);
}

type Compress = fn(&[u8]) -> Vec<u8>;
pub(super) const COMPRESSIONS: [(&str, Compress); 2] =
    [("gzip", gzip), ("zstd", |bytes| zstd::encode_all(bytes, 1).unwrap())];

#[test]
fn compressed_entries_may_have_several_members_and_have_a_limit() {
    for (name, compress) in COMPRESSIONS {
        let compressed = |bytes: &[u8]| packed_forward(bytes, json!({"compressed": name, "chunk": "a"}));
        let member = compress(&pack(&[json!([1, {}])]));
        assert_eq!(decode(&compressed(&member.repeat(3))).events.len(), 3);
        assert!(matches!(decode(&compressed(&member[..member.len() - 1])).error, Some(Error::Decompress(..))));
        let bomb = decode(&compressed(&compress(&b"\x92\x01\x80".repeat(LIMIT))));
        assert_eq!(bomb, Decoded { error: Some(Error::DecompressedTooLarge(LIMIT as u64)), ..Decoded::default() });
    }
    let other = packed_forward(b"x", json!({"compressed": "lz4"}));
    assert_eq!(decode(&other).error, Some(Error::UnknownCompression("lz4".into())));
}

#[test]
fn a_bomb_is_measured_and_not_kept() {
    let member = zstd::encode_all(&*vec![7; 1 << 20], 1).unwrap();
    let compressed = reader_of(&member.repeat(80));
    let check = || check_compressed(b"zstd", compressed, (80 << 20) - 1, drop).err();
    let (bomb, largest) = crate::testing::fuzz::largest_allocation(check);
    assert_eq!(bomb, Some(Error::DecompressedTooLarge((80 << 20) - 1)));
    assert!(largest <= 2 * PIECE_SIZE, "{largest}");
    let mut kept = Vec::new();
    check_compressed(b"zstd", reader_of(&member.repeat(17)), 17 << 20, |block| kept.extend_from_slice(&block)).unwrap();
    assert!(kept == vec![7; 17 << 20]);
}

#[test]
fn a_message_that_leaves_the_decoder_gives_the_same_events_and_acks() {
    let entries = json!([[0, {"a": "],[\"\\"}], [1.5, {}], 7, [2, {"b": [[], {}]}]]);
    let many = Vec::from_iter((1..3000).map(|n| json!([n, {"pad": "x".repeat(500)}])));
    let messages = [
        json!(["t", entries, {"chunk": "a"}]),
        json!(["u", 0, {"k": [1, 2]}, {"chunk": "b"}]),
        json!(["v", []]),
        json!(["w", many, {"chunk": "c"}]),
    ];
    for bytes in [pack(&messages), messages.each_ref().map(Json::to_string).concat().into_bytes()] {
        let whole = decode_pieces(4 * LIMIT, [&*bytes], to_json);
        assert_eq!(whole.events.len(), 3003);
        assert!(decode_taking(&bytes, 5, to_json) == Some(whole));
    }
}

#[test]
fn an_event_over_the_limit_is_returned_in_parts_between_its_neighbours() {
    for record in [json!({"k": "x".repeat(3 * LIMIT)}), json!({"k": vec!["x".repeat(999); 3000]})] {
        let huge = pack(&[json!([1, record])]);
        let small = pack(&[json!([1, {}])]);
        let mut pieces = Pieces::new(reader_of(&[&small[..], &huge, &small].concat()), false);
        let mut next = |largest_event| pieces.next(NOW, usize::MAX, largest_event).unwrap();
        assert!(matches!(next(None), Piece::Events(first) if first.length() == small.len()));
        assert!(matches!(next(None), Piece::LargeEvent));
        let mut parts = Vec::new();
        let last = loop {
            match next(parts.is_empty().then_some(LIMIT)) {
                Piece::Unusable { bytes, flaw: Flaw::TooLarge, .. } if bytes.len() <= PIECE_SIZE => {
                    parts.extend_from_slice(&bytes)
                }
                other => break other,
            }
        };
        assert!(parts == huge && matches!(last, Piece::Events(last) if last.length() == small.len()));
        assert!(pieces.is_finished());
    }
}

#[test]
fn a_zstd_frame_cannot_ask_for_a_large_window() {
    let empty_frame = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 1, 0, 0];
    assert_eq!(
        [23, 24].map(|log| check_compressed(b"zstd", reader_of(&empty_frame(log)), 1, drop).is_ok()),
        [true, false]
    );
}

/// With a decoder that starts afresh at each byte, this would run for hours.
#[test]
fn a_large_message_may_come_byte_by_byte() {
    let mut bytes = b"\x92\xa1t".to_vec();
    encode::array_header(&mut bytes, 200_000);
    bytes.extend(b"\x92\x01\x80".repeat(200_000));
    assert_eq!(decode_pieces(LIMIT, bytes.chunks(1), |_| Json::Null).events.len(), 200_000);
}

fn records() -> impl Strategy<Value = Vec<Json>> {
    let leaf = prop_oneof![Just(Json::Null), any::<i64>().prop_map(Json::from), ".{0,40}".prop_map(Json::from)];
    let value = leaf.prop_recursive(3, 30, 20, |inner| prop::collection::vec(inner, 0..20).prop_map(Json::from));
    prop::collection::vec(value.prop_map(|value| json!({"k": value})), 0..5)
}

/// Sends records in one of the four modes.
fn message(mode: u8, records: &[Json]) -> Vec<u8> {
    let entries: Vec<Json> = records.iter().map(|record| json!([1, record])).collect();
    match mode {
        0 => pack(&records.iter().map(|record| json!(["t", 1, record])).collect::<Vec<_>>()),
        1 => pack(&[json!(["t", entries])]),
        2 => packed_forward(&pack(&entries), json!({"size": 99})),
        _ => packed_forward(&gzip(&pack(&entries)), json!({"compressed": "gzip"})),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(24224),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_cut_gives_the_records_that_were_sent(
        messages in prop::collection::vec((0..4u8, records()), 0..4),
        piece in 1..200usize,
    ) {
        let bytes: Vec<u8> = messages.iter().flat_map(|(mode, records)| message(*mode, records)).collect();
        let decoded = decode_pieces(LIMIT, bytes.chunks(piece), to_json);
        prop_assert_eq!(&decode_taking(&bytes, piece, to_json).unwrap(), &decoded);
        prop_assert_eq!(decoded.records(), messages.into_iter().flat_map(|(_, records)| records).collect::<Vec<_>>());
        prop_assert_eq!((decoded.skipped, decoded.error), (0, None));
    }

    /// `feed` asserts that whatever comes out is sound.
    #[test]
    fn any_bytes_give_the_same_events_however_they_are_cut(
        start in 0..=CAPTURES.len(),
        damage in prop::collection::vec(any::<(usize, u8)>(), 0..4),
        noise in prop::collection::vec(any::<u8>(), 0..100),
        piece in 1..30usize,
        limit in prop_oneof![Just(LIMIT), 0..200usize],
    ) {
        let json = || br#"["t",[[1,{"a":"b\\"}],[2,{"c":[1.5,null]}]],{"chunk":"x"}]"#.to_vec();
        let mut bytes = CAPTURES.get(start).map_or_else(json, |(name, _)| capture(&format!("{name}.client"))).repeat(2);
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        bytes.extend(noise);
        let view: View = |record| record.raw().bytes().into();
        let (whole, cut) = (decode_pieces(limit, [&*bytes], view), decode_pieces(limit, bytes.chunks(piece), view));
        prop_assert_eq!((whole.events, whole.acks, whole.skipped), (cut.events, cut.acks, cut.skipped));
    }
}
