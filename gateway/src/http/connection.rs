//! The dedicated gateway session of one HTTP request, connected through an in-process pipe.

use std::sync::Arc;

use bytes::BytesMut;
use cubegate_engine::memory::{MemoryPoolKind, Reservation};
use cubegate_metastore::JobId;
use tokio::io::DuplexStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_postgres::config::SslMode;
use tokio_postgres::{CancelToken, Config, NoTls};

use super::credentials::Credentials;
use super::error::ApiError;
use super::reply::SessionResponse;
use super::{HttpPeer, HttpState};
use crate::error::{PgError, SqlState};
use crate::protocol::backend;
use crate::protocol::buffered_stream::BufferedStream;
use crate::protocol::frame::{self, Frame, HEADER_BYTES, put_string};
use crate::protocol::frontend::{self, BindParameters, FormatCodes, MessageTarget, Parse};
use crate::session::{self, ClientTransport, Gateway};
use crate::util::task;

const PIPE_BYTES: usize = 64 << 10;

/// Dropping it ends the session, and cancels a statement that is still running.
pub struct ApiConnection {
    stream: BufferedStream,
    gateway: Arc<Gateway>,
    peer: HttpPeer,
    cancel_token: CancelToken,
    /// For the last reply.
    memory: Reservation,
    is_busy: bool,
    started_jobs: UnboundedReceiver<JobId>,
}

impl ApiConnection {
    pub async fn open(
        state: &HttpState,
        peer: HttpPeer,
        Credentials { role, password }: &Credentials,
    ) -> Result<Self, ApiError> {
        reject_nul(role)?;
        reject_nul(password)?;
        let gateway = state.gateway.clone();
        let (job_sender, started_jobs) = mpsc::unbounded_channel();
        let mut pipe = spawn_session(&gateway, peer, state.local_password.matches(password), Some(job_sender));
        let mut config = Config::new();
        config.user(role).password(password).dbname(gateway.upstream.database());
        config.application_name("cubegate http").ssl_mode(SslMode::Disable);
        // The driver only logs in. What it makes of a simple query lacks the columns' types and the command tags.
        let cancel_token = config.connect_raw(&mut pipe, NoTls).await.map_err(PgError::from)?.0.cancel_token();
        let memory = gateway.database.registry.memory.reserve(MemoryPoolKind::Query);
        Ok(ApiConnection {
            stream: BufferedStream::new(Box::new(pipe)),
            gateway,
            peer,
            cancel_token,
            memory,
            is_busy: false,
            started_jobs,
        })
    }

    pub async fn run_sql(&mut self, sql: &str) -> Result<SessionResponse, ApiError> {
        self.run_with_parameters(sql, &[], None).await
    }

    /// Without parameters, `sql` may hold several statements. Rows past `max_rows` of each are read and dropped.
    pub async fn run_with_parameters(
        &mut self,
        sql: &str,
        parameters: &[Option<String>],
        max_rows: Option<usize>,
    ) -> Result<SessionResponse, ApiError> {
        reject_nul(sql)?;
        self.write_request(sql, parameters)?;
        self.is_busy = true;
        let (mut reply, mut failure) = (SessionResponse::default(), None);
        loop {
            let message = match self.read_message(&reply).await {
                Ok(message) => message,
                Err(error) => return Err(failure.unwrap_or(error.into())),
            };
            let frame = Frame { tag: message[0], body: &message[HEADER_BYTES..] };
            match frame.tag {
                backend::READY => break,
                backend::ERROR => failure = Some(ApiError::from_error_response(frame.body)),
                backend::COPY_IN => self.reject_copy(!parameters.is_empty()),
                _ => reply.add_message(frame, max_rows),
            }
        }
        self.is_busy = false;
        while let Ok(job) = self.started_jobs.try_recv() {
            reply.started_job.get_or_insert(job);
        }
        failure.map_or(Ok(reply), Err)
    }

    fn write_request(&mut self, sql: &str, parameters: &[Option<String>]) -> Result<(), PgError> {
        let out = &mut self.stream.output;
        if parameters.is_empty() {
            frontend::write_query(out, sql);
            return Ok(());
        }
        if parameters.len() > u16::MAX.into() {
            let error = PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "a statement can have at most 65535 parameters");
            return Err(error.hint("Send a list as one array."));
        }
        let values = parameters.iter().map(|value| value.as_deref().map(str::as_bytes)).collect();
        Parse { name: b"", sql, parameter_types: Vec::new() }.write(out);
        frontend::write_bind(
            out,
            b"",
            b"",
            &BindParameters { formats: FormatCodes::default(), values },
            &FormatCodes::default(),
        );
        MessageTarget::Portal(b"").write(out, frontend::DESCRIBE);
        frontend::write_execute(out, b"");
        frontend::write_empty_message(out, frontend::SYNC);
        Ok(())
    }

    /// The server has skipped the Sync that came before the copy began, so it is owed another.
    fn reject_copy(&mut self, needs_sync: bool) {
        let out = &mut self.stream.output;
        frame::write_frame(out, frontend::COPY_FAIL, |out| {
            put_string(out, "an HTTP request has no input to copy from")
        });
        if needs_sync {
            frontend::write_empty_message(out, frontend::SYNC);
        }
    }

    async fn read_message(&mut self, reply: &SessionResponse) -> Result<BytesMut, PgError> {
        let closed = || {
            PgError::new(SqlState::CONNECTION_FAILURE, "the session ended before the statement did")
                .hint("The gateway or the warehouse may be restarting. Send the request again.")
        };
        // A session that has ended has said why, and reading finds that.
        self.stream.flush().await.ok();
        loop {
            if let Some((_, size)) = frame::parse_header(&self.stream.input).map_err(|_| closed())? {
                reply.reserve_memory(size, &mut self.memory)?;
                if size <= self.stream.input.len() {
                    return Ok(self.stream.input.split_to(size));
                }
            }
            self.stream.fill().await.map_err(|_| closed())?;
        }
    }
}

impl Drop for ApiConnection {
    fn drop(&mut self) {
        if self.is_busy {
            let (cancel_token, pipe) =
                (self.cancel_token.clone(), spawn_session(&self.gateway, self.peer, false, None));
            task::spawn(async move { cancel_token.cancel_query_raw(pipe, NoTls).await });
        }
    }
}

/// Starts a session for the peer, and returns the client's end.
fn spawn_session(
    gateway: &Arc<Gateway>,
    peer: HttpPeer,
    has_local_password: bool,
    started_jobs: Option<UnboundedSender<JobId>>,
) -> DuplexStream {
    let (client_end, pipe) = tokio::io::duplex(PIPE_BYTES);
    let transport = ClientTransport::Http { pipe, encrypted: peer.encrypted, has_local_password };
    task::spawn(session::serve_session(gateway.clone(), transport, peer.address, started_jobs));
    client_end
}

/// The protocol ends a string there.
fn reject_nul(text: &str) -> Result<(), PgError> {
    if text.contains('\0') {
        let error = PgError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "text cannot contain a NUL character");
        return Err(error.hint("Remove \\u0000 from the request."));
    }
    Ok(())
}
