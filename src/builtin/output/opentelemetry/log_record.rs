//! Writes an ordinary event as OTLP's `LogRecord`. Each of its fields ends up somewhere in it.

use super::{severity, value};
use crate::event::{Event, Raw, Record, Value};
use crate::net::otlp::Signal;
use crate::net::otlp::wire::{self, OpenField, WireType};

/// The parts of a log record that come from a field.
#[derive(Clone, Copy)]
pub enum Part {
    Body,
    SeverityText,
    SeverityNumber,
    TraceId,
    SpanId,
    TraceFlags,
    /// No part of a log record: it marks a record that holds a whole request.
    RelayedType,
}

const PARTS: usize = Part::RelayedType as usize + 1;

/// The names of the fields for each part. An earlier name wins.
pub struct FieldNames {
    names: Vec<(String, Part)>,
    /// Has the bit of each name, so that most keys need no comparison.
    filter: [u32; 32],
}

/// For each part, the field's place in its record and its value.
pub struct Found<'a>([Option<(usize, Raw<'a>)>; PARTS]);

/// A word and a bit of `FieldNames::filter`.
#[inline(always)]
fn filter_bit(name: &[u8]) -> (usize, u32) {
    (usize::from(name.first().unwrap_or(&0) % 32), 1 << (name.len() % 32))
}

impl FieldNames {
    pub fn new(names: Vec<(String, Part)>) -> Self {
        let mut filter = [0; 32];
        names.iter().map(|(name, _)| filter_bit(name.as_bytes())).for_each(|(word, bit)| filter[word] |= bit);
        Self { names, filter }
    }

    /// Passes over a value that its part cannot hold, which so stays an attribute.
    #[inline]
    pub fn find<'a>(&self, record: Record<'a>) -> Found<'a> {
        let mut found = [None; PARTS];
        let mut ranks = [usize::MAX; PARTS];
        for (place, (key, value)) in record.fields().enumerate() {
            let Some(key) = key.as_text() else { continue };
            let (word, bit) = filter_bit(key);
            if self.filter[word] & bit == 0 {
                continue;
            }
            let Some(rank) = self.names.iter().position(|(name, _)| name.as_bytes() == key) else { continue };
            let part = self.names[rank].1;
            if rank < ranks[part as usize] && part.can_hold(value) {
                ranks[part as usize] = rank;
                found[part as usize] = Some((place, value));
            }
        }
        Found(found)
    }
}

impl Found<'_> {
    /// The signal and the request, if this is a record from the `opentelemetry` input.
    #[inline]
    pub fn relayed<'a>(&self, record: Record<'a>) -> Option<(Signal, &'a [u8])> {
        let (_, name) = self.0[Part::RelayedType as usize]?;
        Some((Signal::of_record_type(name.as_text()?)?, record.get(b"message")?.as_text()?))
    }
}

impl Part {
    fn can_hold(self, value: Raw<'_>) -> bool {
        match self {
            Self::Body => value.as_text().is_some() || value.value() != Value::Nil,
            Self::SeverityText => value.as_text().is_some_and(|text| !text.is_empty() && value::is_utf8(text)),
            Self::SeverityNumber => severity_number(value).is_some(),
            Self::TraceId => id::<16>(value).is_some(),
            Self::SpanId => id::<8>(value).is_some(),
            Self::TraceFlags => flags(value).is_some(),
            Self::RelayedType => value.as_text().and_then(Signal::of_record_type).is_some(),
        }
    }
}

fn severity_number(value: Raw<'_>) -> Option<u64> {
    if let Value::Int(number @ 1..=24) = value.value() { Some(number as u64) } else { None }
}

fn from_hex<const N: usize>(value: Raw<'_>) -> Option<[u8; N]> {
    let text = value.as_text().filter(|text| text.len() == 2 * N)?;
    let number =
        text.iter().try_fold(0, |number, &digit| Some(number << 4 | u128::from(char::from(digit).to_digit(16)?)))?;
    number.to_be_bytes().last_chunk().copied()
}

/// An id of all zeros means that there is none.
fn id<const N: usize>(value: Raw<'_>) -> Option<[u8; N]> {
    from_hex(value).filter(|id| *id != [0; N])
}

fn flags(value: Raw<'_>) -> Option<u64> {
    if let Value::Int(flags @ 0..=255) = value.value() {
        Some(flags as u64)
    } else {
        from_hex(value).map(|[flags]| flags.into())
    }
}

/// Appends the event as a field `log_records` of a `ScopeLogs`. `observed` is in nanoseconds.
pub fn write(event: Event<'_>, observed: u64, Found(found): &Found<'_>, out: &mut Vec<u8>) {
    let field = |part: Part| found[part as usize].map(|(_, value)| value);
    let log_record = OpenField::<2>::with_room(out, 2);
    // Zero means that the time is unknown. The protocol has none before 1970.
    let time = i128::from(event.time.seconds()) * 1_000_000_000 + i128::from(event.time.nanos());
    wire::number_field(out, 1, WireType::Fixed64, time.try_into().unwrap_or(0));
    let level = field(Part::SeverityText).and_then(Raw::as_text);
    if let Some(number) = field(Part::SeverityNumber).and_then(severity_number).or_else(|| severity::number_of(level?))
    {
        wire::number_field(out, 2, WireType::Varint, number);
    }
    level.into_iter().for_each(|level| wire::bytes_field(out, 3, level));
    value::write(5, field(Part::Body).unwrap_or(event.record.raw()), 0, out);
    if field(Part::Body).is_some() {
        let is_attribute =
            |place| !found[..Part::RelayedType as usize].iter().flatten().any(|&(taken, _)| taken == place);
        for (_, (key, value)) in event.record.fields().enumerate().filter(|&(place, _)| is_attribute(place)) {
            value::write_pair(6, key, value, 0, out);
        }
    }
    field(Part::TraceFlags)
        .and_then(flags)
        .into_iter()
        .for_each(|flags| wire::number_field(out, 8, WireType::Fixed32, flags));
    field(Part::TraceId).and_then(id::<16>).into_iter().for_each(|id| wire::bytes_field(out, 9, &id));
    field(Part::SpanId).and_then(id::<8>).into_iter().for_each(|id| wire::bytes_field(out, 10, &id));
    wire::number_field(out, 11, WireType::Fixed64, observed);
    log_record.close(out);
}
