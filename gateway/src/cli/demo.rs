//! `cubegate demo`: starts a temporary PostgreSQL server, loads the Star Schema Benchmark, builds a cube and runs the
//! gateway.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_postgres::{Client, NoTls};

use super::temp_postgres::{self, SUPERUSER, TempPostgres};
use crate::config::args::{DemoArgs, ServeArgs};
use crate::server::Server;
use crate::util::task;
use crate::util::watchdog::Watchdog;

// `ssb` is a link to the repository's workload, so that a package gets a copy.
const LOAD_SQL: &str = include_str!("../../ssb/load.sql");
const CUBE_SQL: &str = include_str!("../../ssb/cube-tuned.sql");
const QUERIES_SQL: &str = include_str!("../../ssb/queries.sql");

/// One query from each of the benchmark's four groups.
const DEMO_QUERY_NAMES: [&str; 4] = ["q1_1", "q2_1", "q3_1", "q4_1"];
const DATABASE: &str = "postgres";

/// Serves until the process is stopped. The watchdogs then remove everything.
pub async fn run(args: DemoArgs) -> anyhow::Result<()> {
    ensure!((0.001..=100.0).contains(&args.scale), "--scale must be between 0.001 and 100");
    println!("Starting a scratch PostgreSQL.");
    let postgres = TempPostgres::start(&["fsync = off", "shared_buffers = 512MB", "work_mem = 64MB"])?;
    let data_dir = tempfile::Builder::new().prefix("cubegate-").tempdir()?;
    let _watchdog = Watchdog::spawn(Watchdog::build_command(r#"rm -rf "$1""#).arg(data_dir.path()))?;

    let upstream = postgres.url(DATABASE);
    let flags = ["serve", "--upstream", &upstream, "--listen", &args.listen, "--http=127.0.0.1:0"];
    let mut serve = ServeArgs { data_dir: data_dir.path().into(), ..ServeArgs::try_parse_from(flags)? };
    serve.database.metastore = None;
    let server = Server::bind(serve).await?;
    let gateway = format!("postgres://{SUPERUSER}:{}@{}/{DATABASE}", postgres.password(), server.address());
    let console = format!("http://{}", server.http_address());
    let server_task = task::spawn(server.run());

    println!("Loading the Star Schema Benchmark, with {:.0} fact rows.", 6e6 * args.scale);
    run_psql(&upstream, &format!("\\set scale {}\n{LOAD_SQL}", args.scale)).await?;
    println!("Building the cube:\n\n{CUBE_SQL}");
    run_psql(&gateway, CUBE_SQL).await?;
    compare_latencies(&connect(&upstream).await?, &connect(&gateway).await?).await?;

    println!("\nThe gateway is serving. Ctrl-C stops it and removes everything. Connect with:\n\n  psql {gateway}\n");
    println!("and try:\n\n  \\timing on\n  SHOW CUBES;");
    let query = "SELECT d_year, sum(lo_revenue) FROM lineorder JOIN dates ON lo_orderdate = d_datekey GROUP BY 1;";
    println!("  {query}\n  EXPLAIN CUBE {query}");
    println!("\nOr open the console at {console} as {SUPERUSER}, with the password {}", postgres.password());
    server_task.await?
}

async fn run_psql(url: &str, script: &str) -> anyhow::Result<()> {
    let mut psql = Command::new(temp_postgres::find_program("psql")?);
    psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]).stdin(Stdio::piped());
    let mut child = psql.spawn().context("could not run psql")?;
    child.stdin.take().context("psql has no input")?.write_all(script.as_bytes()).await?;
    ensure!(child.wait().await?.success(), "psql failed");
    Ok(())
}

async fn connect(url: &str) -> anyhow::Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    task::spawn(connection);
    Ok(client)
}

async fn compare_latencies(direct: &Client, gateway: &Client) -> anyhow::Result<()> {
    gateway.batch_execute("SET cubegate.pushdown = off; SET cubegate.result_cache = off").await?;
    println!("\nThe best of a few runs, with the result cache off:\n");
    println!("  query   rows   PostgreSQL      cubegate");
    let queries = QUERIES_SQL.split("-- name: ").filter_map(|block| block.split_once('\n'));
    for (name, sql) in queries.filter(|(name, _)| DEMO_QUERY_NAMES.contains(name)) {
        let (direct_latency, expected) = measure_min_latency(3, direct, sql).await?;
        let (gateway_latency, rows) = measure_min_latency(20, gateway, sql).await?;
        ensure!(rows == expected, "the gateway's answer to {name} is not PostgreSQL's");
        let [direct_latency, gateway_latency] =
            [direct_latency, gateway_latency].map(|time| time.as_secs_f64() * 1000.0);
        println!(
            "  {name:<5} {:>6} {direct_latency:>9.2} ms {gateway_latency:>10.2} ms   {:.0}x",
            rows.len(),
            direct_latency / gateway_latency
        );
    }
    Ok(())
}

async fn measure_min_latency(
    run_count: usize,
    client: &Client,
    sql: &str,
) -> anyhow::Result<(Duration, Vec<Vec<Option<String>>>)> {
    let (mut min_latency, mut messages) = (Duration::MAX, Vec::new());
    for _ in 0..run_count {
        let start = Instant::now();
        messages = client.simple_query(sql).await?;
        min_latency = min_latency.min(start.elapsed());
    }
    Ok((min_latency, messages.iter().filter_map(crate::postgres::to_text_row).collect()))
}
