//! A step that sends traffic, and the requests that it takes.

use std::time::Duration;

use super::declared::{Holder, Materials};
use super::format::{Login, Respond, Session};
use super::judge::Expect;
use crate::model::k8s::ObjectRef;
use crate::model::message::{Exchange, Reply, Request, SessionCarrier, Tls};

/// How many tries fail when `respond` has a status and no `failFirst`: more than any gateway makes.
const ALWAYS: u32 = 1000;

/// The properties of a scenario's objects that decide how many times a request must be sent, and whether it is safe to
/// send it again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Effects {
    /// The same request can get different answers, as from weighted backends or an injected fault.
    pub varies: bool,
    /// A rate limit may count the request.
    pub rate_limit: bool,
    /// A passive health check counts the request's failure.
    pub ejection: bool,
    /// The answer may change with no change of configuration, as when the scenario's own pods become ready.
    pub starts_late: bool,
}

/// An id for `RequestStep::request`.
pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A step that sends traffic.
pub struct RequestStep {
    /// How many requests to send, where the step says so.
    pub requests: Option<usize>,
    pub effects: Effects,
    /// A Gateway that an earlier step applied.
    pub gateway: ObjectRef,
    pub session: Option<Session>,
    pub login: Option<Login>,
    pub expect: Expect,
    /// As written, without certificates and without what `respond` adds.
    pub(super) request: Request,
    pub(super) client: Option<Holder>,
    pub(super) respond: Respond,
}

impl Respond {
    pub(super) fn failures(&self) -> Option<u32> {
        self.fail_first.or(self.status.map(|_| ALWAYS))
    }

    pub(super) fn shapes_body(&self) -> bool {
        self.body_bytes.is_some() || self.content_type.is_some()
    }
}

impl RequestStep {
    /// Whether each answer is meant to take a while.
    pub fn is_slow(&self) -> bool {
        self.respond.delay.is_some()
            || self.respond.failures().is_some()
            || self.expect.took.is_some_and(|took| took.min.is_some())
    }

    /// `id` must be new for each request and safe in a URL. The backend counts failed tries under it, and a mirror's
    /// log shows it. A gRPC call cannot carry it.
    pub fn request(&self, materials: &Materials, id: &str) -> Request {
        let delay = self.respond.delay.map(|delay| delay.0.as_millis());
        let mut query = Vec::new();
        if let Some(failures) = self.respond.failures() {
            let status = self.respond.status.unwrap_or(503);
            query.push(format!("uuid={id}&succeedAfter={failures}&responseCode={status}"));
            query.extend(delay.map(|delay| format!("delayRetry={delay}ms")));
        } else {
            if !self.expect.mirrors.is_empty() {
                query.push(format!("uuid={id}"));
            }
            query.extend(delay.map(|delay| format!("delay={delay}ms")));
        }
        self.with_query(materials, &query.join("&"))
    }

    /// Asks the backend whether at least `tries` tries of request `id` have failed: it echoes if so, and else answers
    /// 418, which no gateway retries. Only that last answer changes its count, so ask with 1, 2, 3 and so on.
    pub fn count_request(&self, materials: &Materials, id: &str, tries: u32) -> Request {
        self.with_query(materials, &format!("uuid={id}&succeedAfter={tries}&responseCode=418"))
    }

    /// The request with which the step's login begins.
    pub fn login_request(&self, materials: &Materials) -> Request {
        let mut request = self.with_query(materials, "");
        if let Exchange::Http { path, .. } | Exchange::WebSocket { path } = &request.exchange {
            let path = self.login.as_ref().and_then(|login| login.path.as_ref()).unwrap_or(path).clone();
            request.exchange = Exchange::Http { method: "GET".into(), path, body: String::new() };
        }
        request
    }

    fn with_query(&self, materials: &Materials, query: &str) -> Request {
        let mut request = self.request.clone();
        if let Exchange::Http { path, .. } = &mut request.exchange
            && !query.is_empty()
        {
            *path = format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' });
        }
        if let Some(tls) = &mut request.tls {
            let client = self.client.as_ref().and_then(|holder| materials.pairs.get(holder)).cloned();
            *tls = Tls { ca: materials.authority.clone(), client, ..tls.clone() };
        }
        request.deadline += self.longest_intended_wait();
        request
    }

    /// The longest time that the step itself asks for, by `expect.took` or `respond.delay`.
    fn longest_intended_wait(&self) -> Duration {
        let bounds = self.expect.took.iter().flat_map(|took| [took.min, took.max]).flatten().map(|time| time.0);
        let tries = self.respond.fail_first.unwrap_or(1).clamp(1, 10);
        let delays = self.respond.delay.map(|delay| delay.0 * tries);
        bounds.chain(delays).max().unwrap_or(Duration::ZERO)
    }

    /// A path that a backend received, without what `request` added to its query.
    pub(super) fn as_written<'a>(&self, path: &'a str) -> &'a str {
        let first_added = if self.respond.failures().is_some() || !self.expect.mirrors.is_empty() {
            "uuid="
        } else if self.respond.delay.is_some() {
            "delay="
        } else {
            return path;
        };
        path.rfind(first_added).and_then(|start| path[..start].strip_suffix(['?', '&'])).unwrap_or(path)
    }
}

impl Session {
    /// The header with which a client would keep to the session that `reply` began.
    pub fn header(&self, reply: &Reply) -> Option<(String, String)> {
        match self {
            Self::Header(name) => SessionCarrier::Header(name).header(reply),
            Self::Cookie(name) => SessionCarrier::Cookie(Some(name)).header(reply),
        }
    }
}
