//! `--bundle`: a folder for a bug report, from which one command repeats the run.

mod hosts;
mod secrets;
mod shrink;

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use walkdir::WalkDir;

use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{Manifests, yaml_stream};
use crate::model::outcome::{Report, Run};
use crate::model::pair::Pair;
use crate::model::secrets::{Replacement, Secrets, mask_document};
use crate::model::stack::matrix::Choice;
use crate::model::stack::{self, Stack, StackRequest};
use crate::model::{paths, shell, yaml};
use crate::project::config::{self, Config, ProviderChoice, Timeout};
use crate::report::{Format, Masked};
use crate::sandbox::store::{ProviderName, SandboxDir};
use crate::sandbox::{Plan, SandboxTarget};
use crate::scenario::Scenario;
pub use shrink::Reduction;

const LOGS: &str = "logs";
const MANIFESTS: &str = "inputs/manifests.yaml";

/// Gathers what a command was given. Without `--bundle` it reads and writes nothing.
pub struct Bundle {
    pub folder: Option<PathBuf>,
    pub command: &'static str,
    arguments: Vec<String>,
    config: Config,
    /// By their paths in the folder.
    inputs: BTreeMap<String, String>,
    /// The runs on the bundle's own manifests, if those are no longer the user's.
    pub runs: Option<Vec<Run>>,
    /// What those runs showed.
    pub news: Option<String>,
}

impl Bundle {
    pub fn open(folder: Option<PathBuf>, command: &'static str) -> Result<Self> {
        if let Some(folder) = &folder {
            let doing = format!("cannot use {} for --bundle", folder.display());
            paths::refuse_outward_links(folder)?;
            fs::create_dir_all(folder).or_input(&doing)?;
            if fs::read_dir(folder).or_input(&doing)?.next().is_some() {
                return Err(Error::input(format!("{doing}: it is not empty")).help("name a new folder"));
            }
            tempfile::tempfile_in(folder).or_input(&doing)?;
        }
        Ok(Self {
            folder,
            command,
            arguments: Vec::new(),
            config: Config::default(),
            inputs: BTreeMap::new(),
            runs: None,
            news: None,
        })
    }

    /// Takes the plan's stack and provider, and has it save its logs here.
    pub fn plan(&mut self, plan: &mut Plan) -> Result<()> {
        plan.logs = self.folder.as_ref().map(|folder| folder.join(LOGS));
        let Choice { envoy_gateway, gateway_api, channel, mut kubernetes } = self.versions(&plan.stack)?;
        // The catalog has a node image for few patches, and seldom for that of the user's cluster.
        if let SandboxTarget::Existing { .. } = plan.place {
            kubernetes = Some(plan.stack.kubernetes.version.series().to_string());
        }
        self.config = Config { envoy_gateway, gateway_api, channel, kubernetes, ..self.config.clone() };
        self.setting(plan)
    }

    /// As `plan`, for the cells of a matrix.
    pub fn cells(&mut self, plans: &mut [Plan]) -> Result<()> {
        let mut matrix = config::Matrix::default();
        for plan in plans {
            plan.logs = self.folder.as_ref().map(|folder| folder.join(LOGS).join(plan.stack.id()));
            matrix.include.push(self.versions(&plan.stack)?);
            self.setting(plan)?;
        }
        self.config.matrix = Some(matrix);
        Ok(())
    }

