//! Times as text, in both directions, and the zones that they are read and written in.

mod calendar;
mod strftime;
mod zone;

pub use strftime::{Strftime, TimeUnit, TimeWriter};
pub use zone::Zone;
