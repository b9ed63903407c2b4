//! Holds each trial's two outcomes against each other, and reports the differences by their causes.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;

use super::annotations::PREFIX;
use super::defaults::{Default, Words};
use super::handler::Source;
use super::log::Tally;
use super::moves::Moves;
use super::outcome::{Fate, Outcome, Part, change, differing};
use super::predict::BY_SLASH;
use super::trials::Trial;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::losers::shown;
use crate::analysis::routing::matches::RequestPart;
use crate::analysis::snapshot::{Snapshot, backends_by_stand_in};
use crate::model::finding::{Change, ChangedRequest, Code, Finding, ResponseChange, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, ObjectKey, field};
use crate::model::pair::{Pair, Side};

/// How many requests a default lists.
const MOST_OF_A_DEFAULT: usize = 20;

/// What findings need beside the moves.
pub struct Context<'c> {
    /// `None` if no request had to be sent.
    pub observed: Option<Pair<(&'c Desired, &'c Snapshot)>>,
    /// The lines of `--requests` by class, and how many it has in all.
    pub log: Option<(&'c Tally, usize)>,
    /// Says how a file of the earlier revision is shown.
    pub earlier_file: &'c dyn Fn(&str) -> String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Cause {
    Default(Default),
    /// An Ingress of one revision, one of its fields, and the cause in words.
    Ingress(Side, ObjectKey, String, String),
}

struct Difference<'t, 'a> {
    trial: &'t Trial<'a>,
    outcomes: Pair<Outcome>,
    details: Vec<String>,
}

/// The annotation behind a part of a predicted answer.
fn annotation_of(part: &Part) -> Option<&'static str> {
    match part {
        Part::Path => Some("rewrite-target"),
        Part::Host => Some("upstream-vhost"),
        Part::Tls | Part::Http2 => Some("backend-protocol"),
        Part::HasHeader("set-cookie") => Some("affinity"),
        Part::HasHeader(_) | Part::Header(_) => Some("enable-cors"),
        Part::Receives(_) => Some("auth-response-headers"),
        Part::RateLimit => Some("limit-rps"),
        Part::Received(_) => Some("x-forwarded-prefix"),
        _ => None,
    }
}

impl<'a> Trial<'a> {
    /// The Ingress that a difference is laid at: the earlier one, unless that only had the controller's 404.
    fn ingress(&self, outcomes: Pair<&Outcome>) -> Option<(Side, &'a Manifest, &str)> {
        let is_later = self.class.ingresses.after.is_some()
            && (outcomes.after.fate != Fate::Unrouted || self.class.ingresses.before.is_none());
        let side = if is_later { Side::After } else { Side::Before };
        self.class.ingresses[side].as_ref().map(|(manifest, field)| (side, *manifest, field.as_str()))
    }

    fn cause(&self, outcomes: Pair<&Outcome>, part: Option<&Part>, moves: &Moves<'_>) -> Option<Cause> {
        let (side, manifest, path) = self.ingress(outcomes)?;
        let ingress = &manifest.id;
        let by = outcomes[side].by.or(part.and_then(annotation_of));
        let at = by
            .map(|name| format!("metadata.annotations.{PREFIX}{name}"))
            .filter(|it| field::get(&manifest.value, it).is_some());
        let is_kept = |side: Side| moves.manifests[side].ingresses.iter().any(|it| it.id == *ingress);
        let words = match (&self.class.widening, &self.class.route, by) {
            _ if is_kept(side.other()) && self.class.marks.both().is_some() => {
                format!("{ingress} or its controller's settings change")
            }
            _ if side == Side::After && !self.class.is_a_move => format!("{ingress} takes these requests now"),
            _ if side == Side::After => format!("{ingress} takes over from the routes of this host"),
            (Some(widening), ..) => widening.clone(),
            (.., Some(BY_SLASH)) => {
                format!("ingress-nginx adds the slash that ends a path of {ingress}, and Envoy does not")
            }
            (_, None, _) => format!("no route takes over {ingress}"),
            (_, Some((route, _)), _) if outcomes.before.fate == Fate::Unrouted => {
                format!("{route} takes paths that no Ingress had")
            }
            (_, Some((route, _)), Some(by)) if at.is_some() || outcomes.before.fate == Fate::Refused => {
                format!("{by} on {ingress} has no equal on {route}")
            }
            (_, Some((route, _)), _) => format!("{route} takes over from {ingress}"),
        };
        let field = at.filter(|_| self.class.widening.is_none() && words.contains("no equal")).unwrap_or(path.into());
        let is_unrouted = outcomes[side].fate == Fate::Unrouted;
        let doubt = match () {
            () if is_unrouted && moves.manifests[side].unread.sources > 0 => {
                ", unless a source that was not read has one"
            }
            () if self.class.has_snippet && by.is_none() => ". A snippet of this host may explain it",
            () => "",
        };
        Some(Cause::Ingress(side, key_of(&manifest.value), field, words + doubt))
    }

