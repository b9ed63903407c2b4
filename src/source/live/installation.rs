//! What is installed in a cluster: Kubernetes, the CRDs, and the controller with its settings.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Value, json};

use super::contents::{GRANT_THE_ROLE, unless_forbidden};
use super::defaults::Defaults;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::{CONTROLLER_NAMESPACE, CRD_KIND, ENVOY_GROUP, ObjectRef};
use crate::runtime::cluster::crds::{CHANNEL_ANNOTATION, VERSION_ANNOTATION};
use crate::runtime::cluster::{Cluster, Resource};
use crate::runtime::provider::existing::{self, Running};
use crate::source::pins::{Pin, Pins};

const CRD_VERSION: &str = "apiextensions.k8s.io/v1";

#[derive(Default)]
pub struct Installation {
    pub pins: Pins,
    /// Gateway API's CRDs, as `crd_stub` makes them.
    pub crds: Vec<Value>,
    /// An `EnvoyGateway` document.
    pub settings: Option<Value>,
    pub defaults: Defaults,
    pub findings: Vec<Finding>,
}

/// As much of a CRD as says which release it is from, and in which versions its objects were stored.
pub fn crd_stub(name: &str, release: Option<&str>, channel: Option<&str>, stored_versions: &Value) -> Value {
    let annotations = [(VERSION_ANNOTATION, release), (CHANNEL_ANNOTATION, channel)];
    let annotations = Value::from_iter(annotations.into_iter().filter_map(|(key, value)| Some((key, value?))));
    json!({
        "apiVersion": CRD_VERSION, "kind": CRD_KIND, "metadata": {"name": name, "annotations": annotations},
        "status": {"storedVersions": stored_versions},
    })
}

/// As much of the controller's Deployment as says which release it runs.
pub fn deployment_stub(release: &str) -> Value {
    let container = json!({"name": "envoy-gateway", "image": format!("envoyproxy/gateway:{release}")});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "envoy-gateway", "namespace": CONTROLLER_NAMESPACE},
        "spec": {"template": {"metadata": {"labels": {"control-plane": "envoy-gateway"}}, "spec": {"containers": [container]}}},
    })
}

impl Installation {
    /// `kinds` are those of Gateway API and Envoy Gateway that the cluster serves.
    pub async fn read(cluster: &Cluster, kinds: &[Resource], at: &Location) -> Result<Self> {
        let mut installation = Self::default();
        let kubernetes = existing::kubernetes(cluster).await?.series().to_string();
        installation.pins.kubernetes = Some(Pin { version: kubernetes, at: at.clone() });
        installation.read_crds(cluster, kinds, at).await?;
        if !kinds.is_empty() {
            installation.read_controller(cluster, at).await;
        }
        Ok(installation)
    }

    fn doubt(&mut self, message: String, remedy: &str, at: &Location) {
        self.findings.push(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning).at(at));
    }

    async fn read_crds(&mut self, cluster: &Cluster, kinds: &[Resource], at: &Location) -> Result<()> {
        let mut releases = BTreeSet::new();
        for kind in kinds {
            let name = format!("{}.{}", kind.plural, kind.group);
            let Some(crd) = unless_forbidden(cluster.get(&ObjectRef::new(CRD_VERSION, CRD_KIND, "", &name)).await)?
            else {
                let message = "the account may not read CRDs, so their release and their defaults are not known";
                self.doubt(message.into(), GRANT_THE_ROLE, at);
                return Ok(());
            };
            let crd = crd.unwrap_or_default();
            self.defaults.learn(&crd);
            if kind.group != ENVOY_GROUP {
                let [release, channel] =
                    [VERSION_ANNOTATION, CHANNEL_ANNOTATION].map(|key| crd["metadata"]["annotations"][key].as_str());
                releases.insert(format!("{} {}", release.unwrap_or("an unknown release"), channel.unwrap_or_default()));
                let stub = crd_stub(&name, release, channel, &crd["status"]["storedVersions"]);
                self.pins.object(&crate::model::k8s::Resource::new(stub.clone(), at.clone()));
                self.crds.push(stub);
            }
        }
        if releases.len() > 1 {
            let message = format!(
                "Gateway API's CRDs are from {}; the sandbox has all of HTTPRoute's release",
                releases.iter().join(" and ")
            );
            self.doubt(message, "`gatelab crds check` lists them; --gateway-api and --channel choose others", at);
        }
        Ok(())
    }

    async fn read_controller(&mut self, cluster: &Cluster, at: &Location) {
        let cause = match existing::running(cluster).await {
            Ok(Some(Running { deployment, version, config })) => {
                let mut settings = json!({"apiVersion": format!("{ENVOY_GROUP}/v1alpha1"), "kind": "EnvoyGateway"});
                json_patch::merge(&mut settings, &config.unwrap_or(json!({})));
                self.settings = Some(settings);
                let Some(version) = version else {
                    let message = format!("the image of {deployment} does not say which release it is");
                    return self.doubt(message, "name it with --envoy-gateway, or in --from", at);
                };
                self.pins.envoy_gateway = Some(Pin { version: version.to_string(), at: at.clone() });
                return;
            }
            Ok(None) => "no Deployment is labelled control-plane=envoy-gateway".into(),
            Err(error) => error.message,
        };
        let remedy =
            "name them with --envoy-gateway and --controller-config; `gatelab role` prints the role that reads them";
        self.doubt(format!("the controller's release and settings are not known: {cause}"), remedy, at);
    }
}
