//! Forms of Fluentd's core that real configurations use.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Agent, Sink, forward, free_port, tail, wait_until};

#[test]
fn the_include_folder_is_read_at_a_start_at_a_reload_and_by_check() {
    let sink = Sink::start();
    let mut agent = Agent::new(&forward("**", sink.port, ""));
    agent.env.push(("FLUENT_CONF_INCLUDE_DIR".into(), agent.path("conf.d").display().to_string()));
    agent.write("conf.d/app.conf", tail("format none"));
    agent.write("in.log", "first\n");
    agent.start();
    sink.wait_for(1);
    let source =
        "config:\n- source:\n    $type: tail\n    path: b.log\n    read_from_head: true\n    tag: b\n    format: none";
    agent.write("conf.d/more/b.yml", source);
    agent.write("b.log", "second\n");
    assert!(agent.reload());
    sink.wait_for(2);
    assert_eq!(sink.messages(), ["first", "second"]);

    agent.write("conf.d/z.conf", "<source>\n@type tial\n</source>");
    let (is_valid, report) = agent.command(&["check"]);
    assert!(!is_valid && report.contains("z.conf:2"), "{report}");
}

#[test]
fn use_logger_decides_between_the_log_file_and_standard_output() {
    let store = |use_logger| {
        format!(
            "<store>\n@type stdout\nuse_logger {use_logger}\ninclude_tag_key true\ntag_key {use_logger}\n</store>\n"
        )
    };
    let config = format!("{}<match app>\n@type copy\n{}{}</match>", tail("format none"), store(true), store(false));
    let agent = Agent::new(&config);
    agent.write("in.log", "event\n");
    let (has_succeeded, printed) = agent.command(&["--once", "-o", "own.log"]);
    let logged = String::from_utf8(agent.read("own.log")).unwrap();
    assert!(has_succeeded && printed.contains("\"false\":") && !printed.contains("\"true\":"), "{printed}");
    assert!(logged.contains("\"true\":") && !logged.contains("\"false\":"), "{logged}");
}

#[test]
fn sections_that_fluentd_passes_over_cause_a_warning_and_change_nothing() {
    let sink = Sink::start();
    let store =
        forward("**", sink.port, "expire_dns_cache nil\ntransport tcp\n<transport tls>\ninsecure true\n</transport>");
    let store = store.replace("<match **>", "<store>").replace("</match>", "</store>");
    let beside = "<secondary>\n@type secondary_file\ndirectory lost\n</secondary>\n<buffer>\n@type file\n</buffer>";
    let source = tail("<parse>\n@type /^(?<number>\\d+) (?<message>.*)/\ntypes number:integer\n</parse>");
    let idle = "<source>\n@type object_space\ntag ruby\ntop 3\n</source>\n";
    let mut agent = Agent::new(&format!("{source}{idle}<match **>\n@type copy\n{store}{beside}\n</match>"));
    agent.write("in.log", "7 seven\n");
    agent.start();
    assert_eq!(sink.wait_for(1)[0].record["number"].as_i64(), Some(7));
    let log = agent.log();
    for warning in
        ["nothing is encrypted", "<secondary> beside the stores", "<buffer> beside", "`object_space` does nothing"]
    {
        assert!(log.contains(warning), "{warning}");
    }
    assert!(!log.contains("is not used"));
}

#[test]
fn a_multipart_form_may_end_after_any_boundary() {
    let port = free_port();
    let sink = Sink::start();
    let source = format!("<source>\n@type http\nbind 127.0.0.1\nport {port}\n</source>\n");
    let mut agent = Agent::new(&(source + &forward("**", sink.port, "")));
    agent.start();
    let part =
        |name: &str, value: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
    let large = "x".repeat(3 << 20);
    for (message, end) in [("a", "--b\r\n"), ("b", "--b"), (&large, "--b\r\n")] {
        let body = part("time", "5") + &part("json", &format!("{{\"message\":\"{message}\"}}")) + end;
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let head = format!("Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {}", body.len());
        write!(socket, "POST /app HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(" 200 "), "{answer}");
    }
    assert!(sink.wait_for(3).iter().all(|event| event.seconds == 5));
    assert!(sink.messages() == ["a", "b", &large]);
}

#[test]
fn storage_has_the_modes_that_it_names() {
    let storage = "<storage>\npath {DIR}/kept/count.json\nmode 0640\ndir_mode 0750\n</storage>";
    let mut agent = Agent::new(&format!(
        "<source>\n@type sample\ntag a\nauto_increment_key n\n{storage}\n</source>\n<match a>\n@type null\n</match>"
    ));
    agent.args = vec!["--umask".into(), "0".into()];
    agent.start();
    wait_until("the count is saved", || agent.path("kept/count.json").exists());
    let mode = |name| agent.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("kept/count.json"), mode("kept")], [0o640, 0o750]);
}

#[test]
fn char_encoding_gives_each_kind_of_format_what_fluentd_gives_it() {
    let file = |name: &str, format| {
        format!(
            "@type file\npath {name}\nappend true\nadd_path_suffix false\nformat {format}\n<buffer []>\n@type memory\n</buffer>\n"
        )
    };
    let text = file("text", "single_value");
    let json = file("json", "json");
    let only = |output: &str| {
        format!(
            "<match other>\n@type stdout\n</match>\n<match app>\n{output}</match>\n<match **>\n@type null\n</match>"
        )
    };
    let both = format!("<match app>\n@type copy\n<store>\n{text}</store>\n<store>\n{json}</store>\n</match>");
    let as_json = "{\"message\":\"日\"}\n".as_bytes();
    let cases = [
        ("utf-8:cp932", "日\n".as_bytes(), only(&text), "text", &b"\x93\xfa\n"[..]),
        ("cp932", b"\x93\xfa\n", only(&text), "text", b"\x93\xfa\n"),
        ("utf-8:cp932", "日\n".as_bytes(), only(&json), "json", as_json),
        ("cp932", b"\x93\xfa\n", only(&json), "json", as_json),
        ("utf-8:cp932", "日\n".as_bytes(), both.clone(), "json", as_json),
    ];
    for (names, line, outputs, name, expected) in cases {
        let filter = format!("<filter app>\n@type record_modifier\nchar_encoding {names}\n</filter>\n");
        let agent = Agent::new(&format!("{}{filter}{outputs}", tail("format none")));
        agent.write("in.log", line);
        let (has_succeeded, printed) = agent.command(&["--once"]);
        assert!(has_succeeded && printed.contains("not in Windows-31J") == (outputs == both), "{printed}");
        assert_eq!(agent.read(name), expected, "{names} {outputs}");
    }
}

#[test]
fn settings_that_would_never_let_a_run_end_are_refused() {
    let source = tail("format none");
    for (rest, cause) in [
        ("<match app>\n@type buffer\n</match>", "needs a `@label`"),
        ("<system>\nwith_source_only true\n</system>\n<match app>\n@type null\n</match>", "holds them back"),
    ] {
        let (has_succeeded, printed) = Agent::new(&format!("{source}{rest}")).command(&["--once"]);
        assert!(!has_succeeded && printed.contains(cause), "{printed}");
    }
}
