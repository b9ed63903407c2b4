//! The Docker engine that holds a kind cluster's nodes.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as DockerError;
use bollard::exec::StartExecResults;
use bollard::models::{ContainerConfig, ContainerSummaryStateEnum, ExecConfig, SystemInfo};
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ListContainersOptionsBuilder, RemoveContainerOptionsBuilder,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::model::error::{Context, Error, Result, causes};

const PING_LIMIT: Duration = Duration::from_secs(10);

/// A connection to an engine that has answered.
#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub endpoint: String,
}

/// A container of a kind cluster.
pub struct Node {
    pub name: String,
    /// `control-plane`, `worker` or `external-load-balancer`.
    pub role: String,
    pub running: bool,
}

impl Engine {
    pub async fn current() -> Result<Self> {
        Self::at(&current_endpoint().await?).await
    }

    pub async fn at(endpoint: &str) -> Result<Self> {
        let greeting = async { Docker::connect_with_host(endpoint)?.negotiate_version().await };
        let cause = match tokio::time::timeout(PING_LIMIT, greeting).await {
            Ok(Ok(docker)) => return Ok(Self { docker, endpoint: endpoint.into() }),
            Ok(Err(error)) => causes(&error),
            Err(_) => format!("it was silent for {} s", PING_LIMIT.as_secs()),
        };
        Err(Error::environment(format!("the Docker engine at {endpoint} does not answer: {cause}"))
            .help("start Docker and see that `docker info` works, or use --provider local, which needs no Docker"))
    }

    fn failed(&self, doing: &str) -> String {
        format!("the Docker engine at {} failed while {doing}", self.endpoint)
    }

    pub async fn facts(&self) -> Result<SystemInfo> {
        self.docker.info().await.or_environment(self.failed("describing itself"))
    }

    /// The names of the engine's parts, such as `Engine` and `containerd`.
    pub async fn components(&self) -> Result<Vec<String>> {
        let version = self.docker.version().await.or_environment(self.failed("describing itself"))?;
        Ok(version.components.into_iter().flatten().map(|component| component.name).collect())
    }

    pub async fn has_network(&self, name: &str) -> bool {
        self.docker.inspect_network(name, None).await.is_ok()
    }

    /// The network of one of this engine's containers, such as `bridge` or `host`.
    pub async fn network_mode(&self, container: &str) -> Option<String> {
        let filters = HashMap::from([("id", vec![container])]);
        let options = ListContainersOptionsBuilder::new().filters(&filters).build();
        self.docker.list_containers(Some(options)).await.ok()?.pop()?.host_config?.network_mode
    }

    /// The cluster's containers, stopped ones included, in order of name.
    pub async fn nodes(&self, cluster: &str) -> Result<Vec<Node>> {
        let filters = HashMap::from([("label", vec![format!("io.x-k8s.kind.cluster={cluster}")])]);
        let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
        let containers = self.docker.list_containers(Some(options)).await;
        let containers = containers.or_environment(self.failed("listing the cluster's nodes"))?;
        let nodes = containers.into_iter().filter_map(|container| {
            Some(Node {
                name: container.names?.first()?.trim_start_matches('/').into(),
                role: container.labels?.remove("io.x-k8s.kind.role")?,
                running: container.state == Some(ContainerSummaryStateEnum::RUNNING),
            })
        });
        let mut nodes: Vec<Node> = nodes.collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// Removes a node and its volume. It is no error if the node is gone or already on its way out.
    pub async fn remove(&self, node: &Node) -> Result<()> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        match self.docker.remove_container(&node.name, Some(options)).await {
            Err(DockerError::DockerResponseServerError { status_code: 404 | 409, .. }) => Ok(()),
            other => other.or_environment(self.failed(&format!("removing {}", node.name))),
        }
    }

    pub async fn has(&self, image: &str) -> Result<bool> {
        match self.docker.inspect_image(image).await {
            Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => Ok(false),
            other => other.map(|_| true).or_environment(self.failed(&format!("looking for {image}"))),
        }
    }

