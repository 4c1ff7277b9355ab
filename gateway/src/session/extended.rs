//! The extended query protocol.
//!
//! A portal's rows are determined at Bind, so the gateway executes a query at that point. If the following messages run
//! the unnamed portal to completion, the rows are sent immediately. Otherwise the portal is bound upstream to a SELECT
//! of the rows, and PostgreSQL handles row limits, savepoints and the end of the transaction.

use std::sync::Arc;

use bytes::Buf;
use cubegate_engine::lexer::{self, Token, TokenKind};
use cubegate_engine::miss::Miss;
use cubegate_engine::sql::constant::contains_clock_keyword;
use pgwire::messages::extendedquery::{BindComplete, ParseComplete, PortalSuspended};

use super::Session;
use super::prepared::{CompletedPortal, Portal, PreparedStatement, UpstreamSyncState};
use crate::ddl;
use crate::protocol::backend::{self, RowDescription};
use crate::protocol::frame::Frame;
use crate::protocol::frontend::{self, Bind, BindParameters, Execute, MessageTarget, Parse};
use crate::protocol::statement::{self, StatementKind, TokenizedStatement};
use crate::proxy::connection::DisconnectReason;
use crate::proxy::protocol_state::{PendingRequest, TransactionStatus};
use crate::proxy::response_rewrite::{INTERNAL_STATEMENT_NAME, ResponseRewrite};
use crate::router::{self, QueryResponse, ResultFormat, ResultPayload, RouteDecision, RouteRequest, ValidityToken};

/// The messages after a Bind that run its portal, where they have arrived and leave nothing to come back to.
struct PipelinedExecute {
    has_describe: bool,
    row_limit: Option<usize>,
    /// Their size in the input.
    input_bytes: usize,
}

impl Session {
    pub(super) async fn handle_parse(&mut self, frame: Frame<'_>) -> Result<(), DisconnectReason> {
        let parse = Parse::read(frame.body).inspect(|parse| self.router_state.record_statement(parse.sql));
        let Some(parse) = parse.filter(|parse| statement::needs_inspection(parse.sql)) else {
            self.forward_request(frame, None);
            return Ok(());
        };
        let tokens: Vec<Token> = lexer::tokenize(parse.sql).collect();
        let Some(statement) = statement::single_statement(parse.sql, &tokens) else {
            self.forward_request(frame, None);
            return Ok(());
        };
        let substitute_sql = match (ddl::parse_statement(statement.sql()), statement.kind()) {
            (Some(Err(error)), _) => {
                self.raise_error(error);
                return Ok(());
            }
            (Some(Ok(admin_statement)), _) => {
                Some(admin_statement.result_columns().map(router::format_empty_select).unwrap_or_default())
            }
            (None, StatementKind::ExplainCube(query)) => Some(router::format_explain_substitute(query.sql())),
            (None, StatementKind::Deallocate(name)) => {
                self.prepared_statements.deallocate(name.as_deref());
                None
            }
            _ => None,
        };
        let protocol_state = &self.connection.protocol_state;
        let prepared = PreparedStatement {
            sql: parse.sql.to_owned(),
            parameter_types: parse.parameter_types.clone(),
            is_admin_statement: substitute_sql.is_some(),
            parse_ack: Arc::default(),
            parse_generation: protocol_state.session_generation(),
            validated_at: ValidityToken::now(protocol_state),
        };
        if parse.name.is_empty()
            && substitute_sql.is_none()
            && self.is_bound_next()
            && self.build_route_request(statement, ResultFormat::SubstituteSql).is_some()
            // Otherwise an error of the check would reach the client ahead of its ParseComplete.
            && self.wait_for_query_boundary().await?
        {
            return self.parse_and_bind(&parse, prepared, statement).await;
        }
        self.send_parse(&Parse { sql: substitute_sql.as_deref().unwrap_or(parse.sql), ..parse }, prepared);
        Ok(())
    }

