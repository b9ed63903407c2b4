//! A cluster that the user names. Its CRDs and its controller are the user's: gatelab reads them and changes neither.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use async_trait::async_trait;
use serde_json::Value;

use super::pods::Pods;
use super::{Abilities, Controller, Log, PodRef, Provider, Started};
use crate::model::backend::{Addresses, Backend};
use crate::model::error::{Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef, SETTINGS_KEY};
use crate::model::stack::{Bundle, Catalog, Minor, Project, Stack, StackRequest, Version};
use crate::model::yaml;
use crate::runtime::cluster::{Cluster, crds};
use crate::runtime::stream::Stream;

pub struct Existing {
    kubeconfig: PathBuf,
    context: Option<String>,
    pods: OnceLock<Pods>,
}

/// The Envoy Gateway that a cluster runs.
pub struct Running {
    pub deployment: ObjectRef,
    /// `None` if its image has no release's tag.
    pub version: Option<Version>,
    pub config: Option<Value>,
}

impl Existing {
    pub fn new(kubeconfig: &Path, context: Option<&str>) -> Self {
        Self { kubeconfig: kubeconfig.into(), context: context.map(Into::into), pods: OnceLock::new() }
    }

    fn pods(&self) -> Result<&Pods> {
        self.pods.get().ok_or_else(|| Error::environment("the cluster has not been attached"))
    }

    /// The stack that the cluster has. `asked` may fill a gap, but a version that contradicts the cluster is an error,
    /// since the result would be reported under the wrong one.
    pub async fn stack(&self, catalog: &Catalog, asked: &StackRequest) -> Result<Stack> {
        if asked.controller_config.is_some() {
            return Err(not_ours("the controller's settings"));
        }
        let cluster = self.attach().await?;
        let (running, installed) = tokio::try_join!(running(&cluster), crds::installed(&cluster))?;
        let controller = running.as_ref().and_then(|running| running.version.clone());
        match &running {
            _ if asked.no_controller => {}
            None => {
                return Err(Error::input("the cluster has no Deployment labelled control-plane=envoy-gateway")
                    .help("install Envoy Gateway there, or pass --no-controller to run what needs only the CRDs"));
            }
            Some(Running { deployment, .. }) if controller.is_none() && asked.envoy_gateway.is_none() => {
                return Err(Error::input(format!("the image of {deployment} does not say which release it is"))
                    .help("name it with --envoy-gateway"));
            }
            Some(_) => {}
        }
        let kubernetes = kubernetes(&cluster).await?;
        let gateway_api = installed.version.and_then(|version| version.parse().ok());
        agree("--envoy-gateway", &asked.envoy_gateway, controller.as_ref())?;
        agree("--gateway-api", &asked.gateway_api, gateway_api.as_ref())?;
        agree("--kubernetes", &asked.kubernetes, Some(&kubernetes))?;
        let channel = installed.channel.and_then(|channel| channel.parse().ok());
        if let Some((asked, found)) = asked.channel.zip(channel)
            && asked != found
        {
            return Err(contradiction("--channel", &asked.to_string(), &found.to_string()));
        }

        let envoy_gateway =
            controller.as_ref().map(|version| nearest(catalog, version)).or(asked.envoy_gateway.clone());
        let request =
            StackRequest { envoy_gateway, channel, no_controller: asked.no_controller, ..StackRequest::default() };
        let mut stack = catalog.resolve(&request)?;
        stack.kubernetes.version = kubernetes;
        stack.envoy_gateway.version = controller.unwrap_or(stack.envoy_gateway.version);
        if let Some(version) = gateway_api {
            stack.gateway_api = catalog.gateway_api(Bundle::Release(version), stack.channel);
        }
        stack.controller_config = running.and_then(|running| running.config);
        Ok(stack)
    }
}

/// The release to ask the catalog for. A patch release that the catalog lacks is taken to watch the same kinds as the
/// others of its minor version.
pub fn nearest(catalog: &Catalog, controller: &Version) -> String {
    let known = catalog.versions(Project::EnvoyGateway);
    let has_sibling = !known.contains(controller) && known.iter().any(|other| other.series() == controller.series());
    if has_sibling { controller.series().to_string() } else { controller.to_string() }
}

/// The API server's version, without the suffix that vendors add, as in v1.33.5-gke.100.
pub async fn kubernetes(cluster: &Cluster) -> Result<Version> {
    let server = cluster.read("/version").await?;
    let version = server.text("/gitVersion").split(['-', '+']).next().unwrap_or_default();
    version.parse().map_err(|cause| Error::environment(format!("cannot read the API server's version: {cause}")))
}

