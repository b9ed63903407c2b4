//! Groups differences by their cause, and writes each group as a finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::answers::Difference;
use super::causes::Symptom;
use super::edits::Edits;
use crate::analysis::envoy_gateway::xds::terms;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Replay, SharedCase};
use crate::analysis::snapshot::configuration::{SettingChange, in_words};
use crate::model::finding::{Change, ChangedRequest, Code, Finding, Location, ResponseChange, Severity};
use crate::model::k8s::ObjectKey;

/// A change of release, or of the controller's settings, which explains what no edit to an object does.
pub struct StackMove {
    pub description: String,
    pub at: Option<Location>,
}

/// A place in the list of edits.
type Cause = Option<usize>;

struct Answered<'a> {
    shared: &'a SharedCase<'a>,
    symptom: Symptom,
    difference: Difference,
}

pub struct Differences<'a> {
    revisions: [&'a Desired; 2],
    edits: &'a Edits<'a>,
    answers: IndexMap<Cause, Vec<Answered<'a>>>,
    /// By cause and, for those that have none, by what the settings are for.
    settings: IndexMap<(Cause, &'static str), (Symptom, BTreeSet<SettingChange>)>,
    hidden: Vec<(usize, String)>,
}

/// What the findings need beside the differences.
pub struct Context<'a> {
    pub stack: Option<&'a StackMove>,
    pub replay: Option<&'a Replay>,
    /// The later revision's own findings.
    pub findings: &'a [Finding],
    /// Says how a file of the earlier revision is shown.
    pub earlier_file: &'a dyn Fn(&str) -> String,
}

