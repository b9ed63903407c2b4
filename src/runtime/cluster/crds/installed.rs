//! Which release of Gateway API a cluster has, read from its CRDs' annotations.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ListParams, ObjectMeta};
use serde_json::{Value, json};

use super::reference;
use crate::model::error::{Context, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{GATEWAY_GROUP, GATEWAY_X_GROUP, Object, is_crd};
use crate::runtime::cluster::{Cluster, DEADLINE};

pub const VERSION_ANNOTATION: &str = "gateway.networking.k8s.io/bundle-version";
pub const CHANNEL_ANNOTATION: &str = "gateway.networking.k8s.io/channel";

/// Every release has this CRD, so its version counts as the cluster's when the CRDs come from different releases.
const LEADING_CRD: &str = "httproutes.gateway.networking.k8s.io";
const SMALLEST_CRD: &str = "gatewayclasses.gateway.networking.k8s.io";

#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub version: Option<String>,
    pub channel: Option<String>,
    /// The names of Gateway API's CRDs, by version and channel. More than one entry is a mixed installation.
    releases: BTreeMap<(String, String), Vec<String>>,
}

pub async fn installed(cluster: &Cluster) -> Result<Installed> {
    Ok(Installed::of(&metadata(cluster).await?))
}

/// Like `installed`, but reads one CRD and so cannot see a mixed installation. It is quicker, because listing CRDs
/// makes the API server decode every schema. Where all are known to be of one release, the smallest is read.
pub async fn leading(cluster: &Cluster, are_alike: bool) -> Result<Installed> {
    let name = if are_alike { SMALLEST_CRD } else { LEADING_CRD };
    let crds = Api::<CustomResourceDefinition>::all(cluster.client());
    match tokio::time::timeout(DEADLINE, crds.get_metadata(name)).await {
        Ok(Ok(crd)) => Ok(Installed::of(&BTreeMap::from([(name.into(), crd.metadata)]))),
        _ => installed(cluster).await,
    }
}

/// Every CRD's metadata by name, without the megabytes of schema.
pub(super) async fn metadata(cluster: &Cluster) -> Result<BTreeMap<String, ObjectMeta>> {
    let doing = "cannot list the cluster's CRDs";
    let crds = Api::<CustomResourceDefinition>::all(cluster.client());
    let all = ListParams::default();
    let list = tokio::time::timeout(DEADLINE, crds.list_metadata(&all)).await.or_environment(doing)?;
    let list = list.or_environment(doing)?.into_iter();
    Ok(list.map(|crd| (crd.metadata.name.clone().unwrap_or_default(), crd.metadata)).collect())
}

impl Installed {
    fn of(crds: &BTreeMap<String, ObjectMeta>) -> Self {
        let mut installed = Self::default();
        for (name, metadata) in crds.iter().filter(|(name, _)| project(name) == GATEWAY_GROUP) {
            let annotation = |key: &str| metadata.annotations.as_ref()?.get(key).cloned();
            let version = annotation(VERSION_ANNOTATION);
            let channel = annotation(CHANNEL_ANNOTATION);
            if installed.releases.is_empty() || name == LEADING_CRD {
                installed.version = version.clone();
                installed.channel = channel.clone();
            }
            let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
            installed.releases.entry((known(version), known(channel))).or_default().push(name.clone());
        }
        installed
    }

    /// A line for each release that is installed.
    pub fn describe(&self) -> Vec<String> {
        if self.releases.is_empty() {
            return vec!["installed: no Gateway API".into()];
        }
        let mut lines = Vec::new();
        for ((version, channel), names) in &self.releases {
            if self.releases.len() == 1 {
                lines.push(format!("installed: Gateway API {version} {channel}"));
            } else {
                let plurals = names.iter().map(|name| plural(name)).join(", ");
                lines.push(format!("installed, mixed: Gateway API {version} {channel} for {plurals}"));
            }
        }
        lines
    }

    pub fn mixed_channels(&self) -> Option<Finding> {
        let standard = self.plurals_from("standard");
        let experimental = self.plurals_from("experimental");
        if standard.is_empty() || experimental.is_empty() {
            return None;
        }
        let message = format!(
            "both channels are installed: {} from standard, and {} from experimental",
            standard.join(", "),
            experimental.join(", ")
        );
        let remedy = "install one channel's bundle, then delete the other's CRDs that remain and hold no objects";
        let field = format!("metadata.annotations[{CHANNEL_ANNOTATION}]");
        Some(Finding::new(Code::MixedChannels, message, remedy).field(field))
    }

