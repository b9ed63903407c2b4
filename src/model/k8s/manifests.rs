//! The user's objects, each with the place in a file that it came from.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::condition::Condition;
use super::reference::{self, Role};
use super::unchecked::Unchecked;
use super::{ENVOY_GROUP, Object, ObjectKey, ObjectRef, Origin, Resource, field};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::yaml;

/// One of the user's objects.
#[derive(Clone)]
pub struct Manifest {
    /// With the `apiVersion` as written.
    pub id: ObjectRef,
    /// Without the fields that a server sets. A Secret keeps the names of its entries, and none of their data.
    pub value: Value,
    /// Known only for objects dumped from a cluster.
    pub created: Option<Timestamp>,
    pub origin: Arc<dyn Origin>,
}

impl Manifest {
    /// Says which object, field, file and line a finding is about.
    pub fn located(&self, finding: Finding, field: &str) -> Finding {
        finding.object(&self.id).field(field).at(&self.locate(field))
    }

    pub fn locate(&self, field: &str) -> Location {
        self.origin.locate(&self.value, field)
    }
}

/// The Services that nothing refers to, each with its ports.
pub type UnusedServices = BTreeMap<ObjectKey, Vec<u16>>;

#[derive(Default)]
pub struct Manifests {
    /// The objects of Gateway API's and Envoy Gateway's groups, oldest first.
    pub objects: Vec<Manifest>,
    /// What could not be read, and what was made up for variables.
    pub findings: Vec<Finding>,
    pub unread: Unread,
    /// What could not be read, and what was read and can stop traffic, but goes into no sandbox.
    pub unchecked: Vec<Unchecked>,
    /// The NetworkPolicies in the namespaces of `objects` and of their backends.
    pub network_policies: Vec<Manifest>,
    /// The Ingresses, and the objects that say how they are served.
    pub ingresses: Vec<Manifest>,
    /// How many documents were passed over, by kind or reason.
    pub skipped: BTreeMap<String, usize>,
    /// Indices in `objects`, by key.
    pub index: HashMap<ObjectKey, usize>,
    /// The Namespaces, Services, Secrets and ConfigMaps that `objects` refer to, by key.
    pub support: BTreeMap<ObjectKey, Manifest>,
    /// The keys of the objects that were skipped as other controllers'.
    pub foreign: HashSet<ObjectKey>,
    pub unused_services: UnusedServices,
    pub settings: Option<Settings>,
    /// In the later revision of a `diff`, the objects that the change adds. They are younger than all the others.
    pub added: HashSet<ObjectKey>,
    /// The objects that Flux or Argo CD would not change as the manifests change.
    pub holds: HashMap<ObjectKey, Hold>,
    /// Flux or Argo CD deploys the cluster's classes and Gateways from here, and all that it deploys was read.
    pub has_every_gateway: bool,
    /// The statuses that the objects have in their cluster, if that is the whole input.
    pub live_conditions: Option<LiveConditions>,
    /// The CRDs of a cluster or of a dump, cut down to their release and their `status.storedVersions`.
    pub stored_crds: Vec<Value>,
}

pub type LiveConditions = Arc<HashMap<ObjectKey, Vec<Condition>>>;

/// On an object from a cluster: the keys of what it refers to and the cluster lacks, with spaces between.
pub const ABSENT_ANNOTATION: &str = "gatelab/absent";

/// Why an object in the cluster would not follow its manifest.
#[derive(Clone)]
pub struct Hold {
    /// No change reaches it. Otherwise only its removal does not.
    pub is_suspended: bool,
    pub why: String,
    pub at: Location,
}

/// What the input holds and could not be read, for the verdict's coverage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unread {
    /// Routes that are known to be there, such as those in a chart's values.
    pub routes: usize,
    /// Charts, folders and files that could not be rendered, and may hold any number of routes.
    pub sources: usize,
    /// The namespaces that a Kustomization or an Application which could not be fetched is for.
    pub namespaces: Vec<String>,
    /// Policies, as `Kind/namespace/name` or else by their file. What they guard looks open.
    pub policies: Vec<String>,
}

/// The controller's own settings, where the manifests hold them.
pub struct Settings {
    /// An `EnvoyGateway` document.
    pub value: Value,
    /// Where in `origin` it stands.
    pub field: String,
    pub origin: Resource,
}

