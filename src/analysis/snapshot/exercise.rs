//! Which fields of the policies, and of the rules' filters, were seen at work. Every other field gets its reason.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::{Judged, Verdict};
use crate::analysis::case::Expected;
use crate::analysis::envoy_gateway::access_log::rule_prefix;
use crate::analysis::envoy_gateway::{policies, unshown};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes, Subject};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, Role, is_policy, is_route};
use crate::model::k8s::view::{Policy, Route};
use crate::model::k8s::{Manifest, Object, ObjectKey, field};
use crate::model::listing::first_few;

/// How many fields a note names.
const NAMED: usize = 4;

/// The keys of a rule that say what it does with a request.
const OF_A_RULE: [&str; 5] = ["filters", "backendRefs", "timeouts", "retry", "sessionPersistence"];

#[derive(Default)]
pub struct Exercise {
    /// The settings that some request showed at work, each with the patterns of the fields that it showed.
    shown: HashMap<Subject, BTreeSet<&'static str>>,
    /// The settings whose requests were not answered as they should be. Another finding says so.
    failed: HashSet<Subject>,
    /// What was not seen at work, by its object and field.
    gaps: BTreeMap<Subject, Vec<String>>,
}

impl Exercise {
    pub fn new(desired: &Desired, probes: &Probes, judged: &[Judged<'_>]) -> Self {
        let mut exercise = Self::default();
        for (probe, _, verdict) in judged {
            exercise.add_answer(probe, verdict);
        }
        for ((subject, purpose), reason) in &probes.skipped {
            exercise.add_gap(subject, format!("{purpose}: not tried, as {reason}"));
        }
        exercise.add_backend_tls(desired, judged);
        let served =
            judged.iter().filter(|(probe, _, verdict)| probe.purpose.is_none() && *verdict == Verdict::AsAsked);
        let served: HashSet<&str> = served.map(|(probe, ..)| probe.rule.envoy_route.as_str()).collect();
        for manifest in &desired.manifests.objects {
            for name in settings(manifest, &served) {
                exercise.add_unshown_fields(desired, manifest, name);
            }
        }
        // The user did not write the stand-ins, so their settings do not count.
        exercise.gaps.retain(|subject, _| desired.manifests.get(&subject.object).is_some());
        exercise
    }

    /// Whether every field of a policy was seen at work.
    pub fn is_complete(&self, policy: &ObjectKey) -> bool {
        let first = Subject { object: policy.clone(), field: String::new() };
        self.gaps.range(first..).next().is_none_or(|(subject, _)| subject.object != *policy) && !self.has_failed(policy)
    }

    /// Whether requests showed that a policy is in force, whatever its status says.
    pub fn is_in_force(&self, policy: &ObjectKey) -> bool {
        self.shown.keys().any(|subject| subject.object == *policy) && !self.has_failed(policy)
    }

    fn has_failed(&self, policy: &ObjectKey) -> bool {
        self.failed.iter().any(|subject| subject.object == *policy)
    }

    /// A note for each gap, except in the objects whose own fault is the reason.
    pub fn notes(&self, desired: &Desired, is_faulty: impl Fn(&ObjectKey) -> bool) -> Vec<Finding> {
        let gaps =
            self.gaps.iter().filter(|(subject, _)| !is_faulty(&subject.object) && !self.failed.contains(subject));
        let note = |(subject, reasons): (&Subject, &Vec<String>)| {
            let note = Finding::new(Code::NotExercised, reasons.join("; "), "test it by other means if you rely on it");
            desired.located(note, &subject.object, &subject.field)
        };
        gaps.map(note).collect()
    }

    fn add_gap(&mut self, subject: &Subject, reason: String) {
        let reasons = self.gaps.entry(subject.clone()).or_default();
        if !reasons.contains(&reason) && reasons.len() < NAMED {
            reasons.push(reason);
        }
    }

    fn add_answer(&mut self, probe: &Probe, verdict: &Verdict) {
        let purpose = probe.purpose.as_deref().unwrap_or("the match's own request");
        let reason = match verdict {
            Verdict::AsAsked if matches!(probe.expected, Expected::Checked) && probe.checks.is_empty() => return,
            Verdict::AsAsked | Verdict::Unreached(_) => {
                for subject in &probe.subjects {
                    self.shown.entry(subject.clone()).or_default();
                }
                for (subject, pattern) in &probe.shows {
                    self.shown.entry(subject.clone()).or_default().insert(pattern);
                }
                return;
            }
            Verdict::Intercepted(_) if probe.purpose.is_none() => return,
            Verdict::Intercepted(policy) => format!("{purpose}: not tried, as {policy} answered first"),
            Verdict::Inconclusive(why) => format!("{purpose}: not shown, as {why}"),
            _ => return self.failed.extend(probe.subjects.iter().cloned()),
        };
        for subject in &probe.subjects {
            self.add_gap(subject, reason.clone());
        }
    }

    /// A BackendTLSPolicy has no probe of its own. It is at work if its target answered over TLS, as a backend or as a
    /// server that a policy calls.
    fn add_backend_tls(&mut self, desired: &Desired, judged: &[Judged<'_>]) {
        let mut answered = HashSet::new();
        for (probe, answer, _) in judged {
            let is_encrypted = |service: &ObjectKey| {
                answer.replies.iter().any(|it| it.encrypted && it.backend.as_ref() == Some(service))
            };
            answered.extend(probe.rule.targets.iter().filter(|it| is_encrypted(&it.service)).map(|it| it.key.clone()));
        }
        for subject in self.shown.keys().filter(|subject| !self.failed.contains(subject)) {
            let Some(policy) = desired.objects.get(&subject.object) else { continue };
            let called = policies::find(&subject.object.kind, subject.key()).calls(&policy.value);
            let called = called.into_iter().flat_map(|call| call.backends);
            // Such a stand-in speaks nothing but TLS.
            answered.extend(called.filter(|key| desired.services.get(key).is_some_and(|service| service.uses_tls())));
        }
        for policy in desired.manifests.of_kind("BackendTLSPolicy") {
            if reference::with_role(&policy.value, Role::Target).any(|target| answered.contains(&target.to)) {
                let subject =
                    Subject { object: reference::key_of(&policy.value), field: Policy::field_of("validation") };
                self.shown.entry(subject).or_default().insert("");
            }
        }
    }

    fn add_unshown_fields(&mut self, desired: &Desired, manifest: &Manifest, setting: String) {
        let subject = Subject { object: reference::key_of(&manifest.value), field: setting };
        let Some(value) = field::get(&manifest.value, &subject.field) else { return };
        let shown = self.shown.get(&subject);
        // A trial that could not be made has said why already.
        if shown.is_none() && self.gaps.contains_key(&subject) {
            return;
        }
        let mut by_reason = IndexMap::<String, Vec<String>>::new();
        for (path, leaf) in field::leaves(value, "") {
            let pattern = field::pattern_of(&path);
            let is_plumbing = subject.key() == "backendRefs" && !pattern.starts_with("[].filters");
            // A `type` only says which of its siblings counts.
            let is_shown = |shown: &BTreeSet<&str>| {
                pattern.rsplit('.').next() == Some("type") || shown.iter().any(|own| covers(own, &pattern, leaf))
            };
            if is_plumbing || shown.is_some_and(is_shown) || leaf.as_array().is_some_and(Vec::is_empty) {
                continue;
            }
            let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
            let whole = format!("{}{dot}{path}", subject.field);
            by_reason
                .entry(reason(desired, manifest, &whole))
                .or_default()
                .push(format!("{}{dot}{pattern}", subject.key()));
        }
        let has_skipped_trial = self.gaps.contains_key(&subject);
        let is_whole_setting = shown.is_none() && by_reason.len() == 1 && is_policy(&manifest.id.kind);
        for (reason, fields) in by_reason.into_iter().filter(|(reason, _)| !reason.is_empty() || !has_skipped_trial) {
            let fields = if is_whole_setting { vec![subject.key().to_owned()] } else { fields };
            let fields: Vec<String> = fields
                .iter()
                .filter(|it| fields.len() == 1 || !it.ends_with(".type"))
                .unique()
                .map(|it| format!("`{it}`"))
                .collect();
            let names = first_few(&fields, NAMED);
            let colon = if reason.is_empty() { "" } else { ": " };
            self.add_gap(&subject, format!("no request shows {names} at work{colon}{reason}"));
        }
    }
}

/// The fields that hold a policy's settings, or those of a route's rules that were served.
fn settings(manifest: &Manifest, served: &HashSet<&str>) -> Vec<String> {
    let object = &manifest.value;
    if is_policy(object.kind()) {
        return Policy(object).keys().map(Policy::field_of).collect();
    }
    let rules = Route(object)
        .rules()
        .filter(|rule| is_route(object.kind()) && served.contains(rule_prefix(object, rule.index).as_str()));
    rules.flat_map(|rule| OF_A_RULE.map(|key| rule.field_of(key))).collect()
}

/// Whether a shown pattern stands for a field. An empty mapping asks for the defaults of all that could be below it.
fn covers(shown: &str, pattern: &str, leaf: &Value) -> bool {
    field::is_within(pattern, shown) || (leaf.is_object() && field::is_within(shown, pattern))
}

/// Why a field was not seen at work. It is empty where gatelab only has no request for it.
fn reason(desired: &Desired, manifest: &Manifest, whole: &str) -> String {
    let adaptation = desired.findings.iter().find(|note| {
        note.code == Code::Adapted
            && note.message.starts_with("removed")
            && note.is_about(&manifest.id)
            && note.field.as_ref().is_some_and(|adapted| field::is_within(whole, adapted))
    });
    match adaptation {
        Some(note) => format!("it was {}", note.message.replacen(':', ", as", 1)),
        None => unshown::reason(&field::pattern_of(whole)).unwrap_or_default().into(),
    }
}
