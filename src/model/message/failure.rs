//! The ways in which a request gets no reply.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};

use crate::model::error::causes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The far end itself refused, reset or closed the connection, or sent a TLS alert, before any answer.
    Refused(String),
    TimedOut,
    /// Anything else: a broken tunnel, garbage, an answer cut short, a request that cannot be sent.
    Broken(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::of(&error)
    }
}

impl Failure {
    pub fn of(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused("nothing listens on the port".into()),
            ErrorKind::ConnectionReset => Self::Refused("the connection was reset".into()),
            ErrorKind::TimedOut => Self::TimedOut,
            _ => Self::Broken(causes(error)),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(how) => write!(f, "refused ({how})"),
            Self::TimedOut => f.write_str("no answer in time"),
            Self::Broken(how) => write!(f, "no usable answer ({how})"),
        }
    }
}

impl std::error::Error for Failure {}
