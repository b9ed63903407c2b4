//! A root folder of its own for the controller and each Envoy, which read fixed paths such as `/certs` and `/sds`.
//!
//! This is for convenience and is no security boundary.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::unistd::chroot;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::namespaces::private_mounts;
use super::network::{NODE_ADDRESS, Network};
use crate::error::{Context, Error, Result};
use crate::k8s::{CONTROLLER_NAMESPACE, Object};
use crate::private;
use crate::provider::local::folder::Folder;
use crate::provider::local::launch::JAIL;
use crate::stubs::{OWN_ADDRESS, RATE_LIMIT_SERVICE};

/// What a dynamically linked program needs of the host, and its public CA certificates.
const HOST_FOLDERS: [&str; 9] = ["usr", "lib", "lib64", "nix", "dev", "proc", "sys", "etc/ssl", "etc/pki"];

/// The host's folders are mounted only in the jailed process's own namespace, so removing this removes none of them.
pub struct Jail(TempDir);

impl Jail {
    pub fn new(folder: &Folder) -> Result<Self> {
        let jail = Self(TempDir::with_prefix_in("root-", &folder.0).or_environment("cannot make a root folder")?);
        private::folder(&jail.0.path().join("tmp"))?;
        jail.write_hosts(&[])?;
        Ok(jail)
    }

    /// Sets the only names that resolve here: the controller's own, and a pod's `hostAliases`.
    pub fn write_hosts(&self, aliases: &[Value]) -> Result<()> {
        let service = |name: &str| format!("{name}.{CONTROLLER_NAMESPACE}.svc.cluster.local");
        let line = |address: &dyn Display, name: &str| format!("{address} {name} {name}.\n");
        let mut hosts = format!("127.0.0.1 localhost\n{NODE_ADDRESS} envoy-gateway\n");
        hosts += &line(&NODE_ADDRESS, &service("envoy-gateway"));
        hosts += &line(&OWN_ADDRESS, &service(RATE_LIMIT_SERVICE));
        for alias in aliases {
            hosts.extend(alias.items("/hostnames").iter().map(|name| line(&alias.text("/ip"), name.text(""))));
        }
        self.write("/etc/hosts", hosts)
    }

    /// Paths come from Deployments, which users' patches can change, so none may lead out of the jail.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let inside = Path::new(path.trim_start_matches('/'));
        if !inside.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::environment(format!("cannot mount a file at {path}")));
        }
        let file: PathBuf = self.0.path().join(inside);
        private::folder(file.parent().unwrap_or(&file))?;
        private::write(&file, content)
    }

    /// A command that runs `program` in this root and network, with the arguments that are added to it.
    pub fn command(&self, program: &Path, network: &Network) -> Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        command.arg(JAIL).arg(self.0.path()).arg(program).env_clear().env("HOME", "/tmp").stdin(network.namespace()?);
        Ok(command)
    }
}

/// Becomes `program`, in the network namespace that is open as standard input.
pub fn enter_jail(root: &Path, program: &Path, arguments: &[OsString]) -> Result<()> {
    let inside = Path::new("/").join(program.file_name().unwrap_or_default());
    let enter = || {
        setns(io::stdin(), CloneFlags::CLONE_NEWNET)?;
        private_mounts()?;
        // A pod may mount authorities of its own, in place of the host's.
        let is_mounted = |name: &str| name == "etc/ssl" && root.join("etc/ssl/certs").exists();
        for name in HOST_FOLDERS.iter().filter(|name| Path::new("/").join(name).exists() && !is_mounted(name)) {
            fs::create_dir_all(root.join(name))?;
            bind(&Path::new("/").join(name), &root.join(name))?;
        }
        let target = root.join(program.file_name().unwrap_or_default());
        fs::write(&target, "")?;
        bind(program, &target)?;
        chroot(root)?;
        Err(std::process::Command::new(&inside).args(arguments).current_dir("/").stdin(Stdio::null()).exec())
    };
    io::Result::<()>::or_environment(enter(), format!("cannot run {}", program.display()))
}

fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
}
