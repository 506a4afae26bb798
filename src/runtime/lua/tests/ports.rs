//! Typical Ruby plugins in Lua, and the functions that they need.

use super::*;
use crate::event::EventTime;
use crate::plugin::ParseError;
use crate::testing::NOW;

#[test]
fn an_anonymiser_hashes_with_a_key_and_spares_its_own_networks() {
    let script = include_str!("../../../../plugin-examples/filter_pseudonymize.lua");
    let params = "key Jefe\nfields user,client,id\nkeep_networks 10.0.0.0/8,fd00::/8";
    let mut filter = build(&Rig::new(), script, params).unwrap();
    // The second case of RFC 4231.
    let hashed = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    let record = json!({"user": "what do ya want for nothing?", "client": "10.1.2.3", "n": 1});
    assert_eq!(outcome(&mut filter, record), Ok(json!({"user": hashed, "client": "10.1.2.3", "n": 1})));
    let record = outcome(&mut filter, json!({"client": "11.0.0.0", "id": 7})).unwrap();
    assert_eq!(["client", "id"].map(|name| record[name].as_str().unwrap().len()), [64, 64]);
    assert!(refusal(script, "key k\nfields a\nkeep_networks 10.0.0.0/33").contains("`10.0.0.0/33` is not a network"));
}

#[test]
fn a_lookup_filter_adds_the_columns_of_a_csv_file() {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("hosts.csv"), "\u{feff}host,team,site\r\nweb1,shop,\"Paris, 2\"\r\ndb1,data\r\n")
        .unwrap();
    let script = include_str!("../../../../plugin-examples/filter_csv_lookup.lua");
    let mut filter = build(&rig, script, "lookup_files {DIR}/hosts.csv\ntable hosts.csv\nkey host").unwrap();
    let found = ["web1", "db1", "new"].map(|host| outcome(&mut filter, json!({"host": host})).unwrap());
    let expected = [
        json!({"host": "web1", "site": "Paris, 2", "team": "shop"}),
        json!({"host": "db1", "team": "data"}),
        json!({"host": "new"}),
    ];
    assert_eq!(found, expected);
}

const PAIRS: &str = "function parse(text)
  local record = ordered()
  for name, value in text:gmatch('(%w+)=([^;]*)') do record[name] = value end
  return record, record.own and 5
end";

fn parsed(script: &str, params: &str, text: &str) -> Result<(EventTime, Json), ParseError> {
    let rig = Rig::new();
    std::fs::write(rig.dir().join("s.lua"), script).unwrap();
    Ok(rig.parse(&format!("@type lua\npath {{DIR}}/s.lua\n{params}"), text)?.remove(0))
}

#[test]
fn a_parser_has_typed_fields_and_a_time_field() {
    let time = EventTime::new(1_709_251_200, 0);
    let params = "types n:integer,ok:bool,l:array\ntime_key at\ntime_format %d/%m/%Y %H\ntimezone +09:00\nnull_value_pattern ^-$";
    let expected = json!({"n": 7, "ok": true, "l": ["a", "b"], "x": null});
    assert_eq!(parsed(PAIRS, params, "at=01/03/2024 09;n=7;ok=true;l=a,b;x=-"), Ok((time, expected)));
    assert_eq!(parsed(PAIRS, params, "own=1"), Ok((EventTime::new(5, 0), json!({"own": "1"}))));
    assert!(matches!(parsed(PAIRS, params, "at=soon"), Err(ParseError::Invalid(_))));
    assert_eq!(parsed(PAIRS, "time_format %F\nutc true", "time=2024-03-01"), Ok((time, json!({}))));
    for text in ["2024-03-01T00:00:00Z", "1709251200"] {
        assert_eq!(
            parsed(PAIRS, "time_key t\nkeep_time_key true", &format!("t={text}")),
            Ok((time, json!({"t": text})))
        );
    }
}

#[test]
fn a_parser_keeps_its_field_time_and_the_parameters_that_it_declares() {
    assert_eq!(parsed(PAIRS, "types n:integer", "time=soon;n=1"), Ok((NOW, json!({"time": "soon", "n": 1}))));
    let script = format!("params = {{ time_key = '', time_format = '', types = '', timeout = '' }}\n{PAIRS}");
    let params = "time_key at\ntime_format own\ntypes own\ntimeout never";
    assert_eq!(parsed(&script, params, "at=soon;time=x"), Ok((NOW, json!({"at": "soon", "time": "x"}))));
}

#[test]
fn digests_are_those_of_the_standards() {
    let starts = ["md5", "sha1", "sha224", "SHA256", "sha384", "sha512"].map(|name| {
        values(&format!("crypto.digest('{name}', 'abc'):sub(1, 8) .. crypto.hmac('{name}', 'Jefe', 'what do ya want for nothing?'):sub(1, 8)"))[0].take()
    });
    let expected = [
        "90015098750c783e",
        "a9993e36effcdf6a",
        "23097d22a30e0109",
        "ba7816bf5bdcc146",
        "cb00753faf45d2e3",
        "ddaf35a1164b7a7b",
    ];
    assert_eq!(starts, expected);
    assert_eq!(values("base64.encode(crypto.digest('md5', '', 'raw'))"), json!(["1B2M2Y8AsgTpgAmY7PhCfg=="]));
    let error = run("crypto.hmac('secret', 'sha256', 'a')", json!({})).unwrap_err();
    assert!(error.contains("the algorithm must be") && !error.contains("secret"), "{error}");
    let endless = "local text = ('a'):rep(20000) while true do crypto.digest('md5', text) end";
    assert!(
        outcome(&mut filter_with(&Rig::new(), endless, "instruction_limit 10000"), json!({}))
            .unwrap_err()
            .contains("instruction_limit")
    );
}

#[test]
fn base64_has_both_alphabets() {
    let calls = "base64.encode('a?>~'), base64.encode('a??~', 'url'), base64.decode('YT8_fg'), base64.decode('YT8/\\r\\nfg==\\n'), select(2, base64.decode('a*'))";
    assert_eq!(values(calls), json!(["YT8+fg==", "YT8_fg", "a??~", "a??~", "invalid Base64"]));
}

#[test]
fn an_address_is_in_a_network_of_its_own_family() {
    let set = "ip_networks{ '10.1.0.0/16', '10.9.9.9/8', '10.0.0.0/24', '192.0.2.0/255.255.255.128', '::1', 'fe80::/10', '::ffff:198.51.100.0/120' }";
    let inside =
        ["10.0.0.0", "10.255.255.255", "192.0.2.127", "::ffff:10.0.0.1", "[::1]", "fe80::1%eth0", "198.51.100.9"];
    let outside = ["9.255.255.255", "11.0.0.0", "192.0.2.128", "0.0.0.1", "::10.0.0.1", "10.0.0", "10.0.0.1%", ""];
    for (addresses, expected) in [(&inside[..], true), (&outside[..], false)] {
        for address in addresses {
            assert_eq!(values(&format!("{set}:contains('{address}')")), json!([expected]), "{address}");
        }
    }
    let calls = "ip_networks('::/0'):contains('10.0.0.1'), ip_networks('0.0.0.0/0'):contains(nil), ip_networks(json.decode('[\"::/0\"]')):contains('::2')";
    assert_eq!(values(calls), json!([false, false, true]));
}
