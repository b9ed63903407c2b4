//! BackendTrafficPolicy `rateLimit`.

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::Edit;

pub struct RateLimit;

impl Feature for RateLimit {
    fn adapt(&self, policy: &mut Edit) {
        let why = "raised, so that answers do not depend on how many probes came before";
        policy.replace("spec.rateLimit.local.rules[].limit.requests", why, |limit| {
            (limit != 0).then(|| 1_000_000.into())
        });
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["rate_limited"][..])
    }
}
