//! Limits the total time that a query waits for locks and for work done by other tasks.
//!
//! A service connection can wait for a lock that the query's own session holds. PostgreSQL does not detect that
//! deadlock, because the session is idle. Every such wait therefore has a timeout, after which the query is forwarded.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::cancel::CancelSignal;

/// For a query that would fail instead of being forwarded, or that asks which route it takes. It exceeds
/// every value of `--max-query-wait`.
pub const MAX_EXTENDED_WAIT: Duration = Duration::from_secs(5);

pub struct WaitBudget<'a> {
    cancel_signal: &'a CancelSignal,
    limit_micros: AtomicU64,
    spent_micros: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub enum WaitError {
    TimedOut,
    Canceled,
}

impl<'a> WaitBudget<'a> {
    pub fn new(cancel_signal: &'a CancelSignal, limit: Duration) -> Self {
        WaitBudget {
            cancel_signal,
            limit_micros: AtomicU64::new(limit.as_micros() as u64),
            spent_micros: AtomicU64::new(0),
        }
    }

    pub fn set_limit(&self, limit: Duration) {
        self.limit_micros.store(limit.as_micros() as u64, Ordering::Relaxed);
    }

    pub fn limit(&self) -> Duration {
        Duration::from_micros(self.limit_micros.load(Ordering::Relaxed))
    }

    pub fn remaining(&self) -> Duration {
        self.limit().saturating_sub(self.spent())
    }

    pub fn spent(&self) -> Duration {
        Duration::from_micros(self.spent_micros.load(Ordering::Relaxed))
    }

    /// Waits for `work` until the budget is spent or the client cancels. Work that is ready at once always succeeds.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, WaitError> {
        let started = Instant::now();
        let result = tokio::select! {
            biased;
            result = tokio::time::timeout(self.remaining(), work) => result.map_err(|_| WaitError::TimedOut),
            () = self.cancel_signal.wait_until_set() => Err(WaitError::Canceled),
        };
        self.spent_micros.fetch_add(started.elapsed().as_micros() as u64, Ordering::Relaxed);
        result
    }
}
