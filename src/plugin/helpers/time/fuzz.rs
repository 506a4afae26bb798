//! Mutated formats and times: no cache changes a result, and a time is written and read back the same.

use super::*;
use crate::testing::NOW;
use crate::testing::fuzz::{GoOn, check_mutations, overwritten, pattern_and_subject, run_briefly, run_for_a_while};
use crate::text::Rfc3339;

/// Without a format, the common shapes are recognised.
const SAMPLES: [&str; 16] = [
    "%Y-%m-%dT%H:%M:%S.%N%z~2024-03-10T02:30:00.123456+09:00",
    "%iso8601~2024-02-29T23:59:59.5Z",
    "%d/%b/%Y:%T,%L %Z~05/Mar/2024:19:00:00,120 EST",
    "%m%d %H:%M:%S.%6N%y~0301 09:15:00.12345624",
    "%a %B %e %I:%M %p %C%y %j %%~Tue March  5 07:00 PM 2024 065 %",
    "%G-W%V-%u %U %w %-k %10N %:z~2020-W53-7 01 0 3 5 -03:30",
    "%s.%N~1700000000.25",
    "%Q %c~1700000000250 Tue Mar  5 19:00:00 2024",
    "float~1700000000123.5",
    "unixtime~20240305190000",
    "~2024-11-03T01:30:00.000000001-04:00",
    "~Tue, 5th Mar 2024 7:00:01.5 p.m. GMT+9",
    "~H31.04.30 12h30m15s Pacific Standard Time",
    "~2020-W53-7 2024-065 '24/3/5 BC",
    "~20240305T190000,5+0900 [Asia/Tokyo]",
    "~+09:00",
];

fn check_writing(time: EventTime, format: &str, zone: &Zone) {
    let format = Strftime::new(format);
    let mut writer = TimeWriter::new(format.clone(), zone.clone());
    for time in [EventTime::new(time.seconds(), 7), time] {
        let mut plain = Vec::new();
        format.write(time, zone, &mut plain);
        assert_eq!(writer.text(time), plain);
    }
    if EventTime::PLAUSIBLE_SECONDS.contains(&time.seconds()) {
        let mut writer = TimeWriter::new(Strftime::new("%FT%T.%N%:z"), zone.clone());
        assert_eq!(text::parse_time(writer.text(time), zone, NOW), Some(time));
        assert_eq!(Rfc3339::default().parse(writer.text(time)), Some(time));
    }
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    let zones = ["UTC", "-03:30", "America/New_York"].map(|name| Zone::parse(name).unwrap());
    let mut rfc3339 = Rfc3339::default();
    check_mutations(seed, go_on, &SAMPLES, |_, input, random| {
        let (format, text) = pattern_and_subject(input);
        let format = String::from_utf8_lossy(format);
        let zone = Zone::parse(&String::from_utf8_lossy(text)).unwrap_or(random.choice(&zones).unwrap().clone());
        let build = if random.bool() { TimeParser::for_format } else { TimeParser::strict };
        let Ok(unused) = build(Some(&*format).filter(|format| !format.is_empty()), Some(zone.clone())) else {
            return false;
        };
        let mut parser = unused.clone();
        let time = parser.parse(Value::Text(text), NOW);
        for text in [(); 3].map(|()| overwritten(text, random)) {
            let expected = unused.clone().parse(Value::Text(&text), NOW);
            assert_eq!(parser.parse(Value::Text(&text), NOW), expected, "{}", text.escape_ascii());
            assert_eq!(rfc3339.parse(&text), Rfc3339::default().parse(&text), "{}", text.escape_ascii());
        }
        for number in [Value::Int(text::to_i(text)), Value::Float(text::to_f(text))] {
            parser.parse(number, NOW);
        }
        time.inspect(|&time| check_writing(time, &format, &zone)).is_some()
    })
}

#[test]
fn no_cache_changes_a_mutated_time() {
    run_briefly(fuzz, 3000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
