//! The td-agent or fluent-package of this host: how it is started, and the drop-in that starts tailfwd in the same way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::systemd::{Properties, Unit};
use crate::cli::console::Failure;
use crate::config;
use crate::metrics::HIDDEN;

const UNITS: [&str; 2] = ["fluentd.service", "td-agent.service"];
/// tailfwd must not inherit this variable: it loads Ruby's jemalloc, which is removed with the old package.
const PRELOAD: &str = "LD_PRELOAD";
/// The variable that names the Fluentd which runs the Ruby plugins.
pub const FLUENTD: &str = "TAILFWD_FLUENTD";
/// The key under which the drop-in records the file of `migrate -c`, as a JSON string. systemd ignores keys with `X-`.
const CHOSEN_CONFIG: &str = "X-Configuration";
/// Settings of the old unit that decide which files and ports the agent can use.
const INHERITED: [&str; 4] = ["SupplementaryGroups", "AmbientCapabilities", "UMask", "WorkingDirectory"];
/// The variables of td-agent 2's init script, with their defaults.
const SCRIPT_SETTINGS: [(&str, &str); 3] = [
    ("TD_AGENT_USER", "td-agent"),
    ("TD_AGENT_GROUP", "td-agent"),
    ("TD_AGENT_LOG_FILE", "/var/log/td-agent/td-agent.log"),
];

pub struct OldService {
    pub unit: Unit,
    pub user: String,
    pub group: Option<String>,
    /// The old service's flags, without the user, group, log and daemon flags, which the drop-in replaces.
    pub options: Vec<String>,
    /// The file that tailfwd runs instead of the service's own. It is absolute.
    pub chosen_config: Option<String>,
    pub log: Option<PathBuf>,
    pub environment_files: Vec<PathBuf>,
    /// Includes the variables of `environment_files`.
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
    pub has_init_script: bool,
    /// The lines of the drop-in that copy the environment and the `INHERITED` settings.
    settings: Vec<String>,
}

impl OldService {
    /// If there are several services, prefers one that is running, and then one that is enabled.
    pub fn find(name: Option<&str>) -> Result<Self, Failure> {
        let mut found = Vec::new();
        for name in name.as_ref().map_or(&UNITS[..], std::slice::from_ref) {
            let unit = Unit((*name).into());
            let properties = unit.show().map_err(explain_missing_systemd)?;
            if properties.get("LoadState") == Some("loaded") {
                found.push((unit.is_running()?, unit.is_enabled()?, properties));
            }
        }
        let likeliest = found.iter().max_by_key(|(is_running, is_enabled, _)| (is_running, is_enabled));
        let (.., properties) =
            likeliest.ok_or("systemd knows no td-agent or fluentd service; name the unit with --unit")?;
        Self::read(properties, crate::disk::read_to_string)
    }

