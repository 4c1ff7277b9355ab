//! A client session, from login to disconnect.
//!
//! Each client has a dedicated upstream connection, authenticated as the client's role. Messages that the gateway does
//! not handle itself are forwarded unmodified.

mod admin_statement;
pub mod admission;
mod extended;
mod gateway;
mod login;
mod prepared;
mod simple;
mod sql_prepare;
mod throttle;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use cubegate_metastore::JobId;
use tokio::sync::mpsc::UnboundedSender;

pub(crate) use self::admin_statement::IDENTITY_SQL;
pub use self::gateway::Gateway;
pub use self::login::ClientTransport;
use self::prepared::PreparedStatementRegistry;
use crate::protocol::frame::{self, Frame, HEADER_BYTES};
use crate::protocol::frontend::{self, MessageTarget};
use crate::protocol::statement::{StatementKind, TokenizedStatement};
use crate::proxy::cancel::{CancelKey, CancelSignal};
use crate::proxy::connection::{DisconnectReason, ProxyConnection};
use crate::proxy::protocol_state::{PendingRequest, TransactionStatus};
use crate::proxy::response_rewrite::ResponseRewrite;
use crate::query_log::QueryRecorder;
use crate::router::{self, ResultFormat, RouteDecision, RouteRequest, RouterSessionState};
use crate::util::spin_wait::AdaptiveSpinWait;

/// A longer message is forwarded as it arrives, without being looked into.
const MAX_INSPECTED_BYTES: usize = 1 << 20;

/// Enough of a message's start to hold the names of a portal and a statement.
const NAME_PREFIX_BYTES: usize = 1024;

const INSPECTED_TAGS: [u8; 8] = {
    use frontend::*;
    [QUERY, PARSE, BIND, DESCRIBE, EXECUTE, CLOSE, FLUSH, SYNC]
};

/// `started_jobs` receives the ID of each job that a statement leaves running.
pub async fn serve_session(
    gateway: Arc<Gateway>,
    transport: ClientTransport,
    peer: SocketAddr,
    started_jobs: Option<UnboundedSender<JobId>>,
) {
    let Some(login) = login::log_in(&gateway, transport, peer).await else { return };
    let mut session =
        Session::new(gateway.clone(), login.connection, login.cancel_key.clone(), login.role, login.has_cubes);
    session.started_jobs = started_jobs;
    let _registration = login.cancel_key.map(|cancel_key| {
        gateway.database.registry.cluster.cancels.register(cancel_key, session.cancel_signal.clone())
    });
    let Err(reason) = session.run().await;
    session.connection.close(reason).await;
}

struct Session {
    gateway: Arc<Gateway>,
    connection: ProxyConnection,
    cancel_key: Option<CancelKey>,
    cancel_signal: Arc<CancelSignal>,
    /// Whether this is an ordinary session on the database that has cubes.
    has_cubes: bool,
    prepared_statements: PreparedStatementRegistry,
    router_state: RouterSessionState,
    recorder: QueryRecorder,
    started_jobs: Option<UnboundedSender<JobId>>,
    /// How much of a message that is passed on in pieces has yet to come.
    remaining_request_bytes: usize,
    /// A statement has failed here, so messages are dropped up to the next Sync, as the server would drop them.
    is_discarding: bool,
    /// Since the last Sync a portal has been run here, outside a transaction, and nothing has been bound upstream.
    has_local_execute: bool,
}

impl Session {
    fn new(
        gateway: Arc<Gateway>,
        connection: ProxyConnection,
        cancel_key: Option<CancelKey>,
        role: Arc<str>,
        has_cubes: bool,
    ) -> Self {
        let recorder = QueryRecorder::new(gateway.database.query_log.clone(), role);
        let (cancel_signal, prepared_statements, router_state) = Default::default();
        Session {
            gateway,
            connection,
            cancel_key,
            cancel_signal,
            has_cubes,
            prepared_statements,
            router_state,
            recorder,
            started_jobs: None,
            remaining_request_bytes: 0,
            is_discarding: false,
            has_local_execute: false,
        }
    }

