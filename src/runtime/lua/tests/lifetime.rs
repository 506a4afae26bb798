//! What lasts through edits and restarts.

use super::*;
use crate::runtime::lua::Script;

const KEEPING: &str = "function filter(tag, time, record)
    if record.keep then
      state = { [1] = 'one', [2.5] = false, ['1'] = array(), [true] = null, raw = '\\xff', record = record, f = print }
      state.own, record.keep = state, nil
    end
    return { state[1], state[2.5], state['1'], state[true], #state.raw, state.record, all = state.own == state and state.f == nil }
  end";

/// One run of an agent with one event.
async fn run_once(rig: &Rig, record: Json) -> Result<Json, String> {
    let mut filter = build(rig, KEEPING, "").unwrap();
    let script = rig.services.lock().pop().unwrap();
    script.start().await;
    let result = outcome(&mut filter, record);
    script.close().await;
    result
}

#[tokio::test]
async fn state_outlives_a_restart_with_its_types_and_without_what_cannot_be_kept() {
    let rig = Rig::new();
    run_once(&rig, json!({"keep": true, "z": [], "a": u64::MAX})).await.unwrap();
    let expected = r#"{"1":"one","2":false,"3":[],"4":null,"5":1,"6":{"z":[],"a":18446744073709551615},"all":true}"#;
    assert_eq!(run_once(&rig, json!({})).await.unwrap().to_string(), expected);
}

#[tokio::test]
async fn a_damaged_state_is_put_aside() {
    let rig = Rig::new();
    run_once(&rig, json!({"keep": true})).await.unwrap();
    let stored =
        std::fs::read_dir(rig.environment.state_folder.join("plugins")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&stored, b"\x92\x01\x81").unwrap();
    assert!(run_once(&rig, json!({})).await.unwrap_err().contains("field 'raw'"));
    assert_eq!(std::fs::read(stored.with_added_extension("unread")).unwrap(), b"\x92\x01\x81");
}

#[test]
fn an_edit_of_a_module_takes_over_and_a_broken_one_leaves_no_trace() {
    let rig = Rig::new();
    let write = |name: &str, text: &str| std::fs::write(rig.folder.path().join(name), text).unwrap();
    write("s.lua", "local m = require 'm' function format() state.n = (state.n or 0) + 1 return m .. state.n end");
    write("m.lua", "return 'a'");
    let root = config::parse(&format!("path {}/s.lua", rig.folder.path().display()), "test.conf").unwrap();
    let options = crate::runtime::lua::ScriptOptions {
        kind: crate::runtime::lua::ScriptKind::Formatter,
        path: root.untracked().value("path").unwrap(),
        http: None,
    };
    let script = Script::new(&crate::plugin::Setup::new(root.untracked(), &rig), options).unwrap();
    let (input, mut out) = (entries(&[json!({})]), Vec::new());
    for (name, text) in [
        ("m.lua", "return 'a'"),
        ("m.lua", "return 'b'"),
        ("m.lua", "state.n = 50 return require 'late'"),
        ("late.lua", "state.n = 3 return 'c'"),
    ] {
        write(name, text);
        script.look_for_edit();
        script.locked(|held| held.interpreter().format(TAG, input.iter().next().unwrap(), 0, &mut out)).unwrap();
    }
    assert_eq!(out, b"a1b2b3c4");
}
