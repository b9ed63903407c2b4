//! Repeating a check until it has held several times in a row.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::wait::Deadline;
use crate::outcome::Mismatch;

const IN_A_ROW: u32 = 3;

/// What one look at the cluster, or one whole step, came to. No mismatch means that it held.
#[derive(Default)]
pub struct Attempt {
    pub actual: Value,
    pub mismatches: Vec<Mismatch>,
    pub first_pass: Option<Instant>,
}

impl Attempt {
    pub fn new(actual: Value, mismatches: Vec<Mismatch>) -> Self {
        Self { actual, mismatches, first_pass: None }
    }

    pub fn wrong(key: &str, expected: impl ToString, actual: impl ToString) -> Self {
        let mismatch = Mismatch { key: key.into(), expected: expected.to_string(), actual: actual.to_string() };
        Self::new(mismatch.actual.as_str().into(), vec![mismatch])
    }

    pub fn held(&self) -> bool {
        self.mismatches.is_empty()
    }
}

pub struct Streak {
    deadline: Deadline,
    streak: u32,
    streak_began: Instant,
    first_pass: Option<Instant>,
}

impl Streak {
    pub fn new(limit: Duration) -> Self {
        Self { deadline: Deadline::new(limit), streak: 0, streak_began: Instant::now(), first_pass: None }
    }

    /// The step's result, or `None` when it is time to look again. A streak has to last `at_least` as well. One that
    /// has begun may run past the limit, so that a slow check is not failed for being slow.
    pub async fn after(&mut self, seen: Attempt, at_least: Duration) -> Option<Attempt> {
        if seen.held() {
            if self.streak == 0 {
                self.streak_began = Instant::now();
            }
            self.streak += 1;
            self.first_pass.get_or_insert(self.streak_began);
            if self.streak < IN_A_ROW || self.streak_began.elapsed() < at_least {
                tokio::time::sleep((at_least / 10).max(Duration::from_millis(5))).await;
                return None;
            }
        } else {
            self.streak = 0;
            if self.deadline.again().await {
                return None;
            }
        }
        Some(Attempt { first_pass: self.first_pass, ..seen })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many looks were taken, and whether the step held.
    async fn looks(limit: Duration, outcomes: &[bool]) -> Option<(usize, bool)> {
        let mut hold = Streak::new(limit);
        for (index, held) in outcomes.iter().enumerate() {
            let seen = if *held { Attempt::default() } else { Attempt::wrong("status", 200, 404) };
            if let Some(seen) = hold.after(seen, Duration::ZERO).await {
                return Some((index + 1, seen.held()));
            }
        }
        None
    }

    #[tokio::test]
    async fn a_miss_starts_the_count_again() {
        assert_eq!(looks(Duration::MAX, &[true, true, false, true, true, true]).await, Some((6, true)));
    }

    #[tokio::test]
    async fn past_the_limit_a_streak_may_finish_but_a_miss_ends_the_step() {
        assert_eq!(looks(Duration::ZERO, &[true, true, true]).await, Some((3, true)));
        assert_eq!(looks(Duration::ZERO, &[true, true, false, true]).await, Some((3, false)));
    }
}
