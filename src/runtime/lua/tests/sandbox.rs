//! What a script cannot do.

use super::*;

const TIGHT: &str = "instruction_limit 200000\nmemory_limit 4m";

#[test]
fn nothing_reaches_outside() {
    let absent =
        "io, debug, package, coroutine, http, dofile, loadfile, os.execute, os.remove, os.exit, os.getenv, string.dump";
    assert_eq!(values(absent), json!([]));
    assert!(values(r"load('\27Lua', 'x', 'b')")[1].as_str().unwrap().contains("binary chunk"));
    for name in ["../s", "/etc/passwd", "a..b", ""] {
        assert!(run(&format!("require '{name}'"), json!({})).unwrap_err().contains("a module's name"));
    }
    assert!(refusal(b"\x1bLua\x54\x00", "").contains("binary chunk"));
}

#[test]
fn a_runaway_costs_one_event() {
    let (work, memory) = ("`instruction_limit`", "`memory_limit`");
    for (runaway, cause) in [
        ("while true do end", "s.lua:2: the call has used up its `instruction_limit`"),
        ("while true do pcall(function() while true do end end) end", work),
        ("do return pcall(function() while true do end end) end", work),
        ("xpcall(function() while true do end end, function() while true do end end)", work),
        ("local function f() local x <close> = setmetatable({}, {__close = f}) while true do end end f()", work),
        ("load(function() while true do end end)", work),
        ("error(setmetatable({}, {__tostring = function() while true do end end}))", work),
        ("setmetatable({}, {__gc = function() while true do end end})", "`__gc`"),
        ("('a'):rep(40):find('(a)' .. ('a*'):rep(20) .. 'b%1')", work),
        ("('a'):rep(9000):gsub('(.-)b%1', '')", work),
        ("for _ in ('('):rep(9000):gmatch('%b()') do end", work),
        ("table.move({}, 1, math.maxinteger - 1, 2)", work),
        ("table.insert(setmetatable({}, {__len = function() return 1 << 60 end}), 1, 1)", work),
        ("local t = {} for _ = 1, 60 do t = {t, t} end json.encode(t)", work),
        ("do return {a = array{[1 << 50] = 1}} end", work),
        ("local function f() return 1 + f() end f()", "_limit`"),
        ("local function f() ('a'):gsub('a', f) end f()", "stack overflow"),
        ("local m = {} m.__tostring = function(o) print(o) end print(setmetatable({print}, m))", "stack overflow"),
        ("('x'):rep(1 << 30)", memory),
        ("while true do pcall(string.rep, 'x', 1 << 30) end", memory),
        ("local s = ('x'):rep(1000) s:gsub('', s:rep(10))", memory),
        ("local s = ('x'):rep(99999) while true do emit(tag, time, {s = s}) end", memory),
        ("local s = ('x'):rep(999) for i = 1, 1e9 do hog = {hog, s .. i} end", memory),
        ("local s = ('x'):rep(999) for i = 1, 1e9 do state[i] = s .. i end", memory),
    ] {
        let body = format!("if record.bad then {runaway} end\nreturn {{s = #('y'):rep(99999) + #(''):rep(1 << 60)}}");
        let mut filter = filter_with(&Rig::new(), &body, TIGHT);
        for _ in 0..2 {
            let reason = outcome(&mut filter, json!({"bad": true})).unwrap_err();
            assert!(reason.contains(cause), "{runaway}: {reason}");
            assert_eq!(outcome(&mut filter, json!({})), Ok(json!({"s": 99999})), "{runaway}");
        }
    }
}

#[test]
fn few_instructions_on_much_data_run_out_of_time() {
    let mut filter = filter_with(&Rig::new(), "local s = ('x'):rep(1 << 20) while true do local _ = s:upper() end", "");
    assert!(outcome(&mut filter, json!({})).unwrap_err().contains("CPU time"));
}

#[test]
fn a_hog_in_a_global_leaves_state_alone() {
    let body = "state.n = (state.n or 0) + 1
        for i = 1, record.bad and 1e9 or 0 do hog = {hog, ('x'):rep(999) .. i} end return {n = state.n}";
    let mut filter = filter_with(&Rig::new(), body, TIGHT);
    outcome(&mut filter, json!({"bad": true})).unwrap_err();
    assert_eq!(outcome(&mut filter, json!({})), Ok(json!({"n": 2})));
}

#[test]
fn a_batch_cannot_multiply_the_memory_limit() {
    let mut filter =
        filter_with(&Rig::new(), "big = big or ('x'):rep(1 << 20) return record.big and {s = big} or record", TIGHT);
    let out = feed(&mut filter, &entries(&[vec![json!({"big": true}); 50], vec![json!({})]].concat()));
    assert_eq!((out.entries.count(), out.rejected.unwrap().0.count()), (4, 47));
}

#[test]
fn a_long_line_gets_a_budget_to_match() {
    let mut filter = filter_with(&Rig::new(), "return {n = select(2, record.line:gsub('%s+', ''))}", TIGHT);
    assert_eq!(outcome(&mut filter, json!({"line": "ab ".repeat(100_000)})), Ok(json!({"n": 100_000})));
}

#[test]
fn ordinary_errors_can_be_caught_as_text() {
    let caught =
        values("select(2, pcall(error, 'own', 0)), type(select(2, pcall(regex, '('))), xpcall(error, tostring, 7)");
    assert_eq!(caught, json!(["own", "string", false, "7"]));
}

#[test]
fn a_state_that_can_grow_no_further_does_not_fail_every_event() {
    let body = "repeat state.n = (state.n or 0) + 1; state[-state.n] = true until not record.fill return record";
    let mut filter = filter_with(&Rig::new(), body, "memory_limit 4m");
    outcome(&mut filter, json!({"fill": true})).unwrap_err();
    let out = feed(&mut filter, &entries(&vec![json!({}); 100]));
    assert_eq!(out.entries.count(), 93);
}

#[test]
fn a_formatter_cannot_multiply_the_memory_limit() {
    let script = "big = ('x'):rep(1 << 20) function format() return big end";
    let mut formatter: Box<dyn crate::plugin::Formatter> = build(&Rig::new(), script, TIGHT).unwrap();
    let input = entries(&vec![json!({}); 50]);
    for _ in 0..2 {
        formatter.begin_batch();
        assert_eq!(input.iter().filter(|&event| formatter.format(TAG, event, &mut Vec::new()).is_ok()).count(), 4);
    }
}

#[test]
fn a_script_that_holds_under_half_of_its_memory_never_runs_out() {
    for kept in [1750, 1850] {
        let body = format!(
            "cache, pad, n = cache or {{}}, pad or ('x'):rep(2000), (n or 0) + 1
            cache[n % {kept} + 1] = table.concat({{pad, n}}) return record"
        );
        let input = entries(&vec![json!({"message": "a line"}); 12_000]);
        assert_eq!(feed(&mut filter_with(&Rig::new(), &body, "memory_limit 8m"), &input).entries.count(), 12_000);
    }
}
