//! What the manifests ask for in answer to a request.

use crate::backend::Protocol;
use crate::k8s::ObjectKey;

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
}

/// A backend that a rule sends requests to.
#[derive(Clone)]
pub struct Target {
    pub key: ObjectKey,
    /// The key of the stand-in's Service, which its replies give.
    pub service: ObjectKey,
    pub protocol: Option<Protocol>,
    pub weight: u64,
}

impl Expected {
    pub fn targets(&self) -> &[Target] {
        match self {
            Self::Backends { targets, .. } => targets,
            _ => &[],
        }
    }
}
