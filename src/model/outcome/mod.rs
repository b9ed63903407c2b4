//! The result tree from which every report is drawn. The JSON report is this tree, so its field names are a contract.

mod recorder;
mod routes;
mod rules;
mod served;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::finding::Finding;
pub use recorder::{Event, Listener, Recorder};
pub use routes::{Access, Cited, Exchanged, Explanation, MapEntry};
pub use rules::{Allow, FailOn, Rules};
pub use served::{Overview, Site, Trace};

pub const SCHEMA: u32 = 1;

/// How the fact of a `diff` begins that counts the errors and warnings of both revisions.
pub const OLD_FAULTS: &str = "there before the change too:";

/// Ordered so that the outcome of a whole is the greatest among its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Nothing was checked.
    #[default]
    Skip,
    Pass,
    Fail,
    /// The environment failed, so there is no verdict.
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub schema: u32,
    /// The subcommand that made the report, which decides how its runs are laid out.
    #[serde(default)]
    pub command: String,
    pub outcome: Outcome,
    /// How the command exited, which the outcome alone does not say after bad input or an interrupt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    pub seconds: f64,
    pub runs: Vec<Run>,
}

impl Report {
    pub fn new(command: &str, seconds: f64, runs: Vec<Run>) -> Self {
        let outcome = runs.iter().map(|run| run.outcome).max().unwrap_or_default();
        Self { schema: SCHEMA, command: command.into(), outcome, exit_code: None, seconds, runs }
    }
}

/// One stack's results: a whole `run`, a matrix cell or an upgrade stop.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// What cut it short was the user's input, which has an exit code of its own.
    #[serde(skip)]
    pub bad_input: bool,
    /// The stack as the user typed it, under the same keys as `stack`.
    pub requested: BTreeMap<String, String>,
    /// What was observed; `None` if nothing started.
    pub stack: Option<ObservedStack>,
    #[serde(default)]
    pub seconds: f64,
    pub phases: Vec<Phase>,
    pub scenarios: Vec<ScenarioResult>,
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probed: Option<Probed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// The requests that were derived from users' manifests, with their answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeResult>,
    /// Every match on every host name, from `check` and `diff`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub map: Vec<MapEntry>,
    /// What `explain` found, for each Gateway that takes its request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub explanations: Vec<Explanation>,
    /// How many requests `diff` sent to both revisions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compared: Option<usize>,
    /// How many of the user's objects the API server judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validated: Option<usize>,
    /// How many of the user's documents were passed over, by kind or reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<String, usize>,
    /// What `crds check` found, or what `crds install` does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crds: Vec<CrdResult>,
    /// What else was learnt, a line each, such as how much traffic was sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
    /// What the whole command found, where this run is the answer, as in `bisect`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conclusion: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrdResult {
    pub name: String,
    /// Such as `served`, `missing` or `changed`.
    pub state: String,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObservedStack {
    pub provider: String,
    pub kubernetes: String,
    pub gateway_api: Option<String>,
    pub channel: Option<String>,
    pub envoy_gateway: Option<String>,
    /// `None` until a proxy has run.
    pub envoy: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    /// Seconds from the start of the run.
    #[serde(default)]
    pub start: f64,
    pub seconds: f64,
    #[serde(default)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScenarioResult {
    pub suite: String,
    pub name: String,
    #[serde(default)]
    pub file: String,
    /// Which round of `--repeat` this was, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    /// It passed on the proxy that scenarios share.
    #[serde(default, rename = "sharedProxy", skip_serializing_if = "std::ops::Not::not")]
    pub shared_proxy: bool,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// Seconds from the start of the run.
    #[serde(default)]
    pub start: f64,
    pub seconds: f64,
    pub steps: Vec<StepResult>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepResult {
    pub line: u32,
    pub verb: String,
    /// The step's line as it stands in the file.
    #[serde(default)]
    pub text: String,
    pub outcome: Outcome,
    pub seconds: f64,
    /// Seconds until the check first held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_pass: Option<f64>,
    #[serde(default)]
    pub expected: Value,
    #[serde(default)]
    pub actual: Value,
    /// The parts of `expected` that did not hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mismatches: Vec<Mismatch>,
    /// The likely causes of a failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
    /// Shell commands that repeat a failed request on a kept sandbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeat: Vec<String>,
}

/// One expectation that did not hold, in words for people.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// The key under `expect`, such as `headers.location`.
    pub key: String,
    pub expected: String,
    pub actual: String,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: expected {}, got {}", self.key, self.expected, self.actual)
    }
}

impl Mismatch {
    pub fn new(key: impl ToString, expected: impl ToString, actual: impl ToString) -> Self {
        Self { key: key.to_string(), expected: expected.to_string(), actual: actual.to_string() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probed {
    pub matches: usize,
    pub of: usize,
}

/// What a verdict on users' manifests covers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// The routes that were read, of those that were found.
    pub routes: Share,
    /// Charts, folders and files that could not be rendered, and may hold more routes.
    pub unread_sources: usize,
    /// Policies that could not be read. What they guard looks open.
    pub unread_policies: Vec<String>,
    /// The matches whose request was answered by their own rule.
    pub matches: Share,
    /// The backends that a request reached.
    pub backends: Share,
    /// The policies of which every setting was seen to act.
    pub policies: Share,
}

impl Coverage {
    /// That of two clusters together.
    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Share, b: Share| Share { covered: a.covered + b.covered, of: a.of + b.of };
        Self {
            routes: sum(self.routes, other.routes),
            unread_sources: self.unread_sources + other.unread_sources,
            unread_policies: [self.unread_policies, other.unread_policies].concat(),
            matches: sum(self.matches, other.matches),
            backends: sum(self.backends, other.backends),
            policies: sum(self.policies, other.policies),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub covered: usize,
    pub of: usize,
}

/// A row of the table that `check` and `upgrade` show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbeResult {
    /// The route, as `Kind/namespace/name`.
    pub object: String,
    /// The match, such as `spec.rules[0].matches[1]`.
    pub field: String,
    pub gateway: String,
    /// Such as `GET http://shop.test/cart`.
    pub request: String,
    /// Such as `200`, `301 to https://shop.test/` or `refused`.
    pub answer: String,
    pub backend: Option<String>,
    /// The path that the backend received, where it is not the request's.
    #[serde(default, rename = "receivedPath", skip_serializing_if = "Option::is_none")]
    pub received_path: Option<String>,
    /// The host that the backend received, where it is not the request's.
    #[serde(default, rename = "receivedHost", skip_serializing_if = "Option::is_none")]
    pub received_host: Option<String>,
    /// What the request tries, where that is more than the match, such as `expired token`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    /// The answer at the previous stop, where it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
