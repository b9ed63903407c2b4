//! `gatelab.yaml`: a project's defaults for the flags.

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use indexmap::IndexMap;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::input_settings::{InputSettings, Namespace};
use super::serve_settings::ServeSettings;
use super::untrusted;
use crate::fetch::DownloadMirror;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::outcome::{Allow, FailOn};
use crate::model::stack::matrix::{Axes, Choice};
use crate::model::stack::{Bundle, Catalog, Channel, Minor, Project, StackRequest, Version};
use crate::model::yaml;

pub const FILE: &str = "gatelab.yaml";
pub const OTHER_SPELLING: &str = "gatelab.yml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Config {
    /// What to read where the command line names nothing.
    #[serde(skip_serializing_if = "List::is_empty")]
    pub manifests: List<PathBuf>,
    // These are the keys of `InputSettings`. With `flatten`, serde would no longer refuse unknown keys.
    #[serde(skip_serializing)]
    pub namespace: Option<Namespace>,
    #[serde(skip_serializing)]
    pub exclude: List<String>,
    #[serde(skip_serializing)]
    pub var: IndexMap<String, String>,
    #[serde(skip_serializing)]
    pub chart: IndexMap<String, PathBuf>,
    #[serde(skip_serializing)]
    pub values: List<PathBuf>,
    #[serde(skip_serializing)]
    pub set: IndexMap<String, String>,
    #[serde(skip_serializing)]
    pub set_string: IndexMap<String, String>,
    #[serde(skip_serializing)]
    pub release_name: Option<String>,
    #[serde(skip_serializing, alias = "environments")]
    pub clusters: IndexMap<String, Option<InputSettings>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envoy_gateway: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_api: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_config: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<ProviderChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind_config: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download_timeout: Option<Timeout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "count")]
    pub jobs: Option<NonZeroUsize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Matrix>,
    #[serde(skip_serializing_if = "List::is_empty")]
    pub fail_on: List<FailOn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Allow>,
    #[serde(skip_serializing)]
    pub serve: ServeSettings,
    /// The file's name and text. It is read once, since it may be a pipe.
    #[serde(skip)]
    pub source: (String, String),
    /// The folder that holds the file, where its paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ProviderChoice {
    /// kind where a Docker engine answers, else local
    #[default]
    Auto,
    /// A kind cluster in Docker
    Kind,
    /// Processes in private namespaces, with no Docker
    Local,
}

/// A time to wait, written with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timeout(pub Duration);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Matrix {
    envoy_gateway: List<String>,
    gateway_api: List<String>,
    channel: List<Channel>,
    kubernetes: List<String>,
    pub include: Vec<Choice>,
    pub exclude: Vec<Choice>,
}

