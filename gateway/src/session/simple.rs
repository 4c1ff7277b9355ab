//! The simple query protocol: a Query message with one or more statements.
//!
//! A message that contains a single query is executed by the gateway. A query among other statements, or inside
//! DECLARE, is replaced in the text by a SELECT of its result rows. The text is then sent upstream as one Query, so
//! that PostgreSQL manages the implicit transaction and the cursor.

use std::ops::Range;

use cubegate_engine::lexer::{self, Token, TokenKind};
use cubegate_engine::miss::Miss;

use super::Session;
use super::prepared::UpstreamSyncState;
use crate::ddl;
use crate::error::PgError;
use crate::protocol::backend;
use crate::protocol::frame::Frame;
use crate::protocol::frontend::{self, FormatCodes};
use crate::protocol::statement::{self, StatementKind, TokenizedStatement};
use crate::proxy::connection::DisconnectReason;
use crate::proxy::protocol_state::{PendingRequest, TransactionStatus};
use crate::proxy::response_rewrite::{ResponseRewrite, format_failing_statement};
use crate::router::{QueryResponse, ResultFormat, ResultPayload, RouteDecision, RouteRequest};

const AFTER_UNKNOWN_STATEMENT: Miss = Miss::Session("an earlier statement of the same message may change what it sees");

/// The earlier settings of a message are made again for each of its queries, so many of both would take quadratic time.
const MAX_PENDING_SET_STATEMENTS: usize = 64;

impl Session {
    pub(super) async fn handle_query(&mut self, frame: Frame<'_>) -> Result<(), DisconnectReason> {
        let text = frontend::parse_query_text(frame.body).inspect(|text| self.router_state.record_statement(text));
        let Some(text) = text.filter(|text| statement::needs_inspection(text)) else {
            self.forward_request(frame, None);
            return Ok(());
        };
        let tokens: Vec<Token> = lexer::tokenize(text).collect();
        let statements = statement::split_statements(text, &tokens);
        if statements.clone().nth(1).is_some() && !self.is_split_unambiguous(text, &tokens).await? {
            self.forward_request(frame, None);
            return Ok(());
        } else if statements.clone().any(|statement| ddl::parse_statement(statement.sql()).is_some()) {
            return Box::pin(self.run_admin_script(frame, statements.collect())).await;
        }
        match statement::single_statement(text, &tokens) {
            Some(only)
                if matches!(
                    only.kind(),
                    StatementKind::Query | StatementKind::ExplainCube(_) | StatementKind::Execute { .. }
                ) =>
            {
                self.handle_single_query(frame, only).await
            }
            Some(only) if let StatementKind::Prepare { name, query } = only.kind() => {
                Box::pin(self.handle_prepare(frame, &name, query)).await
            }
            _ => Box::pin(self.forward_with_substitutions(frame, text, statements.collect())).await,
        }
    }

