//! Compares a snapshot with what the manifests ask for.

use std::collections::HashSet;

use super::exercise::Exercise;
use super::verdict::{Verdict, judge};
use super::{Answer, Judged, MaskedAnswer, Snapshot, Status, conditions, coverage, findings, rejection};
use crate::analysis::envoy_gateway::references;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes};
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::condition::{Condition, Scope};
use crate::model::k8s::reference::{self, Role, is_policy, is_route};
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::message::Exchange;
use crate::model::outcome::{Coverage, Outcome, ProbeResult, Probed, Run};
use crate::model::stack::Stack;

pub struct Assessment {
    /// The findings that `Desired` already has are not repeated here.
    pub findings: Vec<Finding>,
    pub rows: Vec<ProbeResult>,
    pub probed: Probed,
    pub coverage: Option<Coverage>,
    validated: usize,
    /// Whether anything was checked. A run that checked nothing does not pass.
    checked: bool,
}

impl Assessment {
    /// Copies everything except the findings into a run.
    pub fn record(&self, run: &mut Run) {
        run.probes = self.rows.clone();
        run.coverage = self.coverage.clone();
        run.probed = Some(self.probed);
        run.validated = Some(self.validated);
        if self.checked {
            run.outcome = run.outcome.max(Outcome::Pass);
        }
    }
}

/// The findings so far, and the objects that have an error. Such an error explains any wrong answer that depends on
/// the object.
struct Faults<'a> {
    desired: &'a Desired,
    findings: Vec<Finding>,
    faulty: HashSet<&'a ObjectKey>,
}

impl<'a> Faults<'a> {
    /// Adds a finding that names a field of an object, with the file and line of that field.
    fn add(&mut self, key: &'a ObjectKey, finding: Finding) {
        let field = finding.field.clone().unwrap_or_default();
        let finding = self.desired.located(finding, key, &field);
        if finding.is_error() {
            self.faulty.insert(key);
        }
        self.findings.push(finding);
    }

    /// Adds what the controller says of each object, unless reading the manifests has already found it.
    fn add_objects(&mut self, snapshot: &'a Snapshot, stack: &Stack) {
        let desired = self.desired;
        let is_fault_of_an_object = |finding: &&Finding| {
            finding.severity > Severity::Note && finding.code != Code::StandIn && finding.object.is_some()
        };
        let known: Vec<&Finding> = desired.findings.iter().filter(is_fault_of_an_object).collect();
        for (key, object) in &desired.objects {
            let name = Some(ObjectName::from(key));
            let known_here: Vec<&Finding> = known.iter().copied().filter(|finding| finding.object == name).collect();
            if known_here.iter().any(|finding| finding.is_error()) {
                self.faulty.insert(key);
            }
            let Some(stored) = snapshot.objects.get(key) else { continue };
            let found = match snapshot.ignored_kinds.get(&key.kind) {
                Some(finding) => vec![finding.clone().field("kind")],
                None => conditions::findings(&object.value, stored, stack),
            };
            for finding in found {
                if !known_here.iter().any(|known| repeats(&finding, known)) {
                    self.add(key, finding);
                }
            }
        }
    }

    /// Adds the configuration that Envoy rejected or never received.
    fn add_proxies(&mut self, snapshot: &'a Snapshot) {
        for (gateway, proxy) in &snapshot.proxies {
            for finding in &proxy.findings {
                let finding = rejection::trace(finding.clone(), gateway, self.desired);
                self.faulty.insert(gateway);
                // Merged Gateways share one proxy, so they all report the same rejection.
                if !self.findings.contains(&finding) {
                    self.findings.push(finding);
                }
            }
        }
        if !snapshot.stalled.is_empty() {
            self.findings.extend(snapshot.stalled.iter().cloned());
            self.faulty.extend(snapshot.proxies.keys());
        }
    }

