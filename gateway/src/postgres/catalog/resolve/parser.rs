//! Parses expressions in PostgreSQL, with a statement that is never planned or executed.
//!
//! The parse tree is read from a temporary view that is rolled back. If no view can be created, as on a standby, the
//! tree is obtained with `debug_print_parse`, which also writes it to the server log.

use tokio_postgres::{Client, Statement};

use super::tables::ResolvedTables;
use crate::error::{PgError, SqlState};
use crate::postgres::{ConnectionDriver, LOCK_TIMEOUT, format_search_path};

const PRINT_TREE_SETTINGS: &str =
    "SET LOCAL client_min_messages = log; SET LOCAL debug_pretty_print = off; SET LOCAL debug_print_parse = on";
const READ_VIEW_SQL: &str = "SELECT ev_action::pg_catalog.text FROM pg_catalog.pg_rewrite
    WHERE ev_class OPERATOR(pg_catalog.=) 'pg_temp.cubegate_definition'::pg_catalog.regclass";

pub struct UpstreamParser<'a> {
    pub client: &'a Client,
    pub driver: &'a mut ConnectionDriver,
    pub tables: &'a ResolvedTables,
}

pub struct ParsedExpressions {
    /// It selects the expressions, and then the join equalities.
    pub statement: Statement,
    /// A query whose last relation is that statement.
    pub tree: String,
}

impl UpstreamParser<'_> {
    /// `settings_sql` has `SET LOCAL` statements.
    pub async fn parse(
        &mut self,
        texts: &[&str],
        path: &[String],
        settings_sql: &str,
    ) -> Result<ParsedExpressions, PgError> {
        let sql = self.format_select(texts);
        self.begin(path, settings_sql).await?;
        let parsing = async {
            let statement = self.driver.run(self.client.prepare(&sql)).await.map_err(with_hint)?;
            // A view could not have the columns, whose names repeat and whose type may be `record`.
            Ok(ParsedExpressions { statement, tree: self.read_tree(&format!("SELECT FROM ({sql}) s")).await? })
        };
        let parsed = parsing.await;
        self.execute_script("ROLLBACK").await.and(parsed)
    }

    pub async fn check_names(&mut self, texts: &[&str], path: &[String]) -> Result<(), PgError> {
        let sql = self.format_select(texts);
        self.begin(path, "").await?;
        let prepared = self.driver.run(self.client.prepare(&sql)).await;
        self.execute_script("ROLLBACK").await.and(prepared.map(drop).map_err(with_hint))
    }

    /// Each expression is wrapped in `COALESCE`, whose node in the parse tree states the collation.
    fn format_select(&self, texts: &[&str]) -> String {
        let targets = texts.iter().map(|&text| text.to_owned()).chain(self.tables.format_equalities());
        let targets: Vec<String> = targets.map(|text| format!("COALESCE(({text}))")).collect();
        format!("SELECT {} FROM {}", targets.join(", "), self.tables.format_from_list())
    }

    async fn begin(&mut self, path: &[String], settings_sql: &str) -> Result<(), PgError> {
        let path = format_search_path(path);
        self.execute_script(&format!(
            "BEGIN; SET LOCAL search_path = {path}; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {settings_sql}"
        ))
        .await
    }

    async fn execute_script(&mut self, sql: &str) -> Result<(), PgError> {
        self.driver.run(self.client.batch_execute(sql)).await
    }

    async fn read_tree(&mut self, sql: &str) -> Result<String, PgError> {
        self.execute_script("SAVEPOINT before_view").await?;
        let create_view = format!("CREATE TEMP VIEW cubegate_definition AS {sql}");
        if self.driver.run(self.client.query_typed(&create_view, &[])).await.is_ok() {
            return self.driver.run(self.client.query_one_scalar(READ_VIEW_SQL, &[])).await;
        }
        self.execute_script(&format!("ROLLBACK TO before_view; {PRINT_TREE_SETTINGS}")).await?;
        self.driver.run(self.client.prepare(sql)).await?;
        let mut details = self.driver.notices().iter().filter_map(|notice| notice.detail());
        Ok(details.find(|detail| detail.starts_with("{QUERY")).unwrap_or_default().to_owned())
    }
}

fn with_hint(error: PgError) -> PgError {
    match error.code {
        _ if error.hint.is_some() => error,
        SqlState::INSUFFICIENT_PRIVILEGE => {
            error.hint("The service account must be able to read every row: make it the owner, or give it BYPASSRLS.")
        }
        _ => error
            .hint("Each dimension and measure must be an expression that PostgreSQL accepts over the cube's tables."),
    }
}
