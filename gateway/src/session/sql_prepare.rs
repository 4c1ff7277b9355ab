//! SQL's `PREPARE` and `EXECUTE`, each as a Query of its own.
//!
//! The statement is prepared upstream as usual. An `EXECUTE` with literal arguments is routed like a Bind of its query, once
//! the upstream has shown that the name still means that statement: a function can replace it unseen.

use std::borrow::Cow;
use std::sync::Arc;

use cubegate_engine::lexer::{self, Token, TokenKind, quote};
use cubegate_engine::value::Type;

use super::Session;
use super::prepared::PreparedStatement;
use crate::error::SqlState;
use crate::protocol::frame::Frame;
use crate::protocol::frontend::{BindParameters, FormatCodes};
use crate::protocol::statement::{self, StatementKind, TokenizedStatement};
use crate::proxy::connection::DisconnectReason;
use crate::proxy::internal_query::{InternalQuery, InternalQueryError, QueryResult, StatementSource};
use crate::router::{self, ResultFormat, RouteDecision, RouteRequest, ValidityToken};

pub struct SqlPreparedStatement {
    /// Of its query.
    statement: PreparedStatement,
    /// What [`format_lookup`] found when it had just been prepared.
    identity: Vec<u8>,
}

/// A query for the statement's parameter types, followed by what tells it from any other of that name.
fn format_lookup(name: &str) -> String {
    format!(
        "SELECT pg_catalog.array_to_string(p.parameter_types::pg_catalog.oid[], ' '), pg_catalog.timestamptz_send(p.prepare_time), \
         pg_catalog.textsend(p.statement) FROM pg_catalog.pg_prepared_statement() p WHERE p.name OPERATOR(pg_catalog.=) {}",
        quote::literal(name)
    )
}

/// The text of a parameter of type `type_oid` that `tokens` are cast to, where reading that text gives the same value.
fn parse_argument<'a>(tokens: &[Token<'a>], type_oid: u32) -> Option<Option<Cow<'a, str>>> {
    let ty = Type::from_oid(type_oid);
    let is_number = |token: &Token| token.kind == TokenKind::Number && ty.is_some_and(Type::is_number);
    match tokens {
        [null] if null.is("null") => Some(None),
        [string] if string.kind == TokenKind::String => string.to_string_value().map(Some),
        [number] if is_number(number) => Some(Some(number.text.into())),
        // A float has a negative zero, which a literal has not.
        [sign, number] if sign.is("-") && is_number(number) && number.text.parse::<f64>().is_ok_and(|it| it != 0.0) => {
            Some(Some(format!("-{}", number.text).into()))
        }
        [word] if (word.is("true") || word.is("false")) && ty == Some(Type::Bool) => Some(Some(word.text.into())),
        _ => None,
    }
}

/// `tokens` follow the statement's name.
fn parse_arguments<'a>(tokens: &[Token<'a>], type_oids: &[u32]) -> Option<Vec<Option<Cow<'a, str>>>> {
    let arguments: Vec<_> = match tokens {
        [] => Vec::new(),
        [open, list @ .., close] if open.is("(") && close.is(")") => list.split(|token| token.is(",")).collect(),
        _ => return None,
    };
    (arguments.len() == type_oids.len()).then_some(())?;
    arguments.into_iter().zip(type_oids).map(|(tokens, &oid)| parse_argument(tokens, oid)).collect()
}