    /// Whether strings end where our lexer ends them. If not, a semicolon inside one could start a statement of ours. A
    /// backslash escapes a quote under old settings and in the continuation of an `E'..'`, and can be half a character.
    async fn is_split_unambiguous(&mut self, text: &str, tokens: &[Token<'_>]) -> Result<bool, DisconnectReason> {
        if !text.contains('\\') {
            return Ok(true);
        }
        let accepts_statements = self.connection.drain_responses().await?;
        let protocol_state = &self.connection.protocol_state;
        Ok(accepts_statements
            && protocol_state.literal_settings_digest().is_some()
            && protocol_state.reported_setting("standard_conforming_strings") == Some(b"on")
            && (text.is_ascii() || protocol_state.reported_setting("client_encoding") == Some(b"UTF8"))
            && !tokens.windows(2).any(|pair| pair.iter().all(|token| token.kind == TokenKind::String)))
    }

    /// Whether a statement can be taken up now, as a Query of its own.
    pub(super) async fn wait_for_query_boundary(&mut self) -> Result<bool, DisconnectReason> {
        Ok(self.connection.drain_responses().await? && self.connection.can_roll_back())
    }

    /// Routes a statement that is to be answered as a Query of its own.
    async fn route_single_statement(
        &mut self,
        statement: TokenizedStatement<'_>,
    ) -> Result<RouteDecision, DisconnectReason> {
        if !statement.is_query()
            && let Some(decision) = Box::pin(self.route_execute(statement)).await?
        {
            return Ok(decision);
        }
        match self.build_route_request(statement, ResultFormat::Rows(FormatCodes::default())) {
            Some(request)
                if !matches!(statement.kind(), StatementKind::Declare { .. })
                    && self.wait_for_query_boundary().await? =>
            {
                self.route_query(request).await
            }
            _ => {
                self.record_unrouted(statement);
                Ok(RouteDecision::Forward)
            }
        }
    }

    async fn handle_single_query(
        &mut self,
        frame: Frame<'_>,
        statement: TokenizedStatement<'_>,
    ) -> Result<(), DisconnectReason> {
        match self.route_single_statement(statement).await? {
            RouteDecision::Forward => self.forward_request(frame, None),
            decision => {
                self.send_response(decision);
                self.end_query();
            }
        }
        Ok(())
    }

    /// Sends the outcome of a statement that was not forwarded, without a ReadyForQuery.
    fn send_response(&mut self, decision: RouteDecision) {
        self.prepared_statements.record_local_query();
        match decision {
            RouteDecision::Respond(QueryResponse {
                description,
                payload: ResultPayload::Rows { frames, count },
                ..
            }) => {
                let client = &mut self.connection.client;
                description.write(&mut client.output, &FormatCodes::default());
                client.queue_output(frames);
                backend::write_select_complete(&mut client.output, count);
            }
            RouteDecision::Error(error) => self.raise_error(error),
            _ => {}
        }
    }

    /// The client gets every message of the reply but its ReadyForQuery.
    pub(super) fn forward_hidden_query(&mut self, sql: &str) {
        self.prepared_statements.record_forwarded_query();
        self.connection.send_request(PendingRequest::hidden(frontend::QUERY), |out| frontend::write_query(out, sql));
    }

    pub(super) fn end_query(&mut self) {
        self.is_discarding = false;
        self.handle_sync();
    }

    /// A Query that has statements of ours. They run one by one, each committing on its own, until one fails.
    async fn run_admin_script(
        &mut self,
        frame: Frame<'_>,
        statements: Vec<TokenizedStatement<'_>>,
    ) -> Result<(), DisconnectReason> {
        if !self.connection.drain_responses().await? {
            self.forward_request(frame, None);
            return Ok(());
        }
        let error_count = self.connection.protocol_state.error_count();
        let has_copy = statements.iter().any(|statement| statement.tokens[0].is("copy"));
        for statement in statements {
            match ddl::parse_statement(statement.sql()) {
                _ if has_copy => self.raise_error(super::admin_statement::copy_in_script_error()),
                Some(Err(error)) => self.raise_error(error),
                Some(Ok(admin_statement)) => {
                    let decision = self
                        .run_admin_statement(
                            admin_statement,
                            statement.sql(),
                            ResultFormat::Rows(FormatCodes::default()),
                        )
                        .await?;
                    self.send_response(decision);
                }
                None => match self.route_single_statement(statement).await? {
                    RouteDecision::Forward => self.forward_hidden_query(statement.sql()),
                    decision => self.send_response(decision),
                },
            }
            if self.is_discarding
                || !self.connection.drain_responses().await?
                || self.connection.protocol_state.error_count() != error_count
            {
                break;
            }
        }
        self.end_query();
        Ok(())
    }

    async fn forward_with_substitutions(
        &mut self,
        frame: Frame<'_>,
        text: &str,
        statements: Vec<TokenizedStatement<'_>>,
    ) -> Result<(), DisconnectReason> {
        let (mut rewrite, mut substitutions) = (ResponseRewrite::default(), Vec::new());
        // The settings that the earlier statements make, for as long as that is all they do.
        let mut pending_set_statements = Some(Vec::new());
        for (index, &statement) in statements.iter().enumerate() {
            let kind = statement.kind();
            let decision = match self.build_route_request(statement, ResultFormat::SubstituteSql) {
                Some(request) if rewrite.error.is_none() && self.wait_for_query_boundary().await? => {
                    let span = request.query.span();
                    let forced_miss = pending_set_statements.is_none().then_some(AFTER_UNKNOWN_STATEMENT);
                    let is_fetch_deferred = match (&kind, statements.get(index + 1).map(TokenizedStatement::kind)) {
                        (StatementKind::Declare { cursor, .. }, Some(StatementKind::Fetch(fetched))) => {
                            *cursor != fetched
                        }
                        (kind, _) => matches!(kind, StatementKind::Declare { .. }),
                    };
                    let request = RouteRequest {
                        pending_set_statements: pending_set_statements.as_deref().unwrap_or_default(),
                        forced_miss,
                        is_fetch_deferred,
                        ..request
                    };
                    Some((
                        self.route_query(request).await?,
                        if matches!(kind, StatementKind::ExplainCube(_)) { statement.span() } else { span },
                    ))
                }
                _ => {
                    self.record_unrouted(statement);
                    None
                }
            };
            let mut description = None;
            match decision {
                Some((
                    RouteDecision::Respond(QueryResponse {
                        description: original,
                        payload: ResultPayload::SubstituteSql(sql),
                        ..
                    }),
                    span,
                )) => {
                    substitutions.push((span, sql.to_string()));
                    description = Some(original);
                }
                Some((RouteDecision::Error(error), span)) => {
                    substitutions.push((span, format_failing_statement()));
                    rewrite.error = Some(error);
                }
                Some((RouteDecision::ErrorSent, _)) => {
                    self.end_query();
                    return Ok(());
                }
                _ => {}
            }
            let is_side_effect_free = description.is_some() || self.is_side_effect_free(statement, &kind);
            match kind {
                StatementKind::Declare { cursor, .. } => {
                    self.prepared_statements.set_portal(cursor.as_bytes(), description)
                }
                StatementKind::Fetch(cursor) => {
                    rewrite.descriptions.extend(self.prepared_statements.substitute_description(cursor.as_bytes()))
                }
                StatementKind::Deallocate(name) => self.prepared_statements.deallocate(name.as_deref()),
                StatementKind::Setting => pending_set_statements
                    .iter_mut()
                    .for_each(|pending_set_statements| pending_set_statements.push(statement.sql())),
                _ => rewrite.descriptions.extend(description),
            }
            pending_set_statements = pending_set_statements.filter(|pending_set_statements| {
                is_side_effect_free && pending_set_statements.len() <= MAX_PENDING_SET_STATEMENTS
            });
        }
        if substitutions.is_empty() {
            self.forward_request(frame, Some(rewrite).filter(|rewrite| !rewrite.descriptions.is_empty()));
        } else {
            let sql = apply_substitutions(text, substitutions, &mut rewrite);
            self.prepared_statements.record_forwarded_query();
            self.connection.send_request(PendingRequest::visible(frontend::QUERY).with_rewrite(Some(rewrite)), |out| {
                frontend::write_query(out, &sql)
            });
        }
        Ok(())
    }

    /// Whether running it writes nothing and leaves the transaction as it is.
    fn is_side_effect_free(&self, statement: TokenizedStatement, kind: &StatementKind) -> bool {
        match kind {
            StatementKind::Setting | StatementKind::SideEffectFree | StatementKind::Deallocate(Some(_)) => true,
            StatementKind::Fetch(cursor) => {
                self.prepared_statements.substitute_description(cursor.as_bytes()).is_some()
            }
            StatementKind::Query => statement.tokens[1..].iter().all(|token| token.to_identifier().is_none()),
            _ => false,
        }
    }

    /// Ends a batch. The upstream has to only if it has seen part of it.
    pub(super) fn handle_sync(&mut self) {
        let protocol_state = &self.connection.protocol_state;
        if protocol_state.is_drained() && !protocol_state.has_open_batch() && !protocol_state.is_skipping_or_copying() {
            backend::encode_message(&mut self.connection.client.output, &protocol_state.to_ready_message());
            if protocol_state.transaction() == TransactionStatus::None {
                self.prepared_statements.record_transaction_end();
            }
            // The upstream may have heard nothing of this batch, and must not take the session for idle.
            if self.router_state.has_idle_timeout() {
                self.connection.send_request(PendingRequest::hidden(frontend::SYNC), |out| {
                    frontend::write_empty_message(out, frontend::SYNC)
                });
            }
        } else {
            if protocol_state.transaction() != TransactionStatus::Block
                && matches!(self.prepared_statements.portal_sync, UpstreamSyncState::LocalOnly(_))
            {
                self.prepared_statements.portal_sync = UpstreamSyncState::Closed;
            }
            self.connection.send_request(PendingRequest::visible(frontend::SYNC), |out| {
                frontend::write_empty_message(out, frontend::SYNC)
            });
        }
    }

    /// Fails the client's statement by having the upstream fail, so that its transaction is aborted as by any error.
    pub(super) fn raise_error(&mut self, error: PgError) {
        let rewrite = ResponseRewrite { error: Some(error), ..ResponseRewrite::default() };
        let (name, sql) =
            (crate::proxy::response_rewrite::INTERNAL_STATEMENT_NAME.as_bytes(), &format_failing_statement());
        let parse = frontend::Parse { name, sql, parameter_types: Vec::new() };
        self.connection
            .send_request(PendingRequest::hidden(frontend::PARSE).with_rewrite(Some(rewrite)), |out| parse.write(out));
        self.is_discarding = true;
    }
}

fn apply_substitutions(
    text: &str,
    substitutions: Vec<(Range<usize>, String)>,
    rewrite: &mut ResponseRewrite,
) -> String {
    let (mut sql, mut copied, mut length) = (String::new(), 0, 0);
    for (span, replacement) in substitutions {
        let start = length + text[copied..span.start].chars().count();
        length = start + replacement.chars().count();
        rewrite.substitutions.push((start..length, text[span.clone()].chars().count()));
        sql.extend([&text[copied..span.start], &replacement]);
        copied = span.end;
    }
    sql + &text[copied..]
}
