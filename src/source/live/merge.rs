//! Joins a cluster's objects with those that were read from files.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde_json::json;

use super::contents::{Contents, LISTED, unless_forbidden};
use super::{Live, metadata};
use crate::analysis::envoy_gateway::{access_control, ownership, references};
use crate::analysis::ingress;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{ABSENT_ANNOTATION, CHECKED_GROUPS, Object, ObjectKey, Resource, Settings};
use crate::source::range;
use crate::source::rendered::Rendered;

const AT_ONCE: usize = 8;

const REPLACE_IT: &str =
    "if the input is all that the cluster should have, run `gatelab diff --kubeconfig FILE cluster: INPUT`";

fn is_checked(group: &str) -> bool {
    CHECKED_GROUPS.contains(&group)
}

impl Live {
    /// Adds the cluster to what files gave. The result has an edit for `diff` for each object that may be pruned.
    pub async fn add_to(&self, part: &mut Rendered) -> Result<Vec<Finding>> {
        let contents = self.cluster.contents().await?;
        let defined = contents.apply(part);
        let mut doubts = Vec::new();
        if part.files.is_empty() && part.resources.is_empty() {
            part.live_conditions = Some(contents.conditions.clone());
        } else if !self.is_replaced {
            doubts = contents.left_as_they_are(&defined, part);
        }
        let used = self.is_replaced.then(|| contents.used_by(&part.resources, &defined));
        let is_wanted = |key: &ObjectKey| {
            !defined.contains(key) && used.as_ref().is_none_or(|it| key.group.is_empty() || it.contains(key))
        };
        let wanted = contents.objects.iter().filter(|(key, _)| is_wanted(key));
        part.resources.extend(wanted.map(|(_, listed)| Resource::new(listed.value(), contents.at.clone())));
        contents.add_data(part).await?;
        contents.add_installation(part);
        part.findings.extend(contents.findings());
        part.is_whole_cluster = contents.could_list("Gateway") && contents.could_list("GatewayClass");
        Ok(doubts)
    }
}

impl Contents {
    /// Makes the objects of files what they would be in the cluster, and returns their keys.
    fn apply(&self, part: &mut Rendered) -> HashSet<ObjectKey> {
        let mut defined = HashSet::new();
        for Resource { value, .. } in &mut part.resources {
            let is_read = is_checked(value.group()) || LISTED.iter().any(|(group, _)| *group == value.group());
            if !is_read || value.name().is_empty() || value.get("sops").is_some() {
                continue;
            }
            let key = key_of(value);
            metadata::tidy(value);
            self.installation.defaults.remove_from(value);
            // An IngressClass has been given the namespace of its file.
            let key = if key.kind == "IngressClass" { ObjectKey { namespace: String::new(), ..key } } else { key };
            if let Some(listed) = self.objects.get(&key) {
                listed.ownership.carry_over(&listed.value(), value);
            }
            defined.insert(key);
        }
        defined
    }

    /// Notes that the objects which the files lack stay. One whose deployer deploys others of the files may well not.
    fn left_as_they_are(&self, defined: &HashSet<ObjectKey>, part: &mut Rendered) -> Vec<Finding> {
        let (redefined, others): (Vec<_>, Vec<_>) = self.objects.iter().partition(|(key, _)| defined.contains(key));
        let redefined = redefined.iter().filter(|(key, _)| key.kind != "Namespace");
        let deployers: HashSet<&String> = redefined.filter_map(|(_, it)| it.ownership.deployer.as_ref()).collect();
        let others =
            others.into_iter().filter(|(key, _)| is_checked(&key.group) || key.kind == "Ingress").collect_vec();
        if !others.is_empty() {
            let message =
                format!("the input lacks {} of the cluster's objects, which were taken to stay", others.len());
            part.findings.push(Finding::new(Code::Assumed, message, REPLACE_IT).at(&self.at));
        }
        let mut doubts = Vec::new();
        for (key, listed) in others {
            if let Some(deployer) = listed.ownership.deployer.as_ref().filter(|it| deployers.contains(it)) {
                let reason = format!("{deployer}, which deploys other objects of the input, may remove it");
                let doubt =
                    Finding::untested(format!("the input lacks {key}"), reason, REPLACE_IT).object(key).at(&self.at);
                doubts.push(Finding { is_access_control: access_control::is_set_by(&listed.value()), ..doubt });
            }
        }
        doubts
    }

