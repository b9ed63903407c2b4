//! What becomes of a request, in the same terms whether it was predicted or Envoy gave it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use itertools::Itertools;

use crate::analysis::case::VARIES;
use crate::analysis::envoy_gateway::policies::oidc;
use crate::analysis::snapshot::{Answer, Observed, Status};
use crate::model::finding::Change;
use crate::model::k8s::ObjectKey;
use crate::model::pair::Pair;

pub const SET: &str = "set";
pub const ABSENT: &str = "absent";
pub const NONE: &str = "none";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fate {
    #[default]
    Unrouted,
    Refused,
    Redirected,
    Served,
}

/// What is compared beside the status and the backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Path,
    Host,
    Tls,
    Http2,
    /// Whether the response has a header.
    HasHeader(&'static str),
    /// A header of the response that is a list.
    Header(&'static str),
    /// Whether the backend gets a header.
    Receives(String),
    Received(&'static str),
    ClientsForwardedFor,
    // The rest is read from the manifests, since no quick request shows it.
    Port,
    Shares,
    Timeout,
    BodyLimit,
    RateLimit,
}

pub type Parts = BTreeMap<Part, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub fate: Fate,
    /// Empty where only the backend decides it, or where nothing depends on it.
    pub status: String,
    pub location: Option<String>,
    pub backends: BTreeSet<(String, String)>,
    pub parts: Parts,
    /// For a prediction, the annotation or setting that decides it.
    pub by: Option<&'static str>,
}

impl Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path => f.write_str("received path"),
            Self::Host => f.write_str("received host"),
            Self::Tls => f.write_str("TLS to the backend"),
            Self::Http2 => f.write_str("HTTP/2 to the backend"),
            Self::HasHeader(name) | Self::Header(name) => write!(f, "header {name}"),
            Self::Receives(name) => write!(f, "received header {name}"),
            Self::Received(name) => write!(f, "received header {name}"),
            Self::ClientsForwardedFor => f.write_str("a client's own x-forwarded-for"),
            Self::Port => f.write_str("the Service's port, by the manifests"),
            Self::Shares => f.write_str("shares, by the manifests"),
            Self::Timeout => f.write_str("longest wait for the backend, by the manifests"),
            Self::BodyLimit => f.write_str("largest body, by the manifests"),
            Self::RateLimit => f.write_str("rate limit, by the manifests"),
        }
    }
}

/// The items of a header, in one order and case.
pub fn as_list(value: &str) -> String {
    super::annotations::list(&value.to_lowercase()).iter().sorted().join(", ")
}

pub fn on_or_off(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}

impl Part {
    /// `None` if no reply can show it.
    fn of(&self, reply: &Observed) -> Option<String> {
        let has = |is_there: bool| if is_there { SET } else { ABSENT }.to_owned();
        let value = match self {
            Self::HasHeader(name) => has(reply.headers.contains_key(*name)),
            Self::Header(name) => {
                reply.headers.get(*name).filter(|it| !it.is_empty()).map_or(ABSENT.into(), |it| as_list(it))
            }
            _ if reply.backend.is_none() => return None,
            Self::Path => reply.path.split('?').next()?.into(),
            Self::Host => reply.host.split(':').next()?.into(),
            Self::Tls => on_or_off(reply.encrypted),
            Self::Http2 => on_or_off(reply.protocol.starts_with("HTTP/2")),
            Self::Receives(name) => has(reply.received.contains_key(name)),
            Self::Received(name) => reply.received.get(*name).map_or(ABSENT, String::as_str).into(),
            Self::ClientsForwardedFor => {
                if reply.received.get("x-forwarded-for")?.starts_with("gatelab") { "passed on" } else { "replaced" }
                    .into()
            }
            Self::Port | Self::Shares | Self::Timeout | Self::BodyLimit | Self::RateLimit => return None,
        };
        (!value.is_empty()).then_some(value)
    }
}

impl Outcome {
    pub fn new(fate: Fate, status: impl ToString, by: &'static str) -> Self {
        Self { fate, status: status.to_string(), by: Some(by), ..Self::default() }
    }