impl Session {
    pub(super) async fn handle_prepare(
        &mut self,
        frame: Frame<'_>,
        name: &str,
        query: TokenizedStatement<'_>,
    ) -> Result<(), DisconnectReason> {
        let is_tracked = (frame.body.is_ascii() || self.has_utf8_encoding())
            && router::find_cube_for_query(query, &self.gateway.database.registry).is_some()
            && self.wait_for_query_boundary().await?;
        if !is_tracked {
            self.forward_request(frame, None);
            return Ok(());
        }
        let error_count = self.connection.protocol_state.error_count();
        self.forward_hidden_query(query.text);
        if self.wait_for_query_boundary().await?
            && self.connection.protocol_state.error_count() == error_count
            && let Ok(results) = self.run_lookup(name, None).await?
            && let Some(Some(types)) = results[0].values().next().and_then(|row| row.into_iter().next())
        {
            let protocol_state = &self.connection.protocol_state;
            let statement = PreparedStatement {
                sql: query.sql().to_owned(),
                parameter_types: String::from_utf8_lossy(types).split(' ').filter_map(|oid| oid.parse().ok()).collect(),
                is_admin_statement: false,
                parse_ack: Arc::new(protocol_state.literal_settings_digest().into()),
                parse_generation: protocol_state.session_generation(),
                validated_at: ValidityToken::now(protocol_state),
            };
            let identity = results[0].rows.to_vec();
            self.prepared_statements.set_sql_statement(name, SqlPreparedStatement { statement, identity });
        }
        self.end_query();
        Ok(())
    }

    /// Routes `statement`, which is an `EXECUTE`. `None` if it is none, or if its query is not known.
    pub(super) async fn route_execute(
        &mut self,
        statement: TokenizedStatement<'_>,
    ) -> Result<Option<RouteDecision>, DisconnectReason> {
        let (is_explain, kind) = match statement.kind() {
            StatementKind::ExplainCube(explained) => (true, explained.kind()),
            kind => (false, kind),
        };
        let StatementKind::Execute { name, arguments } = kind else { return Ok(None) };
        let Some(prepared) = self.prepared_statements.find_sql_statement(&name) else { return Ok(None) };
        let parameter_types = &prepared.statement.parameter_types;
        let Some(arguments) = parse_arguments(arguments, parameter_types) else { return Ok(None) };
        let values = arguments.iter().map(|argument| argument.as_deref().map(str::as_bytes)).collect();
        let parameters = BindParameters { formats: FormatCodes::default(), values };
        // The router rejects the settings under which a backslash escapes a quote.
        if !(statement.text.is_ascii() || self.has_utf8_encoding()) || !self.wait_for_query_boundary().await? {
            return Ok(None);
        }
        match self.run_lookup(&name, Some(&parameters)).await? {
            Ok(results) if results[0].rows[..] == prepared.identity => {}
            Err(error @ (RouteDecision::ErrorSent | RouteDecision::Error(_))) => return Ok(Some(error)),
            _ => return Ok(None),
        }
        let tokens: Vec<_> = lexer::tokenize(&prepared.statement.sql).collect();
        let Some(query) = statement::single_statement(&prepared.statement.sql, &tokens) else { return Ok(None) };
        let request = RouteRequest {
            parameter_types,
            parameters: Some(&parameters),
            forced_miss: self.check_stale_literals(query, &prepared.statement, false),
            is_explain,
            is_nested: true,
            ..RouteRequest::new(query, ResultFormat::Rows(FormatCodes::default()))
        };
        self.route_query(request).await.map(Some)
    }

    fn has_utf8_encoding(&self) -> bool {
        self.connection.protocol_state.reported_setting("client_encoding") == Some(b"UTF8")
    }

    /// With `parameters`, also binds the statement, which fails if its result's types have changed.
    async fn run_lookup(
        &mut self,
        name: &str,
        parameters: Option<&BindParameters<'_>>,
    ) -> Result<Result<Vec<QueryResult>, RouteDecision>, DisconnectReason> {
        let (lookup, source) = (format_lookup(name), StatementSource::Prepared(name.as_bytes()));
        let bind = parameters.map(|_| InternalQuery { source, parameters, result_formats: None });
        let queries: Vec<_> = [InternalQuery::from_sql(&lookup)].into_iter().chain(bind).collect();
        match self.connection.run_internal_queries(&[], &queries).await {
            Ok(results) => Ok(Ok(results)),
            Err(InternalQueryError::RolledBack(error)) if error.code == SqlState::QUERY_CANCELED => {
                Ok(Err(RouteDecision::Error(error)))
            }
            Err(InternalQueryError::RolledBack(_)) => Ok(Err(RouteDecision::Forward)),
            Err(InternalQueryError::SentToClient) => Ok(Err(self.start_discarding())),
            Err(InternalQueryError::Disconnected(reason)) => Err(reason),
        }
    }
}