/// A YAML list, or one text with commas, as on the command line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> List<T> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Config {
    /// The file that the user named, or else the current folder's if it has one.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        match named {
            Some(file) => Self::read(file),
            None => Ok(Self::found_in(Path::new(""))?.unwrap_or_default()),
        }
    }

    /// The file in a folder, if it has one. Nobody has vouched for it, so some settings are refused.
    pub fn found_in(folder: &Path) -> Result<Option<Self>> {
        let Some(file) = Self::file_in(folder)? else { return Ok(None) };
        let config = Self::read(&file)?;
        untrusted::check(&config)?;
        Ok(Some(config))
    }

    /// As `found_in`, for the earlier revision of a `diff`. Settings that such a file may not make are dropped where
    /// they say nothing about the revision, or where `flags` replace them, so that the change which removes them can
    /// still be compared.
    pub fn found_in_earlier(folder: &Path, flags: &StackRequest) -> Result<Option<Self>> {
        let Some(file) = Self::file_in(folder)? else { return Ok(None) };
        let mut config = Self { mirror: None, node_image: None, kind_config: None, matrix: None, ..Self::read(&file)? };
        if flags.gateway_api.is_some() {
            config.gateway_api = None;
        }
        if flags.controller_config.is_some() {
            config.controller_config = None;
        }
        let help = "give that setting as a flag; or, if you trust the file, name a copy of it with --config";
        untrusted::check(&config).map_err(|error| error.help(help))?;
        Ok(Some(config))
    }

    fn file_in(folder: &Path) -> Result<Option<PathBuf>> {
        let mut present = [FILE, OTHER_SPELLING].map(|name| folder.join(name)).into_iter().filter(|it| it.exists());
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => {
                let error = Error::input(format!("there are both {} and {}", first.display(), second.display()));
                Err(error.help("remove one, or choose with --config"))
            }
            (file, _) => Ok(file),
        }
    }

    fn read(file: &Path) -> Result<Self> {
        let source = (file.display().to_string(), yaml::read(file)?);
        let folder = file.with_file_name("");
        let mut config = Self { source: source.clone(), folder, ..yaml::from_str(&source.0, &source.1)? };
        for index in 0..config.allow.len() {
            config.allow[index].at = config.locate(&format!("allow[{index}]"));
            if config.allow[index].reason.trim().is_empty() {
                return Err(Error::input(format!("{}: an entry of `allow` needs a reason", config.allow[index].at)));
            }
        }
        config.check_serve_settings()?;
        config.rebase();
        Ok(config)
    }

    /// Whether it was read from a file.
    pub fn exists(&self) -> bool {
        !self.source.0.is_empty()
    }

    /// One of its paths as the file has it.
    pub fn as_written<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.folder).unwrap_or(path)
    }

    /// Every release, file or URL of Gateway API that could be installed, each with its key.
    pub(super) fn gateway_api_choices(&self) -> Vec<(&'static str, &str)> {
        let mut choices = Vec::from_iter(self.gateway_api.iter().map(|text| ("gateway-api", text.as_str())));
        if let Some(matrix) = &self.matrix {
            let included = matrix.include.iter().filter_map(|choice| choice.gateway_api.as_deref());
            choices.extend(matrix.gateway_api.0.iter().map(|text| ("matrix.gateway-api", text.as_str())));
            choices.extend(included.map(|text| ("matrix.include", text)));
        }
        choices
    }

    pub fn locate(&self, field: &str) -> Location {
        let documents = yaml::documents(&self.source.0, &self.source.1).unwrap_or_default();
        documents.first().map(|document| document.locate(field)).unwrap_or_default()
    }

    /// Names the line of a version that the catalog lacks. `load` cannot, as `versions add` reads the file too.
    pub fn check_versions(&self, catalog: &Catalog) -> Result<()> {
        let axes = self.matrix.as_ref().map(Matrix::axes).unwrap_or_default();
        for (project, single, listed) in [
            (Project::EnvoyGateway, &self.envoy_gateway, &axes.envoy_gateway),
            (Project::GatewayApi, &self.gateway_api, &axes.gateway_api),
            (Project::Kubernetes, &self.kubernetes, &axes.kubernetes),
        ] {
            let named = single.iter().map(|text| ("", text)).chain(listed.iter().map(|text| ("matrix.", text)));
            for (prefix, text) in
                named.filter(|(_, text)| text.parse::<Version>().is_ok() || text.parse::<Minor>().is_ok())
            {
                let Err(error) = catalog.pick(project, text) else { continue };
                let place = self.locate(&format!("{prefix}{}", project.key()));
                return Err(Error { message: format!("{place}: {}", error.message), ..error });
            }
        }
        Ok(())
    }

    /// Makes the paths, which are relative to the file, usable from the current folder.
    fn rebase(&mut self) {
        let folder = &self.folder;
        let rebase = |path: &mut String| *path = folder.join(&path).display().to_string();
        let in_matrix = self.matrix.iter_mut().flat_map(|matrix| {
            let choices = matrix.include.iter_mut().chain(&mut matrix.exclude);
            matrix.gateway_api.0.iter_mut().chain(choices.filter_map(|choice| choice.gateway_api.as_mut()))
        });
        for bundle in self.gateway_api.iter_mut().chain(in_matrix) {
            if matches!(Bundle::unreleased(bundle), Some(Bundle::File(_))) {
                rebase(bundle);
            }
        }
        if let Some(mirror) = &mut self.mirror
            && !DownloadMirror::is_url(mirror)
        {
            rebase(mirror);
        }
        // A preset's name is a bare word.
        if let Some(name) = &mut self.kind_config
            && name.contains(['/', '.'])
        {
            rebase(name);
        }
        for path in &mut self.manifests.0 {
            *path = folder.join(&path);
        }
        self.controller_config = self.controller_config.take().map(|path| folder.join(path));
    }

    pub fn request(&self) -> StackRequest {
        StackRequest {
            kubernetes: self.kubernetes.clone(),
            gateway_api: self.gateway_api.clone(),
            channel: self.channel,
            envoy_gateway: self.envoy_gateway.clone(),
            controller_config: self.controller_config.clone(),
            no_controller: self.no_controller.unwrap_or_default(),
        }
    }
}

