//! The Star Schema Benchmark on a table that never stops changing. Its updates and deletes are not undone.

use std::thread;
use std::time::{Duration, Instant};

use cubegate::cli::temp_postgres::SUPERUSER;
use fastrand::Rng;

use crate::harness::{Batch, Client, rate_limit, run_with_background};
use crate::measure::{Protocol, geometric_mean, median, percentile, print_comparison, time_batch, time_each_query};
use crate::reads::{RAW_RUN_COUNT, assert_same_results};
use crate::shapes::{QUERY_TEMPLATES, QueryTemplate};
use crate::ssb::SsbFixture;
use crate::targets::TargetTable;
use crate::writes::{append_rows, delete_appended_rows};

const QUERY_PAUSE: Duration = Duration::from_millis(20);
/// A workload is a cycle of steps at this interval.
const WRITE_PERIOD: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Workload {
    Appends,
    ScatteredChanges,
    LookupChanges,
    IndexedLookupChanges,
}

/// Writes to `lineorder` and `customer`.
struct Writer {
    client: Client,
    random: Rng,
    block_count: u32,
    step: u64,
}

impl Writer {
    fn new(ssb: &SsbFixture) -> Writer {
        let mut client = ssb.direct.connect();
        let block_count = client.value("SELECT relpages FROM pg_class WHERE relname = 'lineorder'").parse().unwrap();
        Writer { client, random: Rng::new(), block_count, step: 0 }
    }

    fn run_step(&mut self, workload: Workload) {
        self.step += 1;
        let row = format!("ctid = '({},{})'", self.random.u32(..self.block_count), self.random.u32(1..100));
        match self.step % 5 {
            0 => append_rows(&mut self.client, 20),
            _ if workload == Workload::Appends => {}
            1 => drop(self.client.run(&format!("DELETE FROM lineorder WHERE {row}"))),
            _ => drop(self.client.run(&format!("UPDATE lineorder SET lo_revenue = lo_revenue + 1 WHERE {row}"))),
        }
        if workload >= Workload::LookupChanges && self.step.is_multiple_of(100) {
            self.client.run(&format!(
                "UPDATE customer SET c_city = left(c_city, 9) || (right(c_city, 1)::int + 1) % 10 WHERE c_custkey = {}",
                self.random.u32(1..1000)
            ));
        }
    }

    /// Updates 200 rows: 20 in each of 10 blocks.
    fn update_blocks(&mut self) {
        let blocks: Vec<_> = (0..10).map(|_| self.random.u32(..self.block_count)).collect();
        let first = self.random.u32(1..80);
        let rows: Vec<_> = blocks
            .iter()
            .flat_map(|block| (first..first + 20).map(move |offset| format!("\"({block},{offset})\"")))
            .collect();
        self.client.run(&format!(
            "UPDATE lineorder SET lo_revenue = lo_revenue + 1 WHERE ctid = ANY ('{{{}}}')",
            rows.join(",")
        ));
    }
}

fn compute_mean(times: &[f64]) -> f64 {
    times.iter().sum::<f64>() / times.len() as f64
}

/// The cube's hits, and the fact rows that have been read for it.
fn read_counters(client: &mut Client) -> [f64; 2] {
    let reply = client.run("SHOW CUBES");
    ["hits", "upstream_rows"].map(|column| reply.column(column)[0].parse().unwrap())
}

/// Runs `query_count` queries in turn for `duration`, and gives all the times of each.
fn time_round_robin(
    client: &mut Client,
    duration: Duration,
    query_count: usize,
    mut format_query: impl FnMut(usize) -> String,
) -> Vec<Vec<f64>> {
    client.run("SET cubegate.result_cache = off");
    let (mut times, start) = (vec![Vec::new(); query_count], Instant::now());
    while start.elapsed() < duration {
        for (index, times) in times.iter_mut().enumerate() {
            thread::sleep(QUERY_PAUSE);
            times.push(time_batch(client, &Batch::new().query(format_query(index))));
        }
    }
    times
}

fn time_ssb_queries(client: &mut Client, duration: Duration) -> Vec<Vec<f64>> {
    let mut random = Rng::with_seed(1);
    time_round_robin(client, duration, QUERY_TEMPLATES.len(), |index| {
        QUERY_TEMPLATES[index].instantiate(&QUERY_TEMPLATES[index].raw_sql(), &mut random)
    })
}

