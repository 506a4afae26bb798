//! The hot path allocates nothing for each event.
//!
//! This program is also the agent under test: with `-c` it runs tailfwd on an allocator that counts.

pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libtest_mimic::{Arguments, Trial};
use support::{Agent, Sink, forward, free_port, tail, wait_until};

const LINES: usize = 20_000;
/// Batches and chunks do allocate, and there is one for a thousand lines or so.
const LINES_FOR_EACH_ALLOCATION: usize = 4;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator as it came.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

type Line = fn(usize) -> String;

fn access(n: usize) -> String {
    let (minute, second) = (n / 60 % 60, n % 60);
    format!(r#"10.0.0.1 - - [01/Jan/2025:10:{minute:02}:{second:02} +0000] "GET /é/{n} HTTP/1.1" 200 {n} "-" "curl/8""#)
}

fn json(n: usize) -> String {
    format!(r#"{{"time":{n},"level":"INFO","text":"a \"quoted\" é","took":{n}.5,"more":{{"list":[1,null]}}}}"#)
}

fn delimited(n: usize) -> String {
    format!("app{}|GET|{n}", n % 2)
}

/// All allocations of a run in which so many lines pass through.
fn allocations(parse: &str, rules: &str, line: Line, lines: usize) -> usize {
    let sink = Sink::start();
    let source = tail(&format!("<parse>\n{parse}\n</parse>"));
    let mut agent = Agent::new(&format!("{source}{}", rules.replace("{OUT}", &forward("**", sink.port, ""))));
    agent.executable = std::env::current_exe().unwrap();
    let schema = r#"{"fields": ["method", "size"], "logstore": "web"}"#;
    agent.write("schemas.json", format!(r#"{{"app0": {schema}, "app1": {schema}}}"#));
    agent.write("in.log", (0..lines).map(|n| line(n) + "\n").collect::<String>());
    agent.start();
    wait_until("all lines have arrived", || sink.count() == lines);
    agent.stop();
    agent.log().rsplit_once("allocations: ").unwrap().1.trim().parse().unwrap()
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some("-c") {
        let status = tailfwd::main();
        println!("allocations: {}", ALLOCATIONS.load(Relaxed));
        return status;
    }
    let filters = "<filter **>\n@type grep\n<exclude>\nkey level\npattern /^DEBUG$/\n</exclude>\n</filter>
        <filter **>\n@type record_transformer\nremove_keys more\n<record>\nfrom ${tag}\n</record>\n</filter>\n{OUT}";
    let multi_format = "@type multi_format\nformat_key format\n<pattern>\nformat json\n</pattern>
        <pattern>\nformat /^(?<host>[0-9.]+) (?<rest>.*)$/\n</pattern>\n<pattern>\nformat none\n</pattern>";
    let port = free_port();
    let relay = format!(
        "{}<source>\n@type forward\nbind 127.0.0.1\nport {port}\n@label @ON\n</source>\n<label @ON>\n{{OUT}}</label>",
        forward("**", port, "").replace("@id out", "")
    );
    let cases: [(&str, &str, &str, Line); 8] = [
        ("raw", "@type none", "{OUT}", access),
        ("relay", "@type none", &relay, access),
        ("json", "@type json", "{OUT}", json),
        ("nginx", "@type nginx", "{OUT}", access),
        ("regexp", "@type regexp\nexpression /^(?<host>[^ ]+) (?<rest>.*)$/", "{OUT}", access),
        ("multi_format", multi_format, "{OUT}", |n| [json, access, delimited][n % 3](n)),
        ("psv_schema", "@type psv_schema\nschema_path {DIR}/schemas.json", "{OUT}", delimited),
        ("filters", "@type json", filters, json),
    ];
    let trials = cases.map(|(name, parse, rules, line)| {
        let (parse, rules) = (parse.to_owned(), rules.to_owned());
        Trial::test(name, move || {
            let [few, many] = [1, LINES].map(|lines| allocations(&parse, &rules, line, lines));
            assert!(many < few + LINES / LINES_FOR_EACH_ALLOCATION, "{few} for one line, and {many} for {LINES}");
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}
