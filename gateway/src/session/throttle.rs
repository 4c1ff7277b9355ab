//! Limits the concurrency and duration of forwarded queries on fact tables, to protect the upstream from overload.
//!
//! Both limits are disabled by default, because clients can observe them. PostgreSQL's deadlock detector cannot see a
//! session that waits for a permit, so that wait always has a timeout.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Session;
use crate::error::{PgError, SqlState};
use crate::proxy::connection::DisconnectReason;
use crate::proxy::forward_permit::ForwardPermit;
use crate::router::RouteDecision;
use crate::util::semaphore::Permit;

impl Session {
    /// Waits until a query that the router has forwarded may go. The relay must be settled.
    pub(super) async fn acquire_forward_permit(&mut self) -> Result<RouteDecision, DisconnectReason> {
        let limits = self.gateway.admission.settings().forwarding;
        if (limits.max_forwarded == 0 && limits.forward_timeout == 0)
            || self.connection.protocol_state.next_permit.is_some()
        {
            return Ok(RouteDecision::Forward);
        }
        let permit = match limits.max_forwarded {
            0 => None,
            _ => match Box::pin(self.wait_for_permit(Duration::from_secs(limits.forward_wait.into()))).await? {
                Ok(permit) => Some(permit),
                Err(error) => return Ok(RouteDecision::Error(error)),
            },
        };
        let mut permit = ForwardPermit::new(permit);
        if let Some(cancel_key) = self.cancel_key.clone().filter(|_| limits.forward_timeout > 0) {
            let duration = Duration::from_secs(limits.forward_timeout.into());
            permit.set_timeout(duration, self.gateway.upstream.clone(), cancel_key);
        }
        self.connection.protocol_state.next_permit = Some(Arc::new(permit));
        Ok(RouteDecision::Forward)
    }

    async fn wait_for_permit(&mut self, wait_timeout: Duration) -> Result<Result<Permit, PgError>, DisconnectReason> {
        let forwarding = async {
            loop {
                if let Err(reason) =
                    self.connection.drive_io(false).await.and_then(|()| self.connection.forward_responses())
                {
                    return reason;
                }
            }
        };
        Ok(tokio::select! {
            biased;
            permit = self.gateway.admission.forward_permits.acquire() => Ok(permit),
            () = self.cancel_signal.wait_until_set() => Err(PgError::canceled()),
            () = sleep(wait_timeout) => Err(
                PgError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, "too many queries are reading fact tables in the warehouse")
                    .hint("Try again later, or raise the gateway's --max-forwarded or --forward-wait."),
            ),
            reason = forwarding => return Err(reason),
        })
    }
}
