//! What schemas and matchers cost for each line: `cargo bench --bench routing`.
//!
//! The real binary tails a backlog into the `null` output. The cases take turns, and the best run of each counts.

#[path = "../tests/support/mod.rs"]
pub mod support;

use std::fs;

use serde_json::{Value as Json, json};
use support::{Agent, wait_until};

const LINES: usize = 1_000_000;
const ROUNDS: usize = 7;
const FIELDS: [&str; 7] = ["remote", "method", "path", "code", "size", "referer", "agent"];
const PSV: &str = "@type psv_schema\nschema_path {DIR}/schemas.json";
/// The first comparison always holds, so that both are made. One line in six passes the second.
const MATCH: &str = "<match **>\n@type null\nmessage_matcher method != 'HEAD' && code >= 500\n</match>";

struct Case {
    name: &'static str,
    agent: Agent,
    lines: String,
    best: f64,
}

impl Case {
    fn new(name: &'static str, parse: &str, rules: &str, schemas: usize, logstores: usize) -> Self {
        let agent = Agent::new(&format!(
            "<source>\n@type tail\npath {{DIR}}/in.log\npos_file {{DIR}}/in.pos\nread_from_head true\ntag app
             <parse>\n{parse}\n</parse>\n</source>\n{rules}\n<match **>\n@type null\n</match>"
        ));
        let schema = |n| (format!("app{n:03}"), json!({"fields": FIELDS, "logstore": format!("s{}", n % logstores)}));
        agent.write("schemas.json", Json::Object((0..schemas).map(schema).collect()).to_string());
        let mut random = fastrand::Rng::with_seed(1);
        let line = |n| {
            let (id, code) = (random.usize(..schemas), [200, 200, 200, 304, 404, 500][random.usize(..6)]);
            let (host, size) = (random.u8(..), random.u16(..));
            let agent = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0";
            format!("app{id:03}|203.0.113.{host}|GET|/api/v2/orders/{n}|{code}|{size}|https://example.com/|{agent}\n")
        };
        Self { name, agent, lines: (0..LINES / 10).map(line).collect(), best: f64::INFINITY }
    }

    fn run(&mut self) {
        self.agent.write("in.log", "");
        self.agent.write("in.pos", "");
        self.agent.start();
        let (before, backlog) = (self.cpu_nanoseconds(), self.lines.repeat(10));
        self.agent.append("in.log", &backlog);
        let end = format!("\t{:016x}\t", backlog.len());
        wait_until("all is read", || String::from_utf8_lossy(&self.agent.read("in.pos")).contains(&end));
        self.best = self.best.min((self.cpu_nanoseconds() - before) / LINES as f64);
        assert!(!self.agent.log().contains("[warn]"));
        self.agent.kill();
        self.agent.write("in.log", "");
    }

    fn cpu_nanoseconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.agent.pid())).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

fn main() {
    let mut cases = [
        Case::new("unparsed", "@type none", "", 3, 3),
        Case::new("3 schemas", PSV, "", 3, 3),
        Case::new("1,000 schemas, 3 logstores", PSV, "", 1000, 3),
        Case::new("1,000 schemas, 1,000 logstores", PSV, "", 1000, 1000),
        Case::new("3 schemas and a matcher", PSV, MATCH, 3, 3),
    ];
    for _ in 0..ROUNDS {
        cases.iter_mut().for_each(Case::run);
    }
    cases.iter().for_each(|case| println!("{:32}{:6.0} ns for each line", case.name, case.best));
    let [unparsed, three, many, many_tags, matched] = cases.map(|case| case.best);
    let [many, many_tags] = [many, many_tags].map(|cost| 100.0 * (cost / three - 1.0));
    println!("1,000 schemas cost {many:+.0}% against 3, and {many_tags:+.0}% with a logstore each");
    println!("parsing costs {:.0} ns, and the matcher {:.0} ns", three - unparsed, matched - three);
}