    /// The cluster's objects that these refer to, directly or not.
    fn used_by(&self, resources: &[Resource], defined: &HashSet<ObjectKey>) -> HashSet<ObjectKey> {
        let checked = resources.iter().filter(|it| is_checked(it.value.group()));
        let mut pending = checked.flat_map(|it| references(&it.value)).map(|it| it.to).collect_vec();
        let class_of =
            |object: &serde_json::Value| crate::model::k8s::reference::class_key(object.text("/spec/gatewayClassName"));
        pending.extend(resources.iter().map(|it| class_of(&it.value)));
        let mut used = HashSet::new();
        while let Some(key) = pending.pop() {
            if let Some(listed) = self.objects.get(&key)
                && !defined.contains(&key)
                && used.insert(key)
            {
                let object = listed.value();
                pending.extend(references(&object).into_iter().map(|it| it.to).chain([class_of(&object)]));
            }
        }
        used
    }

    /// Reads the Secrets and ConfigMaps that Envoy Gateway's objects refer to, and marks the references that lead
    /// nowhere in the cluster, so that no stand-in hides them.
    async fn add_data(&self, part: &mut Rendered) -> Result<()> {
        let present: HashSet<ObjectKey> = part.resources.iter().map(|it| key_of(&it.value)).collect();
        let checked = part.resources.iter().map(|it| &it.value).filter(|it| is_checked(it.group())).collect_vec();
        let controller = self.installation.settings.as_ref().map(|it| it.text("/gateway/controllerName"));
        let foreign = ownership::foreign(&checked, controller);
        let ours = checked.into_iter().filter(|it| !foreign.contains(&key_of(it)));
        let of_nginx = part.resources.iter().filter_map(|it| ingress::settings_of_service(&it.value));
        let lacking =
            ours.flat_map(references).map(|it| it.to).chain(of_nginx).filter(|key| !present.contains(key)).unique();
        let (data, others): (Vec<_>, Vec<_>) =
            lacking.partition(|key| key.is_core("Secret") || key.is_core("ConfigMap"));
        let is_known =
            |key: &ObjectKey| (key.is_core("Service") || is_checked(&key.group)) && self.could_list(&key.kind);
        let mut absent: HashSet<ObjectKey> = others.into_iter().filter(is_known).collect();

        let get = async |key: ObjectKey| unless_forbidden(self.cluster.get(&key.address()).await).map(|it| (key, it));
        let read: Vec<_> = stream::iter(data).map(get).buffered(AT_ONCE).try_collect().await?;
        let mut forbidden = HashMap::<String, usize>::new();
        for (key, found) in read {
            match found {
                None => *forbidden.entry(key.kind).or_default() += 1,
                Some(None) => drop(absent.insert(key)),
                Some(Some(mut object)) => {
                    metadata::tidy(&mut object);
                    part.resources.push(Resource::new(object, self.at.clone()));
                }
            }
        }
        for (kind, count) in forbidden.into_iter().sorted() {
            let message =
                format!("the account may not read {kind}s, so {count} got a stand-in, and may be missing or faulty");
            let severity = if kind == "Secret" { Severity::Note } else { Severity::Warning };
            let remedy = "to have them checked, use the role that `gatelab role --secrets` prints";
            part.findings.push(Finding::new(Code::Assumed, message, remedy).severity(severity).at(&self.at));
        }
        self.mark_absent(part, &absent);
        Ok(())
    }

    /// What only files refer to may be made by something else in them, such as a Certificate, so it gets a stand-in.
    fn mark_absent(&self, part: &mut Rendered, absent: &HashSet<ObjectKey>) {
        for Resource { value, .. } in
            part.resources.iter_mut().filter(|it| !absent.is_empty() && is_checked(it.value.group()))
        {
            let Some(live) = self.objects.get(&key_of(value)).map(|listed| listed.value()) else { continue };
            let keys = references(&live).into_iter().map(|it| it.to).filter(|key| absent.contains(key));
            let listed = keys.unique().map(String::from).join(" ");
            if !listed.is_empty() {
                json_patch::merge(value, &json!({"metadata": {"annotations": {ABSENT_ANNOTATION: listed}}}));
            }
        }
    }

    /// The releases and settings of files hold over the cluster's, since applying them would change those.
    fn add_installation(&self, part: &mut Rendered) {
        for resource in &part.resources {
            part.pins.object(resource);
        }
        let installed = &self.installation;
        let is_defined = |it: &Resource| Settings::find(it).is_ok_and(|found| found.is_some());
        if part.pins.envoy_gateway.is_none() && !part.resources.iter().any(is_defined) {
            part.resources.extend(installed.settings.iter().map(|it| Resource::new(it.clone(), self.at.clone())));
        }
        // A range that the running release is in does not move it.
        if let Some((own, live)) = part.pins.envoy_gateway.as_ref().zip(installed.pins.envoy_gateway.as_ref())
            && range::highest(if own.version.is_empty() { "*" } else { &own.version }, [live.version.as_str()])
                .is_some()
        {
            part.pins.envoy_gateway = None;
        }
        part.pins.absorb(installed.pins.clone());
        part.resources.extend(installed.crds.iter().map(|it| Resource::new(it.clone(), self.at.clone())));
    }
}
