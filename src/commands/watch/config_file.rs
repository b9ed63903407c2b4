//! Notices edits to `gatelab.yaml` while a command goes on running with the settings that it read at its start.

use std::path::PathBuf;

use serde_json::Value;

use super::Fingerprint;
use crate::model::error::{Error, Result};
use crate::model::yaml;
use crate::project::config::{Config, FILE, OTHER_SPELLING};

#[derive(Clone)]
pub struct ConfigFile {
    /// As the command read it at its start.
    pub first: Config,
    /// The file of `--config`.
    pub named: Option<PathBuf>,
}

impl ConfigFile {
    /// The file as it is now. Any edit outside the key `serve` is an error, since a result would not reflect it.
    pub fn read_again(&self, fingerprint: &mut Fingerprint) -> Result<Config> {
        // A pipe can be read only once.
        if self.named.as_ref().is_some_and(|file| file.exists() && !file.is_file()) {
            return Ok(self.first.clone());
        }
        for file in self.named.clone().map_or(vec![FILE.into(), OTHER_SPELLING.into()], |file| vec![file]) {
            fingerprint.file(file);
        }
        let now = Config::load(self.named.as_deref())?;
        let (old, new) = (as_written(&self.first)?, as_written(&now)?);
        let mut keys = [&new, &old].into_iter().filter_map(Value::as_object).flat_map(|settings| settings.keys());
        let Some(key) = keys.find(|key| *key != "serve" && old[key] != new[key]) else { return Ok(now) };
        let place = if new[key].is_null() { self.first.source.0.clone() } else { now.locate(key).to_string() };
        Err(Error::input(format!("{place}: `{key}` has changed, and gatelab reads it only at its start"))
            .help("start the command again, or undo the edit"))
    }
}

fn as_written(config: &Config) -> Result<Value> {
    Ok(yaml::values(&config.source.0, &config.source.1)?.pop().unwrap_or_default())
}
