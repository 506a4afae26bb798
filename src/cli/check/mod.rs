//! `tailfwd check`: loads a configuration without starting any plugin, and says what it would do.

mod access;
mod routes;

use std::io::{self, Write};

use clap::Args;
use serde_json::{Value, json};

use super::config_flags::ConfigFlags;
use super::console::{Failure, counted};
use super::log::printable;
use super::old_fluentd;
use super::ruby_uses::RubyUse;
use crate::config::{self, Error};
use crate::metrics::redact;
use crate::pipeline::outline::Outline;
use crate::plugin::Purpose;
use crate::runtime::fluentd::Evaluator;
use routes::Node;

/// The assumed output of a command that is not run. It is valid as a name, a path and a number.
const PLACEHOLDER: &str = "1";

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub source: ConfigFlags,
    /// Run the commands in backticks, which are otherwise only listed
    #[arg(long)]
    pub run_commands: bool,
    /// Print one JSON object, for scripts
    #[arg(long)]
    pub json: bool,
    /// Check as this user, and list the logs, pos files, buffers and ports that it could not open
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// More groups for the user of --as, such as those of SupplementaryGroups= in its systemd unit
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',', requires = "user")]
    groups: Vec<String>,
}

#[derive(Default)]
struct Report {
    commands: Vec<String>,
    errors: Vec<Error>,
    warnings: Vec<Error>,
    routes: Vec<Node>,
    ruby: Vec<RubyUse>,
    /// `None` without `--as`, or if the configuration does not load.
    access_problems: Option<Vec<access::Problem>>,
}

impl Check {
    /// What `--dry-run` does.
    pub fn dry_run(source: ConfigFlags) -> Self {
        Self { source, run_commands: true, json: false, user: None, groups: Vec::new() }
    }

    pub fn run(&self) -> Result<(), Failure> {
        if let Some(user) = &self.user {
            access::become_user(user, &self.groups)?;
        }
        let report = self.report();
        let mut out = io::stdout().lock();
        let printed =
            if self.json { writeln!(out, "{}", self.as_json(&report)) } else { self.print(&report, &mut out) };
        let for_user = self.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
        match (report.errors.len(), report.access_problems.as_ref().map_or(0, Vec::len)) {
            (0, 0) => Ok(printed?),
            (0, count) => Err(format!("access is missing{for_user}: {}", counted(count, "problem")).into()),
            (count, _) => Err(format!("the configuration is refused{for_user}: {}", counted(count, "error")).into()),
        }
    }

    fn report(&self) -> Report {
        let mut report = Report::default();
        let ruby =
            self.source.fluentd().map(|launch| Evaluator::new(launch, (!self.run_commands).then_some(PLACEHOLDER)));
        let mut run_command = |command: &str| {
            report.commands.push(config::shown_command(command));
            if self.run_commands { config::run_command(command) } else { Ok(PLACEHOLDER.into()) }
        };
        let loaded = self.source.load_with(&mut run_command, ruby.as_ref());
        let in_ruby = ruby.map(|ruby| ruby.commands()).unwrap_or_default();
        report.commands.extend(in_ruby.iter().map(|command| config::shown_command(command)));
        let build = |root| Ok((self.source.build(&root, Purpose::Run)?, root));
        match loaded.map_err(|error| vec![error]).and_then(build) {
            Ok((pipeline, root)) => {
                let (mut routes, advice) =
                    routes::trace(&Outline::read(root.untracked(), &mut Vec::new()), &pipeline.plugins);
                redact_all(&mut routes);
                report.ruby = RubyUse::all(&root, &pipeline.plugins);
                report.access_problems = self.user.as_ref().map(|_| access::problems(&pipeline, &root));
                let of_version = old_fluentd::warnings(&pipeline, &self.source);
                (report.warnings, report.routes) = ([pipeline.warnings, advice, of_version].concat(), routes)
            }
            Err(errors) => report.errors = errors,
        }
        report
    }

    fn as_json(&self, report: &Report) -> Value {
        let describe = |errors: &[Error]| -> Vec<Value> {
            errors
                .iter()
                .map(|error| json!({"place": error.place.to_string(), "message": redact(&error.message), "help": error.help.as_deref().map(redact)}))
                .collect()
        };
        json!({
            "valid": report.errors.is_empty(),
            "errors": describe(&report.errors),
            "warnings": describe(&report.warnings),
            "commands": report.commands,
            "commands_run": self.run_commands,
            "routes": report.routes,
            "ruby": report.ruby,
            "access": self.user.as_ref().map(|user| json!({"user": user, "problems": report.access_problems})),
        })
    }

