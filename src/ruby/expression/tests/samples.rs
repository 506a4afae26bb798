//! Builds expressions from `samples.txt` and from the tables of methods.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::super::methods::reference::{Form, forms};
use super::{TimeAs, outcome};

/// Functions whose result is random, depends on the moment or the host, or needs Fluentd. `Resolv` would send queries.
const NOT_COMPARED: &str =
    "rand Random. SecureRandom. .now .today Time.new Process. Etc. Dir. Resolv. Socket. Fluent:: Yajl use_ require";
/// How many of the combinations are tried, where there are more.
const MAX_PER_TEMPLATE: usize = 1500;
const MAX_PER_FORM: usize = 60;

/// An expression, and what it is a sample of.
pub struct Sample {
    pub subject: String,
    pub code: String,
}

pub fn all(seed: u64) -> Vec<Sample> {
    let text = include_str!("samples.txt").replace("\n ¦", " ¦");
    let mut lists = BTreeMap::new();
    let mut random = Rng::with_seed(seed);
    let mut samples = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_once(": ").filter(|_| !line.contains('«')) {
            Some((name, list)) => drop(lists.insert(name, list.split('¦').map(str::trim).collect::<Vec<_>>())),
            None => samples.extend(expand(line, line, &lists, MAX_PER_TEMPLATE, &mut random)),
        }
    }
    for Form { name, arguments, has_block, is_function } in forms() {
        let call = format!(
            "{name}({}){}",
            vec!["(«argument»)"; arguments].join(", "),
            if has_block { " «block»" } else { "" }
        );
        if !is_function {
            for receiver in lists["receiver"].iter().chain(&lists["file"]) {
                let template = format!("r = ({receiver}); [r.{call}, r]");
                let mut calls = expand(name, &template, &lists, MAX_PER_FORM, &mut random);
                // One call shows that Ruby lacks the method too.
                if calls
                    .iter()
                    .take(2)
                    .all(|call| outcome(&call.code, TimeAs::Time).starts_with("raises NoMethodError"))
                {
                    calls.truncate(1);
                }
                samples.extend(calls);
            }
        } else if !NOT_COMPARED.split(' ').any(|part| name.contains(part)) {
            let call = if name.ends_with(".[]") { call.replace(".[](", "[").replace("))", ")]") } else { call };
            samples.extend(expand(name, &call, &lists, MAX_PER_TEMPLATE, &mut random));
            samples.extend(expand(name, &call.replacen("argument", "receiver", 1), &lists, MAX_PER_FORM, &mut random));
        }
    }
    samples
}

/// All combinations, or `most` random ones.
fn expand(
    subject: &str,
    template: &str,
    lists: &BTreeMap<&str, Vec<&str>>,
    most: usize,
    random: &mut Rng,
) -> Vec<Sample> {
    let parts = template.split(['«', '»']).enumerate();
    let parts: Vec<_> = parts.map(|(at, part)| if at % 2 == 1 { lists[part].clone() } else { vec![part] }).collect();
    let count: usize = parts.iter().map(Vec::len).product();
    let sample = |at| {
        let mut number = if count > most { random.usize(..count) } else { at };
        let mut code = String::new();
        for choices in &parts {
            code += choices[number % choices.len()];
            number /= choices.len();
        }
        Sample { subject: subject.into(), code }
    };
    (0..count.min(most)).map(sample).collect()
}
