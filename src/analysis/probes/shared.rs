//! The cases that two revisions both get: the probes of each, those of the classes that have changed, and the requests of a log.

use std::collections::HashMap;
use std::fmt::{self, Display};

use indexmap::IndexMap;

use super::{ChangedClasses, Probe, Probes, Replay};
use crate::analysis::case::{Case, CaseId, ClientCertificate};
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::RequestPart;
use crate::analysis::routing::topology::ANY_HOST;
use crate::model::k8s::ObjectKey;
use crate::model::message::Exchange;
use crate::model::pair::{Pair, Side};

pub struct SharedCase<'a> {
    /// As the earlier and the later revision get it. They differ only where the Gateway was renamed.
    pub cases: Pair<Case>,
    /// The probes that ask for it. A request of the log has none.
    pub probes: Vec<&'a Probe>,
    /// The indices of the logged requests that it stands for.
    pub logged: Vec<usize>,
    purpose: Option<&'a str>,
    /// How a request that only the log has is shown. Its own path may hold a token.
    by_rule: Option<String>,
    /// The class of requests that it stands for.
    class: Option<String>,
}

impl SharedCase<'_> {
    /// Whether it comes from the log, and not from the manifests as well.
    pub fn is_only_logged(&self) -> bool {
        self.by_rule.is_some()
    }

    /// All the requests that the same rules take, and what it tries on them.
    pub fn stands_for(&self) -> Option<String> {
        let class = self.class.as_ref().filter(|_| !self.is_only_logged())?;
        let case = &self.cases.after;
        let has_credentials = !case.credentials.is_empty() || case.login.is_some();
        Some(match self.purpose {
            Some(purpose) => format!("{class} ({purpose})"),
            None if has_credentials => format!("{class} (with credentials)"),
            None => class.clone(),
        })
    }
}

/// `renamed` has the later key of each object that has another name now.
pub fn shared_cases<'a>(
    routers: Pair<&Router<'_>>,
    probes: Pair<&'a Probes>,
    classes: &'a ChangedClasses,
    renamed: &HashMap<ObjectKey, ObjectKey>,
    replay: Option<&Replay>,
) -> Vec<SharedCase<'a>> {
    let earlier: HashMap<&ObjectKey, &ObjectKey> = renamed.iter().map(|(old, new)| (new, old)).collect();
    let mut all = IndexMap::<CaseId, SharedCase<'a>>::new();
    let mut add = |case: &Case, purpose: Option<&'a str>, probe: Option<&'a Probe>, logged: Option<usize>| {
        let later = renamed.get(&case.gateway).unwrap_or(&case.gateway);
        let gateways = Pair::new(earlier.get(later).copied().unwrap_or(later), later);
        let cases = gateways.map(|gateway| Case { gateway: gateway.clone(), ..case.clone() });
        let by_rule = logged.map(|_| by_rule(routers, &cases));
        let class = classes.describe(routers, &cases, purpose.is_some());
        let new = SharedCase { cases, purpose, by_rule, class, probes: Vec::new(), logged: Vec::new() };
        let shared = all.entry(new.cases.after.id()).or_insert(new);
        if logged.is_none() {
            shared.by_rule = None;
        }
        shared.probes.extend(probe);
        shared.logged.extend(logged);
    };
    let derived = probes.into_iter().flat_map(|probes| &probes.probes).chain(&classes.probes);
    for probe in derived.filter(|probe| probe.is_comparable()) {
        add(&probe.case, probe.purpose.as_deref(), Some(probe), None);
    }
    for (index, case) in replay.iter().flat_map(|replay| replay.cases(probes)) {
        add(&case, None, None, Some(index));
    }
    all.into_values().collect()
}

/// Such as `GET http://*.shop.test/... (logged: prefix /reset)`, by the rule that takes it now, or else took it before.
fn by_rule(routers: Pair<&Router<'_>>, cases: &Pair<Case>) -> String {
    let decisions = || {
        let later_first = [Side::After, Side::Before].into_iter();
        later_first.filter_map(|side| Some((routers[side], cases[side].decision(routers[side])?)))
    };
    let mut request = cases.after.request.clone();
    let host = decisions().find_map(|(router, it)| router.virtual_host(&it.listener.socket, &request.host));
    request.host = host.map_or(ANY_HOST.into(), |(_, pattern)| pattern);
    if let Exchange::Http { path, .. } = &mut request.exchange {
        *path = "/...".into();
    }
    let rule = decisions().find_map(|(_, it)| it.matched).map_or("no rule takes it".into(), ToString::to_string);
    // The values of a logged query are among the credentials, and the rule names those.
    let has_credentials = cases.after.credentials.iter().any(|(part, _)| !matches!(part, RequestPart::Query(_)))
        || cases.after.login.is_some()
        || cases.after.certificate != ClientCertificate::None;
    format!("{request} (logged: {rule}{})", if has_credentials { "; with credentials" } else { "" })
}

/// The request, and what it tries.
impl Display for SharedCase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.by_rule, self.purpose) {
            (Some(by_rule), _) => f.write_str(by_rule),
            (None, Some(purpose)) => write!(f, "{} ({purpose})", self.cases.after.request),
            (None, None) => self.cases.after.fmt(f),
        }
    }
}
