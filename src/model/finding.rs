//! Findings: problems that gatelab noticed by itself.

use std::fmt::{self, Display};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// What follows the edit in the message of a `config-changed`.
const UNTESTED: &str = "Changed, not tested:";
const ONLY_IN_ENVOY: &str = "No request showed it, but in Envoy it changes";

/// A place in a user's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: String,
    /// Lines count from 1. It is 0 in an input that has none, such as a cluster.
    pub line: u32,
    /// Of the Terraform resource that is there.
    pub address: Option<String>,
}

impl Location {
    pub fn new(file: impl Into<String>, line: u32) -> Self {
        Self { file: file.into(), line, address: None }
    }

    /// For an input that has no lines.
    pub fn whole(name: impl Into<String>) -> Self {
        Self::new(name, 0)
    }

    pub fn line(&self) -> Option<u32> {
        (self.line > 0).then_some(self.line)
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line().map_or(Ok(()), |line| write!(f, ":{line}"))?;
        self.address.as_ref().map_or(Ok(()), |address| write!(f, " ({address})"))
    }
}

/// An object as reports name it: `Kind/namespace/name`. Unlike an `ObjectKey` it has no group, because a saved report
/// does not say one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct ObjectName {
    pub kind: String,
    /// `None` for a cluster-wide object.
    pub namespace: Option<String>,
    /// `None` where there is only one of the kind, as with the controller's settings.
    pub name: Option<String>,
}

impl Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        for part in self.namespace.iter().chain(&self.name) {
            write!(f, "/{part}")?;
        }
        Ok(())
    }
}

impl From<&str> for ObjectName {
    fn from(text: &str) -> Self {
        let mut parts: Vec<String> = text.splitn(3, '/').map(String::from).collect();
        let kind = parts.remove(0);
        let name = parts.pop();
        Self { kind, namespace: parts.pop(), name }
    }
}

