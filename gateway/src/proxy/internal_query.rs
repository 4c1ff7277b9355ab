//! Internal queries: statements that the gateway runs on a client's upstream connection between two client messages.
//!
//! They must have no effect that the client can observe:
//! - They use a named statement, because a Query message would destroy the client's unnamed statement.
//! - The statement is closed afterwards, because the client could list or replace it.
//! - In a transaction block they run under a savepoint, because an error would abort the transaction.
//! - They send no Sync while the client has uncommitted work that a Sync would commit.
//!
//! Their results determine authorization, and a client can make the server send responses that `ProtocolState` does not
//! expect. Each round trip therefore begins with a random token, and no response that precedes its echo is trusted.

use bytes::{Buf, Bytes, BytesMut};
use cubegate_engine::memory::{MemoryPoolKind, Reservation};

use super::connection::{DisconnectReason, ProxyConnection};
use super::protocol_state::TransactionStatus;
use super::response_rewrite::{INTERNAL_STATEMENT_NAME, write_portal_error};
use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, RowDescription};
use crate::protocol::frame::{BodyReader, Frame};
use crate::protocol::frontend::{self, BindParameters, FormatCodes, MessageTarget, Parse};

/// Errors that say something about the moment and not the statement, so that trying again would hide them.
const NON_RETRYABLE_ERRORS: [SqlState; 4] = [
    SqlState::QUERY_CANCELED,
    SqlState::LOCK_NOT_AVAILABLE,
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::T_R_SERIALIZATION_FAILURE,
];

#[derive(Clone, Copy)]
pub enum StatementSource<'a> {
    Text {
        sql: &'a str,
        types: &'a [u32],
    },
    /// A statement that the client has prepared, by name.
    Prepared(&'a [u8]),
}

#[derive(Clone)]
pub struct InternalQuery<'a> {
    pub source: StatementSource<'a>,
    pub parameters: Option<&'a BindParameters<'a>>,
    /// `None` to bind the statement without executing it.
    pub result_formats: Option<FormatCodes>,
}

impl<'a> InternalQuery<'a> {
    /// Runs a statement without parameters, for its rows as text.
    pub fn from_sql(sql: &'a str) -> Self {
        InternalQuery {
            source: StatementSource::Text { sql, types: &[] },
            parameters: None,
            result_formats: Some(FormatCodes::default()),
        }
    }

    fn write(&self, out: &mut BytesMut) {
        let internal_name = INTERNAL_STATEMENT_NAME.as_bytes();
        write_close_internal(out);
        let statement = match self.source {
            StatementSource::Prepared(name) => name,
            StatementSource::Text { sql, types } => {
                Parse { name: internal_name, sql, parameter_types: types.to_vec() }.write(out);
                internal_name
            }
        };
        let (no_parameters, text) = Default::default();
        frontend::write_bind(
            out,
            internal_name,
            statement,
            self.parameters.unwrap_or(&no_parameters),
            self.result_formats.as_ref().unwrap_or(&text),
        );
        MessageTarget::Statement(statement).write(out, frontend::DESCRIBE);
        if self.result_formats.is_some() {
            frontend::write_execute(out, internal_name);
        }
    }
}

/// The server describes an empty statement with whatever parameter types it was given, in a failed transaction too.
fn write_token(out: &mut BytesMut) -> [u32; 3] {
    let (token, name): ([u32; 3], _) = (rand::random(), INTERNAL_STATEMENT_NAME.as_bytes());
    write_close_internal(out);
    Parse { name, sql: "", parameter_types: token.to_vec() }.write(out);
    MessageTarget::Statement(name).write(out, frontend::DESCRIBE);
    token
}

fn write_close_internal(out: &mut BytesMut) {
    MessageTarget::Portal(INTERNAL_STATEMENT_NAME.as_bytes()).write(out, frontend::CLOSE);
    MessageTarget::Statement(INTERNAL_STATEMENT_NAME.as_bytes()).write(out, frontend::CLOSE);
}

