//! Starts tasks. All of them go through one tracker, so that a shutdown can report how many it cuts off.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::error::PgError;

static TRACKER: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// A flag that is set when this value is dropped, which tells blocking work that its result is no longer awaited.
#[derive(Default)]
pub struct StopOnDrop(pub Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[track_caller]
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    TRACKER.spawn(future)
}

#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    TRACKER.spawn_blocking(work)
}

/// Runs `work` on the blocking thread pool. Its argument becomes true if the returned future is dropped.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
) -> Result<T, PgError> {
    let stop = StopOnDrop::default();
    let is_stopped = Arc::clone(&stop.0);
    Ok(spawn_blocking(move || work(&is_stopped)).await?)
}

pub fn count_running_tasks() -> usize {
    TRACKER.len()
}
