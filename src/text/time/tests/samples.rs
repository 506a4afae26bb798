//! Writes seeded times in each shape of `shapes.txt`, and by formats that use each `strptime` directive.

use std::fmt;

use fastrand::Rng;

use crate::event::EventTime;
use crate::text::time::{DAY, Strftime, Strptime, WallTime, Zone, parse_time};

/// A region, its standard offset in minutes, its name on Windows, and its names in winter and in summer.
type Place = (&'static str, i32, &'static str, [(&'static str, &'static str); 2]);

const PLACES: [Place; 10] = [
    ("Etc/UTC", 0, "UTC", [("UTC", "Coordinated Universal Time"); 2]),
    ("Europe/London", 0, "GMT Standard Time", [("GMT", "Greenwich Mean Time"), ("BST", "British Summer Time")]),
    (
        "Europe/Berlin",
        60,
        "W. Europe Standard Time",
        [("CET", "Central European Standard Time"), ("CEST", "Central European Summer Time")],
    ),
    ("Asia/Kolkata", 330, "India Standard Time", [("IST", "India Standard Time"); 2]),
    ("Asia/Tokyo", 540, "Tokyo Standard Time", [("JST", "Japan Standard Time"); 2]),
    (
        "Australia/Sydney",
        600,
        "AUS Eastern Standard Time",
        [("AEST", "Australian Eastern Standard Time"), ("AEDT", "Australian Eastern Daylight Time")],
    ),
    (
        "America/St_Johns",
        -210,
        "Newfoundland Time",
        [("NST", "Newfoundland Standard Time"), ("NDT", "Newfoundland Daylight Time")],
    ),
    ("America/Chicago", -360, "Central Time", [("CST", "Central Standard Time"), ("CDT", "Central Daylight Time")]),
    ("America/Phoenix", -420, "US Mountain Standard Time", [("MST", "Mountain Standard Time"); 2]),
    ("America/Los_Angeles", -480, "Pacific Time", [("PST", "Pacific Standard Time"), ("PDT", "Pacific Daylight Time")]),
];

const DATES: [&str; 14] = [
    "%Y-%m-%d",
    "%F",
    "%D",
    "%x",
    "%v",
    "%Y%m%d",
    "%y%m%d",
    "%C%y.%j",
    "%a %b %e %Y",
    "%A, %-d %B %Y",
    "%d/%h/%Y",
    "%G-W%V-%u",
    "%Y %U %w",
    "%Y %W %a",
];
const CLOCKS: [&str; 12] = [
    "%H:%M:%S",
    "%T",
    "%X",
    "%R",
    "%r",
    "%k:%M:%S",
    "%l:%M:%S %P",
    "%-I:%M:%S<U+202F>%p",
    "%H%M%S%L",
    "%H:%M:%S.%N",
    "%T,%L",
    "%T.%6N",
];
/// What is written, and the directive that reads it.
const ZONES: [(&str, &str); 14] = [
    ("", ""),
    ("%z", "%z"),
    (" %:z", " %z"),
    (" %::z", " %::z"),
    (" %:::z", " %Z"),
    (" {abbr}", " %Z"),
    (" {abbr}", " %z"),
    (" {gmt}", " %Z"),
    (" {gmt}", " %z"),
    (" {short}", " %:z"),
    (" {words}", " %Z"),
    (" {windows}", " %z"),
    (" {region}", " %Z"),
    (" %z {abbr}", " %z %Z"),
];
const WHOLE_FORMATS: [&str; 6] = ["%s", "%s.%N", "%s.%L %z", "%s%L", "%c", "%b %e %T"];

pub struct Sample {
    pub shape: String,
    pub may_be_refused: bool,
    pub format: Option<String>,
    pub text: String,
    /// The zone of the host that reads the text.
    pub host: &'static str,
    pub now: EventTime,
    pub time: EventTime,
}

impl Sample {
    pub fn read(&self) -> Option<EventTime> {
        let zone = Zone::parse(self.host).unwrap();
        match &self.format {
            Some(format) => Strptime::new(format).unwrap().parse(self.text.as_bytes(), &zone, self.now),
            None => parse_time(self.text.as_bytes(), &zone, self.now),
        }
    }

