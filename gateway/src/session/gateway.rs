//! The state that all sessions share.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::admission::AdmissionControl;
use crate::database::Database;
use crate::proxy::upstream::Upstream;

pub struct Gateway {
    pub upstream: Upstream,
    pub admission: AdmissionControl,
    pub(crate) database: Arc<Database>,
    /// The HTTP connections that a shutdown waits for.
    pub http_connections: TaskTracker,
}
