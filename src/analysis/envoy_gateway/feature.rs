//! The interface through which gatelab learns about one key of a policy's spec. The files in `policies` implement it.

use serde_json::Value;

use super::caller::Caller;
use super::edit::Edit;
use super::setting::Setting;
use super::trial::{Context, Trials};
use crate::analysis::case::{Case, Mask};
use crate::model::backend::Behavior;
use crate::model::k8s::reference::{self, Patterns, Role};
use crate::model::k8s::{Manifests, ObjectKey, field};

/// What one key of a policy's spec does.
pub trait Feature {
    /// The fields through which it refers to other objects.
    fn references(&self) -> Patterns {
        &[]
    }

    /// Changes what cannot run in a sandbox as it is written.
    fn adapt(&self, _policy: &mut Edit) {}

    /// Whether it authenticates or authorizes.
    fn is_access_control(&self) -> bool {
        false
    }

    /// Whether it also acts on the connections of a TCPRoute or a TLSRoute, in a way that a trial can show.
    fn applies_to_connections(&self) -> bool {
        false
    }

    /// Whether requests use it up, so that earlier requests can change the answer to a later one.
    fn is_used_up(&self) -> bool {
        false
    }

    /// Whether `relax` changes Envoy's clusters, and not only its routes or listeners.
    fn relaxes_clusters(&self) -> bool {
        false
    }

    /// The fields in which it names ranges of client addresses.
    fn address_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// The prefixes of the headers that it adds with a value that differs between requests or between sandboxes.
    fn unsteady_headers(&self) -> &'static [&'static str] {
        &[]
    }

    fn unseen_field(&self) -> Option<UnseenField> {
        None
    }

    /// How to recognise an answer that it gave in place of the route's rule.
    fn responses(&self, _setting: &Setting<'_>) -> Responses {
        Responses::default()
    }

    /// Removes or raises what would disturb the requests that test something else.
    fn relax(&self, _policy: &mut Edit) {}

    /// The servers that it has Envoy call.
    fn calls(&self, _policy: &Value) -> Vec<Call> {
        Vec::new()
    }

    /// Whether a request can pass it only with gatelab's own stand-in servers, and not with upstream's echo server.
    fn needs_stubs(&self) -> bool {
        false
    }

    /// Picks a client that it lets through. It returns false if there is none.
    fn choose_caller(&self, _setting: &Setting<'_>, _context: &Context<'_>, _caller: &mut Caller) -> bool {
        true
    }

    /// Adds to a case what it needs in order to pass. It returns false if that may not be enough.
    fn admit(&self, _setting: &Setting<'_>, _context: &Context<'_>, _caller: &Caller, _case: &mut Case) -> bool {
        true
    }

    /// Adds the requests that test it, such as one that it has to let through and one that it has to stop.
    fn trials(&self, _setting: &Setting<'_>, _context: &Context<'_>, _trials: &mut Trials) {}

    /// What a client of `serve` meets in it, in a few words.
    fn summary(&self, _setting: &Setting<'_>) -> Option<String> {
        None
    }

    /// Adds the headers and bodies that it sets.
    fn mask(&self, _setting: &Setting<'_>, _manifests: &Manifests, _mask: &mut Mask) {}
}

/// A field whose edits neither a request nor Envoy's configuration can show.
pub struct UnseenField {
    pub field: &'static str,
    pub reason: &'static str,
}

/// A server that Envoy calls, and the part that its stand-in has to play.
#[derive(Default)]
pub struct Call {
    /// The Services or Backends that it names. With none, the URL's host is called.
    pub backends: Vec<ObjectKey>,
    pub url: Option<url::Url>,
    pub behavior: Behavior,
    pub is_authorizer: bool,
    pub is_processor: bool,
}

impl Call {
    /// Whether the server is also a backend of the rule. It then cannot refuse or go down in only one of its roles.
    pub fn is_backend_too(&self, context: &Context<'_>) -> bool {
        self.backends.iter().filter_map(context.service_of).any(|service| context.routes_to(&service))
    }

    /// A call to the `backendRefs` of one part of a policy.
    pub fn to(policy: &Value, part: &Value) -> Self {
        let references = field::values(part, "backendRefs[]").chain(part.get("backendRef"));
        Self {
            backends: references.map(|it| reference::resolve(policy, it, Role::HttpService)).collect(),
            ..Self::default()
        }
    }
}

/// The answers that a feature gives by itself.
#[derive(Clone, Default)]
pub struct Responses {
    /// Parts of the response code details that Envoy logs for them.
    pub details: &'static [&'static str],
    /// The statuses that it substitutes for the original one. Envoy still logs the original details.
    pub statuses: Vec<u16>,
    /// It can add any filter, so whatever is not one of Envoy's own errors may be its answer.
    pub any: bool,
}

impl Responses {
    pub fn with_details(details: &'static [&'static str]) -> Self {
        Self { details, ..Self::default() }
    }
}