#[derive(Default)]
pub struct QueryResult {
    pub parameter_types: Vec<u32>,
    pub description: RowDescription,
    /// DataRow frames.
    pub rows: BytesMut,
    pub row_count: usize,
}

impl QueryResult {
    pub fn values(&self) -> impl Iterator<Item = Vec<Option<&[u8]>>> {
        Frame::parse_all(&self.rows).filter_map(|row| backend::parse_data_row(row.body))
    }
}

pub enum InternalQueryError {
    /// A statement failed, and that has been undone.
    RolledBack(PgError),
    /// A statement failed for good, and the client has been sent the error as its own statement's.
    SentToClient,
    Disconnected(DisconnectReason),
}

impl From<DisconnectReason> for InternalQueryError {
    fn from(reason: DisconnectReason) -> Self {
        InternalQueryError::Disconnected(reason)
    }
}

/// The replies to a batch of steps.
#[derive(Default)]
struct BatchResponse {
    results: Vec<QueryResult>,
    error: Option<Bytes>,
    /// Why the outcomes must not be used although nothing failed.
    rejection: Option<PgError>,
}

impl ProxyConnection {
    /// Whether a failed errand could be undone now.
    pub fn can_roll_back(&self) -> bool {
        matches!(self.protocol_state.transaction(), TransactionStatus::None | TransactionStatus::Block)
    }