    fn read(properties: &Properties, read: impl Fn(&Path) -> std::io::Result<String>) -> Result<Self, Failure> {
        let id = properties.get("Id").unwrap_or_default();
        let command = properties.get("ExecStart").and_then(|start| start.split_once("argv[]=")?.1.split(" ; ").next());
        let command = command.ok_or_else(|| format!("{id} has no ExecStart"))?;
        let pairs = |words: Vec<String>| {
            words.into_iter().filter_map(|word| word.split_once('=').map(|(name, value)| (name.into(), value.into())))
        };
        let mut environment: BTreeMap<String, String> =
            pairs(properties.get("Environment").and_then(shlex::split).unwrap_or_default()).collect();
        let files = properties.all("EnvironmentFiles").chain(properties.all("EnvironmentFile"));
        let mut environment_files =
            Vec::from_iter(files.map(|file| PathBuf::from(file.split(" (").next().unwrap_or(file))));

        // td-agent 2 has an init script, whose files are shell and which systemd therefore cannot read.
        let is_script = command.contains("/init.d/");
        if is_script {
            environment_files = ["/etc/default/td-agent", "/etc/sysconfig/td-agent"].map(PathBuf::from).into();
            environment.insert("FLUENT_CONF".into(), "/etc/td-agent/td-agent.conf".into());
            environment.insert("FLUENT_PLUGIN".into(), "/etc/td-agent/plugin".into());
            environment.extend(SCRIPT_SETTINGS.map(|(name, default)| (name.into(), default.into())));
            // People edit the script itself, too.
            let script = read(Path::new(command.split(' ').next().unwrap_or(command))).unwrap_or_default();
            let is_setting = |name: &str| SCRIPT_SETTINGS.iter().any(|(known, _)| *known == name);
            environment.extend(assignments(&script).filter(|(name, value)| is_setting(name) && !value.contains('$')));
        }
        let of_unit = environment.clone();
        let mut present = Vec::new();
        for path in environment_files {
            match read(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                text => environment
                    .extend(assignments(&text.map_err(|error| format!("cannot read {}: {error}", path.display()))?)),
            }
            present.push(path);
        }
        environment.remove(PRELOAD);
        let script = "/usr/sbin/td-agent --user ${TD_AGENT_USER} --group ${TD_AGENT_GROUP} --log ${TD_AGENT_LOG_FILE} $TD_AGENT_OPTIONS";
        let mut words = expand(if is_script { script } else { command }, &environment);
        let mut options = words.split_off(command_length(&words));
        let fluentd = shlex::try_join(words.iter().map(String::as_str))?;
        environment.entry(FLUENTD.into()).or_insert(fluentd);
        let mut take = |names: &[&str]| take_option(&mut options, names);
        let user = take(&["--user"]);
        let group = take(&["--group"]);
        let log = take(&["-o", "--log"]);
        let _ = take(&["-d", "--daemon"]);
        environment.entry("FLUENT_CONF".into()).or_insert("/etc/fluent/fluent.conf".into());

        let stated = environment.iter().filter(|(name, value)| {
            is_script || ["FLUENT_CONF", FLUENTD].contains(&name.as_str()) || of_unit.get(*name) == Some(value)
        });
        let mut settings =
            Vec::from_iter(stated.map(|(name, value)| format!("Environment={}", quoted(&format!("{name}={value}")))));
        settings
            .extend(present.iter().filter(|_| !is_script).map(|path| format!("EnvironmentFile=-{}", path.display())));
        settings.extend(
            INHERITED
                .iter()
                .filter_map(|name| Some(format!("{name}={}", properties.get(name)?.trim_start_matches('!')))),
        );
        Ok(Self {
            unit: Unit(id.into()),
            user: user.or(properties.get("User").map(str::to_owned)).unwrap_or("root".into()),
            group: group.or(properties.get("Group").map(str::to_owned)),
            options,
            chosen_config: None,
            log: log.map(PathBuf::from),
            environment_files: present,
            environment,
            folder: properties.get("WorkingDirectory").filter(|folder| folder.starts_with('/')).unwrap_or("/").into(),
            has_init_script: is_script,
            settings,
        })
    }

    /// The flags of tailfwd's service.
    pub fn new_options(&self) -> Vec<String> {
        let mut options = self.options.clone();
        if let Some(config) = &self.chosen_config {
            take_option(&mut options, &["-c", "--config"]);
            options.extend(["-c".into(), config.clone()]);
        }
        options
    }

    /// The old service's flags without the text of an inline configuration, which may hold secrets.
    pub fn shown_options(&self) -> Vec<String> {
        let mut shown = Vec::new();
        let mut words = self.options.iter();
        while let Some(word) = words.next() {
            let Some(flag) = ["-i", "--inline-config"].into_iter().find(|flag| word.starts_with(flag)) else {
                shown.push(config::shown_command(word));
                continue;
            };
            if word == flag {
                words.next();
            }
            shown.extend([flag, HIDDEN].map(String::from));
        }
        shown
    }

