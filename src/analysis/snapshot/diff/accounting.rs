//! Decides what became of an edit that no difference was laid at. It counts as not tested, unless it is shown to change
//! nothing: it reached Envoy as it was written, on a route that was seen working.

use std::collections::HashSet;

use super::Revision;
use super::dependencies::standing_for;
use super::edit::Edit;
use super::edits::Edits;
use super::hidden::{Hidden, has_no_effect};
use crate::analysis::case::Expected;
use crate::analysis::envoy_gateway::access_control;
use crate::analysis::envoy_gateway::resource_name::RuleId;
use crate::analysis::snapshot::{Verdict, judge};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{is_policy, is_route, key_of};
use crate::model::k8s::view::{Policy, Route};
use crate::model::k8s::{ENVOY_GROUP, ObjectKey};
use crate::model::pair::{Pair, Side};

pub enum Fate {
    /// It is one of several edits behind a difference that is reported at another.
    Shared,
    NoEffect(&'static str),
    Untested(String),
}

/// What one revision's requests showed at work.
#[derive(Default)]
struct Working<'a> {
    /// The prefixes of the rules that some request was derived for, and of those that answered it as they should.
    probed_rules: HashSet<&'a str>,
    rules: HashSet<&'a str>,
    /// The policies in force on those rules, each with a key of its spec.
    settings: HashSet<(&'a ObjectKey, &'a str)>,
    /// All that those rules depend on.
    objects: HashSet<ObjectKey>,
}

impl<'a> Working<'a> {
    fn new(revision: &'a Revision<'_>) -> Self {
        let mut working = Self::default();
        let mut starts = HashSet::new();
        for probe in revision.probes.probes.iter().filter(|probe| probe.purpose.is_none()) {
            working.probed_rules.insert(&probe.rule.envoy_route);
            let Some(answer) = revision.snapshot.answers.get(&probe.id) else { continue };
            let works = match judge(probe, answer) {
                Verdict::AsAsked => !matches!(probe.expected, Expected::Nothing),
                Verdict::Intercepted(_) | Verdict::Unreached(_) | Verdict::Anonymous | Verdict::Wrong(..) => true,
                _ => false,
            };
            if works {
                working.rules.insert(&probe.rule.envoy_route);
                working.settings.extend(probe.rule.responders.iter().map(|it| (&it.subject.object, it.subject.key())));
                starts.extend(&probe.rule.depends_on);
            }
        }
        let topology = &revision.router.topology;
        let classes = starts.iter().filter_map(|key| topology.class(topology.get(key)?));
        let starts = starts.iter().copied().cloned().chain(classes.map(key_of));
        working.objects = revision.dependencies().reached_from(starts.collect());
        working
    }
}

pub struct Accounting<'a> {
    revisions: Pair<&'a Revision<'a>>,
    hidden: Hidden<'a>,
    working: Pair<Working<'a>>,
    /// The errors that both revisions have.
    old_errors: Vec<&'a Finding>,
    /// The Secrets, ConfigMaps and servers that access control relies on.
    of_access_control: HashSet<ObjectKey>,
}

impl<'a> Accounting<'a> {
    pub fn new(revisions: Pair<&'a Revision<'a>>, edits: &'a Edits<'a>, old_faults: &'a [Finding]) -> Self {
        let objects = revisions.into_iter().flat_map(|revision| &revision.desired.manifests.objects);
        Self {
            revisions,
            hidden: Hidden::new(revisions.map(|revision| revision.desired), edits),
            working: revisions.map(Working::new),
            old_errors: old_faults.iter().filter(|fault| fault.is_error()).collect(),
            of_access_control: access_control::dependencies(objects.map(|manifest| &manifest.value)),
        }
    }

    pub fn is_access_control(&self, edit: &Edit<'_>) -> bool {
        edit.is_access_control() || edit.object(edit.side()).is_some_and(|key| self.of_access_control.contains(&key))
    }

    /// Why a stand-in or an adaptation hides a part of the edit, if one does.
    pub fn hidden_part(&self, edit: &Edit<'_>) -> Option<String> {
        self.hidden.reason(edit)
    }

