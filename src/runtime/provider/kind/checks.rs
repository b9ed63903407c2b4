//! What a machine needs for kind, as far as it can be seen before a cluster fails to start.

use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum};
use indicatif::HumanBytes;

use super::{images, usable};
use crate::model::error::{Error, Result};
use crate::model::stack::Stack;

/// The memory that an engine must have. A sandbox takes about 1.1 GiB before any scenario runs.
const LEAST_MEMORY: u64 = 1800 << 20;

/// Runs `doctor`'s checks. Each entry says what was found, or what is wrong and how to fix it.
pub async fn examine(stack: &Stack, node_image: Option<&str>, offline: bool) -> Vec<Result<String>> {
    let engine = match usable::engine().await {
        Ok(engine) => engine,
        Err(unusable) => return vec![Err(unusable.into())],
    };
    let facts = match engine.facts().await {
        Ok(facts) => facts,
        Err(error) => return vec![Err(error)],
    };
    let version = facts.server_version.as_deref().unwrap_or_default();
    let mut results =
        vec![Ok(format!("Docker {version} answers at {}", engine.endpoint)), memory(&facts), cgroups(&facts, stack)];
    let node_image = node_image.or(stack.kubernetes.node_image.as_deref());
    for image in node_image.map(Into::into).into_iter().chain(images::of_stack(stack)) {
        results.push(match engine.has(&image).await {
            Ok(true) => Ok(format!("the engine has {image}")),
            Ok(false) if !offline => Ok(format!("the first run will pull {image}")),
            Ok(false) => Err(images::absent(&image)),
            Err(error) => Err(error),
        });
    }
    results
}

fn memory(facts: &SystemInfo) -> Result<String> {
    let memory = facts.mem_total.unwrap_or_default().unsigned_abs();
    let has = format!("the engine has {} CPUs and {} of memory", facts.ncpu.unwrap_or_default(), HumanBytes(memory));
    if memory >= LEAST_MEMORY { Ok(has) } else { Err(Error::environment(has).help("give Docker 2 GiB or more")) }
}

pub fn cgroups(facts: &SystemInfo, stack: &Stack) -> Result<String> {
    let kubernetes = &stack.kubernetes.version;
    let rootless = facts.security_options.iter().flatten().any(|option| option == "name=rootless");
    match facts.cgroup_version {
        Some(SystemInfoCgroupVersionEnum::_1) if rootless => {
            Err(Error::environment("a rootless engine cannot run kind on cgroup v1")
                .help("boot with systemd.unified_cgroup_hierarchy=1, or use --provider local"))
        }
        Some(SystemInfoCgroupVersionEnum::_1) if kubernetes.minor() >= (1, 35) => {
            Err(Error::environment(format!("the kubelet of Kubernetes {kubernetes} refuses this engine's cgroup v1"))
                .help("use --kubernetes 1.34 or --provider local, or boot with systemd.unified_cgroup_hierarchy=1"))
        }
        _ => Ok(format!("the engine's cgroups suit Kubernetes {kubernetes}")),
    }
}

/// Advice on low inotify limits. They do no harm to one cluster on an idle machine, so this is not a failure.
pub fn inotify_advice() -> Option<String> {
    let instances = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok()?;
    let instances: u32 = instances.trim().parse().ok()?;
    (instances < 512).then(|| {
        format!(
            "with {instances} inotify instances, pods of a second cluster may fail with \"too many open files\": \
             run `sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288`"
        )
    })
}
