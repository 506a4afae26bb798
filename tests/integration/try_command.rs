//! try_command
