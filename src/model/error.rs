//! The one error type. Its kind says who has to act, and so decides the outcome and the exit code.

use std::fmt::{self, Display};

use itertools::Itertools;

use crate::model::finding::Finding;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Bad usage or a bad file: the user has to change something.
    Input,
    /// The machine, the network or the cluster failed, so there is no verdict.
    Environment,
    /// The stack under test cannot work; `findings` says why.
    Stack,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    pub findings: Vec<Finding>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), help: None, findings: Vec::new() }
    }

    pub fn input(message: impl Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn environment(message: impl Display) -> Self {
        Self::new(ErrorKind::Environment, message)
    }

    pub fn findings(findings: Vec<Finding>) -> Self {
        let message = findings.iter().map(|finding| &finding.message).join("; ");
        Self { findings, ..Self::new(ErrorKind::Stack, message) }
    }

    pub fn help(mut self, help: impl Display) -> Self {
        self.help = Some(help.to_string());
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.help {
            Some(help) => write!(f, "\nhelp: {help}"),
            None => Ok(()),
        }
    }
}

/// Turns a library's error into ours, saying what was being done.
pub trait Context<T> {
    fn or_input(self, doing: impl Display) -> Result<T>;
    fn or_environment(self, doing: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn or_input(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::input(format!("{doing}: {}", causes(&error))))
    }

    fn or_environment(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::environment(format!("{doing}: {}", causes(&error))))
    }
}

/// An error with its sources, since network libraries keep the useful part innermost.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let cause = source.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
