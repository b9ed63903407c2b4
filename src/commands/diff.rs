//! `diff`: sends the requests of two revisions of the manifests to both, on one sandbox, and compares what comes back.

use std::collections::HashSet;
use std::io::BufRead;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value, json};

use super::check::{Checked, with_manifests};
use super::redeploy::Current;
use super::upgrade::{Order, Progress};
use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probes, Replay, SharedCase, shared_cases};
use crate::analysis::routing::Router;
use crate::analysis::snapshot::coverage;
use crate::analysis::snapshot::diff::{self, Edits, Revision, StackMove};
use crate::analysis::snapshot::map::Map;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::reference::{is_listener_set, key_of};
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::outcome::{Outcome, Recorder, Run};
use crate::model::stack::Stack;
use crate::sandbox::{Context, Plan, Sandbox, restart_proxies};

/// Two revisions of one cluster's manifests, the earlier first.
pub struct Comparison {
    pub manifests: [Arc<Manifests>; 2],
    /// The stack that the later revision runs on, where the change moves it.
    later_stack: Option<(Stack, StackMove)>,
    /// The changes that no request can show, such as a release that cannot be rehearsed or an edit to `allow`.
    pub untested: Vec<Finding>,
    replay: Option<Replay>,
    earlier_file: FileName,
}

/// Says how a file of the earlier revision is shown.
pub type FileName = Rc<dyn Fn(&str) -> String>;

/// What one comparison leaves to the next on the same sandbox.
#[derive(Default)]
pub struct Compared {
    /// The later revision.
    current: Current,
    before: Option<Before>,
}

/// What the earlier revision answered, and what it was deployed from.
struct Before {
    manifests: Arc<Manifests>,
    names_addresses: bool,
    checked: Arc<Checked>,
}

impl Comparison {
    pub fn new(
        [base, mut head]: [Manifests; 2],
        later_stack: Option<(Stack, StackMove)>,
        untested: Vec<Finding>,
        earlier_file: FileName,
    ) -> Self {
        head.age_like(&base);
        Self { manifests: [base.into(), head.into()], later_stack, untested, replay: None, earlier_file }
    }

    /// Reads a log of real requests. That needs no sandbox, so a bad one is refused before any starts.
    pub fn read_requests(&mut self, name: &str, log: impl BufRead, stack: &Stack) -> Result<()> {
        let controller_name = config::controller_name(stack).into();
        let settings = SandboxSettings { controller_name, proxy: json!({}), stubs: true, ..SandboxSettings::default() };
        let desired = self.prepare(&settings);
        let routers = desired.each_ref().map(|desired| Router::new(desired.topology()));
        self.replay = Some(Replay::read(name, log, routers.each_ref())?);
        Ok(())
    }

    /// A Gateway or Service that the change deletes gets no stand-in, unless it may have gone where gatelab cannot read.
    fn prepare(&self, settings: &SandboxSettings) -> [Desired; 2] {
        let [base, head] = self.manifests.clone();
        let keys = base.objects.iter().chain(base.support.values()).map(|manifest| key_of(&manifest.value));
        let is_deleted = |key: &ObjectKey| {
            (["Gateway", "Service"].contains(&key.kind.as_str()) || is_listener_set(&key.kind))
                && head.get(key).is_none()
                && head.unread.sources <= base.unread.sources
        };
        let deleted: HashSet<ObjectKey> = keys.filter(is_deleted).collect();
        [Desired::new(base.clone(), Some(settings)), Desired::without(head.clone(), Some(settings), deleted)]
    }

    pub fn is_equal(&self) -> bool {
        let documents =
            |manifests: &Manifests| manifests.documents().map(|(value, _)| value).collect::<HashSet<Value>>();
        self.later_stack.is_none() && documents(&self.manifests[0]) == documents(&self.manifests[1])
    }

    fn record_equal(&self, recorder: &Recorder, spared: &str) {
        let head = &self.manifests[1];
        recorder.findings(head.findings.iter().chain(&self.untested).cloned());
        recorder.update(|run| {
            (run.skipped, run.coverage) = (head.skipped.clone(), Some(coverage::of_reading(head)));
            match head.objects.len() {
                0 => run.reason = Some("neither revision holds an object of Gateway API or Envoy Gateway".into()),
                count => {
                    (run.outcome, run.compared) = (Outcome::Pass, Some(0));
                    run.facts.push(format!("both revisions render to the same {count} objects, so {spared}"));
                }
            }
        });
    }