impl Manifests {
    pub fn get(&self, key: &ObjectKey) -> Option<&Manifest> {
        self.index.get(key).map(|&index| &self.objects[index]).or_else(|| self.support.get(key))
    }

    /// What is referred to, and is known not to exist.
    pub fn absent(&self) -> HashSet<ObjectKey> {
        let lists = self.objects.iter().map(|it| it.value["metadata"]["annotations"][ABSENT_ANNOTATION].text(""));
        let keys = lists.flat_map(str::split_whitespace).map(|key| ObjectKey::from(key.to_owned()));
        keys.filter(|key| self.get(key).is_none()).collect()
    }

    /// Has a stand-in answer for each Service that the cluster lacks, with a warning. A route that answers 500 before an
    /// upgrade would hide what the upgrade does to it.
    pub fn allow_stand_ins_for_absent_services(&mut self) {
        let absent = self.absent();
        for manifest in &mut self.objects {
            let Some(list) = field::get_mut(&mut manifest.value, &format!("metadata.annotations.{ABSENT_ANNOTATION}"))
            else {
                continue;
            };
            let keys = list.text("").split_whitespace().map(|key| ObjectKey::from(key.to_owned()));
            let (services, others): (Vec<_>, Vec<_>) =
                keys.filter(|key| absent.contains(key)).partition(|key| key.is_core("Service"));
            *list = others.into_iter().map(String::from).join(" ").into();
            for service in services {
                let message =
                    format!("the cluster has no {service}, so these requests fail there; here a stand-in answers them");
                let finding = Finding::new(Code::UnknownReference, message, "add the Service, or remove the reference");
                self.findings.push(manifest.located(finding.severity(Severity::Warning), "spec"));
            }
        }
    }

    /// As `Manifest::located`. An object that is not the user's has no file.
    pub fn located(&self, finding: Finding, id: &ObjectKey, field: &str) -> Finding {
        match self.get(id) {
            Some(manifest) => manifest.located(finding, field),
            None => finding.object(id).field(field),
        }
    }

    /// The controller's settings and every object, each with the place that it came from.
    pub fn documents(&self) -> impl Iterator<Item = (Value, Location)> {
        let objects = self.support.values().chain(&self.objects).map(|manifest| {
            let mut value = manifest.value.clone();
            if let Some(created) = manifest.created {
                field::set(&mut value, "metadata.creationTimestamp", created.to_string());
            }
            (value, manifest.locate(""))
        });
        let settings = self.settings.iter().map(|settings| {
            let mut value = json!({"apiVersion": format!("{ENVOY_GROUP}/v1alpha1"), "kind": "EnvoyGateway"});
            json_patch::merge(&mut value, &settings.value);
            (value, settings.origin.locate(&settings.field))
        });
        settings.chain(objects)
    }

    /// The documents that read back as these manifests.
    pub fn to_documents(&self) -> Vec<Value> {
        self.stored_crds.iter().cloned().chain(self.documents().map(|(value, _)| value)).collect()
    }

    /// Puts the objects that an earlier revision also had first, in that revision's order. Applying a change to an
    /// object leaves its creation time as it is.
    pub fn age_like(&mut self, earlier: &Self) {
        let key = |manifest: &Manifest| reference::key_of(&manifest.value);
        self.objects.sort_by_cached_key(|manifest| earlier.index.get(&key(manifest)).copied().unwrap_or(usize::MAX));
        self.index = self.objects.iter().map(key).zip(0..).collect();
        self.added = self.index.keys().filter(|key| !earlier.index.contains_key(key)).cloned().collect();
    }

    /// The text of the ConfigMap that a `valueRef` in `holder` names. It is empty if the manifests lack the ConfigMap.
    pub fn stored_text(&self, holder: &Value, value_ref: &Value) -> String {
        let Some(stored) = self.get(&reference::resolve(holder, value_ref, Role::Entry(""))) else {
            return String::new();
        };
        field::strings(&stored.value["data"], "").into_iter().map(|(_, text)| text).collect()
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Manifest> {
        self.objects.iter().filter(move |manifest| manifest.value.kind() == kind)
    }
}

/// One rendered stream, in which no `${` is a variable.
pub fn yaml_stream(documents: &[Value]) -> String {
    documents.iter().map(yaml::to_string).join("---\n").replace("${", "$${")
}
