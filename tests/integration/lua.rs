//! Lua plugins in the real binary, and those in `plugin-examples`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{Agent, Sink, example, free_port, tailfwd, wait_until};

const TAIL: &str = "<source>\n@type tail\npath in.log\npos_file in.pos\nread_from_head true\ntag app";

/// An agent, not yet started, on one of the examples' configurations.
fn plugin_example(name: &str, port: u16) -> Agent {
    let mut agent = example("plugin-examples", &format!("{name}.conf"));
    agent.configure(&String::from_utf8(agent.read(&agent.config_name)).unwrap().replace("8081", &port.to_string()));
    agent.args = vec!["-p".into(), "plugin-examples".into()];
    agent
}

fn run_until(name: &str, printed: &[&str]) -> String {
    let mut agent = plugin_example(name, free_port());
    agent.start();
    printed.iter().for_each(|text| agent.wait_for_log(text));
    assert_eq!(agent.stop(), Some(0));
    assert!(agent.log().lines().all(|line| !line.contains("[warn]") || line.contains("no pos_file")));
    agent.log()
}

#[test]
fn the_examples_do_what_they_say() {
    run_until("hostname", &[r#" {"status":200,"message":"ok"}"#]);
    let masked = r#"{"status":200,"user":{"mail":"***@example.com","Password":"***"},"note":null}"#;
    run_until("mask", &[masked, "card ***1111 declined for order 1700000000123"]);
    assert!(run_until("status_counts", &[r#""ok""#]).contains(r#"status_counts: {"200":2,"402":1}"#));
    run_until("webhook", &[r#"Z","record":{"status":200,"message":"ok"},"tag":"app"}"#]);
}

#[test]
fn the_feed_example_resumes_after_a_restart_and_stops_while_it_waits() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut agent = plugin_example("json_feed", server.local_addr().unwrap().port());
    for after in [0, 2] {
        agent.start();
        let (mut socket, feed) = (server.accept().unwrap().0, include_str!("../../plugin-examples/feed.json"));
        let head =
            Vec::from_iter(BufReader::new(&socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        assert_eq!(head[0], format!("GET /feed.json?after={after} HTTP/1.1"));
        if after == 0 {
            write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{feed}", feed.len()).unwrap();
            agent.wait_for_log(r#"feed: {"id":2,"deploy":"search"}"#);
        }
        assert_eq!(agent.stop(), Some(0));
    }
}

#[test]
fn the_two_ports_give_the_bytes_of_the_built_in_plugins() {
    let texts = [&b"plain\n\n \t\r\ncaf\xc3\xa9 \x82\xa0\0%s\n"[..], &[b'x'; 70_000], b"\n"].concat();
    let records = br#"{"hostname":"a","message":{"k":[1.0,null,"\n"]}}
        {"message":1e15}
        {"hostname":18446744073709551615,"message":null,"log":false}
"#;
    for (parse, format, input, count) in [
        ("none_with_hostname", "msgpack", &texts[..], 5),
        ("none_with_hostname\nmessage_key log\nhostname h.example", "msgpack", &texts, 5),
        ("none_with_hostname", "hostname_and_message", &texts, 5),
        ("json", "hostname_and_message", records, 3),
        ("json", "hostname_and_message\nmessage_key log\nnewline crlf", records, 3),
    ] {
        let [built_in, ported] = [false, true].map(|is_lua| {
            let mut agent = plugin_example("hostname", 0);
            agent.args.retain(|_| is_lua);
            agent.configure(&format!(
                "{TAIL}\n<parse>\n@type {parse}\n</parse>\n</source>\n<filter app>\n@type stdout\n</filter>
                 <match app>\n@type file\npath {{DIR}}/out\nappend true\n<format>\n@type {format}\n</format>
                 <buffer []>\n@type memory\n</buffer>\n</match>"
            ));
            agent.write("in.log", input);
            agent.start();
            wait_until("all lines are read", || agent.log().matches(" app: ").count() == count);
            assert_eq!(agent.stop(), Some(0));
            agent.read("out.log")
        });
        assert!(!built_in.is_empty() && built_in == ported, "{parse} and {format}");
    }
}

#[test]
fn a_hundred_edits_under_load_lose_and_repeat_nothing_and_leak_no_memory() {
    let sink = Sink::start();
    let mut agent = Agent::new(&format!(
        "{TAIL}\nformat none\n</source>\n<filter app>\n@type number\n</filter>
         <match app>\n@type forward\nflush_interval 0.05\n<server>\nhost 127.0.0.1\nport {}\n</server>\n</match>",
        sink.port
    ));
    // A machine that outlived its edit would leave its ballast behind.
    let script = |version| {
        format!(
            "ballast = ('x'):rep(1 << 20)
             function filter(_, _, r) state.n = (state.n or -1) + 1; r.n, r.version = state.n, {version}; return r end"
        )
    };
    agent.write("plugin/filter_number.lua", script(0));
    agent.write("in.log", "");
    agent.start();
    let (mut written, mut levels) = (0, Vec::new());
    for version in 1..=100 {
        agent.write("plugin/new", script(version));
        fs::rename(agent.path("plugin/new"), agent.path("plugin/filter_number.lua")).unwrap();
        wait_until("the edit has been reloaded", || {
            agent.append("in.log", String::from_iter((written..written + 20).map(|line| format!("{line}\n"))));
            written += 20;
            agent.log().matches("has been reloaded").count() == version
        });
        levels.push(agent.resident_kib());
    }
    sink.wait_for(written);
    assert_eq!(agent.stop(), Some(0));
    sink.drain();
    let number = |event: &crate::support::Event, key: &str| event.record[key].as_u64().unwrap();
    let mut events = sink.events();
    events.sort_by_key(|event| number(event, "n"));
    assert!(events.iter().map(|event| number(event, "n")).eq(0..written as u64));
    assert!(events.iter().all(|event| event.bytes("message") == Some(number(event, "n").to_string().as_bytes())));
    assert!(events.is_sorted_by_key(|event| number(event, "version")) && number(&events[written - 1], "version") >= 99);
    let [early, late] = [&levels[10..20], &levels[90..]].map(|levels| *levels.iter().min().unwrap());
    println!("{written} events; {early} KiB after 10 edits, and {late} KiB after 90");
    assert!(late < early + (16 << 10), "{levels:?}");
}

#[test]
fn a_retagged_event_passes_the_script_that_emitted_it() {
    let mut agent = Agent::new(&format!(
        "{TAIL}\nformat none\n</source>\n<match early>\n@type stdout\n</match>
         <filter **>\n@type fork\n</filter>\n<match app.*>\n@type stdout\n</match>"
    ));
    agent.write("plugin/filter_fork.lua", "function filter(tag, _, r) emit('early', 0, r) emit(tag .. '.x', 0, r) end");
    agent.write("in.log", "a\n");
    agent.start();
    agent.wait_for_log(r#"app.x: {"message":"a"}"#);
    assert_eq!(agent.log().matches(" early: ").count(), 1);
}

#[test]
fn scripts_are_listed_and_ruby_files_are_named() {
    let agent = plugin_example("mask", 0);
    let printed = |arguments: &str| {
        let mut command = tailfwd();
        let output = command.args(arguments.split(' ')).current_dir(agent.dir()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(printed("plugins -p plugin-examples").contains("- `webhook`: Posts each chunk to a URL"));
    let page = printed("plugins -p plugin-examples webhook");
    assert!(page.contains("- `url` (string, required): Where to post."), "{page}");

    agent.write("plugin/parser_none_with_hostname.rb", "");
    agent.write("plugin/out_pager.rb", "");
    let check = |output: &str| {
        agent.write(
            "c.conf",
            format!("{TAIL}\nformat none_with_hostname\n</source>\n<match **>\n@type {output}\n</match>"),
        );
        printed("check -p plugin-examples/absent -c c.conf")
    };
    assert!(check("null").contains("plugin/parser_none_with_hostname.rb, and there is no Fluentd"));
    agent.write("plugin/parser_none_with_hostname.builtin", "");
    assert!(check("null").contains("the configuration is valid"));
    assert!(
        check("pager").contains("plugin/out_pager.rb, and there is no Fluentd")
            && check("pager").contains("porting-plugins.md")
    );
    agent.write("plugin/out_pager.lua", "params = { number = 1 } function write() end");
    assert!(check("pager\nnumbr 2").contains("did you mean `number`?"));
}

#[test]
fn the_ports_in_the_guide_do_what_their_ruby_does() {
    let mut agent = Agent::new(&format!(
        "{TAIL}\nformat pairs\n</source>\n<filter app>\n@type every\nnth 2\n</filter>
         <match app>\n@type stdout\nformat brief\nfields n, sampled\n</match>"
    ));
    let scripts = include_str!("../../docs/porting-plugins.md").split("```lua").skip(1);
    for (name, script) in ["parser_pairs", "formatter_brief", "filter_every"].into_iter().zip(scripts) {
        agent.write(&format!("plugin/{name}.lua"), script.split("```").next().unwrap());
    }
    agent.write("in.log", "n=1\nn=2 level=Error at=2026-01-01T01:02:03Z\nn=3 at=2026-01-01T04:05:06Z\n");
    agent.start();
    agent.wait_for_log("01:02:03 app 2 \n04:05:06 app 3 2\n");
    assert!(!agent.log().contains("app 1"));
}