pub fn measure_workloads(ssb: &SsbFixture, duration: Duration, targets: &mut TargetTable) {
    let raw = time_each_query(&mut ssb.direct.connect(), QueryTemplate::raw_sql, Protocol::Simple, RAW_RUN_COUNT);
    let (mut client, mut writer) = (ssb.gateway.connect(), Writer::new(ssb));
    let fact_rows: f64 = client.run("SHOW CUBES").column("fact_rows")[0].parse().unwrap();
    let means: Vec<_> = time_ssb_queries(&mut client, duration / 6).iter().map(|times| compute_mean(times)).collect();
    print_comparison("Without writes, by the mean", ("raw", &raw), ("cubegate", &means));
    for (workload, label, factor) in [
        (Workload::Appends, "Ten appends of 20 rows a second", 100.0),
        (Workload::ScatteredChanges, "Those, with 30 updates and 10 deletes a second", 100.0),
        (Workload::LookupChanges, "Those, with a customer changing city every two seconds", 50.0),
        (Workload::IndexedLookupChanges, "Those, with an index on `lo_custkey`", 50.0),
    ] {
        if workload == Workload::IndexedLookupChanges {
            writer.client.run("CREATE INDEX by_customer ON lineorder (lo_custkey)");
        }
        let before = read_counters(&mut client);
        let times = run_with_background(rate_limit(WRITE_PERIOD, || writer.run_step(workload)), || {
            time_ssb_queries(&mut client, duration)
        });
        let (after, means) =
            (read_counters(&mut client), times.iter().map(|times| compute_mean(times)).collect::<Vec<_>>());
        print_comparison(&format!("{label}, by the mean"), ("raw", &raw), ("cubegate", &means));
        targets.add_min_speedup(label, geometric_mean(&means), ("raw at rest", geometric_mean(&raw)), factor);
        targets.add_upper_limit(
            "Its forwarded queries",
            "%",
            100.0 - 100.0 * (after[0] - before[0]) / times.concat().len() as f64,
            1.0,
        );
        targets.add_upper_limit(
            "Its reads of the fact table, a minute",
            "%",
            6000.0 * (after[1] - before[1]) / fact_rows / duration.as_secs_f64(),
            1.0,
        );
        assert_same_results(ssb, SUPERUSER);
    }
    writer.client.run("DROP INDEX by_customer");
    delete_appended_rows(ssb);
}

pub fn measure_write_stream(ssb: &SsbFixture, duration: Duration) {
    let (mut client, mut direct, mut writer) = (ssb.gateway.connect(), ssb.direct.connect(), Writer::new(ssb));
    let log_size_sql =
        r"SELECT sum(pg_total_relation_size(oid))::int8 >> 20 FROM pg_class WHERE relname ~ '^cubegate_\w+_log$'";
    println!("\n== While 10,000 rows a second are updated");
    run_with_background(rate_limit(WRITE_PERIOD, || writer.update_blocks()), || {
        for _ in 0..5 {
            let (before, times) = (read_counters(&mut client), time_ssb_queries(&mut client, duration).concat());
            let after = read_counters(&mut client);
            println!(
                "median {:.1} ms, mean {:.1} ms, p99 {:.0} ms, {} of {} hits, {} rows read upstream, {} delta rows, {} MB resident, {} MB of log",
                median(times.clone()),
                compute_mean(&times),
                percentile(times.clone(), 0.99),
                after[0] - before[0],
                times.len(),
                after[1] - before[1],
                client.run("SHOW CUBES").column("delta_rows")[0],
                ssb.gateway.read_resident_memory() >> 20,
                direct.value(log_size_sql)
            );
        }
    });
    client.run("REFRESH CUBE ssb");
    assert_same_results(ssb, SUPERUSER);
}

/// The measures from which a removed row cannot be subtracted.
pub fn measure_lossy_measures(ssb: &mut SsbFixture, duration: Duration) {
    let measures = ["min(lo_revenue)", "max(lo_revenue)", "count(DISTINCT lo_suppkey)"];
    let from = "FROM lineorder JOIN dates ON lo_orderdate = d_datekey";
    ssb.define_cube(&format!(
        "CREATE CUBE ssb {from} DIMENSIONS (d_year, lo_discount) MEASURES ({}) PARTITION BY lo_orderdate",
        measures.join(", ")
    ));
    let format_query = |index: usize| {
        format!("SELECT d_year, {} {from} WHERE lo_discount = {} GROUP BY 1", measures[index], fastrand::u32(..=10))
    };
    let (mut client, mut writer) = (ssb.gateway.connect(), Writer::new(ssb));
    for (workload, label) in
        [(Workload::Appends, "appends"), (Workload::ScatteredChanges, "appends, updates and deletes")]
    {
        let writing = rate_limit(WRITE_PERIOD, || writer.run_step(workload));
        let [times, raw] = run_with_background(writing, || {
            [(&mut client, duration), (&mut ssb.direct.connect(), duration / 3)]
                .map(|(client, duration)| time_round_robin(client, duration, measures.len(), format_query))
        });
        println!("\n== Under {label}, by the mean");
        for ((measure, raw), times) in measures.iter().zip(&raw).zip(&times) {
            println!("{measure}: {:.2} ms, against {:.0} ms directly", compute_mean(times), compute_mean(raw));
        }
    }
    delete_appended_rows(ssb);
}