    fn new(shape: &str, template: &str, random: &mut Rng) -> Self {
        let place = random.choice(PLACES).unwrap();
        let zone = Zone::parse(place.0).unwrap();
        // On the days when the clocks change, a local time may have two meanings.
        let mut candidates = std::iter::repeat_with(|| random.i64(1_300_000_000..1_900_000_000));
        let seconds = candidates.find(|&time| zone.offset_at(time - DAY) == zone.offset_at(time + DAY)).unwrap();
        let time = cut_to_precision(EventTime::new(seconds, random.u32(..1_000_000_000)), template, &zone);
        let mut text = Vec::new();
        Strftime::new(&expand(template, place, time, &zone)).write(time, &zone, &mut text);
        let zone_marks = ["%z", ":z", "{abbr}", "{words}", "{windows}", "{region}", "{gmt}", "{short}"];
        let has_zone = zone_marks.iter().any(|mark| template.contains(mark));
        Self {
            shape: shape.into(),
            may_be_refused: shape.starts_with('?'),
            format: None,
            text: String::from_utf8(text).unwrap(),
            host: if has_zone && random.bool() { random.choice(PLACES).unwrap().0 } else { place.0 },
            now: EventTime::new(seconds + random.i64(0..3600), 0),
            time,
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: `{}` in {} is {:?}, not {:?}", self.shape, self.text, self.host, self.time, self.read())
    }
}

pub fn without_format() -> Vec<Sample> {
    let random = &mut Rng::with_seed(1);
    let mut samples = Vec::new();
    for line in include_str!("shapes.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (shape, template) = line.split_once(" | ").unwrap();
        samples.extend((0..60).map(|_| Sample::new(shape, template, random)));
    }
    samples
}

pub fn with_format() -> Vec<Sample> {
    let random = &mut Rng::with_seed(2);
    let mut formats = Vec::from(WHOLE_FORMATS.map(|format| (format.to_owned(), format.to_owned())));
    for date in DATES {
        for clock in CLOCKS {
            let reading = clock.replace("<U+202F>", " ");
            formats
                .extend(ZONES.map(|zone| (format!("{date} {clock}{}", zone.0), format!("{date} {reading}{}", zone.1))));
        }
    }
    let mut samples = Vec::new();
    for (template, format) in formats {
        samples
            .extend((0..3).map(|_| Sample { format: Some(format.clone()), ..Sample::new(&format, &template, random) }));
    }
    samples
}

/// Drops what the template does not show.
fn cut_to_precision(time: EventTime, template: &str, zone: &Zone) -> EventTime {
    let digits = (1..9).find(|digits| template.contains(&format!("%{digits}N")));
    let digits = digits.or(template.contains("%L").then_some(3)).or(template.contains("%N").then_some(9));
    let nanos = time.nanos() - time.nanos() % 10u32.pow(9 - digits.unwrap_or(0));
    let unit = Strftime::new(template).finest_unit().unwrap().seconds() as i64;
    let wall = time.seconds() + i64::from(zone.offset_at(time.seconds()));
    EventTime::new(time.seconds() - wall % unit, nanos)
}

/// Replaces what `strftime` cannot write.
fn expand(template: &str, (region, standard, windows, names): Place, time: EventTime, zone: &Zone) -> String {
    let offset = zone.offset_at(time.seconds());
    let clock = WallTime::new(time.seconds(), offset).clock;
    let (abbreviation, words) = names[usize::from(offset != standard * 60)];
    let short = match (offset / 3600, offset.abs() / 60 % 60) {
        (0, 0) => "+00".into(),
        (hours, 0) => format!("{hours:+}"),
        (hours, minutes) => format!("{hours:+}:{minutes}"),
    };
    let mut parts = template.split(['{', '}']);
    let mut text = String::new();
    while let Some(plain) = parts.next() {
        text += plain;
        match *Vec::from_iter(parts.next().unwrap_or_default().split(',')) {
            [""] => {}
            ["abbr"] => text += abbreviation,
            ["words"] => text += words,
            ["windows"] => text += windows,
            ["region"] => text += region,
            ["short"] => text += &short,
            ["gmt"] => text += &format!("GMT{short}"),
            [morning, afternoon] => text += if clock.hour() < 12 { morning } else { afternoon },
            ref months => text += months[clock.month() as usize - 1],
        }
    }
    let spaces = ['\u{a0}', '\u{200e}', '\u{202f}', '\u{3000}'];
    spaces.into_iter().fold(text, |text, space| text.replace(&format!("<U+{:04X}>", space as u32), &space.to_string()))
}