    fn send_parse(&mut self, parse: &Parse, prepared: PreparedStatement) {
        let pending_request =
            PendingRequest { parse_ack: Some(prepared.parse_ack.clone()), ..PendingRequest::visible(frontend::PARSE) };
        self.connection.send_request(pending_request, |out| parse.write(out));
        self.prepared_statements.invalidate_statement(parse.name);
        self.prepared_statements.set_statement(parse.name, prepared);
    }

    fn is_bound_next(&self) -> bool {
        let next = Frame::parse_first(&self.connection.client.input).filter(|next| next.tag == frontend::BIND);
        next.and_then(|next| Bind::read(next.body)).is_some_and(|bind| bind.statement.is_empty())
    }

    /// The unnamed statement and the Bind that follows it. The Parse goes upstream only if the answer does.
    async fn parse_and_bind(
        &mut self,
        parse: &Parse<'_>,
        prepared: PreparedStatement,
        statement: TokenizedStatement<'_>,
    ) -> Result<(), DisconnectReason> {
        let size = Frame::parse_first(&self.connection.client.input).map_or(0, |next| next.size());
        let bytes = self.connection.client.input.split_to(size);
        let Some((frame, bind)) = Frame::parse_first(&bytes).and_then(|frame| Some((frame, Bind::read(frame.body)?)))
        else {
            return Err(DisconnectReason::InvalidFrame);
        };
        let (decision, pipelined_execute) = self.route_bind(statement, &prepared, None, &bind).await?;
        if matches!(decision, RouteDecision::Respond(QueryResponse { payload: ResultPayload::Rows { .. }, .. })) {
            backend::encode_message(&mut self.connection.client.output, &ParseComplete::new());
            prepared.parse_ack.get_or_init(|| self.connection.protocol_state.literal_settings_digest());
            self.prepared_statements.set_statement(b"", prepared);
            self.prepared_statements.statement_sync = UpstreamSyncState::LocalOnly(());
        } else if !matches!(decision, RouteDecision::ErrorSent) {
            self.send_parse(parse, prepared);
        }
        self.complete_bind(frame, &bind, statement, decision, pipelined_execute);
        Ok(())
    }

    pub(super) async fn handle_bind(&mut self, frame: Frame<'_>) -> Result<(), DisconnectReason> {
        let Some((bind, mut prepared)) = Bind::read(frame.body).and_then(|bind| {
            let prepared = self.prepared_statements.take_statement(bind.statement)?;
            Some((bind, prepared))
        }) else {
            self.forward_request(frame, None);
            return Ok(());
        };
        let sql = prepared.sql.clone();
        let tokens: Vec<Token> = lexer::tokenize(&sql).collect();
        let statement = statement::single_statement(&sql, &tokens).ok_or(DisconnectReason::InvalidFrame)?;
        let is_upstream = !prepared.is_admin_statement
            && (!bind.statement.is_empty()
                || matches!(self.prepared_statements.statement_sync, UpstreamSyncState::InSync));
        let (check_count, validity) =
            (self.router_state.check_count(), ValidityToken::now(&self.connection.protocol_state));
        let (decision, pipelined_execute) =
            self.route_bind(statement, &prepared, is_upstream.then_some(bind.statement), &bind).await?;
        if self.router_state.check_count() != check_count && matches!(decision, RouteDecision::Respond(_)) {
            prepared.validated_at = validity;
        }
        let is_command =
            prepared.is_admin_statement && prepared.is_accepted() && matches!(decision, RouteDecision::Forward);
        self.prepared_statements.set_statement(bind.statement, prepared);
        self.complete_bind(frame, &bind, statement, decision, pipelined_execute);
        if is_command {
            self.prepared_statements
                .replace_portal(bind.portal, Some(Portal::AdminCommand(statement.sql().to_owned())));
        }
        Ok(())
    }

