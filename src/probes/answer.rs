//! What a probe got, reduced to what stays the same from one time to the next, and whether the route asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::{Due, Probe, Target, VARIES, Watch};
use crate::k8s::ObjectRef;
use crate::message::{Exchange, Failure, Reply};

/// With the least share that a weighted backend is given, it is missed in fewer than one in a billion tries.
const MOST_SAMPLES: usize = 800;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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

/// One reply, without dates, request ids, cookie values and OIDC state.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub status: Status,
    /// The name that the route knows it by, with its namespace if that is not the route's.
    pub backend: Option<String>,
    /// As the backend received them.
    pub path: Option<String>,
    pub host: Option<String>,
    pub received: BTreeMap<String, String>,
    pub location: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

/// The different replies that a probe gets: one, or one for each weighted backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub seen: BTreeSet<Seen>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    AsAsked,
    /// A policy answered, so the backend was not reached.
    Intercepted(ObjectRef),
    /// Something answered, and nothing says which backend.
    Anonymous,
    /// These weighted backends got no request.
    Unreached(Vec<String>),
    /// A backend of some other rule answered.
    Elsewhere,
    Unexpected,
}

impl Probe {
    pub fn name_of(&self, target: &Target) -> String {
        self.qualified(&target.key.namespace, &target.key.name)
    }

    fn qualified(&self, namespace: &str, name: &str) -> String {
        if namespace == self.route.namespace { name.into() } else { format!("{namespace}/{name}") }
    }

    pub fn target_names(&self) -> BTreeSet<String> {
        self.due.targets().iter().map(|target| self.name_of(target)).collect()
    }

    pub fn see(&self, result: &Result<Reply, Failure>) -> Seen {
        let reply = match result {
            Ok(reply) => reply,
            Err(Failure::Refused(_)) => return Status::Refused.into(),
            Err(Failure::TimedOut) => return Status::TimedOut.into(),
            Err(Failure::Broken(_)) => return Status::Broken.into(),
        };
        let status = match (reply.status, &reply.grpc_code) {
            (Some(200), Some(code)) if reply.echo.is_none() => Status::Grpc(code.clone()),
            (Some(status), _) => Status::Http(status),
            (None, _) => Status::Connected,
        };
        let mut seen = Seen { headers: Watch::pick(&self.watch.response, &reply.headers), ..status.into() };
        seen.location = reply.headers.get("location").map(|location| without_state(&location));
        let Some(echo) = &reply.echo else {
            seen.body = self.watch.body.as_ref().map(|source| source.settle(&reply.body));
            return seen;
        };
        let is_it = |target: &&Target| target.key.namespace == echo.namespace && target.service == echo.service;
        seen.backend = Some(match (self.due.targets().iter().find(is_it), &self.due) {
            (Some(_), Due::Backends { pinned: true, .. }) => Vec::from_iter(self.target_names()).join(" or "),
            (Some(target), _) => self.name_of(target),
            (None, _) => self.qualified(&echo.namespace, &echo.service),
        });
        if !matches!(self.request.exchange, Exchange::Tcp | Exchange::Tls) {
            (seen.path, seen.host) = (Some(echo.path.clone()), Some(echo.host.clone()));
            seen.received = Watch::pick(&self.watch.received, &echo.headers);
        }
        seen
    }

    /// Weighted backends are sampled until each has answered, so that the answer does not depend on luck.
    pub fn wants_more(&self, answer: &Answer, samples: usize) -> bool {
        let Due::Backends { pinned: false, anonymous: false, targets } = &self.due else { return false };
        // A backend that cannot be resolved fails its share of the requests, and the others may yet answer.
        let could_be_a_share = |seen: &Seen| match &seen.status {
            Status::Http(status) => seen.backend.is_some() || *status >= 500,
            Status::Grpc(code) => ["UNKNOWN", "UNAVAILABLE"].contains(&code.as_str()),
            status => *status == Status::Connected,
        };
        targets.len() > 1
            && samples < MOST_SAMPLES
            && answer.seen.iter().all(could_be_a_share)
            && !self.target_names().is_subset(&answer.backends())
    }

    pub fn judge(&self, answer: &Answer) -> Verdict {
        let names = self.target_names();
        let any_of = Vec::from_iter(names.iter().cloned()).join(" or ");
        let mut verdicts = answer.seen.iter().map(|seen| match &seen.backend {
            Some(backend) if names.contains(backend) || *backend == any_of => Verdict::AsAsked,
            Some(_) => Verdict::Elsewhere,
            None => self.judge_own(&seen.status),
        });
        let unreached: Vec<String> = names.difference(&answer.backends()).cloned().collect();
        match verdicts.find(|verdict| *verdict != Verdict::AsAsked) {
            Some(verdict) => verdict,
            None if unreached.is_empty() || answer.backends().contains(&any_of) => Verdict::AsAsked,
            None => Verdict::Unreached(unreached),
        }
    }

