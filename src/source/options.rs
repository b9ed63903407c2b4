//! What to read, and how.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Live, Plan, api_versions, variables};
use crate::model::error::Result;
use crate::model::pair::Side;
use crate::model::paths;
use crate::model::stack::{Kubernetes, Stack};

#[derive(Clone)]
pub struct Options {
    /// Where relative paths start, and where commands run. Files are printed by their paths from here, so an export of
    /// another revision in a temporary folder reads as the user's own.
    pub directory: PathBuf,
    pub paths: Vec<PathBuf>,
    /// The text of standard input, if that is an input.
    pub stdin: Option<String>,
    /// The user's own commands, which print manifests.
    pub commands: Vec<String>,
    /// A running cluster, which the other inputs are applied to.
    pub live: Option<Live>,
    /// One side of the plan of `diff --plan`. A plan among `paths` gives its later side.
    pub plan: Option<(Arc<Plan>, Side)>,
    /// The repository's top, if it is not that of the git working tree.
    pub root: Option<PathBuf>,
    /// Addresses that mean this repository, beside its git remotes.
    pub remotes: Vec<String>,
    /// The git working tree whose tags and commits these manifests may name, if they are an export of it.
    pub repository: Option<PathBuf>,
    pub excluded: Vec<String>,
    /// Files and folders that git ignores, with links resolved. They are left out like those of `excluded`.
    pub ignored: HashSet<PathBuf>,
    /// The clusters that `gatelab.yaml` describes, each with all its options.
    pub described: Vec<(String, Options)>,
    /// Only the cluster of this name is rendered.
    pub cluster: Option<String>,
    /// The namespace of objects that name none.
    pub namespace: Option<String>,
    pub variables: variables::Variables,
    /// Charts on disk, each in place of any other of its name.
    pub charts: Vec<(String, PathBuf)>,
    /// For a chart that is itself an input: its release's name, and Helm's `--values`, `--set` and `--set-string`.
    pub release: Option<String>,
    pub values: Vec<PathBuf>,
    pub sets: Vec<String>,
    pub string_sets: Vec<String>,
    /// Those are defaults for another input, so it is no mistake if this one has no chart.
    pub may_lack_chart: bool,
    /// Ingresses then count as routes do, and a values file beside a chart makes a cluster even if it changes neither.
    /// In the other revision it may.
    pub is_for_diff: bool,
    /// What charts are told about the cluster.
    pub kubernetes: Kubernetes,
    pub api_versions: Vec<String>,
}

impl Options {
    pub fn new(paths: Vec<PathBuf>, stack: &Stack) -> Self {
        Self {
            directory: ".".into(),
            paths,
            stdin: None,
            commands: Vec::new(),
            live: None,
            plan: None,
            root: None,
            remotes: Vec::new(),
            repository: None,
            excluded: Vec::new(),
            ignored: HashSet::new(),
            described: Vec::new(),
            may_lack_chart: false,
            is_for_diff: false,
            cluster: None,
            namespace: None,
            variables: variables::Variables::new(),
            charts: Vec::new(),
            release: None,
            values: Vec::new(),
            sets: Vec::new(),
            string_sets: Vec::new(),
            kubernetes: stack.kubernetes.clone(),
            api_versions: api_versions(stack.gateway_api.version()),
        }
    }

    /// These options for a live cluster by itself.
    pub fn without_files(&self) -> Self {
        Self {
            paths: Vec::new(),
            stdin: None,
            commands: Vec::new(),
            cluster: None,
            may_lack_chart: true,
            ..self.clone()
        }
    }

    pub fn has_input(&self) -> bool {
        !self.paths.is_empty() || !self.commands.is_empty() || self.live.is_some() || self.plan.is_some()
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// Whether values are given for a chart that is itself an input.
    pub fn has_values(&self) -> bool {
        self.values.len() + self.sets.len() + self.string_sets.len() > 0
    }

    /// Refuses a named path that has become a link to somewhere outside the repository and outside `--root`.
    pub fn refuse_outward_links(&self) -> Result<()> {
        let root = self.root.as_ref().map(|root| self.directory.join(root));
        if let Some(root) = &root {
            paths::refuse_outward_links(root)?;
        }
        let trusted = root.and_then(|root| root.canonicalize().ok());
        let charts = self.charts.iter().map(|(_, path)| path);
        for path in self.paths.iter().chain(&self.values).chain(charts) {
            paths::refuse_outward_links_except(&self.directory.join(path), trusted.as_deref())?;
        }
        Ok(())
    }
}