    /// `name` is the statement's, if the upstream has it.
    async fn route_bind(
        &mut self,
        statement: TokenizedStatement<'_>,
        prepared: &PreparedStatement,
        name: Option<&[u8]>,
        bind: &Bind<'_>,
    ) -> Result<(RouteDecision, Option<PipelinedExecute>), DisconnectReason> {
        let admin_statement =
            ddl::parse_statement(statement.sql()).and_then(Result::ok).filter(|_| prepared.is_admin_statement);
        let needs_inspection =
            prepared.is_admin_statement || self.build_route_request(statement, ResultFormat::SubstituteSql).is_some();
        let is_parsed =
            |prepared: &PreparedStatement| prepared.is_accepted() || (name.is_none() && !prepared.is_admin_statement);
        if !needs_inspection
            || !self.connection.drain_responses().await?
            || !is_parsed(prepared)
            || self.connection.protocol_state.transaction() == TransactionStatus::Failed
        {
            self.record_unrouted(statement);
            return Ok((RouteDecision::Forward, None));
        }
        bind.portal.clone_into(&mut self.connection.client_portal);
        let pipelined_execute =
            self.peek_pipelined_execute(bind).filter(|_| !matches!(statement.kind(), StatementKind::Declare { .. }));
        let result_format = if pipelined_execute.is_some() {
            ResultFormat::Rows(bind.result_formats.clone())
        } else {
            ResultFormat::SubstituteSql
        };
        let decision = match (admin_statement, self.build_route_request(statement, result_format.clone())) {
            (Some(admin_statement), _) if admin_statement.result_columns().is_some() => {
                Box::pin(self.run_admin_statement(admin_statement, statement.sql(), result_format)).await?
            }
            (None, Some(request)) => {
                let validated_at = name.map(|_| prepared.validated_at);
                let is_fetch_deferred =
                    matches!(statement.kind(), StatementKind::Declare { .. }) || !self.is_executed_next(bind);
                let forced_miss =
                    self.check_stale_literals(statement, prepared, name.is_none() && !prepared.is_accepted());
                let (types, parameters) = (&prepared.parameter_types[..], Some(&bind.parameters));
                self.route_query(RouteRequest {
                    parameter_types: types,
                    parameters,
                    statement_name: name,
                    validated_at,
                    is_fetch_deferred,
                    forced_miss,
                    ..request
                })
                .await?
            }
            _ => RouteDecision::Forward,
        };
        Ok((decision, pipelined_execute))
    }

    /// PostgreSQL reads a statement's strings when it is parsed, and we would read them now.
    pub(super) fn check_stale_literals(
        &self,
        statement: TokenizedStatement,
        prepared: &PreparedStatement,
        is_new: bool,
    ) -> Option<Miss> {
        let (protocol_state, settings) = (&self.connection.protocol_state, prepared.parse_ack.get().copied().flatten());
        let has_same_settings = prepared.parse_generation == protocol_state.session_generation()
            || (settings.is_some() && settings == protocol_state.literal_settings_digest());
        let differs = |token: &Token| {
            token.kind == TokenKind::String && (!has_same_settings || contains_clock_keyword(token.text.as_bytes()))
        };
        (!is_new && statement.tokens.iter().any(differs))
            .then_some(Miss::Session("its constants were read at another time, or under other settings"))
    }

    /// Whether an Execute of the portal has arrived, with at most a Describe before it.
    fn is_executed_next(&self, bind: &Bind) -> bool {
        let next = Frame::parse_all(&self.connection.client.input).find(|next| next.tag != frontend::DESCRIBE);
        next.filter(|next| next.tag == frontend::EXECUTE)
            .and_then(|next| Execute::read(next.body))
            .is_some_and(|it| it.portal == bind.portal)
    }

    fn peek_pipelined_execute(&self, bind: &Bind) -> Option<PipelinedExecute> {
        let mut frames = Frame::parse_all(&self.connection.client.input).peekable();
        let describe = frames.next_if(|next| {
            next.tag == frontend::DESCRIBE && MessageTarget::read(next.body) == Some(MessageTarget::Portal(b""))
        });
        let next = frames.next().filter(|next| next.tag == frontend::EXECUTE)?;
        let execute = Execute::read(next.body).filter(|execute| execute.portal.is_empty() && bind.portal.is_empty())?;
        let ends = frames.next().is_some_and(|next| next.tag == frontend::SYNC)
            && self.connection.protocol_state.transaction() == TransactionStatus::None;
        let size = next.size() + describe.map_or(0, |describe| describe.size());
        (execute.row_limit.is_none() || ends).then_some(PipelinedExecute {
            has_describe: describe.is_some(),
            row_limit: execute.row_limit,
            input_bytes: size,
        })
    }

