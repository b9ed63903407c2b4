//! SecurityPolicy `basicAuth`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Feature, Responses, Setting};
use crate::case::{Case, Mask};
use crate::k8s::Manifests;
use crate::k8s::reference::{Patterns, Role};
use crate::routing::matches::RequestPart;

/// The stand-in for a list of users: `gatelab`, with that as the password too.
pub const HTPASSWD: &str = "gatelab:{SHA}ARzebuWywplYk8Hogozj3aEXCGc=\n";

pub struct BasicAuth;

impl Feature for BasicAuth {
    fn references(&self) -> Patterns {
        &[("spec.basicAuth.users", Role::Entry(".htpasswd"))]
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["basic_auth"][..])
    }

    fn admit(&self, _: &Setting<'_>, case: &mut Case) {
        let value = format!("Basic {}", BASE64_STANDARD.encode("gatelab:gatelab"));
        case.credentials.push((RequestPart::Header("authorization".into()), value));
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.forwarded(setting.value["forwardUsernameHeader"].as_str());
    }
}
