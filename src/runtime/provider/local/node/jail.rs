//! A root folder of its own for the controller and each Envoy, which read fixed paths such as `/certs` and `/sds`.
//!
//! Both run what manifests tell them to, such as Lua that opens files, and those manifests may be a stranger's. So the
//! root holds nothing of this machine but its libraries and public CA certificates, read-only, and the program has no
//! capabilities with which to leave it.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_no_new_privs;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{chdir, pivot_root};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::namespaces::private_mounts;
use super::network::{NODE_ADDRESS, Network};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object};
use crate::model::private;
use crate::runtime::provider::local::folder::Folder;
use crate::runtime::provider::local::launch::JAIL;
use crate::runtime::stubs::{OWN_ADDRESS, RATE_LIMIT_SERVICE};

/// What a dynamically linked program needs of the host, and its public CA certificates. `/proc` is left out, because
/// it shows other processes' arguments and environment.
const HOST_FOLDERS: [&str; 12] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/nix/store",
    "/sys/devices/system/cpu",
    "/etc/ssl/certs",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/share/ca-certificates",
];
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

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
            for name in alias.items("/hostnames") {
                hosts += &line(&alias.text("/ip"), name.text(""));
            }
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
        // As in a pod, low ports need no capability. Where this is read-only, Envoy's usual ports still work.
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
        let log = fs::read_link("/proc/self/fd/1")?;
        private_mounts()?;
        mount_host_files(root, program, &inside, &log)?;
        chdir(root)?;
        pivot_root(".", ".")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        // A user who is not mapped in a new user namespace loses every capability at `exec`.
        unshare(CloneFlags::CLONE_NEWUSER)?;
        set_no_new_privs()?;
        Err(std::process::Command::new(&inside).args(arguments).current_dir("/").stdin(Stdio::null()).exec())
    };
    io::Result::<()>::or_environment(enter(), format!("cannot run {}", program.display()))
}

/// Mounts in `root` what the program needs of the host, and the program itself at `inside`.
fn mount_host_files(root: &Path, program: &Path, inside: &Path, log: &Path) -> io::Result<()> {
    let within = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let host_mounts = mount_points()?;
    // Only a mount point can become the root.
    bind(root, root)?;
    // A pod may mount CA certificates of its own, in place of the host's.
    let is_replaced = |folder: &Path| folder.starts_with("/etc") && within(folder).exists();
    for folder in HOST_FOLDERS.map(Path::new).into_iter().filter(|it| it.exists() && !is_replaced(it)) {
        let real = folder.canonicalize()?;
        let target = within(folder);
        fs::create_dir_all(&target)?;
        bind(&real, &target)?;
        let below = host_mounts.iter().filter_map(|point| Some(target.join(point.strip_prefix(&real).ok()?)));
        for point in below.filter(|point| point.exists()).chain([target.clone()]) {
            make_read_only(&point)?;
        }
    }
    fs::create_dir_all(root.join("dev"))?;
    // Envoy opens its access log by these names, which on the host lead through `/proc`.
    let logs = ["/dev/stdout", "/dev/stderr"].map(|name| (log, Path::new(name)));
    let devices = DEVICES.map(|name| (Path::new(name), Path::new(name)));
    for (source, name) in devices.into_iter().chain(logs).chain([(program, inside)]) {
        fs::write(within(name), "")?;
        bind(source, &within(name))?;
    }
    Ok(make_read_only(&within(inside))?)
}

fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mounts")?;
    let point = |line: &str| Some(line.split(' ').nth(1)?.replace(r"\040", " ").into());
    Ok(String::from_utf8_lossy(&table).lines().filter_map(point).collect())
}

fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
}

fn make_read_only(point: &Path) -> nix::Result<()> {
    let mut flags =
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    // A user namespace may not take a restriction off a mount.
    flags.set(MsFlags::MS_NOEXEC, statvfs(point)?.flags().contains(FsFlags::ST_NOEXEC));
    mount(None::<&str>, point, None::<&str>, flags, None::<&str>)
}
