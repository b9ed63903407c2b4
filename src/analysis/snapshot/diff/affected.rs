//! Which routes and listeners an edit can bear on. The others need no new request.

use std::collections::HashSet;

use super::Edits;
use super::dependencies::{Dependencies, standing_for};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Affected;
use crate::analysis::routing::Router;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::pair::Side;

pub fn affected(desired: &Desired, router: &Router<'_>, edits: &Edits<'_>) -> Affected {
    let counted = edits.list.iter().filter(|edit| !edit.is_descriptive());
    let edited: HashSet<ObjectKey> =
        counted.flat_map(|edit| Side::BOTH.map(|side| edit.object(side))).flatten().map(standing_for).collect();
    let dependencies = Dependencies { desired, topology: &router.topology };
    let is_affected = |starts: Vec<ObjectKey>| !dependencies.reached_from(starts).is_disjoint(&edited);
    let listeners = router.topology.listeners.iter().filter(|it| is_affected(dependencies.of_listener(it)));
    Affected {
        routes: router.routes.iter().map(|it| key_of(it.value)).filter(|it| is_affected(vec![it.clone()])).collect(),
        listeners: listeners.map(|listener| (key_of(listener.owner), listener.spec.name().into())).collect(),
    }
}
