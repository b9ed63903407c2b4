//! What the manifests ask for in answer to a request.

use std::net::IpAddr;
use std::time::Duration;

use crate::model::backend::Protocol;
use crate::model::k8s::ObjectKey;

#[derive(Clone)]
pub enum Expected {
    Backends {
        targets: Vec<Target>,
        /// Hashing sends equal requests to one of them, so the others cannot be reached by trying again.
        pinned: bool,
        /// An echo server does not say who it is in answer to this request.
        anonymous: bool,
    },
    Redirect,
    Status(u16),
    /// The rule has nowhere to send a request, so an error is all that can come.
    Nothing,
    /// A policy has to stop the request before the rule acts on it.
    Denied,
    /// Whoever answers, only the checks count. With none, the answer is only compared.
    Checked,
}

/// Something more that must be true of an answer.
#[derive(Clone, Debug)]
pub enum Check {
    Status(u16),
    /// A header of the response, by its name in lower case.
    Header(String, Want),
    /// A header that the backend, or a refusing authorizer, received.
    Received(String, Want),
    /// The path that it received, without the query.
    Path(Want),
    Host(String),
    Body(String),
    /// One of these, without the query.
    Location(Vec<String>),
    /// Something that sending the case brought out, by its name in `Answer::facts`.
    Fact(&'static str, Want),
    /// The requests are shared as the weights say.
    Shares,
    /// So many requests pass before the first refusal, and more at this rate for each second that they take.
    Limit {
        allowed: usize,
        per_second: f64,
    },
    /// It holds for the replies of one backend, named by its Service.
    Of(ObjectKey, Box<Check>),
    /// The version of HTTP in which the backend was called, such as `HTTP/2.0`.
    Protocol(&'static str),
    /// The address that Envoy takes the client to have.
    Client(IpAddr),
    Replicas(Replicas),
    /// Every request reaches a backend.
    AllServed,
    /// Of requests that a backend holds for this long, some are turned away at once.
    TurnsAway(Duration),
    TakesAtLeast(Duration),
    /// Some header that this script names has a value that it spells out, or the script itself answered.
    Scripted(String),
    /// If it holds, it shows a field at work. If not, nothing need be wrong, and the field is only not exercised.
    Hoped(Box<Check>),
}

/// Which replicas of a backend a sample goes to.
#[derive(Clone, Debug)]
pub enum Replicas {
    One,
    Several,
    AtMost {
        replica: u32,
        requests: usize,
    },
    /// The zone of each replica, and the weight of each zone.
    ByZone {
        zones: Vec<String>,
        weights: Vec<(String, u64)>,
    },
}

#[derive(Clone, Debug)]
pub enum Want {
    Is(String),
    Contains(String),
    IsNot(String),
    Absent,
}

impl Want {
    pub const PRESENT: Self = Self::IsNot(String::new());
}

impl Check {
    pub fn header(name: &str, value: &str) -> Self {
        Self::Header(name.to_lowercase(), Want::Is(value.into()))
    }

    pub fn received(name: &str, value: &str) -> Self {
        Self::Received(name.to_lowercase(), Want::Is(value.into()))
    }

    pub fn hoped(self) -> Self {
        Self::Hoped(self.into())
    }

    pub fn fact(name: &'static str, value: &str) -> Self {
        Self::Fact(name, Want::Is(value.into()))
    }
}

/// A backend that a rule sends requests to.
#[derive(Clone)]
pub struct Target {
    pub key: ObjectKey,
    /// The key of the stand-in's Service, which its replies give.
    pub service: ObjectKey,
    pub protocol: Option<Protocol>,
    pub weight: u64,
    /// The port of the Service's pods, by its number or its name. A stand-in answers alike on all of them.
    pub port: String,
    pub has_replicas: bool,
    /// The zone of each replica, if they have zones.
    pub zones: Vec<String>,
}

impl Expected {
    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Backends { targets, .. } => targets,
            _ => &[],
        }
    }
}
