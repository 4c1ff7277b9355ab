//! [`ProxyConnection`]: a session's client and upstream sockets, and the forwarding of responses to the client.
//!
//! Both directions transfer concurrently, with backpressure: a socket is read only while the other socket's output
//! buffer is below its limit. A result of any size is therefore forwarded in bounded memory.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::{Buf, BytesMut};
use cubegate_engine::memory::MemoryManager;

use super::forward_permit::ForwardPermit;
use super::protocol_state::{PendingRequest, ProtocolState};
use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, Severity};
use crate::protocol::buffered_stream::BufferedStream;
use crate::protocol::frame::{self, Frame, HEADER_BYTES};
use crate::protocol::frontend;

/// A row longer than this is passed on in pieces, as it arrives.
const MAX_BUFFERED_ROW_BYTES: usize = 256 * 1024;

/// Why a session is over.
#[derive(Debug)]
pub enum DisconnectReason {
    /// The client will send no more, but may still be reading.
    ClientEof,
    ClientClosed,
    UpstreamClosed,
    InvalidFrame,
    MessageTooLarge,
    /// The upstream has sent replies that the ledger did not expect.
    ProtocolDesync,
    ShuttingDown,
}

pub struct ProxyConnection {
    pub client: BufferedStream,
    pub upstream: BufferedStream,
    pub protocol_state: ProtocolState,
    /// The rows of errands count against it.
    pub memory: Arc<MemoryManager>,
    /// The portal that the client last asked to bind, which an errand's error has to name in place of its own.
    pub client_portal: Vec<u8>,
    /// How much of a long row has yet to pass.
    remaining_row_bytes: usize,
    /// The client has been told that the connection ends, or has asked for that.
    pub is_terminated: bool,
}

impl ProxyConnection {
    pub fn new(client: BufferedStream, upstream: BufferedStream, memory: Arc<MemoryManager>) -> Self {
        ProxyConnection {
            client,
            upstream,
            memory,
            protocol_state: ProtocolState::default(),
            client_portal: Vec::new(),
            remaining_row_bytes: 0,
            is_terminated: false,
        }
    }

    /// Sends a message whose reply goes through the ledger.
    pub fn send_request(&mut self, request: PendingRequest, write: impl FnOnce(&mut BytesMut)) {
        write(&mut self.upstream.output);
        self.protocol_state.record_request(request);
    }

    /// Whether the client has to read before it is heard again. With nothing owed, its next message may be answered here,
    /// and then the upstream would never hold it back.
    pub fn is_client_backpressured(&self) -> bool {
        self.client.is_output_full() && self.protocol_state.is_drained()
    }

    /// Writes to both sides until there is new input, or a side that was waited for has taken its output.
    pub async fn drive_io(&mut self, read_client: bool) -> Result<(), DisconnectReason> {
        match self.protocol_state.active_permit() {
            Some(permit) => Box::pin(permit.enforce_timeout(self.transfer_bytes(read_client))).await,
            None => self.transfer_bytes(read_client).await,
        }
    }

    async fn transfer_bytes(&mut self, read_client: bool) -> Result<(), DisconnectReason> {
        let backpressure = |connection: &ProxyConnection| {
            let upstream =
                if read_client { connection.upstream.is_output_full() } else { !connection.upstream.output.is_empty() };
            (connection.client.is_output_full(), upstream)
        };
        let before = backpressure(self);
        poll_fn(|cx| {
            if let Poll::Ready(Err(_)) = self.client.poll_flush(cx) {
                return Poll::Ready(Err(DisconnectReason::ClientClosed));
            }
            if let Poll::Ready(Err(_)) = self.upstream.poll_flush(cx) {
                // Its last words may still be on their way, and reading ends the session.
                self.upstream.output.clear();
            }
            if !self.client.is_output_full()
                && let Poll::Ready(read) = self.upstream.poll_fill(cx)
            {
                return Poll::Ready(read.map_err(|_| DisconnectReason::UpstreamClosed));
            }
            if read_client
                && !self.upstream.is_output_full()
                && !self.is_client_backpressured()
                && let Poll::Ready(read) = self.client.poll_fill(cx)
            {
                return Poll::Ready(read.map_err(|_| DisconnectReason::ClientEof));
            }
            if backpressure(self) == before { Poll::Pending } else { Poll::Ready(Ok(())) }
        })
        .await
    }