    /// The request, and what it tries.
    fn shown(&self) -> String {
        let values =
            self.visit.sample.values.iter().filter(|_| self.purpose.as_ref().is_none_or(|it| it == "with credentials"));
        let values = values.filter_map(|(part, value)| match part {
            RequestPart::Header(name) => Some(format!("{name}: {}", shown(name, value))),
            RequestPart::Cookie(name) => Some(format!("cookie: {name}={}", shown(name, value))),
            RequestPart::Query(name) => Some(format!("?{name}={}", shown(name, value))),
            _ => None,
        });
        let notes = values.chain(self.purpose.clone()).join(", ");
        let request = format!("{} {}", self.visit.method(), self.visit.url());
        if notes.is_empty() { request } else { format!("{request} ({notes})") }
    }
}

impl<'a> Moves<'a> {
    /// The differences, and what was not tested. `untested` are the edits that nothing else could test, of which those
    /// that have been compared here are taken out.
    pub fn findings(&self, context: &Context<'_>, untested: &mut Vec<Finding>) -> Vec<Finding> {
        let mut groups = IndexMap::<(Change, Cause), Vec<Difference<'_, 'a>>>::new();
        let backends = context.observed.map(|both| both.map(|(desired, _)| backends_by_stand_in(desired)));
        let mut plain = HashSet::new();
        for trial in &self.trials.list {
            let outcome = |side: Side| match (&trial.sources[side], &trial.sources[side.other()]) {
                (Source::Known(outcome), _) => Some(outcome.clone()),
                (Source::Sent(case, stated), Source::Known(other)) => {
                    let answer = context.observed?[side].1.answers.get(&case.id())?;
                    let mut outcome = Outcome::observed(answer, other.parts.keys(), &backends.as_ref()?[side]);
                    outcome.parts.extend(stated.parts.clone());
                    // A hash sends equal requests to one of the backends.
                    if !outcome.backends.is_empty() && outcome.backends.is_subset(&stated.backends) {
                        outcome.backends.clone_from(&stated.backends);
                    }
                    Some(outcome)
                }
                _ => None,
            };
            if let Some(outcomes) = Pair::from_fn(outcome).both() {
                // A default is not to blame for what the plain request of its class meets too, which comes first.
                let met = (&trial.class.key, trial.visit.tls, outcomes.as_ref().map(|it| it.summary(it)));
                let is_its_own = trial.default.is_none() || !plain.contains(&met);
                if trial.default.is_none() && !trial.is_of_a_guard {
                    plain.insert(met);
                }
                let changed = change(outcomes.as_ref(), &trial.visit.url()).filter(|_| is_its_own);
                for (key, details) in self.differences(trial, outcomes.as_ref(), changed) {
                    groups.entry(key).or_default().push(Difference { trial, outcomes: outcomes.clone(), details });
                }
            }
        }
        groups.sort_by_key(|(change, cause), _| (matches!(cause, Cause::Default(_)), *change));
        let differ: HashSet<&ObjectKey> = groups
            .keys()
            .filter_map(|(_, cause)| if let Cause::Ingress(_, key, ..) = cause { Some(key) } else { None })
            .collect();
        let mut findings =
            groups.iter().filter_map(|((change, cause), all)| self.finding(*change, cause, all, context)).collect_vec();
        findings.extend(self.account_for_ingresses(&differ, untested, context.earlier_file));
        findings
    }

    /// The ways in which two outcomes differ, each with its details.
    fn differences(
        &self,
        trial: &Trial<'a>,
        outcomes: Pair<&Outcome>,
        changed: Option<Change>,
    ) -> IndexMap<(Change, Cause), Vec<String>> {
        let mut found = IndexMap::<_, Vec<String>>::new();
        if let Some(change) = changed {
            let is_moot = trial.is_of_a_guard && outcomes.iter().all(|it| it.fate != Fate::Refused);
            let cause = match trial.default {
                // Only the location is this trial's, since another has the status.
                Some(Default::TrailingSlash) if outcomes.after.fate != Fate::Redirected => None,
                Some(default) => Some(Cause::Default(default)),
                None => trial.cause(outcomes, None, self).filter(|_| !is_moot),
            };
            // A limit that is gone opens no door.
            let change = if trial.default.is_some() && change == Change::Opened { Change::Altered } else { change };
            found.extend(cause.map(|cause| ((change, cause), Vec::new())));
        }
        if trial.is_of_a_guard || changed.is_some() || outcomes.iter().any(|it| it.fate != Fate::Served) {
            return found;
        }
        for (part, values) in differing(outcomes) {
            let default = Default::of_part(part).filter(|_| trial.class.is_a_move);
            let is_of_its_purpose = match (trial.default, trial.visit.sample.get(&RequestPart::Header("origin".into())))
            {
                (Some(own), _) => own == Default::ForwardedFor && default == Some(own),
                (None, Some(_)) => annotation_of(part) == Some("enable-cors") && default.is_none(),
                (None, None) => !(trial.class.is_on_a_stand_in && default.is_some_and(Default::is_of_the_gateway)),
            };
            let change = if matches!(part, Part::Port | Part::Shares) { Change::Rerouted } else { Change::Altered };
            let cause =
                trial.default.or(default).map(Cause::Default).or_else(|| trial.cause(outcomes, Some(part), self));
            if let Some(cause) = cause.filter(|_| is_of_its_purpose) {
                found
                    .entry((change, cause))
                    .or_default()
                    .push(format!("{part}: {} -> {}", values.before, values.after));
            }
        }
        found
    }

