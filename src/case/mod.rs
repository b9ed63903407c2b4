//! A request that gatelab derives from manifests, and what it may expect of the answer.

mod expectation;
mod mask;

use std::fmt::{self, Display};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::k8s::ObjectKey;
use crate::message::{Exchange, Request};
use crate::routing::matches::RequestPart;
pub use expectation::{Expected, Target};
pub use mask::{Mask, Source, VARIES};

/// Headers whose values are credentials, whoever chose them.
const SENSITIVE: [&str; 6] = ["authorization", "cookie", "api-key", "apikey", "token", "secret"];

/// One request to one Gateway. It says nothing of what should come back, so any revision of the manifests can get it.
#[derive(Clone)]
pub struct Case {
    pub gateway: ObjectKey,
    /// Without credentials, and without the sandbox's authority in `tls`.
    pub request: Request,
    /// Added as the request is sent, and never shown.
    pub credentials: Vec<(RequestPart, String)>,
    pub client_certificate: bool,
}

/// A hash of all that a case sends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CaseId(pub String);

impl Case {
    pub fn new(gateway: ObjectKey, request: Request) -> Self {
        Self { gateway, request, credentials: Vec::new(), client_certificate: false }
    }

    pub fn id(&self) -> CaseId {
        let Self { gateway, request, credentials, client_certificate } = self;
        let sent = (&request.exchange, request.to_string(), &request.headers, request.tls.is_some());
        let text = format!("{:?}", (gateway, sent, credentials, client_certificate));
        CaseId(hex::encode(&Sha256::digest(text)[..8]))
    }

    /// The request with its credentials.
    pub fn full_request(&self) -> Request {
        let mut request = self.request.clone();
        self.credentials.iter().for_each(|(part, value)| add(&mut request, part, value));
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
        (RequestPart::Query(name), Exchange::Http { path, .. }) => {
            // Envoy compares a parameter as it was sent, so only what cannot be sent is encoded.
            const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'&').add(b'<').add(b'>');
            let [name, value] = [name, value].map(|text| utf8_percent_encode(text, UNSENDABLE));
            *path += &format!("{}{name}={value}", if path.contains('?') { '&' } else { '?' });
        }
        _ => {}
    }
}

/// The request line and the headers, with every credential masked.
impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers = self.request.headers.iter().map(|(name, value)| {
            let is_credential = SENSITIVE.iter().any(|word| name.contains(word));
            format!("{name}: {}", if is_credential { "***" } else { value })
        });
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
