//! What a process has used, from `/proc/PID/stat`.

use std::fmt::Display;

/// The numbers of fields, as in proc(5). Times are in clock ticks.
#[derive(Clone, Copy)]
pub enum StatField {
    Parent = 4,
    UserTime = 14,
    SystemTime = 15,
    /// These two are the times of the children that it has reaped.
    ChildrenUserTime = 16,
    ChildrenSystemTime = 17,
    StartTime = 22,
    VirtualSize = 23,
    ResidentPages = 24,
}

/// The number of the first field after the program's name.
const STATE: usize = 3;

pub struct ProcessStat(String);

impl ProcessStat {
    /// `process` is an id, or `self`. A process that is gone has no fields.
    pub fn read(process: impl Display) -> Self {
        Self(String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/stat")).unwrap_or_default()).into_owned())
    }

    /// The second field is the program's name in parentheses, and may itself contain spaces and parentheses.
    pub fn get(&self, field: StatField) -> Option<u64> {
        self.0.rsplit_once(')')?.1.split_whitespace().nth(field as usize - STATE)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_after_any_name() {
        let stat = ProcessStat("7 (a) 1 (b) S 4 5 6 7 8 9 10 11 12 13 140 150\n".into());
        let fields = [StatField::UserTime, StatField::SystemTime, StatField::StartTime].map(|field| stat.get(field));
        assert_eq!(fields, [Some(140), Some(150), None]);
    }
}
