//! Tracks those of the client's prepared statements and portals that the gateway may need to handle.
//!
//! All of them exist upstream, with one exception. When a Parse, Bind and Execute of the unnamed statement and portal
//! are served from a cube, nothing is sent upstream, and the upstream is synchronized only if the client references
//! them again. Evicting a query is always safe: its Bind messages are then forwarded.

use std::sync::Arc;

use cubegate_engine::lexer::MAX_NAME_BYTES;
use foldhash::HashMap;

use super::sql_prepare::SqlPreparedStatement;
use crate::protocol::backend::RowDescription;
use crate::protocol::frame::Frame;
use crate::protocol::frontend::{self, FormatCodes, MessageTarget, Parse};
use crate::proxy::connection::ProxyConnection;
use crate::proxy::protocol_state::{ParseAck, PendingRequest};
use crate::router::ValidityToken;

/// Past this many statements or portals, those that are safe to forget are.
const MAX_TRACKED_NAMES: usize = 4096;

pub struct PreparedStatement {
    pub sql: String,
    /// The parameter types that the client declared.
    pub parameter_types: Vec<u32>,
    /// It is one of cubegate's own, and the upstream holds a stand-in.
    pub is_admin_statement: bool,
    /// The upstream has accepted the Parse.
    pub parse_ack: ParseAck,
    /// The ledger's count of executions when the Parse was sent.
    pub parse_generation: u64,
    /// When the upstream last showed that the name still means this statement.
    pub validated_at: ValidityToken,
}

#[derive(Clone)]
pub enum Portal {
    /// The upstream holds a SELECT of the answer's rows, and this is the original's description.
    Substitute(Arc<RowDescription>),
    /// One of cubegate's statements that returns no rows, to be run by Execute.
    AdminCommand(String),
}

/// How the upstream's unnamed statement or portal differs from what the client takes it to be.
#[derive(Default)]
pub enum UpstreamSyncState<T> {
    #[default]
    InSync,
    /// The client's is gone.
    Closed,
    /// The client's exists only here.
    LocalOnly(T),
}

/// The unnamed portal, run to its end.
pub struct CompletedPortal {
    pub description: Arc<RowDescription>,
    pub formats: FormatCodes,
    /// The ledger's count of endings then.
    pub transaction_end_count: u64,
}

#[derive(Default)]
pub struct PreparedStatementRegistry {
    statements: HashMap<Vec<u8>, PreparedStatement>,
    /// Those of SQL's `PREPARE`. One that is gone upstream does no harm here.
    sql_statements: HashMap<String, Arc<SqlPreparedStatement>>,
    portals: HashMap<Vec<u8>, Portal>,
    /// What the batches in flight have replaced or closed, which stays after all if they fail.
    replaced_portals: Vec<(Vec<u8>, Portal)>,
    /// The ledger's count of errors before those batches.
    error_count: u64,
    pub statement_sync: UpstreamSyncState<()>,
    pub portal_sync: UpstreamSyncState<CompletedPortal>,
}

/// PostgreSQL looks only at the start of a long name.
fn truncate_name(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_NAME_BYTES)]
}

impl PreparedStatement {
    pub fn is_accepted(&self) -> bool {
        self.parse_ack.get().is_some()
    }
}

impl PreparedStatementRegistry {
    pub fn statement(&self, name: &[u8]) -> Option<&PreparedStatement> {
        self.statements.get(truncate_name(name))
    }

    pub fn take_statement(&mut self, name: &[u8]) -> Option<PreparedStatement> {
        self.statements.remove(truncate_name(name))
    }

    pub fn set_statement(&mut self, name: &[u8], prepared: PreparedStatement) {
        if self.statements.len() >= MAX_TRACKED_NAMES {
            self.statements
                .retain(|name, prepared| name.is_empty() || (prepared.is_admin_statement && prepared.is_accepted()));
        }
        self.statements.insert(truncate_name(name).to_vec(), prepared);
    }

    pub fn find_sql_statement(&self, name: &str) -> Option<Arc<SqlPreparedStatement>> {
        self.sql_statements.get(name).cloned()
    }

    pub fn set_sql_statement(&mut self, name: &str, statement: SqlPreparedStatement) {
        if self.sql_statements.len() >= MAX_TRACKED_NAMES {
            self.sql_statements.clear();
        }
        self.sql_statements.insert(name.to_owned(), Arc::new(statement));
    }

    pub fn deallocate(&mut self, name: Option<&str>) {
        self.sql_statements.retain(|stored_name, _| name.is_some_and(|name| stored_name != name));
        self.statements
            .retain(|stored_name, _| stored_name.is_empty() || name.is_some_and(|name| stored_name != name.as_bytes()));
    }

