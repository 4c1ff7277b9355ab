//! A standalone Spark master with two workers, all on loopback.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use cubegate::cli::temp_postgres::find_free_port;
use cubegate::util::watchdog::Watchdog;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::checks::BuildEngine;
use crate::harness::{resolve_repo_path, wait_until};

pub struct SparkCluster {
    master: String,
    status_port: u16,
    daemons: Vec<Child>,
    watchdog: Watchdog,
    temp_directory: TempDir,
}

fn resolve_program_path(name: &str) -> PathBuf {
    resolve_repo_path("target/python/spark/bin").join(name)
}

impl SparkCluster {
    pub fn start() -> SparkCluster {
        let (port, status_port, temp_directory) =
            (find_free_port().unwrap(), find_free_port().unwrap(), TempDir::new().unwrap());
        let watchdog =
            Watchdog::spawn(Watchdog::build_command(r#"rm -rf "$1"; kill -KILL 0"#).arg(temp_directory.path()))
                .unwrap();
        let master = format!("spark://127.0.0.1:{port}");
        let mut cluster =
            SparkCluster { master: master.clone(), status_port, daemons: Vec::new(), watchdog, temp_directory };
        cluster.spawn_daemon("master.Master", &["--port", &port.to_string(), "--webui-port", &status_port.to_string()]);
        for worker in ["first", "second"] {
            let directory = cluster.temp_directory.path().join(worker).display().to_string();
            let sizes = ["--cores", "1", "--memory", "1g", "--webui-port", "0"];
            cluster.spawn_daemon("worker.Worker", &[&sizes[..], &["--work-dir", &directory, &master]].concat());
        }
        wait_until("both workers have joined", || cluster.fetch_status()["aliveworkers"] == 2);
        cluster
    }

    fn spawn_daemon(&mut self, class: &str, arguments: &[&str]) {
        let log = File::options().create(true).append(true).open(self.temp_directory.path().join("log")).unwrap();
        let mut command = Command::new(resolve_program_path("spark-class"));
        command.arg(format!("org.apache.spark.deploy.{class}")).args(["--host", "127.0.0.1"]).args(arguments);
        self.daemons.push(command.stderr(log).process_group(self.watchdog.process_group_id()).spawn().unwrap());
    }

    /// What the master says of itself. Null until it listens.
    pub fn fetch_status(&self) -> Json {
        cubegate::protocol::tls::install_provider();
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let reply = client.get(format!("http://127.0.0.1:{}/json/", self.status_port)).send();
        reply.and_then(|reply| reply.json()).unwrap_or_default()
    }

    pub fn work_dir(&self) -> PathBuf {
        self.temp_directory.path().join("shared work")
    }

    pub fn create_engine(&self) -> BuildEngine {
        let flags = vec![
            format!("--spark-master={}", self.master),
            format!("--spark-submit={}", resolve_program_path("spark-submit").display()),
            format!("--spark-work-dir={}", self.work_dir().display()),
            "--spark-jdbc-jar=/usr/share/java/postgresql.jar".to_owned(),
            "--spark-slices=3".to_owned(),
        ];
        BuildEngine { name: "spark", stage: "aggregating on Spark", flags }
    }

    #[track_caller]
    pub fn wait_for_cleanup(&self) {
        wait_until("no application runs", || self.fetch_status()["activeapps"].as_array().is_some_and(Vec::is_empty));
        wait_until("the work directory is empty", || fs::read_dir(self.work_dir()).unwrap().next().is_none());
    }
}
