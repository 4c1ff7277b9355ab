//! Admission control: which clients may proceed to upstream authentication, and the limits that apply to them.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use crate::config::allow_list::{AllowRule, ConnectionRequest};
use crate::config::args::{ConnectionArgs, ForwardingArgs};
use crate::error::{PgError, SqlState};
use crate::protocol::tls::TlsIdentity;
use crate::util::semaphore::{Permit, ResizableSemaphore};

/// Sockets beyond the limit on sessions, so that a full gateway can still take cancel requests and say that it is full.
const SPARE_SOCKETS: usize = 256;

/// The settings that a reload replaces. One login sees one set of them from start to end.
pub struct ConnectionSettings {
    pub identity: Option<TlsIdentity>,
    pub take_passwords: bool,
    pub login_timeout: Duration,
    pub forwarding: ForwardingArgs,
    /// In bytes, for a client that has logged in.
    max_message_bytes: usize,
    pub require_tls: bool,
    allow_rules: Vec<AllowRule>,
    max_sessions: usize,
}

impl ConnectionSettings {
    /// Reads the certificate and its key.
    pub fn new(args: ConnectionArgs) -> anyhow::Result<ConnectionSettings> {
        Ok(ConnectionSettings {
            identity: args
                .tls_cert
                .zip(args.tls_key)
                .map(|(chain, key)| TlsIdentity::load(&chain, &key))
                .transpose()?,
            take_passwords: args.take_passwords,
            login_timeout: Duration::from_secs(args.login_timeout.into()),
            max_message_bytes: usize::from(args.max_message_size) << 20,
            forwarding: args.forwarding,
            require_tls: args.require_tls,
            allow_rules: args.allow,
            max_sessions: args.max_connections as usize,
        })
    }

    /// Without a limit there is room for every session, so that lifting one lets those go who wait.
    fn max_forwarded(&self) -> usize {
        match self.forwarding.max_forwarded {
            0 => self.max_sessions,
            limit => limit.into(),
        }
    }
}

pub struct AdmissionControl {
    /// Cancelled when the gateway begins to shut down.
    pub shutdown: CancellationToken,
    /// For the queries that read a fact table in the warehouse.
    pub forward_permits: Arc<ResizableSemaphore>,
    settings: ArcSwap<ConnectionSettings>,
    session_permits: Arc<ResizableSemaphore>,
    socket_permits: Arc<ResizableSemaphore>,
}

impl AdmissionControl {
    pub fn new(settings: ConnectionSettings) -> AdmissionControl {
        AdmissionControl {
            shutdown: CancellationToken::new(),
            forward_permits: ResizableSemaphore::new(settings.max_forwarded()),
            session_permits: ResizableSemaphore::new(settings.max_sessions),
            socket_permits: ResizableSemaphore::new(settings.max_sessions + SPARE_SOCKETS),
            settings: ArcSwap::from_pointee(settings),
        }
    }

    pub fn settings(&self) -> Arc<ConnectionSettings> {
        self.settings.load_full()
    }

    /// As with `pg_hba.conf`, sessions that have been admitted stay.
    pub fn set_settings(&self, settings: ConnectionSettings) {
        self.session_permits.set_limit(settings.max_sessions);
        self.socket_permits.set_limit(settings.max_sessions + SPARE_SOCKETS);
        self.forward_permits.set_limit(settings.max_forwarded());
        self.settings.store(Arc::new(settings));
    }

    pub fn max_message_bytes(&self) -> usize {
        self.settings.load().max_message_bytes
    }

    /// How many have been admitted and not yet left.
    pub fn session_count(&self) -> usize {
        self.session_permits.acquired_count()
    }

    /// Waits until another socket may be accepted.
    pub async fn acquire_socket_permit(&self) -> Permit {
        self.socket_permits.acquire().await
    }

    /// The session's place among `--max-connections`.
    pub fn admit_session(&self, request: &ConnectionRequest) -> Result<Permit, PgError> {
        let settings = self.settings.load();
        let auth_error = |message: String| PgError::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message);
        if self.shutdown.is_cancelled() {
            return Err(PgError::new(SqlState::CANNOT_CONNECT_NOW, "the database system is shutting down")
                .hint("The gateway is stopping. Connect again shortly."));
        }
        if settings.require_tls && !request.encrypted {
            return Err(auth_error("the gateway requires TLS".into()).hint("Connect with sslmode=require or stricter."));
        }
        if !settings.allow_rules.is_empty() && !settings.allow_rules.iter().any(|rule| rule.matches(request)) {
            return Err(auth_error(format!("no allow-list entry for {request}"))
                .hint("The gateway's administrator can add one with --allow."));
        }
        self.session_permits.try_acquire().ok_or_else(|| {
            PgError::new(SqlState::TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .hint("Close other connections, or raise the gateway's --max-connections.")
        })
    }
}