    /// Passes on the replies that have arrived.
    pub fn forward_responses(&mut self) -> Result<(), DisconnectReason> {
        let (input, output) = (&mut self.upstream.input, &mut self.client.output);
        // `input[copied..at]` is to be passed on as it is.
        let (mut copied, mut offset) = (0, self.remaining_row_bytes);
        while let Some(rest) = input.get(offset..)
            && let Some((tag, size)) = frame::parse_header(rest).map_err(|_| DisconnectReason::UpstreamClosed)?
        {
            if matches!(tag, backend::DATA_ROW | backend::COPY_DATA)
                && (size <= rest.len() || size > MAX_BUFFERED_ROW_BYTES)
            {
                offset += size;
                continue;
            }
            let Some(body) = rest.get(HEADER_BYTES..size) else { break };
            output.extend_from_slice(&input[copied..offset]);
            let (response, start) = (Frame { tag, body }, output.len());
            match self.protocol_state.oldest_request().and_then(|request| request.rewrite.as_ref()) {
                _ if tag == backend::ERROR
                    && self.protocol_state.active_permit().is_some_and(|permit| permit.is_timeout_error(body)) =>
                {
                    ForwardPermit::write_timeout_error(output)
                }
                Some(rewrite) => rewrite.write(response, output),
                None => response.write(output),
            }
            if !self.protocol_state.record_response(tag, body) {
                output.truncate(start);
            }
            self.is_terminated |= tag == backend::ERROR && backend::is_fatal(body);
            offset += size;
            copied = offset;
        }
        let forwarded_bytes = offset.min(input.len());
        self.remaining_row_bytes = offset - forwarded_bytes;
        output.extend_from_slice(&input[copied..forwarded_bytes]);
        input.advance(forwarded_bytes);
        Ok(())
    }

    /// Waits until nothing is owed and the client has caught up. Returns whether the upstream would now take a
    /// statement; if not, the client's next message must be forwarded.
    pub async fn drain_responses(&mut self) -> Result<bool, DisconnectReason> {
        if !self.protocol_state.is_drained() && self.protocol_state.has_open_batch() {
            frontend::write_empty_message(&mut self.upstream.output, frontend::FLUSH);
        }
        while !self.protocol_state.is_skipping_or_copying()
            && (!self.protocol_state.is_drained() || self.client.is_output_full())
        {
            self.drive_io(false).await?;
            self.forward_responses()?;
        }
        Ok(!self.protocol_state.is_skipping_or_copying())
    }

    /// Stops the upstream's `idle_session_timeout` and `idle_in_transaction_session_timeout` while the gateway works for
    /// the client. Any message stops them, and the next ReadyForQuery starts them again.
    pub async fn suspend_idle_timeouts(&mut self) {
        frontend::write_empty_message(&mut self.upstream.output, frontend::FLUSH);
        self.protocol_state.mark_batch_open();
        // A failure shows when the upstream is next read.
        self.upstream.flush().await.ok();
    }

    /// Between statements, gives back the memory that a large one needed.
    pub fn shrink_if_idle(&mut self) {
        if self.protocol_state.is_drained() {
            self.client.shrink_buffers();
            self.upstream.shrink_buffers();
        }
    }

    /// Delivers what each side is still owed.
    pub async fn close(mut self, reason: DisconnectReason) {
        let fatal_error = match reason {
            DisconnectReason::ClientClosed => return,
            DisconnectReason::ClientEof => {
                self.forward_final_responses().await;
                None
            }
            DisconnectReason::UpstreamClosed => Some(
                PgError::new(SqlState::CONNECTION_FAILURE, "terminating connection because the warehouse closed it")
                    .hint("The warehouse may have crashed or restarted. Connect again."),
            ),
            DisconnectReason::MessageTooLarge => Some(
                PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "message is too large")
                    .hint("Send less at once, or raise the gateway's --max-message-size."),
            ),
            DisconnectReason::ShuttingDown => Some(
                PgError::new(SqlState::ADMIN_SHUTDOWN, "terminating connection due to administrator command")
                    .hint("The gateway is stopping. Connect again shortly."),
            ),
            DisconnectReason::ProtocolDesync => Some(
                PgError::new(SqlState::PROTOCOL_VIOLATION, "lost track of the server's replies")
                    .hint("After a malformed message or a failed COPY, wait for ReadyForQuery before sending more."),
            ),
            DisconnectReason::InvalidFrame => Some(
                PgError::new(SqlState::PROTOCOL_VIOLATION, "invalid message length")
                    .hint("The client is not speaking PostgreSQL's protocol."),
            ),
        };
        if let Some(error) = fatal_error.filter(|_| !self.is_terminated && self.remaining_row_bytes == 0) {
            backend::write_error(&mut self.client.output, Severity::Fatal, &error);
        }
        // Nobody is left to tell of a failure.
        self.client.shut_down().await.ok();
    }

    async fn forward_final_responses(&mut self) {
        let mut is_sending = true;
        loop {
            if is_sending && self.upstream.output.is_empty() {
                // A failure here shows as the end of the upstream's replies.
                self.upstream.shut_down().await.ok();
                is_sending = false;
            }
            if self.drive_io(false).await.and_then(|()| self.forward_responses()).is_err() {
                return;
            }
        }
    }
}
