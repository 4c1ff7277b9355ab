//! What change tracking costs a writer, in CPU time of its backend.

use std::fs;

use crate::harness::{Batch, Client};
use crate::measure::median;
use crate::ssb::SsbFixture;
use crate::targets::TargetTable;
use crate::writes::LATEST_DATE;

const TABLES: [&str; 2] = ["untracked", "tracked"];
const RUN_COUNT: usize = 7;
const STATEMENTS_PER_RUN: u32 = 2000;

/// The milliseconds that the client's backend spends on `batches`.
fn measure_cpu_time(client: &mut Client, batches: &[Batch]) -> f64 {
    let path = format!("/proc/{}/schedstat", client.value("SELECT pg_backend_pid()"));
    let read_nanoseconds = || fs::read_to_string(&path).unwrap().split(' ').next().unwrap().parse::<f64>().unwrap();
    let start = read_nanoseconds();
    batches.iter().for_each(|batch| assert_eq!(client.exchange(batch).error(), None));
    (read_nanoseconds() - start) / 1e6
}

/// The gateway is stopped meanwhile, so that this times the triggers and not a refresh that shares the cores.
pub fn measure_tracking_overhead(ssb: &mut SsbFixture, targets: &mut TargetTable) {
    let mut direct = ssb.direct.connect();
    for table in TABLES {
        direct.run(&format!(
            "CREATE TABLE {table} (LIKE lineorder INCLUDING INDEXES); CREATE INDEX ON {table} (lo_orderkey)"
        ));
    }
    let rows = direct.run("COPY (SELECT * FROM lineorder LIMIT 500000) TO STDOUT");
    let rows: Vec<&[u8]> = rows.with_tag(b'd').map(|row| &row.body[..]).collect();
    let list_batches = |table: &str| {
        let repeat = |format: &dyn Fn(u32) -> String| {
            (0..STATEMENTS_PER_RUN).map(|key| Batch::new().query(format(key))).collect()
        };
        let copy = rows
            .chunks(1000)
            .fold(Batch::new().query(format!("COPY {table} FROM STDIN")), |batch, chunk| batch.message(b'd', chunk));
        [
            repeat(&|key| format!("INSERT INTO {table} VALUES ({key}, 1, 1, 1, 1, {LATEST_DATE}, 1, 1, 1, 1, 1)")),
            repeat(&|key| format!("UPDATE {table} SET lo_revenue = 2 WHERE lo_orderkey = {key}")),
            vec![copy.message(b'c', &[])],
        ]
    };
    let batches = TABLES.map(list_batches);
    for cubes in [0..1, 1..20] {
        for cube in cubes.clone() {
            ssb.gateway.connect().run(&format!(
                "CREATE CUBE writes{cube} FROM tracked DIMENSIONS (lo_discount, lo_quantity % {}) MEASURES (sum(lo_revenue)) PARTITION BY lo_orderdate",
                cube + 2
            ));
        }
        ssb.gateway.kill();
        let mut run_once = |_| {
            let times = batches
                .each_ref()
                .map(|batches| batches.each_ref().map(|batches| measure_cpu_time(&mut direct, batches)));
            direct.run("TRUNCATE untracked, tracked");
            times
        };
        let runs: Vec<_> = (0..RUN_COUNT).map(&mut run_once).collect();
        for (index, (name, factor)) in
            [("2,000 INSERTs", 2.0), ("2,000 UPDATEs", 2.0), ("COPY of 500,000 rows", 1.3)].into_iter().enumerate()
        {
            let [untracked, tracked] = [0, 1].map(|table| median(runs.iter().map(|times| times[table][index])));
            targets.add_max_slowdown(
                &format!("{name}, cubes: {}", cubes.end),
                tracked,
                ("untracked", untracked),
                factor,
            );
        }
        ssb.gateway.restart();
    }
    (0..20).for_each(|cube| drop(ssb.gateway.connect().run(&format!("DROP CUBE writes{cube}"))));
    direct.run("DROP TABLE tracked, untracked");
}
