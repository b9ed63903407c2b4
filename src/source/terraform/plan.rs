//! The JSON that `tofu show -json` prints for a plan or a state, cut down to the resources that make Kubernetes objects.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::text::SHOW_IT;
use super::{sensitive, typed};
use crate::model::error::{Error, Result};
use crate::model::k8s::unchecked::digest;
use crate::model::k8s::{CRD_KIND, FromSecret, Object, field};
use crate::model::pair::Pair;
use crate::source::live::crd_stub;

pub struct Plan {
    /// As it is shown.
    pub name: String,
    /// The folder that it was found in, where its module may be.
    pub folder: PathBuf,
    /// A state has no configuration, and both of its sides are the same.
    pub is_state: bool,
    pub instances: Vec<Instance>,
    /// The addresses of the resources that Terraform could not plan yet.
    pub deferred: Vec<String>,
    /// Every sensitive value that it holds.
    pub secrets: Vec<FromSecret>,
    pub root_module: Value,
}

/// One instance of a resource.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Instance {
    pub address: String,
    /// Such as `helm_release`.
    pub kind: String,
    pub name: String,
    /// Null on the side that lacks it, and for a resource that makes no Kubernetes object.
    pub values: Pair<Value>,
    /// `true` in the place of each value that is known only after apply.
    pub unknown: Value,
    secrets: Vec<FromSecret>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    errored: bool,
    variables: Value,
    configuration: Value,
    planned_values: Option<IgnoredAny>,
    resource_changes: Vec<Instance>,
    deferred_changes: Vec<Value>,
    prior_state: Option<State>,
    values: Option<Values>,
}

