//! [`PgError`], the error type that is sent to clients.

use std::fmt;

pub use tokio_postgres::error::SqlState;

/// An error in PostgreSQL's form: a short lowercase message, facts in the detail and advice in the hint.
#[derive(Clone, Debug)]
pub struct PgError {
    pub code: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl PgError {
    /// Whether the statement failed only because of another transaction's lock.
    pub fn is_lock_conflict(&self) -> bool {
        [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED].contains(&self.code)
    }

    /// For a statement that needs the metastore before it has been reached.
    pub fn not_loaded() -> Self {
        PgError::new(SqlState::CANNOT_CONNECT_NOW, "the cubes have not been loaded yet")
            .hint("Check that the warehouse and the metastore are running.")
    }

    pub fn new(code: SqlState, message: impl Into<String>) -> Self {
        PgError { code, message: message.into(), detail: None, hint: None }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        PgError { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        PgError { hint: Some(hint.into()), ..self }
    }

    /// What PostgreSQL says to a cancel request.
    pub fn statement_timeout() -> Self {
        PgError::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout")
    }

    pub fn canceled() -> Self {
        PgError::new(SqlState::QUERY_CANCELED, "canceling statement due to user request")
    }
}

impl fmt::Display for PgError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

impl std::error::Error for PgError {}

impl From<tokio::task::JoinError> for PgError {
    fn from(error: tokio::task::JoinError) -> Self {
        PgError::new(SqlState::INTERNAL_ERROR, error.to_string())
    }
}

impl From<tokio_postgres::Error> for PgError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(db) => PgError {
                code: db.code().clone(),
                message: db.message().to_owned(),
                detail: db.detail().map(str::to_owned),
                hint: db.hint().map(str::to_owned),
            },
            None => PgError::new(SqlState::CONNECTION_FAILURE, "could not talk to the warehouse")
                .detail(format!("{:#}.", anyhow::Error::new(error)))
                .hint("Check that the server named by --upstream is running."),
        }
    }
}

impl From<cubegate_metastore::Error> for PgError {
    fn from(error: cubegate_metastore::Error) -> Self {
        if matches!(error, cubegate_metastore::Error::CubeDropped) {
            return PgError::new(SqlState::UNDEFINED_OBJECT, error.to_string()).hint("SHOW CUBES lists the cubes.");
        }
        if matches!(error, cubegate_metastore::Error::DuplicateCubeName) {
            return PgError::new(SqlState::DUPLICATE_OBJECT, error.to_string()).hint("Choose another name.");
        }
        let fallback = if error.is_unreachable() { SqlState::CONNECTION_FAILURE } else { SqlState::INTERNAL_ERROR };
        PgError::new(error.code().map_or(fallback, SqlState::from_code), "could not use the metastore")
            .detail(format!("{error}."))
            .hint(
                "The metastore must be a running, writable database in which its account owns or may create the \
                   schema cubegate. --metastore puts it elsewhere than the warehouse.",
            )
    }
}
