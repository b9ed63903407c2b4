//! Holds a snapshot against what the manifests ask for.

use std::collections::HashSet;

use super::verdict::{Verdict, judge};
use super::{Answer, MaskedAnswer, Snapshot, Status, conditions, coverage, rejection};
use crate::case::Expected;
use crate::finding::{Code, Finding, Severity};
use crate::k8s::ObjectKey;
use crate::k8s::reference::is_route;
use crate::message::Exchange;
use crate::outcome::{Coverage, Outcome, ProbeResult, Probed, Run};
use crate::prepare::Desired;
use crate::probes::{Probe, Probes};
use crate::stack::Stack;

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
            let name = Some(key.to_string());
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
    desired.blame(finding, key, &field)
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
    faults.findings.extend(probes.unprobed.iter().cloned());

    let answered = probes.probes.iter().filter_map(|probe| Some((probe, snapshot.answers.get(&probe.id)?)));
    let judged: Vec<(&Probe, &Answer, Verdict)> =
        answered.map(|(probe, answer)| (probe, answer, judge(probe, answer))).collect();
    let (mut probed, mut said) = (HashSet::new(), HashSet::new());
    for (probe, answer, verdict) in &judged {
        let (route, field) = (&probe.rule.route, &probe.rule.field);
        if *verdict != Verdict::Elsewhere && answer.replies.iter().any(|reply| reply.status != Status::NoProxy) {
            probed.insert((route, field));
        }
        let explained = probe.rule.depends_on.iter().any(|key| faults.faulty.contains(key));
        let finding =
            finding(probe, answer, verdict, explained).filter(|it| said.insert((route, field, it.code, it.severity)));
        faults.findings.extend(finding.map(|finding| desired.blame(finding, route, field)));
        assessment.rows.push(row(probe, answer));
    }
    assessment.probed.matches = probed.len();
    Assessment {
        findings: faults.findings,
        coverage: Some(coverage::measure(desired, probes, &judged)),
        checked: snapshot.objects.iter().any(|(key, stored)| is_route(&key.kind) && !stored.conditions.is_empty()),
        ..assessment
    }
}

fn row(probe: &Probe, answer: &Answer) -> ProbeResult {
    let (masked, sent) = (MaskedAnswer::new(probe, answer), probe.case.full_request());
    let path = match &sent.exchange {
        Exchange::Http { path, .. } => path.clone(),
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
        received_path: masked
            .list(|reply| reply.path.clone().filter(|received| *received != path).map(without_credentials)),
        received_host: masked
            .list(|reply| reply.host.clone().filter(|host| *host != sent.authority() && *host != sent.host)),
        ..ProbeResult::default()
    }
}

/// `explained` says that another error accounts for a wrong answer.
fn finding(probe: &Probe, answer: &Answer, verdict: &Verdict, explained: bool) -> Option<Finding> {
    let (case, got) = (&probe.case, MaskedAnswer::new(probe, answer));
    let backends = Vec::from_iter(probe.target_names()).join(", ");
    let due = if backends.is_empty() { "the rule's own answer".into() } else { format!("the backend {backends}") };
    let unprobed = |message: String, remedy: &str| Some(Finding::new(Code::NotProbed, message, remedy));
    match verdict {
        _ if answer.loops => {
            let hops = Vec::from_iter(
                answer.location().into_iter().chain(answer.redirects.iter().map(String::as_str)).take(3),
            );
            let message = format!("{} is redirected without end: to {}", case.request, hops.join(", then "));
            let remedy =
                "attach the rule only to the listener or path that it redirects from, or change where it leads";
            Some(Finding::new(Code::RedirectLoop, message, remedy))
        }
        Verdict::AsAsked | Verdict::Intercepted(_)
            if matches!(probe.expected, Expected::Nothing) && !answer.is_served() && !probe.rule.is_recomputed =>
        {
            let message = format!(
                "the rule has no backend with a weight, no redirect and no direct response, so {} can only fail",
                case.request
            );
            (!explained).then(|| {
                Finding::new(Code::NoBackend, message, "add backendRefs, or a directResponse if an error is meant")
            })
        }
        Verdict::AsAsked => None,
        Verdict::Intercepted(_) if probe.followed => None,
        Verdict::Intercepted(policy) => unprobed(
            format!("{policy} answered {} with {}, so {due} was not probed", case.request, got.status()),
            "check the manifests once more without that policy",
        ),
        Verdict::Anonymous => unprobed(
            format!(
                "{} was answered {got}, but an echo server does not name itself to that request, so {due} is unconfirmed",
                case.request
            ),
            "nothing to change",
        ),
        Verdict::Unreached(names) => unprobed(
            format!("no request for {} reached the backend {}", case.request, names.join(", ")),
            "check its weight and the load balancer's settings",
        ),
        Verdict::Elsewhere => {
            let rule = answer.log.as_ref().and_then(|log| log.rule());
            let rule = rule.map_or("another rule".into(), |(_, namespace, name, index)| {
                format!("rules[{index}] of {namespace}/{name}")
            });
            let from = got.backend().map(|backend| format!(" from {backend}")).unwrap_or_default();
            let message = format!("{case} should be this rule's, but {rule} took it and answered {got}{from}");
            let remedy =
                "look for a policy that changes the request before it is routed, or a match that takes precedence";
            let code = if explained || probe.rule.is_recomputed { Code::NotProbed } else { Code::UnexpectedAnswer };
            Some(Finding::new(code, message, remedy))
        }
        Verdict::Unexpected if explained => None,
        Verdict::Unexpected => {
            let details = answer.log.as_ref().map(|log| format!(" (Envoy logged {})", log.details)).unwrap_or_default();
            let message = format!("{case} got \"{got}\" where {due} was due, and no condition says why{details}");
            let remedy = "run again with --keep, and read the proxy's log with `gatelab logs`";
            Some(Finding::new(Code::UnexpectedAnswer, message, remedy))
        }
    }
}
