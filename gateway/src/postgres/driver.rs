//! Polls a connection from the task that awaits its response.
//!
//! A pooled connection runs in its own task, which costs two thread hand-offs per statement and discards notices. The
//! hand-offs are too slow for the read barrier, and resolving a definition requires the notices.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Connection, Error};

use crate::error::PgError;
use crate::util::task;

const CLOSE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

pub struct ConnectionDriver {
    /// `None` once the connection has closed.
    messages: Option<BoxStream<'static, Result<AsyncMessage, Error>>>,
    notices: Vec<DbError>,
}

impl ConnectionDriver {
    pub(super) fn new<S, T>(mut connection: Connection<S, T>) -> ConnectionDriver
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        ConnectionDriver {
            messages: Some(stream::poll_fn(move |cx| connection.poll_message(cx)).boxed()),
            notices: Vec::new(),
        }
    }

    /// Completes `work`, which must wait for nothing but this connection. The first poll writes its request.
    pub async fn run<T, E: Into<PgError>>(&mut self, work: impl Future<Output = Result<T, E>>) -> Result<T, PgError> {
        self.notices.clear();
        let mut work = pin!(work);
        // Only the connection may wake this task: a wake-up from `work` would always be a second one.
        let mut poll_work = || work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let outcome = match poll_work() {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => {
                poll_fn(|cx| {
                    self.poll_connection(cx);
                    poll_work()
                })
                .await
            }
        };
        // Likewise, the next request must not wake this task.
        self.poll_connection(&mut Context::from_waker(Waker::noop()));
        outcome.map_err(Into::into)
    }

    /// Sends Terminate. The server logs an error for a connection that closes with unread data and without it.
    pub fn close(mut self, client: Client) {
        drop(client);
        task::spawn(async move {
            let closing = poll_fn(|cx| {
                self.poll_connection(cx);
                if self.messages.is_some() { Poll::Pending } else { Poll::Ready(()) }
            });
            tokio::time::timeout(CLOSE_TIMEOUT, closing).await.ok();
        });
    }

    /// What the server sent during the last `run`.
    pub fn notices(&self) -> &[DbError] {
        &self.notices
    }

    /// Dropping a closed connection fails whatever waits for it.
    fn poll_connection(&mut self, cx: &mut Context<'_>) {
        while let Some(Poll::Ready(message)) = self.messages.as_mut().map(|messages| messages.poll_next_unpin(cx)) {
            match message {
                Some(Ok(AsyncMessage::Notice(notice))) => self.notices.push(notice),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => self.messages = None,
            }
        }
    }
}
