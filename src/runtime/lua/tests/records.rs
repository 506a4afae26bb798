//! Records as a script sees them.

use super::*;
use crate::event::EventTime;
use crate::testing::NOW;

#[test]
fn what_is_only_read_keeps_its_bytes() {
    // A bin, a wide 1, a 32-bit float, 2^64-1, an extension, an array of such, a key that is a number, and a null.
    let record =
        b"\x88\xa1b\xc4\x01x\xa1i\xcd\x00\x01\xa1f\xca\x3f\xc0\x00\x00\xa1u\xcf\xff\xff\xff\xff\xff\xff\xff\xff\
                   \xa1e\xd4\x05\x01\xa1a\xdc\x00\x03\xc4\x01y\xc0\x81\xa1k\xcc\x02\x07\x90\xa1z\xc0";
    let mut input = Entries::default();
    input.push(NOW, |out| out.extend(record));
    for body in [
        "return record",
        "record.b, record.i, record.f = record.b, record.i, record.f return record",
        "for name, value in pairs(record) do record[name] = value end return record, time",
        "assert(record.a[3].k == 2 and #record[7] == 0 and record.u > 1 and record.z == nil) return record",
        "assert('' .. record.u == '18446744073709551615') emit(tag, time, record)",
    ] {
        assert_eq!(feed(&mut filter_with(&Rig::new(), body, ""), &input).entries, input, "{body}");
    }
}

#[test]
fn a_record_behaves_as_a_table_with_an_order() {
    let record = json!({"z": 1, "gone": 2, "list": [1, null], "off": false, "none": null});
    let body = "record.gone = nil; record.y = 1; record.x = 2; record.y = 3; record.brief = 1; record.brief = nil
        table.insert(record.list, {b = 1, a = array(), [10] = {}})
        assert(type(record) == 'table' and record.gone == nil and record.off == false and rawget(record, 'z') == 1)
        local names, name = {}, next(record)
        while name do names[#names + 1] = name; name = next(record, name) end
        record.names = table.concat(names, ' '); record.none = nil; record.empty = null
        return record";
    let expected = r#"{"z":1,"list":[1,null,{"10":{},"a":[],"b":1}],"off":false,"y":3,"x":2,"names":"z list off none y x","empty":null}"#;
    assert_eq!(run(body, record).unwrap().to_string(), expected);
}

/// Scalars in a small record take the quick way, and all else the general one.
#[test]
fn any_run_of_changes_gives_what_an_ordered_map_would() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let (size, kinds) = ([3, 14, 62, 90, 900][random.usize(..5)], if random.bool() { 4 } else { 7 });
        let first = |n| (format!("k{n}"), if n % 7 == kinds { json!([n]) } else { json!(n) });
        let original: serde_json::Map<_, _> = (0..size).map(first).collect();
        let (mut model, mut body) = (original.clone(), String::new());
        for step in 0..random.usize(..30) {
            let name = format!("k{}", random.usize(..size.min(12) + 4));
            let (code, new): (String, _) = match (random.usize(..kinds), model.get(&name).cloned()) {
                (0, _) => ("@ = nil".into(), None),
                (1, None) => ("assert(@ == nil)".into(), None),
                (1, Some(old)) => (format!("assert(json.encode(@) == '{old}')"), Some(old)),
                (2, _) if step % 9 == 8 => ("@ = ('x'):rep(9000)".into(), Some(json!("x".repeat(9000)))),
                (2, _) => (format!("@ = ('é'):rep({step})"), Some(json!("é".repeat(step)))),
                (3, _) => (format!("@ = {step}.5"), Some(json!(step as f64 + 0.5))),
                (4, old) => ("for _ in pairs(record) do end".into(), old),
                (_, Some(Json::Array(_))) => (format!("@[1] = {step}"), Some(json!([step]))),
                _ => ("@ = {true}".into(), Some(json!([true]))),
            };
            body += &format!("{}\n", code.replace('@', &format!("record.{name}")));
            match new {
                Some(new) => model.insert(name, new),
                None => model.shift_remove(&name),
            };
        }
        let got = run(&(body.clone() + "return record"), original.into()).unwrap();
        assert_eq!(got.to_string(), Json::from(model).to_string(), "{body}");
    }
}

#[test]
fn a_record_that_is_kept_outlives_its_call() {
    let mut filter = filter_with(&Rig::new(), "local last = kept; kept = record; return last", "");
    assert_eq!(outcome(&mut filter, json!({"a": [1]})), Ok(Json::Null));
    assert_eq!(outcome(&mut filter, json!({"b": 2})), Ok(json!({"a": [1]})));
}

