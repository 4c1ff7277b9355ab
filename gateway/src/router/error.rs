//! [`RouteError`]: why an attempt to serve a query from a cube has ended.

use cubegate_engine::miss::Miss;

use crate::error::PgError;
use crate::proxy::connection::DisconnectReason;
use crate::proxy::internal_query::InternalQueryError;
use crate::proxy::wait_budget::WaitError;

/// Why an attempt at an answer has stopped.
pub enum RouteError {
    Miss(Miss),
    /// The statement fails on its own.
    InvalidStatement(PgError),
    /// Finishing it failed upstream, as the original most likely would.
    DataError(PgError),
    /// An expression has failed upstream on a value that the original may never evaluate it on.
    FailedEvaluation(PgError),
    Cancelled,
    /// The session's `statement_timeout` has passed.
    StatementTimeout,
    /// Its [`WaitBudget`] is spent.
    WaitTimeout,
    /// Something that the attempt rested on has changed.
    Retry,
    /// The attempt was to be made without waiting for anything, and cannot be.
    WouldBlock,
    /// The rows that a delta has removed make a measure inexact.
    InexactDelta,
    /// The client has been sent an error.
    ErrorSent,
    Disconnected(DisconnectReason),
}

/// The SQLSTATE class of errors about values, such as a division by zero.
pub(super) const DATA_EXCEPTION_CLASS: &str = "22";

impl RouteError {
    /// The miss, if the same plan would most likely fail again, and the plan for another cube might not.
    pub(super) fn to_declined_miss(&self) -> Option<Miss> {
        match self {
            RouteError::Miss(Miss::Unavailable { .. } | Miss::Session(_) | Miss::Policy(_)) => None,
            RouteError::Miss(miss) => Some(miss.clone()),
            _ => None,
        }
    }

    pub(super) fn from_evaluation(query_error: InternalQueryError) -> RouteError {
        match query_error {
            InternalQueryError::RolledBack(error) if error.code.code().starts_with(DATA_EXCEPTION_CLASS) => {
                RouteError::FailedEvaluation(error)
            }
            query_error => query_error.into(),
        }
    }
}

impl From<Miss> for RouteError {
    fn from(miss: Miss) -> Self {
        RouteError::Miss(miss)
    }
}

impl From<WaitError> for RouteError {
    fn from(error: WaitError) -> Self {
        match error {
            WaitError::TimedOut => RouteError::WaitTimeout,
            WaitError::Canceled => RouteError::Cancelled,
        }
    }
}

impl From<DisconnectReason> for RouteError {
    fn from(reason: DisconnectReason) -> Self {
        RouteError::Disconnected(reason)
    }
}

impl From<InternalQueryError> for RouteError {
    fn from(query_error: InternalQueryError) -> Self {
        match query_error {
            InternalQueryError::RolledBack(error) => {
                unavailable_miss("a statement that the answer needs did not succeed", &error)
            }
            InternalQueryError::SentToClient => RouteError::ErrorSent,
            InternalQueryError::Disconnected(reason) => RouteError::Disconnected(reason),
        }
    }
}

pub(super) fn unavailable_miss(what: &str, error: &PgError) -> RouteError {
    RouteError::Miss(Miss::Unavailable { reason: format!("{what}: {}", error.message), hint: None })
}
