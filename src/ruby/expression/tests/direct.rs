//! The fast path gives what the interpreter gives.

use super::*;

fn code(random: &mut fastrand::Rng, depth: usize) -> String {
    let leaves = r#"record["a"] record["a"] record["a"] record["b"] record["b"] record["z"] record.dig("a","k",0)
        record.dig("b",-1) nil true false 7 -2 7.0 0.5 9007199254740993 "a/b" "" "7""#;
    let calls = r#"["k"] [0] [-2] .first .last .dig("k") &.dig("k",1) .dig(0,"k") .split("/")[1] .split("/")[-2]
        .split("/").last .split("/").first &.split("/")&.last &.split("/")[0] .split("a")[0] .start_with?("a")
        .end_with?("b") .include?("/") .empty? &.empty? .nil? .to_s .to_i &.to_i"#;
    let pick = |random: &mut fastrand::Rng, words: &'static str| {
        random.choice(Vec::from_iter(words.split_whitespace())).unwrap()
    };
    match random.u8(..if depth == 0 { 1 } else { 9 }) {
        0..2 => pick(random, leaves).into(),
        2..5 => format!("({}){}", code(random, depth - 1), pick(random, calls)),
        5 => format!("!({})", code(random, depth - 1)),
        6 => format!("({}) ? ({}) : ({})", code(random, depth - 1), code(random, depth - 1), code(random, depth - 1)),
        _ => format!(
            "({}) {} ({})",
            code(random, depth - 1),
            pick(random, "== != < <= > >= && ||"),
            code(random, depth - 1)
        ),
    }
}

#[test]
fn what_it_writes_is_what_the_interpreter_writes() {
    let values =
        br#"null true false 7 -2 7.0 0.5 NaN 9007199254740992 9007199254740993 18446744073709551615 "" "7" "+07"
        "7x" "a/b" "/a//b//" "//" "a/\u00e9/b" [] [7,"a/b"] [{"k":7}] {} {"k":[7,null]} {"k":"a/b"} {"k":false}"#;
    let mut values = Vec::from_iter(values.split(u8::is_ascii_whitespace).filter(|value| !value.is_empty()));
    values.extend([&b"\"a\x80/\xe3b\""[..], b"\"\xe3/\x81b\""]);
    let mut random = fastrand::Rng::with_seed(28);
    let mut workspace = Workspace::default();
    let mut written = 0;
    for _ in 0..3000 {
        let code = code(&mut random, 2);
        let expression = compile(&code).unwrap();
        let direct = DirectExpression::of(&expression).expect(&code);
        for _ in 0..20 {
            let [a, b] = [(); 2].map(|()| values[random.usize(..values.len())]);
            let text = [br#"{"a":"#, a, br#","b":"#, b, b"}"].concat();
            let [mut packed, mut fast, mut plain] = [const { Vec::new() }; 3];
            json::read(Text::new(&text), &mut packed).unwrap();
            let event = Event { time: NOW, record: Record::new(&packed), bytes: &[] };
            if direct.write(event.record, &mut fast).is_some() {
                let machine = workspace.start("a", event, TimeAs::Time, false);
                let outcome = machine.result_of(&expression).and_then(|result| machine.write(result, &mut plain));
                assert!(outcome.is_ok(), "{code} on {}", text.escape_ascii());
                written += 1;
            }
            assert_eq!(fast, plain, "{code} on {}", text.escape_ascii());
        }
    }
    assert!(written > 20_000, "{written}");
}
