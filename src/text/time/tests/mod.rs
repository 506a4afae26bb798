//! Times in many shapes and zones, whose right values are known because the texts are written from them.

mod against_ruby;
mod samples;

use super::{Zone, parse_time};
use crate::event::EventTime;

/// 2024-07-05 10:00:00 UTC.
const TEN: i64 = 1_720_173_600;

fn read(text: &str, zone: &str) -> Option<i64> {
    parse_time(text.as_bytes(), &Zone::parse(zone).unwrap(), EventTime::new(TEN + 5, 0)).map(EventTime::seconds)
}

#[test]
fn every_shape_gives_its_time() {
    let samples = samples::without_format().into_iter().chain(samples::with_format());
    let wrong = samples.filter(|sample| sample.read().map_or(!sample.may_be_refused, |time| time != sample.time));
    let mut wrong: Vec<_> = wrong.map(|sample| (sample.shape.clone(), sample.to_string())).collect();
    wrong.dedup_by(|one, other| one.0 == other.0);
    assert!(wrong.is_empty(), "{}", Vec::from_iter(wrong.into_iter().map(|(_, sample)| sample)).join("\n"));
}

#[test]
fn a_zone_has_its_offset_in_summer() {
    for (zone, minutes) in [
        ("Coordinated Universal Time", 0),
        ("Greenwich Mean Time", 0),
        ("GMT Standard Time", 60),
        ("GMT Daylight Time", 60),
        ("Irish Standard Time", 60),
        ("Mountain Standard Time", -420),
        ("Mountain Time", -360),
        ("Central Standard Time (Mexico)", -360),
        ("SA Pacific Standard Time", -300),
        ("Cen. Australia Standard Time", 570),
        ("St. Pierre & Miquelon Daylight Time", -120),
        ("Russia TZ 2 Standard Time", 180),
        ("tokyo standard time", 540),
        ("MET DST", 120),
        ("Eastern", -240),
        ("EST5EDT", -240),
        ("America/Argentina/Buenos_Aires", -180),
        ("America/Port-au-Prince", -240),
        ("US/Pacific", -420),
        ("W-SU", 180),
        ("Etc/GMT+8", -480),
        ("GMT+8", 480),
        ("UTC-3:30", -210),
        ("UTC\u{2212}05:00", -300),
        ("GMT+545", 345),
        ("GMT+5.5", 330),
        ("UTC+0", 0),
        ("0000", 0),
        ("IST", 330),
        ("CST", -360),
        ("Koordinierte Weltzeit", 0),
        ("INFO", 0),
    ] {
        assert_eq!(read(&format!("2024-07-05 10:00:00 {zone}"), "UTC"), Some(TEN - minutes * 60), "{zone}");
    }
}

#[test]
fn the_configured_zone_decides_what_a_shared_or_unknown_name_means() {
    for (name, configured, hours) in [
        ("CST", "Asia/Shanghai", 8),
        ("CST", "Asia/Singapore", -6),
        ("IST", "Europe/Dublin", 1),
        ("AST", "Asia/Riyadh", 3),
        ("Mitteleuropäische Sommerzeit", "Europe/Berlin", 2),
        ("Atlantis Summer Time", "Europe/Berlin", 2),
    ] {
        assert_eq!(read(&format!("2024-07-05 10:00:00 {name}"), configured), Some(TEN - hours * 3600), "{name}");
    }
}

#[test]
fn a_time_that_may_be_misread_is_refused() {
    for text in [
        "2024-07-05 10:00:00 Atlantis Summer Time",
        "2024-07-05 10:00:00 Europe/Atlantis",
        "2024-07-05 10:00:00 Mitteleuropäische Sommerzeit",
        "2024-07-05 10:00:00 GMT+25",
        "2024-07-05 10:00:00 0900",
        "2024-07-05 10:00:00+0",
        "2024-07-05 10:00:00+09:",
        "2024-07-05 10:00:00 BC",
        "2024-07-05-10.00.00.000000+060",
        "2024-07-05 10:00:",
        "2024-07-05 10:00 00",
        "2024-07-05 10:00:0x",
        "2024-07-1x 10:00:00",
        "2024-07-05 x0:00:00",
        "2024-07-05+09:00",
        "2024-07-05 noon",
        "2024-07-05T",
        "2024-07",
        "Jul 10:00:00",
        "Jux 5 10:00:00",
        "Jul 5 10:00:00 20245",
        "3/5/2024 10:00:00 AM",
        "23/10/24 19:04",
        "5/7/2567 10:00:00",
        // These are today's date with the month or the day first.
        "07/05/2024 10:00:00",
        "07/05/24 10:00:00",
        "05.07.24 10:00:00",
    ] {
        assert_eq!(read(text, "UTC"), None, "{text}");
    }
    assert_eq!(read("05/07/2024 10:00:00", "UTC"), Some(TEN));
    assert_eq!(read("7/15/2024 10:00:00 AM", "UTC"), Some(TEN + 10 * super::DAY));
}

#[test]
fn damaged_shapes_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let zone = Zone::parse("Europe/Berlin").unwrap();
    let mut times = 0;
    for sample in samples::without_format() {
        let mut text = sample.text.into_bytes();
        for _ in 0..3 {
            let at = random.usize(..text.len());
            match random.u8(..3) {
                0 => drop(text.remove(at)),
                1 => text.insert(at, random.choice(*b"019-+:./ TZW\xa0\xe2\xff").unwrap()),
                _ => text.rotate_left(at),
            }
            times += parse_time(&text, &zone, sample.now).iter().count();
        }
    }
    assert!(times > 500);
}
