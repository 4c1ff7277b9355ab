//! Runs a plan with `spark-submit`, and ensures that neither the application nor its files outlive the build.
//!
//! The password is passed in the driver's environment. It appears in no argument and no file, and is redacted from any
//! Spark output that is included in an error.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Command;

use super::output::{ScaledColumn, SparkOutput};
use crate::config::args::SparkArgs;
use crate::error::{PgError, SqlState};
use crate::postgres::ServicePool;
use crate::util::watchdog::Watchdog;

const DRIVER_SCRIPT: &str = include_str!("driver.py");
/// How long Spark has to give its workers back before it is killed.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// So much of Spark's log explains a failure that the driver did not live to report.
const LOG_TAIL_LINES: usize = 12;

pub struct SparkCluster {
    flags: SparkArgs,
    master: String,
    work_dir: PathBuf,
    password: String,
}

pub struct SparkSubmission {
    pub cluster: SparkCluster,
    pub cube: String,
    pub plan: serde_json::Value,
    pub scaled_columns: Vec<ScaledColumn>,
}

/// A line that the driver prints.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum DriverReport {
    Done(f64),
    Rows(u64),
    Error(String),
}

/// A directory and a process group, which go when this is dropped or the gateway dies.
pub struct SparkApplication {
    directory: PathBuf,
    process_group: i32,
    watchdog: Option<Watchdog>,
}

impl SparkCluster {
    pub fn from_service_pool(service_pool: &ServicePool) -> Result<SparkCluster, PgError> {
        let flags = service_pool.spark.clone();
        let Some((master, work_dir)) = flags.spark_master.clone().zip(flags.spark_work_dir.clone()) else {
            return Err(PgError::new(SqlState::CONFIG_FILE_ERROR, "this gateway has no Spark cluster to build on")
                .hint("Start it with --spark-master and --spark-work-dir, or choose another engine."));
        };
        let password = String::from_utf8_lossy(service_pool.upstream.config.get_password().unwrap_or_default()).into();
        Ok(SparkCluster { flags, master, work_dir, password })
    }

    fn redact_password(&self, text: &str) -> String {
        if self.password.is_empty() { text.to_owned() } else { text.replace(&self.password, "********") }
    }
}

impl SparkSubmission {
    /// `progress` hears what share of the work is done.
    pub async fn run(&self, progress: impl Fn(f64)) -> Result<SparkOutput, PgError> {
        let SparkCluster { flags, work_dir, .. } = &self.cluster;
        progress(0.0);
        let application = self.prepare_application().await.map_err(|error| {
            PgError::new(SqlState::IO_ERROR, format!("could not write in {}: {error}", work_dir.display()))
                .hint("Check the space and permissions of --spark-work-dir.")
        })?;
        let cannot_run = |error: io::Error| {
            PgError::new(SqlState::SYSTEM_ERROR, format!("could not run {}: {error}", flags.spark_submit.display()))
                .hint("Set --spark-submit to the path of Spark's spark-submit.")
        };
        let mut child = self.build_command(&application).spawn().map_err(cannot_run)?;
        let (mut rows, mut cause, log) = (None, None, Mutex::new(VecDeque::new()));
        let append_log_line = |line: String| {
            let mut log = log.lock();
            // The frames of Java's stack traces would crowd out their causes.
            log.extend(Some(line).filter(|line| !line.starts_with('\t')));
            if log.len() > LOG_TAIL_LINES {
                log.pop_front();
            }
        };
        let reports = read_lines(child.stdout.take(), |line| match serde_json::from_str(&line) {
            Ok(DriverReport::Done(fraction)) => progress(fraction),
            Ok(DriverReport::Rows(count)) => rows = Some(count),
            Ok(DriverReport::Error(text)) => cause = Some(text),
            Err(_) => append_log_line(line),
        });
        let logging = read_lines(child.stderr.take(), append_log_line);
        let ((), (), status) = tokio::try_join!(reports, logging, child.wait()).map_err(cannot_run)?;
        if let Some(rows) = rows.filter(|_| status.success()) {
            return Ok(SparkOutput { application, row_count: rows, scaled_columns: self.scaled_columns.clone() });
        }
        let cause = cause
            .unwrap_or_else(|| format!("spark-submit ended with {status}\n{}", Vec::from(log.into_inner()).join("\n")));
        let message = format!("Spark failed: {}", self.cluster.redact_password(cause.trim()));
        Err(PgError::new(SqlState::EXTERNAL_ROUTINE_EXCEPTION, message)
            .hint("The cluster's own logs say more. The application has the cube's name."))
    }

    async fn prepare_application(&self) -> io::Result<SparkApplication> {
        let name = format!("cubegate-{:016x}", fastrand::u64(..));
        let application = SparkApplication::new(std::path::absolute(self.cluster.work_dir.join(name))?)?;
        tokio::fs::create_dir_all(&application.directory).await?;
        tokio::fs::write(application.directory.join("driver.py"), DRIVER_SCRIPT).await?;
        tokio::fs::write(application.directory.join("plan.json"), self.plan.to_string()).await?;
        Ok(application)
    }

    fn build_command(&self, application: &SparkApplication) -> Command {
        let SparkCluster { flags, master, password, .. } = &self.cluster;
        let mut command = Command::new(&flags.spark_submit);
        command.args(["--master", master, "--deploy-mode", "client", "--name", &format!("cubegate {}", self.cube)]);
        command.args(flags.spark_jdbc_jar.iter().flat_map(|jar| [OsStr::new("--jars"), jar.as_os_str()]));
        command
            .args(["driver.py", "plan.json"].map(|file| application.directory.join(file)))
            .arg(application.output_directory());
        // The gateway's own variables hold other secrets.
        let inherited = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"CUBEGATE_"));
        command.env_clear().envs(inherited).env("CUBEGATE_WAREHOUSE_PASSWORD", password);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(application.process_group);
        command
    }
}

async fn read_lines(pipe: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(String)) -> io::Result<()> {
    let mut lines = BufReader::new(pipe.expect("the command has both pipes")).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        take(String::from_utf8_lossy(&line).into());
    }
    Ok(())
}

impl SparkApplication {
    fn new(directory: PathBuf) -> io::Result<SparkApplication> {
        let script =
            format!(r#"kill -TERM 0; sleep {}; rm -rf -- "$1"; kill -KILL 0"#, SHUTDOWN_GRACE_PERIOD.as_secs());
        let watchdog = Watchdog::spawn(Watchdog::build_command(&script).arg(&directory))?;
        Ok(SparkApplication { directory, process_group: watchdog.process_group_id(), watchdog: Some(watchdog) })
    }

    pub fn output_directory(&self) -> PathBuf {
        self.directory.join("output")
    }
}

impl Drop for SparkApplication {
    fn drop(&mut self) {
        let watchdog = self.watchdog.take();
        std::thread::spawn(move || drop(watchdog));
    }
}
