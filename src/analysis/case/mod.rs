//! A request that gatelab derives from manifests, and what it may expect of the answer.

mod expectation;
mod mask;

use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::routing::losers::shown;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::{Decision, Router};
use crate::model::backend::{Authorizer, STEERING_HEADER, Steering};
use crate::model::k8s::ObjectKey;
use crate::model::message::{Exchange, Request};
pub use expectation::{Check, Expected, Replicas, Target, Want};
pub use mask::{Mask, Source, VARIES};

/// One request to one Gateway. It says nothing of what should come back, so any revision of the manifests can get it.
#[derive(Clone)]
pub struct Case {
    pub gateway: ObjectKey,
    /// Without credentials, and without the sandbox's authority in `tls`.
    pub request: Request,
    /// Added as the request is sent, and never shown.
    pub credentials: Vec<(RequestPart, String)>,
    pub certificate: ClientCertificate,
    /// An OpenID Connect login that comes first.
    pub login: Option<Login>,
    /// The length of a body that is made up as the request is sent.
    pub body_bytes: usize,
    /// What the stand-ins for external authorizers and processors say meanwhile.
    pub authorizer: Authorizer,
    pub processor: Authorizer,
    pub sending: Sending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ClientCertificate {
    #[default]
    None,
    Trusted,
    /// Signed by an authority that nothing in the sandbox knows.
    Untrusted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Login {
    /// The request that starts it.
    pub path: String,
    pub claims: Value,
}

/// How a case is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sending {
    /// Until the answer is stable, and on until every weighted backend has answered.
    #[default]
    Stable,
    /// Once, since it takes seconds.
    Once,
    /// Once, and then these backends are asked whether a copy came.
    Mirrored(Vec<ObjectKey>),
    /// Once for a session, and then many times with it. The name is that of the header that carries it.
    Session(String),
    /// Many times at the manifests' own weights, with a new value each time in the parts that are hashed.
    Sample { size: usize, vary: Vec<RequestPart> },
    /// From full rate limits until the first refusal, and then once more with the parts of `other` changed.
    Burst { most: usize, other: Vec<(RequestPart, String)> },
    /// So many times at once, each on its own connection, with the limits, timeouts and delays as they are written.
    Together(usize),
}

impl Sending {
    /// Whether it is sent while the manifests are as they are written. All others are sent while those are relaxed.
    pub fn is_as_written(&self) -> bool {
        matches!(self, Self::Sample { .. } | Self::Burst { .. } | Self::Together(_))
    }
}

/// A hash of all that a case sends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CaseId(pub String);

impl Case {
    pub fn new(gateway: ObjectKey, request: Request) -> Self {
        Self {
            gateway,
            request,
            credentials: Vec::new(),
            certificate: ClientCertificate::None,
            login: None,
            body_bytes: 0,
            authorizer: Authorizer::Allow,
            processor: Authorizer::Allow,
            sending: Sending::Stable,
        }
    }

    pub fn id(&self) -> CaseId {
        let Self { gateway, request, credentials, certificate, login, body_bytes, authorizer, processor, sending } =
            self;
        let mut hasher = DefaultHasher::new();
        (gateway, request, credentials, certificate, login, body_bytes, authorizer, processor, sending)
            .hash(&mut hasher);
        CaseId(format!("{:016x}", hasher.finish()))
    }

    pub fn with(mut self, part: RequestPart, value: &str) -> Self {
        add(&mut self.request, &part, value);
        self
    }

    pub fn with_header(self, name: &str, value: &str) -> Self {
        self.with(RequestPart::Header(name.to_lowercase()), value)
    }

    /// Tells the backend how to answer.
    pub fn steered(self, steering: Steering) -> Self {
        let (name, value) = steering.header();
        self.with_header(&name, &value)
    }

    pub fn sent(self, sending: Sending) -> Self {
        Self { sending, ..self }
    }

    /// Whether upstream's echo server would not do for it.
    pub fn needs_stubs(&self) -> bool {
        self.login.is_some()
            || (self.authorizer, self.processor) != (Authorizer::Allow, Authorizer::Allow)
            || matches!(self.request.exchange, Exchange::WebSocket { .. } | Exchange::Udp)
            || matches!(self.sending, Sending::Mirrored(_) | Sending::Burst { .. } | Sending::Together(_))
            || self.is_steered()
    }

