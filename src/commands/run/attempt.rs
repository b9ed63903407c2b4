//! The result of trying a step once.

use std::time::Instant;

use serde_json::Value;

use crate::model::outcome::Mismatch;

/// What a step saw, and where that differs from what it expects.
#[derive(Default)]
pub struct Attempt {
    pub actual: Value,
    pub mismatches: Vec<Mismatch>,
    /// When the check first passed.
    pub first_pass: Option<Instant>,
}

impl Attempt {
    pub fn new(actual: Value, mismatches: Vec<Mismatch>) -> Self {
        Self { actual, mismatches, first_pass: None }
    }

    pub fn wrong(key: &str, expected: impl ToString, actual: impl ToString) -> Self {
        let mismatch = Mismatch::new(key, expected, actual);
        Self::new(mismatch.actual.as_str().into(), vec![mismatch])
    }

    pub fn passed(&self) -> bool {
        self.mismatches.is_empty()
    }
}