    /// Judges a reply that names no backend.
    fn judge_own(&self, status: &Status) -> Verdict {
        let code = match status {
            Status::Http(code) => *code,
            Status::Grpc(code) if code == "UNAUTHENTICATED" => 401,
            Status::Grpc(code) if code == "PERMISSION_DENIED" => 403,
            Status::Grpc(_) | Status::Refused if matches!(self.due, Due::Nothing) => return Verdict::AsAsked,
            _ => return Verdict::Unexpected,
        };
        match (&self.due, self.excuses.iter().find(|excuse| excuse.statuses.contains(&code))) {
            (Due::Status(status), _) if *status == code => Verdict::AsAsked,
            (Due::Redirect, _) if (300..400).contains(&code) => Verdict::AsAsked,
            (Due::Nothing, _) if code >= 400 => Verdict::AsAsked,
            (_, Some(excuse)) => Verdict::Intercepted(excuse.policy.clone()),
            (Due::Backends { anonymous: true, .. }, _) if code < 404 => Verdict::Anonymous,
            _ => Verdict::Unexpected,
        }
    }
}

fn without_state(location: &str) -> String {
    let Some((base, query)) = location.split_once('?').filter(|(_, query)| query.contains("response_type=code")) else {
        return location.into();
    };
    // What else a login carries is Envoy's choice, and differs between its releases.
    let chosen =
        |pair: &&str| ["client_id=", "redirect_uri=", "scope=", "resource="].iter().any(|name| pair.starts_with(name));
    let kept: BTreeSet<&str> = query.split('&').filter(chosen).collect();
    format!("{base}?{VARIES}&{}", Vec::from_iter(kept).join("&"))
}

impl From<Status> for Seen {
    fn from(status: Status) -> Self {
        Self { status, ..Self::default() }
    }
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        Self { seen: [status.into()].into() }
    }
}

impl Answer {
    fn backends(&self) -> BTreeSet<String> {
        self.seen.iter().filter_map(|seen| seen.backend.clone()).collect()
    }

    fn list(&self, part: impl Fn(&Seen) -> Option<String>) -> Option<String> {
        let values: BTreeSet<String> = self.seen.iter().filter_map(part).collect();
        (!values.is_empty()).then(|| Vec::from_iter(values).join(", "))
    }

    pub fn backend(&self) -> Option<String> {
        self.list(|seen| seen.backend.clone())
    }

    pub fn status(&self) -> String {
        self.list(|seen| Some(seen.status.to_string())).unwrap_or_default()
    }

    /// Whether every reply came from a backend or was no error.
    pub fn is_served(&self) -> bool {
        self.seen.iter().all(|seen| seen.backend.is_some() || matches!(seen.status, Status::Http(..400)))
    }

    /// Each part that differs, such as `status 200 -> 404`. Empty only if the answers are equal.
    pub fn differences(&self, before: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        let mut compare = |name: &str, part: &dyn Fn(&Seen) -> Option<String>| {
            let [old, new] = [before, self].map(|answer| answer.list(part).unwrap_or_else(|| "absent".into()));
            if old != new {
                differences.push(format!("{name} {old} -> {new}"));
            }
        };
        compare("status", &|seen| Some(seen.status.to_string()));
        compare("backend", &|seen| seen.backend.clone());
        compare("Location", &|seen| seen.location.clone());
        // Under another status everything else differs too, and listing it would bury the point.
        if self.status() == before.status() {
            compare("received path", &|seen| seen.path.clone());
            compare("received host", &|seen| seen.host.clone());
            compare("body", &|seen| seen.body.as_ref().map(|body| format!("{body:?}")));
            let both = || before.seen.iter().chain(&self.seen);
            for name in both().flat_map(|seen| seen.headers.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("header {name}:"), &|seen| seen.headers.get(name).cloned());
            }
            for name in both().flat_map(|seen| seen.received.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("received header {name}:"), &|seen| seen.received.get(name).cloned());
            }
        }
        if differences.is_empty() && self != before {
            differences.push("the weighted backends differ in which gets which path, host or header".into());
        }
        differences
    }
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

impl Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe =
            |seen: &Seen| match seen.location.as_ref().map(|location| location.split(&format!("?{VARIES}")).next()) {
                Some(Some(location)) => Some(format!("{} to {location}", seen.status)),
                _ => Some(seen.status.to_string()),
            };
        f.write_str(&self.list(describe).unwrap_or_default())
    }
}
