//! Compares the reading and writing of times with the `ruby` on the path.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use super::samples::{self, Sample};
use crate::event::EventTime;
use crate::text::time::{Strftime, Zone};

fn ask_ruby(questions: impl Iterator<Item = Json>) -> Vec<Json> {
    let lines = Vec::from_iter(questions.map(|question| question.to_string()));
    let mut ruby = Command::new("ruby");
    ruby.args(["-W0", "-e", include_str!("oracle.rb")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut ruby = ruby.spawn().unwrap();
    ruby.stdin.take().unwrap().write_all(lines.join("\n").as_bytes()).unwrap();
    let output = String::from_utf8(ruby.wait_with_output().unwrap().stdout).unwrap();
    let answers = Vec::from_iter(output.lines().map(|line| serde_json::from_str(line).unwrap()));
    assert_eq!(answers.len(), lines.len());
    answers
}

/// No time may be wrong. One that Ruby reads rightly may be refused only if its shape has two meanings.
fn compare(samples: &[Sample]) {
    let question = |sample: &Sample| json!({"text": sample.text, "format": sample.format, "host": sample.host, "now": sample.now.seconds()});
    let mut counts = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for (sample, answer) in samples.iter().zip(ask_ruby(samples.iter().map(question))) {
        let theirs = serde_json::from_value(answer).ok().map(|(seconds, nanos)| EventTime::new(seconds, nanos));
        let verdict =
            |time: Option<_>| time.map_or("refuses", |time| if time == sample.time { "is right" } else { "is wrong" });
        let verdicts = (verdict(theirs), verdict(sample.read()));
        let shape = if sample.may_be_refused { &sample.shape } else { "" };
        *counts.entry((shape, verdicts)).or_default() += 1;
        if verdicts.1 == "is wrong" || verdicts == ("is right", "refuses") && !sample.may_be_refused {
            failures.push(sample.to_string());
        }
    }
    for ((shape, (theirs, ours)), count) in &counts {
        println!("{count:6}  Ruby {theirs}, tailfwd {ours}  {shape}");
    }
    assert!(failures.is_empty(), "{}", failures[..failures.len().min(20)].join("\n"));
    assert!(counts[&("", ("is right", "is right"))] > samples.len() / 10);
}

#[test]
#[ignore = "needs ruby"]
fn reads_what_time_parse_reads_rightly() {
    compare(&samples::without_format());
}

#[test]
#[ignore = "needs ruby"]
fn reads_what_strptime_reads_rightly() {
    compare(&samples::with_format());
}

#[test]
#[ignore = "needs ruby"]
fn writes_what_strftime_writes() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut cases = Vec::new();
    let letters = ('A'..='Z').chain('a'..='z').chain(['%', '+']).map(String::from);
    for directive in letters.chain([":z", "::z", ":::z", "Ey", "EY", "Ec", "Od", "OH", "Oa"].map(String::from)) {
        for flags in ["", "-", "_", "0", "^", "#", "^#", "0^", "_^"] {
            for width in ["", "1", "3", "6", "12", "30"] {
                for zone in ["UTC", "+00:00", "+05:45", "-03:30", "+10:00", "-00:30"] {
                    let time = EventTime::new(random.i64(0..4_000_000_000), random.u32(..1_000_000_000));
                    cases.push((format!("%{flags}{width}{directive}"), time, zone));
                }
            }
        }
    }
    let questions = cases.iter().map(|(format, time, zone)| {
        json!({"format": format, "seconds": time.seconds(), "nanos": time.nanos(), "zone": zone})
    });
    let mut differences = Vec::new();
    for ((format, time, zone), theirs) in cases.iter().zip(ask_ruby(questions)) {
        let mut ours = Vec::new();
        Strftime::new(format).write(*time, &Zone::parse(zone).unwrap(), &mut ours);
        let ours = String::from_utf8(ours).unwrap();
        if theirs != ours {
            differences.push(format!("{format} {zone}: {ours:?}, not {theirs}"));
        }
    }
    println!("{} texts, {} differences", cases.len(), differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
