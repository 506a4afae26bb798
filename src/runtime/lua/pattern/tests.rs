//! Lua's patterns, as this module runs them.

use mlua::{Function, Lua};

use crate::runtime::lua::budget::Budget;

/// Everything that the four functions make of a subject and a pattern, as one text.
pub(super) const SURVEY: &str = r#"
    local function show(...) local all = table.pack(...) for i = 1, all.n do all[i] = tostring(all[i]) end
      return table.concat(all, ",") end
    return function(s, p, init)
      local each = {}
      for a, b in s:gmatch(p, init) do each[#each + 1] = show(a, b) end
      return table.concat({ show(s:find(p, init)), show(s:find(p, init, true)), show(s:match(p, init)),
        table.concat(each, ";"), show(s:gsub(p, "<%1%%%0>")), show(s:gsub(p, { a = 1, b = false }, init)),
        show(s:gsub(p, function(a, b) return b and show(b, a) end)) }, " | ")
    end"#;

#[test]
fn results_are_those_of_luas_own_matcher() {
    let (own, counted) = (Lua::new(), Lua::new());
    super::install(&counted, Budget::install(&counted, u64::MAX).unwrap(), usize::MAX).unwrap();
    let [own, counted]: [Function; 2] = [&own, &counted].map(|lua| lua.load(SURVEY).eval().unwrap());
    let pieces = "a b . %a %d %S %w %p %% %. [ab] [^a] [a-c1] []a] [^]] [a-] [%d-] [%]] * + - ? * + ( ) () (.) (a*) (%w+) ^ $ \
                  %1 %2 %b() %baa %f[%w] %f[^a] ] é";
    let (pieces, mut random, mut compared) = (Vec::from_iter(pieces.split(' ')), fastrand::Rng::with_seed(8), 0);
    for _ in 0..6000 {
        let pattern = String::from_iter((0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]));
        let subject =
            Vec::from_iter((0..random.usize(..9)).map(|_| *random.choice(b"aaabb1 ()-]^\0\xc3\xa9").unwrap()));
        let arguments = (mlua::BString::from(subject), pattern.as_str(), random.bool().then(|| random.i64(-9..10)));
        let [expected, got] = [&own, &counted].map(|survey| survey.call::<mlua::BString>(arguments.clone()).ok());
        // Lua finds a mistake only once a match gets as far as it.
        if super::Pattern::new(pattern.as_bytes(), true).is_ok() {
            assert_eq!(got, expected, "{arguments:?}");
            compared += 1;
        } else {
            assert_eq!(got, None, "{arguments:?}");
        }
    }
    assert!(compared > 4000, "{compared}");
}

#[test]
fn masking_patterns_finish_on_a_long_word() {
    let lua = Lua::new();
    super::install(&lua, Budget::install(&lua, 2_000_000).unwrap(), usize::MAX).unwrap();
    let word = "0123456789abcdef".repeat(6400);
    for pattern in ["[%w.]+@[%w.]+", "(%S-)@(%S+)", "%w+[%w.]*@[%w.]+"] {
        let mask: Function = lua.load("return function(s, p) return (s:gsub(p, '*')) end").eval().unwrap();
        assert_eq!(mask.call::<String>((format!("{word} a@b.c"), pattern)).unwrap(), format!("{word} *"));
    }
}
