//! Cancellation of work that runs in the gateway.
//!
//! Clients receive the upstream's cancel key, and every cancel request is forwarded. An idle backend ignores the
//! request, so the gateway must cancel a scan or a build itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A backend's process id and secret, as BackendKeyData and CancelRequest both carry them.
pub type CancelKey = Box<[u8]>;

/// Set by a cancel request, and cleared when a statement starts.
#[derive(Default)]
pub struct CancelSignal {
    flag: AtomicBool,
    notify: Notify,
}

impl CancelSignal {
    pub fn flag(&self) -> &AtomicBool {
        &self.flag
    }

    pub fn is_set(&self) -> bool {
        self.flag.load(Ordering::Relaxed)
    }

    pub fn clear(&self) {
        self.flag.store(false, Ordering::Relaxed);
    }

    pub fn set(&self) {
        self.flag.store(true, Ordering::Relaxed);
        self.notify.notify_one();
    }

    /// `None` if the signal is set before `work` ends.
    pub async fn run_until_set<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait_until_set() => None,
            result = work => Some(result),
        }
    }

    pub async fn wait_until_set(&self) {
        while !self.is_set() {
            self.notify.notified().await;
        }
    }
}

#[derive(Default)]
pub struct CancelRegistry(Mutex<HashMap<CancelKey, Arc<CancelSignal>>>);

impl CancelRegistry {
    pub fn register(&self, key: CancelKey, cancel_signal: Arc<CancelSignal>) -> CancelRegistration<'_> {
        self.0.lock().insert(key.clone(), cancel_signal);
        CancelRegistration { registry: self, key }
    }

    /// Returns whether the key is that of a session here.
    pub fn cancel(&self, key: &[u8]) -> bool {
        self.0.lock().get(key).inspect(|cancel_signal| cancel_signal.set()).is_some()
    }
}

pub struct CancelRegistration<'a> {
    registry: &'a CancelRegistry,
    key: CancelKey,
}

impl Drop for CancelRegistration<'_> {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&self.key);
    }
}