impl Matrix {
    pub fn axes(&self) -> Axes {
        Axes {
            envoy_gateway: self.envoy_gateway.0.clone(),
            gateway_api: self.gateway_api.0.clone(),
            channel: self.channel.0.clone(),
            kubernetes: self.kubernetes.0.clone(),
        }
    }
}

/// Reads a count as its flag would, in quotes or not.
fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroUsize>, D::Error> {
    Ok(Option::<Count>::deserialize(deserializer)?.map(|count| count.0))
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Count(NonZeroUsize);

impl TryFrom<String> for Count {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        text.parse().map(Self).map_err(|_| "expected a whole number, at least 1")
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(time) if !time.is_zero() && time <= Duration::from_hours(24) => Ok(Self(time)),
            _ => {
                Err(format!("`{text}` is not a time to wait: give it a unit, as in 30s or 2m, and keep it under a day"))
            }
        }
    }
}

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> Self {
        humantime::format_duration(timeout.0).to_string()
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asking for text keeps `1.30` from being read as a number. A list reaches the visitor all the same.
        deserializer.deserialize_str(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list, or values separated by commas")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        text.split(',').map(|item| item.trim().parse().map_err(E::custom)).collect::<Result<_, E>>().map(Self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> (Result<Config>, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), text).unwrap();
        (Config::load(Some(&folder.path().join(FILE))), folder)
    }

    #[test]
    fn a_version_that_looks_like_a_number_keeps_its_zero_through_a_round_trip() {
        let text = "kubernetes: 1.30\ntimeout: 90s\nmatrix:\n  kubernetes: [1.30, 1.31]\n  gateway-api: 1.10, 1.20\n";
        let config = load(text).0.unwrap();
        let axes = config.matrix.as_ref().unwrap().axes();
        assert_eq!(config.kubernetes.as_deref(), Some("1.30"));
        assert_eq!([axes.kubernetes, axes.gateway_api], [["1.30", "1.31"], ["1.10", "1.20"]]);
        let again = load(&yaml::to_string(&config)).0.unwrap();
        assert_eq!(Config { source: config.source.clone(), folder: config.folder.clone(), ..again }, config);
    }

    #[test]
    fn paths_are_relative_to_the_file_and_names_are_left_alone() {
        let (config, folder) =
            load("gateway-api: crds.yaml\nmirror: m\ncontroller-config: c.yaml\nkind-config: k.yaml");
        let config = config.unwrap();
        let within = |name| Some(folder.path().join(name).display().to_string());
        assert_eq!([config.gateway_api, config.mirror, config.kind_config], ["crds.yaml", "m", "k.yaml"].map(within));
        assert_eq!(config.controller_config, Some(folder.path().join("c.yaml")));

        let config = load("gateway-api: 1.5\nmirror: https://m.test\nkind-config: multi-node").0.unwrap();
        let names = [config.gateway_api, config.mirror, config.kind_config].map(Option::unwrap);
        assert_eq!(names, ["1.5", "https://m.test", "multi-node"]);
    }

    #[test]
    fn an_unknown_version_is_named_with_its_line() {
        for text in ["kubernetes: 1.34\nenvoy-gateway: 1.77", "matrix:\n  gateway-api: [supported, 1.5, 1.77]"] {
            let checked = load(text).0.unwrap().check_versions(&Catalog::built_in().unwrap());
            let message = checked.unwrap_err().to_string();
            assert!(message.contains("gatelab.yaml:2: unknown") && message.contains("versions add"), "{message}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, cause) in [
            ("envoyGateway: 1.9", "did you mean `envoy-gateway`"),
            ("jobs: 0", "at least 1"),
            ("timeout: 30", "give it a unit"),
            ("matrix: {channel: 'standard, beta'}", "unknown channel `beta`"),
            ("matrix: {exclude: [{kubernets: 1.30}]}", "did you mean `kubernetes`"),
        ] {
            let message = load(&format!("offline: true\n{text}\n")).0.unwrap_err().message;
            assert!(message.contains("gatelab.yaml:2:") && message.contains(cause), "{message}");
        }
    }
}
