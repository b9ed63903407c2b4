//! SecurityPolicy `basicAuth`.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::analysis::case::{Case, Check, Mask};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::k8s::Manifests;
use crate::model::k8s::reference::{Patterns, Role};

pub const TERM: Term = Term::tried("basic authentication", &["basic_auth"], &["basicAuth"]);

/// The stand-in for a list of users: `gatelab`, with that as the password too.
pub const HTPASSWD: &str = "gatelab:{SHA}ARzebuWywplYk8Hogozj3aEXCGc=\n";

fn sign_in(case: &mut Case, password: &str) {
    let value = format!("Basic {}", BASE64_STANDARD.encode(format!("gatelab:{password}")));
    case.credentials.push((RequestPart::Header("authorization".into()), value));
}

pub struct BasicAuth;

impl Feature for BasicAuth {
    fn summary(&self, _: &Setting<'_>) -> Option<String> {
        Some("password (user and password are gatelab)".into())
    }

    fn references(&self) -> Patterns {
        &[("spec.basicAuth.users", Role::Entry(".htpasswd"))]
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["basic_auth"])
    }

    fn admit(&self, _: &Setting<'_>, _: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        sign_in(case, "gatelab");
        true
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let mut wrong = context.without(setting);
        trials.denied("no password", wrong.clone()).on_every_match();
        sign_in(&mut wrong, "wrong");
        trials.denied("wrong password", wrong).shows(&["users"]);
        if let Some(header) = setting.value["forwardUsernameHeader"].as_str() {
            trials.expect(&["forwardUsernameHeader"], [Check::received(header, "gatelab")]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.forwarded(setting.value["forwardUsernameHeader"].as_str());
    }
}