    pub async fn image_id(&self, image: &str) -> Result<String> {
        let found =
            self.docker.inspect_image(image).await.or_environment(self.failed(&format!("looking for {image}")))?;
        Ok(found.id.unwrap_or_default())
    }

    /// Commits a container as the image `name`, with the entrypoint and command of the image `like`.
    pub async fn commit(&self, container: &str, like: &str, name: &str) -> Result<()> {
        let doing = self.failed(&format!("making {name}"));
        let own = self.docker.inspect_image(like).await.or_environment(&doing)?.config.unwrap_or_default();
        let config = ContainerConfig { entrypoint: own.entrypoint, cmd: own.cmd, ..ContainerConfig::default() };
        let options = CommitContainerOptionsBuilder::new().container(container).repo(name).pause(false).build();
        self.docker.commit_container(options, config).await.map(drop).or_environment(doing)
    }

    /// Pulls with the `docker` program, since only it knows the user's registry logins.
    pub async fn pull(&self, image: &str) -> Result<()> {
        docker(&["--host", &self.endpoint, "pull", "--quiet", image]).await.map(drop)
    }

    /// The images as one tar archive.
    pub fn export(&self, images: &[&str]) -> impl Stream<Item = Result<Bytes>> + Send + use<> {
        let doing = self.failed(&format!("exporting {}", images.join(", ")));
        let chunks = self.docker.export_images(images).boxed();
        chunks.map(move |chunk| chunk.or_environment(&doing))
    }

    /// Runs a shell script in a node, and returns what it printed. `input` is its standard input.
    pub async fn shell(
        &self,
        node: &str,
        script: &str,
        input: impl Stream<Item = Result<Bytes>> + Send,
    ) -> Result<String> {
        let doing = self.failed(&format!("running a command in {node}"));
        let command = ExecConfig {
            cmd: Some(["sh", "-ec", script].map(Into::into).into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let id = self.docker.create_exec(node, command).await.or_environment(&doing)?.id;
        let started = self.docker.start_exec(&id, None).await.or_environment(&doing)?;
        let StartExecResults::Attached { output, input: mut stdin } = started else {
            return Err(Error::environment(doing));
        };
        let feed = async {
            let mut input = std::pin::pin!(input);
            // A script that stops reading says why in its output.
            while let Some(chunk) = input.try_next().await?
                && stdin.write_all(&chunk).await.is_ok()
            {}
            let _ = stdin.shutdown().await;
            Ok(())
        };
        let printed = output.map_ok(|chunk| chunk.into_bytes().to_vec()).try_concat();
        let ((), printed) = tokio::try_join!(feed, async { printed.await.or_environment(&doing) })?;
        let printed = String::from_utf8_lossy(&printed).into_owned();
        match self.docker.inspect_exec(&id).await.or_environment(&doing)?.exit_code {
            Some(0) => Ok(printed),
            _ => Err(Error::environment(format!("a command failed in the node {node}: {}", printed.trim()))),
        }
    }
}

/// The endpoint that the `docker` program uses, and so kind too. bollard alone knows nothing of contexts.
pub async fn current_endpoint() -> Result<String> {
    let endpoint = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).await;
    let endpoint = endpoint.and_then(|printed| match printed.trim() {
        "" => Err(Error::environment("the docker program names no engine")),
        endpoint => Ok(endpoint.into()),
    });
    endpoint.map_err(|error| error.help("install Docker, or use --provider local, which needs none"))
}

/// Whether `docker` is Podman under another name, or Podman is all there is.
pub async fn is_podman_in_place_of_docker() -> bool {
    match docker(&["--version"]).await {
        Ok(version) => version.contains("podman"),
        Err(_) => which::which("podman").is_ok(),
    }
}

async fn docker(arguments: &[&str]) -> Result<String> {
    let output = Command::new("docker").args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.or_environment("cannot run the docker program")?;
    if !output.status.success() {
        let cause = String::from_utf8_lossy(&output.stderr);
        return Err(Error::environment(format!("`docker {}` failed: {}", arguments.join(" "), cause.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
