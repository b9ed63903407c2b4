//! A sandbox's life around one piece of work. Whatever ends the work, the sandbox is cleaned up and the run reported.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::Duration;

use futures::TryFutureExt;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Sandbox;
use super::start::{self, Site};
use super::store::{ProviderName, Record, SandboxDir};
use crate::fetch::Fetcher;
use crate::model::error::{Context as _, Error, ErrorKind, Result};
use crate::model::k8s::Object;
use crate::model::outcome::{Listener, Recorder, Rules, Run};
use crate::model::secrets;
use crate::model::stack::Stack;
use crate::runtime::provider::existing::Existing;
use crate::runtime::provider::kind::KindOptions;
use crate::runtime::provider::{Log, PROXY_SELECTOR, PodRef};

const HEALTH_PERIOD: Duration = Duration::from_millis(500);
const SIGNAL_LAG: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Context {
    pub fetcher: Fetcher,
    pub listener: Listener,
    pub interrupt: CancellationToken,
    pub rules: Arc<Rules>,
}

impl Context {
    /// Begins the run of a plan.
    pub fn recorder(&self, plan: &Plan) -> Recorder {
        let id =
            plan.requested.get("cluster").map_or(plan.stack.id(), |cluster| format!("{cluster}/{}", plan.stack.id()));
        Recorder::new(self.listener.clone(), &id, plan.requested.clone()).with_rules(self.rules.clone())
    }
}

#[derive(Clone)]
pub struct Plan {
    pub stack: Stack,
    pub requested: BTreeMap<String, String>,
    pub place: SandboxTarget,
    /// Proxies keep upstream's drain settings, so that requests lost in a roll can be measured.
    pub rehearsal: bool,
    /// A sandbox that is running keeps the GatewayClass that earlier manifests put in place of its own.
    pub as_found: bool,
    /// The work changes nothing that gatelab has put on a running sandbox, so it does not wait for its turn there.
    pub is_beside_others: bool,
    /// A folder in which to save the logs at the end.
    pub logs: Option<PathBuf>,
}

impl Plan {
    pub fn new(stack: Stack, requested: BTreeMap<String, String>, place: SandboxTarget) -> Self {
        Self { stack, requested, place, rehearsal: false, as_found: false, is_beside_others: false, logs: None }
    }

    /// Names the repository's cluster or overlay that it is for, if that has a name.
    pub fn for_cluster(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.requested.insert("cluster".into(), name.into());
        }
        self
    }
}

#[derive(Clone)]
pub enum SandboxTarget {
    /// Without a name, the sandbox gets one that no other has.
    New {
        name: Option<String>,
        provider: ProviderName,
        kind: KindOptions,
        keep: bool,
    },
    Kept(String),
    Existing {
        kubeconfig: PathBuf,
        context: Option<String>,
    },
}

pub async fn with_sandbox(context: &Context, plan: &Plan, work: impl AsyncFnOnce(&Sandbox) -> Result<()>) -> Vec<Run> {
    let recorder = context.recorder(plan);
    recorder.findings(plan.stack.skew());
    match interruptible(context, claim(context, plan, &recorder)).await {
        Ok((site, _lock)) => live(context, plan, &site, &recorder, work).await,
        Err(error) => recorder.abort(&error),
    }
    recorder.finish()
}

async fn interruptible<T>(context: &Context, work: impl Future<Output = Result<T>>) -> Result<T> {
    let work = async {
        let result = work.await;
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Environment) {
            // Ctrl-C can reach a child process that is only just starting, whose end may be noticed before the signal.
            tokio::time::sleep(SIGNAL_LAG).await;
        }
        result
    };
    tokio::select! {
        biased;
        () = context.interrupt.cancelled() => Err(Error::environment("interrupted")),
        result = work => result,
    }
}

/// Removes the sandboxes that killed runs left, except one that the plan names.
async fn remove_abandoned(context: &Context, plan: &Plan, recorder: &Recorder) {
    for dir in SandboxDir::all().unwrap_or_default() {
        let is_wanted = matches!(&plan.place, SandboxTarget::Kept(name) if *name == dir.name);
        if !is_wanted && dir.remove_if_abandoned(&context.fetcher).await {
            recorder.note(format!("removed the sandbox {}, which a killed run left", dir.name));
        }
    }
}

/// Returns the plan's site, and the lock that keeps other commands off it. The user's own cluster has no lock.
async fn claim(context: &Context, plan: &Plan, recorder: &Recorder) -> Result<(Site, Option<File>)> {
    remove_abandoned(context, plan, recorder).await;
    match &plan.place {
        SandboxTarget::New { name, provider: provider_name, kind, .. } => {
            let unique = || format!("run-{:.8}", Uuid::new_v4().simple().to_string());
            let dir = SandboxDir::named(&name.clone().unwrap_or_else(unique))?;
            let provider = dir.provider(*provider_name, kind.clone(), &context.fetcher)?;
            let lock = dir.claim(&Record::new(*provider_name, plan.stack.clone(), plan.requested.clone()))?;
            Ok((Site { provider, provider_name: provider_name.to_string(), dir: Some(dir) }, Some(lock)))
        }
        SandboxTarget::Kept(name) => {
            let dir = SandboxDir::named(name)?;
            let lock = if plan.is_beside_others { None } else { Some(wait_for_turn(&dir, recorder).await?) };
            let provider = dir.running(&context.fetcher).await?;
            let provider_name = dir.record()?.provider.to_string();
            Ok((Site { provider, provider_name, dir: Some(dir) }, lock))
        }
        SandboxTarget::Existing { kubeconfig, context } => {
            let provider = Arc::new(Existing::new(kubeconfig, context.as_deref()));
            Ok((Site { provider, provider_name: "existing".into(), dir: None }, None))
        }
    }
}

