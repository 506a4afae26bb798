//! check_as
