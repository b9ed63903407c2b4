//! The exit codes, which are a contract.

use std::process::ExitCode;

use crate::error::{ErrorKind, Result};
use crate::outcome::{Outcome, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Something was checked and all of it held.
    Held = 0,
    Failed = 1,
    /// Bad usage or input, or nothing was checked.
    Usage = 2,
    Environment = 3,
    Interrupted = 130,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Held,
            Outcome::Fail => Self::Failed,
            Outcome::Skip => Self::Usage,
            Outcome::Error => Self::Environment,
        }
    }
}

impl From<&Report> for Exit {
    fn from(report: &Report) -> Self {
        let mut errors = report.runs.iter().filter(|run| run.outcome == Outcome::Error);
        match report.outcome {
            Outcome::Error if errors.all(|run| run.bad_input) => Self::Usage,
            outcome => outcome.into(),
        }
    }
}

/// Prints the error, if there is one, and picks the code.
pub fn code(result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        super::output::tell(format!("error: {error}"));
        match error.kind {
            ErrorKind::Stack => Exit::Failed,
            ErrorKind::Input => Exit::Usage,
            ErrorKind::Environment => Exit::Environment,
        }
    });
    ExitCode::from(exit as u8)
}
