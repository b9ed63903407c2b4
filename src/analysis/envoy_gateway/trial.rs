//! Trials: the requests on each side of a boundary that a policy or a filter draws, and what a feature needs in order to
//! make them.

use std::time::Duration;

use serde_json::Value;

use super::caller::{AddressSource, Caller};
use super::setting::{InForce, Setting};
use crate::analysis::case::{Case, Check, Expected};
use crate::analysis::routing::matches::{Match, RequestPart};
use crate::analysis::routing::topology::Listener;
use crate::model::k8s::{Manifests, Object, ObjectKey, field};
use crate::model::message::Exchange;

/// The longest that a trial may have to wait.
pub const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// One match on one listener, with the policies that bear on it.
pub struct Context<'a> {
    pub manifests: &'a Manifests,
    pub matched: &'a Match<'a>,
    pub listener: &'a Listener<'a>,
    pub in_force: &'a InForce<'a>,
    /// The HTTPRouteFilters that the rule names.
    pub filters: &'a [&'a Value],
    pub expected: &'a Expected,
    /// The match's request, with nothing that a policy asks for.
    pub plain: Case,
    /// A client that authorization allows.
    pub caller: Caller,
    /// Whether routing gives a request to this rule.
    pub reaches: &'a dyn Fn(&Case) -> bool,
    /// The Service that stands in for a backend.
    pub service_of: &'a dyn Fn(&ObjectKey) -> Option<ObjectKey>,
    pub stubs: bool,
}

impl Context<'_> {
    /// A request from `caller` with all that the policies other than `except` ask for, and whether they can all have it.
    pub fn admitted(&self, caller: &Caller, except: Option<&Setting<'_>>) -> (Case, bool) {
        let mut case =
            caller.parts.iter().fold(self.plain.clone(), |case, (part, value)| case.with(part.clone(), value));
        let mut admitted = true;
        for setting in
            self.in_force.settings.iter().filter(|setting| except.is_none_or(|it| !std::ptr::eq(it, *setting)))
        {
            admitted &= (self.stubs || !setting.feature.needs_stubs())
                && setting.feature.admit(setting, self, caller, &mut case);
        }
        let clashes = |(index, (part, _)): (usize, &(RequestPart, String))| {
            case.credentials[..index].iter().any(|(other, _)| other == part)
                || self.matched.conditions.iter().any(|(other, _)| other == part)
        };
        admitted &= !case.credentials.iter().enumerate().any(clashes);
        // What the match itself asks for must stay, or another rule would answer.
        case.credentials
            .retain(|(part, _)| self.is_http() && self.matched.conditions.iter().all(|(other, _)| other != part));
        (caller.address.into_iter().fold(case, |case, address| self.address_source().apply(case, address)), admitted)
    }

    /// The request that passes.
    pub fn case(&self) -> Case {
        self.admitted(&self.caller, None).0
    }

    /// The request that passes all but this setting.
    pub fn without(&self, setting: &Setting<'_>) -> Case {
        self.admitted(&self.caller, Some(setting)).0
    }

    pub fn address_source(&self) -> AddressSource<'_> {
        let detection = self.client_traffic("clientIPDetection");
        if let Some(name) = detection["customHeader"]["name"].as_str() {
            AddressSource::Header(name)
        } else if field::has(detection, "xForwardedFor.trustedCIDRs") {
            AddressSource::ForwardedFor(0)
        } else if let Some(hops @ 1..=32) = detection["xForwardedFor"]["numTrustedHops"].as_u64() {
            AddressSource::ForwardedFor(hops - 1)
        } else if self.client_traffic("enableProxyProtocol") == true || self.client_traffic("proxyProtocol").is_object()
        {
            AddressSource::ProxyProtocol
        } else {
            AddressSource::Connection
        }
    }

    /// Whether the route is an HTTPRoute or a GRPCRoute.
    pub fn is_http(&self) -> bool {
        matches!(self.matched.route.kind(), "HTTPRoute" | "GRPCRoute")
    }

    /// The request's method, unless it is a gRPC call or no HTTP at all.
    pub fn method(&self) -> Option<&str> {
        match &self.plain.request.exchange {
            Exchange::Http { method, .. } if self.is_http() => Some(method),
            _ => None,
        }
    }

    /// Whether the rule sends plain HTTP to backends, which a trial can then tell how to answer.
    pub fn is_proxied(&self) -> bool {
        self.method().is_some() && !self.expected.targets().is_empty()
    }

    /// Whether a filter changes the path on its way to the backend.
    pub fn rewrites_path(&self) -> bool {
        field::has(self.matched.rule, "filters[].urlRewrite.path")
            || field::has(self.matched.rule, "backendRefs[].filters[].urlRewrite")
            || self.filters.iter().any(|filter| field::has(filter, "spec.urlRewrite.path"))
    }

    /// A setting of the ClientTrafficPolicy in force, or null.
    pub fn client_traffic(&self, key: &str) -> &Value {
        self.in_force.get("ClientTrafficPolicy", key)
    }

    /// A setting of the BackendTrafficPolicy in force, or null.
    pub fn traffic(&self, key: &str) -> &Value {
        self.in_force.get("BackendTrafficPolicy", key)
    }

    /// A setting of the SecurityPolicy in force, or null.
    pub fn security(&self, key: &str) -> &Value {
        self.in_force.get("SecurityPolicy", key)
    }
}

pub struct Trial {
    /// What it tries, in a few words. It is made once for a setting, on the first match that can take it.
    pub purpose: String,
    pub case: Case,
    /// `None` is what the rule itself does.
    pub expected: Option<Expected>,
    pub checks: Vec<Check>,
    pub on_every_match: bool,
}

/// What one setting or filter adds for one match.
#[derive(Default)]
pub struct Trials {
    pub list: Vec<Trial>,
    /// What must hold for the match's own request.
    pub checks: Vec<Check>,
    /// The purposes that cannot be tried here, each with the reason.
    pub skipped: Vec<(String, String)>,
}

impl Trials {
    fn add(&mut self, purpose: impl Into<String>, case: Case, expected: Option<Expected>) -> &mut Trial {
        self.list.push_mut(Trial { purpose: purpose.into(), case, expected, checks: Vec::new(), on_every_match: false })
    }

    /// A request that the rule has to serve.
    pub fn served(&mut self, purpose: impl Into<String>, case: Case) -> &mut Trial {
        self.add(purpose, case, None)
    }

    /// A request that has to be stopped.
    pub fn denied(&mut self, purpose: impl Into<String>, case: Case) -> &mut Trial {
        self.add(purpose, case, Some(Expected::Denied))
    }

    pub fn served_if(&mut self, is_served: bool, purpose: impl Into<String>, case: Case) -> &mut Trial {
        self.add(purpose, case, (!is_served).then_some(Expected::Denied))
    }

    /// A request of which only the checks that follow must hold.
    pub fn checked(&mut self, purpose: impl Into<String>, case: Case) -> &mut Trial {
        self.add(purpose, case, Some(Expected::Checked))
    }

    pub fn skip(&mut self, purpose: impl Into<String>, reason: impl Into<String>) {
        self.skipped.push((purpose.into(), reason.into()));
    }
}

impl Trial {
    pub fn check(&mut self, checks: impl IntoIterator<Item = Check>) -> &mut Self {
        self.checks.extend(checks);
        self
    }

    pub fn on_every_match(&mut self) -> &mut Self {
        self.on_every_match = true;
        self
    }
}

/// A duration as Gateway API writes it. Zero switches a timeout off.
pub fn duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok().filter(|duration| !duration.is_zero())
}
