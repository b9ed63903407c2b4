//! The defaults of Envoy Gateway that surprise people, and the fields that change them.

use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{Match, RequestPart, Sample};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Route;
use crate::model::k8s::{Object, field};

pub struct Surprise {
    pub effect: &'static str,
    pub remedy: &'static str,
    /// Whether nothing that is in force on a match changes the default.
    pub holds: fn(&Match<'_>, &InForce<'_>) -> bool,
    /// Whether a request runs into it.
    pub bears_on: fn(&Sample) -> bool,
}

pub const SURPRISES: [Surprise; 3] = [
    Surprise {
        effect: "the whole answer has to come within 15 s, which ends streams and slow downloads",
        remedy: "set `timeouts.request` on the rule, or `timeout.http.requestTimeout` in a BackendTrafficPolicy; 0s \
                 is no limit",
        holds: |matched, in_force| {
            matched.rule.backends().next().is_some()
                && matched.rule.value["timeouts"].as_object().is_none_or(|timeouts| timeouts.is_empty())
                && !field::has(in_force.get("BackendTrafficPolicy", "timeout"), "http.requestTimeout")
        },
        bears_on: |_| true,
    },
    Surprise {
        effect: "a path with %2F is redirected to the same path with a slash",
        remedy: "set `path.escapedSlashesAction` in a ClientTrafficPolicy",
        holds: |matched, in_force| {
            matched.route.kind() == "HTTPRoute"
                && !field::has(in_force.get("ClientTrafficPolicy", "path"), "escapedSlashesAction")
        },
        bears_on: |sample| sample.path.to_lowercase().contains("%2f"),
    },
    Surprise {
        effect: "a request with an underscore in a header's name is refused",
        remedy: "set `headers.withUnderscoresAction` in a ClientTrafficPolicy",
        holds: |_, in_force| !field::has(in_force.get("ClientTrafficPolicy", "headers"), "withUnderscoresAction"),
        bears_on: |sample| {
            sample.values.iter().any(|(part, _)| matches!(part, RequestPart::Header(name) if name.contains('_')))
        },
    },
];

/// One note for each default, on the first of the routes that have it.
pub(super) fn findings(desired: &Desired, router: &Router<'_>) -> Vec<Finding> {
    let mut first_matches: [Vec<&Match<'_>>; SURPRISES.len()] = Default::default();
    for route in router.routes.iter().filter(|route| Route(route.value).is_http()) {
        let Some(attachment) = route.attachments.first() else { continue };
        for matched in &router.matches[route.matches.clone()] {
            let in_force =
                InForce::new(&router.topology, matched.rule, &router.topology.listeners[attachment.listener]);
            for (surprise, found) in SURPRISES.iter().zip(&mut first_matches) {
                let is_known = found.last().is_some_and(|last| std::ptr::eq(last.route, route.value));
                if !is_known && (surprise.holds)(matched, &in_force) {
                    found.push(matched);
                }
            }
        }
    }
    let note = |(surprise, found): (&Surprise, Vec<&Match<'_>>)| {
        let first = found.first()?;
        let others = if found.len() > 1 { format!(", here and on {} more", found.len() - 1) } else { String::new() };
        let note =
            Finding::new(Code::DefaultApplies, format!("by default {}{others}", surprise.effect), surprise.remedy);
        Some(desired.located(note, &key_of(first.route), &first.field))
    };
    SURPRISES.iter().zip(first_matches).filter_map(note).collect()
}
