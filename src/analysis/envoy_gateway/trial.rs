//! Trials are the requests that test a policy or a filter, such as one with a good token and one with an expired token.
//! `Context` holds what a feature needs in order to make them.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use super::caller::{AddressSource, Caller};
use super::setting::{InForce, Setting};
use crate::analysis::case::{Case, Check, Expected, Sending, Target};
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{Match, RequestPart};
use crate::analysis::routing::topology::Listener;
use crate::model::backend::{DELAY_PARAMETER, Steering};
use crate::model::k8s::view::Route;
use crate::model::k8s::{Manifests, ObjectKey, field};
use crate::model::message::Exchange;

/// The longest that a trial may have to wait.
pub const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// How much longer than a timeout a slow server takes, so that a busy machine cannot blur the two.
pub const MARGIN: Duration = Duration::from_secs(2);

/// Patterns of fields below a setting, such as `providers[].issuer`. Each stands for all that is below it, and the empty
/// one for the whole setting.
pub type Fields = &'static [&'static str];

pub const WHOLE: Fields = &[""];

/// One match on one listener, with the policies that bear on it.
pub struct Context<'a> {
    pub manifests: &'a Manifests,
    pub router: &'a Router<'a>,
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
    /// A request from `caller` with the credentials that every setting but `except` asks for. The flag says whether it
    /// is sure to pass them all.
    pub fn admitted(&self, caller: &Caller, except: Option<&Setting<'_>>) -> (Case, bool) {
        let mut case = self.plain.clone();
        for (part, value) in &caller.parts {
            case = case.with(part.clone(), value);
        }
        let mut is_admitted = true;
        for setting in &self.in_force.settings {
            if except.is_some_and(|except| std::ptr::eq(except, setting)) {
                continue;
            }
            let can_be_passed = self.stubs || !setting.feature.needs_stubs();
            is_admitted &= can_be_passed && setting.feature.admit(setting, self, caller, &mut case);
        }
        // One part of a request cannot hold two values.
        let mut parts = case.credentials.iter().map(|(part, _)| part);
        is_admitted &= parts.clone().all_unique() && !parts.any(|part| self.matched.tests(part));
        // What the match itself asks for must stay, or another rule would answer.
        case.credentials.retain(|(part, _)| self.is_http() && !self.matched.tests(part));
        if let Some(address) = caller.address {
            case = self.address_source().apply(case, address);
        }
        (case, is_admitted)
    }

    /// The request that a caller sends, with all the credentials that the policies ask for.
    pub fn case_of(&self, caller: &Caller) -> Case {
        self.admitted(caller, None).0
    }

    /// The request that passes.
    pub fn case(&self) -> Case {
        self.case_of(&self.caller)
    }

    /// The request that passes all but this setting.
    pub fn without(&self, setting: &Setting<'_>) -> Case {
        self.admitted(&self.caller, Some(setting)).0
    }

    /// The request that passes, to a backend that waits before it answers.
    pub fn held_for(&self, delay: Duration) -> Case {
        let steering = Steering { delay_ms: Some(delay.as_millis() as u64), ..Steering::default() };
        let mut case = self.case().steered(steering).sent(Sending::Once);
        case.request.deadline += delay;
        case
    }

    /// The request that passes, which authorizers and processors wait before they decide on.
    pub fn checked_slowly(&self, delay: Duration) -> Case {
        let mut case = self.case().with(RequestPart::Query(DELAY_PARAMETER.into()), &delay.as_millis().to_string());
        case.request.deadline += delay;
        case.sent(Sending::Together(1))
    }

    /// The rule's backend, if it has only one and that has several replicas.
    pub fn replicated_backend(&self) -> Option<&Target> {
        self.expected.targets().iter().exactly_one().ok().filter(|target| target.has_replicas && self.is_http())
    }

    pub fn address_source(&self) -> AddressSource<'_> {
        AddressSource::of(self.in_force)
    }

    /// Whether the route is an HTTPRoute or a GRPCRoute.
    pub fn is_http(&self) -> bool {
        Route(self.matched.route).is_http()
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
        self.method().is_some() && self.has_backends()
    }

    pub fn has_backends(&self) -> bool {
        !self.expected.targets().is_empty()
    }

    /// Whether the rule sends requests to this stand-in Service.
    pub fn routes_to(&self, service: &ObjectKey) -> bool {
        self.expected.targets().iter().any(|target| target.service == *service)
    }

    /// Whether a filter changes the path on its way to the backend.
    pub fn rewrites_path(&self) -> bool {
        self.matched.rule.has_filter("urlRewrite.path")
            || self.matched.rule.has_backend_filter("urlRewrite")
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
    /// `None` expects the answer that the route's rule gives.
    pub expected: Option<Expected>,
    pub checks: Vec<Check>,
    pub on_every_match: bool,
    /// It is worth sending even where a policy stops the match's own request.
    pub is_for_closed_routes_too: bool,
    /// The fields of the setting that it shows at work.
    pub shows: Vec<&'static str>,
    /// The same for the ClientTrafficPolicy in force, each with the key of its setting.
    pub shows_of_listener: Vec<(&'static str, &'static str)>,
}

/// What one setting or filter adds for one match.
#[derive(Default)]
pub struct Trials {
    pub list: Vec<Trial>,
    /// What must hold for the match's own request.
    pub checks: Vec<Check>,
    /// The fields that the match's own request shows at work.
    pub shows: Vec<&'static str>,
    /// The purposes that cannot be tried here, each with the reason.
    pub skipped: Vec<(String, String)>,
}

impl Trials {
    fn add(&mut self, purpose: impl Into<String>, case: Case, expected: Option<Expected>) -> &mut Trial {
        self.list.push_mut(Trial {
            purpose: purpose.into(),
            case,
            expected,
            checks: Vec::new(),
            on_every_match: false,
            is_for_closed_routes_too: false,
            shows: Vec::new(),
            shows_of_listener: Vec::new(),
        })
    }

    /// Adds checks on the match's own request. If there are any, they show these fields at work.
    pub fn expect(&mut self, fields: Fields, checks: impl IntoIterator<Item = Check>) {
        let known = self.checks.len();
        self.checks.extend(checks);
        if self.checks.len() > known {
            self.shows.extend(fields);
        }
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

    pub fn shows(&mut self, fields: Fields) -> &mut Self {
        self.shows.extend(fields);
        self
    }

    pub fn for_closed_routes_too(&mut self) -> &mut Self {
        self.is_for_closed_routes_too = true;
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

/// The reason for which a long wait is not tried.
pub fn would_take(wait: Duration) -> String {
    format!("it would take {}", humantime::format_duration(wait))
}