    /// With `Conflicts`, even a host on which both are enabled starts only one.
    pub fn drop_in(&self, program: &str) -> String {
        let Unit(old) = &self.unit;
        let user = &self.user;
        let group = self.group.as_deref().unwrap_or_default();
        let log = super::paths::log_path().display().to_string();
        let options = self.new_options();
        let chosen =
            self.chosen_config.as_ref().map(|config| format!("{CHOSEN_CONFIG}={}\n", serde_json::json!(config)));
        let chosen = chosen.unwrap_or_default();
        let words = [program, "-o", &log].into_iter().chain(options.iter().map(|word| &**word));
        let command = Vec::from_iter(words.map(|word| quoted(word).replace('$', "$$"))).join(" ");
        format!(
            "# Written by `tailfwd migrate --apply`, and removed by `--rollback`.\n\
             [Unit]\nConflicts={old}\nAfter={old}\n{chosen}\n\
             [Service]\nUser={user}\nGroup={group}\nExecStart=\nExecStart={command}\nEnvironmentFile=\nSupplementaryGroups=\n\
             {}\nUnsetEnvironment={PRELOAD}\n\
             # The configuration may write wherever it did before.\nProtectSystem=no\nProtectHome=no\nNoNewPrivileges=no\n",
            self.settings.join("\n")
        )
    }
}

fn explain_missing_systemd(failure: Failure) -> Failure {
    // This folder exists only while systemd is the service manager, as sd_booted(3) says.
    if super::paths::in_root("run/systemd/system").is_dir() {
        return failure;
    }
    "`migrate` needs systemd, which is not running on this host; to switch by hand, see \
     \"Switching without systemd\" in docs/migrating.md"
        .into()
}

/// The `chosen_config` with which a drop-in was written.
pub fn recorded_config(drop_in: &Properties) -> Option<String> {
    serde_json::from_str(drop_in.get(CHOSEN_CONFIG)?).ok()
}

/// How many of the words come before Fluentd's flags. The program may be Ruby or Bundler, with flags of its own and then
/// Fluentd's script.
fn command_length(words: &[String]) -> usize {
    let is_interpreter = |word: &String| {
        let name = word.rsplit('/').next().unwrap_or(word);
        name.starts_with("ruby") || name == "bundle"
    };
    let is_fluentd = |word: &String| {
        !word.starts_with('-') && ["fluentd", "td-agent"].iter().any(|name| Path::new(word).ends_with(name))
    };
    let script = words.first().filter(|word| is_interpreter(word)).and_then(|_| words.iter().position(is_fluentd));
    let start = script.unwrap_or(0);
    start + words[start..].iter().take_while(|word| !word.starts_with('-')).count()
}

fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    text.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then(|| (name.into(), shlex::split(value).map_or(value.into(), |words| words.join(" "))))
    })
}

/// Expands variables as systemd does: `$NAME` is split into words, and `${NAME}` is not.
fn expand(command: &str, environment: &BTreeMap<String, String>) -> Vec<String> {
    let words = command.split_whitespace().flat_map(|word| {
        match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
            Some(name) => environment.get(name).and_then(|value| shlex::split(value)).unwrap_or_default(),
            None => vec![
                environment
                    .iter()
                    .fold(word.to_owned(), |word, (name, value)| word.replace(&format!("${{{name}}}"), value)),
            ],
        }
    });
    words.collect()
}

/// Removes each use of an option, and returns the last value.
fn take_option(words: &mut Vec<String>, names: &[&str]) -> Option<String> {
    let mut value = None;
    while let Some(at) = words.iter().position(|word| names.contains(&word.split('=').next().unwrap_or(word))) {
        let word = words.remove(at);
        value = word
            .split_once('=')
            .map(|(_, value)| value.into())
            .or_else(|| (at < words.len()).then(|| words.remove(at)));
    }
    value
}

