//! What came back for one case: its different replies, and what Envoy logged.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::case::VARIES;
use crate::analysis::envoy_gateway::access_log::LogEntry;
use crate::analysis::envoy_gateway::policies::oidc;
use crate::model::backend::{BODY_BYTES_HEADER, CASE_HEADER};
use crate::model::k8s::{Object, ObjectKey, reference};
use crate::model::message::{Failure, Headers, Reply};

/// Names in `Answer::facts`: whether a backend or the gateway answered, the protocol that TLS agreed on, and the step
/// at which a login failed.
pub const ANSWERED_BY: &str = "answered by";
pub const ALPN: &str = "ALPN";
pub const LOGIN: &str = "login";

const ALWAYS_VARY: [&str; 6] =
    ["date", "x-request-id", "x-forwarded-for", "traceparent", "content-length", "x-envoy-upstream-service-time"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Status {
    Http(u16),
    /// The gateway's own answer to a gRPC call.
    Grpc(String),
    /// A TCP or TLS backend answered.
    Connected,
    Refused,
    TimedOut,
    Broken,
    #[default]
    NoProxy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// One for each status and backend that answered, in their order.
    pub replies: Vec<Observed>,
    /// Of the first request, if it got as far as the log.
    pub log: Option<LogEntry>,
    /// Where further redirects led, for as long as they stayed on the manifests' Gateways.
    pub redirects: Vec<String>,
    /// They did not end.
    pub loops: bool,
    /// What else sending the case brought out, such as `ALPN`, `session` or why a `login` failed.
    pub facts: BTreeMap<String, String>,
    /// For a sample, how many requests each replica got.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replicas: BTreeMap<u32, usize>,
    /// How long all of its requests took.
    pub seconds: f64,
}

/// The replies of one status and backend, without dates, request ids, cookie values and OIDC state. A part on which
/// they disagree is `VARIES`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub status: Status,
    /// The Service that answered.
    pub backend: Option<ObjectKey>,
    pub count: usize,
    pub headers: BTreeMap<String, String>,
    /// Unless it is an echo's.
    pub body: String,
    /// As the backend, or an authorizer that refused, received them. They are empty for TCP.
    pub path: String,
    pub host: String,
    pub received: BTreeMap<String, String>,
    /// The backend was reached over TLS.
    pub encrypted: bool,
    /// The version of HTTP in which the backend was called.
    #[serde(default)]
    pub protocol: String,
}

impl Answer {
    pub fn add(&mut self, result: &Result<Reply, Failure>) {
        if let Ok(reply) = result {
            let answered_by = if reply.echo.is_some() { "a backend" } else { "the gateway" };
            self.facts.insert(ANSWERED_BY.into(), answered_by.into());
            if reply.tls_version.is_some() {
                self.facts.insert(ALPN.into(), reply.alpn.clone().unwrap_or_else(|| "none".into()));
            }
        }
        let new = Observed::from(result);
        match self.replies.binary_search_by(|old| (&old.status, &old.backend).cmp(&(&new.status, &new.backend))) {
            Ok(index) => self.replies[index].merge(new),
            Err(index) => self.replies.insert(index, new),
        }
    }

    pub fn samples(&self) -> usize {
        self.replies.iter().map(|reply| reply.count).sum()
    }

    /// How many of the requests reached a backend.
    pub fn delivered(&self) -> usize {
        self.replies.iter().filter(|reply| reply.backend.is_some()).map(|reply| reply.count).sum()
    }

    /// Whether every reply came from a backend or was no error.
    pub fn is_served(&self) -> bool {
        self.replies.iter().all(|reply| reply.backend.is_some() || matches!(reply.status, Status::Http(..400)))
    }

    /// Where the gateway itself sent the client.
    pub fn location(&self) -> Option<&str> {
        let reply = self.replies.first().filter(|reply| matches!(reply.status, Status::Http(300..400)))?;
        reply.headers.get("location").map(String::as_str)
    }
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        Self { replies: vec![Observed { status, count: 1, ..Observed::default() }], ..Self::default() }
    }
}

