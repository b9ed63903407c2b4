//! `gatelab diff --watch`.

use super::{Fingerprint, Save, Watch};
use crate::cli::diff::{Args, Log, Pair};
use crate::cli::exit::Exit;
use crate::cli::input;
use crate::commands::diff::{Compared, Comparison};
use crate::model::error::{Error, Result};
use crate::model::stack::Stack;
use crate::sandbox::Sandbox;

pub async fn diff(args: &Args, stack: &Stack, log: Option<&Log>) -> Result<Exit> {
    let session = args.session(&args.settings(&args.input.options(stack)?).await?.0)?;
    let mut paths = args.input.paths();
    paths.extend((paths.is_empty() && args.base.is_some()).then(|| ".".into()));
    let read = async |read: &mut Fingerprint| {
        let revisions = args.revisions(args.input.options(stack)?).await?;
        revisions.clusters().into_iter().try_for_each(|clusters| input::require_one(clusters, "--watch"))?;
        let Some(Pair { comparison, plan, pinned: [from, mut pinned] }) =
            args.pairs(&session, revisions, log).await?.pop()
        else {
            return Err(Error::input("neither revision holds an object of Gateway API or Envoy Gateway"));
        };
        // The sandbox starts on the earlier stack, and the report speaks of the later.
        pinned.request = from.request;
        let [before, after] = comparison.manifests.clone();
        read.manifests(&after);
        match args.base {
            Some(_) => before.documents().for_each(|(value, _)| read.value(value)),
            None => read.manifests(&before),
        }
        read.value(format!("{:?}{:?}", comparison.untested, comparison.later_stack().map(Stack::id)));
        Ok(Save { upgrades: comparison.moves_release(&plan.stack), content: comparison, pinned, settings: before })
    };
    let judge = async |sandbox: &Sandbox, comparison: &Comparison, last: &mut Compared| {
        comparison.run_after(sandbox, last).await
    };
    Watch { command: "diff", session: &session, sandbox: &args.sandbox, paths }.run(read, judge).await
}
