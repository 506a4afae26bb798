//! What configurations take from Ruby: its regexes, time formats and ways to print and convert values.
