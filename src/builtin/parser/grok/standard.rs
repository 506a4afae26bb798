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

/// The patterns that the crate lacks, or has in another form altogether.
const OWN: &[(&str, &[&str])] = &[
    ("EMAILLOCALPART", &["[A-Za-z][A-Za-z0-9_+,./:;<=-]+"]),
    ("EXIM_UNKNOWN_FIELD", &[r"[0-9A-Za-z]{1,4}=\S+"]),
    (
        "EXIM_NAMED_FIELDS",
        &[
            "(?: %{EXIM_REMOTE_HOST}| %{EXIM_INTERFACE}| %{EXIM_PROTOCOL}| %{EXIM_MSG_SIZE}",
            "| %{EXIM_HEADER_ID}| %{EXIM_SUBJECT}| %{EXIM_UNKNOWN_FIELD})*",
        ],
    ),
    (
        "EXIM_MESSAGE_ARRIVAL",
        &[
            "%{EXIM_DATE:timestamp}(?: %{EXIM_PID})? %{EXIM_MSGID:exim_msgid}",
            " (?<exim_flags><=) (?<exim_status>[:a-z] )?",
            "%{EMAILADDRESS:exim_sender_email}%{EXIM_NAMED_FIELDS}",
            "(?: for %{EMAILADDRESS:exim_recipient_email})?",
        ],
    ),
    ("EXIM", &["%{EXIM_MESSAGE_ARRIVAL}"]),
    (
        "SHOREWALL",
        &[
            "%{SYSLOGTIMESTAMP:timestamp} %{WORD:nf_host} .*Shorewall:%{WORD:nf_action1}?:%{WORD:nf_action2}?",
            ".*IN=%{USERNAME:nf_in_interface}?",
            ".*OUT=(?: *MAC=%{COMMONMAC:nf_dst_mac}:%{COMMONMAC:nf_src_mac}?|%{USERNAME:nf_out_interface})",
            ".*SRC=%{IPV4:nf_src_ip}.*DST=%{IPV4:nf_dst_ip}",
            ".*LEN=%{WORD:nf_len}.*TOS=%{WORD:nf_tos}.*PREC=%{WORD:nf_prec}.*TTL=%{INT:nf_ttl}.*ID=%{INT:nf_id}",
            ".*PROTO=%{WORD:nf_protocol}.*SPT=%{INT:nf_src_port}?.*DPT=%{INT:nf_dst_port}?.*",
        ],
    ),
    (
        "SFW2",
        &[
            r"(?:%{SYSLOGTIMESTAMP:timestamp}|%{TIMESTAMP_ISO8601:timestamp})\s*%{HOSTNAME}\s*kernel\S+\s*",
            r"(?:%{NAGIOSTIME}\s*)?SFW2-INext-(?<nf_action>\S+)",
            r"\s*IN=%{USERNAME:nf_in_interface}.*OUT=(?:\s*%{USERNAME:nf_out_interface})?",
            r"\s*MAC=(?:%{COMMONMAC:nf_dst_mac}:%{COMMONMAC:nf_src_mac}|\s*)",
            r".*SRC=%{IP:nf_src_ip}\s*DST=%{IP:nf_dst_ip}",
            r".*PROTO=%{WORD:nf_protocol}(?:.*SPT=%{INT:nf_src_port}.*DPT=%{INT:nf_dst_port}.*)?",
        ],
    ),
];

pub fn patterns() -> HashMap<String, String> {
    let of_crate = grok::patterns().iter().map(|&(name, pattern)| {
        let edits = EDITS.iter().filter(|(edited, ..)| *edited == name);
        (name.to_owned(), edits.fold(pattern.to_owned(), |pattern, (_, old, new)| pattern.replace(old, new)))
    });
    of_crate.chain(OWN.iter().map(|&(name, parts)| (name.to_owned(), parts.concat()))).collect()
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
