//! The gateway's overhead for queries that use no cube, compared with PgBouncer and a direct connection.

use std::time::Instant;

use cubegate::cli::temp_postgres::SUPERUSER;
use fastrand::Rng;

use crate::harness::{Batch, Endpoint, PgBouncer};
use crate::measure::{LoadResult, median, time_batch};
use crate::shapes::{QUERY_TEMPLATES, QueryTemplate};
use crate::ssb::SsbFixture;
use crate::targets::TargetTable;

/// How many times the three ways to the server take turns.
const ROUNDS: usize = 5;

const COPY_MB: usize = 1024;
const COPY_ROW_BYTES: usize = 256;

pub fn measure_forwarding(ssb: &SsbFixture, targets: &mut TargetTable) {
    let pooler = PgBouncer::start(&ssb.direct);
    let mut compare = |label: &str, unit: &str, rate: &dyn Fn(&Endpoint) -> f64| {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [&ssb.direct, &pooler.endpoint, &ssb.gateway].map(rate)).collect();
        let [direct, pooled, measured] =
            [0, 1, 2].map(|endpoint_index| median(rounds.iter().map(|rates| rates[endpoint_index])));
        targets.add_min_throughput(
            label,
            unit,
            measured,
            (&format!("direct: {direct:.0} {unit}; PgBouncer"), pooled),
            1.0,
        );
    };
    let point = |key| Batch::new().query(format!("SELECT c_city FROM customer WHERE c_custkey = {key}"));
    let points: Vec<_> = (1..=1000).map(point).collect();
    compare("Forwarded point queries, 8 clients", "a second", &|endpoint| {
        LoadResult::run(8, || endpoint.connect(), &points).queries_per_second
    });
    let (width, rows) = (COPY_ROW_BYTES - 1, (COPY_MB << 20) / COPY_ROW_BYTES);
    let copy = format!("COPY (SELECT repeat('x', {width}) FROM (SELECT generate_series(1, {rows})) AS rows) TO STDOUT");
    let copy = Batch::new().query(copy);
    compare("A 1 GB `COPY` out", "MB/s", &|endpoint| {
        COPY_MB as f64 * 1000.0 / time_batch(&mut endpoint.connect(), &copy)
    });
}

/// Superset opens a connection for each chart, and psycopg2 a transaction for each query.
pub fn measure_connections(ssb: &SsbFixture, targets: &mut TargetTable) {
    let cycle = |endpoint: &Endpoint, sql: &str| {
        let start = Instant::now();
        let mut client = endpoint.connect_as(SUPERUSER);
        ["BEGIN", sql, "ROLLBACK"].iter().for_each(|sql| _ = client.count_rows(&Batch::new().query(sql)));
        client.send(&Batch::new().message(b'X', &[]));
        let elapsed = start.elapsed().as_secs_f64() * 1000.0;
        client.read_to_end();
        elapsed
    };
    let mut rng = Rng::with_seed(1);
    let mut compare = |label: &str, direct_sql: fn(&QueryTemplate) -> String, sql: fn(&QueryTemplate) -> String| {
        let both = |template: &QueryTemplate| {
            let direct = cycle(&ssb.direct, &template.instantiate(&direct_sql(template), &mut rng.clone()));
            (direct, cycle(&ssb.gateway, &template.instantiate(&sql(template), &mut rng)))
        };
        let (direct, measured): (Vec<_>, Vec<_>) = QUERY_TEMPLATES.iter().cycle().take(ssb.run_count).map(both).unzip();
        let (direct, measured) = (median(direct), median(measured));
        targets.add_upper_limit(
            &format!("{label} ({measured:.2} ms), over direct ({direct:.2} ms)"),
            "ms",
            measured - direct,
            1.0,
        );
    };
    compare("Connect, a forwarded query, disconnect", QueryTemplate::summary_sql, QueryTemplate::summary_sql);
    let planned = |template: &QueryTemplate| format!("EXPLAIN {}", template.raw_sql());
    compare("Connect, a cube's answer, disconnect", planned, QueryTemplate::raw_sql);
}
