//! Puts each save live, and goes back to the last good one after a save that brings an error.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::shared::{Routes, Shared};
use super::{Serve, Update, proxy};
use crate::analysis::envoy_gateway::policies::rate_limit;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::routing::Router;
use crate::analysis::serving::{Destinations, Entrances, Issuers, Users, overview};
use crate::analysis::snapshot::Snapshot;
use crate::commands::watch::Save;
use crate::model::error::{Context, ErrorKind, Result};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, Manifests, field};
use crate::model::mapping::Mapping;
use crate::model::outcome::Site;
use crate::model::stack::Stack;
use crate::report::serving;
use crate::sandbox::served::Served;
use crate::sandbox::store::SandboxDir;
use crate::sandbox::{self, Deployment, Sandbox};

/// The input at one save.
pub struct Revision {
    pub manifests: Arc<Manifests>,
    pub mappings: Vec<Mapping>,
    pub users: Users,
}

/// A revision as it goes into the sandbox.
struct Prepared {
    revision: Revision,
    desired: Arc<Desired>,
    destinations: Destinations,
    /// The mappings that name nothing in it, in words.
    unmapped: Vec<String>,
}

/// The revision that was last put live.
struct Good {
    prepared: Prepared,
    /// Its errors and warnings.
    faults: Vec<Finding>,
}

pub struct Live<'a> {
    sandbox: &'a Sandbox,
    dir: &'a SandboxDir,
    shared: &'a Arc<Shared>,
    serve: &'a Serve<'a>,
    /// Without the manifests' own settings for the controller.
    stack: Stack,
    announce: watch::Sender<Option<Arc<Desired>>>,
    deployment: Deployment,
    good: Option<Rc<Good>>,
    /// The port on the loopback that leads to each TCP listener's, and the task that listens there.
    local_ports: HashMap<u16, (u16, AbortOnDropHandle<()>)>,
}

/// The faults that the last good revision did not have.
fn new_faults<'f>(faults: &'f [Finding], good: Option<&Good>) -> impl Iterator<Item = &'f Finding> {
    let known = good.map_or(&[][..], |good| &good.faults);
    let is_known = |new: &Finding| {
        known.iter().any(|old| {
            (old.code, &old.object) == (new.code, &new.object) && (new.object.is_some() || old.message == new.message)
        })
    };
    Vec::from_iter(faults.iter().filter(|new| new.severity > Severity::Note && !is_known(new))).into_iter()
}

/// The objects that one revision has, and that the other lacks or has otherwise.
fn differing<'m>(own: &'m Manifests, other: &'m Manifests) -> impl Iterator<Item = &'m Manifest> {
    let objects = own.objects.iter().chain(own.support.values());
    objects.filter(|it| other.get(&key_of(&it.value)).is_none_or(|twin| twin.value != it.value))
}