    fn finding(
        &self,
        change: Change,
        cause: &Cause,
        all: &[Difference<'_, 'a>],
        context: &Context<'_>,
    ) -> Option<Finding> {
        let has_many_gateways = self.manifests.iter().any(|it| it.of_kind("Gateway").count() > 1);
        let lines = |trial: &Trial<'_>| {
            let (tally, _) = context.log?;
            match trial.default {
                Some(Default::EscapedSlash) => Some(tally.with_escaped_slash),
                Some(_) => None,
                None => Some(tally.classes.get(trial.class.key.as_ref()?).copied().unwrap_or(0)),
            }
        };
        let request = |Difference { trial, outcomes, details }: &Difference<'_, '_>| {
            let Pair { before, after } = Pair::from_fn(|side| {
                let mark = trial.class.marks[side];
                [outcomes[side].summary(&outcomes[side.other()])].into_iter().chain(mark.map(String::from)).join(" ")
            });
            let gateway = trial.class.gateway.as_ref().filter(|_| has_many_gateways).map(ToString::to_string);
            let (request, details) = (trial.shown(), details.clone());
            ChangedRequest {
                request,
                stands_for: None,
                gateway,
                before,
                after,
                details,
                log_lines: lines(trial).filter(|it| *it > 0),
            }
        };
        // Of the paths of one class, those are left out that show nothing new.
        let news = |it: &&Difference<'_, '_>| {
            let Trial { class, purpose, visit, .. } = it.trial;
            let request =
                (class.key.clone(), purpose.clone(), visit.host.clone(), visit.tls, visit.sample.values.clone());
            (request, it.details.clone(), it.outcomes.as_ref().map(|it| it.summary(it)))
        };
        let classes = all.iter().unique_by(|it| it.trial.class.key.as_ref().filter(|_| it.trial.default.is_none()));
        let share = context.log.zip(classes.map(|it| lines(it.trial)).sum::<Option<usize>>());
        let share = share.map(|((_, total), lines)| lines as f64 / total as f64);

        let (mut finding, edit, requests) = match cause {
            Cause::Ingress(side, key, field, words) => {
                let manifest = all
                    .iter()
                    .filter_map(|it| it.trial.class.ingresses[*side].as_ref())
                    .find(|it| key_of(&it.0.value) == *key)?
                    .0;
                let finding = Finding::new(Code::ResponseChanged, "", "").severity(Severity::Warning);
                (
                    located(finding, *side, manifest, field, context.earlier_file),
                    words.clone(),
                    all.iter().unique_by(news).map(request).collect_vec(),
                )
            }
            Cause::Default(default) => {
                let Words { name, effect, remedy } = default.words();
                let finding = match remedy {
                    "" => Finding::new(Code::DefaultApplies, "", ""),
                    _ => Finding::new(Code::ResponseChanged, "", remedy).severity(Severity::Warning),
                };
                let distinct = all.iter().unique_by(|it| (&it.details, it.trial.default.map(|_| it.trial.shown())));
                let requests = distinct.take(MOST_OF_A_DEFAULT).map(request).collect();
                (finding.object(format!("Default/{name}")), effect.into(), requests)
            }
        };
        let more = if requests.len() > 1 { format!(", and {} more", requests.len() - 1) } else { String::new() };
        finding.message = format!("{}{more}; {edit}", requests[0]);
        finding.response = Some(ResponseChange { change, edit, share, requests, predicted: true }.into());
        Some(finding)
    }
}

/// Points a finding at a field of an object of either revision.
pub fn located(
    finding: Finding,
    side: Side,
    manifest: &Manifest,
    field: &str,
    earlier_file: &dyn Fn(&str) -> String,
) -> Finding {
    let mut finding = manifest.located(finding, field);
    if side == Side::Before {
        finding.file = finding.file.as_deref().map(earlier_file);
    }
    finding
}
