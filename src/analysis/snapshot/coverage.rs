//! How much of the manifests a verdict covers.

use std::collections::{HashMap, HashSet};

use super::exercise::Exercise;
use super::{Judged, Verdict};
use crate::analysis::probes::Probes;
use crate::model::k8s::reference::{self, Reference, Role, is_policy, is_route};
use crate::model::k8s::view::BackendRef;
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

pub(super) fn measure(manifests: &Manifests, probes: &Probes, judged: &[Judged<'_>], exercise: &Exercise) -> Coverage {
    let policies: Vec<&ObjectKey> = manifests.index.keys().filter(|key| is_policy(&key.kind)).collect();
    let covered = policies.iter().filter(|policy| exercise.is_complete(policy)).count();
    Coverage {
        matches: Share { covered: count_covered_matches(judged), of: probes.matches },
        backends: Share { covered: count_reached_backends(judged), of: count_backends(manifests) },
        policies: Share { covered, of: policies.len() + manifests.unread.policies.len() },
        ..of_reading(manifests)
    }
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