    async fn run(&mut self) -> Result<Infallible, DisconnectReason> {
        let mut spin_wait = AdaptiveSpinWait::default();
        // A token of its own, so that sessions share no lock.
        let mut shutdown = pin!(self.gateway.admission.shutdown.child_token().cancelled_owned());
        loop {
            self.connection.forward_responses()?;
            let mut has_dispatched = false;
            while !self.connection.is_client_backpressured()
                && let Some(message) = self.read_next_request()?
            {
                self.dispatch_request(Frame { tag: message[0], body: &message[HEADER_BYTES..] }).await?;
                has_dispatched = true;
            }
            self.recorder.finish_if_drained(&self.connection.protocol_state);
            // While the upstream is at work, the processor is better left to it.
            let (should_spin, is_idle) =
                (has_dispatched && self.connection.protocol_state.is_drained(), self.is_idle());
            let io = self.connection.drive_io(true);
            tokio::select! {
                biased;
                () = &mut shutdown, if is_idle => return Err(DisconnectReason::ShuttingDown),
                io_result = async { if should_spin { spin_wait.wait(io).await } else { io.await } } => io_result?,
            }
            self.connection.shrink_if_idle();
        }
    }

    /// Whether ending the session now would cut no statement or transaction short.
    fn is_idle(&self) -> bool {
        let protocol_state = &self.connection.protocol_state;
        protocol_state.is_drained()
            && !protocol_state.has_open_batch()
            && protocol_state.transaction() == TransactionStatus::None
            && self.connection.client.input.is_empty()
    }

    /// The next message that has to be looked at. The others are passed on as they arrive.
    fn read_next_request(&mut self) -> Result<Option<BytesMut>, DisconnectReason> {
        loop {
            let input = &mut self.connection.client.input;
            let forwarded_bytes = self.remaining_request_bytes.min(input.len());
            if !self.is_discarding {
                self.connection.upstream.output.extend_from_slice(&input[..forwarded_bytes]);
            }
            input.advance(forwarded_bytes);
            self.remaining_request_bytes -= forwarded_bytes;
            let Some((tag, size)) = frame::parse_header(input).map_err(|_| DisconnectReason::InvalidFrame)? else {
                return Ok(None);
            };
            if size > self.gateway.admission.max_message_bytes() {
                return Err(DisconnectReason::MessageTooLarge);
            }
            if tag == frontend::FLUSH && size > HEADER_BYTES && !self.is_discarding {
                self.connection.protocol_state.record_malformed_flush();
            }
            self.connection.is_terminated |= tag == frontend::TERMINATE;
            self.is_discarding &= !matches!(tag, frontend::SYNC | frontend::TERMINATE);
            self.has_local_execute &= !matches!(tag, frontend::SYNC | frontend::QUERY | frontend::FUNCTION_CALL);
            if self.has_cubes && !self.is_discarding && INSPECTED_TAGS.contains(&tag) {
                if size <= MAX_INSPECTED_BYTES {
                    return Ok((size <= input.len()).then(|| input.split_to(size)));
                }
                let Some(start) = input.get(HEADER_BYTES..HEADER_BYTES + NAME_PREFIX_BYTES).map(<[u8]>::to_vec) else {
                    return Ok(None);
                };
                self.prepare_forwarding(tag, &start);
            }
            if !self.is_discarding {
                self.connection.protocol_state.record_request(PendingRequest::visible(tag));
            }
            self.remaining_request_bytes = size;
        }
    }

    async fn dispatch_request(&mut self, frame: Frame<'_>) -> Result<(), DisconnectReason> {
        if self.connection.protocol_state.is_drained() && !self.connection.protocol_state.has_open_batch() {
            self.prepared_statements.record_batches_end(self.connection.protocol_state.error_count());
        }
        // After an error the upstream drops the message, and the names must then stay as they are.
        if self.prepared_statements.needs_upstream_sync(frame) && !self.connection.drain_responses().await? {
            self.connection.send_request(PendingRequest::visible(frame.tag), |out| frame.write(out));
            return Ok(());
        }
        match frame.tag {
            frontend::QUERY => self.handle_query(frame).await?,
            frontend::PARSE => self.handle_parse(frame).await?,
            frontend::BIND => self.handle_bind(frame).await?,
            frontend::EXECUTE => self.handle_execute(frame).await?,
            frontend::DESCRIBE => self.handle_describe(frame),
            frontend::SYNC if frame.body.is_empty() => self.handle_sync(),
            frontend::FLUSH
                if !self.connection.protocol_state.has_open_batch()
                    && !self.connection.protocol_state.is_skipping_or_copying() => {}
            _ => self.forward_request(frame, None),
        }
        Ok(())
    }

