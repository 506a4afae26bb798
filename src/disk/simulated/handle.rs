//! An open file of the simulated disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::state::DiskState;
use crate::disk::{Access, File, Stat};

pub struct SimulatedFile {
    state: Arc<Mutex<DiskState>>,
    is_outsider: bool,
    key: u64,
    access: Access,
    /// How often the disk had crashed when the file was opened.
    crashes: u64,
    has_lock: AtomicBool,
}

impl SimulatedFile {
    pub fn new(state: Arc<Mutex<DiskState>>, is_outsider: bool, key: u64, access: Access, crashes: u64) -> Self {
        Self { state, is_outsider, key, access, crashes, has_lock: false.into() }
    }

    fn call(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.state.lock();
        if !self.is_outsider {
            state.begin_call(&[])?;
        }
        if state.crashes == self.crashes { Ok(state) } else { Err(io::Error::other("opened before the crash")) }
    }

    fn edit(&self, state: &mut DiskState, edit: impl Fn(&mut Vec<u8>)) {
        assert_ne!(self.access, Access::Read, "the file was opened for reading");
        let now = state.now;
        let node = state.node(self.key);
        node.stat.modified = now;
        edit(&mut node.bytes);
        if self.is_outsider {
            edit(&mut node.synced);
        } else {
            state.burn_fuse();
        }
    }
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut state = self.call()?;
        io::Read::read(&mut state.node(self.key).bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.call()?;
        let mut length = bytes.len();
        let mut outcome = Ok(());
        if !self.is_outsider {
            if let (Err(fault), Some((rng, _))) = (state.fault(), &mut state.faults) {
                (length, outcome) = (rng.usize(..=length), Err(fault));
            }
            if let Some(capacity) = state.capacity {
                let room = (state.stat(self.key).length + capacity.saturating_sub(state.used())).saturating_sub(offset);
                if room < length as u64 {
                    (length, outcome) = (room as usize, Err(ErrorKind::StorageFull.into()));
                }
            }
        }
        let range = offset as usize..offset as usize + length;
        if length > 0 {
            self.edit(&mut state, |file| {
                file.resize(file.len().max(range.end), 0);
                file[range.clone()].copy_from_slice(&bytes[..length]);
            });
        }
        outcome
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.edit(&mut *self.call()?, |file| file.resize(length as usize, 0));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.call()?;
        let node = state.node(self.key);
        node.synced.clone_from(&node.bytes);
        state.burn_fuse();
        Ok(())
    }

    fn stat(&self) -> io::Result<Stat> {
        Ok(self.call()?.stat(self.key))
    }

    fn try_lock(&self) -> io::Result<bool> {
        let was_free = !std::mem::replace(&mut self.call()?.node(self.key).is_locked, true);
        Ok(self.has_lock.fetch_or(was_free, Ordering::Relaxed) || was_free)
    }

    fn copy_owner_and_mode(&self, from: &Stat) -> io::Result<()> {
        let mut state = self.call()?;
        let stat = &mut state.node(self.key).stat;
        (stat.user, stat.group, stat.mode) = (from.user, from.group, from.mode);
        Ok(())
    }
}

impl Drop for SimulatedFile {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        if state.crashes == self.crashes {
            state.handles -= usize::from(!self.is_outsider);
            let node = state.node(self.key);
            node.handles -= 1;
            node.is_locked &= !*self.has_lock.get_mut();
            state.free_if_unused(self.key);
        }
    }
}