    fn complete_bind(
        &mut self,
        frame: Frame,
        bind: &Bind,
        statement: TokenizedStatement,
        decision: RouteDecision,
        pipelined_execute: Option<PipelinedExecute>,
    ) {
        let (kind, mut cursor_description) = (statement.kind(), None);
        match (decision, pipelined_execute) {
            (
                RouteDecision::Respond(QueryResponse {
                    description,
                    payload: ResultPayload::Rows { frames, count },
                    ..
                }),
                Some(pipelined_execute),
            ) => {
                self.connection.client.input.advance(pipelined_execute.input_bytes);
                let out = &mut self.connection.client.output;
                backend::encode_message(out, &BindComplete::new());
                if pipelined_execute.has_describe {
                    description.write(out, &bind.result_formats);
                }
                if let Some(limit) = pipelined_execute.row_limit.filter(|&limit| limit <= count) {
                    let size: usize = Frame::parse_all(&frames).take(limit).map(|row| row.size()).sum();
                    self.connection.client.queue_output(frames.slice(..size));
                    backend::encode_message(&mut self.connection.client.output, &PortalSuspended::new());
                } else {
                    self.connection.client.queue_output(frames);
                    backend::write_select_complete(&mut self.connection.client.output, count);
                }
                self.prepared_statements.replace_portal(b"", None);
                self.has_local_execute = self.connection.protocol_state.transaction() == TransactionStatus::None;
                let transaction_end_count = self.connection.protocol_state.transaction_end_count();
                self.prepared_statements.portal_sync = UpstreamSyncState::LocalOnly(CompletedPortal {
                    description,
                    formats: bind.result_formats.clone(),
                    transaction_end_count,
                });
            }
            (
                RouteDecision::Respond(QueryResponse {
                    description,
                    payload: ResultPayload::SubstituteSql(rows),
                    parameter_types,
                }),
                _,
            ) => match &kind {
                StatementKind::Declare { query, .. } => {
                    self.bind_substitute_portal(
                        bind,
                        &[&statement.text[..query.span().start], &rows].concat(),
                        parameter_types,
                        None,
                    );
                    cursor_description = Some(description);
                }
                _ => self.bind_substitute_portal(bind, &rows, parameter_types, Some(description)),
            },
            (RouteDecision::Error(error), _) => self.raise_error(error),
            (RouteDecision::ErrorSent, _) => {}
            _ => self.forward_request(frame, None),
        }
        match kind {
            StatementKind::Declare { cursor, .. } => {
                self.prepared_statements.set_portal(cursor.as_bytes(), cursor_description)
            }
            StatementKind::Fetch(cursor) => self
                .prepared_statements
                .set_portal(bind.portal, self.prepared_statements.substitute_description(cursor.as_bytes())),
            _ => {}
        }
    }

    /// Binds the client's portal to `sql`. A portal outlives the statement that it was made from.
    fn bind_substitute_portal(
        &mut self,
        bind: &Bind,
        sql: &str,
        types: Vec<u32>,
        description: Option<Arc<RowDescription>>,
    ) {
        let parameters = if types.is_empty() { &BindParameters::default() } else { &bind.parameters };
        let (name, connection) = (INTERNAL_STATEMENT_NAME.as_bytes(), &mut self.connection);
        let close = |out: &mut _| MessageTarget::Statement(name).write(out, frontend::CLOSE);
        connection.send_request(PendingRequest::hidden(frontend::CLOSE), close);
        connection.send_request(PendingRequest::hidden(frontend::PARSE), |out| {
            Parse { name, sql, parameter_types: types }.write(out)
        });
        connection.send_request(PendingRequest::visible(frontend::BIND), |out| {
            frontend::write_bind(out, bind.portal, name, parameters, &bind.result_formats)
        });
        connection.send_request(PendingRequest::hidden(frontend::CLOSE), close);
        self.prepared_statements.set_portal(bind.portal, description);
    }