    pub async fn run(&self, context: &Context, plan: &Plan, keep: bool) -> Vec<Run> {
        if self.is_equal() {
            let recorder = context.recorder(plan);
            self.record_equal(&recorder, "no cluster was started");
            return recorder.finish();
        }
        let plan = Plan { rehearsal: self.moves_release(&plan.stack), ..plan.clone() };
        let work = async |sandbox: &Sandbox| self.compare(sandbox, &mut Compared::default()).await;
        with_manifests(context, &plan, &self.manifests[0], keep, work).await
    }

    /// As `run`, on a sandbox that has the earlier revision's stack.
    pub async fn run_after(&self, sandbox: &Sandbox, last: &mut Compared) -> Result<()> {
        if self.is_equal() {
            self.record_equal(&sandbox.recorder, "no request was sent");
            return Ok(());
        }
        self.compare(sandbox, last).await
    }

    pub fn later_stack(&self) -> Option<&Stack> {
        self.later_stack.as_ref().map(|(stack, _)| stack)
    }

    pub fn moves_release(&self, from: &Stack) -> bool {
        self.later_stack().is_some_and(|stack| stack.id() != from.id())
    }

    fn names_addresses(&self) -> bool {
        self.manifests.iter().any(|it| it.names_addresses())
    }

    /// Whether the earlier revision need not be deployed again, since it has answered all these cases.
    fn is_answered_by(&self, before: &Before, cases: &[&Case]) -> bool {
        self.later_stack.is_none()
            && before.names_addresses == self.names_addresses()
            && before.manifests.documents().eq(self.manifests[0].documents())
            && cases.iter().all(|case| before.checked.snapshot.answers.contains_key(&case.id()))
    }

    async fn compare(&self, sandbox: &Sandbox, last: &mut Compared) -> Result<()> {
        let (recorder, names_addresses) = (&sandbox.recorder, self.names_addresses());
        let Some(settings) = sandbox.settings(names_addresses) else { return Ok(()) };
        let ([base, head], edits) = (self.prepare(&settings), Edits::between([&self.manifests[0], &self.manifests[1]]));
        recorder.update(|run| run.skipped.clone_from(&head.manifests.skipped));

        // What the API server will make of the later revision is not known yet, so all of it is taken to be stored.
        let probes = [&base, &head].map(|desired| Probes::derive(desired, |_| true));
        let routers = [&base, &head].map(|desired| Router::new(desired.topology()));
        let cases =
            shared_cases([(&routers[0], &probes[0]), (&routers[1], &probes[1])], &edits.renamed, self.replay.as_ref());
        drop(routers);

        let (mut rehearsed, is_upgrade) = (Vec::new(), self.moves_release(&sandbox.stack()));
        let is_usable = |it: &Before| self.is_answered_by(it, &of_side(&cases, 0)) && last.current.can_become(&head);
        let answered = last.before.take().filter(is_usable).map(|before| before.checked);
        let (is_deployed, mut after) = (answered.is_some(), None);
        let (mut deployed, base, before) = match answered {
            Some(before) => (last.current.deploy(sandbox, head).await?, base, before),
            None => {
                let mut deployed = last.current.deploy(sandbox, base).await?;
                deployed.reads_configuration = true;
                let before =
                    Arc::new(recorder.phase("before", deployed.check_with(sandbox, of_side(&cases, 0))).await?);
                if let Some(stack) = self.later_stack().filter(|_| is_upgrade) {
                    let mut known = [deployed.desired.findings.clone(), before.assessment.findings.clone()].concat();
                    let mut progress = Progress::new(sandbox, &mut deployed, before.clone(), &mut known).await?;
                    progress.go_to(stack, Order::CrdsFirst, false).await?;
                    drop(progress);
                    rehearsed = recorder.update(|run| std::mem::take(&mut run.findings));
                }
                let base = std::mem::replace(&mut deployed.desired, head);
                (deployed, base, before)
            }
        };
        let work = async {
            if !is_deployed {
                deployed.update(sandbox).await?;
                // A running Envoy keeps its last good configuration, which would hide a bad one.
                recorder.phase("restart", restart_proxies(sandbox, &deployed.desired)).await?;
            }
            after = Some(recorder.phase("after", deployed.check_with(sandbox, of_side(&cases, 1))).await?);
            Ok(())
        };
        match self.later_stack().filter(|_| !is_upgrade) {
            Some(stack) => sandbox.with_controller(stack, work).await?,
            None => work.await?,
        }
        let Some(Checked { snapshot, assessment, .. }) = after else { return Ok(()) };

        let earlier = [base.findings.clone(), before.assessment.findings.clone()].concat();
        let mut findings = [deployed.desired.findings.clone(), assessment.findings.clone()].concat();
        let old = diff::take_earlier(&earlier, &mut findings, &edits);
        let revisions = [
            Revision::new(&base, &probes[0], &before.snapshot),
            Revision::new(&deployed.desired, &probes[1], &snapshot),
        ];
        let context = diff::Context {
            stack: self.later_stack.as_ref().map(|(_, moved)| moved),
            replay: self.replay.as_ref(),
            findings: &findings,
            earlier_file: &*self.earlier_file,
        };
        let differences = diff::compare(revisions.each_ref(), &cases, &edits, &old).findings(&context);
        let mut map = Map::new(&deployed.desired, &probes[1], &snapshot);
        map.mark_changes(&Map::new(&base, &probes[0], &before.snapshot), &cases, &differences);
        recorder.update(|run| run.map = map.entries());
        let settings = self.settings_changed().filter(|_| !is_upgrade && differences.is_empty());
        let others = [
            self.unread_before(),
            of_the_upgrade(rehearsed, &findings, &edits),
            self.untested.clone(),
            Vec::from_iter(settings),
        ];
        recorder.findings(differences.into_iter().chain(findings).chain(others.concat()));
        recorder.update(|run| {
            assessment.record(run);
            (run.outcome, run.compared) = (run.outcome.max(Outcome::Pass), Some(cases.len()));
            run.facts.extend(self.replay.as_ref().map(Replay::fact).into_iter().chain(there_before(&old)));
        });
        if self.later_stack.is_none() {
            last.current.keep(deployed, &snapshot);
            last.before = Some(Before { manifests: self.manifests[0].clone(), names_addresses, checked: before });
        }
        Ok(())
    }

