//! The forward protocol, free of I/O.
