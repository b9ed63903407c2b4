//! Lets concurrent callers share the rounds of one wait, so that each does not have to run its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

/// Rounds run one at a time, and each counts for every caller that arrived before it began.
#[derive(Default)]
pub struct Rounds {
    begun: AtomicU64,
    /// The number of the last round that succeeded. The caller that holds this lock runs the next one.
    last_success: Mutex<u64>,
}

impl Rounds {
    /// Returns whether two rounds that began after this call succeeded. `limit` applies to each wait for the lock.
    pub async fn twice<E>(&self, limit: Duration, round: impl AsyncFn() -> Result<bool, E>) -> Result<bool, E> {
        let mut needed = self.begun.load(Ordering::SeqCst) + 1;
        for _ in 0..2 {
            let Ok(mut last_success) = timeout(limit, self.last_success.lock()).await else { return Ok(false) };
            if *last_success < needed {
                let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
                if !round().await? {
                    return Ok(false);
                }
                *last_success = number;
            }
            needed = *last_success + 1;
        }
        Ok(true)
    }
}
