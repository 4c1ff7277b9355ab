//! The Star Schema Benchmark on the tuned cube, while its tables are not written.

use std::time::Duration;

use cubegate::cli::temp_postgres::SUPERUSER;
use fastrand::Rng;

use crate::harness::{Batch, Client, RowOrder, SessionPair, rate_limit, run_with_background};
use crate::measure::{
    LoadResult, Protocol, geometric_mean, median, percentile, print_comparison, time_batch, time_each_query,
};
use crate::shapes::{QUERY_TEMPLATES, QueryTemplate};
use crate::ssb::SsbFixture;
use crate::targets::TargetTable;

/// How many times a query on the raw tables is timed.
pub const RAW_RUN_COUNT: usize = 5;

const SUMMARIES_LABEL: &str = "summary tables";

pub fn measure_queries(ssb: &SsbFixture, targets: &mut TargetTable) {
    for protocol in [Protocol::Simple, Protocol::Unnamed, Protocol::Prepared] {
        let label = format!("SSB at scale {}, {}", ssb.scale, format!("{protocol:?} statements").to_lowercase());
        let (summaries, cube) = compare_with_summaries(ssb, &label, protocol);
        targets.add_min_speedup(&label, geometric_mean(&cube), (SUMMARIES_LABEL, geometric_mean(&summaries)), 4.0);
        if matches!(protocol, Protocol::Simple) {
            let slower = cube.iter().zip(&summaries).filter(|(cube, summary)| cube > summary).count();
            targets.add_upper_limit("Those slower than on their summary table", "of 13", slower as f64, 0.0);
        }
    }
}

fn compare_with_summaries(ssb: &SsbFixture, title: &str, protocol: Protocol) -> (Vec<f64>, Vec<f64>) {
    let summaries = time_each_query(&mut ssb.direct.connect(), QueryTemplate::summary_sql, protocol, ssb.run_count);
    let cube = time_cube_queries(ssb, SUPERUSER, protocol);
    print_comparison(title, (SUMMARIES_LABEL, &summaries), ("cubegate", &cube));
    (summaries, cube)
}

pub fn measure_concurrent_clients(ssb: &SsbFixture, targets: &mut TargetTable) {
    let batches = |format_sql: fn(&QueryTemplate) -> String| {
        let (mut rng, shapes) =
            (Rng::with_seed(1), QUERY_TEMPLATES.iter().cycle().take(QUERY_TEMPLATES.len() * ssb.run_count));
        shapes
            .map(|template| Batch::new().query(template.instantiate(&format_sql(template), &mut rng)))
            .collect::<Vec<_>>()
    };
    let summaries = LoadResult::run(16, || ssb.direct.connect(), &batches(QueryTemplate::summary_sql));
    let cube = LoadResult::run(16, || ssb.connect_cube_only(SUPERUSER), &batches(QueryTemplate::raw_sql));
    targets.add_min_throughput(
        "SSB, 16 clients",
        "a second",
        cube.queries_per_second,
        (SUMMARIES_LABEL, summaries.queries_per_second),
        4.0,
    );
    targets.add_max_slowdown(
        "Their 99th percentile",
        percentile(cube.latencies_ms.clone(), 0.99),
        ("median", median(cube.latencies_ms)),
        5.0,
    );
}

pub fn measure_during_commits(ssb: &SsbFixture, targets: &mut TargetTable) {
    let (mut writer, label) = (ssb.direct.connect(), "SSB while another table takes 500 commits a second");
    writer.run("CREATE TABLE elsewhere (n int)");
    let commit = rate_limit(Duration::from_millis(2), || drop(writer.run("INSERT INTO elsewhere VALUES (1)")));
    let (summaries, cube) = run_with_background(commit, || compare_with_summaries(ssb, label, Protocol::Simple));
    targets.add_min_speedup(label, geometric_mean(&cube), (SUMMARIES_LABEL, geometric_mean(&summaries)), 2.0);
    writer.run("DROP TABLE elsewhere");
}

