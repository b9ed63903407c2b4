//! A running cluster with a stack installed.

mod cleanup;
mod client;
mod deployment;
mod kept;
mod life;
pub mod login;
pub mod mirror;
mod observe;
pub mod proxies;
mod reconcile;
pub mod recording;
mod replace;
mod send;
mod sender;
pub mod served;
mod stand_ins;
mod start;
pub mod store;
mod validate;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::Value;

use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::{class, config};
use crate::fetch::Fetcher;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::k8s::Object;
use crate::model::outcome::{ObservedStack, Recorder};
use crate::model::pki::Authority;
use crate::model::stack::Stack;
use crate::runtime::cluster::{Cluster, crds};
use crate::runtime::provider::{Controller, Provider};
use crate::sandbox::proxies::ProxySync;
pub use cleanup::remove_manifests;
pub use deployment::{Checked, Deployed, Deployment, Update};
pub use life::{Context, Plan, SandboxTarget, with_sandbox};
pub use observe::Senders;
pub use send::under_each_verdict;
pub use sender::{Repeat, SendResult, Sender};
use store::SandboxDir;

/// For a controller that has just started to read the whole cluster.
const FIRST_STATUS: Duration = Duration::from_secs(120);

/// How many requests are under way at once, to the API server or to proxies.
const AT_ONCE: usize = 8;

/// In bytes.
const ROOM_FOR_A_PROXY: u128 = 256 << 10;

pub struct Sandbox {
    pub cluster: Cluster,
    pub provider: Arc<dyn Provider>,
    pub recorder: Recorder,
    pub authority: Authority,
    pub fetcher: Fetcher,
    pub sync: ProxySync,
    /// The GatewayClass that scenarios call `eg`.
    pub class: String,
    /// What any EnvoyProxy needs in order to run here.
    pub proxy_spec: Value,
    /// The controller stays the release that gatelab chose, so its defaults are known.
    has_one_release: bool,
    /// The value of `OWNER_LABEL` on what this command makes: a sandbox's name, or else one that is new.
    pub owner: String,
    /// `None` on a cluster that the user named.
    pub dir: Option<SandboxDir>,
    /// The cluster outlives this command, so what the command makes there has to be removed.
    pub stays: bool,
    pub provider_name: String,
    stack: RwLock<Stack>,
    /// The controller is being replaced, or its crash has been reported.
    controller_excused: AtomicBool,
    in_trial: AtomicBool,
    /// The stack to go back to, while a scenario has the controller with settings of its own.
    lent_from: Mutex<Option<Stack>>,
    deferred: Mutex<Vec<BoxFuture<'static, Result<()>>>>,
}

impl Sandbox {
    pub fn stack(&self) -> Stack {
        self.stack.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_stack(&self, stack: &Stack) -> Result<()> {
        stack.clone_into(&mut self.stack.write().unwrap_or_else(PoisonError::into_inner));
        let Some(dir) = &self.dir else { return Ok(()) };
        let mut record = dir.record()?;
        let own = self.lent_from.lock().unwrap_or_else(PoisonError::into_inner).clone();
        record.is_lent = own.is_some();
        record.stack = own.unwrap_or_else(|| stack.clone());
        dir.save(&record)
    }

    pub fn controller_name(&self) -> String {
        config::controller_name(&self.stack()).into()
    }

    /// What this sandbox asks of users' objects, or `None` if no controller acts on them. `names_addresses` says that
    /// some policy goes by clients' addresses.
    pub fn settings(&self, names_addresses: bool) -> Option<SandboxSettings> {
        let stack = self.stack();
        stack.controller.then(|| SandboxSettings {
            controller_name: self.controller_name(),
            proxy: self.proxy_spec.clone(),
            stubs: self.provider.abilities().stubs,
            optional_proxy_protocol: names_addresses && stack.envoy_gateway.version.minor() >= (1, 5),
            trust_bundles: stack.envoy_gateway.version.minor() >= (1, 5),
        })
    }

    /// Whether limits are tight or stand-ins refuse at this moment, so that a failed request says nothing of the stack.
    pub fn is_in_trial(&self) -> bool {
        self.in_trial.load(Ordering::Relaxed)
    }

    /// An EnvoyProxy's spec as it is written here.
    fn written_out(&self, spec: &Value) -> Value {
        if self.has_one_release { class::with_defaults(spec, &self.stack().envoy_gateway) } else { spec.clone() }
    }

    /// Runs `cleanup` at the end, however that comes, if the cluster stays.
    pub fn defer(&self, cleanup: impl Future<Output = Result<()>> + Send + 'static) {
        self.deferred.lock().unwrap_or_else(PoisonError::into_inner).push(Box::pin(cleanup));
    }

    /// Starts the stack's controller in place of any other, and waits until it has read the cluster.
    pub async fn run_controller(&self, stack: &Stack) -> Result<()> {
        self.start_controller(stack).await?;
        self.sync.wait_for_controller(FIRST_STATUS).await
    }

    /// Does `work` under another stack's controller, and then brings the sandbox's own back.
    pub async fn with_controller<T>(&self, stack: &Stack, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = async {
            self.lend_controller(stack).await?;
            work.await
        };
        let result = result.await;
        self.take_back_controller().await.and(result)
    }

    /// Runs another stack's controller. The sandbox's own comes back with the deferred clean-ups.
    pub async fn lend_controller(&self, stack: &Stack) -> Result<()> {
        self.lent_from.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| self.stack());
        self.run_controller(stack).await
    }

