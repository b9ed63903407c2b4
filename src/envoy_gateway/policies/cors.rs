//! SecurityPolicy `cors` and `csrf`.

use super::{Feature, Responses, Setting};
use crate::case::Mask;
use crate::k8s::Manifests;

pub struct Cors;

impl Feature for Cors {
    fn mask(&self, _: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.cors();
    }
}

pub struct Csrf;

impl Feature for Csrf {
    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["csrf"][..])
    }
}
