//! The exit codes, which are a contract.

use std::process::ExitCode;

use crate::model::error::{ErrorKind, Result};
use crate::model::outcome::{Outcome, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Something was checked, and every check passed.
    Success,
    Failed,
    /// Bad usage or input, or nothing was checked.
    Usage,
    Environment,
    Interrupted,
    /// `exec` passes on the code of the user's command.
    OfCommand(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Environment => 3,
            Self::Interrupted => 130,
            Self::OfCommand(code) => code,
        }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Success,
            Outcome::Fail => Self::Failed,
            Outcome::Skip => Self::Usage,
            Outcome::Error => Self::Environment,
        }
    }
}

impl From<&Report> for Exit {
    fn from(report: &Report) -> Self {
        let all = [Self::Success, Self::Failed, Self::Usage, Self::Environment, Self::Interrupted];
        if let Some(stated) = all.into_iter().find(|exit| report.exit_code == Some(exit.code())) {
            return stated;
        }
        let mut errors = report.runs.iter().filter(|run| run.outcome == Outcome::Error);
        match report.outcome {
            Outcome::Error if errors.all(|run| run.bad_input) => Self::Usage,
            outcome => outcome.into(),
        }
    }
}

impl From<ErrorKind> for Exit {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Stack => Self::Failed,
            ErrorKind::Input => Self::Usage,
            ErrorKind::Environment => Self::Environment,
        }
    }
}

/// Prints the error, if there is one, and picks the code.
pub fn code(result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        crate::model::terminal::tell(format!("error: {error}"));
        error.kind.into()
    });
    ExitCode::from(exit.code())
}
