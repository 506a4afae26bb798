//! Escape analysis on Lua 5.4 bytecode: whether a function can keep an argument after it has returned.
//!
//! It cannot if it only indexes the argument and returns it. Any other use counts as an escape, and so does any
//! bytecode that is not understood.

use mlua::Function;

const SIGNATURE: &[u8] = b"\x1bLua\x54\0";
/// The header of a dump, and the number of upvalues.
const HEADER: usize = 32;

// The numbers of the opcodes, and the layout of an instruction, are those of Lua's `lopcodes.h`.
const MOVE: u8 = 0;
const RETURN: u8 = 70;

#[derive(Clone, Copy)]
struct Instruction {
    opcode: u8,
    a: u8,
    b: u8,
    c: u8,
    /// In a store, whether `c` names a constant and not a register.
    k: bool,
}

/// `argument` counts from zero. It is also the number of the argument's register.
pub fn may_escape(function: &Function, argument: u8) -> bool {
    let Some(code) = instructions(&function.dump(true)) else { return true };
    // `return a, b` first moves its values to consecutive registers.
    let mut is_returning = false;
    code.iter().rev().any(|instruction| {
        is_returning = instruction.opcode == RETURN || (is_returning && instruction.opcode == MOVE);
        !is_returning && instruction.passes_on(argument)
    })
}

impl Instruction {
    fn passes_on(self, register: u8) -> bool {
        let [a, b, c] = [self.a, self.b, self.c].map(|operand| operand == register);
        match self.opcode {
            // Loads, reads with a constant key, NEWTABLE, CLOSE, JMP, TEST, the returns and EXTRAARG.
            1..=9 | 11 | 13 | 14 | 19 | 54 | 56 | 66 | RETURN..=72 | 82 => false,
            // GETTABLE and SETTABLE, and the stores with a constant key.
            12 => c,
            16 => b || (c && !self.k),
            15 | 17 | 18 => c && !self.k,
            // SELF, operators with one register, and TESTSET.
            MOVE | 20..=33 | 49..=52 | 67 => b,
            // Arithmetic on two registers.
            34..=45 => b || c,
            // SETUPVAL, TBC, and metamethods and comparisons with a constant.
            10 | 47 | 48 | 55 | 60..=65 => a,
            // Metamethods and comparisons of two registers.
            46 | 57..=59 => a || b,
            // CONCAT, calls, loops and SETLIST use the registers from `a` up.
            53 | 68 | 69 | 73..=78 => self.a <= register,
            // CLOSURE and the varargs.
            _ => true,
        }
    }
}

/// The code of the outermost function in a dump without debug information.
fn instructions(dump: &[u8]) -> Option<Vec<Instruction>> {
    let mut rest = dump.get(HEADER..).filter(|_| dump.starts_with(SIGNATURE))?;
    // An empty source name, the first and the last line, and a byte each for parameters, varargs and the stack's size.
    (0..3).try_for_each(|_| take_size(&mut rest).map(drop))?;
    rest = rest.get(3..)?;
    let count = take_size(&mut rest)?;
    let decode = |&word| {
        let word = u32::from_ne_bytes(word);
        let [a, b, c] = [7, 16, 24].map(|shift| (word >> shift) as u8);
        Instruction { opcode: word as u8 & 0x7f, a, b, c, k: word & 1 << 15 != 0 }
    };
    Some(rest.as_chunks().0.get(..count)?.iter().map(decode).collect())
}

/// Seven bits in each byte, the highest first. The last byte has its top bit set.
fn take_size(rest: &mut &[u8]) -> Option<usize> {
    let bytes = rest.split_off(..=rest.iter().position(|byte| byte & 0x80 != 0)?)?;
    Some(bytes.iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use mlua::{Lua, Table};

    use super::*;

    /// Each of these lets `record` reach `kept`, directly or through a metamethod of `spy`.
    const ESCAPES: &[&str] = &[
        "kept.a = record",
        "kept[1] = record",
        "kept[tag] = record",
        "kept[record] = 1",
        "global = record kept.a = global global = nil",
        "outer = record kept.a = outer outer = nil",
        "local other = record kept.a = other",
        "local other = time and record kept.a = other",
        "local other = record or time kept.a = other",
        "kept.a = {record}",
        "kept.a = {b = record}",
        "kept.a = function() return record end",
        "keep(record)",
        "keep(1, 2, record)",
        "do return keep(record) end",
        "do return record, keep(record) end",
        "record:keep()",
        "for _ in keep, record do end",
        "local _ = spy[record]",
        "local _ = spy + record",
        "local _ = record // spy",
        "local _ = record >> spy",
        "local _ = spy .. record",
        "local _ = record .. spy",
        "if spy < record then end",
        "if record <= spy then end",
        "if spy == record then end",
    ];
    const STAYS: &[&str] = &[
        "record.a = record.b",
        "record[tag] = record[1]",
        "record[2] = 2",
        "if record then record.c = time > 2 and 'x' or nil end",
        "for n = 1, 2 do record[n] = n * 2 + time end",
        "keep(record.a, tag .. 'x', #tag, {1, 2, time})",
        "if time < 0 then return record end",
        "if time < 0 then return record, time end",
        "if time < 0 then return nil end",
    ];

    fn compile(lua: &Lua, body: &str) -> (Function, Table) {
        let code = format!(
            "local kept, outer, meta = {{}}, nil, {{}}
            local function keep(...) kept[#kept + 1] = {{...}} end
            for name in ('index add idiv shr concat lt le eq'):gmatch('%a+') do meta['__' .. name] = keep end
            local spy = setmetatable({{}}, meta)
            fields = {{__index = {{keep = keep}}}}
            return function(tag, time, record)\n{body}\nend, kept"
        );
        lua.load(code).eval().unwrap()
    }

    #[test]
    fn the_analysis_agrees_with_the_garbage_collector() {
        let lua = Lua::new();
        let survives = "local call = ...
            local weak = setmetatable({setmetatable({}, fields)}, {__mode = 'v'})
            call('t', 5, weak[1])
            collectgarbage()
            return weak[1] ~= nil";
        let survives = lua.load(survives).into_function().unwrap();
        lua.gc_stop();
        let mut random = fastrand::Rng::with_seed(28);
        for escape in ESCAPES.iter().map(Some).chain([None; 10]).cycle().take(400) {
            let mut statements = Vec::from_iter((0..random.usize(..6)).map(|_| *random.choice(STAYS).unwrap()));
            statements.extend(escape);
            random.shuffle(&mut statements);
            let body = "\n".repeat(random.usize(..300)) + &statements.join(";\n");
            let (function, _kept) = compile(&lua, &body);
            assert_eq!(survives.call::<bool>(&function).unwrap(), escape.is_some(), "{body}");
            assert_eq!(may_escape(&function, 2), escape.is_some(), "{body}");
        }
    }

    #[test]
    fn varargs_and_functions_without_bytecode_may_keep_anything() {
        let lua = Lua::new();
        for code in ["function(...) kept = {...} end", "print"] {
            assert!(may_escape(&lua.load(code).eval().unwrap(), 2), "{code}");
        }
    }
}
