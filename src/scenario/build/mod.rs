//! Turns a scenario file into the model. A check that could never fail is refused here, as bad input.

mod applied;
mod declarations;
mod expect;
mod hosts;
mod manifests;
mod objects;
mod request;
mod scope;
mod stand_ins;
mod steps;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::features::{self, Feature};
use super::format;
use super::model::{Action, Scenario, Script, Step};
use super::namespaces::{Namespaces, PLACEHOLDER};
use super::source::Source;
use crate::analysis::prepare::Desired;
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, ObjectRef, field};
use crate::model::secrets::Secrets;
use crate::model::yaml::{self, Document};

/// Checks every scenario in a file.
pub fn scenarios(source: &Source) -> Result<Vec<Scenario>> {
    let mut namespaces = Namespaces::new(PLACEHOLDER);
    let documents = documents(source, &mut namespaces)?;
    if documents.is_empty() {
        return Err(Error::input(format!("{}: the file is empty", source.file.name())));
    }
    let mut scenarios = Vec::new();
    for (index, document) in documents.iter().enumerate() {
        let mut reader = Reader { source: source.clone(), namespaces: namespaces.clone(), desired: None };
        let scenario = reader.scenario(document, index, documents.len() > 1);
        scenarios.push(scenario.map_err(|error| reader.masked(document, error))?);
    }
    Ok(scenarios)
}

impl Scenario {
    /// The scenario with `namespace` as `${ns}`. Its other namespaces begin with that name.
    pub fn script(&self, namespace: &str) -> Result<Script> {
        let mut reader = Reader {
            source: self.source.clone(),
            namespaces: Namespaces::new(namespace),
            desired: self.desired().cloned(),
        };
        let document = &documents(&reader.source, &mut reader.namespaces)?[self.document];
        reader.script(document, document.parse()?)
    }
}

fn documents(source: &Source, namespaces: &mut Namespaces) -> Result<Vec<Document>> {
    yaml::strict_documents(&source.file.name(), &namespaces.fill(&source.file.text))
}

/// Reads one scenario, and collects the files and namespaces that it names along the way.
struct Reader {
    source: Source,
    namespaces: Namespaces,
    /// The manifests that the scenario names, once they are read.
    desired: Option<Arc<Desired>>,
}

impl Reader {
    fn masked(&self, document: &Document, error: Error) -> Error {
        let mut secrets = Secrets::default();
        secrets.learn(document.value.clone());
        Error { message: secrets.mask(&self.namespaces.restore(&error.message)), ..error }
    }

    fn scenario(&mut self, document: &Document, index: usize, shares_file: bool) -> Result<Scenario> {
        if document.value.get("kind").is_some() && document.value.get("steps").is_none() {
            let error = document.error("", "this is a manifest, not a scenario");
            return Err(error.help("`gatelab check` takes manifests, and `gatelab record` writes a scenario from them"));
        }
        let file: format::Scenario = document.parse()?;
        if file.name.trim().is_empty() {
            return Err(document.error("name", "the name is empty"));
        }
        let name = self.namespaces.restore(file.name.trim());
        let needs = needs(document, &file.needs.0)?;
        let controller = file.controller.as_ref().map(|settings| self.controller(document, settings)).transpose()?;
        // Steps on the user's own manifests are checked by `bind`, once those are read.
        let manifests = self.named_manifests(document, &file)?;
        let script = if manifests.is_some() { Script::default() } else { self.script(document, file)? };
        let changes_whole_cluster = controller.is_some() || manifests.is_some();
        let needs_controller = changes_whole_cluster || script.steps.iter().any(needs_controller);
        let runs_alone = changes_whole_cluster || script.steps.iter().any(|step| self.reaches_outside(&step.action));
        Ok(Scenario {
            suite: suite_name(&self.source.file.path),
            name,
            file: self.source.file.name(),
            needs,
            needs_controller,
            runs_alone,
            controller,
            manifests,
            source: self.source.clone(),
            document: index,
            shares_file,
        })
    }

    fn script(&mut self, document: &Document, file: format::Scenario) -> Result<Script> {
        refuse_bad_variables(document)?;
        let mut script = self.declarations(document, &file)?;
        self.declare_stand_ins(document, &mut script);
        script.steps = self.steps(document, file.steps, &script)?;
        script.written = document.value["steps"].clone();
        script.namespaces = self.namespaces.all();
        let only_changes =
            |step: &Step| matches!(step.action, Action::Apply(_) | Action::Delete(_) | Action::Configure { .. });
        if script.steps.iter().all(only_changes) {
            let error = document.error("steps", "no step checks anything, so the scenario could not fail");
            return Err(error.help("add a step such as http, status or get"));
        }
        Ok(script)
    }

    fn controller(&mut self, document: &Document, settings: &Value) -> Result<Value> {
        let settings = match settings.as_str() {
            None => settings.clone(),
            Some(path) => {
                match self.source.files(path).map_err(|error| document.error("controller", error))?.as_slice() {
                    [file] => yaml::from_str(&file.name(), &file.text)?,
                    _ => Value::Null,
                }
            }
        };
        if !settings.is_object() || !["", "EnvoyGateway"].contains(&settings.kind()) {
            return Err(document.error("controller", "`controller` takes an EnvoyGateway document, or the path of one"));
        }
        if settings.to_string().contains(PLACEHOLDER) || settings.to_string().contains("${ns") {
            return Err(document.error("controller", "the controller's settings cannot name the scenario's namespaces"));
        }
        Ok(settings)
    }

    /// Whether the action changes an object outside the scenario's namespaces.
    fn reaches_outside(&self, action: &Action) -> bool {
        let outside = |object: &ObjectRef| {
            !self.namespaces.owns(if object.kind == "Namespace" { &object.name } else { &object.namespace })
        };
        match action {
            Action::Apply(objects) => objects.iter().any(|object| outside(&ObjectRef::of(&object.value))),
            Action::Delete(objects) => objects.iter().any(outside),
            _ => false,
        }
    }
}

fn needs_controller(step: &Step) -> bool {
    let reads_status = step.verb == "get" && keys(&step.expected).any(|key| key.starts_with("status"));
    reads_status || matches!(step.action, Action::Status { .. } | Action::Send(_) | Action::Configure { .. })
}

fn needs(document: &Document, names: &[String]) -> Result<Vec<&'static Feature>> {
    let mut needs = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let Some(feature) = features::find(name) else {
            let hint = yaml::suggest(name, features::names());
            return Err(document.error(&format!("needs[{index}]"), format!("unknown feature `{name}`; {hint}")));
        };
        needs.push(feature);
    }
    Ok(needs)
}

/// The name of the folder that holds the file.
fn suite_name(file: &Path) -> String {
    let folder = file.with_file_name(".");
    let name =
        folder.file_name().map(ToOwned::to_owned).or_else(|| Some(folder.canonicalize().ok()?.file_name()?.to_owned()));
    name.unwrap_or_default().to_string_lossy().into_owned()
}

fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str))
}

/// Refuses a `${ns.NAME}` that was not filled in. Any other `${...}` is allowed, since Lua scripts and bodies use them.
fn refuse_bad_variables(document: &Document) -> Result<()> {
    match field::strings(&document.value, "").into_iter().find(|(_, text)| text.contains("${ns.")) {
        Some((path, _)) => Err(document.error(&path, "in ${ns.NAME}, NAME takes lower-case letters, digits and `-`")),
        None => Ok(()),
    }
}