    pub fn portal(&self, name: &[u8]) -> Option<&Portal> {
        self.portals.get(truncate_name(name))
    }

    pub fn substitute_description(&self, name: &[u8]) -> Option<Arc<RowDescription>> {
        if let Some(Portal::Substitute(description)) = self.portal(name) { Some(description.clone()) } else { None }
    }

    /// Notes a new portal or cursor, which stands in for the original if there is a description.
    pub fn set_portal(&mut self, name: &[u8], description: Option<Arc<RowDescription>>) {
        self.replace_portal(name, description.map(Portal::Substitute));
    }

    pub fn replace_portal(&mut self, name: &[u8], portal: Option<Portal>) {
        if name.is_empty() {
            self.portal_sync = UpstreamSyncState::InSync;
        }
        if self.portals.len() >= MAX_TRACKED_NAMES {
            self.portals.clear();
        }
        let old = match portal {
            Some(portal) => self.portals.insert(truncate_name(name).to_vec(), portal),
            None if self.portals.is_empty() => None,
            None => self.portals.remove(truncate_name(name)),
        };
        if let Some(old @ Portal::Substitute(_)) = old
            && !name.is_empty()
            && self.replaced_portals.len() < MAX_TRACKED_NAMES
        {
            self.replaced_portals.push((truncate_name(name).to_vec(), old));
        }
    }

    /// Every batch so far has been answered. A cursor `WITH HOLD`, or from before a savepoint, outlives a failed one.
    pub fn record_batches_end(&mut self, error_count: u64) {
        let replaced_portals = self.replaced_portals.drain(..).rev();
        if std::mem::replace(&mut self.error_count, error_count) != error_count {
            self.portals.extend(replaced_portals);
        }
    }

    /// Whether this message would use, replace or close an unnamed statement or portal that the upstream lacks.
    pub fn needs_upstream_sync(&self, frame: Frame) -> bool {
        let (statement, portal) = (
            !matches!(self.statement_sync, UpstreamSyncState::InSync),
            matches!(self.portal_sync, UpstreamSyncState::LocalOnly(_)),
        );
        let mut names = frame.body.split(|&byte| byte == 0);
        match frame.tag {
            frontend::QUERY => statement,
            frontend::PARSE => statement && names.next() == Some(b""),
            frontend::BIND => statement && names.nth(1) == Some(b""),
            frontend::EXECUTE => portal && names.next() == Some(b""),
            _ => match MessageTarget::read(frame.body) {
                Some(MessageTarget::Statement(b"")) => statement,
                Some(MessageTarget::Portal(b"")) => portal,
                _ => false,
            },
        }
    }

    /// The upstream is about to replace or drop this statement.
    pub fn invalidate_statement(&mut self, name: &[u8]) {
        if name.is_empty() {
            self.statement_sync = UpstreamSyncState::InSync;
        }
        if !self.statements.is_empty() {
            self.take_statement(name);
        }
    }

    /// A Query destroys the unnamed statement and portal.
    pub fn record_forwarded_query(&mut self) {
        self.invalidate_statement(b"");
        self.replace_portal(b"", None);
    }

    pub fn record_local_query(&mut self) {
        self.record_forwarded_query();
        (self.statement_sync, self.portal_sync) = (UpstreamSyncState::Closed, UpstreamSyncState::Closed);
    }

    pub fn record_transaction_end(&mut self) {
        self.portal_sync = UpstreamSyncState::InSync;
    }

    /// Brings the upstream up to date before a message about `target` is forwarded.
    pub fn sync_upstream(&mut self, target: MessageTarget, connection: &mut ProxyConnection) {
        let close = |connection: &mut ProxyConnection| {
            connection.send_request(PendingRequest::hidden(frontend::CLOSE), |out| target.write(out, frontend::CLOSE))
        };
        match target {
            MessageTarget::Statement(b"") => match (std::mem::take(&mut self.statement_sync), self.statement(b"")) {
                (UpstreamSyncState::InSync, _) => {}
                (UpstreamSyncState::LocalOnly(()), Some(prepared)) => {
                    let parse =
                        Parse { name: b"", sql: &prepared.sql, parameter_types: prepared.parameter_types.clone() };
                    connection.send_request(PendingRequest::hidden(frontend::PARSE), |out| parse.write(out));
                }
                _ => close(connection),
            },
            MessageTarget::Portal(b"")
                if !matches!(std::mem::take(&mut self.portal_sync), UpstreamSyncState::InSync) =>
            {
                close(connection)
            }
            _ => {}
        }
    }
}