impl From<String> for ObjectName {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<ObjectName> for String {
    fn from(object: ObjectName) -> Self {
        object.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    MissingCrd,
    KubernetesTooOld,
    StoredVersion,
    PolicyDenied,
    VersionNotServed,
    ObjectRejected,
    FieldPruned,
    KindIgnored,
    NotAccepted,
    ConfigRejected,
    ConfigStalled,
    ControllerCrashed,
    UnknownReference,
    DefinedTwice,
    UnexpectedAnswer,
    RedirectLoop,
    PolicyNotEnforced,
    PolicyOverridden,
    InvalidSecret,
    StatusWarning,
    NotExercised,
    NoBackend,
    NoLongerChecked,
    AllowUnused,
    SettingsChanged,
    ResponseChanged,
    ConfigChanged,
    NoEffect,
    Fixed,
    AnnotationIgnored,
    RouteHidden,
    RouteOrder,
    BackendProtocol,
    DefaultApplies,
    NetworkPolicy,
    StatusChanged,
    StatusDiffers,
    RequestsDropped,
    DefaultAdded,
    Deprecated,
    LeftBehind,
    MixedChannels,
    NotRendered,
    PolicyUnattached,
    VersionSkew,
    NotProbed,
    Assumed,
    LeftOut,
    StandIn,
    Adapted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Code {
    fn severity(self) -> Severity {
        match self {
            Self::VersionSkew
            | Self::NotExercised
            | Self::NotProbed
            | Self::NoEffect
            | Self::Fixed
            | Self::DefaultApplies
            | Self::Assumed
            | Self::LeftOut
            | Self::StandIn
            | Self::Adapted => Severity::Note,
            Self::RequestsDropped
            | Self::DefaultAdded
            | Self::Deprecated
            | Self::LeftBehind
            | Self::MixedChannels
            | Self::NotRendered
            | Self::PolicyOverridden
            | Self::ConfigChanged
            | Self::AnnotationIgnored
            | Self::RouteHidden
            | Self::RouteOrder
            | Self::BackendProtocol
            | Self::NetworkPolicy
            | Self::StatusWarning
            | Self::StatusDiffers
            | Self::NoBackend
            | Self::AllowUnused
            | Self::SettingsChanged
            | Self::PolicyUnattached => Severity::Warning,
            _ => Severity::Error,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub object: Option<ObjectName>,
    pub field: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Of the Terraform resource that makes the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The entry of that line that the finding is about, unless it could hold a credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The phase of an upgrade after which it first showed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// It was already so at an upgrade's first stop, or in the earlier revision of a `diff`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preexisting: bool,
    /// The reason for which `gatelab.yaml` accepts it, which makes it a note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    /// For a `config-changed` of `diff`: neither a request nor Envoy's configuration could show what the edit does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untested: bool,
    /// For a `config-changed` of `diff`: the edit is to access control, so it may open something.
    #[serde(default, rename = "accessControl", skip_serializing_if = "std::ops::Not::not")]
    pub is_access_control: bool,
    /// For a `response-changed` of `diff`.
    #[serde(flatten)]
    pub response: Option<Box<ResponseChange>>,
    pub message: String,
    /// Empty where there is nothing to do.
    pub remedy: String,
}

/// What became of a request, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// It was refused or had no route, and is served now.
    Opened,
    Closed,
    /// Another backend gets it.
    Rerouted,
    Altered,
}

/// The requests that one edit changes in one way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResponseChange {
    pub change: Change,
    /// The edit, in words.
    pub edit: String,
    /// Of the lines of `--requests`, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    pub requests: Vec<ChangedRequest>,
    /// One side of the requests, or both, is an Ingress's, whose answers are predicted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub predicted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedRequest {
    pub request: String,
    /// All the requests that the same rules take, such as `https://shop.test, any method, under /files`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_for: Option<String>,
    /// Where there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Such as `401` or `200 from admin`.
    pub before: String,
    pub after: String,
    /// The other parts that differ, such as a header.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// How many lines of `--requests` it stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_lines: Option<usize>,
}

impl ChangedRequest {
    /// Such as `401 -> 200 from admin` or `cart -> payments`, unless they are equal.
    pub fn answers(&self) -> Option<String> {
        let (before, after) = match [&self.before, &self.after].map(|answer| answer.strip_prefix("200 from ")) {
            [Some(before), Some(after)] => (before, after),
            _ => (&*self.before, &*self.after),
        };
        (before != after).then(|| format!("{before} -> {after}"))
    }

    /// The answers, and then the details.
    pub fn difference(&self) -> String {
        self.answers().iter().chain(&self.details).join("; ")
    }
}

impl Display for ChangedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.request, self.difference())
    }
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Opened => "opened",
            Self::Closed => "closed",
            Self::Rerouted => "rerouted",
            Self::Altered => "altered",
        }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Finding {
    /// A finding with its code's usual severity.
    pub fn new(code: Code, message: impl Display, remedy: impl Display) -> Self {
        Self {
            code,
            severity: code.severity(),
            object: None,
            field: None,
            file: None,
            line: None,
            address: None,
            source: None,
            phase: None,
            preexisting: false,
            allowed: None,
            untested: false,
            is_access_control: false,
            response: None,
            message: message.to_string(),
            remedy: remedy.to_string(),
        }
    }

    /// The finding for an edit that `diff` could not test.
    pub fn untested(edit: impl Display, reason: impl Display, remedy: impl Display) -> Self {
        Self { untested: true, ..Self::new(Code::ConfigChanged, format!("{edit}. {UNTESTED} {reason}"), remedy) }
    }

    /// The finding for an edit that only Envoy's configuration showed.
    pub fn of_configuration(edit: impl Display, effect: impl Display) -> Self {
        Self::new(Code::ConfigChanged, format!("{edit}. {ONLY_IN_ENVOY} {effect}"), "")
    }

    /// For a difference of `diff`, the edit in words, and the rest of what a `config-changed` says.
    pub fn edit_and_effect(&self) -> Option<(&str, &str)> {
        if let Some(response) = &self.response {
            return Some((&response.edit, ""));
        }
        let start = [UNTESTED, ONLY_IN_ENVOY].iter().find_map(|words| self.message.find(&format!(". {words}")))?;
        Some((&self.message[..start], &self.message[start + 2..]))
    }

    pub fn object(mut self, object: impl Into<ObjectName>) -> Self {
        self.object = Some(object.into());
        self
    }

    pub fn is_about(&self, object: impl Into<ObjectName>) -> bool {
        self.object == Some(object.into())
    }

    /// Its object, for a sentence. A finding that has none is about the stack.
    pub fn subject(&self) -> String {
        self.object.as_ref().map_or("the stack".into(), ObjectName::to_string)
    }

    pub fn field(mut self, field: impl Display) -> Self {
        self.field = Some(field.to_string());
        self
    }

    pub fn at(mut self, location: &Location) -> Self {
        self.file = Some(location.file.clone());
        self.line = location.line();
        self.address.clone_from(&location.address);
        self
    }

    pub fn location(&self) -> Option<Location> {
        Some(Location { file: self.file.clone()?, line: self.line.unwrap_or_default(), address: self.address.clone() })
    }

    pub fn severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
