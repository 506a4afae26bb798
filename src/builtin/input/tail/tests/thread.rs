//! The input as the engine sees it: its parameters, and its thread over the real disk.

use std::fs;

use serde_json::json;

use crate::plugin::Input;
use crate::testing::Rig;

const REST: &str = "@type tail\ntag app\npos_file {DIR}/pos\n<parse>\n@type none\n</parse>";

#[tokio::test]
async fn follows_a_real_file_through_a_rotation_and_a_restart() {
    let rig = Rig::new();
    let (log, body) = (rig.folder.path().join("app.log"), format!("path {{DIR}}/app.log\n{REST}"));
    fs::write(&log, "before the first start\n").unwrap();
    for (run, message) in ["one", "two"].into_iter().enumerate() {
        let mut input: Box<dyn Input> = rig.build(&body).unwrap();
        input.start().await.unwrap();
        fs::rename(&log, log.with_extension(format!("log.2026010{run}"))).unwrap();
        fs::write(&log, format!("{message}\n")).unwrap();
        rig.events.wait_for(run + 1).await;
        input.stop().await;
        input.close().await;
    }
    assert_eq!(rig.events.records(), [json!({"message": "one"}), json!({"message": "two"})]);
}

#[test]
fn bad_parameters_are_refused_by_name() {
    let cases = [
        ("path ,", "names no file"),
        ("path a\npath_delimiter /", "path_delimiter"),
        ("path a\nglob_policy always", "glob_policy"),
        ("path *{a,b}\nglob_policy extended", "glob_policy always"),
        (&format!("path *{}\npath_delimiter |", "{a,b}".repeat(40)), "braces"),
        ("path a\nfrom_encoding Shift_JIS", "from_encoding needs encoding"),
        ("path a\nencoding KLINGON-8", "KLINGON-8"),
        ("path a\nencoding utf-16", "UTF-16LE"),
        ("path a\nread_bytes_limit_per_second lots", "read_bytes_limit_per_second"),
        ("path a\n<group>\n<rule>\nmatch {\"pod\": \"/a/\"}\n</rule>\n</group>", "no group named `pod`"),
        ("path a\n<group>\n<rule>\nlimit -2\n</rule>\n</group>", "-2"),
    ];
    for (params, cause) in cases {
        let refusal = Rig::new().refusal::<Box<dyn Input>>(&format!("{params}\n{REST}"));
        assert!(refusal.contains(cause), "{params}: {refusal}");
    }
}