/// One word of a unit file.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn old(shown: &str, file: &'static str) -> OldService {
        let read = |path: &Path| {
            if path.starts_with("/etc/default") { Ok(file.into()) } else { Err(std::io::ErrorKind::NotFound.into()) }
        };
        OldService::read(&Properties(shown.into()), read).unwrap()
    }

    #[test]
    fn a_unit_gives_its_user_options_and_environment() {
        let old = old(
            "Id=td-agent.service\nUser=td-agent\nGroup=\nEnvironmentFiles=/etc/default/td-agent (ignore_errors=yes)\n\
             Environment=LD_PRELOAD=/j.so FLUENT_CONF=/etc/td.conf \"NOTE=5% off\" LOG=/l\n\
             ExecStart={ path=/r ; argv[]=/r /fluentd --log ${LOG}/a --daemon=/p $OPTIONS ; ignore_errors=no ; pid=0 }",
            "\u{feff}# A=1\r\nOPTIONS=\"-q -i '$x y'\"\r\nTOKEN=secret\r\n",
        );
        assert_eq!((&old.options, &old.log), (&["-q", "-i", "$x y"].map(String::from).into(), &Some("/l/a".into())));
        let drop_in = old.drop_in("/t");
        for line in [
            "User=td-agent",
            r#"Environment="NOTE=5%% off""#,
            "EnvironmentFile=-/etc/default/td-agent",
            r#""-q" "-i" "$$x y""#,
        ] {
            assert!(drop_in.contains(&format!("{line}\n")), "{line} in {drop_in}");
        }
        assert!(!drop_in.contains("secret") && !drop_in.contains("j.so"), "{drop_in}");
    }

    #[test]
    fn the_new_service_starts_the_same_fluentd_with_the_same_gems() {
        let of = |command: &str, file| {
            old(
                &format!(
                    "Id=a\nEnvironmentFiles=/etc/default/a\nEnvironment=GEM_HOME=/g LD_PRELOAD=/j.so\nExecStart={{ argv[]={command} ; }}"
                ),
                file,
            )
        };
        let drop_in = of("/bin/ruby -W0 /bin/fluentd -r lib -I /l", "").drop_in("/t");
        for line in [
            r#"Environment="TAILFWD_FLUENTD=/bin/ruby -W0 /bin/fluentd""#,
            r#"Environment="GEM_HOME=/g""#,
            r#".log" "-r" "lib" "-I" "/l""#,
            "UnsetEnvironment=LD_PRELOAD",
        ] {
            assert!(drop_in.contains(&format!("{line}\n")), "{line} in {drop_in}");
        }
        for (command, file, fluentd) in [
            ("/bin/bundle exec fluentd --gemfile /g", "", "/bin/bundle exec fluentd"),
            ("/bin/wrapper --user td-agent", "", "/bin/wrapper"),
            ("/bin/fluentd", "TAILFWD_FLUENTD=/other", "/other"),
            ("/etc/init.d/td-agent start", "", "/usr/sbin/td-agent"),
        ] {
            assert_eq!(of(command, file).environment[FLUENTD], fluentd);
        }
    }

    #[test]
    fn a_chosen_configuration_replaces_the_services_and_is_recorded() {
        let shown =
            "Id=a\nEnvironmentFiles=/etc/default/a\nExecStart={ argv[]=/fluentd --config=/old.conf $OPTIONS ; }";
        let mut old = old(shown, r#"OPTIONS="-i 'key one' --inline-config=two -ithree -q""#);
        let hidden = format!("--config=/old.conf -i {HIDDEN} --inline-config {HIDDEN} -i {HIDDEN} -q");
        assert_eq!(old.shown_options().join(" "), hidden);
        assert_eq!(recorded_config(&Properties(old.drop_in("/t"))), None);
        old.chosen_config = Some("/5% \"new\".conf".into());
        let drop_in = old.drop_in("/t");
        assert!(drop_in.contains(r#""-q" "-c" "/5%% \"new\".conf""#) && !drop_in.contains("old.conf"), "{drop_in}");
        assert_eq!(recorded_config(&Properties(drop_in)), old.chosen_config);
    }

    #[test]
    fn an_init_script_has_td_agents_defaults() {
        let shown = "Id=td-agent.service\nExecStart={ path=/etc/rc.d/init.d/td-agent ; argv[]=/etc/rc.d/init.d/td-agent start ; pid=0 }";
        let edited = old(shown, "TD_AGENT_USER=web\nTD_AGENT_LOG_FILE=/l");
        assert_eq!((&*edited.user, edited.group.as_deref(), edited.log), ("web", Some("td-agent"), Some("/l".into())));
        let old = old(shown, "export ZONE=a\nTD_AGENT_OPTIONS='--user root'");
        assert_eq!([&old.user, &old.environment["FLUENT_CONF"]], ["root", "/etc/td-agent/td-agent.conf"]);
        assert!(old.options.is_empty() && old.drop_in("/t").contains("Environment=\"ZONE=a\"\n"));
    }
}
