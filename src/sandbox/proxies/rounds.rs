//! A wait that many share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

/// Rounds go one at a time, and each serves all who asked before it began.
#[derive(Default)]
pub struct Rounds {
    begun: AtomicU64,
    /// The number of the last round that ended well. Whoever holds this runs the next.
    answered: Mutex<u64>,
}

impl Rounds {
    /// Says whether two rounds that began after this call ended well. `limit` is for each wait for a turn.
    pub async fn twice<E>(&self, limit: Duration, round: impl AsyncFn() -> Result<bool, E>) -> Result<bool, E> {
        let mut due = self.begun.load(Ordering::SeqCst) + 1;
        for _ in 0..2 {
            let Ok(mut answered) = timeout(limit, self.answered.lock()).await else { return Ok(false) };
            if *answered < due {
                let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
                if !round().await? {
                    return Ok(false);
                }
                *answered = number;
            }
            due = *answered + 1;
        }
        Ok(true)
    }
}
