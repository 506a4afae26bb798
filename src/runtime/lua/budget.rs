//! The work that one call of a script may do.
//!
//! Instructions are counted by a hook, and Rust code that works for the script charges what it does. One instruction
//! can still copy or compare many megabytes, so the thread's CPU time is bounded too.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use mlua::{HookTriggers, Lua, VmState, ffi};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::fail;

const HOOK_PERIOD: u32 = 200;
/// So that a script which is linear in its input can take any line.
const PER_INPUT_BYTE: u64 = 32;
/// Ten times what an instruction usually takes.
const NANOS_PER_INSTRUCTION: u64 = 100;
const LEAST_NANOS: u64 = 1_000_000_000;
/// Half of a thread's stack. Lua's own bound on nested calls reckons with the small frames of C.
const MAX_STACK: usize = 1 << 20;

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Only one thread uses it at a time. The atomics are for `Sync` alone.
#[derive(Default)]
pub struct Budget {
    limit: u64,
    granted: AtomicU64,
    spent: AtomicU64,
    /// How much may be spent before the next look at the clock. Most calls end before the first.
    next_look: AtomicU64,
    /// In the thread's CPU time. Zero before the first look.
    deadline: AtomicU64,
    /// Where the thread's stack stood when the call began.
    stack_start: AtomicUsize,
    is_exhausted: AtomicBool,
    why: Mutex<&'static str>,
}

impl Budget {
    pub fn install(lua: &Lua, limit: u64) -> mlua::Result<Arc<Self>> {
        let budget = Arc::new(Self { limit, ..Self::default() });
        budget.refill(0);
        budget.hook(lua)?;
        Ok(budget)
    }

    fn hook(self: &Arc<Self>, lua: &Lua) -> mlua::Result<()> {
        let budget = self.clone();
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(HOOK_PERIOD), move |lua, _| {
            // If that was too much, the next instruction fails.
            let _ = budget.spend(lua, HOOK_PERIOD.into());
            Ok(VmState::Continue)
        })
    }

    #[inline]
    pub fn refill(&self, input_bytes: usize) {
        self.granted.store(self.limit.saturating_add(PER_INPUT_BYTE * input_bytes as u64), Relaxed);
        self.renew();
        self.stack_start.store(stack_position(), Relaxed);
    }

    /// Grants the same again.
    pub fn renew(&self) {
        self.spent.store(0, Relaxed);
        self.next_look.store(2 * u64::from(HOOK_PERIOD), Relaxed);
        self.deadline.store(0, Relaxed);
    }

    pub fn left(&self) -> u64 {
        self.granted.load(Relaxed).saturating_sub(self.spent.load(Relaxed))
    }

    #[inline]
    pub fn spend(&self, lua: &Lua, instructions: u64) -> mlua::Result<()> {
        let spent = self.spent.load(Relaxed).saturating_add(instructions);
        self.spent.store(spent, Relaxed);
        if spent > self.granted.load(Relaxed) {
            return self.exhaust(lua, "the call has used up its `instruction_limit`");
        }
        if self.stack_start.load(Relaxed).abs_diff(stack_position()) > MAX_STACK {
            return self.exhaust(lua, "stack overflow: calls nest too deep, or a table holds itself");
        }
        if spent >= self.next_look.load(Relaxed) && self.is_late(spent) {
            return self.exhaust(lua, "the call has used up the CPU time of its `instruction_limit`");
        }
        Ok(())
    }

    fn is_late(&self, spent: u64) -> bool {
        self.next_look.store(spent.saturating_add(HOOK_PERIOD.into()), Relaxed);
        let time = clock_gettime(ClockId::ThreadCPUTime);
        let now = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        if self.deadline.load(Relaxed) == 0 {
            let allowed = self.granted.load(Relaxed).saturating_mul(NANOS_PER_INSTRUCTION).max(LEAST_NANOS);
            self.deadline.store(now.saturating_add(allowed), Relaxed);
        }
        now > self.deadline.load(Relaxed)
    }

    /// From here on every instruction fails, so no `pcall` or `__close` gets any further.
    #[cold]
    #[allow(unsafe_code)]
    pub fn exhaust<T>(&self, lua: &Lua, why: &'static str) -> mlua::Result<T> {
        /// An error from one of mlua's hooks would run pending `__close` methods inside the hook, where nothing counts.
        unsafe extern "C-unwind" fn refuse(state: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
            // SAFETY: Lua calls a hook with a valid state that has room on its stack, and always under a protected
            // call here. The jump leaves only this frame, which has nothing to drop.
            unsafe {
                ffi::lua_pushboolean(state, 0);
                ffi::lua_error(state);
            }
        }
        self.is_exhausted.store(true, Relaxed);
        *self.why.lock() = why;
        // SAFETY: the state is alive as long as `lua`, and setting a hook is allowed at any moment.
        unsafe { ffi::lua_sethook(lua.state(), Some(refuse), ffi::LUA_MASKCOUNT, 1) };
        fail(why)
    }

    /// Why the call was ended, if it was.
    #[inline]
    pub fn exhaustion(&self) -> Option<&'static str> {
        self.is_exhausted.load(Relaxed).then(|| *self.why.lock())
    }

    /// Lets the script run again after `exhaust`.
    pub fn revive(self: &Arc<Self>, lua: &Lua) -> mlua::Result<()> {
        self.is_exhausted.store(false, Relaxed);
        self.refill(0);
        self.hook(lua)
    }
}