#[derive(Deserialize)]
struct State {
    values: Option<Values>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Values {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Instance>,
    child_modules: Vec<Module>,
}

impl Module {
    fn into_instances(self) -> Vec<Instance> {
        self.resources.into_iter().chain(self.child_modules.into_iter().flat_map(Self::into_instances)).collect()
    }
}

impl Plan {
    pub fn parse(name: &str, folder: &Path, text: &str) -> Result<Self> {
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""format_version":\s*"((\d+)\.\d+)""#).expect("it is valid"));
        match VERSION.captures(text) {
            None => {
                return Err(
                    Error::input(format!("{name} is not a plan or a state as `show -json` prints it")).help(SHOW_IT)
                );
            }
            Some(version) if &version[2] != "1" => {
                let message = format!("{name} has the format version {}, and gatelab reads 1.x", &version[1]);
                return Err(Error::input(message).help(format!("with a release that writes 1.x, {SHOW_IT}")));
            }
            Some(_) => {}
        }
        // The parser's own message may quote a sensitive value.
        let start = text.find('{').unwrap_or_default();
        let document: Document = serde_json::from_str(&text[start..]).map_err(|error| {
            let line = error.line() + text[..start].matches('\n').count();
            let cause = if error.is_eof() { "it ends too early" } else { "it is not what `show -json` prints" };
            Error::input(format!("{name}:{line}: at column {}, {cause}", error.column())).help(SHOW_IT)
        })?;
        if document.errored {
            return Err(Error::input(format!("{name} is a plan that failed, so it is incomplete"))
                .help("fix the error, and plan again"));
        }
        let is_state = document.planned_values.is_none() && document.resource_changes.is_empty();
        let mut instances = document.resource_changes;
        // A plan with -target lists only the targets.
        let changed: HashSet<String> = instances.iter().map(|it| it.address.clone()).collect();
        let state = document.prior_state.and_then(|state| state.values).or(document.values).unwrap_or_default();
        instances.extend(state.root_module.into_instances().into_iter().filter(|it| !changed.contains(&it.address)));

        let mut root_module = document.configuration;
        let root_module = root_module.get_mut("root_module").map(Value::take).unwrap_or_default();
        let mut secrets = sensitive::of_variables(&document.variables, &root_module["variables"]);
        secrets.extend(instances.iter_mut().flat_map(|it| std::mem::take(&mut it.secrets)));
        let mut seen = HashSet::new();
        secrets.retain(|secret| seen.insert(secret.value.clone()));
        instances.retain(|it| it.values.iter().any(|values| !values.is_null()));
        let deferred =
            document.deferred_changes.iter().map(|it| &it["resource_change"]).filter(|it| is_read(it.text("/type")));
        let deferred = deferred.map(|it| it.text("/address").into()).collect();
        Ok(Self { name: name.into(), folder: folder.into(), is_state, instances, deferred, secrets, root_module })
    }
}

fn is_read(kind: &str) -> bool {
    ["kubernetes_manifest", "kubectl_manifest", "helm_release"].contains(&kind) || typed::kind_of(kind).is_some()
}

/// From an entry of `resource_changes`, or from a resource of a state.
impl From<Value> for Instance {
    fn from(mut entry: Value) -> Self {
        let [address, kind, name] = ["/address", "/type", "/name"].map(|pointer| entry.text(pointer).to_owned());
        let is_object =
            entry["mode"] != "data" && entry["deposed"].is_null() && entry["deposed_key"].is_null() && is_read(&kind);
        // A resource that is forgotten leaves its object in the cluster.
        let is_change = entry.get("change").is_some();
        let is_kept = !is_change || entry["change"]["actions"] == json!(["forget"]);
        let mut take = |pointer: &str| entry.pointer_mut(pointer).map(Value::take).unwrap_or_default();
        let mut side = |values: &str, marks: &str| {
            let mut values = take(values);
            cut_down(&kind, &mut values);
            let secrets = sensitive::of_resource(&address, &kind, &values, &take(marks));
            (if is_object { values } else { Value::Null }, secrets)
        };
        let (before, mut secrets) = if is_change {
            side("/change/before", "/change/before_sensitive")
        } else {
            side("/values", "/sensitive_values")
        };
        let (after, later_secrets) = side("/change/after", "/change/after_sensitive");
        secrets.extend(later_secrets);
        let after = if is_kept { before.clone() } else { after };
        let mut unknown = take("/change/after_unknown");
        field::remove(&mut unknown, "object");
        Self { address, kind, name, values: Pair { before, after }, unknown, secrets }
    }
}

/// Drops the copies of an object that a provider keeps, and all of a CRD but its release.
fn cut_down(kind: &str, values: &mut Value) {
    static ANNOTATIONS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        ["bundle-version", "channel"].map(|key| {
            Regex::new(&format!(r#"gateway\.networking\.k8s\.io/{key}"?: *["']?([\w.-]+)"#)).expect("it is valid")
        })
    });
    if values.is_null() {
        return;
    }
    let stub = |name: &str, text: &str, content: u64| {
        let [release, channel] = ANNOTATIONS.each_ref().map(|it| Some(it.captures(text)?.get(1)?.as_str()));
        json!({"manifest": crd_stub(name, release, channel, &Value::Null), "digest": content})
    };
    match kind {
        "kubernetes_manifest" if values["manifest"]["kind"] == CRD_KIND => {
            let crd = &values["manifest"];
            *values = stub(crd.name(), &crd["metadata"].to_string(), digest(&crd["spec"]));
        }
        "kubectl_manifest" if values["kind"] == CRD_KIND => {
            *values = stub(values.text("/name"), values.text("/yaml_body"), digest(&values["yaml_body"]));
        }
        "kubernetes_manifest" => field::remove(values, "object"),
        "kubectl_manifest" => ["yaml_body_parsed", "yaml_incluster", "live_manifest_incluster"]
            .into_iter()
            .for_each(|key| field::remove(values, key)),
        "helm_release" => ["metadata", "manifest", "resources"].into_iter().for_each(|key| field::remove(values, key)),
        _ => {}
    }
}
