//! Tracks the requests that await an upstream response, and the session state that the responses report.
//!
//! The gateway may execute a statement itself, or run an internal query, only when no request is pending: otherwise
//! responses would reach the client out of order. Counting ReadyForQuery messages is not sufficient to detect that.
//! After an error in the extended protocol the server discards every message up to the next Sync, and during COPY FROM
//! STDIN it discards Sync messages.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};

use pgwire::messages::response::{self, ReadyForQuery};

use super::forward_permit::ForwardPermit;
use super::response_rewrite::ResponseRewrite;
use crate::protocol::frame::BodyReader;
use crate::protocol::{backend, frontend};

/// The reported settings that change what a string constant means.
const LITERAL_PARSING_SETTINGS: [&[u8]; 5] =
    [b"TimeZone", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings", b"client_encoding"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    /// Outside a transaction block, with nothing bound or run since the last Sync.
    None,
    /// Outside a transaction block, with work that the next Sync commits.
    Implicit,
    Block,
    Failed,
    /// A COMMIT or ROLLBACK has run, which may have chained or gone to a savepoint. The next Sync tells.
    Unknown,
}

/// Set when a message succeeds, to [`ProtocolState::literal_settings_digest`] as of then.
pub type ParseAck = Arc<OnceLock<Option<u64>>>;

/// A message that has been sent and not fully answered.
pub struct PendingRequest {
    pub tag: u8,
    /// The gateway sent it, so the client sees its reply only if that is an error.
    pub is_hidden: bool,
    pub rewrite: Option<Box<ResponseRewrite>>,
    pub parse_ack: Option<ParseAck>,
    pub(crate) permit: Option<Arc<ForwardPermit>>,
}

impl PendingRequest {
    pub fn visible(tag: u8) -> Self {
        PendingRequest { tag, is_hidden: false, rewrite: None, parse_ack: None, permit: None }
    }

    pub fn hidden(tag: u8) -> Self {
        PendingRequest { is_hidden: true, ..PendingRequest::visible(tag) }
    }

    pub fn with_rewrite(self, rewrite: Option<ResponseRewrite>) -> Self {
        PendingRequest { rewrite: rewrite.map(Box::new), ..self }
    }

    fn ends_with_ready(&self) -> bool {
        matches!(self.tag, frontend::SYNC | frontend::QUERY | frontend::FUNCTION_CALL)
    }

    fn is_completed_by(&self, response_tag: u8) -> bool {
        match self.tag {
            frontend::PARSE => response_tag == backend::PARSE_COMPLETE,
            frontend::BIND => response_tag == backend::BIND_COMPLETE,
            frontend::CLOSE => response_tag == backend::CLOSE_COMPLETE,
            frontend::DESCRIBE => matches!(response_tag, backend::ROW_DESCRIPTION | backend::NO_DATA),
            frontend::EXECUTE => {
                matches!(response_tag, backend::COMMAND_COMPLETE | backend::EMPTY_QUERY | backend::PORTAL_SUSPENDED)
            }
            _ => response_tag == backend::READY,
        }
    }
}

pub struct ProtocolState {
    /// For the next message that runs a statement.
    pub(crate) next_permit: Option<Arc<ForwardPermit>>,
    /// That of a message that is owed, which need not be the oldest: the server holds replies back until a Sync.
    active_permit: Weak<ForwardPermit>,
    pending_requests: VecDeque<PendingRequest>,
    transaction: TransactionStatus,
    /// The upstream is dropping messages until a Sync that the client has yet to send.
    is_skipping: bool,
    /// The upstream is reading COPY data whose end the client has yet to send.
    is_copying: bool,
    /// CopyData has been sent since the last message that could start or end a copy.
    has_copy_data: bool,
    /// A Sync was sent between two CopyData messages.
    has_sync_in_copy_data: bool,
    /// The current copy was sent a Sync, which the upstream drops unless the copy fails before it reads that far.
    has_dropped_sync: bool,
    /// Replies can no longer be matched to requests with certainty, so all further messages are forwarded.
    is_ambiguous: bool,
    /// Messages have been sent since the last Sync or Query.
    has_open_batch: bool,
    /// Among them is a Bind or an Execute.
    batch_has_work: bool,
    /// A statement has run whose changes to settings have not been reported yet.
    has_unreported_settings: bool,
    reported_settings: BTreeMap<Vec<u8>, Vec<u8>>,
    literal_settings_digest: u64,
    session_generation: u64,
    error_count: u64,
    commit_rollback_count: u64,
}

