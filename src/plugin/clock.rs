//! The time that events get if they have none of their own.

use crate::event::EventTime;

#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    /// For `tailfwd try --expect`, whose results must be the same on every day.
    Fixed(EventTime),
}

impl Clock {
    pub fn now(self) -> EventTime {
        match self {
            Self::System => EventTime::now(),
            Self::Fixed(time) => time,
        }
    }
}