impl From<&Result<Reply, Failure>> for Observed {
    fn from(result: &Result<Reply, Failure>) -> Self {
        let status = match result {
            Err(Failure::Refused(_)) => Status::Refused,
            Err(Failure::TimedOut) => Status::TimedOut,
            Err(Failure::Broken(_)) => Status::Broken,
            Ok(Reply { status: Some(200), grpc_code: Some(code), echo: None, .. }) => Status::Grpc(code.clone()),
            Ok(Reply { grpc_code: Some(code), .. }) if code == "OK" => Status::Http(200),
            Ok(reply) => reply.status.map_or(Status::Connected, Status::Http),
        };
        let mut observed = Self { status, count: 1, ..Self::default() };
        let Ok(reply) = result else { return observed };
        observed.headers = stable(&reply.headers);
        match &reply.echo {
            None => {
                let body: Value = serde_json::from_str(&reply.body).unwrap_or_default();
                match body
                    .get("checked")
                    .filter(|checked| checked["context"].is_object() && checked["path"].is_string())
                {
                    Some(checked) => observed.read_refusal(checked),
                    None => observed.body = reply.body.clone(),
                }
            }
            Some(echo) => {
                observed.backend = Some(reference::key("", "Service", &echo.namespace, &echo.service));
                observed.path = echo.path.clone();
                observed.host = echo.host.clone();
                observed.received = stable(&echo.headers);
                observed.encrypted = echo.sni.is_some();
                observed.protocol = echo.protocol.clone();
            }
        }
        observed
    }
}

impl Observed {
    /// When a stand-in authorizer refuses a request, its answer says what it was sent.
    fn read_refusal(&mut self, checked: &Value) {
        let entries = |key: &str| checked[key].as_object().into_iter().flatten();
        self.path = checked.text("/path").into();
        self.host = checked.text("/host").into();
        self.received = stable(&entries("headers").map(|(name, value)| (name, value.text(""))).collect());
        if let length @ 1.. = checked.text("/body").len() {
            self.received.insert(BODY_BYTES_HEADER.into(), length.to_string());
        }
        for (name, value) in entries("context") {
            self.received.insert(format!("(context) {name}"), value.text("").into());
        }
    }

    fn merge(&mut self, other: Self) {
        let agree = |own: &mut String, theirs: &str| {
            if own != theirs {
                *own = VARIES.into();
            }
        };
        self.count += other.count;
        agree(&mut self.body, &other.body);
        agree(&mut self.path, &other.path);
        agree(&mut self.host, &other.host);
        for (own, theirs) in [(&mut self.headers, other.headers), (&mut self.received, other.received)] {
            for (name, value) in own.iter_mut() {
                agree(value, theirs.get(name).map_or(VARIES, String::as_str));
            }
            for name in theirs.into_keys() {
                own.entry(name).or_insert_with(|| VARIES.into());
            }
        }
    }
}

fn stable(headers: &Headers) -> BTreeMap<String, String> {
    let stable = |(name, values): (&String, &Vec<String>)| {
        let value = match name.as_str() {
            "set-cookie" => cookies(values),
            "location" => without_state(&values.join(",")),
            name if ALWAYS_VARY.contains(&name) && !values.concat().starts_with("gatelab") => VARIES.into(),
            _ => values.join(","),
        };
        (name.clone(), value)
    };
    headers.0.iter().filter(|(name, _)| *name != CASE_HEADER).map(stable).collect()
}

/// The names and attributes of cookies, without their values and dates. Those of an OIDC login have random names.
fn cookies(lines: &[String]) -> String {
    let stable = |line: &String| {
        let mut parts = line.split(';').map(str::trim);
        let name = parts.next()?.split('=').next()?;
        let attributes = parts.filter(|part| !part.to_lowercase().starts_with("expires="));
        let cookie = attributes.fold(format!("{name}={VARIES}"), |text, attribute| format!("{text}; {attribute}"));
        (!oidc::is_random_cookie(name)).then_some(cookie)
    };
    lines.iter().filter_map(stable).collect::<Vec<_>>().join(", ")
}

fn without_state(location: &str) -> String {
    let Some((base, query)) = location.split_once('?').filter(|(_, query)| query.contains("response_type=code")) else {
        return location.into();
    };
    // What else a login carries is Envoy's choice, and differs between its releases.
    let chosen =
        |pair: &&str| ["client_id=", "redirect_uri=", "scope=", "resource="].iter().any(|name| pair.starts_with(name));
    let kept: BTreeSet<&str> = query.split('&').filter(chosen).collect();
    format!("{base}?{VARIES}&{}", kept.iter().join("&"))
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(status) => write!(f, "{status}"),
            Self::Grpc(code) => f.write_str(code),
            Self::Connected => f.write_str("connected"),
            Self::Refused => f.write_str("refused"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Broken => f.write_str("no usable answer"),
            Self::NoProxy => f.write_str("no proxy"),
        }
    }
}
