//! What `serve` makes of manifests: where clients come in, which Services lead to the user's programs, who issues
//! tokens, and what became of each request.

mod destinations;
mod entrances;
mod issuers;
mod overview;
#[cfg(test)]
mod tests;
mod trace;

use serde_json::Value;

use crate::analysis::envoy_gateway::policies::jwt::with_key;
use crate::analysis::prepare::Desired;
use crate::model::k8s::field;
pub use destinations::{Destination, Destinations};
pub use entrances::{Entrance, Entrances, Transport};
pub use issuers::{Claims, Endpoint, Issuer, Issuers, Users};
pub use overview::overview;
pub use trace::{Passage, Response, Tracer};

impl Desired {
    /// Deploys limits and weights as they are written, hands some Services over to `serve`, and has local key sets
    /// take the tokens that are signed for `public_key`.
    pub fn prepare_to_serve(&mut self, destinations: &Destinations, public_key: &Value) {
        for service in self.services.values_mut() {
            service.handed_over = destinations.ports_of(service);
            if !service.handed_over.is_empty() {
                service.replicas = 0;
                service.zones.clear();
            }
        }
        let add_key = |text: &mut Value| {
            if let Some(key_set) = text.as_str().and_then(|text| with_key(text, public_key)) {
                *text = key_set.into();
            }
        };
        for object in self.objects.values_mut() {
            object.relaxed = None;
            let inline = field::each(&object.value, "spec.jwt.providers[].localJWKS.inline");
            for path in Vec::from_iter(inline.into_iter().map(|(path, _)| path)) {
                field::get_mut(&mut object.value, &path).into_iter().for_each(add_key);
            }
        }
        self.data.iter_mut().flat_map(|data| data.entries.values_mut()).for_each(add_key);
    }
}
