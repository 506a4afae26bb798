//! Tests of the buffer as a whole.