    fn print(&self, report: &Report, out: &mut dyn Write) -> io::Result<()> {
        for route in &report.routes {
            draw(route, "", "", out)?;
            writeln!(out)?;
        }
        report.ruby.iter().try_for_each(|ruby| writeln!(out, "ruby: {}", ruby.one_line()))?;
        for command in &report.commands {
            let outcome = if self.run_commands {
                "was run".into()
            } else {
                format!("was not run, and counts as `{PLACEHOLDER}`; --run-commands runs it")
            };
            writeln!(out, "command: `{command}` {outcome}")?;
        }
        report.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", warning.one_line()))?;
        report.errors.iter().try_for_each(|error| writeln!(out, "{}", error.render()))?;
        if report.errors.is_empty() {
            writeln!(out, "the configuration is valid, with {}", counted(report.warnings.len(), "warning"))?;
        }
        let Some((user, problems)) = self.user.as_ref().zip(report.access_problems.as_ref()) else { return Ok(()) };
        if problems.is_empty() {
            writeln!(out, "{} can open the logs, pos files, buffers and ports", printable(user))?;
        }
        problems.iter().try_for_each(|problem| writeln!(out, "access: {}", printable(&problem.one_line())))
    }
}

fn redact_all(nodes: &mut [Node]) {
    for Node { section, notes, next, .. } in nodes {
        notes.iter_mut().chain([section]).for_each(|text| *text = redact(text));
        redact_all(next);
    }
}

/// `first` is the prefix of the node's own line, and `rest` is the prefix of the lines below it.
fn draw(node: &Node, first: &str, rest: &str, out: &mut dyn Write) -> io::Result<()> {
    let title = format!("{} {}", node.section, node.kind);
    writeln!(out, "{first}{}  ({})", title.trim_end(), node.place)?;
    let trunk = if node.next.is_empty() { ' ' } else { '│' };
    let mut notes = node.ruby.iter().map(RubyUse::sentence).chain(node.notes.iter().cloned());
    notes.try_for_each(|note| writeln!(out, "{rest}{trunk}  {note}"))?;
    for (index, next) in node.next.iter().enumerate() {
        let (branch, below) = if index + 1 == node.next.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(next, &format!("{rest}{branch}"), &format!("{rest}{below}"), out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::PluginFacts;
    use crate::plugin::{Description, RubyCause, RubyPlugin, Tags};

    #[test]
    fn ruby_plugins_are_marked_and_give_no_false_warnings() {
        let text = "<source>\n@type own\n</source>\n\
                    <filter a>\n@type parser\n</filter>\n\
                    <match a>\n@type many\nto @X\n<store>\n@type file\n</store>\n</match>\n\
                    <label @X>\n</label>\n<label @Y>\n</label>\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let root = ConfigFlags::at(file.path(), &Default::default()).load(&mut config::run_command).unwrap();
        let facts = |section: &config::Section, kind, name: &str| {
            let place = section.place.to_string();
            let plugin = RubyPlugin {
                kind,
                name: name.into(),
                place: place.clone(),
                cause: RubyCause::NotBuiltIn,
                has_own_buffer: name == "many",
            };
            let tags = (kind == "input").then_some(Tags::Any);
            let description = Description {
                cannot_replay: tags.is_some(),
                tags,
                ruby_plugins: vec![plugin],
                ..Description::default()
            };
            (place, PluginFacts { description, buffer: None })
        };
        let sections = &root.children;
        let plugins = [
            facts(&sections[0], "input", "own"),
            facts(&sections[1], "parser", "kv"),
            facts(&sections[2], "output", "many"),
            facts(&sections[2].children[0], "output", "stale"),
        ]
        .into();
        let (routes, warnings) = routes::trace(&Outline::read(root.untracked(), &mut Vec::new()), &plugins);
        let report = Report { routes, warnings, ruby: RubyUse::all(&root, &plugins), ..Report::default() };
        let check = Check { run_commands: false, ..Check::dry_run(ConfigFlags::default()) };
        let mut out = Vec::new();
        check.print(&report, &mut out).unwrap();
        let expected = "\
<source> own  (f:1)
│  the input `own` runs in Ruby, since it is not built in
├─ <filter a> parser  (f:4)
│     the parser `kv` runs in Ruby, since it is not built in
└─ <match a> many  (f:7)
   │  the output `many` runs in Ruby, since it is not built in
   │  events rest in a buffer of Fluentd's, so Fluentd's guarantees apply to this section
   └─ <store> file  (f:10)
         Fluentd's own plugin, inside the Ruby output

ruby: f:1: the input `own` runs in Ruby, since it is not built in
ruby: f:4: the parser `kv` runs in Ruby, since it is not built in
ruby: f:7: the output `many` runs in Ruby, since it is not built in; events rest in a buffer of Fluentd's, so Fluentd's \
guarantees apply to this section
warning: f:16: nothing sends events to this label
the configuration is valid, with 1 warning
";
        assert_eq!(String::from_utf8(out).unwrap().replace(file.path().to_str().unwrap(), "f"), expected);
        let json = check.as_json(&report);
        assert_eq!(json["routes"][0]["next"][1]["ruby"][0], json["ruby"][2]);
        assert_eq!(
            [&json["ruby"][2]["cause"], &json["ruby"][2]["has_own_buffer"]],
            [&json!("not_built_in"), &json!(true)]
        );
    }
}