impl<'a> Differences<'a> {
    pub(super) fn new(revisions: [&'a Desired; 2], edits: &'a Edits<'a>) -> Self {
        let (answers, settings, hidden) = Default::default();
        Self { revisions, edits, answers, settings, hidden }
    }

    pub(super) fn add_answer(
        &mut self,
        cause: Cause,
        symptom: Symptom,
        shared: &'a SharedCase<'a>,
        difference: Difference,
    ) {
        self.answers.entry(cause).or_default().push(Answered { shared, symptom, difference });
    }

    /// Passes over a setting of which the answers have said enough.
    pub(super) fn add_setting(&mut self, cause: Cause, symptom: Symptom, setting: SettingChange) {
        let term = terms::of(&setting.path);
        let is_shown = cause
            .filter(|_| self.answers.contains_key(&cause))
            .map(|index| &self.edits.list[index])
            .is_some_and(|edit| {
                let is_policy = edit.manifest().id.kind.ends_with("Policy");
                let is_its_key = term.keys.contains(&edit.key.as_str());
                // A new rule brings all of its settings along, and so does a policy that sets nothing else.
                let is_alone = edit.is_whole_object()
                    && edit.manifest().value["spec"].as_object().is_some_and(|spec| spec.len() <= 2);
                term.is_tried
                    || is_its_key
                    || is_alone
                    || (!is_policy && edit.rules != [None, None])
                    || !term.keys.iter().any(|key| edit.touches(key))
            });
        if !is_shown {
            let group = (cause, if cause.is_some() { "" } else { term.words });
            self.settings.entry(group).or_insert((symptom, BTreeSet::new())).1.insert(setting);
        }
    }

    pub(super) fn add_hidden(&mut self, edit: usize, reason: String) {
        if !self.answers.contains_key(&Some(edit)) && !self.settings.contains_key(&(Some(edit), "")) {
            self.hidden.push((edit, reason));
        }
    }

    /// Points a finding at its cause, and says what that is.
    fn located(&self, finding: Finding, cause: Cause, symptom: &Symptom, context: &Context<'_>) -> (Finding, String) {
        let Some(edit) = cause.map(|index| &self.edits.list[index]) else {
            let route: Option<&ObjectKey> = symptom.routes[1].as_ref().map(|(route, _)| route);
            let finding = route
                .or(symptom.gateways[1].as_ref())
                .iter()
                .fold(finding, |it, key| self.revisions[1].located(it, key, "spec"));
            return match context.stack {
                Some(StackMove { description, at }) => {
                    (at.iter().fold(Finding { field: None, ..finding }, Finding::at), description.clone())
                }
                None => (finding, "no edit to this object or to its policies explains it".into()),
            };
        };
        let key =
            symptom.keys.iter().copied().chain(symptom.subjects.iter().map(|it| it.field.trim_start_matches("spec.")));
        let (field, side, mut at) = edit.place(key.into_iter().find(|key| edit.touches(key)));
        if side == 0 {
            at.file = (context.earlier_file)(&at.file);
        }
        let finding = finding.object(&edit.manifest().id).field(field).at(&at);
        let overrides =
            context.findings.iter().find(|it| it.code == Code::PolicyOverridden && it.object == finding.object);
        let effect = overrides.map(|it| format!("; {}", it.message)).unwrap_or_default();
        let description = format!("{} {}{effect}", edit.manifest().id, edit.describe());
        (finding, description)
    }

    /// One entry for each way in which a request is shown. The logged requests of one rule are shown alike.
    fn requests(&self, answers: &[&Answered<'_>], replay: Option<&Replay>) -> Vec<ChangedRequest> {
        let has_many_gateways = self.revisions[1].objects.keys().filter(|key| key.kind == "Gateway").count() > 1;
        let mut alike = IndexMap::<_, Vec<&Answered<'_>>>::new();
        for answered in answers {
            let gateway = has_many_gateways.then(|| answered.shared.cases[1].gateway.to_string());
            alike.entry((answered.shared.to_string(), gateway)).or_default().push(answered);
        }
        let entry = |((request, gateway), all): ((String, Option<String>), Vec<&Answered<'_>>)| {
            let Answered { shared, difference, .. } = all[0];
            let ([before, after], details) = match shared.is_only_logged() {
                true => difference.without_request(&shared.cases[1].request.host),
                false => (difference.answers.clone(), difference.details.clone()),
            };
            let logged: Vec<usize> = all.iter().flat_map(|it| it.shared.logged.iter().copied()).collect();
            let log_lines = replay.filter(|_| !logged.is_empty()).map(|replay| replay.lines_of(logged.into_iter()));
            ChangedRequest { request, gateway, before, after, details, log_lines }
        };
        alike.into_iter().map(entry).collect()
    }

    fn response_changed(
        &self,
        cause: Cause,
        change: Change,
        answers: &[&Answered<'_>],
        context: &Context<'_>,
    ) -> Finding {
        let requests = self.requests(answers, context.replay);
        let remedy = "nothing, if the change is meant to do that";
        let finding = Finding::new(Code::ResponseChanged, "", remedy).severity(Severity::Warning);
        let (finding, edit) = self.located(finding, cause, &answers[0].symptom, context);
        let logged = answers.iter().flat_map(|it| it.shared.logged.iter().copied());
        let share = context.replay.map(|replay| replay.lines_of(logged) as f64 / replay.lines as f64);
        let more = if requests.len() > 1 { format!(", and {} more", requests.len() - 1) } else { String::new() };
        let message = format!("{}{more}; {edit}", requests[0]);
        Finding { message, response: Some(Box::new(ResponseChange { change, edit, share, requests })), ..finding }
    }

    /// They are warnings, which the command's rules then make errors. What was opened comes first.
    pub fn findings(&self, context: &Context<'_>) -> Vec<Finding> {
        let mut groups: Vec<(Change, Cause, Vec<&Answered<'_>>)> = Vec::new();
        for (cause, answers) in &self.answers {
            let mut by_change = BTreeMap::<Change, Vec<&Answered<'_>>>::new();
            for answered in answers {
                by_change.entry(answered.difference.change).or_default().push(answered);
            }
            groups.extend(by_change.into_iter().map(|(change, answers)| (change, *cause, answers)));
        }
        groups.sort_by_key(|(change, ..)| *change);
        let mut findings = Vec::new();
        for (change, cause, mut answers) in groups {
            let lines =
                |it: &Answered<'_>| context.replay.map(|replay| replay.lines_of(it.shared.logged.iter().copied()));
            answers.sort_by_key(|it| (it.difference.is_refused, Reverse(lines(it)), it.shared.probes.is_empty()));
            findings.push(self.response_changed(cause, change, &answers, context));
        }

        let config_changed = |cause: Cause, symptom: &Symptom, effect: String| {
            let finding = Finding::new(Code::ConfigChanged, "", "nothing, if the change is meant to do that");
            let (finding, edit) = self.located(finding, cause, symptom, context);
            // A release's new defaults are notes, as in an upgrade.
            let is_default = cause.is_none() && context.stack.is_some() && !effect.contains(terms::SAMPLING);
            Finding { message: format!("{edit}. {effect}"), ..finding }.severity(if is_default {
                Severity::Note
            } else {
                Severity::Warning
            })
        };
        for ((cause, _), (symptom, settings)) in &self.settings {
            let words: indexmap::IndexSet<&str> =
                settings.iter().map(|setting| terms::of(&setting.path).words).collect();
            let (words, settings) = (Vec::from_iter(words).join(", "), in_words(settings));
            findings.push(config_changed(
                *cause,
                symptom,
                format!("No request showed it, but in Envoy it changes {words} ({settings})"),
            ));
        }
        for (edit, reason) in &self.hidden {
            findings.push(config_changed(Some(*edit), &Symptom::default(), format!("Changed, not tested: {reason}")));
        }
        findings
    }
}
