//! Runs a background workload concurrently with a test or a measurement.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// Runs `work` while another thread runs `background` over and over.
pub fn run_with_background<T: Send>(mut background: impl FnMut() + Send, work: impl FnOnce() -> T + Send) -> T {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                background();
            }
        });
        let result = scope.spawn(work).join();
        stop.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

/// Makes `step` take `period` on average, by sleeping after it.
pub fn rate_limit(period: Duration, mut step: impl FnMut()) -> impl FnMut() {
    let mut next_deadline = Instant::now();
    move || {
        step();
        next_deadline += period;
        thread::sleep(next_deadline.saturating_duration_since(Instant::now()));
    }
}