    /// What only the earlier revision could not render. Its routes then look new.
    fn unread_before(&self) -> Vec<Finding> {
        let [base, head] = &self.manifests;
        let unread = base.findings.iter().filter(|it| it.code == Code::NotRendered && base.unread != head.unread);
        let shown = |it: &Finding| Finding {
            file: it.file.as_deref().map(&*self.earlier_file),
            message: format!("before the change, {}", it.message),
            ..it.clone()
        };
        unread.filter(|it| head.findings.iter().all(|later| later.message != it.message)).map(shown).collect()
    }

    /// For a change of the controller's settings that nothing else showed.
    fn settings_changed(&self) -> Option<Finding> {
        let (_, StackMove { description, at }) = self.later_stack.as_ref()?;
        let message = format!("{description}. No request showed it, nor did Envoy's configuration");
        Some(at.iter().fold(
            Finding::new(Code::ConfigChanged, message, "nothing, if the change is meant to do that"),
            Finding::at,
        ))
    }
}

fn of_side<'c>(cases: &'c [SharedCase<'_>], side: usize) -> Vec<&'c Case> {
    cases.iter().map(|shared| &shared.cases[side]).collect()
}

/// What the upgrade's phases found and the final comparison cannot, about objects that the change leaves as they are.
fn of_the_upgrade(mut rehearsed: Vec<Finding>, last: &[Finding], edits: &Edits<'_>) -> Vec<Finding> {
    let edited: HashSet<ObjectName> = edits.list.iter().filter_map(|edit| Some((&edit.object(0)?).into())).collect();
    rehearsed.retain(|finding| {
        let is_compared = matches!(finding.code, Code::ResponseChanged | Code::ConfigChanged | Code::UnexpectedAnswer);
        !(is_compared || finding.preexisting || finding.object.as_ref().is_some_and(|object| edited.contains(object)))
            && last.iter().all(|it| (it.code, &it.object) != (finding.code, &finding.object))
    });
    rehearsed
}

fn there_before(faults: &[Finding]) -> Option<String> {
    let errors = faults.iter().filter(|finding| finding.severity == Severity::Error).count();
    let counts = [(errors, "error"), (faults.len() - errors, "warning")].into_iter().filter(|(count, _)| *count > 0);
    let counts = counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    let counts = counts.reduce(|errors, warnings| format!("{errors} and {warnings}"))?;
    Some(format!("there before the change too: {counts} (`gatelab check` lists them)"))
}
