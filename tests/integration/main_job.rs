//! The main job with tailfwd at both ends: hosts tail and forward, and an aggregator writes one file.

use crate::support::{Agent, free_port, wait_until};
use rustix::process::Signal;

const OLD_HOST: &str = "
<source>
  type tail
  format PARSER
  path {DIR}/access_log
  pos_file {DIR}/pos/access_log
  tag apache.access
</source>
<match apache.access>
  type forward
  <server>
    host 127.0.0.1
    port PORT
  </server>
</match>";

const OLD_AGGREGATOR: &str = "
<source>
  type forward
  bind 127.0.0.1
  port PORT
</source>
<match apache.access>
  type file
  format FORMATTER
  path {DIR}/out/access_log
</match>";

const V1_HOST: &str = "
<source>
  @type tail
  path {DIR}/access_log
  pos_file {DIR}/pos/access_log
  tag apache.access
  <parse>
    @type PARSER
  </parse>
</source>
<match apache.access>
  @type forward
  <server>
    host 127.0.0.1
    port PORT
  </server>
</match>";

const V1_AGGREGATOR: &str = "
<source>
  @type forward
  bind 127.0.0.1
  port PORT
</source>
<match apache.access>
  @type file
  path {DIR}/out/access_log
  <format>
    @type FORMATTER
  </format>
</match>";

/// Numbered lines, some in Shift_JIS and some empty.
fn lines(prefix: &str) -> Vec<u8> {
    let line = |n: u32| match n % 100 {
        7 => [prefix.as_bytes(), b"\x83\x8d\x83\x4f\x95\x5c\n"].concat(),
        8 => format!("{prefix}\n").into_bytes(),
        _ => format!("{prefix}GET /ログ/{n} \"200\"\t\n").into_bytes(),
    };
    (0..5000).flat_map(line).collect()
}

/// What the aggregator has written, over as many files as midnight and flushes have made.
fn written(aggregator: &Agent) -> Vec<u8> {
    let files = std::fs::read_dir(aggregator.path("out")).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.is_file()).collect();
    files.sort_by_key(|path| path.metadata().unwrap().modified().unwrap());
    files.iter().flat_map(|path| std::fs::read(path).unwrap()).collect()
}

fn short_host_name() -> String {
    hostname::get().unwrap().to_string_lossy().split('.').next().unwrap().to_owned()
}

#[test]
fn lines_arrive_byte_for_byte_in_both_syntaxes() {
    let with_host = ("none_with_hostname", "hostname_and_message", format!("{} ", short_host_name()));
    for (parser, formatter, prefix) in [with_host, ("none", "SingleValue", String::new())] {
        for (host, aggregator) in [(OLD_HOST, OLD_AGGREGATOR), (V1_HOST, V1_AGGREGATOR)] {
            let port = free_port().to_string();
            let mut aggregator = Agent::new(&aggregator.replace("PORT", &port).replace("FORMATTER", formatter));
            let mut host = Agent::new(&host.replace("PORT", &port).replace("PARSER", parser));
            host.write("access_log", "from before the start\n");
            aggregator.start();
            host.start();
            host.append("access_log", lines(""));
            let expected = lines(&prefix);
            wait_until("all lines are written", || {
                host.signal(Signal::USR1);
                aggregator.signal(Signal::USR1);
                written(&aggregator).len() >= expected.len()
            });
            assert_eq!((host.stop(), aggregator.stop()), (Some(0), Some(0)));
            assert!(written(&aggregator) == expected, "{parser} gave other bytes");
        }
    }
}

#[test]
fn a_stop_during_an_outage_loses_and_repeats_nothing() {
    let port = free_port().to_string();
    let mut aggregator = Agent::new(&V1_AGGREGATOR.replace("PORT", &port).replace("FORMATTER", "single_value"));
    let mut host = Agent::new(&V1_HOST.replace("PORT", &port).replace("PARSER", "none"));
    host.write("access_log", "");
    host.start();
    host.append("access_log", lines(""));
    wait_until("a flush has failed", || {
        host.signal(Signal::USR1);
        host.log().contains("failed to flush the buffer")
    });
    assert_eq!(host.stop(), Some(0));
    assert_eq!(host.log().matches("failed to flush the buffer").count(), 1);

    aggregator.start();
    host.start();
    wait_until("all lines are written", || {
        host.signal(Signal::USR1);
        aggregator.signal(Signal::USR1);
        written(&aggregator).len() >= lines("").len()
    });
    assert_eq!((host.stop(), aggregator.stop()), (Some(0), Some(0)));
    assert!(written(&aggregator) == lines(""));
}

#[test]
fn the_quick_start_shows_the_sample_with_the_host_in_front() {
    let config = include_str!("../../conf/quickstart.conf").replace("24299", &free_port().to_string());
    let sample = include_str!("../../conf/sample.log");
    let mut agent = Agent::new(&config);
    agent.write("conf/sample.log", sample);
    agent.start();
    sample.lines().for_each(|line| agent.wait_for_log(&format!("\n{} {line}\n", short_host_name())));
    assert_eq!(agent.stop(), Some(0));
}
