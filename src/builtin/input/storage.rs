//! The `<storage>` section: the JSON file of Fluentd's `local` storage, in which an input saves its position.

use std::io;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::{self, Mode};
use crate::disk::{self, Modes};
use crate::plugin::{Environment, Need, Setup, StartError};

#[derive(Default, Deserialize, JsonSchema)]
pub struct Params {
    /// A `.json` file, or a folder for it. The default is in the state folder. It is written each second and at
    /// shutdown.
    pub path: Option<String>,
    /// Makes `sample` save its count even if there is neither a `path` nor an `@id`.
    #[serde(default)]
    pub persistent: bool,
    /// The file's mode, by default that of `<system>`.
    mode: Option<Mode>,
    /// The mode of its folder, by default that of `<system>`.
    dir_mode: Option<Mode>,
}

/// `load` and `save` block.
pub struct Storage {
    pub path: PathBuf,
    /// Where Fluentd may have saved the file: a folder, and the path inside any `workerN` of that folder.
    fluentd_location: Option<(PathBuf, PathBuf)>,
    modes: Modes,
    environment: Environment,
}

impl Storage {
    pub fn new(params: Params, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let section = setup.section().child("storage");
        if let Some(section) = section {
            if section.type_param().is_some_and(|name| !config::same_name(&name.value, "local")) {
                return Err(section.error_at("@type", "the only type of storage is `local`"));
            }
            section.ignore(&["autosave", "autosave_interval", "save_at_shutdown", "pretty_print"]);
        }
        let environment = setup.environment().clone();
        let argument = section.map(|section| section.argument()).filter(|argument| !argument.is_empty());
        let name = argument.map_or("storage.json".into(), |argument| format!("storage.{argument}.json"));
        let by_id = setup.section().get("@id").map(|id| (environment.state_folder.clone(), Path::new(id).join(name)));
        let (path, fluentd_location) = match params.path.map(PathBuf::from) {
            Some(path) if path.is_file() || !path.is_dir() && path.extension().is_some_and(|end| end == "json") => {
                (path, None)
            }
            Some(folder) => (folder.join("worker0/storage.json"), Some((folder, "storage.json".into()))),
            None => (setup.state_path("json"), by_id),
        };
        setup.describe(|plugin| plugin.needs.push(Need::PosFile(path.clone())));
        let usual = environment.modes_for(&path);
        let modes = Modes {
            file: params.mode.map_or(usual.file, |mode| mode.0),
            folder: params.dir_mode.map_or(usual.folder, |mode| mode.0),
        };
        Ok(Self { path, fluentd_location, modes, environment })
    }

    /// `None` if nothing was ever saved.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Option<T>, StartError> {
        let read = |path: &Path| match self.environment.disk.read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(bytes) if bytes.is_empty() => Ok(None),
            read => read.and_then(|bytes| Ok(Some(serde_json::from_slice(&bytes)?))),
        };
        let cannot = |path: &Path, error| StartError::cannot(format_args!("read {}", path.display()), error);
        let fluentd_paths = self.fluentd_location.iter().flat_map(|(folder, file)| {
            let names = self.environment.disk.list(folder).unwrap_or_default().into_iter();
            let workers = names.filter(|name| name.as_encoded_bytes().starts_with(b"worker"));
            workers.map(move |name| folder.join(name).join(file))
        });
        let mut paths = std::iter::once(self.path.clone()).chain(fluentd_paths);
        paths.find_map(|path| read(&path).map_err(|error| cannot(&path, error)).transpose()).transpose()
    }

    pub fn save(&self, value: &impl Serialize) -> io::Result<()> {
        let disk = &self.environment.disk;
        disk.create_folder(disk::folder_of(&self.path), self.modes.folder)?;
        disk.replace(&self.path, &serde_json::to_vec(value)?, self.modes.file)
    }
}
