//! Has Fluentd configure the plugin of a section, and reports its errors and warnings at the section's lines.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::RwLock;

use super::command::Launch;
use super::instance::Instance;
use super::lifecycle::{ChildService, Lifecycle};
use super::plugins;
use super::protocol::{Created, Definition, ExceptionKind, ParamPath, Request};
use super::routes::Routes;
use super::settings::Settings;
use super::supervisor::Supervisor;
use crate::config::{Error, Section, SectionReader};
use crate::metrics::report::RubyPluginReport;
use crate::plugin::{AnyPlugin, Fallback, RubyCause, RubyPlugin, Service, Setup};

/// The Fluentd of one pipeline. Its process starts when the first section needs it.
pub struct Fluentd {
    lifecycle: Arc<Lifecycle>,
    isolation: Arc<RwLock<()>>,
    next_id: AtomicU32,
}

impl Fluentd {
    pub fn new(launch: Launch, settings: Settings) -> Self {
        let lifecycle = Arc::new(Lifecycle::new(Supervisor::new(launch, settings)));
        Self { lifecycle, isolation: Arc::default(), next_id: 0.into() }
    }

    /// What starts and stops the Ruby plugins, if there are any.
    pub fn into_service(self) -> Option<Arc<dyn Service>> {
        (!self.lifecycle.is_empty()).then(|| Arc::new(ChildService(self.lifecycle)) as _)
    }

    fn define(
        &self,
        kind: &'static str,
        name: &str,
        cause: &RubyCause,
        setup: &Setup<'_>,
    ) -> Result<Definition, Error> {
        let mut section = setup.section().raw.clone();
        section.set("@type", name);
        Ok(Definition {
            id: self.next_id.fetch_add(1, Relaxed),
            kind,
            name: name.into(),
            file: if let RubyCause::File(path) = cause { path.to_str().map(Into::into) } else { None },
            label: setup.meter().about.lock().label.clone(),
            section: (&section).into(),
            primary: setup.is_secondary().then(|| plugins::primary_buffer(setup)).transpose()?.as_ref().map(Into::into),
        })
    }
}

impl Fallback for Fluentd {
    fn command(&self) -> String {
        self.lifecycle.supervisor.launch.name()
    }

    fn build(
        &self,
        kind: &'static str,
        name: &str,
        cause: &RubyCause,
        setup: &Setup<'_>,
    ) -> Result<Option<AnyPlugin>, Error> {
        let section = setup.section();
        let supervisor = &self.lifecycle.supervisor;
        let definition = self.define(kind, name, cause, setup)?;
        let answer = supervisor.request_at_load(|connection| connection.call(&Request::Create(&definition), &[]));
        let needs_ruby = |problem| {
            let help = "check that the command starts Fluentd for this user, or name another with --fluentd";
            section.type_error(format!("the {kind} plugin `{name}` needs Ruby: {problem}")).with_help(help)
        };
        let created: Created = match answer.map_err(needs_ruby)? {
            Ok(answer) => answer.value,
            Err(exception) if exception.kind == ExceptionKind::UnknownPlugin => return Ok(None),
            Err(exception) => Created { error: Some(exception.message), ..Created::default() },
        };
        section.mark_secrets_by_name();
        created.secrets.iter().filter_map(|path| locate(section, path)).for_each(|(inner, key)| inner.mark_secret(key));
        if let Some(message) = &created.error {
            return Err(at_named_line(section, message));
        }
        note_usage(section, &created, cause);
        let is_nested = matches!(kind, "parser" | "formatter");
        let routes = Routes::new(if is_nested { &[] } else { &supervisor.settings.labels }, setup);
        let instance = Instance::new(definition, supervisor.clone(), self.isolation.clone(), routes, setup.meter());
        add_to_reports(&instance, setup);
        supervisor.has_buffers.fetch_or(created.has_own_buffer, Relaxed);
        let place = section.place.to_string();
        let has_own_buffer = created.has_own_buffer;
        let described = RubyPlugin { kind, name: name.into(), place, cause: cause.clone(), has_own_buffer };
        setup.describe(|plugin| plugin.ruby_plugins.push(described));
        Ok(Some(plugins::build(instance, created, &self.lifecycle, setup)))
    }
}

fn add_to_reports(instance: &Arc<Instance>, setup: &Setup<'_>) {
    let instance = Arc::downgrade(instance);
    // A secondary output is reported with its primary.
    let is_secondary = setup.is_secondary();
    setup.meter().add_probe(move |report| {
        let Some(instance) = instance.upgrade() else { return };
        report.ruby = Some(instance.supervisor.report());
        let problem = instance.problem();
        let Definition { kind, name, .. } = &*instance.definition;
        report.ruby_plugins.push(RubyPluginReport {
            kind: if is_secondary { "secondary" } else { kind }.into(),
            name: name.clone(),
            is_up: problem.is_none(),
        });
        // An output and its secondary have the same problem while the process is down.
        let problem = problem.filter(|problem| !report.troubles.contains(problem));
        report.troubles.extend(problem);
    });
}

fn locate<'a>(section: SectionReader<'a>, (indexes, key): &'a ParamPath) -> Option<(SectionReader<'a>, &'a str)> {
    let inner = indexes.iter().try_fold(section.raw, |parent, &index| parent.children.get(index))?;
    Some((section.reading(inner), key))
}

/// Fluentd's errors have no lines, but they often name a parameter in quotes.
fn at_named_line(section: SectionReader<'_>, message: &str) -> Error {
    fn find(section: &Section, message: &str) -> Option<Error> {
        let is_named = |key: &str| ['\'', '`'].iter().any(|quote| message.contains(&format!("{quote}{key}'")));
        let own = section.params.iter().find(|param| is_named(&param.key)).map(|param| param.error(message));
        own.or_else(|| section.children.iter().find_map(|child| find(child, message)))
    }
    // Some messages go on with the whole section, which may hold a password.
    let message = message.split_once("\n").filter(|(first, _)| first.contains('<')).map_or(message, |(first, _)| first);
    find(section.raw, message).unwrap_or_else(|| section.raw.error(message))
}

/// Marks what the plugin has read, so that the rest is reported as for any plugin.
fn note_usage(section: SectionReader<'_>, created: &Created, cause: &RubyCause) {
    created.warnings.iter().for_each(|warning| section.warn(at_named_line(section, warning)));
    // A plugin that makes outputs later reads their parameters only then.
    let unused = created.unused.iter().filter(|_| !created.has_own_buffer).filter_map(|path| locate(section, path));
    let unused = Vec::from_iter(unused.filter_map(|(inner, key)| inner.raw.param(key)));
    let is_ours = |child: &Section| created.takes_secondary && child.name == "secondary";
    section.mark_all_but(&unused, &is_ours, matches!(cause, RubyCause::Refused(_)));
}
