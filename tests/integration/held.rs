//! What a buffer or a plugin holds outlives `kill -9` once its source has moved past it.

use crate::support::{Agent, Signal, Sink, forward, free_port, send_acked, tail};

fn relay(port: u16) -> String {
    format!("<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n")
}

fn kill_once_the_position_is_at_the_end(agent: &mut Agent) {
    agent.wait_for_position();
    agent.kill();
}

#[test]
fn a_relay_with_the_default_buffer_keeps_what_it_has_acknowledged() {
    let (port, sink) = (free_port(), Sink::start());
    let mut agent = Agent::new(&(relay(port) + &forward("**", sink.port, "").replace("0.05", "1h")));
    agent.start();
    send_acked(port, "acknowledged");
    agent.kill();
    agent.start();
    agent.signal(Signal::USR1);
    sink.wait_for(1);
    assert_eq!(sink.messages(), ["acknowledged"]);
}

const CONCAT: &str = "<filter app>\n@type concat\nkey message\nmultiline_end_regexp /\\.$/\nseparator +\n</filter>\n";

#[test]
fn concat_keeps_the_lines_that_a_relay_has_acknowledged() {
    let (port, sink) = (free_port(), Sink::start());
    let mut agent = Agent::new(&[&relay(port), CONCAT, &forward("**", sink.port, "")].concat());
    agent.start();
    send_acked(port, "start");
    agent.kill();
    agent.start();
    send_acked(port, "end.");
    sink.wait_for(1);
    assert_eq!(sink.messages(), ["start+end."]);
}

#[test]
fn a_record_of_concat_that_a_stop_cuts_arrives_whole_or_is_a_dead_letter_once_its_filter_is_gone() {
    let sink = Sink::start();
    let config = |filter: &str| [&tail("format none"), filter, &forward("**", sink.port, "")].concat();
    let cri = CONCAT.replace("multiline_end_regexp /\\.$/", "partial_key part\npartial_value yes");
    let mut agent = Agent::new(&config(&cri).replace("format none", "format json"));
    for (lines, count) in [
        ("{\"message\":\"a\",\"part\":\"yes\"}\n", 1),
        ("{\"message\":\"b\",\"part\":\"no\"}\n{\"message\":\"cut\",\"part\":\"yes\"}\n", 2),
    ] {
        agent.append("in.log", lines);
        agent.start();
        agent.wait_for_events("in", count);
        assert_eq!(agent.stop(), Some(0));
    }
    assert_eq!(sink.messages(), ["a+b"]);
    agent.configure(&config(""));
    agent.start();
    assert!(agent.command(&["buffer", "cat"]).1.contains("cut"));
}

#[test]
fn a_saved_draft_is_not_joined_to_a_log_that_is_read_again() {
    let sink = Sink::start();
    let source = tail("format none").replace("pos_file in.pos", "");
    let mut agent = Agent::new(&[&source, CONCAT, &forward("**", sink.port, "")].concat());
    agent.write("in.log", "whole.\ncut\n");
    for _ in 0..2 {
        agent.start();
        agent.wait_for_events("in", 2);
        assert_eq!(agent.stop(), Some(0));
    }
    assert_eq!(sink.messages(), ["cut", "whole.", "whole."]);
}

#[test]
fn an_open_window_is_counted_once() {
    let sink = Sink::start();
    let aggregate = "<match app>\n@type aggregate\ntag sums\ninterval 1d\n</match>\n";
    let mut agent = Agent::new(&[&tail("format none"), aggregate, &forward("sums", sink.port, "")].concat());
    agent.write("in.log", "line\n".repeat(100));
    agent.start();
    kill_once_the_position_is_at_the_end(&mut agent);
    agent.append("in.log", "line\n".repeat(5));
    agent.start();
    agent.wait_for_events("in", 5);
    assert_eq!(agent.stop(), Some(0));
    assert_eq!(sink.events().iter().filter_map(|event| event.record["count"].as_u64()).sum::<u64>(), 105);
}

/// Its filter `pairs` holds a message until the next one comes.
fn with_pairs(config: &str) -> Agent {
    let agent = Agent::new(config);
    agent.write(
        "plugin/filter_pairs.lua",
        "function filter(tag, time, record)
           local first = state.first
           state.first = not first and record.message or nil
           if first then return { message = first .. '+' .. record.message } end
         end",
    );
    agent
}

const PAIRS: &str = "<filter app>\n@type pairs\n</filter>\n";

#[test]
fn what_tailed_lines_have_released_is_safe_before_a_sender_is_answered() {
    let (port, sink) = (free_port(), Sink::start());
    let output = forward("**", sink.port, "").replace("0.05", "1h");
    let mut agent = with_pairs(&[&tail("format none"), &relay(port), PAIRS, &output].concat());
    agent.write("in.log", "");
    agent.start();
    send_acked(port, "a");
    agent.append("in.log", "b\n");
    agent.wait_for_events("in", 1);
    send_acked(port, "c");
    agent.kill();
    agent.start();
    agent.signal(Signal::USR1);
    sink.wait_for(1);
    assert_eq!(sink.messages()[0], "a+b");
}

#[test]
fn what_a_script_holds_in_its_state_arrives_also_after_an_edit_of_its_pattern() {
    let sink = Sink::start();
    let config = [&tail("format none"), PAIRS, &forward("**", sink.port, "")].concat();
    let mut agent = with_pairs(&config);
    agent.write("in.log", "a\n");
    agent.start();
    kill_once_the_position_is_at_the_end(&mut agent);
    agent.configure(&config.replace("<filter app>", "<filter app other>"));
    agent.append("in.log", "b\n");
    agent.start();
    sink.wait_for(1);
    assert_eq!(sink.messages(), ["a+b"]);
}

#[test]
fn a_chunk_that_a_hung_server_never_answers_is_sent_to_its_successor() {
    let port = free_port();
    let hung = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let mut agent = Agent::new(&(tail("format none") + &forward("**", port, "heartbeat_type none")));
    agent.write("in.log", "line\n");
    agent.start();
    // It ends only with the agent's half-close, and the server dies with the bytes unread.
    let (socket, _) = hung.accept().unwrap();
    let mut events = [rustix::event::PollFd::new(&socket, rustix::event::PollFlags::RDHUP)];
    assert_eq!(rustix::event::poll(&mut events, None), Ok(1));
    drop((hung, socket));
    let sink = Sink::start_on(port);
    sink.wait_for(1);
    assert_eq!(sink.messages(), ["line"]);
}

#[test]
fn lines_that_wait_for_a_tick_are_read_again_if_that_fails() {
    let sink = Sink::start();
    let filter = "<filter app>\n@type lua\npath hold.lua\ninterval 0.05\n</filter>\n";
    let mut agent = Agent::new(&[&tail("format none"), filter, &forward("**", sink.port, "")].concat());
    agent.write(
        "hold.lua",
        "local held\nfunction filter(_, _, r) held = r end\nfunction tick() if held then error('no') end end",
    );
    agent.write("in.log", "line\n");
    agent.start();
    agent.wait_for_log("`tick` has failed");
    agent.stop();
    agent.write("hold.lua", "function filter(_, _, record) return record end");
    agent.start();
    sink.wait_for(1);
}
