//! Connections to the metastore's database.

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError, Runtime};
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Error;
use crate::TIMEOUT;
use crate::rows::FromRow;

const POOL_SIZE: usize = 6;

pub(crate) const SETTINGS: &str =
    "SET search_path = cubegate, pg_temp; SET statement_timeout = '30s'; SET lock_timeout = 0;
    SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off;
    SET synchronous_commit = on; SET client_min_messages = warning; SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = '20s';
    SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'";

pub(crate) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// The server, the login and the TLS configuration of a metastore.
#[derive(Clone)]
pub struct MetastoreAddress {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl MetastoreAddress {
    /// The pool connects on first use.
    pub(crate) fn create_pool(&self) -> Pool {
        let apply_settings = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SETTINGS).await.map_err(HookError::Backend) })
        });
        Pool::builder(Manager::new(self.config.clone(), self.tls.clone()))
            .max_size(POOL_SIZE)
            .create_timeout(Some(TIMEOUT))
            .wait_timeout(Some(TIMEOUT))
            .post_create(apply_settings)
            .runtime(Runtime::Tokio1)
            .build()
            .expect("the pool has a runtime for its timeouts")
    }
}

/// A pooled connection. Dropping it during a statement or a transaction closes it, which rolls back.
pub(crate) struct Connection {
    client: Option<Object>,
    is_in_transaction: bool,
    is_in_statement: bool,
}

impl Connection {
    pub async fn acquire(pool: &Pool) -> Result<Connection, Error> {
        let client = pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error.into(),
            _ => Error::Timeout,
        })?;
        Ok(Connection { client: Some(client), is_in_transaction: false, is_in_statement: false })
    }

    /// Starts a transaction with the statement `begin_sql`.
    pub async fn begin(mut self, begin_sql: &str) -> Result<Connection, Error> {
        self.is_in_transaction = true;
        self.execute_script(begin_sql).await.map(|()| self)
    }

    pub async fn commit(mut self) -> Result<(), Error> {
        self.execute_script("COMMIT").await?;
        self.is_in_transaction = false;
        Ok(())
    }

    pub async fn execute_script(&mut self, sql: &str) -> Result<(), Error> {
        let result = self.start_statement().batch_execute(sql).await;
        self.finish_statement(result)
    }

    /// Returns the number of affected rows.
    pub async fn execute(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64, Error> {
        let client = self.start_statement();
        let result = async { client.execute(&client.prepare_cached(sql).await?, parameters).await }.await;
        self.finish_statement(result)
    }

    /// For a statement whose text varies, which would fill the statement cache.
    pub async fn execute_uncached(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<u64, Error> {
        let result = self.start_statement().execute(sql, parameters).await;
        self.finish_statement(result)
    }

    pub async fn query<T: FromRow>(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<T>, Error> {
        let client = self.start_statement();
        let result = async { client.query(&client.prepare_cached(sql).await?, parameters).await }.await;
        let rows: Vec<Row> = self.finish_statement(result)?;
        Ok(rows.iter().map(T::from_row).collect::<Result<_, _>>()?)
    }

    /// The first column of each row.
    pub async fn query_column<T: FromSqlOwned>(
        &mut self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<T>, Error> {
        Ok(self.query(sql, parameters).await?.into_iter().map(|(value,)| value).collect())
    }

    /// The first column of a statement that returns one row.
    pub async fn query_value<T: FromSqlOwned>(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<T, Error> {
        self.query_column(sql, parameters).await?.pop().ok_or(Error::MissingRow)
    }

    fn start_statement(&mut self) -> &Object {
        self.is_in_statement = true;
        self.client.as_ref().expect("the client is taken only on drop")
    }

    fn finish_statement<T>(&mut self, result: Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        self.is_in_statement = false;
        Ok(result?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_in_transaction || self.is_in_statement {
            drop(self.client.take().map(Object::take));
        }
    }
}
