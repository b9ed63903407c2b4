//! How much of the manifests a verdict covers.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Answer, Verdict};
use crate::analysis::case::Expected;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes, Subject};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, Reference, Role, is_policy, is_route};
use crate::model::k8s::view::{BackendRef, Policy};
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::outcome::{Coverage, Share};

/// The part of the coverage that is known from reading the manifests, before any request is sent.
pub fn of_reading(manifests: &Manifests) -> Coverage {
    let routes = manifests.objects.iter().filter(|manifest| is_route(&manifest.id.kind)).count();
    let unread = &manifests.unread;
    Coverage {
        routes: Share { covered: routes, of: routes + unread.routes },
        unread_sources: unread.sources,
        unread_policies: unread.policies.clone(),
        ..Coverage::default()
    }
}

type Judged<'a> = (&'a Probe, &'a Answer, Verdict);

/// The settings that were not seen to do all that they say, each with the reason. A setting has no reason here if
/// another finding reports it.
type Unexercised = BTreeMap<Subject, Option<String>>;

/// Returns the coverage, and a note for each setting that was not exercised.
pub fn measure(desired: &Desired, probes: &Probes, judged: &[Judged<'_>]) -> (Coverage, Vec<Finding>) {
    let manifests = &desired.manifests;
    let unexercised = unexercised(desired, probes, judged);
    let coverage = Coverage {
        matches: Share { covered: count_covered_matches(judged), of: probes.matches },
        backends: Share { covered: count_reached_backends(judged), of: count_backends(manifests) },
        policies: exercised_policies(manifests, &unexercised),
        ..of_reading(manifests)
    };
    let mut notes = Vec::new();
    for (subject, reason) in unexercised {
        let Some(reason) = reason else { continue };
        let remedy = "nothing to change; test it by other means if you rely on it";
        let note = Finding::new(Code::NotExercised, reason, remedy);
        notes.push(desired.located(note, &subject.object, &subject.field));
    }
    (coverage, notes)
}

/// Counts the matches whose own requests were all answered by their own rule.
fn count_covered_matches(judged: &[Judged<'_>]) -> usize {
    let mut matches: HashMap<(&ObjectKey, &str), bool> = HashMap::new();
    for (probe, _, verdict) in judged {
        if probe.purpose.is_none() {
            let rule_answered =
                matches!(verdict, Verdict::AsAsked | Verdict::Unreached(_) | Verdict::Anonymous | Verdict::Wrong(..));
            *matches.entry((&probe.rule.route, &probe.rule.field)).or_insert(true) &= rule_answered;
        }
    }
    matches.values().filter(|is_covered| **is_covered).count()
}

/// Counts the backends that should answer requests. Mirrors and backends of weight 0 never do.
fn count_backends(manifests: &Manifests) -> usize {
    let mut backends = HashSet::new();
    for route in manifests.objects.iter().filter(|manifest| is_route(&manifest.id.kind)) {
        for backend in reference::with_role(&route.value, Role::Backend) {
            if BackendRef::weight_of(backend.value) != 0 && !is_in_a_filter(&backend) {
                backends.insert(backend.to);
            }
        }
    }
    backends.len()
}

fn is_in_a_filter(reference: &Reference<'_>) -> bool {
    reference.field.split(['.', '[']).any(|segment| segment == "filters")
}

fn count_reached_backends(judged: &[Judged<'_>]) -> usize {
    let mut reached = HashSet::new();
    for (probe, answer, _) in judged {
        for target in probe.expected.targets() {
            if answer.replies.iter().any(|reply| reply.backend.as_ref() == Some(&target.service)) {
                reached.insert(&target.key);
            }
        }
    }
    reached.len()
}

/// A policy counts as exercised only if all of its settings were.
fn exercised_policies(manifests: &Manifests, unexercised: &Unexercised) -> Share {
    let policies: Vec<&ObjectKey> = manifests.index.keys().filter(|key| is_policy(&key.kind)).collect();
    let incomplete: HashSet<&ObjectKey> = unexercised.keys().map(|subject| &subject.object).collect();
    let covered = policies.iter().filter(|policy| !incomplete.contains(**policy)).count();
    Share { covered, of: policies.len() + manifests.unread.policies.len() }
}

fn unexercised(desired: &Desired, probes: &Probes, judged: &[Judged<'_>]) -> Unexercised {
    let mut exercised = HashSet::new();
    let mut missed = Unexercised::new();
    for (probe, _, verdict) in judged {
        for subject in &probe.subjects {
            match evidence(probe, verdict) {
                Evidence::Nothing => {}
                Evidence::Exercised => {
                    exercised.insert(subject);
                }
                Evidence::Missed(reason) => {
                    missed.insert(subject.clone(), reason);
                }
            }
        }
    }
    for ((subject, purpose), reason) in &probes.skipped {
        missed.entry(subject.clone()).or_insert_with(|| Some(format!("{purpose}: not tried, as {reason}")));
    }
    add_unprobed_settings(desired, &exercised, &reached_over_tls(judged), &mut missed);
    // The user did not write the stand-ins, so their settings do not count.
    missed.retain(|subject, _| desired.manifests.get(&subject.object).is_some());
    missed
}

/// What one probe shows about the settings that it tests.
enum Evidence {
    Nothing,
    Exercised,
    /// With the reason, unless another finding gives it.
    Missed(Option<String>),
}

fn evidence(probe: &Probe, verdict: &Verdict) -> Evidence {
    let purpose = probe.purpose.as_deref().unwrap_or("the match's own request");
    match verdict {
        Verdict::AsAsked if matches!(probe.expected, Expected::Checked) && probe.checks.is_empty() => Evidence::Nothing,
        Verdict::AsAsked | Verdict::Unreached(_) => Evidence::Exercised,
        Verdict::Intercepted(_) if probe.purpose.is_none() => Evidence::Nothing,
        Verdict::Intercepted(policy) => {
            Evidence::Missed(Some(format!("{purpose} was not tried: {policy} answered first")))
        }
        Verdict::Inconclusive(why) => Evidence::Missed(Some(format!("{purpose} was not tried: {why}"))),
        _ => Evidence::Missed(None),
    }
}

/// The backends that received a request over TLS.
fn reached_over_tls<'a>(judged: &[Judged<'a>]) -> HashSet<&'a ObjectKey> {
    let mut backends = HashSet::new();
    for (probe, answer, _) in judged {
        for reply in answer.replies.iter().filter(|reply| reply.encrypted) {
            for target in &probe.rule.targets {
                if reply.backend.as_ref() == Some(&target.service) {
                    backends.insert(&target.key);
                }
            }
        }
    }
    backends
}

/// Adds the settings of policies that no probe exercised.
fn add_unprobed_settings(
    desired: &Desired,
    exercised: &HashSet<&Subject>,
    reached_over_tls: &HashSet<&ObjectKey>,
    missed: &mut Unexercised,
) {
    for key in desired.objects.keys().filter(|key| is_policy(&key.kind)) {
        let Some(policy) = desired.manifests.get(key) else { continue };
        // A BackendTLSPolicy has no probe of its own. Any request that reaches its target over TLS exercises it.
        if key.kind == "BackendTLSPolicy"
            && reference::with_role(&policy.value, Role::Target).any(|target| reached_over_tls.contains(&target.to))
        {
            continue;
        }
        for name in Policy(&policy.value).keys() {
            let subject = Subject { object: key.clone(), field: Policy::field_of(name) };
            if !exercised.contains(&subject) {
                let reason = format!("no request that gatelab sends shows `{name}` at work");
                missed.entry(subject).or_insert(Some(reason));
            }
        }
    }
}
