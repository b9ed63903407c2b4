//! `gatelab check --watch`.

use std::sync::Arc;

use super::{Fingerprint, Save, Watch};
use crate::cli::check::Args;
use crate::cli::exit::Exit;
use crate::cli::input;
use crate::cli::session::Session;
use crate::error::{Error, Result};
use crate::k8s::Manifests;
use crate::project;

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
        Ok(Save { content: manifests.clone(), pinned, settings: manifests })
    };
    let watch = Watch { command: "check", session: &session, sandbox: &args.sandbox, paths: args.input.paths() };
    watch
        .run(read, async |sandbox, manifests: &Arc<Manifests>, current| {
            let checked = current.check(sandbox, manifests.clone()).await?;
            sandbox.recorder.update(|run| checked.assessment.record(run));
            Ok(())
        })
        .await
}
