//! What a rule asks for, and which policies may rightly answer in its place.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::backend::Protocol;
use crate::k8s::reference::{self, Role};
use crate::k8s::{Object, ObjectRef, field};
use crate::prepare::Setup;
use crate::routing::matches::{Match, Path, RequestPart, Sample};

#[derive(Clone)]
pub enum Due {
    Backends {
        targets: Vec<Target>,
        /// Hashing sends equal requests to one of them, so the others cannot be reached by trying again.
        pinned: bool,
        /// An echo server does not say who it is in answer to this request.
        anonymous: bool,
    },
    Redirect,
    Status(u16),
    /// The rule has nowhere to send a request, so an error is the right answer.
    Nothing,
}

#[derive(Clone)]
pub struct Target {
    pub key: ObjectRef,
    /// The name of the stand-in's Service, which its replies give.
    pub service: String,
    pub protocol: Option<Protocol>,
    pub weight: u64,
}

impl Due {
    pub(super) fn new(
        matched: &Match<'_>,
        sample: &Sample,
        filters: &[&Value],
        policies: &[&Value],
        setup: &Setup<'_>,
    ) -> Self {
        let Match { route, rule, .. } = *matched;
        if let Some(direct) = filters.iter().find_map(|filter| filter["spec"].get("directResponse")) {
            return Self::Status(field::port(&direct["statusCode"]).unwrap_or(200));
        }
        if field::has(rule, "filters[].requestRedirect") {
            return Self::Redirect;
        }
        let references: Vec<&Value> = match route.kind() {
            "HTTPRoute" | "GRPCRoute" => field::values(rule, "backendRefs[]").collect(),
            _ => field::values(route, "spec.rules[].backendRefs[]").collect(),
        };
        let target = |reference: &&Value| {
            let key = reference::resolve(route, reference, Role::Backend);
            let service = setup.services.get(&key);
            let standby = setup.manifests.get(&key).is_some_and(|backend| backend.value["spec"]["fallback"] == true);
            let weight = reference["weight"].as_u64().unwrap_or(1);
            (weight > 0 && !(standby && references.len() > 1)).then(|| Target {
                service: service.map_or(&key.name, |service| &service.name).clone(),
                protocol: service.and_then(|service| service.protocol(reference)),
                key,
                weight,
            })
        };
        let targets: Vec<Target> = references.iter().filter_map(target).collect();
        if targets.is_empty() {
            return Self::Nothing;
        }
        let pinned = policies.iter().any(|policy| policy["spec"]["loadBalancer"]["type"] == "ConsistentHash");
        let anonymous = sample.get(&RequestPart::Method) == Some("HEAD") || hides_backend(matched, &sample.path);
        Self::Backends { targets, pinned, anonymous }
    }

    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Backends { targets, .. } => targets,
            _ => &[],
        }
    }
}

/// Whether the request arrives at one of the paths that upstream's echo server keeps for its own ends.
pub(super) fn hides_backend(matched: &Match<'_>, path: &str) -> bool {
    let rewrite = field::values(matched.rule, "filters[].urlRewrite.path").next().unwrap_or(&Value::Null);
    let arrives = match (rewrite["replaceFullPath"].as_str(), rewrite["replacePrefixMatch"].as_str(), &matched.path) {
        (Some(full), ..) => full.into(),
        (_, Some(new), Path::Prefix(old)) => {
            format!("{}{}", new.trim_end_matches('/'), path.strip_prefix(old).unwrap_or(path))
        }
        _ => path.to_owned(),
    };
    ["/health", "/ws"].contains(&arrives.as_str())
        || ["/status/", "/retry/"].iter().any(|own| format!("{arrives}/").starts_with(own))
}

/// A policy that may answer a request itself.
#[derive(Clone)]
pub struct Excuse {
    pub policy: ObjectRef,
    pub statuses: Vec<u16>,
}

impl Excuse {
    pub(super) fn of(policy: &Value, setup: &Setup<'_>) -> Option<Self> {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b[2-5]\d\d\b").expect("it is valid"));
        let mut statuses: Vec<u16> = Vec::new();
        for (pattern, answers) in [
            ("spec.oidc", &[302, 401][..]),
            ("spec.jwt", &[401]),
            ("spec.basicAuth", &[401]),
            ("spec.apiKeyAuth", &[401]),
            ("spec.authorization", &[403]),
            ("spec.csrf", &[403]),
            ("spec.healthCheck.path", &[200]),
            ("spec.rateLimit.local", &[429]),
            ("spec.responseOverride[].redirect", &[301, 302]),
        ] {
            if field::has(policy, pattern) {
                statuses.extend(answers);
            }
        }
        let own = ["spec.faultInjection.abort.httpStatus", "spec.responseOverride[].response.statusCode"];
        statuses.extend(own.iter().flat_map(|pattern| field::values(policy, pattern)).filter_map(field::port));
        let script = super::watch::script(policy, setup);
        statuses.extend(STATUS.find_iter(&script).filter_map(|status| status.as_str().parse::<u16>().ok()));
        (!statuses.is_empty()).then(|| Self { policy: ObjectRef::of(policy), statuses })
    }
}