    /// `is_suspect` says that the edit could have caused one of the differences.
    pub fn fate(&self, edit: &Edit<'_>, is_suspect: bool) -> Fate {
        if edit.is_descriptive() {
            return Fate::NoEffect("no selector or known controller reads it");
        }
        if let Some(reason) = self.hidden_part(edit) {
            return Fate::Untested(reason);
        }
        if self.hidden.is_renaming(edit) {
            return if is_suspect { Fate::Shared } else { Fate::NoEffect("only a name or a place changes") };
        }
        if let Some(error) = self.old_errors.iter().find(|error| blocks(error, edit)) {
            return Fate::Untested(format!("{} keeps it from taking effect, before and after", error.code));
        }
        let is_at_work = Side::BOTH.into_iter().any(|side| self.is_at_work(side, edit));
        // A Service or a Secret that comes or goes with its route needs no word of its own.
        let is_helper = edit.is_whole_object() && edit.manifest().id.api_version == "v1";
        // A Namespace is in a revision only while an object there uses it.
        let follows_its_objects = is_helper && !is_at_work && edit.manifest().id.kind == "Namespace";
        if (is_suspect && (is_at_work || is_helper)) || follows_its_objects {
            Fate::Shared
        } else if !is_at_work {
            self.fate_without_a_working_route(edit)
        } else if is_permission(edit) {
            Fate::Untested("it changes nothing for these routes, but decides about those outside the input".into())
        } else {
            Fate::NoEffect("the same answers come, and Envoy's configuration is the same")
        }
    }

    /// The prefixes of the rules that an edit to a route is in, in one revision.
    fn rules_of(&self, side: Side, edit: &Edit<'_>) -> Vec<String> {
        let Some((manifest, route)) = edit.objects[side].zip(edit.object(side)) else { return Vec::new() };
        let indices = if !Route(&manifest.value).is_http() {
            vec![0]
        } else if edit.is_in_a_rule() {
            Vec::from_iter(edit.rules[side])
        } else {
            Vec::from_iter(0..Route(&manifest.value).rules_or_default().len())
        };
        indices.into_iter().map(|index| RuleId { route: route.clone(), index: Some(index) }.prefix()).collect()
    }

    fn is_at_work(&self, side: Side, edit: &Edit<'_>) -> bool {
        let Some((manifest, key)) = edit.objects[side].zip(edit.object(side)) else { return false };
        let working = &self.working[side];
        if is_route(&key.kind) {
            return self.rules_of(side, edit).iter().any(|rule| working.rules.contains(rule.as_str()));
        }
        // A policy can be attached to a working route and still be overridden there.
        let mut settings =
            Policy(&manifest.value).keys().filter(|name| edit.is_whole_object() || *name == edit.key).peekable();
        if key.group == ENVOY_GROUP && is_policy(&key.kind) && settings.peek().is_some() {
            return settings.any(|name| working.settings.contains(&(&key, name)));
        }
        working.objects.contains(&standing_for(key))
    }

    fn fate_without_a_working_route(&self, edit: &Edit<'_>) -> Fate {
        let side = if edit.is_in_a_rule() && edit.rules.after.is_none() { Side::Before } else { edit.side() };
        let Some(key) = edit.object(side) else { return Fate::Shared };
        let revision = self.revisions[side];
        let reached = revision.dependencies().reached_from(vec![key.clone()]);
        if let Some(error) = self.old_errors.iter().find(|error| reached.iter().any(|key| error.is_about(key))) {
            let cause = format!("{} on {}", error.code, error.subject());
            return Fate::Untested(format!("no request gets through, before or after, because of {cause}"));
        }
        if !is_route(&key.kind) {
            return Fate::Untested("it is in force on no route that was seen working".into());
        }
        let is_attached =
            edit.objects[side].is_some_and(|it| !revision.router.topology.attachments(&it.value).is_empty());
        let is_probed =
            self.rules_of(side, edit).iter().any(|it| self.working[side].probed_rules.contains(it.as_str()));
        match side {
            _ if is_probed || !is_attached => Fate::Untested("its rule was not seen working".into()),
            Side::Before => Fate::NoEffect("other matches took all of its requests"),
            Side::After => Fate::Untested("no request reaches it, as other matches take them all".into()),
        }
    }
}

/// Whether an error keeps an edit from reaching Envoy.
fn blocks(error: &Finding, edit: &Edit<'_>) -> bool {
    match error.code {
        Code::ConfigRejected | Code::ConfigStalled => true,
        // A route or a Gateway can be refused in one rule or listener, and work in the others.
        Code::NotAccepted => error.is_about(&edit.manifest().id) && !edit.is_in_a_rule(),
        Code::ObjectRejected | Code::KindIgnored => error.is_about(&edit.manifest().id),
        _ => false,
    }
}

/// Whether the edit is to what other objects are allowed to do, which never reaches Envoy.
fn is_permission(edit: &Edit<'_>) -> bool {
    let kind = edit.manifest().id.kind.as_str();
    let has_effect = edit.fields.iter().any(|field| !has_no_effect(field));
    let is_about_attaching = edit.touches("allowedRoutes") || edit.touches("allowedListeners");
    let is_of_namespace = kind == "Namespace" && edit.key == "labels";
    has_effect
        && edit.key != "apiVersion"
        && (kind == "ReferenceGrant" || is_of_namespace || (is_about_attaching && !edit.is_whole_object()))
}