    /// A route that is refused only because its listener is has no fault of its own.
    fn excuse_routes_of_broken_listeners(&mut self, snapshot: &Snapshot) {
        let is_of_a_listener = |it: &Condition| it.current && it.is_bad() && matches!(it.scope, Scope::Listener(_));
        let owners = snapshot.objects.iter().filter(|(_, stored)| stored.conditions.iter().any(is_of_a_listener));
        let owners: Vec<&ObjectKey> = owners.map(|(key, _)| key).collect();
        if owners.is_empty() {
            return;
        }
        let topology = self.desired.topology();
        let is_refusal = |finding: &Finding| {
            finding.code == Code::NotAccepted
                && ["(NoReadyListeners)", "(NoMatchingListenerHostname)"].iter().any(|it| finding.message.contains(it))
        };
        for finding in self.findings.iter_mut().filter(|finding| is_refusal(finding)) {
            let Some(route) = topology.routes.iter().find(|route| finding.is_about(&reference::key_of(route))) else {
                continue;
            };
            let attachments = topology.attachments(route);
            let mut parents = reference::with_role(route, Role::Parent);
            if !parents.all(|parent| attachments.iter().any(|attachment| attachment.parent == parent.field)) {
                continue;
            }
            let sockets: Vec<_> = attachments.iter().map(|it| &topology.listeners[it.listener].socket).collect();
            let mut neighbours = topology.listeners.iter().filter(|listener| sockets.contains(&&listener.socket));
            if let Some(broken) = neighbours.find(|listener| owners.contains(&&reference::key_of(listener.owner))) {
                finding.severity = Severity::Note;
                finding.remedy =
                    format!("fix the listener of {}, which has an error of its own", reference::key_of(broken.owner));
            }
        }
    }

    /// A grant is kept with what it grants, so it may be in the source that was not read.
    fn excuse_unread_grants(&mut self) {
        let manifests = &self.desired.manifests;
        for finding in self.findings.iter_mut().filter(|it| it.is_error() && it.message.contains("(RefNotPermitted)")) {
            let holders = manifests.objects.iter().filter(|it| finding.is_about(&it.id));
            let named =
                holders.flat_map(|it| references(&it.value)).find(|it| Some(&it.field) == finding.field.as_ref());
            let Some(to) = named.map(|it| it.to) else { continue };
            if manifests.unread.namespaces.contains(&to.namespace) && manifests.get(&to).is_none() {
                finding.severity = Severity::Warning;
                finding.remedy =
                    format!("make sure that the source for {} which was not read has the grant", to.namespace);
            }
        }
    }

    /// An object that was not accepted explains why a Gateway has no proxy.
    fn add_gateways_without_proxy(&mut self, snapshot: &'a Snapshot) {
        if !self.findings.iter().any(|finding| finding.code == Code::NotAccepted) {
            return;
        }
        for (gateway, proxy) in &snapshot.proxies {
            if !proxy.running {
                self.faulty.insert(gateway);
            }
        }
    }
}

/// Whether a finding adds nothing to a known one about the same object.
fn repeats(finding: &Finding, known: &Finding) -> bool {
    known.code == finding.code || (known.is_error() && known.field == finding.field)
}

