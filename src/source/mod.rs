//! Reads manifests as people keep them: files, folders, kustomizations, dumps and whole repositories.

mod envsubst;
mod files;
mod hidden;
mod kustomize;
mod select;
mod variables;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::error::Result;
use crate::finding::{Finding, Location};
use crate::k8s::{
    ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP, Manifest, Manifests, Object, ObjectRef, Settings, field, reference,
    split_api_version,
};
use crate::yaml::{self, Document};
use files::Input;
use hidden::Hidden;
use kustomize::Kustomization;

const STDIN: &str = "<stdin>";

pub struct Options {
    /// For objects that name none.
    pub namespace: String,
    pub variables: variables::Variables,
    pub offline: bool,
}

/// `kubectl` is asked for the program's path only if there is a kustomization to build.
pub async fn read(
    paths: &[PathBuf],
    options: &Options,
    kubectl: impl AsyncFn() -> Result<PathBuf>,
) -> Result<Manifests> {
    let mut reader = Reader::new(options);
    for input in files::inputs(paths)? {
        match input {
            Input::Stdin => reader.text(STDIN, &yaml::read_from(STDIN, std::io::stdin().lock())?, true)?,
            Input::Named(file) => reader.text(&file.display().to_string(), &yaml::read(&file)?, true)?,
            Input::Found(file) => match yaml::read(&file) {
                Ok(text) => reader.text(&file.display().to_string(), &text, false)?,
                Err(error) => reader.unreadable(&file, &error),
            },
            Input::Unused(file) => match yaml::read(&file) {
                Ok(text) => {
                    let found = hidden::in_text(&file.display().to_string(), &text);
                    reader.pass_over("left out of a kustomization", found.map(|at| Hidden::Unused.finding(&at)));
                }
                Err(error) => reader.unreadable(&file, &error),
            },
            Input::Kustomization(kustomization) => match (&kustomization.chart, &kustomization.remote) {
                (Some(at), _) => reader.pass_over("kustomization", Some(Hidden::Chart.finding(at))),
                (_, Some((at, base))) if options.offline => {
                    reader.pass_over("kustomization", Some(Hidden::Remote(base).finding(at)));
                }
                _ => reader.built(&kustomization, &kustomization.build(&kubectl().await?, options.offline).await?)?,
            },
        }
    }
    reader.finish()
}

