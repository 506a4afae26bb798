//! `exec_filter` with real programs.

use serde_json::json;

use super::*;
use crate::testing::{Rig, chunk};

async fn start(rig: &Rig, script: &str, rest: &str) -> Box<dyn Output> {
    std::fs::write(rig.folder.path().join("script"), script).unwrap();
    let sections = "<format>\nkeys a\n</format>\n<parse>\nkeys a\n</parse>";
    let output = rig.writer(&format!("@type exec_filter\ncommand exec sh {{DIR}}/script\ntag new\n{rest}\n{sections}"));
    output.start().await.unwrap();
    output
}

#[tokio::test]
async fn a_chunk_larger_than_both_pipes_passes_through_as_data() {
    let (rig, line) = (Rig::new(), "$(echo a); `echo b` \"'");
    let output = start(&rig, "cat", "").await;
    assert_eq!(output.write(&chunk(format!("{line}\n").repeat(20_000).as_bytes(), 20_000)).await, Ok(()));
    output.stop().await;
    assert_eq!(rig.events.records(), vec![json!({"a": line}); 20_000]);
}

#[tokio::test]
async fn a_chunk_that_is_left_in_the_pipe_is_not_delivered() {
    let rig = Rig::new();
    let output = start(&rig, "read -r line; echo $line", "").await;
    assert!(matches!(output.write(&chunk(b"1\n2\n", 2)).await, Err(WriteError::Failed(_))));
    assert!(matches!(output.write(&chunk(b"3\n", 1)).await, Err(WriteError::Unreachable(_))));
    rig.emit_held().await;
    assert!(matches!(output.write(&chunk(b"3\n", 1)).await, Err(WriteError::Unreachable(_))));
    assert_eq!(rig.events.records(), [json!({"a": "1"})]);
}

#[tokio::test]
async fn a_program_that_ends_is_reaped_and_respawned() {
    let rig = Rig::new();
    let output = start(&rig, "read -r line; echo $$", "child_respawn 1").await;
    for count in 1..=3 {
        while output.write(&chunk(b"x\n", 1)).await.is_err() {}
        rig.events.wait_for(count).await;
    }
    output.stop().await;
    for record in &rig.events.records()[..3] {
        assert!(!std::fs::exists(format!("/proc/{}", record["a"].as_str().unwrap())).unwrap());
    }
}

#[tokio::test]
async fn what_a_program_holds_comes_out_at_a_stop_despite_a_full_buffer() {
    let rig = Rig::new();
    let output = start(&rig, "sort", "").await;
    rig.events.set_full(true);
    for (text, count) in [("2\n1\n", 2), ("3\n", 3)] {
        assert_eq!(output.write(&chunk(text.as_bytes(), 1)).await, Ok(()));
        assert!(rig.emit_held().await);
        assert_eq!(rig.events.records(), (1..=count).map(|n| json!({"a": n.to_string()})).collect::<Vec<_>>());
    }
    assert!(!rig.emit_held().await);
}

#[tokio::test]
async fn a_stop_kills_every_group_that_will_not_end() {
    let rig = Rig::new();
    let output = start(&rig, "trap '' TERM; sleep 600 & echo $!; wait", "num_children 2").await;
    let records = rig.events.wait_for(2).await;
    output.stop().await;
    for record in records {
        program::wait_until_gone(record["a"].as_str().unwrap()).await;
    }
}

#[test]
fn senseless_counts_are_refused() {
    for (key, value) in [("num_children", "0"), ("child_respawn", "often")] {
        let refusal = Rig::new().refusal::<Destination>(&format!("@type exec_filter\ncommand cat\n{key} {value}"));
        assert!(refusal.contains(key), "{refusal}");
    }
}
