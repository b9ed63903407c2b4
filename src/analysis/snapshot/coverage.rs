//! How much of the manifests a verdict covers.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Answer, Verdict};
use crate::analysis::case::Expected;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes, Subject};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, Role, is_policy, is_route};
use crate::model::k8s::view::{BackendRef, Policy};
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::outcome::{Coverage, Share};

/// What was read, before any request is sent.
pub fn of_reading(manifests: &Manifests) -> Coverage {
    let (routes, unread) = (manifests.objects.iter().filter(|it| is_route(&it.id.kind)).count(), &manifests.unread);
    Coverage {
        routes: Share { covered: routes, of: routes + unread.routes },
        unread_sources: unread.sources,
        unread_policies: unread.policies.clone(),
        ..Coverage::default()
    }
}

/// Returns the coverage, and a note for each setting that was not exercised.
pub fn measure(desired: &Desired, probes: &Probes, judged: &[(&Probe, &Answer, Verdict)]) -> (Coverage, Vec<Finding>) {
    let (manifests, unread) = (&desired.manifests, &desired.manifests.unread);
    let routes: Vec<_> = manifests.objects.iter().filter(|manifest| is_route(&manifest.id.kind)).collect();
    let backends = routes.iter().flat_map(|route| reference::with_role(&route.value, Role::Backend));
    let backends: HashSet<ObjectKey> = backends
        .filter(|backend| BackendRef::weight_of(backend.value) != 0 && !backend.field.contains("filters"))
        .map(|backend| backend.to)
        .collect();

    let mut matches: HashMap<(&ObjectKey, &str), bool> = HashMap::new();
    let mut reached = HashSet::new();
    for (probe, answer, verdict) in judged {
        if probe.purpose.is_none() {
            let is_own =
                matches!(verdict, Verdict::AsAsked | Verdict::Unreached(_) | Verdict::Anonymous | Verdict::Wrong(..));
            *matches.entry((&probe.rule.route, &probe.rule.field)).or_insert(true) &= is_own;
        }
        let answered = |service: &ObjectKey| answer.replies.iter().any(|reply| reply.backend.as_ref() == Some(service));
        reached.extend(
            probe.expected.targets().iter().filter(|target| answered(&target.service)).map(|target| &target.key),
        );
    }
    let unexercised = unexercised(desired, probes, judged);
    let policies: Vec<&ObjectKey> = manifests.index.keys().filter(|key| is_policy(&key.kind)).collect();
    let partial: HashSet<&ObjectKey> = unexercised.keys().map(|subject| &subject.object).collect();
    let exercised = policies.iter().filter(|policy| !partial.contains(**policy)).count();
    let coverage = Coverage {
        matches: Share { covered: matches.values().filter(|is_own| **is_own).count(), of: probes.matches },
        backends: Share { covered: reached.len(), of: backends.len() },
        policies: Share { covered: exercised, of: policies.len() + unread.policies.len() },
        ..of_reading(manifests)
    };
    let note = |(subject, reason): (Subject, Option<String>)| {
        let finding =
            Finding::new(Code::NotExercised, reason?, "nothing to change; test it by other means if you rely on it");
        Some(desired.located(finding, &subject.object, &subject.field))
    };
    (coverage, unexercised.into_iter().filter_map(note).collect())
}

/// The settings that were not seen to do all that they say, with the reason, unless a finding of its own gives that.
fn unexercised(
    desired: &Desired,
    probes: &Probes,
    judged: &[(&Probe, &Answer, Verdict)],
) -> BTreeMap<Subject, Option<String>> {
    let (mut shown, mut missed) = (HashSet::new(), BTreeMap::new());
    let mut encrypted = HashSet::new();
    for (probe, answer, verdict) in judged {
        let secured = answer.replies.iter().filter(|reply| reply.encrypted).filter_map(|reply| reply.backend.as_ref());
        encrypted.extend(
            secured
                .flat_map(|service| probe.rule.targets.iter().filter(move |it| it.service == *service))
                .map(|it| &it.key),
        );
        let tried = probe.purpose.as_deref().unwrap_or("the match's own request");
        for subject in &probe.subjects {
            match verdict {
                Verdict::AsAsked if matches!(probe.expected, Expected::Checked) && probe.checks.is_empty() => {}
                Verdict::AsAsked | Verdict::Unreached(_) => _ = shown.insert(subject),
                Verdict::Intercepted(_) if probe.purpose.is_none() => {}
                Verdict::Intercepted(policy) => {
                    _ = missed.insert(subject.clone(), Some(format!("{tried} was not tried: {policy} answered first")))
                }
                Verdict::Inconclusive(why) => {
                    _ = missed.insert(subject.clone(), Some(format!("{tried} was not tried: {why}")))
                }
                _ => _ = missed.insert(subject.clone(), None),
            }
        }
    }
    for ((subject, purpose), reason) in &probes.skipped {
        missed.entry(subject.clone()).or_insert_with(|| Some(format!("{purpose}: not tried, as {reason}")));
    }
    for (key, policy) in desired
        .objects
        .keys()
        .filter(|key| is_policy(&key.kind))
        .filter_map(|key| Some((key, desired.manifests.get(key)?)))
    {
        let is_seen = reference::with_role(&policy.value, Role::Target).any(|target| encrypted.contains(&target.to));
        if is_seen && key.kind == "BackendTLSPolicy" {
            continue;
        }
        for name in Policy(&policy.value).keys() {
            let subject = Subject { object: key.clone(), field: Policy::field_of(name) };
            if !shown.contains(&subject) {
                missed
                    .entry(subject)
                    .or_insert_with(|| Some(format!("no request that gatelab sends shows `{name}` at work")));
            }
        }
    }
    missed.retain(|subject, _| desired.manifests.get(&subject.object).is_some());
    missed
}
