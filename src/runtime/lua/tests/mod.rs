//! Scripts, run through the drivers of their plugins.

mod globals;
mod lifetime;
mod lookup;
mod ports;
mod records;
mod sandbox;

use serde_json::{Value as Json, json};

use crate::config;
use crate::event::{Entries, Guarantee, Receipt};
use crate::plugin::{Filter, Filtered, Kind};
use crate::testing::{Rig, TAG, entries, records};

fn build<K: Kind>(rig: &Rig, script: impl AsRef<[u8]>, params: &str) -> Result<K, config::Error> {
    std::fs::write(rig.folder.path().join("s.lua"), script).unwrap();
    rig.build(&format!("@type lua\npath {{DIR}}/s.lua\n{params}"))
}

fn refusal(script: impl AsRef<[u8]>, params: &str) -> String {
    build::<Box<dyn Filter>>(&Rig::new(), script, params).err().expect("the script was accepted").message
}

fn feed(filter: &mut Box<dyn Filter>, input: &Entries) -> Filtered {
    let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
    filter.filter(&TAG.into(), input, &mut out);
    out.join_receipts();
    out
}

/// A filter whose function has this body.
fn filter_with(rig: &Rig, body: &str, params: &str) -> Box<dyn Filter> {
    build(rig, format!("function filter(tag, time, record)\n{body}\nend"), params).unwrap()
}

/// The record that comes of `record`, or why none does.
fn outcome(filter: &mut Box<dyn Filter>, record: Json) -> Result<Json, String> {
    let out = feed(filter, &entries(std::slice::from_ref(&record)));
    if let Some((rejected, reason)) = out.rejected {
        assert_eq!((records(&rejected), out.entries.count(), out.released.len()), (vec![record], 0, 0));
        return Err(reason);
    }
    out.receipt.settle();
    Ok(records(&out.entries).pop().unwrap_or_default())
}

fn run(body: &str, record: Json) -> Result<Json, String> {
    outcome(&mut filter_with(&Rig::new(), body, ""), record)
}

/// The values of some expressions.
#[track_caller]
fn values(expressions: &str) -> Json {
    run(&format!("return {{ all = array{{ {expressions} }} }}"), json!({})).unwrap()["all"].take()
}
