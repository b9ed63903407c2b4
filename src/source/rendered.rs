//! What rendering gives: objects, and an account of all that could not be turned into objects.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::path::PathBuf;

use indexmap::IndexMap;
use itertools::Itertools;

use super::pins::Pins;
use super::stand_in::StandIn;
use crate::model::error::Error;
use crate::model::finding::{Code, Finding, Location};
use crate::model::k8s::reference::is_route;
use crate::model::k8s::unchecked::{Unchecked, Why, digest};
use crate::model::k8s::{Hold, LiveConditions, ObjectKey, Resource, Unread};

/// How many subjects one finding names.
const NAMED: usize = 8;

/// How the subject of a gap starts if it is a chart.
pub const CHART: &str = "the chart ";

/// The remedy for a Kustomization or an Application whose folder is not there.
pub const CORRECT_THE_PATH: &str = "correct `path`, or leave it out with --exclude";

pub const RENDER_IT: &str = "have a command of your own render it, with `gatelab check --render 'COMMAND'`";

#[derive(Clone, Default)]
pub struct Rendered {
    pub resources: Vec<Resource>,
    pub gaps: Vec<Gap>,
    pub findings: Vec<Finding>,
    /// Mistakes in the input, which stop the run if it is for this cluster.
    pub errors: Vec<Error>,
    /// Manifests that are not valid YAML. They stop the run too, except that `diff` goes on past an old one.
    pub unparsed: Vec<Gap>,
    /// Why an input that the user named gave nothing.
    pub failed: Option<Error>,
    pub has_charts: bool,
    pub stand_ins: Vec<StandIn>,
    pub pins: Pins,
    /// The files that went into it.
    pub files: HashSet<PathBuf>,
    /// The folders that Flux or Argo CD was pointed at.
    pub folders: HashSet<PathBuf>,
    /// The files, by their shown names, that were a release's values or a template that gave objects.
    pub accounted: HashSet<String>,
    pub holds: HashMap<ObjectKey, Hold>,
    /// It is all that Flux or Argo CD deploys to a cluster, so an object that it lacks is not there.
    pub is_whole_cluster: bool,
    pub live_conditions: Option<LiveConditions>,
    /// The ConfigMaps, by name, whose data went into a chart's values.
    pub values_from: HashSet<String>,
    /// What was read, goes into no sandbox, and can stop traffic.
    pub unchecked: Vec<Unchecked>,
    /// How many objects or files were skipped, by kind or by reason.
    pub skipped: BTreeMap<String, usize>,
}

impl Rendered {
    pub fn absorb(&mut self, other: Self) {
        self.resources.extend(other.resources);
        self.gaps.extend(other.gaps);
        self.findings.extend(other.findings);
        self.errors.extend(other.errors);
        self.unparsed.extend(other.unparsed);
        self.failed = self.failed.take().or(other.failed);
        self.has_charts |= other.has_charts;
        self.stand_ins.extend(other.stand_ins);
        self.pins.absorb(other.pins);
        self.files.extend(other.files);
        self.folders.extend(other.folders);
        self.accounted.extend(other.accounted);
        self.holds.extend(other.holds);
        self.unchecked.extend(other.unchecked);
        self.values_from.extend(other.values_from);
        for (what, count) in other.skipped {
            *self.skipped.entry(what).or_default() += count;
        }
    }

    pub fn skip(&mut self, what: &str) {
        *self.skipped.entry(what.into()).or_default() += 1;
    }
}

/// A chart, folder, file or object that could not be read.
#[derive(Clone)]
pub struct Gap {
    pub subject: String,
    pub cause: String,
    pub remedy: String,
    pub at: Location,
    pub contents: Contents,
    /// Whether it may hold more than `contents`.
    pub is_source: bool,
    /// It is not meant to be deployed. It is listed, but does not count against the coverage.
    pub is_note: bool,
    /// It is no gap after all if some release turns out to use its file.
    pub is_provisional: bool,
    /// An edit to it may open a route, although `contents` has no SecurityPolicy.
    pub is_access_control: bool,
    pub why: Why,
    /// For a folder of Flux or Argo CD, the namespace that it is for.
    pub deploys_to: Option<String>,
    /// As `Unchecked::digest`.
    pub digest: Option<u64>,
}

/// What something that was not read is known to hold.
#[derive(Clone, Default)]
pub struct Contents {
    pub routes: usize,
    pub policies: Vec<String>,
    /// Words from which the names of its routes may be made, such as a release's name.
    pub names: Vec<String>,
    /// Empty if it is not known.
    pub namespace: String,
}

impl Contents {
    pub fn add(&mut self, other: Self) {
        self.routes += other.routes;
        self.policies.extend(other.policies);
        self.names.extend(other.names);
    }

    /// Counts a route or a policy of which only the kind and the file are known.
    pub fn count(&mut self, kind: &str, file: &str) {
        if is_route(kind) { self.routes += 1 } else { self.policies.push(format!("a {kind} in {file}")) }
    }

    pub fn has_security_policy(&self) -> bool {
        self.policies.iter().any(|policy| policy.contains("SecurityPolicy"))
    }

    pub fn is_empty(&self) -> bool {
        self.routes == 0 && self.policies.is_empty()
    }
}