    fn forward_request(&mut self, frame: Frame, rewrite: Option<ResponseRewrite>) {
        self.prepare_forwarding(frame.tag, frame.body);
        self.connection.send_request(PendingRequest::visible(frame.tag).with_rewrite(rewrite), |out| frame.write(out));
    }

    /// Keeps the names in step with the upstream's. `body` may be only the start of the message's.
    fn prepare_forwarding(&mut self, tag: u8, body: &[u8]) {
        let mut names = body.split(|&byte| byte == 0);
        let first = names.next().unwrap_or_default();
        match (tag, MessageTarget::read(body)) {
            (frontend::QUERY, _) => self.prepared_statements.record_forwarded_query(),
            (frontend::PARSE, _) => self.prepared_statements.invalidate_statement(first),
            (frontend::BIND, _) => {
                self.continue_pipeline();
                self.prepared_statements
                    .sync_upstream(MessageTarget::Statement(names.next().unwrap_or_default()), &mut self.connection);
                self.prepared_statements.replace_portal(first, None);
            }
            (frontend::EXECUTE, _) => {
                self.prepared_statements.sync_upstream(MessageTarget::Portal(first), &mut self.connection)
            }
            (frontend::DESCRIBE, Some(target)) => self.prepared_statements.sync_upstream(target, &mut self.connection),
            (frontend::CLOSE, Some(MessageTarget::Statement(name))) => {
                self.prepared_statements.invalidate_statement(name)
            }
            (frontend::CLOSE, Some(MessageTarget::Portal(name))) => self.prepared_statements.replace_portal(name, None),
            _ => {}
        }
    }

    /// What to ask of the router, if the statement is or holds a query that may concern a cube.
    fn build_route_request<'a>(
        &self,
        statement: TokenizedStatement<'a>,
        result_format: ResultFormat,
    ) -> Option<RouteRequest<'a>> {
        let request = match statement.kind() {
            StatementKind::Query => RouteRequest::new(statement, result_format),
            StatementKind::Declare { query, .. } => {
                RouteRequest { is_nested: true, ..RouteRequest::new(query, result_format) }
            }
            StatementKind::ExplainCube(query) => {
                return Some(RouteRequest {
                    is_explain: true,
                    is_nested: true,
                    ..RouteRequest::new(query, result_format)
                });
            }
            _ => return None,
        };
        router::find_cube_for_query(request.query, &self.gateway.database.registry).map(|_| request)
    }

    /// Notes a statement that goes upstream without the router having seen it.
    fn record_unrouted(&mut self, statement: TokenizedStatement) {
        match statement.kind() {
            StatementKind::Query => self.recorder.record_unrouted(statement, &self.connection.protocol_state),
            StatementKind::Declare { query, .. } => {
                self.recorder.record_unrouted(query, &self.connection.protocol_state)
            }
            _ => {}
        }
    }

    /// The relay must be settled.
    async fn route_query(&mut self, request: RouteRequest<'_>) -> Result<RouteDecision, DisconnectReason> {
        self.cancel_signal.clear();
        self.recorder.finish_if_drained(&self.connection.protocol_state);
        let (connection, state, cancel_signal) = (&mut self.connection, &mut self.router_state, &self.cancel_signal);
        Ok(
            match Box::pin(self.gateway.database.router.route(
                &request,
                connection,
                state,
                &mut self.recorder,
                cancel_signal,
            ))
            .await?
            {
                RouteDecision::ErrorSent => self.start_discarding(),
                RouteDecision::Forward => self.acquire_forward_permit().await?,
                decision => decision,
            },
        )
    }

    /// The client has been sent an error for its statement.
    fn start_discarding(&mut self) -> RouteDecision {
        self.is_discarding = true;
        RouteDecision::ErrorSent
    }
}
