//! The clues in a difference, from which its cause is found.

use serde_json::Value;

use super::{Edits, Handled, Revision};
use crate::analysis::envoy_gateway::policies::{oidc, rate_limit};
use crate::analysis::envoy_gateway::resource_name::RuleId;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::probes::{SharedCase, Subject};
use crate::analysis::snapshot::Status;
use crate::analysis::snapshot::difference::Difference;
use crate::model::finding::Change;
use crate::model::k8s::{Object, ObjectKey};
use crate::model::pair::Pair;

/// Where a difference showed, and what kind it is.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Symptom {
    pub gateways: Pair<Option<ObjectKey>>,
    /// The container's port.
    pub port: Option<u16>,
    /// The rule that took the request.
    pub rules: Pair<Option<RuleId>>,
    /// Another match takes the request now, or none does.
    pub is_rerouted: bool,
    /// Access control answers in one revision.
    pub is_about_access: bool,
    /// The settings that the request was made to try.
    pub subjects: Vec<Subject>,
    /// The keys that have such an effect.
    pub keys: Vec<&'static str>,
}

impl Symptom {
    pub(super) fn of_answer(
        revisions: Pair<&Revision<'_>>,
        shared: &SharedCase<'_>,
        handled: &Pair<Handled<'_>>,
        difference: &Difference,
        edits: &Edits<'_>,
    ) -> Self {
        let rules = handled.as_ref().map(|handled| handled.rule.clone());
        let is_same = rules.as_ref().map(Option::as_ref).both().is_some_and(|it| is_same_rule(revisions, it, edits));
        let mut logs = handled.iter().filter_map(|handled| handled.response.answer.log.as_ref());
        let has_login = logs.any(|log| log.details.contains(oidc::RESPONSE_DETAIL));
        let trials = shared.probes.iter().filter(|probe| probe.purpose.is_some());
        Self {
            gateways: shared.cases.as_ref().map(|case| Some(case.gateway.clone())),
            port: Some(container_port(shared.cases.after.request.port)),
            is_rerouted: !is_same && !rules.is_empty(),
            is_about_access: has_login || difference.statuses.iter().any(is_denial),
            subjects: trials.flat_map(|probe| probe.subjects.clone()).collect(),
            keys: likely_keys(difference).into(),
            rules,
        }
    }
}

fn is_denial(status: &Status) -> bool {
    match status {
        Status::Http(code) => [401, 403].contains(code),
        Status::Grpc(code) => ["UNAUTHENTICATED", "PERMISSION_DENIED"].contains(&code.as_str()),
        _ => false,
    }
}

/// The keys of a rule or a policy that can make this kind of difference.
fn likely_keys(difference: &Difference) -> &'static [&'static str] {
    let has_status = |code: u16| difference.statuses.contains(&Status::Http(code));
    match difference.change {
        Change::Rerouted => &["backendRefs", "loadBalancer"],
        _ if has_status(429) => rate_limit::TERM.keys,
        _ if has_status(504) => &["timeouts", "timeout"],
        _ if has_status(500) => &["backendRefs", "from", "to"],
        _ if difference.details.iter().any(|detail| detail.part.contains("access-control-")) => &["cors"],
        _ => &["filters", "headers", "lua", "directResponse", "responseOverride"],
    }
}

/// A rule is known again by its matches. If those were edited, it is known by its index.
fn is_same_rule(revisions: Pair<&Revision<'_>>, rules: Pair<&RuleId>, edits: &Edits<'_>) -> bool {
    if *edits.later(&rules.before.route) != rules.after.route {
        return false;
    }
    let lists = Pair::from_fn(|side| {
        let route = revisions[side].desired.objects.get(&rules[side].route);
        route.map_or(&[][..], |route| route.value.items("/spec/rules"))
    });
    let matches = Pair::from_fn(|side| {
        lists[side].get(rules[side].index.unwrap_or_default()).map_or(&Value::Null, |rule| &rule["matches"])
    });
    let has_moved = lists.after.iter().any(|rule| rule["matches"] == *matches.before);
    !matches.differs() || (rules.before.index == rules.after.index && !has_moved)
}