#[test]
fn a_record_that_is_kept_has_its_changes_also_after_a_failed_call() {
    let body = "local last = kept; kept = record; record.n = record.n + 1; assert(last, 'first'); last.late = true
        return last";
    let mut filter = filter_with(&Rig::new(), body, "");
    assert!(outcome(&mut filter, json!({"n": 1})).is_err());
    assert_eq!(outcome(&mut filter, json!({"n": 5})), Ok(json!({"n": 2, "late": true})));
}

#[test]
fn what_is_no_record_is_refused_with_its_cause() {
    for (body, cause) in [
        ("return true", "of type boolean"),
        ("return {1, 2}", "named fields"),
        ("return {f = print}", "cannot hold a function"),
        ("record.own = record return record", "contains itself"),
        ("return {[{}] = 1}", "cannot be a table"),
        ("return {[5] = 1, ['5'] = 2}", "both as a number"),
        ("return record, 'noon'", "number of seconds"),
        ("emit('', nil, record)", "s.lua:2: a tag must"),
        ("emit('a', nil, record) error('late')", "s.lua:2: late"),
        ("record[true] = 1", "s.lua:2: a field's name"),
        ("return {b = {{json.decode('{\"a\":' .. ('['):rep(254) .. (']'):rep(254) .. '}')}}}", "deeper than 256"),
    ] {
        let reason = run(body, json!({"a": 1})).unwrap_err();
        assert!(reason.contains(cause), "{body}: {reason}");
    }
}

#[test]
fn emitted_events_keep_their_order_and_those_of_another_tag_are_routed_anew() {
    let rig = Rig::new();
    let mut filter = filter_with(&rig, "emit(tag, 5.25, {n = 1}) emit('other', nil, {n = 2}) return {n = 3}", "");
    let out = feed(&mut filter, &entries(&[json!({})]));
    assert_eq!(records(&out.entries), [json!({"n": 1}), json!({"n": 3})]);
    assert_eq!(Vec::from_iter(out.entries.iter().map(|event| event.time.nanos())), [250_000_000, NOW.nanos()]);
    for (emitter, batch) in out.released {
        let _ = emitter.unwrap().emit(batch);
    }
    assert_eq!(rig.events.events(), [("other".into(), NOW, json!({"n": 2}))]);
}

/// In a batch, calls follow each other inside Lua, and share one table unless the script may keep it.
#[test]
fn a_batch_gives_what_its_events_give_one_by_one_with_a_table_each() {
    const STATEMENTS: &[&str] = &[
        "record.a = nil",
        "record.time = time",
        "record.n = record.n + 1",
        "if record.n % 3 == 0 then record.list = {record.n} end",
        "if record.inner then record.inner.seen = true end",
        "if record.n % 4 == 0 then record.long = ('x'):rep(record.n * 400) end",
        "if record.n % 5 == 0 then return nil end",
        "if record.n % 6 == 0 then return record, time + 1 end",
        "if record.n % 7 == 0 then emit(tag, time, {before = record.n}) end",
        "if record.n % 8 == 0 then error('eight') end",
        "if record.n % 9 == 0 then return {other = record.a} end",
        "for _ = 1, record.n == 11 and 1e9 or 3000 do end",
    ];
    let mut random = fastrand::Rng::with_seed(28);
    let rig = Rig::new();
    for _ in 0..100 {
        let body = Vec::from_iter((0..random.usize(..5)).map(|_| *random.choice(STATEMENTS).unwrap())).join("\n");
        let mut input = Entries::default();
        for n in 0..25 {
            let mut record = json!({"n": n, "a": random.u8(..)});
            match random.u8(..10) {
                0 => record["inner"] = json!({"b": n}),
                1 => (0..70).for_each(|field| record[format!("f{field}")] = json!(field)),
                _ => {}
            }
            let time = EventTime::new(1000 + n, if random.bool() { random.u32(..1_000_000_000) } else { 0 });
            input.push(time, |out| out.extend(rmp_serde::to_vec(&record).unwrap()));
        }
        let filter = |start| filter_with(&rig, &format!("{start} {body} return record"), "instruction_limit 10000");
        let mut plain = filter("kept = record");
        let mut expected = [Entries::default(), Entries::default()];
        for event in input.iter() {
            let mut one = Entries::default();
            one.push_event(event);
            let out = feed(&mut plain, &one);
            out.entries.iter().for_each(|event| expected[0].push_event(event));
            out.rejected.iter().for_each(|_| expected[1].push_event(event));
        }
        for start in ["", "kept = record"] {
            let out = feed(&mut filter(start), &input);
            assert_eq!([out.entries, out.rejected.unwrap_or_default().0], expected, "{start} {body}");
        }
    }
}
