//! Groups differences by their cause, and writes each group as a finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::accounting::Fate;
use super::edit::{Edit, Place};
use super::edits::Edits;
use super::symptom::Symptom;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::xds::terms;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Replay, SharedCase};
use crate::analysis::snapshot::configuration::{SettingChange, in_words, severity_of_default};
use crate::analysis::snapshot::difference::Difference;
use crate::model::finding::{Change, ChangedRequest, Code, Finding, Location, ResponseChange, Severity};
use crate::model::k8s::reference::is_policy;
use crate::model::pair::{Pair, Side};

/// A change of release, or of the controller's settings, which explains what no edit to an object does.
pub struct StackMove {
    pub description: String,
    pub at: Option<Location>,
}

/// An index in the list of edits, or `None` if no edit explains a difference.
type Cause = Option<usize>;

struct Answered<'a> {
    shared: &'a SharedCase<'a>,
    symptom: Symptom,
    difference: Difference,
}

impl Answered<'_> {
    fn is_compared_elsewhere(&self, context: &Context<'_>) -> bool {
        let host = &self.shared.cases.after.request.host;
        Side::BOTH
            .into_iter()
            .any(|side| self.symptom.rules[side].is_none() && (context.is_served_otherwise)(side, host))
    }
}

pub struct Differences<'a> {
    revisions: Pair<&'a Desired>,
    edits: &'a Edits<'a>,
    answers: IndexMap<Cause, Vec<Answered<'a>>>,
    /// By cause and, for those that have none, by what the settings are for.
    settings: IndexMap<(Cause, &'static str), (Symptom, BTreeSet<SettingChange>)>,
    /// What became of each edit, beside the differences that it caused.
    pub(super) fates: Vec<(usize, Fate)>,
    /// The indices of the edits to access control.
    pub(super) access_control: HashSet<usize>,
}

/// What the findings need beside the differences.
pub struct Context<'a> {
    pub stack: Option<&'a StackMove>,
    pub replay: Option<&'a Replay>,
    /// The later revision's own findings.
    pub findings: &'a [Finding],
    /// Whether something other than a route answers for a host in one revision, and is compared elsewhere.
    pub is_served_otherwise: &'a dyn Fn(Side, &str) -> bool,
    /// Says how a file of the earlier revision is shown.
    pub earlier_file: &'a dyn Fn(&str) -> String,
}

