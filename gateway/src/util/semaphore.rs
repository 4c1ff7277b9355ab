//! A semaphore whose limit can change while permits are held.
//!
//! Lowering the limit revokes no permit: permits in excess of the limit are discarded as they are released.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

pub struct ResizableSemaphore {
    available: Semaphore,
    state: Mutex<LimitState>,
}

struct LimitState {
    limit: usize,
    /// Taken seats that are over the limit.
    excess_permits: usize,
}

/// Counts against its limit until it is dropped.
pub struct Permit(Arc<ResizableSemaphore>);

impl ResizableSemaphore {
    pub fn new(limit: usize) -> Arc<ResizableSemaphore> {
        Arc::new(ResizableSemaphore {
            available: Semaphore::new(limit),
            state: Mutex::new(LimitState { limit, excess_permits: 0 }),
        })
    }

    pub fn set_limit(&self, limit: usize) {
        let mut state = self.state.lock();
        let existing = state.limit + state.excess_permits;
        self.available.add_permits(limit.saturating_sub(existing));
        let surplus = existing.saturating_sub(limit);
        *state = LimitState { limit, excess_permits: surplus - self.available.forget_permits(surplus) };
    }

    pub fn acquired_count(&self) -> usize {
        let state = self.state.lock();
        state.limit + state.excess_permits - self.available.available_permits()
    }

    pub fn try_acquire(self: &Arc<Self>) -> Option<Permit> {
        self.available.try_acquire().ok().map(|permit| self.wrap_permit(permit))
    }

    /// Waits for a seat, in the order of arrival.
    pub async fn acquire(self: &Arc<Self>) -> Permit {
        self.wrap_permit(self.available.acquire().await.expect("the semaphore is never closed"))
    }

    fn wrap_permit(self: &Arc<Self>, permit: SemaphorePermit) -> Permit {
        permit.forget();
        Permit(Arc::clone(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        match state.excess_permits.checked_sub(1) {
            Some(excess) => state.excess_permits = excess,
            None => self.0.available.add_permits(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permit_is_granted_exactly_when_fewer_than_the_limit_are_held() {
        let (semaphore, mut limit, mut held) = (ResizableSemaphore::new(3), 3, Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            match random.u8(..4) {
                0 => {
                    limit = random.usize(1..8);
                    semaphore.set_limit(limit);
                }
                1 => drop(held.pop()),
                _ => {
                    let permit = semaphore.try_acquire();
                    assert_eq!(permit.is_some(), held.len() < limit);
                    held.extend(permit);
                }
            }
            assert_eq!(semaphore.acquired_count(), held.len());
        }
    }
}
