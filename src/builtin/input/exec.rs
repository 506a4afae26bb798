//! The `exec` input.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::task;
use crate::config::{self, Seconds, Size};
use crate::metrics::warn_throttled;
use crate::plugin::{Flat, Input, Plugin, Setup};
use crate::runtime::program::{self, Child, GRACE_PERIOD, OutputReader, ShutdownSignal, Tagging};
use crate::text::Encoding;

/// Runs a command, once or at an interval, and parses its output into events. Takes a `<parse>` section, by default
/// `tsv`, and an `<extract>` section.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The command line, which `/bin/sh` runs.
    command: String,
    /// The tag of the events, unless `tag_key` in `<extract>` finds one.
    tag: Option<String>,
    /// The delay before the first run, and the interval between runs. Without it the command runs once, at startup.
    run_interval: Option<Seconds>,
    /// `read` discards standard error, and `read_with_stderr` reads it together with standard output.
    #[serde(default)]
    connect_mode: ConnectMode,
    /// The encoding of the command's output. Events are in UTF-8.
    encoding: Option<String>,
    /// Has no effect.
    #[serde(rename = "read_block_size")]
    _read_block_size: Option<Size>,
}

#[derive(Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ConnectMode {
    #[default]
    Read,
    ReadWithStderr,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "exec";
    const FLAT: &'static [Flat] = &[Flat::Extract, Flat::Parse];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.cannot_replay = true);
        let section = setup.section();
        let interval = self.run_interval.map(|interval| interval.0);
        if interval.is_some_and(|interval| interval.is_zero()) {
            return Err(section.error_at("run_interval", "`run_interval` must be greater than 0"));
        }
        let encoding = self.encoding.as_deref().map_or(Ok(Encoding::UTF_8), Encoding::named);
        let encoding = encoding.map_err(|why| section.error_at("encoding", why))?;
        let reader = OutputReader::new(setup, &Tagging { default: self.tag.as_deref(), prefix: None }, encoding)?;
        let line = match self.connect_mode {
            ConnectMode::Read => self.command,
            ConnectMode::ReadWithStderr => format!("exec 2>&1\n{}", self.command),
        };
        let source = section.place.to_string();
        Ok(task::input(move |shutdown| Ok(CommandRunner { line, interval, reader, shutdown, source }.run())))
    }
}

struct CommandRunner {
    line: String,
    interval: Option<Duration>,
    reader: OutputReader,
    shutdown: ShutdownSignal,
    /// Names the source in the log instead of the command line, which may contain a password.
    source: String,
}

impl CommandRunner {
    async fn run(mut self) {
        let Some(interval) = self.interval else { return self.run_once().await };
        let origin = Instant::now();
        loop {
            let into_interval = Duration::from_nanos((origin.elapsed().as_nanos() % interval.as_nanos()) as u64);
            tokio::select! {
                biased;
                () = self.shutdown.wait() => return,
                () = sleep(interval - into_interval) => {}
            }
            let began = Instant::now();
            self.run_once().await;
            if began.elapsed() > interval && !self.shutdown.is_set() {
                let source = self.source.as_str();
                warn_throttled!(source; source, "the command took longer than `run_interval`, so a run was skipped");
            }
        }
    }

    async fn run_once(&mut self) {
        let result = self.read_child().await;
        let mut pressure = self.reader.finish(result.is_err() || self.shutdown.is_set());
        let source = self.source.as_str();
        match result {
            Ok(status) if status.success() || self.shutdown.is_set() => {}
            Ok(status) => warn_throttled!(source; source, "the command ended with {status}"),
            Err(error) => warn_throttled!(source; source, %error, "the command's output cannot be read"),
        }
        tokio::select! {
            () = pressure.wait() => {}
            () = self.shutdown.wait() => {}
        }
    }

