//! Checks for Docker engines that answer, but on which kind cannot make a cluster that gatelab can reach.

use std::net::{IpAddr, UdpSocket};

use regex::Regex;
use url::Url;

use super::engine::{self, Engine};
use crate::model::error::{Error, Result};

/// What to do about an engine whose loopback is not gatelab's.
pub const ELSEWHERE_HELP: &str = "run gatelab on the engine's own machine (in a container, with --network host), \
    set networking.apiServerAddress in a --kind-config of your own, or use --provider local";

const PODMAN_HELP: &str = "use Docker, or --provider local, which needs no engine";

/// Why kind cannot be used.
pub enum Unusable {
    /// No Docker engine answers.
    Absent(Error),
    /// There is an engine, but kind's presets would not work on it.
    Unsuited(Error),
}

impl From<Unusable> for Error {
    fn from(unusable: Unusable) -> Self {
        let (Unusable::Absent(error) | Unusable::Unsuited(error)) = unusable;
        error
    }
}

/// Returns the current engine if kind's presets work on it.
pub async fn engine() -> Result<Engine, Unusable> {
    let engine = reachable_engine().await?;
    check_not_podman(&engine).await.map_err(Unusable::Unsuited)?;
    Ok(engine)
}

/// Returns the current engine if gatelab shares its loopback, where kind publishes the API server.
pub async fn reachable_engine() -> Result<Engine, Unusable> {
    let elsewhere = |message: String| {
        let message = format!("{message}, so a kind cluster would be out of reach");
        Unusable::Unsuited(Error::environment(message).help(ELSEWHERE_HELP))
    };
    let endpoint = match engine::current_endpoint().await {
        Err(_) if engine::is_podman_in_place_of_docker().await => {
            let error = Error::environment("this machine has Podman in place of Docker").help(PODMAN_HELP);
            return Err(Unusable::Unsuited(error));
        }
        endpoint => endpoint.map_err(Unusable::Absent)?,
    };
    if !is_on_this_machine(&endpoint).await {
        return Err(elsewhere(format!("the Docker engine at {endpoint} is remote")));
    }
    let engine = Engine::at(&endpoint).await.map_err(Unusable::Absent)?;
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    if let Some(container) = own_container(&mounts)
        && engine.network_mode(container).await.is_some_and(|mode| mode != "host")
    {
        return Err(elsewhere(format!("gatelab runs in a container of the engine at {endpoint}")));
    }
    Ok(engine)
}

/// Fails for Podman, which refuses the options with which kind's Docker provider makes its network.
pub async fn check_not_podman(engine: &Engine) -> Result<()> {
    if engine.components().await?.iter().any(|name| name.contains("Podman")) {
        let message = format!("the engine at {} is Podman, where kind cannot make its network", engine.endpoint);
        return Err(Error::environment(message).help(PODMAN_HELP));
    }
    Ok(())
}

async fn is_on_this_machine(endpoint: &str) -> bool {
    let Ok(url) = Url::parse(endpoint) else { return true };
    match (url.scheme(), url.host_str()) {
        ("ssh", _) => false,
        ("tcp" | "http" | "https", Some(host)) => {
            // A name that does not resolve is left for the connection to report.
            let found = tokio::net::lookup_host(format!("{host}:0")).await;
            found.ok().is_none_or(|mut addresses| addresses.any(|address| is_own_address(address.ip())))
        }
        _ => true,
    }
}

/// Whether this machine has the address, which is when it can be bound. Nothing is sent.
fn is_own_address(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

/// The ID of the Docker container whose network this process uses: Docker mounts /etc/hosts from its folder.
fn own_container(mountinfo: &str) -> Option<&str> {
    let mount = Regex::new("/([0-9a-f]{64})/hosts /etc/hosts ").expect("the pattern is valid");
    Some(mount.captures(mountinfo)?.get(1)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn sockets_and_own_addresses_are_on_this_machine() {
        for endpoint in ["unix:///run/docker.sock", "tcp://127.0.0.1:2375", "tcp://localhost:1", "tcp://0.0.0.0:2375"] {
            assert!(is_on_this_machine(endpoint).await, "{endpoint}");
        }
        // These are only parsed and never dialled. The addresses are reserved for documentation.
        for endpoint in ["tcp://203.0.113.7:2375", "https://[2001:db8::7]:2376", "ssh://me@engine.test"] {
            assert!(!is_on_this_machine(endpoint).await, "{endpoint}");
        }
    }

    #[test]
    fn a_container_is_known_by_its_hosts_file_and_not_by_those_of_its_own_containers() {
        let id = "0f".repeat(32);
        let own = format!("7 6 8:1 /var/lib/docker/containers/{id}/hosts /etc/hosts rw - ext4 /dev/sda1 rw\n");
        assert_eq!(own_container(&own), Some(id.as_str()));
        assert_eq!(own_container(&format!("7 6 0:9 / /var/lib/docker/containers/{id}/mounts/shm rw\n")), None);
    }
}