    pub fn not_found() -> Self {
        Self { status: "404".into(), ..Self::default() }
    }

    pub fn redirect(status: u64, location: String, by: &'static str) -> Self {
        Self { location: Some(location), ..Self::new(Fate::Redirected, status, by) }
    }

    /// Envoy's answer, with the `wanted` parts. `backends` has each Backend by the Service that stands in for it.
    pub fn observed<'p>(
        answer: &Answer,
        wanted: impl Iterator<Item = &'p Part>,
        backends: &BTreeMap<ObjectKey, ObjectKey>,
    ) -> Self {
        let Some(reply) = answer.replies.iter().max_by_key(|it| it.backend.is_some()) else { return Self::default() };
        let details = answer.log.as_ref().map_or("", |log| &log.details);
        let is_login = ["denied", oidc::RESPONSE_DETAIL].iter().any(|word| details.contains(word))
            || answer.location().is_some_and(|location| location.contains(VARIES));
        let fate = match reply.status {
            _ if reply.backend.is_some() => Fate::Served,
            Status::Http(300..400) if !is_login => Fate::Redirected,
            Status::Http(..300) => Fate::Served,
            Status::Http(_) | Status::Grpc(_) if details != "route_not_found" => Fate::Refused,
            _ => Fate::Unrouted,
        };
        let services = answer.replies.iter().filter_map(|it| it.backend.as_ref());
        let keys = services.map(|service| backends.get(service).unwrap_or(service));
        Self {
            fate,
            status: answer.replies.iter().map(|it| &it.status).unique_by(ToString::to_string).join(", "),
            location: answer.location().filter(|_| !is_login).map(String::from),
            backends: keys.map(|key| (key.namespace.clone(), key.name.clone())).collect(),
            parts: wanted.filter_map(|part| Some((part.clone(), part.of(reply)?))).collect(),
            by: None,
        }
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.fate, Fate::Served | Fate::Redirected)
    }

    /// Such as `200 from cart` or `308 to https://shop.test/`. A backend has its namespace if `other` needs that.
    pub fn summary(&self, other: &Self) -> String {
        let has_one_namespace = self.backends.iter().chain(&other.backends).map(|(namespace, _)| namespace).all_equal();
        let name = |(namespace, name): &(String, String)| {
            if has_one_namespace { name.clone() } else { format!("{namespace}/{name}") }
        };
        match &self.location {
            Some(location) => format!("{} to {location}", self.status),
            None if self.backends.is_empty() => self.status.clone(),
            None => format!("{} from {}", self.status, self.backends.iter().map(name).join(", ")),
        }
    }
}

/// How the status, the backend or the target of a redirect has changed. `url` is the request's.
pub fn change(outcomes: Pair<&Outcome>, url: &str) -> Option<Change> {
    let Pair { before, after } = outcomes;
    let target = |it: &Outcome| url::Url::parse(url).ok()?.join(it.location.as_ref()?).ok();
    match (before.is_answered(), after.is_answered()) {
        (false, false) => None,
        (false, true) if after.fate == Fate::Served => Some(Change::Opened),
        (false, true) => Some(Change::Altered),
        (true, false) => Some(Change::Closed),
        _ if before.fate != after.fate || before.backends.is_empty() != after.backends.is_empty() => {
            Some(Change::Altered)
        }
        _ if before.backends != after.backends => Some(Change::Rerouted),
        _ if before.fate == Fate::Redirected && (before.status != after.status || outcomes.map(target).differs()) => {
            Some(Change::Altered)
        }
        _ => None,
    }
}

/// The parts that both have, with other values.
pub fn differing(outcomes: Pair<&Outcome>) -> Vec<(&Part, Pair<&String>)> {
    let both = outcomes
        .before
        .parts
        .iter()
        .filter_map(|(part, value)| Some((part, Pair::new(value, outcomes.after.parts.get(part)?))));
    both.filter(|(_, values)| values.differs()).collect()
}