impl Gap {
    /// The error's help becomes the remedy.
    pub fn new(subject: impl Display, at: Location, error: Error) -> Self {
        let remedy = error.help.unwrap_or_else(|| RENDER_IT.into());
        let contents = Contents::default();
        Self {
            why: if remedy == CORRECT_THE_PATH { Why::Broken } else { Why::Unread },
            subject: subject.to_string(),
            cause: error.message,
            remedy,
            at,
            contents,
            is_source: true,
            is_note: false,
            is_provisional: false,
            is_access_control: false,
            deploys_to: None,
            digest: None,
        }
    }

    pub fn error(&self) -> Error {
        Error::input(format!("{}: {} could not be read: {}", self.at, self.subject, self.cause))
    }

    /// The error from which it was made.
    pub fn mistake(&self) -> Error {
        Error::input(&self.cause).help(&self.remedy)
    }

    /// One whose path is wrong deploys nothing.
    pub fn deploying_to(self, namespace: &str) -> Self {
        Self { deploys_to: (self.why == Why::Unread).then(|| namespace.into()), ..self }
    }

    pub fn holding(self, contents: Contents) -> Self {
        Self { contents, ..self }
    }

    /// Says what it is made of, so that `diff` notices an edit to that and to nothing else.
    pub fn made_of(self, content: impl Hash) -> Self {
        Self { digest: Some(digest(content)), ..self }
    }

    fn unchecked(&self, warning: &Finding) -> Unchecked {
        Unchecked {
            subject: self.subject.clone(),
            object: None,
            at: self.at.clone(),
            why: self.why,
            cause: self.cause.clone(),
            remedy: self.remedy.clone(),
            digest: self.digest,
            is_access_control: self.is_access_control || self.contents.has_security_policy(),
            has_contents: !self.contents.is_empty(),
            names: self.contents.names.clone(),
            warning: Some(warning.message.clone()),
        }
    }

    /// Whether a route of this name may be among those that were not read.
    pub fn may_hold(&self, namespace: &str, name: &str) -> bool {
        let is_made_of = |word: &String| {
            name == word || name.starts_with(&format!("{word}-")) || name.ends_with(&format!("-{word}"))
        };
        !self.is_note
            && ["", namespace].contains(&self.contents.namespace.as_str())
            && self.contents.names.iter().any(is_made_of)
    }
}

/// Counts the gaps, makes one finding of all that have the same cause, and adds each to `unchecked`.
pub fn account(mut gaps: Vec<Gap>, unchecked: &mut Vec<Unchecked>) -> (Unread, Vec<Finding>) {
    let mut seen = HashSet::new();
    gaps.retain(|gap| {
        seen.insert((gap.subject.clone(), gap.at.clone(), gap.contents.names.clone(), gap.contents.namespace.clone()))
    });
    let counted = || gaps.iter().filter(|gap| !gap.is_note);
    let unread = Unread {
        routes: counted().map(|gap| gap.contents.routes).sum(),
        sources: counted().filter(|gap| gap.is_source).count(),
        namespaces: counted().filter_map(|gap| gap.deploys_to.clone()).collect(),
        policies: counted().flat_map(|gap| gap.contents.policies.clone()).collect(),
    };
    let mut groups: IndexMap<_, Vec<&Gap>> = IndexMap::new();
    for gap in &gaps {
        groups.entry((&gap.cause, gap.contents.is_empty())).or_default().push(gap);
    }
    groups.sort_by_cached_key(|(_, is_empty), _| *is_empty);
    let mut findings = Vec::new();
    for group in groups.values() {
        let warning = finding(group);
        unchecked.extend(group.iter().filter(|gap| !gap.is_note).map(|gap| gap.unchecked(&warning)));
        findings.push(warning);
    }
    (unread, findings)
}

fn finding(group: &[&Gap]) -> Finding {
    let mut subjects: IndexMap<&str, usize> = IndexMap::new();
    for gap in group {
        *subjects.entry(&gap.subject).or_default() += 1;
    }
    subjects.sort_by(|_, a, _, b| b.cmp(a));
    let times = |(subject, count): (&&str, &usize)| {
        if *count == 1 { subject.to_string() } else { format!("{subject} ({count} times)") }
    };
    let first = group.iter().find(|gap| subjects.get_index_of(gap.subject.as_str()) == Some(0)).unwrap_or(&group[0]);
    let mut names: Vec<String> = subjects.iter().map(times).collect();
    let is_one = names.len() == 1;
    if !is_one && names.iter().all(|name| name.starts_with(CHART)) {
        for name in &mut names {
            name.replace_range(..CHART.len(), "");
        }
        names[0].insert_str(0, "the charts ");
    }
    let subject = format!("{} {}", list(names), if is_one { "was" } else { "were" });
    if first.is_note {
        return Finding::new(Code::LeftOut, format!("{subject} left out: {}", first.cause), &first.remedy)
            .at(&first.at);
    }
    let mut message = format!("{subject} not read: {}", first.cause);
    let policies: Vec<String> = group.iter().flat_map(|gap| gap.contents.policies.clone()).unique().collect();
    match group.iter().map(|gap| gap.contents.routes).sum() {
        0 if policies.is_empty() && first.is_source => message += "; no route is known to be there",
        0 => {}
        1 => message += "; 1 route was not checked",
        routes => message += &format!("; {routes} routes were not checked"),
    }
    if !policies.is_empty() {
        message += &format!("; what is guarded by {} looks open", list(policies));
    }
    Finding::new(Code::NotRendered, message, &first.remedy).at(&first.at)
}

fn list(mut items: Vec<String>) -> String {
    if items.len() > NAMED + 1 {
        let more = items.split_off(NAMED).len();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
