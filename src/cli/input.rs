//! The flags that say which manifests to read, and how.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::exit::Exit;
use super::flags::StackArgs;
use super::session::unless_interrupted;
use crate::fetch::Fetcher;
use crate::model::error::{Context, Error, Result};
use crate::model::stack::{Stack, StackRequest};
use crate::project::config::Config;
use crate::project::{self, Input, Namespace, Reading};
use crate::source::{self, Cluster, Live};

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// Files, folders, kustomizations, charts, a Flux or Argo CD repository, a Terraform plan or state in JSON, or - for standard input [default: `manifests` in gatelab.yaml]
    #[arg(value_name = "MANIFEST", help_heading = None)]
    pub manifests: Vec<PathBuf>,
    /// Read the objects and the releases of a running cluster, which is never changed. Manifests are taken as applied to it
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    /// The namespace of objects that name none [default: default]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// Fill a Flux-style variable such as ${KEY}; may be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = pair)]
    variables: Vec<(String, String)>,
    /// Take only this one of the repository's clusters or overlays
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Leave out a file or folder; a pattern without a slash fits at any depth. May be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Also read what this shell command prints; may be repeated
    #[arg(long = "render", value_name = "COMMAND")]
    pub commands: Vec<String>,
    /// The repository's top, outside which nothing is read [default: that of the git working tree]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Take this chart from disk wherever a chart of that name is asked for; may be repeated
    #[arg(long = "chart", value_name = "NAME=PATH", value_parser = pair)]
    charts: Vec<(String, String)>,
    /// Values for a chart's folder, as for Helm; may be repeated
    #[arg(long, short = 'f', value_name = "FILE", value_delimiter = ',')]
    values: Vec<PathBuf>,
    /// Set values for a chart's folder, as for Helm; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// As --set, for values that stay strings
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// The release's name for a chart's folder [default: the chart's]
    #[arg(long, value_name = "NAME")]
    release_name: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    Namespace::try_from(text.to_owned()).map(|name| name.0)
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected a name, `=` and a value")
}

impl InputArgs {
    pub fn is_empty(&self) -> bool {
        self.manifests.is_empty() && self.commands.is_empty() && self.kubeconfig.is_none()
    }

    /// The stack that the user names. The releases that a cluster runs hold over those of gatelab.yaml.
    pub fn stack(&self, flags: &StackArgs, config: &Config) -> StackRequest {
        if self.kubeconfig.is_some() { flags.request(&Config::default()) } else { flags.request(config) }
    }

    pub fn has_pipe(&self) -> bool {
        self.manifests.iter().any(|path| path.exists() && !path.is_file() && !path.is_dir())
    }

    /// The files and folders that are named. A command may read any in the working directory.
    pub fn paths(&self, config: &Config) -> Vec<PathBuf> {
        let charts = self.charts.iter().map(|(_, path)| path.into());
        let others = charts.chain(self.root.clone()).chain(self.commands.first().map(|_| ".".into()));
        let reading = Reading::of(config);
        let in_config = reading.paths().into_iter().filter(|(key, _)| key != "manifests");
        let in_config = in_config.map(|(_, path)| config.folder.join(path)).filter(|path| path.exists());
        self.manifests.iter().chain(&self.values).cloned().chain(others).chain(in_config).collect()
    }

    /// The same input, as the key `manifests` of a scenario in `file`, or else in the working directory.
    pub fn for_scenario(&self, file: Option<&Path>, config: &Config) -> Result<Value> {
        let lacking = [
            ("--render", !self.commands.is_empty()),
            ("--kubeconfig", self.kubeconfig.is_some()),
            ("--root", self.root.is_some()),
            ("--chart", !self.charts.is_empty()),
            ("--set", !self.set.is_empty() || !self.set_string.is_empty()),
            ("--release-name", self.release_name.is_some()),
            ("the input settings of gatelab.yaml", Reading::of(config).has_settings()),
            ("standard input", self.manifests.iter().any(|path| path == Path::new("-"))),
        ];
        if let Some((what, _)) = lacking.into_iter().find(|(_, is_used)| *is_used) {
            return Err(Error::input(format!("a scenario cannot name {what}")).help("leave out --no-copy"));
        }
        let real = |path: &Path| path.canonicalize().or_input(format_args!("cannot read {}", path.display()));
        let folder = real(&file.unwrap_or(Path::new("-")).with_file_name("."))?;
        let relative = |path: &PathBuf| {
            let path = pathdiff::diff_paths(real(path)?, &folder).unwrap_or_default();
            Ok(if path.as_os_str().is_empty() { ".".into() } else { path.display().to_string() })
        };
        let paths = self.manifests.iter().map(relative).collect::<Result<Vec<String>>>()?;
        let values = self.values.iter().map(relative).collect::<Result<Vec<String>>>()?;
        let variables: Value = self.variables.iter().cloned().collect();
        let namespace = self.namespace.as_ref().filter(|name| *name != "default");
        let options = [
            ("cluster", json!(self.cluster)),
            ("namespace", json!(namespace)),
            ("vars", variables),
            ("exclude", json!(self.exclude)),
            ("values", json!(values)),
        ];
        let given = options.into_iter().filter(|(_, value)| ![json!(null), json!([]), json!({})].contains(value));
        let given: Vec<_> = given.collect();
        let paths = if let [only] = &paths[..] { json!(only) } else { json!(paths) };
        Ok(if given.is_empty() { paths } else { [("paths", paths)].into_iter().chain(given).collect() })
    }