    pub fn is_steered(&self) -> bool {
        self.request.headers.iter().any(|(name, _)| name == STEERING_HEADER)
    }

    /// The listener and the match that should take it.
    pub fn decision<'r, 'a>(&self, router: &'r Router<'a>) -> Option<Decision<'r, 'a>> {
        router.route(&self.gateway, self.request.port, &self.request.host, &self.sample())
    }

    /// The request as routing sees it.
    pub fn sample(&self) -> Sample {
        let request = self.full_request();
        let (method, target) = match &request.exchange {
            Exchange::Http { method, path, .. } => (method.as_str(), path.clone()),
            Exchange::WebSocket { path } => ("GET", path.clone()),
            Exchange::Grpc { method } => ("POST", format!("/{method}")),
            _ => ("POST", "/".into()),
        };
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let pairs = |text: &str, separator: char, part: fn(String) -> RequestPart| -> Vec<(RequestPart, String)> {
            let pairs = text.split(separator).filter_map(|pair| pair.trim().split_once('='));
            pairs.map(|(name, value)| (part(name.into()), value.into())).collect()
        };
        let mut values = pairs(query, '&', RequestPart::Query);
        values.push((RequestPart::Method, method.into()));
        values.push((RequestPart::Header("host".into()), request.authority()));
        for (name, value) in request.headers_but_host() {
            values.extend(pairs(if name == "cookie" { value } else { "" }, ';', RequestPart::Cookie));
            values.push((RequestPart::Header(name.to_lowercase()), value.clone()));
        }
        Sample { path: path.into(), values }
    }

    /// The request with its credentials.
    pub fn full_request(&self) -> Request {
        let mut request = self.request.clone();
        for (part, value) in &self.credentials {
            add(&mut request, part, value);
        }
        request
    }
}

/// Puts a value into a part of a request.
pub fn add(request: &mut Request, part: &RequestPart, value: &str) {
    match (part, &mut request.exchange) {
        (RequestPart::Header(name), _) => {
            request.headers.retain(|(other, _)| other != name);
            request.headers.push((name.clone(), value.into()));
        }
        (RequestPart::Cookie(name), _) => match request.headers.iter_mut().find(|(header, _)| header == "cookie") {
            Some((_, cookies)) => *cookies += &format!("; {name}={value}"),
            None => request.headers.push(("cookie".into(), format!("{name}={value}"))),
        },
        (RequestPart::Method, Exchange::Http { method, .. }) => *method = value.into(),
        (RequestPart::Path, Exchange::Http { path, .. } | Exchange::WebSocket { path }) => {
            *path = format!("{value}{}", path.find('?').map_or("", |query| &path[query..]));
        }
        (RequestPart::Query(name), Exchange::Http { path, .. } | Exchange::WebSocket { path }) => {
            // Envoy compares a parameter as it was sent, so only what cannot be sent is encoded.
            const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'&').add(b'<').add(b'>');
            let [name, value] = [name, value].map(|text| utf8_percent_encode(text, UNSENDABLE));
            let (base, query) = path.split_once('?').unwrap_or((path, ""));
            let others = query.split('&').filter(|pair| !pair.is_empty() && !pair.starts_with(&format!("{name}=")));
            *path = format!("{base}?{}{name}={value}", others.map(|pair| format!("{pair}&")).collect::<String>());
        }
        _ => {}
    }
}

/// The request line and the headers, with every credential masked.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers = self
            .request
            .headers
            .iter()
            .filter(|(name, _)| ![STEERING_HEADER, "x-echo-set-header"].contains(&name.as_str()));
        let headers = headers.map(|(name, value)| format!("{name}: {}", shown(name, value)));
        let credentials = self.credentials.iter().filter_map(|(part, _)| match part {
            RequestPart::Header(name) => Some(format!("{name}: ***")),
            RequestPart::Cookie(name) => Some(format!("cookie: {name}=***")),
            RequestPart::Query(name) => Some(format!("?{name}=***")),
            _ => None,
        });
        match headers.chain(credentials).collect::<Vec<String>>().join(", ") {
            parts if parts.is_empty() => write!(f, "{}", self.request),
            parts => write!(f, "{} ({parts})", self.request),
        }
    }
}