pub fn assess(desired: &Desired, probes: &Probes, snapshot: &Snapshot, stack: &Stack) -> Assessment {
    let mut faults = Faults { desired, findings: Vec::new(), faulty: HashSet::new() };
    for (key, finding) in &snapshot.admission {
        faults.add(key, finding.clone());
    }
    if !snapshot.controller {
        return without_controller(&desired.manifests, probes, faults.findings);
    }
    faults.add_proxies(snapshot);
    faults.add_objects(snapshot, stack);
    faults.excuse_routes_of_broken_listeners(snapshot);
    faults.excuse_unread_grants();
    faults.add_gateways_without_proxy(snapshot);

    let judged = judge_answers(probes, snapshot);
    let mut findings = faults.findings;
    findings.extend(probes.findings.iter().cloned());
    findings.extend(findings::of_answers(desired, &judged, &faults.faulty));
    let exercise = Exercise::new(desired, probes, &judged);
    let coverage = coverage::measure(&desired.manifests, probes, &judged, &exercise);
    // Some releases write no status on a policy that they enforce.
    let is_unattached =
        |finding: &Finding, key: &ObjectKey| finding.code == Code::PolicyUnattached && finding.is_about(key);
    for (key, _) in snapshot.objects.iter().filter(|(key, stored)| is_policy(&key.kind) && stored.conditions.is_empty())
    {
        if exercise.is_in_force(key) {
            findings.retain(|finding| !is_unattached(finding, key));
        }
    }
    let has_own_fault = |key: &ObjectKey| {
        faults.faulty.contains(key)
            || findings.iter().chain(&desired.findings).any(|finding| is_unattached(finding, key))
    };
    let notes = exercise.notes(desired, has_own_fault);
    findings.extend(notes);
    Assessment {
        findings,
        rows: judged.iter().map(|(probe, answer, _)| row(probe, answer)).collect(),
        probed: Probed { matches: count_probed_matches(&judged), of: probes.matches },
        coverage: Some(coverage),
        validated: desired.manifests.objects.len(),
        checked: snapshot.objects.iter().any(|(key, stored)| is_route(&key.kind) && !stored.conditions.is_empty()),
    }
}

/// The assessment of manifests that only the API server has validated.
fn without_controller(manifests: &Manifests, probes: &Probes, findings: Vec<Finding>) -> Assessment {
    let has_route = manifests.objects.iter().any(|manifest| is_route(&manifest.id.kind));
    let was_read_cleanly = !manifests.objects.is_empty() && manifests.findings.is_empty();
    Assessment {
        findings,
        rows: Vec::new(),
        probed: Probed { matches: 0, of: probes.matches },
        coverage: None,
        validated: manifests.objects.len(),
        checked: has_route || was_read_cleanly,
    }
}

fn judge_answers<'a>(probes: &'a Probes, snapshot: &'a Snapshot) -> Vec<Judged<'a>> {
    let mut judged = Vec::new();
    for probe in &probes.probes {
        if let Some(answer) = snapshot.answers.get(&probe.id) {
            judged.push((probe, answer, judge(probe, answer)));
        }
    }
    judged
}

/// Counts the matches whose own request reached a proxy and was not taken by another rule.
fn count_probed_matches(judged: &[Judged<'_>]) -> usize {
    let mut matches = HashSet::new();
    for (probe, answer, verdict) in judged {
        let reached_a_proxy = answer.replies.iter().any(|reply| reply.status != Status::NoProxy);
        if probe.purpose.is_none() && *verdict != Verdict::Elsewhere && reached_a_proxy {
            matches.insert((&probe.rule.route, &probe.rule.field));
        }
    }
    matches.len()
}

/// A probe's row in the report. It shows the path and host that a backend received only if they were rewritten.
fn row(probe: &Probe, answer: &Answer) -> ProbeResult {
    let masked = MaskedAnswer::new(probe, answer);
    let sent = probe.case.full_request();
    let sent_path = match &sent.exchange {
        Exchange::Http { path, .. } | Exchange::WebSocket { path } => path.clone(),
        Exchange::Grpc { method } => format!("/{method}"),
        _ => String::new(),
    };
    let received_path = masked.list(|reply| {
        let path = reply.path.as_ref()?;
        if *path == sent_path || reply.backend.is_none() {
            return None;
        }
        match path.split_once('?') {
            // The query may hold the credentials.
            Some((without_query, _)) if !probe.case.credentials.is_empty() => Some(without_query.into()),
            _ => Some(path.clone()),
        }
    });
    let received_host =
        masked.list(|reply| reply.host.clone().filter(|host| *host != sent.authority() && *host != sent.host));
    ProbeResult {
        object: probe.rule.route.to_string(),
        field: probe.rule.field.clone(),
        gateway: probe.case.gateway.to_string(),
        request: probe.case.to_string(),
        answer: masked.to_string(),
        backend: masked.backend(),
        received_path,
        received_host,
        purpose: probe.purpose.clone(),
        ..ProbeResult::default()
    }
}