impl Default for ProtocolState {
    fn default() -> Self {
        ProtocolState {
            next_permit: None,
            active_permit: Weak::new(),
            pending_requests: VecDeque::new(),
            transaction: TransactionStatus::None,
            is_skipping: false,
            is_copying: false,
            has_copy_data: false,
            has_sync_in_copy_data: false,
            has_dropped_sync: false,
            is_ambiguous: false,
            has_open_batch: false,
            batch_has_work: false,
            has_unreported_settings: false,
            reported_settings: BTreeMap::new(),
            literal_settings_digest: 0,
            session_generation: 0,
            error_count: 0,
            commit_rollback_count: 0,
        }
    }
}

impl ProtocolState {
    pub fn is_drained(&self) -> bool {
        self.pending_requests.is_empty()
    }

    /// Whether the upstream would not treat a statement sent now as one.
    pub fn is_skipping_or_copying(&self) -> bool {
        self.is_skipping || self.is_copying || self.is_ambiguous
    }

    /// A Flush with a body has been sent, which is an error unless the upstream reads it during a copy.
    pub fn record_malformed_flush(&mut self) {
        self.is_ambiguous = true;
    }

    /// A Flush of ours has been sent, so the batch must be ended by a Sync that reaches the upstream.
    pub fn mark_batch_open(&mut self) {
        self.has_open_batch = true;
    }

    pub fn has_open_batch(&self) -> bool {
        self.has_open_batch
    }

    /// Meaningful when settled.
    pub fn transaction(&self) -> TransactionStatus {
        match self.transaction {
            TransactionStatus::None if self.batch_has_work => TransactionStatus::Implicit,
            transaction => transaction,
        }
    }

    /// The status byte of a ReadyForQuery. Meaningful when settled, with no open batch.
    pub fn to_ready_message(&self) -> ReadyForQuery {
        ReadyForQuery::new(match self.transaction {
            TransactionStatus::Block => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
            _ => response::TransactionStatus::Idle,
        })
    }

    /// Moves whenever something is sent that could change the session's role, settings or transaction.
    pub fn session_generation(&self) -> u64 {
        self.session_generation
    }

    /// How many errors the client has been sent.
    pub fn error_count(&self) -> u64 {
        self.error_count
    }

    /// Moves whenever a statement or an error ends the transaction, or the part of it since a savepoint.
    pub fn transaction_end_count(&self) -> u64 {
        self.commit_rollback_count + self.error_count
    }

    pub fn reported_setting(&self, setting: &str) -> Option<&[u8]> {
        self.reported_settings.get(setting.as_bytes()).map(Vec::as_slice)
    }

    /// A digest of the settings that constants are read under, if they are known.
    pub fn literal_settings_digest(&self) -> Option<u64> {
        (!self.has_unreported_settings).then_some(self.literal_settings_digest)
    }

    /// The message that the next reply belongs to.
    pub fn oldest_request(&self) -> Option<&PendingRequest> {
        self.pending_requests.front()
    }

    pub(crate) fn active_permit(&self) -> Option<Arc<ForwardPermit>> {
        self.active_permit.upgrade()
    }

    pub fn record_request(&mut self, mut request: PendingRequest) {
        match request.tag {
            frontend::QUERY | frontend::EXECUTE => {
                request.permit = self.next_permit.take().inspect(|permit| self.active_permit = Arc::downgrade(permit))
            }
            frontend::SYNC => self.next_permit = None,
            _ => {}
        }
        match request.tag {
            frontend::SYNC => self.has_sync_in_copy_data |= self.has_copy_data,
            frontend::FLUSH => {}
            tag => self.has_copy_data = tag == frontend::COPY_DATA,
        }
        match request.tag {
            frontend::SYNC if self.is_copying => return self.has_dropped_sync = true,
            frontend::COPY_DONE | frontend::COPY_FAIL if self.is_copying => return self.is_copying = false,
            frontend::SYNC => self.is_skipping = false,
            _ if self.is_skipping => return,
            // Sent ahead of the CopyInResponse, it marks where Syncs start to count again.
            frontend::COPY_DONE | frontend::COPY_FAIL if !self.pending_requests.is_empty() => {
                return self.pending_requests.push_back(request);
            }
            frontend::BIND | frontend::EXECUTE | frontend::QUERY | frontend::FUNCTION_CALL => {
                self.batch_has_work = true
            }
            frontend::PARSE | frontend::DESCRIBE | frontend::CLOSE => {}
            _ => return,
        }
        self.session_generation +=
            u64::from(self.batch_has_work && !matches!(request.tag, frontend::PARSE | frontend::DESCRIBE));
        self.has_open_batch = !request.ends_with_ready();
        self.batch_has_work &= self.has_open_batch;
        self.pending_requests.push_back(request);
    }