    /// As `plan`, for the releases of a bisection. A version that follows from the one that moves is not fixed.
    pub fn releases(&mut self, plans: Vec<&mut Plan>, ends: Pair<&StackRequest>) -> Result<()> {
        for plan in plans {
            plan.logs = self.folder.as_ref().map(|folder| folder.join(LOGS).join(plan.stack.id()));
            self.setting(plan)?;
        }
        for (flag, request) in [("--good", ends.before), ("--bad", ends.after)] {
            let channel = request.channel.map(|channel| channel.to_string());
            let named = [
                ("envoy-gateway", &request.envoy_gateway),
                ("gateway-api", &request.gateway_api),
                ("channel", &channel),
                ("kubernetes", &request.kubernetes),
            ];
            let stack = named.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?))).join(",");
            self.arguments.extend([flag.into(), stack]);
        }
        Ok(())
    }

    /// Adds a flag that takes a STACK.
    pub fn stack(&mut self, flag: &str, stack: &Stack) -> Result<()> {
        let gateway_api = self.versions(stack)?.gateway_api.unwrap_or_default();
        let mut text = format!(
            "envoy-gateway={},gateway-api={gateway_api},channel={}",
            stack.envoy_gateway_release(),
            stack.channel
        );
        if let Some(settings) = self.settings(stack) {
            text += &format!(",controller-config={settings}");
        }
        self.arguments.extend([flag.into(), text]);
        Ok(())
    }

    /// Adds a flag to the command that repeats the run.
    pub fn flag(&mut self, flag: impl Into<String>) {
        self.arguments.push(flag.into());
    }

    /// Takes how many scenarios run at once, and how long a step may take.
    pub fn limits(&mut self, jobs: Option<NonZeroUsize>, timeout: Option<Timeout>) {
        self.config.jobs = jobs;
        self.config.timeout = timeout;
    }

    pub fn manifests(&mut self, manifests: &Manifests) {
        if self.folder.is_some() {
            let mut documents = manifests.to_documents();
            documents.iter_mut().for_each(|document| mask_document(document, Replacement::StandIn));
            self.inputs.insert(MANIFESTS.into(), yaml_stream(&documents));
            self.arguments.push(MANIFESTS.into());
        }
    }

    /// Copies the user's scenarios and the files that they name, keeping their places relative to each other.
    pub fn scenarios(&mut self, flag: Option<&str>, targets: &[String], scenarios: &[Scenario]) -> Result<()> {
        if self.folder.is_none() {
            return Ok(());
        }
        for scenario in scenarios {
            scenario.refuse_manifests("--bundle")?;
        }
        let mut files = BTreeMap::new();
        for path in scenarios.iter().flat_map(Scenario::inputs) {
            files.insert(paths::absolute(&path)?, yaml::read(&path)?);
        }
        let places =
            targets.iter().map(|target| paths::absolute(Path::new(target))).collect::<Result<Vec<PathBuf>>>()?;
        let is_copied = |place: &&PathBuf| files.keys().any(|file| file.starts_with(place));
        let copied: Vec<&PathBuf> = places.iter().filter(is_copied).collect();
        let paths = copied.iter().copied().chain(files.keys());
        let folders =
            paths.filter_map(|path| if files.contains_key(path) { path.parent() } else { Some(path.as_path()) });
        let shared = folders.reduce(|a, b| a.ancestors().find(|folder| b.starts_with(folder)).unwrap_or(a));
        // A folder's name is its suite's, so the shared folder is kept too.
        let root = shared.and_then(Path::parent).unwrap_or(Path::new("/"));
        let inside =
            |path: &Path| Path::new("inputs").join(path.strip_prefix(root).unwrap_or(path)).display().to_string();
        for (target, place) in targets.iter().zip(&places) {
            let is_built_in = |scenario: &Scenario| {
                scenario.inputs().is_empty() && (scenario.suite == *target || scenario.id() == *target)
            };
            let word = if copied.contains(&place) {
                inside(place)
            } else if scenarios.iter().any(is_built_in) {
                target.clone()
            } else {
                continue;
            };
            self.arguments.extend(flag.map(String::from).into_iter().chain([word]));
        }
        self.inputs.extend(files.iter().map(|(path, text)| (inside(path), text.clone())));
        Ok(())
    }

    fn versions(&mut self, stack: &Stack) -> Result<Choice> {
        let gateway_api = match (&stack.gateway_api.source, &self.folder) {
            (stack::Bundle::File(path), Some(_)) => self.input("gateway-api", yaml::read(path)?),
            _ => stack.gateway_api.to_string(),
        };
        Ok(Choice {
            envoy_gateway: Some(stack.envoy_gateway_release()),
            gateway_api: Some(gateway_api),
            channel: Some(stack.channel),
            kubernetes: Some(stack.kubernetes.version.to_string()),
        })
    }

    fn settings(&mut self, stack: &Stack) -> Option<String> {
        Some(self.input("controller-config", yaml::to_string(stack.controller_config.as_ref()?)))
    }

    /// Takes all of a plan but its versions.
    fn setting(&mut self, plan: &Plan) -> Result<()> {
        let provider = match &plan.place {
            _ if self.folder.is_none() => return Ok(()),
            SandboxTarget::New { provider: ProviderName::Kind, kind, .. } => {
                self.config.node_image = kind.node_image.clone();
                self.config.kind_config = match &kind.config {
                    Some(file) if Path::new(file).is_file() => Some(self.input("kind", yaml::read(Path::new(file))?)),
                    preset => preset.clone(),
                };
                Some(ProviderName::Kind)
            }
            SandboxTarget::New { provider, .. } => Some(*provider),
            SandboxTarget::Kept(name) => Some(SandboxDir::named(name)?.record()?.provider),
            SandboxTarget::Existing { .. } => None,
        };
        self.config.provider = provider.map(|provider| match provider {
            ProviderName::Kind => ProviderChoice::Kind,
            ProviderName::Local => ProviderChoice::Local,
        });
        self.config.no_controller = (!plan.stack.controller).then_some(true);
        self.config.controller_config = self.settings(&plan.stack).map(Into::into);
        Ok(())
    }

    /// Keeps a text under a name that no other text has, and returns its path.
    fn input(&mut self, name: &str, text: String) -> String {
        let mut path = format!("inputs/{name}.yaml");
        for number in 2.. {
            if self.inputs.get(&path).is_none_or(|kept| *kept == text) {
                break;
            }
            path = format!("inputs/{name}-{number}.yaml");
        }
        self.inputs.insert(path.clone(), text);
        path
    }

    /// Writes the folder, and returns the command that repeats the run.
    pub fn save(&self, folder: &Path, report: &Report) -> Result<String> {
        let doing = format!("cannot save the bundle in {}", folder.display());
        let write = |path: &Path, text: &str| {
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(path, text))
                .or_environment(&doing)
        };
        let secrets = secrets::find(&self.inputs)?;
        for (path, text) in &self.inputs {
            write(&folder.join(path), &secrets::clean_input(&secrets, path, text)?)?;
        }
        for log in WalkDir::new(folder.join(LOGS)).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            write(log.path(), &secrets.mask(&fs::read_to_string(log.path()).or_environment(&doing)?))?;
        }
        let mut tree = serde_json::to_value(report).or_environment(&doing)?;
        secrets.mask_value(&mut tree, Secrets::mask);
        let report: Report = serde_json::from_value(tree).or_environment(&doing)?;
        let masked = Masked::new(&report)?;
        write(&folder.join("report.json"), &Format::Json.render(&masked)?)?;
        write(&folder.join("report.html"), &Format::Html.render(&masked)?)?;
        write(&folder.join(config::FILE), &yaml::to_string(&self.config))?;

        let mut words = vec!["gatelab", self.command];
        words.extend(self.arguments.iter().map(String::as_str));
        let mut caution = "";
        if Config::found_in(folder).is_err() {
            words.extend(["--config", config::FILE]);
            caution = "\n`gatelab.yaml` chooses an image, a mount or a download, which gatelab takes only from a file that \
                       you name with `--config`. Read it before you run the command.\n";
        }
        let command = shell::line(words);
        let readme = format!(
            "# A gatelab run\n\ngatelab {} made this folder, and the outcome was: {}. To repeat the run, in this \
             folder:\n\n    {command}\n\n`gatelab.yaml` has the versions, `inputs/` what was read, `logs/` the programs' \
             logs, and `report.html` and `report.json` the result. The data of every Secret is blank or replaced.\n\
             {caution}",
            env!("CARGO_PKG_VERSION"),
            report.outcome,
        );
        write(&folder.join("README.md"), &readme)?;
        Ok(command)
    }
}
