//! Adaptive busy-polling of a future that is expected to complete soon, so that the thread does not sleep.
//!
//! Waking an idle CPU takes longer than executing most queries from a cube, and each query involves two waits: for the
//! read barrier, and for the client's next message.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

/// A few loopback round trips. A longer wait is not worth a processor.
const MAX_SPIN_DURATION: Duration = Duration::from_micros(120);

/// Remembers whether the last wait of one kind was short, so that a slow peer costs nothing.
#[derive(Default)]
pub struct AdaptiveSpinWait {
    was_last_wait_short: bool,
}

impl AdaptiveSpinWait {
    /// Other tasks and other processes run in the meantime.
    pub async fn wait<T>(&mut self, event: impl Future<Output = T>) -> T {
        let (mut event, started) = (pin!(event), Instant::now());
        while self.was_last_wait_short && started.elapsed() < MAX_SPIN_DURATION {
            if let Poll::Ready(output) = futures_util::poll!(event.as_mut()) {
                return output;
            }
            std::thread::yield_now();
            tokio::task::yield_now().await;
        }
        let output = event.await;
        self.was_last_wait_short = started.elapsed() < MAX_SPIN_DURATION;
        output
    }
}