impl<'a> Differences<'a> {
    pub(super) fn new(revisions: Pair<&'a Desired>, edits: &'a Edits<'a>) -> Self {
        Self {
            revisions,
            edits,
            answers: IndexMap::new(),
            settings: IndexMap::new(),
            fates: Vec::new(),
            access_control: HashSet::new(),
        }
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

    /// Leaves out a setting if its edit has changed answers, and those say enough about it.
    pub(super) fn add_setting(&mut self, cause: Cause, symptom: Symptom, setting: SettingChange) {
        let term = terms::of(&setting.path);
        if let Some(index) = cause
            && self.answers.contains_key(&cause)
            && is_shown_by_answers(term, &self.edits.list[index])
        {
            return;
        }
        let group = (cause, if cause.is_some() { "" } else { term.words });
        self.settings.entry(group).or_insert((symptom, BTreeSet::new())).1.insert(setting);
    }

    /// The ways in which an edit was found to change answers.
    pub(super) fn changes_by(&self, edit: usize) -> Vec<Change> {
        self.answers.get(&Some(edit)).into_iter().flatten().map(|it| it.difference.change).unique().collect()
    }

    pub(super) fn has_settings_by(&self, edit: usize) -> bool {
        self.settings.contains_key(&(Some(edit), ""))
    }

    /// Points a finding at its cause, and says what that is.
    fn located(&self, finding: Finding, cause: Cause, symptom: &Symptom, context: &Context<'_>) -> (Finding, String) {
        let Some(edit) = cause.map(|index| &self.edits.list[index]) else {
            return self.located_without_edit(finding, symptom, context);
        };
        let tried_keys = symptom.subjects.iter().map(|subject| subject.key());
        let key = symptom.keys.iter().copied().chain(tried_keys).find(|key| edit.touches(key));
        let Place { field, side, mut location } = edit.place(key);
        if side == Side::Before {
            location.file = (context.earlier_file)(&location.file);
        }
        let finding = finding.object(&edit.manifest().id).field(field).at(&location);
        let overrides =
            context.findings.iter().find(|it| it.code == Code::PolicyOverridden && it.object == finding.object);
        let effect = overrides.map(|it| format!("; {}", it.message)).unwrap_or_default();
        let description = format!("{} {}{effect}", edit.manifest().id, edit.describe());
        (finding, description)
    }

    fn located_without_edit(
        &self,
        mut finding: Finding,
        symptom: &Symptom,
        context: &Context<'_>,
    ) -> (Finding, String) {
        let route = symptom.rules.after.as_ref().map(|rule| &rule.route);
        if let Some(object) = route.or(symptom.gateways.after.as_ref()) {
            finding = self.revisions.after.located(finding, object, "spec");
        }
        let Some(StackMove { description, at }) = context.stack else {
            return (finding, "no edit to this object or to its policies explains it".into());
        };
        finding.field = None;
        if let Some(location) = at {
            finding = finding.at(location);
        }
        (finding, description.clone())
    }

    /// One entry for each way in which a request is shown. The logged requests of one rule are shown alike.
    fn requests(&self, answers: &[&Answered<'_>], replay: Option<&Replay>) -> Vec<ChangedRequest> {
        let has_many_gateways = self.revisions.after.objects.keys().filter(|key| key.kind == "Gateway").count() > 1;
        let mut alike = IndexMap::<_, Vec<&Answered<'_>>>::new();
        for answered in answers {
            let gateway = has_many_gateways.then(|| answered.shared.cases.after.gateway.to_string());
            alike.entry((answered.shared.to_string(), gateway)).or_default().push(answered);
        }
        let entry = |((request, gateway), all): ((String, Option<String>), Vec<&Answered<'_>>)| {
            let Answered { shared, difference, .. } = all[0];
            let (Pair { before, after }, details) = if shared.is_only_logged() {
                difference.without_request(&shared.cases.after.request.host)
            } else {
                (difference.answers.clone(), difference.details.iter().map(ToString::to_string).collect())
            };
            let logged: Vec<usize> = all.iter().flat_map(|it| it.shared.logged.iter().copied()).collect();
            let log_lines = match replay {
                Some(replay) if !logged.is_empty() => Some(replay.lines_of(logged.into_iter())),
                _ => None,
            };
            ChangedRequest { request, stands_for: shared.stands_for(), gateway, before, after, details, log_lines }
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
        let finding = Finding::new(Code::ResponseChanged, "", "").severity(Severity::Warning);
        let (finding, edit) = self.located(finding, cause, &answers[0].symptom, context);
        let logged = answers.iter().flat_map(|it| it.shared.logged.iter().copied());
        let share = context.replay.map(|replay| replay.lines_of(logged) as f64 / replay.lines as f64);
        let more = if requests.len() > 1 { format!(", and {} more", requests.len() - 1) } else { String::new() };
        let message = format!("{}{more}; {edit}", requests[0]);
        Finding {
            message,
            response: Some(Box::new(ResponseChange { change, edit, share, requests, predicted: false })),
            ..finding
        }
    }

    /// They are warnings, which the command's rules then make errors. What was opened comes first.
    pub fn findings(&self, context: &Context<'_>) -> Vec<Finding> {
        let mut groups: Vec<(Change, Cause, Vec<&Answered<'_>>)> = Vec::new();
        for (cause, answers) in &self.answers {
            let mut by_change = BTreeMap::<Change, Vec<&Answered<'_>>>::new();
            for answered in answers.iter().filter(|it| !it.is_compared_elsewhere(context)) {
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

        for ((cause, _), (symptom, settings)) in &self.settings {
            let words = settings.iter().map(|setting| terms::of(&setting.path).words).unique().join(", ");
            let (mut finding, edit) = self.located(Finding::new(Code::ConfigChanged, "", ""), *cause, symptom, context);
            finding.message = Finding::of_configuration(edit, format!("{words} ({})", in_words(settings))).message;
            finding.is_access_control =
                cause.is_some_and(|edit| self.access_control.contains(&edit) && self.changes_by(edit).is_empty());
            let is_new_default = cause.is_none() && context.stack.is_some();
            findings.push(if is_new_default { finding.severity(severity_of_default(settings)) } else { finding });
        }
        findings.extend(self.fates.iter().filter_map(|(edit, fate)| self.of_fate(*edit, fate, context)));
        findings
    }

    fn of_fate(&self, index: usize, fate: &Fate, context: &Context<'_>) -> Option<Finding> {
        let edit = &self.edits.list[index];
        let description = format!("{} {}", edit.manifest().id, edit.describe());
        let finding = match fate {
            Fate::Shared => return None,
            Fate::NoEffect(why) => Finding::new(Code::NoEffect, format!("it {}: {why}", edit.describe()), ""),
            Fate::Untested(why) => Finding {
                is_access_control: self.access_control.contains(&index),
                ..Finding::untested(description, why, "")
            },
        };
        Some(self.located(finding, Some(index), &Symptom::default(), context).0)
    }
}

/// Whether the answers that an edit has changed say all that there is to say about its effect on these settings.
fn is_shown_by_answers(term: &Term, edit: &Edit<'_>) -> bool {
    let manifest = edit.manifest();
    // A rule brings all of its settings along, and so does a policy with a target and one setting.
    let is_rule = edit.is_in_a_rule() && !is_policy(&manifest.id.kind);
    let has_one_setting =
        edit.is_whole_object() && manifest.value["spec"].as_object().is_some_and(|spec| spec.len() <= 2);
    let is_side_effect = !term.keys.iter().any(|key| edit.touches(key));
    term.is_tried || term.keys.contains(&edit.key.as_str()) || is_rule || has_one_setting || is_side_effect
}