    /// Takes the `manifests` of gatelab.yaml, if the command line names no input.
    pub fn default_to(&mut self, config: &Config) -> Result<()> {
        if self.is_empty() {
            if let Some(path) = config.manifests.0.iter().find(|path| !path.exists()) {
                return Err(Error::input(format!("{}: {} does not exist", config.locate("manifests"), path.display())));
            }
            self.manifests.clone_from(&config.manifests.0);
            if self.manifests.is_empty() && !config.clusters.is_empty() {
                self.manifests.push(Path::new(".").join(&config.folder));
            }
        }
        Ok(())
    }

    /// As `default_to`, for a command that cannot do without input.
    pub fn require(&mut self, config: &Config) -> Result<()> {
        self.default_to(config)?;
        let help = "name a file or folder, or set `manifests` in gatelab.yaml, as `gatelab init` does";
        if self.is_empty() { Err(Error::input("no manifests are named").help(help)) } else { Ok(()) }
    }

    /// As `flag_options`, with the defaults of gatelab.yaml.
    fn options(&self, stack: &Stack, config: &Config) -> Result<source::Options> {
        let reading = Reading::of(config);
        let is_missing = |(key, path): &(String, &PathBuf)| key != "manifests" && !config.folder.join(path).exists();
        if let Some((key, path)) = reading.paths().into_iter().find(is_missing) {
            return Err(Error::input(format!("{}: {} does not exist", config.locate(&key), path.display())));
        }
        Ok(reading.apply(&config.folder, &self.flag_options(stack)?))
    }

    /// What the flags say to read, as for a cluster that runs `stack`. This takes standard input, if it is named.
    pub fn flag_options(&self, stack: &Stack) -> Result<source::Options> {
        let has_stdin = self.manifests.iter().any(|path| path == Path::new("-"));
        Ok(source::Options {
            stdin: has_stdin.then(|| source::read_text("<stdin>", std::io::stdin().lock())).transpose()?,
            commands: self.commands.clone(),
            live: self.kubeconfig.as_ref().map(|file| Live::new(file, self.context.as_deref())),
            root: self.root.clone(),
            excluded: self.exclude.clone(),
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            variables: self.variables.iter().cloned().collect(),
            charts: self.charts.iter().map(|(name, path)| (name.clone(), path.into())).collect(),
            release: self.release_name.clone(),
            values: self.values.clone(),
            sets: self.set.clone(),
            string_sets: self.set_string.clone(),
            ..source::Options::new(self.manifests.clone(), stack)
        })
    }

    /// What to load, on the stack that is `named`. This takes standard input, if it is named.
    pub fn input(
        &self,
        config: &Config,
        named: StackRequest,
        needs_one_cluster: Option<&'static str>,
    ) -> Result<Input> {
        let options = self.options(&project::catalog()?.resolve(&named)?, config)?;
        Ok(Input { options, named, needs_one_cluster })
    }

    /// Only reads the clusters, for a command that starts no sandbox. At Ctrl-C it cleans up and ends the process.
    pub async fn read(&self, config: &Config, fetcher: &Fetcher, named: &StackRequest) -> Result<Vec<Cluster>> {
        let catalog = project::catalog()?;
        let options = self.options(&catalog.resolve(named)?, config)?;
        let clusters = unless_interrupted(self.has_pipe(), project::read(&options, fetcher, &catalog, named)).await?;
        Ok(clusters.unwrap_or_else(|| std::process::exit(Exit::Interrupted.code().into())))
    }
}

/// The first of these commands or flags that is in use, each of which can take only one cluster.
pub fn first_in_use<const N: usize>(flags: [(&'static str, bool); N]) -> Option<&'static str> {
    flags.into_iter().find(|(_, is_used)| *is_used).map(|(flag, _)| flag)
}
