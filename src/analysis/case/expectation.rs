//! What the manifests ask for in answer to a request.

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
}

#[derive(Clone, Debug)]
pub enum Want {
    Is(String),
    Contains(String),
    IsNot(String),
    Absent,
}

impl Check {
    pub fn header(name: &str, value: &str) -> Self {
        Self::Header(name.to_lowercase(), Want::Is(value.into()))
    }

    pub fn received(name: &str, value: &str) -> Self {
        Self::Received(name.to_lowercase(), Want::Is(value.into()))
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
}

impl Expected {
    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Backends { targets, .. } => targets,
            _ => &[],
        }
    }
}
