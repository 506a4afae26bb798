//! The standard patterns: those of the `grok` crate, changed to match what the grok gem's later set matches.

use std::collections::HashMap;

/// A pattern's name, a part of the crate's text for it, and what replaces that part.
const EDITS: &[(&str, &str, &str)] = &[
    ("LOGLEVEL", "[Ii]nfo|INFO|", "[Ii]nfo?(?:rmation)?|INFO?(?:RMATION)?|"),
    ("MONTH", "[Jj]ul(?:y)?", "[Jj]ul[yi]?"),
    ("JAVAFILE", "0-9_", "0-9$_"),
    ("HTTPD_COMMONLOG", "%{NUMBER:response}", "(?:%{NUMBER:response}|-)"),
    ("HTTPD24_ERRORLOG", "%{WORD:module}", "%{WORD:module}?"),
    ("ELB_ACCESS_LOG", "%{INT:backend_response:int}", "(?:-|%{INT:backend_response:int})"),
    ("SQUID3", "%{POSINT:status_code}", "%{NONNEGINT:status_code}"),
    ("SQUID3", "%{IPORHOST:server}", "(?:%{IPORHOST:server}|-)"),
    ("BIND9", ": client ", r": client(?::? @0x\h+)? "),
    ("NAGIOS_TIMEPERIOD_TRANSITION", "%{DATA:nagios_unknown", "%{NUMBER:nagios_unknown"),
    ("EXIM_PID", "%{POSINT}", "%{POSINT:pid}"),
    ("EXIM_REMOTE_HOST", r"\])", r"\])(?::%{POSINT:remote_port})?"),
    ("BACULA_LOG_NOOPEN", r"\s+", r"\s*"),
    ("BACULA_LOG_NOOPENDIR", r"\s+", r"\s*"),
    ("BACULA_LOG_NOSTAT", r"\s+", r"\s*"),
    ("BACULA_LOG_FATAL_CONN", "%{GREEDYDATA}", "%{GREEDYDATA:berror}"),
    ("BACULA_LOG_NO_CONNECT", "%{GREEDYDATA}", "%{GREEDYDATA:berror}"),
    ("BACULA_LOG_NO_AUTH", "%{HOSTNAME}", "%{DATA}"),
    ("BACULA_LOGLINE", " JobId %{INT:jobid}:", "(?: JobId %{INT:jobid})?:?"),
];

/// The gem allows fewer characters before the `@` than the crate does.
const EMAIL_LOCAL_PART: &str = "[A-Za-z][A-Za-z0-9_+,./:;<=-]+";

pub fn patterns() -> HashMap<String, String> {
    let of_crate = grok::patterns().iter().map(|&(name, pattern)| {
        let edits = EDITS.iter().filter(|(edited, ..)| *edited == name);
        (name.to_owned(), edits.fold(pattern.to_owned(), |pattern, (_, old, new)| pattern.replace(old, new)))
    });
    of_crate.chain([("EMAILLOCALPART".into(), EMAIL_LOCAL_PART.into())]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_edit_finds_its_place_in_the_crates_pattern() {
        for (edited, old, _) in EDITS {
            assert!(grok::patterns().iter().any(|(name, text)| name == edited && text.contains(old)), "{edited}");
        }
    }
}
