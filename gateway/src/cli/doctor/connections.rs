//! Checks TLS on client and upstream connections, and that each upstream connection has a dedicated backend.

use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_postgres::Client;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::DoctorReport;
use crate::config::args::ServeArgs;
use crate::error::{PgError, SqlState};
use crate::postgres::{to_text_row, upstream_timeout_error};
use crate::protocol::tls::SslMode;
use crate::proxy::upstream::Upstream;
use crate::session::admission::ConnectionSettings;
use crate::util::task;

const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const SECONDS_PER_DAY: u64 = 86_400;
/// A certificate that has fewer days left should be renewed.
const RENEWAL_DAYS: u64 = 30;

/// A connection of the service account with none of its settings.
pub async fn connect(Upstream { config, tls, .. }: &Upstream) -> Result<Client, PgError> {
    let (client, connection) = timeout(CHECK_TIMEOUT, config.connect(tls.service_connector()))
        .await
        .map_err(|_| upstream_timeout_error())??;
    task::spawn(connection);
    Ok(client)
}

pub async fn check_tls(report: &mut DoctorReport, upstream: &Upstream, args: &ServeArgs) -> Result<(), PgError> {
    let gateway_certificate = check_client_tls(report, args).await;
    let connected =
        timeout(CHECK_TIMEOUT, upstream.connect()).await.map_err(|_| upstream_timeout_error())?.map_err(|error| {
            PgError::new(SqlState::CONNECTION_FAILURE, format!("could not connect: {error}"))
                .hint("Check the host, port, sslmode and sslrootcert of --upstream, and that the server is running.")
        })?;
    let (subject, verify) = ("TLS to the warehouse", "Add ?sslmode=verify-full&sslrootcert=FILE to --upstream.");
    match &connected.certificate {
        Some(_) if upstream.tls.mode == SslMode::VerifyFull => report.ok(subject, "on, and the server is verified"),
        _ if is_loopback((upstream.host(), upstream.port())).await => report.ok(subject, "not needed on loopback"),
        Some(_) => report.warn(subject, "on, but the server's name is not verified", verify),
        None => report.warn(subject, "off", format!("Set ssl = on in the warehouse. {verify}")),
    }
    if gateway_certificate
        .zip(connected.certificate)
        .is_some_and(|(gateway_certificate, upstream_certificate)| gateway_certificate != upstream_certificate)
        && !args.connections.take_passwords
    {
        report.warn(
            "channel binding",
            "the two legs have different certificates, so libpq's default SCRAM login fails",
            "Use the warehouse's certificate, or --take-passwords, or channel_binding=disable in clients.",
        );
    }
    Ok(())
}

/// Returns the gateway's certificate.
async fn check_client_tls(report: &mut DoctorReport, args: &ServeArgs) -> Option<CertificateDer<'static>> {
    let (subject, renew) = ("TLS from clients", "Renew it, and send the gateway SIGHUP.");
    let identity = ConnectionSettings::new(args.connections.clone())
        .inspect_err(|error| report.fail(subject, format!("{error:#}"), "Correct --tls-cert and --tls-key."))
        .ok()?
        .identity;
    let Some(certificate) = identity.map(|identity| identity.certificate) else {
        match is_loopback(&args.listen).await && is_loopback(&args.http).await {
            true => report.ok(subject, "not needed on loopback"),
            false => report.warn(
                subject,
                "off, on a port that other hosts reach",
                "Add --tls-cert, --tls-key and --require-tls.",
            ),
        }
        return None;
    };
    match days_until_expiry(&certificate) {
        None => report.fail(subject, "the certificate has expired", renew),
        Some(days) if days < RENEWAL_DAYS => {
            report.warn(subject, format!("the certificate expires within {} days", days + 1), renew)
        }
        Some(days) => report.ok(subject, format!("the certificate is good for {days} days")),
    }
    Some(certificate)
}

fn days_until_expiry(certificate: &CertificateDer) -> Option<u64> {
    let end = Certificate::from_der(certificate).ok()?.tbs_certificate().validity().not_after.to_system_time();
    Some(end.duration_since(SystemTime::now()).ok()?.as_secs() / SECONDS_PER_DAY)
}

async fn is_loopback(address: impl tokio::net::ToSocketAddrs) -> bool {
    lookup_host(address).await.is_ok_and(|mut all| all.all(|address| address.ip().is_loopback()))
}

/// Returns whether sessions keep their backends. Access is checked on a client's backend, which must then run its query.
pub async fn check_pooling(report: &mut DoctorReport, upstream: &Upstream) -> Result<bool, PgError> {
    let (first, second) = (connect(upstream).await?, connect(upstream).await?);
    let before = read_backend_pid(&first, "").await?;
    // A pooler takes its idle backends in turn, or gives the transaction the one that was last used. One that pools
    // statements refuses the transaction.
    let probing = async {
        let (again, other) = (read_backend_pid(&first, "").await?, read_backend_pid(&second, "BEGIN;").await?);
        Ok::<_, PgError>(again == before && other != before && read_backend_pid(&first, "").await? == before)
    };
    let has_dedicated_backend = matches!(timeout(CHECK_TIMEOUT, probing).await, Ok(Ok(true)));
    match has_dedicated_backend {
        true => report.ok("pooling", "each connection keeps its backend"),
        false => report.fail(
            "pooling",
            "connections share backends, as behind a pooler in transaction mode",
            "Point --upstream at PostgreSQL itself, or set pool_mode = session. A pooler may sit in front of the gateway.",
        ),
    }
    Ok(has_dedicated_backend)
}

async fn read_backend_pid(client: &Client, prefix_sql: &str) -> Result<Option<Vec<Option<String>>>, PgError> {
    Ok(client
        .simple_query(&format!("{prefix_sql} SELECT pg_catalog.pg_backend_pid()"))
        .await?
        .iter()
        .find_map(to_text_row))
}
