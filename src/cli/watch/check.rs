//! `gatelab check --watch`.

use std::sync::Arc;

use super::{Fingerprint, Save, Watch};
use crate::cli::check::Args;
use crate::cli::exit::Exit;
use crate::cli::input;
use crate::cli::session::Session;
use crate::commands::check::{Checked, Deployed};
use crate::commands::redeploy::Current;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::project;
use crate::sandbox::Sandbox;

pub async fn check(args: &Args) -> Result<Exit> {
    let session = Session::open(&args.source, &args.reports)?.judged_by(&args.verdict);
    let named = args.stack.request(&session.config);
    let read = async |read: &mut Fingerprint| {
        let options = args.input.options(&session.catalog.resolve(&named)?)?;
        let mut clusters = project::read(&options, &session.context.fetcher, &session.catalog, &named).await?;
        input::require_one(&clusters, "--watch")?;
        let cluster = clusters.pop().unwrap_or_default();
        let pinned = input::stack_for(&cluster, &named, &session, &args.sandbox)?;
        let manifests = Arc::new(cluster.manifests);
        if manifests.objects.is_empty() {
            let causes = manifests.findings.iter().map(|finding| format!("\n{}", finding.message));
            let causes: String = causes.collect();
            return Err(Error::input(format!("the manifests hold no object of Gateway API or Envoy Gateway{causes}")));
        }
        read.manifests(&manifests);
        Ok(Save { content: manifests.clone(), pinned, settings: manifests, upgrades: false })
    };
    let watch = Watch { command: "check", session: &session, sandbox: &args.sandbox, paths: args.input.paths() };
    let judge = async |sandbox: &Sandbox, manifests: &Arc<Manifests>, current: &mut Current| {
        let record = |deployed: &Deployed, checked: &Checked| {
            sandbox.recorder.update(|run| checked.assessment.record(run));
            deployed.record_map(sandbox, &checked.snapshot);
        };
        current.check(sandbox, manifests.clone(), record).await
    };
    watch.run(read, judge).await
}
