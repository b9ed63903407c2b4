//! SecurityPolicy `authorization`.

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::Edit;
use crate::k8s::field;

pub struct Authorization;

impl Feature for Authorization {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove_if("spec.authorization.rules[]", "removed: a sandbox has no GeoIP database", |rule| {
            field::has(rule, "principal.clientIPGeoLocations")
        });
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["rbac_access_denied"][..])
    }
}