pub(super) struct Reader<'a> {
    options: &'a Options,
    /// The objects that may be kept, in the order in which they were read.
    candidates: Vec<Manifest>,
    settings: Vec<Settings>,
    findings: Vec<Finding>,
    skipped: BTreeMap<String, usize>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(options: &'a Options) -> Self {
        Self { options, candidates: Vec::new(), settings: Vec::new(), findings: Vec::new(), skipped: BTreeMap::new() }
    }

    fn pass_over(&mut self, what: &str, finding: Option<Finding>) {
        *self.skipped.entry(what.into()).or_default() += 1;
        self.findings.extend(finding);
    }

    /// A file that was not `named` may fail to parse, unless it seems to hold something to check.
    pub(super) fn text(&mut self, file: &str, text: &str, named: bool) -> Result<()> {
        let documents = self.parse(file, text);
        if hidden::is_template(Path::new(file), text, documents.as_deref().ok()) {
            self.pass_over("template", hidden::in_text(file, text).map(|at| Hidden::Template.finding(&at)));
            return Ok(());
        }
        match documents {
            Err(error) if !named && hidden::in_text(file, text).is_none() => {
                self.unreadable(Path::new(file), &error);
                Ok(())
            }
            documents => documents?.into_iter().try_for_each(|document| self.document(document)),
        }
    }

    fn unreadable(&mut self, file: &Path, error: &crate::error::Error) {
        let message = format!("{}, so the file was not read", error.message);
        let finding = Finding::new(crate::finding::Code::NotRendered, message, "save it as valid YAML, in UTF-8");
        self.pass_over("not YAML", Some(finding.at(&Location { file: file.display().to_string(), line: 1 })));
    }

    fn parse(&self, file: &str, text: &str) -> Result<Vec<Document>> {
        let variables = &self.options.variables;
        let Ok(documents) = yaml::documents(file, text) else {
            return yaml::documents(file, &variables::fill_text(text, variables));
        };
        let mut documents: Vec<Document> = documents.into_iter().flat_map(items).collect();
        documents.iter_mut().for_each(|document| variables::fill_plain(&mut document.value, variables));
        Ok(documents)
    }

    /// Built objects point at the file from which they came, since the build's output is nowhere to be looked at.
    fn built(&mut self, kustomization: &Kustomization, text: &str) -> Result<()> {
        let mut sources: HashMap<String, Vec<Document>> = HashMap::new();
        for file in kustomization.uses.iter().chain([&kustomization.file]) {
            let parsed = yaml::read(file).and_then(|text| self.parse(&file.display().to_string(), &text));
            for document in parsed.unwrap_or_default().into_iter().flat_map(items) {
                sources.entry(document.value.kind().into()).or_default().push(document);
            }
        }
        for mut document in self.parse(&format!("{} (built)", kustomization.file.display()), text)? {
            let name = document.value.name();
            // A prefix or suffix may have been added to the name.
            let fitting = sources.get(document.value.kind()).into_iter().flatten().rev();
            let source = fitting.filter(|source| name.contains(source.value.name())).max_by_key(|source| {
                (source.value.name().len(), source.value.namespace() == document.value.namespace())
            });
            if let Some(source) = source {
                let value = document.value.take();
                document = source.clone();
                document.value = value;
            }
            self.object(document)?;
        }
        Ok(())
    }

    fn document(&mut self, document: Document) -> Result<()> {
        items(document).into_iter().try_for_each(|item| self.object(item))
    }

    fn object(&mut self, mut document: Document) -> Result<()> {
        let kind = document.value.kind().to_owned();
        let (group, version) = split_api_version(document.value.text("/apiVersion"));
        let ours = [GATEWAY_GROUP, GATEWAY_X_GROUP, ENVOY_GROUP].contains(&group);
        let meant = [GATEWAY_GROUP, ENVOY_GROUP].into_iter().find(|known| strsim::osa_distance(known, group) <= 2);
        if let Some(meant) = meant.filter(|_| !ours) {
            return Err(document.error("apiVersion", format!("there is no group {group}; did you mean {meant}?")));
        }
        let support = version == Some("v1") && group.is_empty() && select::SUPPORT.contains(&kind.as_str());
        if hidden::is_encrypted(&document.value) {
            let routed = ours || hidden::in_values(&document.value, "").is_some();
            self.pass_over("encrypted by SOPS", routed.then(|| Hidden::Encrypted.finding(&document.location)));
        } else if let Some(settings) = Settings::find(&document.clone().into())? {
            self.settings.push(settings);
        } else if ours || support || (reference::is_route(&kind) && group.is_empty()) {
            if version.is_none() {
                return Err(
                    document.error("apiVersion", format!("{kind} needs an apiVersion with a group and a version"))
                );
            }
            if let Some(missing) =
                ["kind", "metadata.name"].into_iter().find(|key| field::texts(&document.value, key).next().is_none())
            {
                if !ours {
                    self.pass_over(&kind, None);
                    return Ok(());
                }
                return Err(document.error(missing, format!("{missing} is missing, or is not a string")));
            }
            self.findings.extend(hidden::in_document(&document));
            let value = document.value.take();
            self.candidates.push(self.manifest(value, document));
        } else {
            let label = match kind.as_str() {
                "" => "not a Kubernetes object".into(),
                "Gateway" | "HTTPRoute" | "GRPCRoute" | "Backend" | "Service" => format!("{kind}.{group}"),
                _ => kind.clone(),
            };
            self.pass_over(&label, hidden::in_document(&document));
        }
        Ok(())
    }

    fn manifest(&self, mut value: Value, origin: Document) -> Manifest {
        let created = value.text("/metadata/creationTimestamp").parse().ok();
        for server_set in [
            "status",
            "sops",
            "metadata.uid",
            "metadata.resourceVersion",
            "metadata.generation",
            "metadata.creationTimestamp",
            "metadata.deletionTimestamp",
            "metadata.deletionGracePeriodSeconds",
            "metadata.selfLink",
            "metadata.managedFields",
            "metadata.ownerReferences",
            "metadata.finalizers",
        ] {
            field::remove(&mut value, server_set);
        }
        if let Some(Value::Object(annotations)) = field::get_mut(&mut value, "metadata.annotations") {
            annotations.shift_remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        if reference::is_cluster_wide(value.kind()) {
            field::remove(&mut value, "metadata.namespace");
        } else if value["metadata"]["namespace"]
            .as_str()
            .map_or(value["metadata"]["namespace"].is_null(), str::is_empty)
        {
            field::set(&mut value, "metadata.namespace", self.options.namespace.as_str());
        }
        if value.kind() == "Secret" {
            value = without_data(&value);
        }
        Manifest { id: ObjectRef::of(&value), value, created, origin: std::sync::Arc::new(origin) }
    }
}

/// Data that is never held cannot reach a report, a log, a bundle or a recorded scenario.
fn without_data(secret: &Value) -> Value {
    let entries = ["data", "stringData"].into_iter().filter_map(|key| secret[key].as_object()).flat_map(Map::keys);
    let entries: Map<String, Value> = entries.map(|name| (name.clone(), "".into())).collect();
    serde_json::json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret.name(), "namespace": secret.namespace()},
        "type": secret["type"].as_str().unwrap_or("Opaque"), "data": entries,
    })
}

/// The objects of a List or a JSON array, or else the document itself.
fn items(mut document: Document) -> Vec<Document> {
    let kind = document.value.kind().strip_suffix("List").map(str::to_owned);
    let (path, count) = match (&document.value, &kind) {
        (Value::Array(items), _) => ("", items.len()),
        // A List whose own kind is missing or misspelt still holds objects that must not be passed over.
        (list, _) if list["items"].is_array() && (kind.is_some() || !list["items"][0].kind().is_empty()) => {
            ("items", list.items("/items").len())
        }
        _ => return vec![document],
    };
    let api_version = document.value.text("/apiVersion").to_owned();
    document.value = Value::Null;
    let parts = (0..count).filter_map(|index| document.part(&format!("{path}[{index}]")));
    let typed = parts.map(|mut part| {
        // The API server's own lists, such as HTTPRouteList, may leave these out of their items.
        if let (Some(kind), true) = (&kind, part.value.kind().is_empty()) {
            field::set(&mut part.value, "apiVersion", api_version.as_str());
            field::set(&mut part.value, "kind", kind.as_str());
        }
        part
    });
    typed.flat_map(items).collect()
}

fn line_of(file: &str, text: &str, offset: usize) -> Location {
    Location { file: file.into(), line: text[..offset].matches('\n').count() as u32 + 1 }
}
