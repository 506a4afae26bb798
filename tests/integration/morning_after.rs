//! morning_after