    /// Takes note of a reply, and returns whether it is the client's to see.
    pub fn record_response(&mut self, tag: u8, body: &[u8]) -> bool {
        match tag {
            backend::ERROR => self.handle_error(body),
            backend::COPY_IN | backend::COPY_BOTH => self.handle_copy_start(),
            backend::COMMAND_COMPLETE => self.handle_command_complete(body),
            backend::PARAMETER_STATUS => self.handle_parameter_status(body),
            backend::READY => self.handle_ready_for_query(body),
            _ => {}
        }
        let finished =
            self.pending_requests.pop_front_if(|request| tag != backend::ERROR && request.is_completed_by(tag));
        while self
            .pending_requests
            .pop_front_if(|request| matches!(request.tag, frontend::COPY_DONE | frontend::COPY_FAIL))
            .is_some()
        {}
        if let Some(parse_ack) = finished.as_ref().and_then(|request| request.parse_ack.as_ref()) {
            parse_ack.get_or_init(|| self.literal_settings_digest());
        }
        !finished.is_some_and(|request| request.is_hidden)
    }

    /// An errand has ended with a Sync, and the upstream has reported this status.
    pub fn record_internal_sync(&mut self, status: &[u8]) {
        (self.has_open_batch, self.batch_has_work) = (false, false);
        self.handle_ready_for_query(status);
    }

    /// One of cubegate's statements has run something on the connection for its effect.
    pub fn record_internal_command(&mut self) {
        self.session_generation += 1;
    }

    /// The client has been given an errand's error. Its next Sync must reach the upstream.
    pub fn record_internal_error(&mut self) {
        self.has_open_batch = true;
        self.error_count += 1;
        self.session_generation += 1;
    }

    fn handle_error(&mut self, error: &[u8]) {
        // A Sync ahead of the data has been read if the error is about a line, or may be about the end of the data.
        let has_read_data = !self.is_copying
            || backend::find_error_field(error, b'W').is_some_and(|it| memchr::memmem::find(it, b"COPY ").is_some());
        self.is_ambiguous |=
            std::mem::take(&mut self.has_dropped_sync) && (self.has_sync_in_copy_data || !has_read_data);
        self.error_count += 1;
        self.session_generation += 1;
        self.is_copying = false;
        if self.pending_requests.front().is_some_and(|request| !request.ends_with_ready()) {
            let sync = self.pending_requests.iter().position(|request| request.tag == frontend::SYNC);
            self.pending_requests.drain(..sync.unwrap_or(self.pending_requests.len()));
            self.is_skipping = sync.is_none();
            self.has_open_batch |= self.is_skipping;
        }
    }

    fn handle_copy_start(&mut self) {
        let mut after = self.pending_requests.split_off(self.pending_requests.len().min(1));
        while after.pop_front_if(|request| request.tag == frontend::SYNC).is_some() {
            self.has_dropped_sync = true;
        }
        // Any other message ends the copy, in one way or another.
        self.is_copying = after.is_empty();
        after.pop_front();
        if after.is_empty() && self.pending_requests.front().is_some_and(|request| request.tag == frontend::EXECUTE) {
            (self.has_open_batch, self.batch_has_work) = (true, true);
        }
        self.pending_requests.append(&mut after);
    }

    fn handle_command_complete(&mut self, command: &[u8]) {
        self.has_dropped_sync = false;
        match command {
            b"BEGIN\0" | b"START TRANSACTION\0" => return self.transaction = TransactionStatus::Block,
            b"SAVEPOINT\0" | b"RELEASE\0" => return,
            b"COMMIT\0" | b"ROLLBACK\0" | b"PREPARE TRANSACTION\0" => {
                self.transaction = TransactionStatus::Unknown;
                self.commit_rollback_count += 1;
            }
            _ => {}
        }
        self.has_unreported_settings = true;
    }

    fn handle_ready_for_query(&mut self, status: &[u8]) {
        self.has_unreported_settings = false;
        self.has_sync_in_copy_data &= self.pending_requests.len() > 1;
        self.transaction = match status {
            b"I" => TransactionStatus::None,
            b"T" => TransactionStatus::Block,
            _ => TransactionStatus::Failed,
        };
    }

    fn handle_parameter_status(&mut self, body: &[u8]) {
        let mut reader = BodyReader(body);
        let (Some(name), Some(value)) = (reader.read_string(), reader.read_string()) else { return };
        if LITERAL_PARSING_SETTINGS.contains(&name) {
            self.reported_settings.insert(name.to_vec(), value.to_vec());
            self.literal_settings_digest = foldhash::quality::FixedState::default().hash_one(&self.reported_settings);
            self.session_generation += 1;
        }
    }
}

#[cfg(test)]
mod tests;