    fn plurals_from(&self, wanted_channel: &str) -> Vec<&str> {
        let releases = self.releases.iter().filter(|((_, channel), _)| channel == wanted_channel);
        releases.flat_map(|(_, names)| names).map(|name| plural(name)).collect()
    }
}

/// Makes the cluster's CRDs say that objects were stored in the versions that another cluster's `crds` say. A CRD
/// cannot be upgraded to one that lacks such a version.
pub async fn add_stored_versions(cluster: &Cluster, crds: &[Value]) -> Result<()> {
    for crd in crds {
        let address = reference(crd.name());
        let Some(own) = cluster.get(&address).await? else { continue };
        let is_known = |version: &&Value| own.items("/spec/versions").iter().any(|it| it["name"] == **version);
        let stored = own.items("/status/storedVersions");
        let all =
            stored.iter().chain(crd.items("/status/storedVersions").iter().filter(is_known)).unique().collect_vec();
        if all.len() > stored.len() {
            cluster.patch(&address, "/status", &json!({"status": {"storedVersions": all}})).await?;
        }
    }
    Ok(())
}

/// A finding for each installed CRD that the bundle of its project no longer holds.
pub async fn left_behind(cluster: &Cluster, objects: &[Value]) -> Result<Vec<Finding>> {
    let bundle: BTreeSet<&str> = objects.iter().filter(|object| is_crd(object)).map(Object::name).collect();
    let projects: BTreeSet<&str> = bundle.iter().map(|name| project(name)).collect();
    let mut findings = Vec::new();
    for name in metadata(cluster).await?.keys() {
        if bundle.contains(name.as_str()) || !projects.contains(project(name)) {
            continue;
        }
        let served = cluster.served(group(name)).await?;
        let Some(resource) = served.iter().find(|resource| resource.plural == plural(name)) else { continue };
        let objects = cluster.list(&resource.api_version(), &resource.kind, "", "").await?;
        let (holds, remedy) = match objects.len() {
            0 => ("no objects".into(), format!("remove it with `kubectl delete crd {name}`")),
            count => (
                format!("{count} object{}, unconverted", if count == 1 { "" } else { "s" }),
                format!(
                    "move the objects to a kind that this release has, and only then run `kubectl delete crd {name}`, \
                     which deletes them"
                ),
            ),
        };
        let message = format!("the bundle has no {}, so the old CRD stays, with {holds}", resource.kind);
        findings.push(Finding::new(Code::LeftBehind, message, remedy).object(&reference(name)));
    }
    Ok(findings)
}

fn plural(crd_name: &str) -> &str {
    crd_name.split_once('.').map_or(crd_name, |(plural, _)| plural)
}

fn group(crd_name: &str) -> &str {
    crd_name.split_once('.').map_or("", |(_, group)| group)
}

/// Gateway API's two groups come in one bundle.
fn project(crd_name: &str) -> &str {
    match group(crd_name) {
        GATEWAY_X_GROUP => GATEWAY_GROUP,
        group => group,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(crds: &[(&str, &str, &str)]) -> Installed {
        let entry = |(name, version, channel): &(&str, &str, &str)| {
            let annotations = [(VERSION_ANNOTATION, version), (CHANNEL_ANNOTATION, channel)];
            let annotations = annotations.map(|(key, value)| (key.to_owned(), value.to_string())).into();
            (name.to_string(), ObjectMeta { annotations: Some(annotations), ..ObjectMeta::default() })
        };
        Installed::of(&crds.iter().map(entry).collect())
    }

    #[test]
    fn a_leftover_does_not_decide_the_version() {
        let installed = cluster(&[
            ("backendlbpolicies.gateway.networking.k8s.io", "v1.2.1", "experimental"),
            (LEADING_CRD, "v1.5.1", "standard"),
            ("xmeshes.gateway.networking.x-k8s.io", "v1.4.1", "experimental"),
            ("certificates.cert-manager.io", "v9", "experimental"),
        ]);
        assert_eq!((installed.version.as_deref(), installed.channel.as_deref()), (Some("v1.5.1"), Some("standard")));
        assert_eq!(installed.releases.len(), 3);
        let message = installed.mixed_channels().unwrap().message;
        assert!(message.contains("httproutes from standard, and backendlbpolicies, xmeshes from"), "{message}");
    }

    #[test]
    fn one_channel_is_not_mixed() {
        assert_eq!(cluster(&[(LEADING_CRD, "v1.5.1", "standard")]).mixed_channels(), None);
        assert_eq!(cluster(&[]).version, None);
    }
}
