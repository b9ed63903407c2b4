//! What the commands that run scenarios have in common.

use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::output::ReportArgs;
use super::session::Session;
use crate::model::error::Result;
use crate::project;
use crate::scenario::Scenario;

/// `allow` and `fail-on` apply only where scenarios name manifests, which are then checked too.
pub fn open_session(scenarios: &[Scenario], source: &SourceArgs, reports: &ReportArgs) -> Result<Session> {
    let session = Session::before_loading(source.config()?, source, reports)?;
    let has_manifests = scenarios.iter().any(|scenario| scenario.manifests.is_some());
    Ok(if has_manifests { session.judged_by(&VerdictArgs::default()) } else { session })
}

/// Reads the manifests that the scenarios name, whatever those pin. Returns false at Ctrl-C.
pub async fn read_manifests(session: &Session, scenarios: &mut [Scenario], stack: &StackArgs) -> Result<bool> {
    let named = stack.request(&session.config);
    let reading = project::read_for_scenarios(scenarios, &session.context.fetcher, &named);
    Ok(session.load(false, reading).await?.is_some())
}
