//! Signal handling for `cubegate serve`: SIGHUP reloads the settings, and SIGTERM or SIGINT starts a graceful shutdown.
//!
//! A reload is atomic. A shutdown waits for running statements and transactions, but not for jobs: a job publishes its
//! result atomically, and resumes at the next start.

use std::pin::pin;
use std::time::Duration;

use anyhow::{anyhow, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Server;
use crate::alerts::AlertChannels;
use crate::config;
use crate::config::args::{Command, ServeArgs};
use crate::session::Gateway;
use crate::session::admission::ConnectionSettings;
use crate::util::task;

const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// The signals that ask for the end.
struct ShutdownSignals([Signal; 2]);

impl ShutdownSignals {
    async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub async fn serve(mut args: ServeArgs) -> anyhow::Result<()> {
    let mut reload_signal = signal(SignalKind::hangup())?;
    let mut shutdown_signals = ShutdownSignals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let server =
        tokio::select! { bound = Server::bind(args.clone()) => bound?, () = shutdown_signals.recv() => return Ok(()) };
    let gateway = server.gateway();
    let mut server_future = pin!(server.run());
    loop {
        tokio::select! {
            result = &mut server_future => return result,
            () = shutdown_signals.recv() => break,
            _ = reload_signal.recv() => match reload_settings(&gateway) {
                Ok(reloaded) => {
                    args = reloaded;
                    tracing::info!("reloaded the settings");
                }
                Err(error) => tracing::error!(error = format!("{error:#}"), "could not reload; the settings stay as they were"),
            },
        }
    }
    // The ports stay open meanwhile, for cancel requests and health checks.
    tokio::select! {
        result = server_future => return result,
        () = drain_connections(&gateway) => {}
        () = tokio::time::sleep(Duration::from_secs(args.shutdown_timeout.into())) => {}
        () = shutdown_signals.recv() => {}
    }
    if !matches!(tokio::time::timeout(FINAL_FLUSH_TIMEOUT, gateway.database.query_log.flush()).await, Ok(Ok(_))) {
        tracing::warn!("could not write the last entries of the query log");
    }
    tracing::info!(
        sessions_cut = gateway.admission.session_count(),
        tasks_cut = task::count_running_tasks(),
        "stopped"
    );
    Ok(())
}

fn reload_settings(gateway: &Gateway) -> anyhow::Result<ServeArgs> {
    let command = config::parse_command_line()
        .map_err(|error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
    let Command::Serve(args) = command else { bail!("the command line has changed") };
    let (settings, channels) = (ConnectionSettings::new(args.connections.clone())?, AlertChannels::new(&args.alerts)?);
    gateway.admission.set_settings(settings);
    gateway.database.alerts.set_channels(channels);
    gateway.database.sampler.set_sample_rate(args.verify_sample);
    Ok(*args)
}

async fn drain_connections(gateway: &Gateway) {
    gateway.admission.shutdown.cancel();
    tracing::info!(sessions = gateway.admission.session_count(), "shutting down");
    while gateway.admission.session_count() > 0
        || !gateway.http_connections.is_empty()
        || gateway.database.alerts.is_sending()
    {
        tokio::time::sleep(DRAIN_POLL_INTERVAL).await;
    }
}
