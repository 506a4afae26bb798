//! Buffers of the real binary, fed by a forward input.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{Agent, TIMEOUT, free_port, wait_until};
use serde_json::json;

#[test]
fn a_file_is_written_although_its_buffer_cannot_be() {
    let port = free_port();
    let mut agent = Agent::new(&format!(
        "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>
         <match app>\n@type file\npath {{DIR}}/out\nappend true\n<format>\n@type single_value\n</format>
         <buffer []>\npath {{DIR}}/taken/buffer\nflush_mode immediate\n</buffer>\n</match>"
    ));
    agent.write("taken", "a file where the buffer needs a folder");
    agent.start();
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    let message = json!(["app", 1_700_000_000, {"message": "one"}, {"chunk": "id"}]);
    client.write_all(&rmp_serde::to_vec(&message).unwrap()).unwrap();
    assert_eq!(rmpv::decode::read_value(&mut client).unwrap()["ack"].as_str(), Some("id"));
    wait_until("the line is written", || agent.read("out.log") == b"one\n");
    agent.wait_for_log("cannot save the buffer");
}

#[test]
fn an_agent_that_is_started_twice_leaves_the_chunks_of_the_first_alone() {
    let tail = "@type tail\npath {DIR}/in.log\npos_file {DIR}/pos\ntag app\nformat none".to_owned();
    for source in [tail, format!("@type forward\nbind 127.0.0.1\nport {}", crate::support::free_port())] {
        let config = format!(
            "<source>\n{source}\n</source>\n<match app>\n@type null\n<buffer>\n@type file\npath {{DIR}}/buffer\n</buffer>\n</match>"
        );
        let mut first = Agent::new(&config);
        first.start();
        // A chunk that the first is still writing, which a start would clear away.
        let draft = format!("buffer/buffer.b{}.log.part", "1".repeat(32));
        first.write(&draft, "half");
        let mut second = Agent::new(&config.replace("{DIR}", first.dir().to_str().unwrap()));
        assert!(!second.try_start(crate::support::TIMEOUT));
        assert_eq!((second.wait(), first.read(&draft)), (Some(1), b"half".to_vec()), "{}", second.log());
    }
}