/// Another name for the result's column makes a new shape. Binding a statement makes PostgreSQL plan it.
pub fn measure_new_shapes(ssb: &SsbFixture, targets: &mut TargetTable) {
    let measure = |client: &mut Client, build_batch: fn(&str) -> Batch| {
        let mut rng = Rng::with_seed(1);
        QUERY_TEMPLATES.map(|template| {
            median((0..ssb.run_count).map(|run| {
                let sql = template.raw_sql().replace("amount", &format!("amount_{run}"));
                time_batch(client, &build_batch(&template.instantiate(&sql, &mut rng)))
            }))
        })
    };
    let planned =
        measure(&mut ssb.direct.connect(), |sql| Batch::new().parse("", sql, &[]).bind("", "", &[], &[]).sync());
    let cube = measure(&mut ssb.connect_cube_only(SUPERUSER), |sql| Batch::new().query(sql));
    let label = "A query shape seen for the first time";
    print_comparison(label, ("cubegate", &cube), ("planning alone", &planned));
    targets.add_max_slowdown(label, geometric_mean(&cube), ("PostgreSQL planning it", geometric_mean(&planned)), 1.5);
}

pub fn time_cube_queries(ssb: &SsbFixture, role: &str, protocol: Protocol) -> Vec<f64> {
    time_each_query(&mut ssb.connect_cube_only(role), QueryTemplate::raw_sql, protocol, ssb.run_count)
}

pub fn measure_raw_tables(ssb: &SsbFixture) {
    assert_same_results(ssb, SUPERUSER);
    let raw = time_each_query(&mut ssb.direct.connect(), QueryTemplate::raw_sql, Protocol::Simple, RAW_RUN_COUNT);
    let cube = time_cube_queries(ssb, SUPERUSER, Protocol::Simple);
    print_comparison("PostgreSQL on the raw tables", ("raw", &raw), ("cubegate", &cube));
}

pub fn assert_same_results(ssb: &SsbFixture, role: &str) {
    let mut pair = SessionPair { direct: ssb.direct.connect_as(role), gateway: ssb.connect_cube_only(role) };
    let mut rng = Rng::with_seed(2);
    for template in QUERY_TEMPLATES {
        let sql = template.instantiate(&template.raw_sql(), &mut rng);
        pair.assert_same_batch_reply(&sql, &Batch::new().query(&sql), RowOrder::Any);
    }
}

pub fn measure_row_policy(ssb: &SsbFixture) {
    let mut admin = ssb.direct.connect();
    admin.run(
        "CREATE ROLE analyst LOGIN;
         CREATE TABLE entitlements AS SELECT 'analyst'::name AS who, generate_series(1992, 1997) AS year;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO analyst;
         ALTER TABLE dates ENABLE ROW LEVEL SECURITY;
         CREATE POLICY entitled ON dates USING (d_year IN (SELECT year FROM entitlements WHERE who = current_user))",
    );
    assert_same_results(ssb, "analyst");
    // For a second after access changes, the gateway checks it on every query.
    std::thread::sleep(Duration::from_millis(1100));
    let [restricted, unrestricted] = ["analyst", SUPERUSER].map(|role| time_cube_queries(ssb, role, Protocol::Simple));
    let title = "A role that sees the years in an entitlement table";
    print_comparison(title, ("restricted", &restricted), ("unrestricted", &unrestricted));
    admin.run(
        "DROP POLICY entitled ON dates; ALTER TABLE dates DISABLE ROW LEVEL SECURITY;
         DROP TABLE entitlements; DROP OWNED BY analyst; DROP ROLE analyst",
    );
}

pub fn measure_result_cache(ssb: &SsbFixture) {
    let repeat = |client: &mut Client, sql: &str| {
        time_batch(client, &Batch::new().close_statement("timed").parse("timed", sql, &[]).sync());
        let again = Batch::new().bind("", "timed", &[], &[]).execute("", 0).sync();
        median((0..10 * ssb.run_count).map(|_| time_batch(client, &again)))
    };
    let (mut direct, mut proxied, mut rng) = (ssb.direct.connect(), ssb.gateway.connect(), Rng::with_seed(1));
    proxied.run("SET cubegate.pushdown = off");
    let hits =
        QUERY_TEMPLATES.map(|template| repeat(&mut proxied, &template.instantiate(&template.raw_sql(), &mut rng)));
    let trivial = QUERY_TEMPLATES.map(|_| repeat(&mut direct, "SELECT 1"));
    print_comparison("The result cache, with prepared statements", ("cache hit", &hits), ("direct SELECT 1", &trivial));
    let relayed = repeat(&mut proxied, "SELECT 1");
    println!("SELECT 1 through the gateway: {relayed:.3} ms, {:.2}x", relayed / geometric_mean(&trivial));
}