    /// A statement that follows another in a pipeline is in a transaction with it, which `SET LOCAL` and `VACUUM` notice.
    /// So one that does nothing stands in for those that were answered here.
    pub(super) fn continue_pipeline(&mut self) {
        if std::mem::take(&mut self.has_local_execute) {
            let (name, connection) = (INTERNAL_STATEMENT_NAME.as_bytes(), &mut self.connection);
            let (no_parameters, text) = Default::default();
            connection.send_request(PendingRequest::hidden(frontend::CLOSE), |out| {
                MessageTarget::Statement(name).write(out, frontend::CLOSE)
            });
            connection.send_request(PendingRequest::hidden(frontend::PARSE), |out| {
                Parse { name, sql: "SELECT WHERE false", parameter_types: Vec::new() }.write(out)
            });
            connection.send_request(PendingRequest::hidden(frontend::BIND), |out| {
                frontend::write_bind(out, name, name, &no_parameters, &text)
            });
            connection
                .send_request(PendingRequest::hidden(frontend::EXECUTE), |out| frontend::write_execute(out, name));
            for target in [MessageTarget::Portal(name), MessageTarget::Statement(name)] {
                connection
                    .send_request(PendingRequest::hidden(frontend::CLOSE), |out| target.write(out, frontend::CLOSE));
            }
        }
    }

    /// The unnamed portal, if it was run here and its transaction has not ended since.
    fn completed_portal(&self, portal: &[u8]) -> Option<&CompletedPortal> {
        let (UpstreamSyncState::LocalOnly(completed), protocol_state) =
            (&self.prepared_statements.portal_sync, &self.connection.protocol_state)
        else {
            return None;
        };
        (portal.is_empty()
            && completed.transaction_end_count == protocol_state.transaction_end_count()
            && protocol_state.is_drained()
            && !protocol_state.is_skipping_or_copying())
        .then_some(completed)
    }

    pub(super) fn handle_describe(&mut self, frame: Frame) {
        let description = match MessageTarget::read(frame.body) {
            Some(MessageTarget::Portal(name))
                if let Some(CompletedPortal { description, formats, .. }) = self.completed_portal(name) =>
            {
                let (description, formats) = (description.clone(), formats.clone());
                return description.write(&mut self.connection.client.output, &formats);
            }
            Some(MessageTarget::Portal(name)) => self.prepared_statements.substitute_description(name),
            Some(MessageTarget::Statement(name)) => self.prepared_statements.statement(name).and_then(|prepared| {
                let tokens: Vec<Token> = lexer::tokenize(&prepared.sql).collect();
                let StatementKind::Fetch(cursor) = statement::single_statement(&prepared.sql, &tokens)?.kind() else {
                    return None;
                };
                self.prepared_statements.substitute_description(cursor.as_bytes())
            }),
            None => None,
        };
        self.forward_request(
            frame,
            description
                .map(|description| ResponseRewrite { descriptions: vec![description], ..ResponseRewrite::default() }),
        );
    }

    pub(super) async fn handle_execute(&mut self, frame: Frame<'_>) -> Result<(), DisconnectReason> {
        let portal = Execute::read(frame.body).map(|execute| execute.portal);
        if portal.is_some_and(|portal| self.completed_portal(portal).is_some()) {
            backend::write_select_complete(&mut self.connection.client.output, 0);
        } else if let Some((portal, Portal::AdminCommand(sql))) =
            portal.and_then(|name| Some((name, self.prepared_statements.portal(name)?.clone())))
            && let Some(Ok(admin_statement)) = ddl::parse_statement(&sql)
            && self.connection.drain_responses().await?
        {
            self.prepared_statements.replace_portal(portal, None);
            if let RouteDecision::Error(error) =
                Box::pin(self.run_admin_statement(admin_statement, &sql, ResultFormat::SubstituteSql)).await?
            {
                self.raise_error(error);
            }
        } else {
            self.forward_request(frame, None);
        }
        Ok(())
    }
}
