//! The listening sockets, and the start and shutdown of the gateway.

pub mod signals;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use crate::cluster::ClusterMembership;
use crate::config::args::ServeArgs;
use crate::database::Database;
use crate::http::HttpServer;
use crate::proxy::upstream::Upstream;
use crate::session::admission::{AdmissionControl, ConnectionSettings};
use crate::session::{self, ClientTransport, Gateway};
use crate::util::task;

/// How long to wait after a failed accept, which usually means that the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Server {
    gateway: Arc<Gateway>,
    wire_listener: TcpListener,
    address: SocketAddr,
    http: HttpServer,
}

impl Server {
    pub async fn bind(args: ServeArgs) -> anyhow::Result<Self> {
        let upstream = Upstream::new(&args.database.upstream)?;
        let admission = AdmissionControl::new(ConnectionSettings::new(args.connections.clone())?);
        raise_file_limit();
        let wire_listener = bind_listener(&args.listen, "--listen").await?;
        let http = bind_listener(&args.http, "--http").await?;
        let address = wire_listener.local_addr()?;
        let database = Database::new(&upstream, ClusterMembership::new(args.role, address.to_string()), &args)?;
        database.start().await?;
        let gateway = Arc::new(Gateway { upstream, admission, database, http_connections: TaskTracker::new() });
        let http = HttpServer::new(http, gateway.clone(), &args.data_dir)?;
        tracing::info!("http on {}", http.address());
        tracing::info!("listening on {address}");
        Ok(Server { gateway, wire_listener, address, http })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http.address()
    }

    pub fn gateway(&self) -> Arc<Gateway> {
        Arc::clone(&self.gateway)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        tokio::select! {
            served = task::spawn(self.http.run()) => Ok(served?),
            accepted = task::spawn(run_accept_loop(self.wire_listener, self.gateway)) => Ok(accepted?),
        }
    }
}

/// A session takes two sockets, so the usual soft limit of 1,024 files would be reached before `--max-connections`.
fn raise_file_limit() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
}

async fn bind_listener(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("could not listen on {address}; choose another {flag}"))
}

async fn run_accept_loop(listener: TcpListener, gateway: Arc<Gateway>) {
    loop {
        let permit = gateway.admission.acquire_socket_permit().await;
        match listener.accept().await {
            Ok((socket, peer)) => {
                let gateway = gateway.clone();
                task::spawn(async move {
                    session::serve_session(gateway, ClientTransport::Socket(socket), peer, None).await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}
