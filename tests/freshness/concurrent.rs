//! Rows move between days under readers, while the gateway is killed and restarted.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::harness::sales::SalesFixture;
use crate::harness::{Endpoint, wait_until};

pub const TOTALS: &str = "SELECT count(*), sum(amount), count(DISTINCT buyer) FROM sales";
const BY_DAY: &str = "SELECT day, sum(amount) FROM sales GROUP BY day";

/// Stops the threads however the test ends.
pub struct StopGuard<'a>(pub &'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Each writer has its own rows, and keeps every total as it is within each transaction.
pub fn run_writer(db: &Endpoint, seed: u64, is_stopped: &AtomicBool, commit_count: &AtomicUsize) {
    let (mut client, mut random) = (db.connect(), fastrand::Rng::with_seed(seed));
    while !is_stopped.load(Relaxed) {
        let [a, b] = [(); 2].map(|()| 2 * random.u64(..600) + seed);
        let day = format!("date '2024-01-01' + nullif({}, 0)", random.u32(..130));
        client.run("BEGIN");
        client.run(&match random.u32(..3) {
            0 => format!("UPDATE sales SET day = {day} WHERE id = {a}"),
            1 => format!("UPDATE sales SET amount = amount + 3 WHERE id = {a}; UPDATE sales SET amount = amount - 3 WHERE id = {b}"),
            _ => format!(
                "WITH gone AS (DELETE FROM sales WHERE id = {a} RETURNING *)
                 INSERT INTO sales SELECT id, {day}, store, amount, buyer FROM gone"
            ),
        });
        // Stay open across other commits and snapshots.
        client.run(&format!("SELECT pg_sleep({})", random.f32() / 50.0));
        client.run(if random.u32(..10) == 0 { "ROLLBACK" } else { "COMMIT" });
        commit_count.fetch_add(1, Relaxed);
    }
}

pub fn run_reader(gateway: &Endpoint, totals: &[String], is_stopped: &AtomicBool, result_count: &AtomicUsize) {
    while !is_stopped.load(Relaxed) {
        let Ok(Ok(mut client)) = gateway.log_in("postgres", "", &[]) else { continue };
        while let (false, Ok(totals_reply), Ok(by_day)) =
            (is_stopped.load(Relaxed), client.try_query(TOTALS), client.try_query(BY_DAY))
        {
            assert_eq!(totals_reply.rows(), [totals], "{totals_reply:?}");
            let sum: i64 = by_day.column("sum").iter().map(|sum| sum.parse::<i64>().unwrap()).sum();
            assert_eq!(sum.to_string(), totals[1]);
            result_count.fetch_add(1, Relaxed);
        }
    }
}

#[test]
fn the_total_never_changes() {
    let mut sales = SalesFixture::new();
    let totals = sales.pair.direct.run(TOTALS).rows().remove(0);
    let (db, gateway) = (Endpoint::clone(&sales.fixture.db), Endpoint::clone(&sales.fixture.gateway));
    let (is_stopped, commit_count, result_count) = (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        let _stop = StopGuard(&is_stopped);
        let (db, is_stopped, commit_count) = (&db, &is_stopped, &commit_count);
        let writers = [0, 1].map(|seed| scope.spawn(move || run_writer(db, seed, is_stopped, commit_count)));
        let readers = [(); 2].map(|()| scope.spawn(|| run_reader(&gateway, &totals, is_stopped, &result_count)));
        let has_failed = || writers.iter().chain(&readers).any(|thread| thread.is_finished());
        for round in 0..8 {
            let (commits_before, results_before) = (commit_count.load(Relaxed), result_count.load(Relaxed));
            wait_until("there are more commits and answers", || {
                has_failed()
                    || commit_count.load(Relaxed) > commits_before + 10
                        && result_count.load(Relaxed) > results_before + 10
            });
            wait_until("answers are merged", || {
                sales.pair.gateway.get_route(TOTALS) == "cube, merged with upstream ranges"
            });
            wait_until("a delta answers", || sales.pair.gateway.get_route(BY_DAY) == "cube");
            sales.run_on_gateway(if round % 4 == 3 { "REFRESH CUBE c NOWAIT" } else { "REFRESH CUBE c" });
            if round % 2 == 1 {
                sales.restart_gateway();
            }
        }
    });
    sales.assert_recovers();
    sales.pair.assert_cube_hit(BY_DAY);
}
