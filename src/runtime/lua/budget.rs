//! Limits the work that one call of a script may do.
//!
//! Instructions are counted by a hook, and Rust code that works for the script charges what it does. One instruction
//! can still copy or compare many megabytes, so the thread's CPU time is bounded too.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use mlua::{HookTriggers, Lua, VmState, ffi};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::error::{Abort, fail};

const HOOK_PERIOD: u32 = 200;
/// Extra instructions for each input byte, so that a script with linear cost can process a line of any length.
const PER_INPUT_BYTE: u64 = 32;
/// Ten times what an instruction usually takes.
const NANOS_PER_INSTRUCTION: u64 = 100;
const MIN_NANOS: u64 = 1_000_000_000;
/// Half of a thread's stack. Lua's own limit on nested calls assumes the small stack frames of C.
const MAX_STACK: usize = 1 << 20;

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// Only one thread uses a budget at a time. The fields are atomic only to make it `Sync`.
#[derive(Default)]
pub struct Budget {
    limit: u64,
    granted: AtomicU64,
    spent: AtomicU64,
    /// The value of `spent` at which the clock is read next. Most calls end before the first reading.
    next_clock_check: AtomicU64,
    /// The deadline in the thread's CPU time. It is zero until the clock is first read.
    deadline: AtomicU64,
    /// The thread's stack address when the call began.
    stack_start: AtomicUsize,
    is_exhausted: AtomicBool,
    why: Mutex<Abort>,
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
            // If this exceeds the budget, the next instruction fails.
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

    /// Starts again with the amount that was last granted.
    pub fn renew(&self) {
        self.spent.store(0, Relaxed);
        self.next_clock_check.store(2 * u64::from(HOOK_PERIOD), Relaxed);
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
            return self.exhaust(lua, Abort::Instructions);
        }
        if self.stack_start.load(Relaxed).abs_diff(stack_position()) > MAX_STACK {
            return self.exhaust(lua, Abort::Stack);
        }
        if spent >= self.next_clock_check.load(Relaxed) && self.is_past_deadline(spent) {
            return self.exhaust(lua, Abort::CpuTime);
        }
        Ok(())
    }

    fn is_past_deadline(&self, spent: u64) -> bool {
        self.next_clock_check.store(spent.saturating_add(HOOK_PERIOD.into()), Relaxed);
        let time = clock_gettime(ClockId::ThreadCPUTime);
        let now = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        if self.deadline.load(Relaxed) == 0 {
            let allowed = self.granted.load(Relaxed).saturating_mul(NANOS_PER_INSTRUCTION).max(MIN_NANOS);
            self.deadline.store(now.saturating_add(allowed), Relaxed);
        }
        now > self.deadline.load(Relaxed)
    }

    /// Aborts the call. Every further instruction fails, so that no `pcall` or `__close` can continue it.
    #[cold]
    #[allow(unsafe_code)]
    pub fn exhaust<T>(&self, lua: &Lua, why: Abort) -> mlua::Result<T> {
        /// An error from one of mlua's hooks would run pending `__close` methods in the hook, outside the budget.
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

    /// Why the call was aborted, if it was.
    #[inline]
    pub fn exhaustion(&self) -> Option<Abort> {
        self.is_exhausted.load(Relaxed).then(|| *self.why.lock())
    }

    /// Lets the script run again after `exhaust`.
    pub fn revive(self: &Arc<Self>, lua: &Lua) -> mlua::Result<()> {
        self.is_exhausted.store(false, Relaxed);
        self.refill(0);
        self.hook(lua)
    }
}
