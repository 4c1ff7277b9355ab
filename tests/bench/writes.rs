//! The Star Schema Benchmark under writes. Each benchmark restores the data when it finishes.

use std::thread;
use std::time::Duration;

use cubegate::cli::temp_postgres::SUPERUSER;

use crate::harness::{Batch, Client};
use crate::measure::{Protocol, median, print_comparison, time_batch};
use crate::reads::time_cube_queries;
use crate::ssb::SsbFixture;

pub const LATEST_DATE: u32 = 19980802;

/// Appends rows at the latest date. Their order key is 0, which no loaded row has.
pub fn append_rows(client: &mut Client, rows: usize) {
    client.run(&format!(
        "INSERT INTO lineorder
         SELECT 0, lo_linenumber, lo_custkey, lo_partkey, lo_suppkey, {LATEST_DATE}, lo_quantity, lo_extendedprice,
                lo_discount, lo_revenue, lo_supplycost
         FROM lineorder WHERE lo_orderdate >= {} ORDER BY lo_orderdate LIMIT {rows}",
        fastrand::u32(1992..1998) * 10_000 + fastrand::u32(1..=12) * 100 + fastrand::u32(1..=28)
    ));
}

pub fn delete_appended_rows(ssb: &SsbFixture) {
    ssb.direct.connect().run(&format!("DELETE FROM lineorder WHERE lo_orderdate = {LATEST_DATE} AND lo_orderkey = 0"));
    ssb.direct.connect().run("VACUUM lineorder");
    wait_for_refresh(ssb);
}

/// Waits until the segments alone answer for every row.
fn wait_for_refresh(ssb: &SsbFixture) {
    ssb.gateway.connect().run("REFRESH CUBE ssb");
}

pub fn measure_refresh(ssb: &SsbFixture) {
    let (mut direct, mut proxied) = (ssb.direct.connect(), ssb.gateway.connect());
    let times = [1, -1, 1, -1].map(|change| {
        direct.run(&format!("UPDATE lineorder SET lo_revenue = lo_revenue + {change} WHERE lo_orderdate = 19950615"));
        time_batch(&mut proxied, &Batch::new().query("REFRESH CUBE ssb FROM 19950615 TO 19950616")) / 1000.0
    });
    let build_fraction = |seconds: f64| seconds * 1000.0 / ssb.build_time_ms;
    println!("\n== Refreshing one changed day");
    println!("the first time: {:.3} s, {:.3} of a full build", times[0], build_fraction(times[0]));
    println!("the median of four: {:.3} s, {:.3} of a full build", median(times), build_fraction(median(times)));
}

pub fn measure_after_inserts(ssb: &SsbFixture) {
    let (mut writer, mut reader) = (ssb.direct.connect(), ssb.gateway.connect());
    let [few, many] = [10, 990].map(|count| {
        for _ in 0..count {
            append_rows(&mut writer, 100);
            reader.run("SELECT count(*) FROM lineorder");
            thread::sleep(Duration::from_millis(20));
        }
        wait_for_refresh(ssb);
        time_cube_queries(ssb, SUPERUSER, Protocol::Simple)
    });
    print_comparison("After inserts of 100 rows, each followed by a query", ("after 1,000", &many), ("after 10", &few));
    delete_appended_rows(ssb);
}