    async fn read_child(&mut self) -> io::Result<std::process::ExitStatus> {
        let mut child = Child::spawn(program::shell(&self.line).stdout(Stdio::piped()))?;
        let mut reading = std::pin::pin!(self.reader.read(child.stdout()?, &self.shutdown));
        // The child is reaped only after its output has ended, so that its group can be signalled until then.
        tokio::select! {
            read = &mut reading => read?,
            () = self.shutdown.wait() => {
                child.signal(Signal::TERM);
                let _ = timeout(GRACE_PERIOD, reading).await;
                return child.kill().await;
            }
        }
        tokio::select! {
            status = child.wait() => status,
            () = self.shutdown.wait() => child.terminate().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{EventTime, Text};
    use crate::plugin::{ParseError, Parsed, Parser};
    use crate::testing::Rig;
    use crate::testing::remote::{REMOTE_PARSE, messages};

    async fn start(rig: &Rig, script: &str, rest: &str) -> Box<dyn Input> {
        std::fs::write(rig.folder.path().join("script"), script).unwrap();
        let mut input: Box<dyn Input> = rig.build(&format!("@type exec\ncommand sh {{DIR}}/script\n{rest}")).unwrap();
        input.start().await.unwrap();
        input
    }

    #[tokio::test]
    async fn a_shutdown_ends_the_whole_group_even_if_it_ignores_term() {
        let rig = Rig::new();
        let script = "trap '' TERM; sleep 600 & printf '%s\\ntorn' $!; wait";
        let mut input = start(&rig, script, "tag t\n<parse>\nkeys pid\n</parse>").await;
        let records = rig.events.wait_for(1).await;
        rig.events.set_full(true);
        input.stop().await;
        program::wait_until_gone(records[0]["pid"].as_str().unwrap()).await;
        assert_eq!(rig.events.records(), records);
    }

    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Touchy {}

    impl Plugin for Touchy {
        type Kind = Box<dyn Parser>;
        const NAME: &'static str = "touchy";

        fn build(self, _: &Setup<'_>) -> Result<Self::Kind, config::Error> {
            Ok(Box::new(self))
        }
    }

    impl Parser for Touchy {
        fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
            assert_ne!(text.bytes(), b"bad");
            out.unmatched(text, &ParseError::NoMatch, true);
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_parsers_panic_ends_one_run_and_not_the_source() {
        let rig = Rig::with(|plugins| plugins.add::<Touchy>());
        let script = r#"if [ -e "$0.ran" ]; then echo good; else touch "$0.ran"; echo bad; fi"#;
        let _input = start(&rig, script, "tag t\nrun_interval 0.05\n<parse>\n@type touchy\n</parse>").await;
        assert_eq!(rig.events.wait_for(1).await[0], json!({"unmatched_line": "good"}));
    }

    #[tokio::test]
    async fn a_time_field_stays_unless_it_is_named() {
        let rig = Rig::new();
        let _input = start(&rig, r#"printf '{"time":1,\n"":2}'"#, "tag t\n<parse>\n@type json\n</parse>").await;
        assert_eq!(rig.events.wait_for(1).await, [json!({"time": 1, "": 2})]);

        let rig = Rig::new();
        let _input = start(&rig, r"printf '5.5\tx'", "tag t\n<parse>\nkeys at,a\ntime_key at\n</parse>").await;
        rig.events.wait_for(1).await;
        assert_eq!(rig.events.events(), [("t".into(), EventTime::new(5, 500_000_000), json!({"a": "x"}))]);
    }

    #[tokio::test]
    async fn a_record_without_a_tag_goes_to_error() {
        let (rig, rest) = (Rig::new(), "<parse>\n@type json\n</parse>\n<extract>\ntag_key t\n</extract>");
        let _input = start(&rig, r#"echo '{"n":1}{"t":"own","n":2}'"#, rest).await;
        assert_eq!(rig.rejects.wait_for(1).await, [json!({"n": 1})]);
        assert_eq!(rig.events.wait_for(1).await, [json!({"n": 2})]);
        assert_eq!(rig.events.events()[0].0, "own");
        assert!(rig.refusal::<Box<dyn Input>>("@type exec\ncommand true").contains("`tag`"));
    }

    #[tokio::test]
    async fn standard_error_is_read_on_request_and_converted() {
        let rig = Rig::new();
        let rest = "tag t\nconnect_mode read_with_stderr\nencoding Shift_JIS\n<parse>\n@type none\n</parse>";
        let _input = start(&rig, r"printf '\225\134\r\n' >&2; echo out", rest).await;
        assert_eq!(rig.events.wait_for(2).await, [json!({"message": "表"}), json!({"message": "out"})]);
    }

    #[tokio::test]
    async fn a_read_takes_one_trip_to_a_remote_parser_and_a_failure_leaves_dead_letters() {
        let rig = Rig::with_remote();
        let _input = start(&rig, r"env printf 'a\nbad\nb\ncrash\nc\n'", &format!("tag t\n{REMOTE_PARSE}")).await;
        assert_eq!(messages(&rig.events.wait_for(2).await), ["1 a", "1 b"]);
        assert_eq!(messages(&rig.dead_letters.wait_for(3).await), ["bad", "crash", "c"]);
    }

    #[tokio::test]
    async fn lines_wait_for_a_parser_that_is_unavailable() {
        let rig = Rig::with_remote();
        let _input =
            start(&rig, r"env printf 'a\nb\n'", "tag t\n<parse>\n@type remote\nfailing_trip 1\n</parse>").await;
        assert_eq!(messages(&rig.events.wait_for(2).await), ["2 a", "2 b"]);
        assert_eq!(rig.dead_letters.records().len(), 0);
    }
}