impl<'a> Live<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        dir: &'a SandboxDir,
        shared: &'a Arc<Shared>,
        serve: &'a Serve<'a>,
        stack: Stack,
        announce: watch::Sender<Option<Arc<Desired>>>,
    ) -> Self {
        let deployment = Deployment::default();
        Self { sandbox, dir, shared, serve, stack, announce, deployment, good: None, local_ports: HashMap::new() }
    }

    /// There is nothing to go back to yet, so the first revision is served with whatever errors it has.
    pub async fn start(&mut self, revision: Revision) -> Result<()> {
        let prepared = self.prepare(revision);
        let (snapshot, faults) = self.deploy(&prepared).await?;
        self.accept(Good { prepared, faults }, &snapshot).await
    }

    pub async fn update(&mut self, save: Save<Revision>) -> Result<()> {
        let began = Instant::now();
        let Some(good) = self.good.clone() else { return self.start(save.content).await };
        let [old, new] = [&good.prepared.revision.manifests, &save.content.manifests];
        let files = differing(new, old)
            .chain(differing(old, new))
            .map(|object| object.locate("").file)
            .unique()
            .take(3)
            .join(", ");
        let saved = if files.is_empty() { "saved".into() } else { format!("saved {files}") };
        if save.plan.stack.id() != self.stack.id() {
            let news = format!("the input now asks for {}, which takes a new start of serve", save.plan.stack.id());
            (self.serve.screen)(Update::News(&news))?;
        }

        let prepared = self.prepare(save.content);
        let errors = self.errors_before_writing(&prepared, &good).await?;
        if !errors.is_empty() {
            return self.refuse(&saved, errors.iter().map(serving::finding).collect());
        }
        let errors = match self.deploy(&prepared).await {
            Ok((snapshot, faults)) if !new_faults(&faults, Some(&good)).any(Finding::is_error) => {
                self.accept(Good { prepared, faults }, &snapshot).await?;
                return (self.serve.screen)(Update::News(&format!(
                    "{saved}: live in {:.1} s",
                    began.elapsed().as_secs_f64()
                )));
            }
            Ok((_, faults)) => {
                new_faults(&faults, Some(&good)).filter(|it| it.is_error()).map(serving::finding).collect()
            }
            Err(error) if error.kind == ErrorKind::Environment => return Err(error),
            Err(error) => vec![format!("error: {error}")],
        };
        let (snapshot, _) = self.deploy(&good.prepared).await?;
        self.sandbox.remember(&good.prepared.desired, &snapshot).await?;
        self.refuse(&saved, errors)
    }

    /// Says why a save is not live.
    pub fn refuse(&self, saved: &str, problems: Vec<String>) -> Result<()> {
        let news = format!("{saved}: not live; the last good configuration stays");
        (self.serve.screen)(Update::News(&news))?;
        problems.iter().try_for_each(|problem| (self.serve.screen)(Update::Problem(problem)))?;
        self.shared.page().show_problems([news].into_iter().chain(problems).collect());
        Ok(())
    }

    fn prepare(&self, revision: Revision) -> Prepared {
        let settings = self.sandbox.settings(revision.manifests.names_addresses());
        let mut desired = Desired::new(revision.manifests.clone(), settings.as_ref());
        let (destinations, errors) = Destinations::new(&desired, &revision.mappings);
        desired.prepare_to_serve(&destinations, &self.shared.key.public());
        let unmapped = errors.iter().map(|error| format!("warning: {}", error.message)).collect();
        Prepared { revision, desired: desired.into(), destinations, unmapped }
    }

    /// What reading and the API server find wrong with a save. Such a save never reaches Envoy.
    async fn errors_before_writing(&self, prepared: &Prepared, good: &Good) -> Result<Vec<Finding>> {
        let [old, new] = [&good.prepared.desired, &prepared.desired];
        // A kustomization or a chart that no longer builds looks like the removal of its routes.
        let has_lost_objects = old.manifests.index.keys().any(|key| new.manifests.get(key).is_none());
        let is_bad = |finding: &&Finding| finding.is_error() || (finding.code == Code::NotRendered && has_lost_objects);
        let mut errors: Vec<Finding> = new_faults(&new.findings, Some(good)).filter(is_bad).cloned().collect();

        let is_checkable = |object: &&Manifest| {
            new.manifests.index.contains_key(&key_of(&object.value))
                && old.namespaces.contains_key(&object.id.namespace)
        };
        let refusals = self.sandbox.refusals(differing(&new.manifests, &old.manifests).filter(is_checkable)).await?;
        errors.extend(new_faults(&refusals, Some(good)).cloned());
        Ok(errors)
    }

    /// Returns once Envoy has the revision, with its errors and warnings. No probe is sent.
    async fn deploy(&mut self, prepared: &Prepared) -> Result<(Snapshot, Vec<Finding>)> {
        let Self { sandbox, shared, serve, .. } = *self;
        let Prepared { revision, desired, destinations, .. } = prepared;
        // Envoy fetches key sets as soon as it has a listener, so the way to the provider comes first.
        shared.set_routes(Routes {
            entrances: Entrances::new(
                &Router::new(desired.topology()),
                serve.options.gateway.as_deref(),
                serve.options.client,
            ),
            destinations: destinations.clone(),
            issuers: Issuers::of(desired),
            users: revision.users.clone(),
        });
        self.announce.send_replace(Some(desired.clone()));
        let mut stack = self.stack.clone();
        revision.manifests.configure(&mut stack);
        if stack != sandbox.stack() {
            self.deployment.clear(sandbox).await?;
            sandbox.recorder.phase("controller", sandbox.lend_controller(&stack)).await?;
        }
        let deployed = self.deployment.deploy(sandbox, desired.clone(), sandbox::Update::AsApplied).await?;
        deployed.probes = Probes::default();
        let checked = sandbox.recorder.phase("proxies", deployed.check(sandbox)).await?;
        let has_global_limits = desired.values().any(|object| field::has(object, "spec.rateLimit.global"));
        if has_global_limits
            && checked.snapshot.is_configured()
            && stack.controller_config.as_ref().is_some_and(rate_limit::has_service)
        {
            sandbox.provider.set_rate_limits(true).await?;
            let provider = sandbox.provider.clone();
            sandbox.defer(async move { provider.set_rate_limits(false).await });
        }
        let findings = desired.findings.iter().cloned().chain(checked.assessment.findings);
        Ok((checked.snapshot, findings.filter(|finding| finding.severity > Severity::Note).collect()))
    }

    /// Makes a deployed revision the one to go back to, and says what is new in it.
    async fn accept(&mut self, good: Good, snapshot: &Snapshot) -> Result<()> {
        let Self { sandbox, shared, serve, .. } = *self;
        let Prepared { desired, destinations, unmapped, .. } = &good.prepared;
        let routes = shared.routes();
        self.open_local_ports(&routes.entrances).await?;
        let local_ports = self.local_ports.iter().map(|(port, (local, _))| (*port, *local)).collect();
        let overview =
            overview(desired, &Router::new(desired.topology()), &routes.entrances, destinations, &local_ports);

        let faults = new_faults(&good.faults, self.good.as_deref()).map(serving::finding);
        let mut problems: Vec<String> = faults.chain(unmapped.iter().cloned()).collect();
        let known: HashSet<Site> = shared.page().overview.sites.iter().cloned().collect();
        let sites: Vec<Site> = overview.sites.iter().filter(|site| !known.contains(site)).cloned().collect();
        if self.good.is_none() {
            problems.extend(routes.entrances.warnings.iter().map(|warning| format!("note: {warning}")));
        }
        problems.extend(shared.page().hosts_unknown_to_the_browser(&routes));
        problems.iter().try_for_each(|problem| (serve.screen)(Update::Problem(problem)))?;
        (serve.screen)(Update::Sites(&sites))?;
        let errors = good.faults.iter().filter(|finding| finding.is_error()).map(serving::finding).collect();
        shared.page().show(overview, errors);

        sandbox.remember(desired, snapshot).await?;
        let served = Served {
            port: shared.port,
            stack: sandbox.stack(),
            issuers: routes.issuers.clone(),
            users: routes.users.clone(),
        };
        self.good = Some(good.into());
        self.dir.save_served(&served)
    }

    /// A client of a TCP listener can rarely use a proxy, so each gets a port of its own, which it keeps across saves.
    async fn open_local_ports(&mut self, entrances: &Entrances) -> Result<()> {
        let wanted: HashSet<u16> = entrances.tcp_ports().collect();
        self.local_ports.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if !self.local_ports.contains_key(&port) {
                let doing = format!("cannot listen for port {port}");
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.or_environment(&doing)?;
                let local = listener.local_addr().or_environment(&doing)?.port();
                let task = tokio::spawn(proxy::listen_for_tcp(listener, self.shared.clone(), port));
                self.local_ports.insert(port, (local, AbortOnDropHandle::new(task)));
            }
        }
        Ok(())
    }
}
