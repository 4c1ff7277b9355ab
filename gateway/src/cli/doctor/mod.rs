//! `cubegate doctor`: checks the environment that `serve` would use with the same flags, and prints a fix for each
//! problem.
//!
//! It installs nothing. A *failure* is a problem that prevents the gateway or a cube from working, or makes it
//! insecure.

mod connections;
mod privileges;
mod storage;

use std::fmt::Display;
use std::path::Path;

use anyhow::ensure;
use tokio_postgres::Client;

use super::Databases;
use crate::alerts::AlertChannels;
use crate::config::args::ServeArgs;
use crate::error::PgError;
use crate::proxy::upstream::Upstream;

/// The major versions of PostgreSQL that are supported.
const SUPPORTED_VERSIONS: std::ops::RangeInclusive<i32> = 15..=18;

/// Prints each finding as it is made.
#[derive(Default)]
struct DoctorReport {
    failure_count: usize,
}

impl DoctorReport {
    fn ok(&mut self, subject: &str, message: impl Display) {
        println!("ok    {subject}: {message}");
    }

    fn warn(&mut self, subject: &str, message: impl Display, fix: impl Display) {
        println!("warn  {subject}: {message}\n      fix: {fix}");
    }

    fn fail(&mut self, subject: &str, message: impl Display, fix: impl Display) {
        self.failure_count += 1;
        println!("FAIL  {subject}: {message}\n      fix: {fix}");
    }

    /// A check that could not be made has failed.
    fn record_result(&mut self, subject: &str, result: Result<(), PgError>) {
        if let Err(error) = result {
            self.fail(
                subject,
                &error,
                error.hint.as_deref().unwrap_or("Check the login, its password and pg_hba.conf."),
            );
        }
    }
}

pub async fn run(args: &ServeArgs) -> anyhow::Result<()> {
    let (databases, upstream, mut report) =
        (Databases::new(&args.database)?, Upstream::new(&args.database.upstream)?, DoctorReport::default());
    check_data_dir(&mut report, &args.data_dir);
    storage::check_object_store(&mut report, &args.object_storage);
    if let Err(error) = AlertChannels::new(&args.alerts) {
        report.fail("notices", format!("{error:#}"), "Correct the flag.");
    }
    let result = check_warehouse(&mut report, &databases, &upstream, args).await;
    report.record_result("warehouse", result);
    ensure!(report.failure_count == 0, "checks that failed: {}", report.failure_count);
    Ok(())
}

async fn check_warehouse(
    report: &mut DoctorReport,
    databases: &Databases,
    upstream: &Upstream,
    args: &ServeArgs,
) -> Result<(), PgError> {
    connections::check_tls(report, upstream, args).await?;
    // The service account's settings would leak into a pooler's other sessions.
    if !connections::check_pooling(report, upstream).await? {
        return Ok(());
    }
    if check_version(report, &connections::connect(upstream).await?).await? {
        let client = databases.pool.acquire_client().await?;
        privileges::check_account(report, &client).await?;
        let result = privileges::check_metastore(report, databases, &client).await;
        report.record_result("metastore", result);
    }
    Ok(())
}

/// Returns whether the other checks can be made.
async fn check_version(report: &mut DoctorReport, client: &Client) -> Result<bool, PgError> {
    let sql = "SELECT pg_catalog.current_setting('server_version_num')::pg_catalog.int4, pg_catalog.current_setting('server_version')";
    let row = client.query_one(sql, &[]).await?;
    let (major, name) = (row.get::<_, i32>(0) / 10_000, format!("PostgreSQL {}", row.get::<_, &str>(1)));
    let (oldest, newest) = SUPPORTED_VERSIONS.into_inner();
    match major {
        _ if major < oldest => {
            report.fail("version", format!("{name} is too old"), format!("Upgrade to {oldest} or later."))
        }
        _ if major > newest => report.warn("version", format!("{name} is newer than {newest}"), "Upgrade cubegate."),
        _ => report.ok("version", name),
    }
    Ok(major >= oldest)
}

fn check_data_dir(report: &mut DoctorReport, data_dir: &Path) {
    let existing = data_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    match tempfile::tempfile_in(existing) {
        Ok(_) => report.ok("data directory", format!("{} can be written to", data_dir.display())),
        Err(error) => report.fail(
            "data directory",
            format!("{} cannot be written to: {error}", data_dir.display()),
            "Give it to the gateway's user, or choose another --data-dir.",
        ),
    }
}