    /// Brings back the sandbox's own controller after another command has failed to.
    async fn restore_controller(&self, own: Stack) -> Result<()> {
        let wanted = self.stack();
        *self.lent_from.lock().unwrap_or_else(PoisonError::into_inner) = Some(own);
        self.take_back_controller().await?;
        *self.stack.write().unwrap_or_else(PoisonError::into_inner) = wanted;
        Ok(())
    }

    async fn take_back_controller(&self) -> Result<()> {
        let Some(own) = self.lent_from.lock().unwrap_or_else(PoisonError::into_inner).clone() else { return Ok(()) };
        self.run_controller(&own).await?;
        self.lent_from.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.set_stack(&own)
    }

    async fn start_controller(&self, stack: &Stack) -> Result<()> {
        let mut objects = self.fetcher.manifests(stack).await?.controller_objects()?;
        self.set_stack(stack)?;
        self.controller_excused.store(true, Ordering::Relaxed);
        let config = config::configure(stack, &mut objects)?;
        self.provider.run_controller(&Controller { stack, objects, config }).await?;
        self.controller_excused.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Makes the sandbox's class and marker, or puts them back as they were.
    pub async fn restore_class(&self) -> Result<()> {
        let marker = &self.sync.marker;
        let controller = self.controller_name();
        self.cluster.apply(&class::namespace(&marker.namespace, &self.owner)).await?;
        let class = |name: &str| class::gateway_class(name, &controller, &marker.namespace, &self.owner);
        let spec = self.written_out(&self.proxy_spec);
        let mut objects = vec![class::envoy_proxy(&marker.namespace, &self.owner, &spec), class(&self.class)];
        if marker.class != self.class {
            objects.push(class(&marker.class));
        }
        objects.push(marker.gateway());
        self.cluster.apply_all(&objects).await?;
        Ok(())
    }

    /// Whether the controller is known to take `mergeGateways`, and nobody needs the proxies to be as users run them.
    pub fn can_merge_gateways(&self) -> bool {
        let stack = self.stack();
        self.has_one_release && stack.controller && stack.controller_config.is_none()
    }

    /// Makes a class like the sandbox's own, whose Gateways all share one proxy. It is never removed, since the
    /// controller removes a proxy only while its class is there.
    pub async fn write_merging_class(&self, name: &str) -> Result<()> {
        let namespace = &self.sync.marker.namespace;
        let mut spec = self.written_out(&self.proxy_spec);
        spec["mergeGateways"] = true.into();
        let mut proxy = class::envoy_proxy(namespace, &self.owner, &spec);
        let mut class = class::gateway_class(name, &self.controller_name(), namespace, &self.owner);
        proxy["metadata"]["name"] = name.into();
        class["spec"]["parametersRef"]["name"] = name.into();
        Ok(self.cluster.apply_all(&[proxy, class]).await?)
    }

    /// Records the versions that the cluster really has.
    pub async fn observe_stack(&self) -> Result<()> {
        let server = self.cluster.read("/version").await?;
        let installed = crds::leading(&self.cluster, self.has_one_release).await?;
        let stack = self.stack();
        let observed = ObservedStack {
            provider: self.provider_name.clone(),
            kubernetes: server.text("/gitVersion").into(),
            gateway_api: installed.version,
            channel: installed.channel,
            envoy_gateway: (!stack.lacks_envoy_gateway).then(|| stack.envoy_gateway.version.to_string()),
            envoy: self.recorder.update(|run| run.stack.take()?.envoy),
        };
        self.recorder.update(|run| run.stack = Some(observed));
        Ok(())
    }

    async fn check_health(&self) -> Result<()> {
        // Where proxies run from the sandbox's folder, one that cannot start would otherwise be the stack's failure.
        if !self.provider.abilities().pods && self.dir.as_ref().is_some_and(|dir| !dir.has_room(ROOM_FOR_A_PROXY)) {
            return Err(Error::environment("the sandbox cannot write its files"));
        }
        let excused = || self.controller_excused.load(Ordering::Relaxed);
        let was_excused = excused();
        match self.provider.check_health().await {
            Err(error) if error.kind == ErrorKind::Stack && (was_excused || excused()) => Ok(()),
            other => other,
        }
    }
}
