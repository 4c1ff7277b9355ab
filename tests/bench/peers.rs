//! The engines that the gateway is compared with: DuckDB and chdb on the raw tables.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use tempfile::TempDir;

use crate::harness::{Endpoint, install_dependency, resolve_repo_path, run_command};

const TABLES: [&str; 5] = ["dates", "customer", "supplier", "part", "lineorder"];

/// An analytical engine in a Python process, which times each statement itself.
pub struct PeerEngine {
    pub name: &'static str,
    process: Child,
    stdout_reader: BufReader<ChildStdout>,
}

impl PeerEngine {
    /// DuckDB and chdb, each with the Star Schema Benchmark's tables in memory.
    pub fn load_both(database: &Endpoint) -> [PeerEngine; 2] {
        install_dependency("peers");
        let (mut duckdb, mut chdb, temp_directory) =
            (PeerEngine::start("DuckDB"), PeerEngine::start("chdb"), TempDir::new().unwrap());
        chdb.run("SET schema_inference_make_columns_nullable = 0");
        for table in TABLES {
            let [csv, parquet] =
                ["csv", "parquet"].map(|format| temp_directory.path().join(table).with_extension(format));
            let copy = format!("COPY {table} TO STDOUT (FORMAT csv, HEADER)");
            run_command(
                database.create_command("psql").args(["--no-psqlrc", "-c", &copy]).stdout(File::create(&csv).unwrap()),
            );
            let (csv, parquet) = (csv.display(), parquet.display());
            let types = "auto_type_candidates = ['INTEGER', 'VARCHAR']";
            duckdb.run(&format!("CREATE TABLE {table} AS FROM read_csv('{csv}', {types})"));
            duckdb.run(&format!("COPY {table} TO '{parquet}'"));
            chdb.run(&format!("CREATE TABLE {table} ENGINE = Memory AS SELECT * FROM file('{parquet}')"));
        }
        [duckdb, chdb]
    }

    fn start(name: &'static str) -> PeerEngine {
        let mut python = Command::new(resolve_repo_path("target/python/peers/bin/python"));
        python.arg(resolve_repo_path("tests/bench/peers.py")).arg(name).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = python.spawn().unwrap();
        PeerEngine { name, stdout_reader: BufReader::new(process.stdout.take().unwrap()), process }
    }

    /// The statement's time and its number of rows.
    pub fn run(&mut self, sql: &str) -> (f64, usize) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", sql.replace('\n', " ")).unwrap();
        let mut line = String::new();
        self.stdout_reader.read_line(&mut line).unwrap();
        let (time, row_count) = line.trim().split_once(' ').unwrap_or_else(|| panic!("{} failed: {sql}", self.name));
        (time.parse().unwrap(), row_count.parse().unwrap())
    }
}

impl Drop for PeerEngine {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.process.wait().unwrap();
    }
}
