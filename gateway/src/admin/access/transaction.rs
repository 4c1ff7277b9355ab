//! A transaction on the DBA's own connection.
//!
//! It pins the same settings as the service connections, so its statements need no qualified names, and an expression
//! is deparsed identically on both.

use cubegate_engine::lexer::quote::literal;
use tokio::sync::oneshot;

use crate::admin::{Caller, CallerRequest};
use crate::error::{PgError, SqlState};
use crate::postgres::{OUTPUT_SETTINGS, format_search_path};

/// A statement that waits for a lock makes every query on the table wait behind it.
const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '5s'";

const INPUT_SETTINGS: [&str; 3] = [
    "SET LOCAL client_encoding = 'UTF8'",
    "SET LOCAL standard_conforming_strings = on",
    "SET LOCAL quote_all_identifiers = off",
];

/// With [`OUTPUT_SETTINGS`], these change what a constant in the DBA's predicate means, so they are pinned only once
/// that has been read.
const SYNTAX_SETTINGS: [&str; 2] = ["array_nulls = on", "transform_null_equals = off"];

/// NULL is the empty string, which no name can be.
pub type TextRow<const N: usize> = [String; N];

pub struct RuleTransaction<'a> {
    pub caller: &'a Caller,
    /// The statements that have changed something.
    pub ddl: Vec<String>,
    /// What the DBA should know of their consequences.
    pub effects: Vec<String>,
}

impl<'a> RuleTransaction<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        RuleTransaction { caller, ddl: Vec::new(), effects: Vec::new() }
    }

    /// Whatever this returns, [`RuleTransaction::commit`] or [`RuleTransaction::roll_back`] must follow.
    pub async fn begin(&self) -> Result<(), PgError> {
        for sql in ["BEGIN ISOLATION LEVEL READ COMMITTED", SET_LOCK_TIMEOUT].into_iter().chain(INPUT_SETTINGS) {
            self.execute(sql).await?;
        }
        self.set_search_path(&[]).await
    }

    /// Sets `search_path`.
    pub async fn set_search_path(&self, schemas: &[String]) -> Result<(), PgError> {
        self.execute(&format!("SET LOCAL search_path = {}", format_search_path(schemas))).await
    }

    pub async fn pin_output_settings(&self) -> Result<(), PgError> {
        for setting in OUTPUT_SETTINGS.into_iter().chain(SYNTAX_SETTINGS) {
            self.execute(&format!("SET LOCAL {setting}")).await?;
        }
        Ok(())
    }

    pub async fn execute_ddl(&mut self, sql: String) -> Result<(), PgError> {
        self.execute(&sql).await?;
        self.ddl.push(sql);
        Ok(())
    }

    pub async fn execute(&self, sql: &str) -> Result<(), PgError> {
        self.query::<0>(sql).await.map(drop)
    }

    pub async fn query<const N: usize>(&self, sql: &str) -> Result<Vec<TextRow<N>>, PgError> {
        if self.caller.cancel.is_cancelled() {
            return Err(PgError::canceled());
        }
        let rows = self.send_request(sql).await.map_err(with_hint)?;
        Ok(rows.into_iter().map(|mut row| std::array::from_fn(|index| row[index].take().unwrap_or_default())).collect())
    }

    /// The first column of the first row, or the empty string.
    pub async fn query_value(&self, sql: &str) -> Result<String, PgError> {
        Ok(self.query(sql).await?.into_iter().next().map(|[value]| value).unwrap_or_default())
    }

    pub async fn has_role(&self, role: &str) -> Result<bool, PgError> {
        Ok(self.query_value(&format!("SELECT true FROM pg_roles WHERE rolname = {}", literal(role))).await? == "t")
    }

    pub async fn commit(&self) -> Result<(), PgError> {
        self.send_request("COMMIT").await.map(drop)
    }

    /// This fails only when the connection is gone, which rolls back too.
    pub async fn roll_back(&self) {
        self.send_request("ROLLBACK").await.ok();
    }

    async fn send_request(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>, PgError> {
        let (reply, replied) = oneshot::channel();
        self.caller.requests.send(CallerRequest::Sql(sql.to_owned(), reply)).map_err(|_| PgError::canceled())?;
        replied.await.map_err(|_| PgError::canceled())?
    }
}

fn with_hint(error: PgError) -> PgError {
    match error.code {
        SqlState::LOCK_NOT_AVAILABLE => {
            error.hint("A query or a cube's build is using the table. Try again when it has finished.")
        }
        SqlState::DEPENDENT_OBJECTS_STILL_EXIST => {
            error.hint("The role has granted SELECT to others. Revoke those grants first.")
        }
        SqlState::INSUFFICIENT_PRIVILEGE => error.hint(OWNER_REQUIRED_HINT),
        _ => error,
    }
}

pub const OWNER_REQUIRED_HINT: &str =
    "A rule is installed and removed under your own login. Use a role that owns the table.";
