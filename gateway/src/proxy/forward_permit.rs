//! The permit of a forwarded query on a fact table, which enforces `--forward-timeout`.

use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::cancel::CancelKey;
use super::connection::DisconnectReason;
use super::upstream::Upstream;
use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, Severity};
use crate::util::semaphore::Permit;

/// A backend ignores a cancel request that comes between two of a batch's messages, so it is sent again.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(1);

const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

/// Attached to the message that runs the query, and released with that message's reply.
pub struct ForwardPermit {
    _permit: Option<Permit>,
    timer: Option<ForwardTimer>,
}

struct ForwardTimer {
    deadline: Instant,
    /// When a cancel request was last sent.
    last_canceled_at: Mutex<Option<Instant>>,
    cancel_key: CancelKey,
    upstream: Upstream,
}

impl ForwardPermit {
    /// Without `permit` the query counts against no limit.
    pub fn new(permit: Option<Permit>) -> ForwardPermit {
        ForwardPermit { _permit: permit, timer: None }
    }

    /// Cancels the backend that `cancel_key` identifies once `duration` has passed.
    pub fn set_timeout(&mut self, duration: Duration, upstream: Upstream, cancel_key: CancelKey) {
        let deadline = Instant::now() + duration;
        self.timer = Some(ForwardTimer { deadline, last_canceled_at: Mutex::default(), cancel_key, upstream });
    }

    /// Waits for the relay to move, or cancels the query if it is time. Nothing moves while the cancel request is under
    /// way, so it cannot hit a statement that the client sends after the reply.
    pub async fn enforce_timeout(
        &self,
        io: impl Future<Output = Result<(), DisconnectReason>>,
    ) -> Result<(), DisconnectReason> {
        let Some(timer) = &self.timer else { return io.await };
        let deadline = timer.last_canceled_at.lock().map_or(timer.deadline, |last| last + CANCEL_RETRY_INTERVAL);
        if Instant::now() < deadline
            && let Ok(io_result) = timeout_at(deadline, io).await
        {
            return io_result;
        }
        // If it does not arrive, the next one may.
        timeout(CANCEL_TIMEOUT, timer.upstream.send_cancel_request(&timer.cancel_key)).await.ok();
        *timer.last_canceled_at.lock() = Some(Instant::now());
        Ok(())
    }

    /// Whether an error comes from a cancel that was ours, for which the upstream blames the user.
    pub fn is_timeout_error(&self, error: &[u8]) -> bool {
        self.timer.as_ref().is_some_and(|timer| timer.last_canceled_at.lock().is_some())
            && backend::read_error(error).code == SqlState::QUERY_CANCELED
    }

    pub fn write_timeout_error(out: &mut BytesMut) {
        let error = PgError::new(SqlState::QUERY_CANCELED, "canceling statement due to the gateway's forward timeout")
            .hint("EXPLAIN CUBE says why no cube answers it. The gateway's --forward-timeout sets the limit.");
        backend::write_error(out, Severity::Error, &error);
    }
}
