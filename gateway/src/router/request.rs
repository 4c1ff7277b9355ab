//! The router's request and response types.

use std::sync::Arc;

use bytes::Bytes;
use cubegate_engine::executor::BoundParameter;
use cubegate_engine::memory::Reservation;
use cubegate_engine::miss::Miss;
use cubegate_engine::value::Type;

use super::ValidityToken;
use crate::error::PgError;
use crate::protocol::backend::RowDescription;
use crate::protocol::frontend::{BindParameters, FormatCodes};
use crate::protocol::statement::TokenizedStatement;

pub struct RouteRequest<'a> {
    pub query: TokenizedStatement<'a>,
    /// The parameter types that the client declared.
    pub parameter_types: &'a [u32],
    pub parameters: Option<&'a BindParameters<'a>>,
    /// The name under which the upstream has the client's statement.
    pub statement_name: Option<&'a [u8]>,
    /// The query is only a part of the client's statement.
    pub is_nested: bool,
    /// Statements that will change settings before the query runs.
    pub pending_set_statements: &'a [&'a str],
    /// When the upstream last showed that `statement_name` still means this query. An earlier verdict is reused only if that
    /// still holds.
    pub validated_at: Option<ValidityToken>,
    /// It fills a cursor or a portal, and other statements may run before the first fetch.
    pub is_fetch_deferred: bool,
    /// Why the session cannot take an answer.
    pub forced_miss: Option<Miss>,
    /// It is for `EXPLAIN CUBE`.
    pub is_explain: bool,
    pub result_format: ResultFormat,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ResultFormat {
    /// As DataRow frames.
    Rows(FormatCodes),
    /// As a SELECT of the rows, for the upstream to run in the query's place.
    SubstituteSql,
}

#[derive(Clone)]
pub enum ResultPayload {
    Rows { frames: Bytes, count: usize },
    SubstituteSql(Arc<str>),
}

pub struct QueryResponse {
    pub description: Arc<RowDescription>,
    pub payload: ResultPayload,
    /// Those of the client's parameters, if the payload is a statement that takes them.
    pub parameter_types: Vec<u32>,
}

impl QueryResponse {
    pub fn new(description: Arc<RowDescription>, payload: ResultPayload) -> QueryResponse {
        QueryResponse { description, payload, parameter_types: Vec::new() }
    }
}

pub enum RouteDecision {
    Respond(QueryResponse),
    /// The client has been sent all there is.
    Done,
    Forward,
    /// The client is to be sent this error.
    Error(PgError),
    /// The client has been sent an error.
    ErrorSent,
}

pub const RESULT_TOO_LARGE: Miss =
    Miss::Declined("its result needs more memory than --memory-limit leaves for queries");

pub const NOT_UTF8: Miss = Miss::Session("it has text that is not ASCII, in an encoding other than UTF8");

impl<'a> RouteRequest<'a> {
    pub fn new(query: TokenizedStatement<'a>, result_format: ResultFormat) -> Self {
        RouteRequest {
            query,
            parameter_types: &[],
            parameters: None,
            statement_name: None,
            is_nested: false,
            pending_set_statements: &[],
            validated_at: None,
            is_fetch_deferred: false,
            forced_miss: None,
            is_explain: false,
            result_format,
        }
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters.map_or(0, |parameters| parameters.values.len())
    }

    pub fn decode_parameters(&self, types: &[u32], is_utf8: bool) -> Result<Vec<BoundParameter<'a>>, Miss> {
        let values = self.parameters.iter().flat_map(|parameters| {
            parameters.values.iter().enumerate().map(|(index, &bytes)| (parameters.formats.is_binary(index), bytes))
        });
        let parameters: Vec<_> = values
            .zip(types)
            .map(|((binary, bytes), &type_oid)| BoundParameter { type_oid, is_binary: binary, bytes })
            .collect();
        let is_readable = |parameter: &BoundParameter| {
            is_encoding_independent(parameter.type_oid, parameter.is_binary, parameter.bytes)
        };
        if is_utf8 || (self.query.sql().is_ascii() && parameters.iter().all(is_readable)) {
            Ok(parameters)
        } else {
            Err(NOT_UTF8)
        }
    }
}

pub fn is_encoding_independent(type_oid: u32, binary: bool, value: Option<&[u8]>) -> bool {
    value.is_none_or(<[u8]>::is_ascii) || (binary && Type::from_oid(type_oid).is_some_and(|ty| !ty.is_string()))
}

/// Bytes that count against the memory for queries until the last of them has been sent.
struct ReservedBytes<B> {
    bytes: B,
    _memory: Reservation,
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for ReservedBytes<B> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

impl ResultPayload {
    pub fn from_reserved_rows(
        frames: impl AsRef<[u8]> + Send + 'static,
        count: usize,
        memory: Reservation,
    ) -> ResultPayload {
        ResultPayload::Rows { frames: Bytes::from_owner(ReservedBytes { bytes: frames, _memory: memory }), count }
    }

    /// A copy that takes no more than its size, and no longer counts as a query's.
    pub fn to_detached(&self) -> ResultPayload {
        match self {
            ResultPayload::Rows { frames, count } => {
                ResultPayload::Rows { frames: Bytes::copy_from_slice(frames), count: *count }
            }
            ResultPayload::SubstituteSql(_) => self.clone(),
        }
    }

    pub fn byte_size(&self) -> usize {
        match self {
            ResultPayload::Rows { frames, .. } => frames.len(),
            ResultPayload::SubstituteSql(sql) => sql.len(),
        }
    }
}
