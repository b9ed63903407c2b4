//! How much of the manifests a verdict covers.

use std::collections::{HashMap, HashSet};

use super::{Answer, Verdict};
use crate::k8s::ObjectKey;
use crate::k8s::reference::{self, Role, is_policy, is_route};
use crate::outcome::{Coverage, Share};
use crate::prepare::Desired;
use crate::probes::{Probe, Probes};

pub fn measure(desired: &Desired, probes: &Probes, judged: &[(&Probe, &Answer, Verdict)]) -> Coverage {
    let (manifests, unread) = (&desired.manifests, &desired.manifests.unread);
    let routes: Vec<_> = manifests.objects.iter().filter(|manifest| is_route(&manifest.id.kind)).collect();
    let backends = routes.iter().flat_map(|route| reference::with_role(&route.value, Role::Backend));
    let backends: HashSet<ObjectKey> = backends
        .filter(|backend| backend.value["weight"] != 0 && !backend.field.contains("filters"))
        .map(|backend| backend.to)
        .collect();

    let mut matches: HashMap<(&ObjectKey, &str), bool> = HashMap::new();
    let (mut reached, mut exercised) = (HashSet::new(), HashSet::new());
    for (probe, answer, verdict) in judged {
        if !probe.followed {
            let is_own = matches!(verdict, Verdict::AsAsked | Verdict::Unreached(_) | Verdict::Anonymous);
            *matches.entry((&probe.rule.route, &probe.rule.field)).or_insert(true) &= is_own;
        }
        let answered = |service: &ObjectKey| answer.replies.iter().any(|reply| reply.backend.as_ref() == Some(service));
        reached.extend(
            probe.expected.targets().iter().filter(|target| answered(&target.service)).map(|target| &target.key),
        );
        if let (Verdict::Intercepted(policy), true) = (verdict, probe.followed) {
            exercised.insert(policy);
        }
    }
    let policies = manifests.objects.iter().filter(|manifest| is_policy(&manifest.id.kind)).count();
    Coverage {
        routes: Share { covered: routes.len(), of: routes.len() + unread.routes },
        unread_sources: unread.sources,
        unread_policies: unread.policies.clone(),
        matches: Share { covered: matches.values().filter(|is_own| **is_own).count(), of: probes.matches },
        backends: Share { covered: reached.len(), of: backends.len() },
        policies: Share { covered: exercised.len(), of: policies + unread.policies.len() },
    }
}