pub async fn running(cluster: &Cluster) -> Result<Option<Running>> {
    let mut deployments = cluster.list("apps/v1", "Deployment", "", "control-plane=envoy-gateway").await?;
    // Of several controllers, the one where upstream puts it is likeliest to be meant.
    deployments.sort_by_key(|deployment| deployment.namespace() != CONTROLLER_NAMESPACE);
    let Some(deployment) = deployments.first() else { return Ok(None) };
    let pod = &deployment["spec"]["template"]["spec"];
    let container = pod.items("/containers").iter().find(|container| container.text("/name") == "envoy-gateway");
    let version = container.and_then(|container| release_of(container.text("/image")));
    let mut config = None;
    for volume in pod.items("/volumes").iter().filter(|volume| volume["configMap"].is_object()) {
        let map = ObjectRef::new("v1", "ConfigMap", deployment.namespace(), volume.text("/configMap/name"));
        if let Some(text) = cluster.get(&map).await?.unwrap_or_default()["data"][SETTINGS_KEY].as_str() {
            config = yaml::values(&map.to_string(), text)?.pop();
        }
    }
    Ok(Some(Running { deployment: ObjectRef::of(deployment), version, config }))
}

fn release_of(image: &str) -> Option<Version> {
    image.split('@').next()?.rsplit_once(':')?.1.parse().ok()
}

fn agree(flag: &str, asked: &Option<String>, found: Option<&Version>) -> Result<()> {
    let Some((asked, found)) = asked.as_ref().zip(found) else { return Ok(()) };
    let fits = asked.parse::<Version>().as_ref() == Ok(found) || asked.parse::<Minor>() == Ok(found.series());
    if fits { Ok(()) } else { Err(contradiction(flag, asked, &found.to_string())) }
}

fn contradiction(flag: &str, asked: &str, found: &str) -> Error {
    Error::input(format!("{flag} says {asked}, but the cluster has {found}"))
        .help("on your own cluster gatelab tests what is installed: leave the version out, also from gatelab.yaml")
}

fn not_ours(what: &str) -> Error {
    Error::input(format!("gatelab does not change {what} on a cluster that --kubeconfig names"))
}

#[async_trait]
impl Provider for Existing {
    fn abilities(&self) -> Abilities {
        Abilities { pods: true, disposable: false, stubs: false }
    }

    async fn start(&self, _: &Stack, _: &str) -> Result<Started> {
        Err(not_ours("the stack"))
    }

    async fn attach(&self) -> Result<Cluster> {
        let cluster = Cluster::connect(&self.kubeconfig, self.context.as_deref()).await?;
        let unusable =
            |error| Error::environment(format!("cannot use the cluster of {}: {error}", self.kubeconfig.display()));
        cluster.read("/api").await.map_err(unusable)?;
        Ok(self.pods.get_or_init(|| Pods::new(cluster)).cluster().clone())
    }

    async fn is_running(&self) -> Result<bool> {
        Ok(self.attach().await.is_ok())
    }

    async fn stop(&self) -> Result<()> {
        Ok(())
    }

    async fn run_controller(&self, _: &Controller<'_>) -> Result<()> {
        Err(not_ours("the controller"))
    }

    async fn check_health(&self) -> Result<()> {
        self.pods()?.check_controller().await
    }

    async fn run_backends(&self, backends: &[Backend]) -> Result<Vec<Addresses>> {
        self.pods()?.run_backends(backends).await
    }

    async fn remove_namespaces(&self, namespaces: &[String]) -> Result<()> {
        self.pods()?.remove_namespaces(namespaces).await
    }

    async fn connect(&self, pod: &PodRef, port: u16) -> io::Result<Stream> {
        self.pods().map_err(|error| io::Error::other(error.message))?.connect(pod, port).await
    }

    async fn connect_service(&self, _: &Value, _: u16) -> Option<io::Result<Stream>> {
        None
    }

    async fn log(&self, log: &Log) -> Result<String> {
        self.pods()?.log(log).await
    }

    async fn follow_log(&self, log: &Log) -> Result<super::Lines> {
        self.pods()?.follow_log(log).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_the_images_tag() {
        let release = |image| release_of(image).map(|version| version.to_string());
        assert_eq!(release("mirror.test:5000/envoyproxy/gateway:v1.8.3@sha256:ab").as_deref(), Some("v1.8.3"));
        assert_eq!(release("mirror.test:5000/envoyproxy/gateway@sha256:ab"), None);
        assert_eq!(release("envoyproxy/gateway-dev:latest"), None);
    }

    #[test]
    fn a_patch_that_the_catalog_lacks_goes_by_its_minor() {
        let catalog = Catalog::built_in().unwrap();
        let asked = ["1.8.1", "1.8.77", "1.77.0"].map(|version| nearest(&catalog, &version.parse().unwrap()));
        assert_eq!(asked, ["v1.8.1", "v1.8", "v1.77.0"]);
    }
}