    /// Runs `steps` in one round trip, under the settings that `prelude` makes for them alone. The relay must be settled.
    pub async fn run_internal_queries(
        &mut self,
        set_statements: &[&str],
        queries: &[InternalQuery<'_>],
    ) -> Result<Vec<QueryResult>, InternalQueryError> {
        let savepoint =
            ["SAVEPOINT", "ROLLBACK TO", "RELEASE"].map(|verb| format!("{verb} {}", *INTERNAL_STATEMENT_NAME));
        let savepoint = savepoint.each_ref().map(String::as_str);
        let (begin_statements, rollback_statements): (&[&str], &[&str]) = match self.protocol_state.transaction() {
            TransactionStatus::Block => (&savepoint[..1], &savepoint[1..]),
            TransactionStatus::None if !set_statements.is_empty() => (&["BEGIN"], &["ROLLBACK"]),
            _ => (&[], &[]),
        };
        // Releasing keeps the locks that the client's statement would have taken.
        let end_statements = if set_statements.is_empty() {
            rollback_statements.get(1..).unwrap_or_default()
        } else {
            rollback_statements
        };
        let (before, after) = ([begin_statements, set_statements].concat(), end_statements);
        let all = before
            .iter()
            .map(|sql| InternalQuery::from_sql(sql))
            .chain(queries.iter().cloned())
            .chain(after.iter().map(|sql| InternalQuery::from_sql(sql)));
        let (can_roll_back, was_in_block) =
            (self.can_roll_back(), self.protocol_state.transaction() == TransactionStatus::Block);
        let batch = self.run_round_trip(&all.collect::<Vec<_>>(), can_roll_back).await?;
        let Some(error) = batch.error else {
            let results = batch.results.into_iter().skip(before.len()).take(queries.len());
            return batch
                .rejection
                .map_or(Ok(results.collect()), |rejection| Err(InternalQueryError::RolledBack(rejection)));
        };
        let failure = backend::read_error(&error);
        let is_non_retryable = NON_RETRYABLE_ERRORS.contains(&failure.code);
        if can_roll_back {
            let rollback_statements = if is_non_retryable && was_in_block { &[] } else { rollback_statements };
            self.run_round_trip(
                &rollback_statements.iter().map(|sql| InternalQuery::from_sql(sql)).collect::<Vec<_>>(),
                true,
            )
            .await?;
        }
        if can_roll_back && !is_non_retryable && self.protocol_state.transaction() != TransactionStatus::Failed {
            return Err(InternalQueryError::RolledBack(failure));
        }
        write_portal_error(&error, &self.client_portal, &mut self.client.output);
        self.protocol_state.record_internal_error();
        Err(InternalQueryError::SentToClient)
    }

    /// Runs one statement for its effect, with nothing around it. The relay must be settled, with no open batch.
    pub async fn run_command(&mut self, sql: &str) -> Result<Result<QueryResult, PgError>, DisconnectReason> {
        let mut batch = self.run_round_trip(&[InternalQuery::from_sql(sql)], true).await?;
        Ok(match batch.error {
            Some(error) => {
                self.run_round_trip(&[], true).await?;
                Err(backend::read_error(&error))
            }
            None => Ok(batch.results.pop().unwrap_or_default()),
        })
    }

    async fn run_round_trip(
        &mut self,
        queries: &[InternalQuery<'_>],
        sync: bool,
    ) -> Result<BatchResponse, DisconnectReason> {
        let mut token = Some(write_token(&mut self.upstream.output));
        queries.iter().for_each(|query| query.write(&mut self.upstream.output));
        write_close_internal(&mut self.upstream.output);
        frontend::write_empty_message(&mut self.upstream.output, if sync { frontend::SYNC } else { frontend::FLUSH });
        let (mut batch, mut pending_close_count) = (BatchResponse::default(), 2 * (queries.len() + 2));
        let mut memory = self.memory.reserve(MemoryPoolKind::Query);
        loop {
            while let Some(response) = Frame::parse_first(&self.upstream.input) {
                match response.tag {
                    backend::PARAMETER_DESCRIPTION if let Some(sent) = token.take() => {
                        BodyReader(response.body)
                            .read_list(BodyReader::read_u32)
                            .filter(|echo| *echo == sent)
                            .ok_or(DisconnectReason::ProtocolDesync)?;
                    }
                    backend::BIND_COMPLETE if token.is_some() => return Err(DisconnectReason::ProtocolDesync),
                    backend::READY => self.protocol_state.record_internal_sync(response.body),
                    backend::CLOSE_COMPLETE => pending_close_count = pending_close_count.saturating_sub(1),
                    backend::ERROR if !backend::is_fatal(response.body) => {
                        batch.error = Some(Bytes::copy_from_slice(response.body))
                    }
                    backend::ERROR | backend::NOTIFICATION | backend::PARAMETER_STATUS => {
                        self.is_terminated |= response.tag == backend::ERROR;
                        self.protocol_state.record_response(response.tag, response.body);
                        response.write(&mut self.client.output);
                    }
                    _ => batch.add_response(response, &mut memory),
                }
                let is_last = if sync {
                    response.tag == backend::READY
                } else {
                    pending_close_count == 0 || batch.error.is_some()
                };
                self.upstream.input.advance(response.size());
                if is_last {
                    let is_complete = token.is_none() && batch.results.len() == queries.len();
                    return if is_complete || batch.error.is_some() {
                        Ok(batch)
                    } else {
                        Err(DisconnectReason::ProtocolDesync)
                    };
                }
            }
            self.drive_io(false).await?;
        }
    }
}

impl BatchResponse {
    /// Rows are held until the statement is known to have succeeded, in a buffer that doubles as it grows.
    fn add_response(&mut self, response: Frame, memory: &mut Reservation) {
        let rejection = |message| Some(PgError::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        match (response.tag, self.results.last_mut()) {
            // The client's own statement would have raised it too.
            (backend::NOTICE, _) => self.rejection = rejection("it raised a notice"),
            (backend::BIND_COMPLETE, _) => self.results.push(QueryResult::default()),
            (backend::PARAMETER_DESCRIPTION, Some(result)) => {
                result.parameter_types = BodyReader(response.body).read_list(BodyReader::read_u32).unwrap_or_default();
            }
            (backend::ROW_DESCRIPTION, Some(result)) => {
                result.description = RowDescription::read(response.body).unwrap_or_default().0
            }
            (backend::DATA_ROW, _) if self.rejection.is_some() => {}
            (backend::DATA_ROW, _) if memory.grow(2 * response.size()).is_err() => {
                self.rejection = rejection("its result needs more memory than --memory-limit leaves for queries")
            }
            (backend::DATA_ROW, Some(result)) => {
                response.write(&mut result.rows);
                result.row_count += 1;
            }
            _ => {}
        }
    }
}
