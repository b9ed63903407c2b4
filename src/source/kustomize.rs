//! Kustomizations: which files they use, and building them with `kubectl kustomize`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::error::{Context, Error, Result};
use crate::finding::Location;
use crate::k8s::{Object, field};
use crate::yaml;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The fields that name a file, a folder or a remote base. Resources come first, as objects are traced to them.
const PATHS: [&str; 17] = [
    "resources[]",
    "bases[]",
    "components[]",
    "crds[]",
    "configurations[]",
    "generators[]",
    "transformers[]",
    "validators[]",
    "patches[].path",
    "patchesStrategicMerge[]",
    "patchesJson6902[].path",
    "replacements[].path",
    "openapi.path",
    "configMapGenerator[].files[]",
    "configMapGenerator[].envs[]",
    "secretGenerator[].files[]",
    "secretGenerator[].envs[]",
];

/// A kustomization with all that it includes.
#[derive(Default)]
pub struct Kustomization {
    pub file: PathBuf,
    /// A component is only ever built as part of another.
    pub component: bool,
    /// The files that it uses, other kustomizations among them.
    pub uses: Vec<PathBuf>,
    /// The first entry that kustomize would download.
    pub remote: Option<(Location, String)>,
    pub chart: Option<Location>,
}

pub fn is_kustomization(file: &Path) -> bool {
    NAMES.iter().any(|name| file.ends_with(name))
}

impl Kustomization {
    pub fn open(file: &Path) -> Result<Self> {
        let mut kustomization = Self { file: file.into(), ..Self::default() };
        kustomization.include(file, &mut HashSet::new())?;
        Ok(kustomization)
    }

    fn include(&mut self, file: &Path, seen: &mut HashSet<PathBuf>) -> Result<()> {
        if !seen.insert(file.canonicalize().or_input(format_args!("cannot read {}", file.display()))?) {
            return Ok(());
        }
        let documents = yaml::documents(&file.display().to_string(), &yaml::read(file)?)?;
        let Some(document) = documents.first() else { return Ok(()) };
        self.component |= file == self.file && document.value.kind() == "Component";
        if let Some(key) =
            ["helmCharts", "helmChartInflationGenerator"].into_iter().find(|key| field::has(&document.value, key))
        {
            self.chart.get_or_insert_with(|| document.locate(key));
        }
        for (field, entry) in PATHS.iter().flat_map(|pattern| field::each(&document.value, pattern)) {
            // An entry of several lines is an object written in place.
            let Some(entry) = entry.as_str().map(str::trim).filter(|entry| !entry.contains('\n')) else { continue };
            let keyed = entry.split_once('=').filter(|_| field.contains("Generator["));
            let entry = keyed.map_or(entry, |(_, path)| path);
            let path = file.with_file_name("").join(entry);
            if let Some(nested) = NAMES.iter().map(|name| path.join(name)).find(|nested| nested.is_file()) {
                self.uses.push(nested.clone());
                self.include(&nested, seen)?;
            } else if is_remote(entry) && (!path.exists() || entry.contains("://")) {
                self.remote.get_or_insert_with(|| (document.locate(&field), entry.into()));
            } else {
                self.uses.push(path);
            }
        }
        Ok(())
    }

    pub async fn build(&self, kubectl: &Path, offline: bool) -> Result<String> {
        let mut command = tokio::process::Command::new(kubectl);
        // Flux lets a kustomization use files above its folder, so many repositories do.
        command.args(["kustomize", "--load-restrictor", "LoadRestrictionsNone"]);
        command.arg(Path::new(".").join(self.file.with_file_name("")));
        command.env("KUBECONFIG", "/dev/null").env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).kill_on_drop(true);
        if offline {
            command.env("GIT_ALLOW_PROTOCOL", "file");
        }
        let output = command.output().await.or_environment(format_args!("cannot run {}", kubectl.display()))?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<&str> = complaint.lines().filter(|line| !line.starts_with("# Warning")).collect();
            // kustomize quotes the object that it chokes on as JSON, and that may be a Secret.
            let cause = lines.join(" ");
            let cause =
                cause.split_once("{\"").map_or(cause.as_str(), |(before, _)| before).trim_start_matches("error: ");
            return Err(Error::input(format!("{}: kubectl kustomize failed: {cause}", self.file.display())));
        }
        yaml::read_from(&self.file.display().to_string(), output.stdout.as_slice())
    }
}

fn is_remote(entry: &str) -> bool {
    let host = entry.split_once(['/', ':']).map_or("", |(host, _)| host);
    entry.contains("://") || host.contains('@') || (host.contains('.') && !host.starts_with('.'))
}
