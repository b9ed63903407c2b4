//! Holds a snapshot against what the manifests ask for.

use std::collections::HashSet;

use super::verdict::{Verdict, judge};
use super::{Answer, MaskedAnswer, Snapshot, Status, conditions, coverage, findings, rejection};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes};
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::is_route;
use crate::model::message::Exchange;
use crate::model::outcome::{Coverage, Outcome, ProbeResult, Probed, Run};
use crate::model::stack::Stack;

pub struct Assessment {
    /// Without those that `Desired` has.
    pub findings: Vec<Finding>,
    pub rows: Vec<ProbeResult>,
    pub probed: Probed,
    pub coverage: Option<Coverage>,
    validated: usize,
    /// Whether there was anything to pass.
    checked: bool,
}

impl Assessment {
    /// Puts all but the findings into a run.
    pub fn record(&self, run: &mut Run) {
        (run.probes, run.coverage) = (self.rows.clone(), self.coverage.clone());
        (run.probed, run.validated) = (Some(self.probed), Some(self.validated));
        if self.checked {
            run.outcome = run.outcome.max(Outcome::Pass);
        }
    }
}

/// The findings so far, and the objects that have an error, which explains any wrong answer that depends on them.
struct Faults<'a> {
    desired: &'a Desired,
    findings: Vec<Finding>,
    faulty: HashSet<&'a ObjectKey>,
}

impl<'a> Faults<'a> {
    fn add(&mut self, key: &'a ObjectKey, finding: Finding) {
        self.faulty.extend(finding.is_error().then_some(key));
        self.findings.push(finding);
    }

    fn add_objects(&mut self, snapshot: &'a Snapshot, stack: &Stack) {
        let desired = self.desired;
        let earlier = desired
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Note && finding.code != Code::StandIn);
        let earlier: Vec<&Finding> = earlier.filter(|finding| finding.object.is_some()).collect();
        for (key, object) in &desired.objects {
            let name = Some(ObjectName::from(key));
            let own: Vec<&&Finding> = earlier.iter().filter(|finding| finding.object == name).collect();
            self.faulty.extend(own.iter().any(|finding| finding.is_error()).then_some(key));
            let Some(stored) = snapshot.objects.get(key) else { continue };
            let found = match snapshot.ignored_kinds.get(&key.kind) {
                Some(finding) => vec![finding.clone().field("kind")],
                None => conditions::findings(&object.value, stored, stack),
            };
            for finding in found {
                let is_said = own
                    .iter()
                    .any(|said| said.code == finding.code || (said.is_error() && said.field == finding.field));
                if !is_said {
                    self.add(key, located(desired, key, finding));
                }
            }
        }
    }

    fn add_proxies(&mut self, snapshot: &'a Snapshot) {
        for (gateway, proxy) in &snapshot.proxies {
            for finding in &proxy.findings {
                let finding = rejection::trace(finding.clone(), gateway, self.desired);
                self.faulty.insert(gateway);
                // Merged Gateways share one proxy, and so one refusal.
                if !self.findings.contains(&finding) {
                    self.findings.push(finding);
                }
            }
        }
        self.findings.extend(snapshot.stalled.iter().cloned());
        self.faulty.extend(snapshot.proxies.keys().filter(|_| !snapshot.stalled.is_empty()));
    }
}

fn located(desired: &Desired, key: &ObjectKey, finding: Finding) -> Finding {
    let field = finding.field.clone().unwrap_or_default();
    desired.located(finding, key, &field)
}

pub fn assess(desired: &Desired, probes: &Probes, snapshot: &Snapshot, stack: &Stack) -> Assessment {
    let mut faults = Faults { desired, findings: Vec::new(), faulty: HashSet::new() };
    snapshot.admission.iter().for_each(|(key, finding)| faults.add(key, located(desired, key, finding.clone())));
    let manifests = &desired.manifests;
    let mut assessment = Assessment {
        findings: Vec::new(),
        rows: Vec::new(),
        probed: Probed { matches: 0, of: probes.matches },
        coverage: None,
        validated: manifests.objects.len(),
        checked: manifests.objects.iter().any(|manifest| is_route(&manifest.id.kind))
            || (!manifests.objects.is_empty() && manifests.findings.is_empty()),
    };
    if !snapshot.controller {
        return Assessment { findings: faults.findings, ..assessment };
    }
    faults.add_proxies(snapshot);
    faults.add_objects(snapshot, stack);
    if faults.findings.iter().any(|finding| finding.code == Code::NotAccepted) {
        faults.faulty.extend(snapshot.proxies.iter().filter(|(_, proxy)| !proxy.running).map(|(gateway, _)| gateway));
    }
    faults.findings.extend(probes.findings.iter().cloned());

    let answered = probes.probes.iter().filter_map(|probe| Some((probe, snapshot.answers.get(&probe.id)?)));
    let judged: Vec<(&Probe, &Answer, Verdict)> =
        answered.map(|(probe, answer)| (probe, answer, judge(probe, answer))).collect();
    let own = judged.iter().filter(|(probe, answer, verdict)| {
        probe.purpose.is_none()
            && *verdict != Verdict::Elsewhere
            && answer.replies.iter().any(|reply| reply.status != Status::NoProxy)
    });
    assessment.probed.matches =
        own.map(|(probe, ..)| (&probe.rule.route, &probe.rule.field)).collect::<HashSet<_>>().len();
    assessment.rows = judged.iter().map(|(probe, answer, _)| row(probe, answer)).collect();
    faults.findings.extend(findings::of_answers(desired, &judged, &faults.faulty));
    let (coverage, unexercised) = coverage::measure(desired, probes, &judged);
    faults.findings.extend(unexercised);
    Assessment {
        findings: faults.findings,
        coverage: Some(coverage),
        checked: snapshot.objects.iter().any(|(key, stored)| is_route(&key.kind) && !stored.conditions.is_empty()),
        ..assessment
    }
}

fn row(probe: &Probe, answer: &Answer) -> ProbeResult {
    let (masked, sent) = (MaskedAnswer::new(probe, answer), probe.case.full_request());
    let path = match &sent.exchange {
        Exchange::Http { path, .. } | Exchange::WebSocket { path } => path.clone(),
        Exchange::Grpc { method } => format!("/{method}"),
        _ => String::new(),
    };
    let without_credentials = |path: String| match path.split_once('?').filter(|_| !probe.case.credentials.is_empty()) {
        Some((path, _)) => path.into(),
        None => path,
    };
    ProbeResult {
        object: probe.rule.route.to_string(),
        field: probe.rule.field.clone(),
        gateway: probe.case.gateway.to_string(),
        request: probe.case.to_string(),
        answer: masked.to_string(),
        backend: masked.backend(),
        received_path: masked.list(|reply| {
            reply.path.clone().filter(|received| *received != path && reply.backend.is_some()).map(without_credentials)
        }),
        received_host: masked
            .list(|reply| reply.host.clone().filter(|host| *host != sent.authority() && *host != sent.host)),
        purpose: probe.purpose.clone(),
        ..ProbeResult::default()
    }
}