/// Commands take turns on a sandbox, since one may restart the controller under another.
async fn wait_for_turn(dir: &SandboxDir, recorder: &Recorder) -> Result<File> {
    let mut told = false;
    loop {
        if let Some(lock) = dir.try_lock()? {
            return Ok(lock);
        }
        if dir.is_served() {
            let error = Error::input(format!("`gatelab serve` has its manifests on the sandbox {}", dir.name));
            return Err(error.help("use another sandbox, or stop that command first"));
        }
        if !told {
            told = true;
            recorder.note(format!("waiting for another gatelab to finish with the sandbox {}", dir.name));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn live(
    context: &Context,
    plan: &Plan,
    site: &Site,
    recorder: &Recorder,
    work: impl AsyncFnOnce(&Sandbox) -> Result<()>,
) {
    let started = OnceLock::new();
    let mut ready = false;
    let attempt = async {
        let (sandbox, pending) = start::cluster(context, plan, site, recorder).await?;
        let sandbox = started.get_or_init(|| sandbox);
        let working = async {
            match plan.place {
                SandboxTarget::Kept(_) if plan.as_found => sandbox.observe_stack().await?,
                _ => sandbox.prepare(pending).await?,
            }
            ready = true;
            work(sandbox).await
        };
        sandbox.watched(working).await
    };
    let attempt = Box::pin(attempt).map_err(|error| match &site.dir {
        Some(dir) => dir.blame_disk(error),
        None => error,
    });
    if let Err(error) = interruptible(context, attempt).await {
        recorder.abort(&error);
    }
    if let (Some(folder), Some(sandbox)) = (&plan.logs, started.get())
        && let Err(error) = sandbox.save_logs(folder).await
    {
        recorder.abort(&error);
    }
    let ending = match (&plan.place, &site.dir) {
        (SandboxTarget::New { keep, .. }, Some(dir)) if !(*keep && ready) => {
            recorder.phase("teardown", dir.remove(site.provider.as_ref())).await
        }
        _ => match started.get() {
            Some(sandbox) => sandbox.leave_running(plan).await,
            None => Ok(()),
        },
    };
    if let Err(error) = ending {
        recorder.note(format!("could not clean up: {error}"));
        recorder.abort(&error);
    }
}

impl Sandbox {
    /// Ends `work` as soon as part of the cluster dies, and names that death rather than what followed from it.
    async fn watched(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let watch = async {
            loop {
                tokio::time::sleep(HEALTH_PERIOD).await;
                self.check_health().await?;
                self.provider.fetch_proxy_programs().await?;
            }
        };
        let result = tokio::select! {
            result = work => result,
            died = watch => return died,
        };
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Environment) {
            // Connections break a moment before the provider learns why.
            tokio::time::sleep(HEALTH_PERIOD / 2).await;
        }
        self.check_health().await.and(result)
    }

    async fn leave_running(&self, plan: &Plan) -> Result<()> {
        if matches!(plan.place, SandboxTarget::New { .. })
            && let Some(dir) = &self.dir
        {
            let mut record = dir.record()?;
            record.kept = true;
            dir.save(&record)?;
            self.provider.keep().await?;
            self.recorder.note(format!("the sandbox {0} stays up until `gatelab down {0}`", dir.name));
        }
        let deferred = std::mem::take(&mut *self.deferred.lock().unwrap_or_else(PoisonError::into_inner));
        if deferred.is_empty() {
            return Ok(());
        }
        let cleanup = async {
            let mut result = self.take_back_controller().await;
            for cleanup in deferred.into_iter().rev() {
                result = result.and(cleanup.await);
            }
            result
        };
        self.recorder.phase("cleanup", cleanup).await
    }

    /// A log that cannot be had, as from a dead cluster, is left out.
    async fn save_logs(&self, folder: &Path) -> Result<()> {
        let doing = format!("cannot save the logs in {}", folder.display());
        std::fs::create_dir_all(folder).or_environment(&doing)?;
        if let Some(dir) = &self.dir {
            dir.hide_secrets()?;
        }
        let mut logs = Vec::new();
        // The logs of a cluster that the user named are about more than this run.
        if self.dir.is_some() {
            logs.extend([("controller".to_owned(), Log::Controller), ("api-server".to_owned(), Log::ApiServer)]);
            for pod in self.cluster.list("v1", "Pod", "", PROXY_SELECTOR).await.unwrap_or_default() {
                logs.push((pod.name().into(), Log::Proxy(PodRef::of(&pod))));
            }
        }
        for (name, log) in logs {
            if let Ok(text) = self.provider.log(&log).await {
                std::fs::write(folder.join(format!("{name}.log")), secrets::mask(&text)).or_environment(&doing)?;
            }
        }
        Ok(())
    }
}
