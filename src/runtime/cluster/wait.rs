//! Waiting for a condition under a deadline.

use std::time::{Duration, Instant};

use crate::model::error::{Error, Result};

/// Paces a polling loop: quick at first, since most waits are short, and then gentler on the machine.
pub struct Deadline {
    began: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn new(limit: Duration) -> Self {
        Self { began: Instant::now(), limit }
    }

    /// Sleeps until the next try, or returns false once the time is up.
    pub async fn again(&self) -> bool {
        let waited = self.began.elapsed();
        if waited >= self.limit {
            return false;
        }
        tokio::time::sleep((waited / 20).clamp(Duration::from_millis(15), Duration::from_millis(250))).await;
        true
    }

    /// Like `again`, but running out of time is an environment error that names `what`.
    pub async fn wait_for(&self, what: impl std::fmt::Display) -> Result<()> {
        let message = format!("gave up after {} s waiting for {what}", self.limit.as_secs());
        if self.again().await { Ok(()) } else { Err(Error::environment(message)) }
    }
}
