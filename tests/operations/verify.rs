//! `VERIFY CUBE` and the sampling of results. Faults are injected by writes that leave no entry in the change log.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use super::create_fixture;
use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{Database, Fixture, wait_until};

/// Runs a write and removes its trace from the change log in one transaction, as a gateway that prunes it would.
fn format_untracked_write(write: &str) -> String {
    format!(
        r"{write}; SET LOCAL cubegate.is_service = on;
        DO $$ DECLARE log regclass; BEGIN
            FOR log IN SELECT oid FROM pg_class WHERE relname ~ '^cubegate_\w+_log$' LOOP
                EXECUTE format('DELETE FROM %s WHERE xid = pg_current_xact_id()', log);
            END LOOP;
        END $$"
    )
}

/// The check and the subject of each mismatch.
#[track_caller]
fn find_mismatches(sales: &mut SalesFixture) -> Vec<String> {
    let rows = sales.pair.gateway.run("VERIFY CUBE c").rows();
    rows.iter().filter(|row| row[2] != "ok").map(|row| format!("{}: {}", row[0], row[1])).collect()
}

#[test]
fn a_valid_cube_passes_every_check_even_while_it_is_stale() {
    let mut sales = create_fixture(&[], &format!("{} CUBOID (region) CUBOID (month)", sales::CUBE));
    let reply = sales.pair.gateway.run("verify cube C full;");
    let mut checks = reply.column("check");
    checks.dedup();
    assert_eq!(checks, ["metastore", "files", "totals", "segment", "cuboid"]);
    assert!(reply.column("result").iter().all(|result| result == "ok"), "{reply:?}");

    let _job_lock = sales.block_jobs();
    sales.run_direct(
        "UPDATE sales SET amount = 0 WHERE day = '2024-02-02'; INSERT INTO sales VALUES (0, '2025-01-01', 1, 1)",
    );
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
    assert_eq!(sales.pair.gateway.assert_fails("VERIFY CUBE absent").code(), "42704");
    let mut non_admin = sales.fixture.gateway.connect_as(&sales.fixture.db.create_role("stranger", ""));
    assert_eq!(non_admin.assert_fails("VERIFY CUBE c").code(), "42501");
}

#[test]
fn rounding_and_representation_are_no_mismatch() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE TABLE f AS SELECT n, round(n % 3, n % 4) AS d, (ARRAY['a', 'a ', NULL])[1 + n % 3]::bpchar AS c,
             (enum_range(NULL::mood))[1 + n % 2] AS m, (1 - n % 2 * 2) * 1e9::float8 + n / 7.0::float8 AS x,
             CASE n WHEN 5 THEN 'NaN' WHEN 900 THEN '-infinity' ELSE n / 3.0 END::float4 AS y,
             CASE n % 2 WHEN 0 THEN interval '1 day' ELSE '24 hours' END AS span
         FROM generate_series(1, 3000) n",
    ));
    sales.run_on_gateway(
        "CREATE CUBE c FROM f DIMENSIONS (d, c, m, span) PARTITION BY n CUBOID (d) CUBOID (m, c)
         MEASURES (sum(x), max(x), sum(y), min(y), sum(d), max(d), min(c), max(m), sum(span), min(span), count(DISTINCT d))",
    );
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
    sales.run_direct(&format_untracked_write("UPDATE f SET x = x + 1 WHERE n = 1500"));
    assert!(find_mismatches(&mut sales).iter().any(|found| found.starts_with("segment: ")));
}

#[test]
fn a_segment_that_differs_is_quarantined_at_once_and_across_a_restart_and_is_rebuilt() {
    let mut sales = SalesFixture::new();
    sales.run_direct("ALTER TABLE cubegate.job ADD CONSTRAINT no_new_jobs CHECK (state <> 'waiting') NOT VALID");
    sales.run_direct(&format_untracked_write("UPDATE sales SET amount = amount + 1 WHERE id = 100"));
    let found = find_mismatches(&mut sales);
    let segments = sales.pair.gateway.run("SHOW SEGMENTS");
    let states = segments.column("segment").into_iter().zip(segments.column("state"));
    let stale: Vec<String> = states.filter(|(_, state)| state == "stale").map(|(id, _)| id).collect();
    assert_eq!(found, ["totals", "segment"].map(|check| format!("{check}: segment {}", stale.concat())));
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    sales.fixture.gateway.wait_for_log("failed verification");

    sales.restart_gateway();
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    sales.run_direct("ALTER TABLE cubegate.job DROP CONSTRAINT no_new_jobs");
    sales.assert_recovers();
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
}

#[test]
fn differences_that_leave_the_totals_alone_are_found() {
    let mut sales = SalesFixture::new();
    for write in [
        "UPDATE stores SET region = 'new' WHERE id = 2",
        "UPDATE sales SET store = 3 WHERE id = 7",
        "UPDATE sales SET buyer = 'b0' WHERE id < 10",
    ] {
        sales.run_direct(&format_untracked_write(write));
        let found = find_mismatches(&mut sales);
        assert!(!found.is_empty() && found.iter().all(|found| found.starts_with("segment: ")), "{write}: {found:?}");
        sales.assert_recovers();
    }
}

#[test]
fn every_kind_of_measure_and_cuboid_is_verified() {
    let cube = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store WHERE amount > 2 DIMENSIONS (day, region, store)
        MEASURES (variance(amount), stddev(amount / 7::float8), top_n(sum(amount), buyer, 2), approx_count_distinct(buyer),
            approx_percentile(amount), intersect_count(buyer), sum_last(amount, day), count(DISTINCT (buyer, store)))
        PARTITION BY day SHARD BY store DETAIL INDEX (s.id, buyer) AGGREGATION GROUP (day, HIERARCHY (region, store))";
    let mut sales = create_fixture(&[], cube);
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
    sales.run_direct(&format_untracked_write("UPDATE sales SET amount = 1 WHERE id = 20"));
    assert_eq!(find_mismatches(&mut sales).len(), 2);
    sales.wait_for_state("ready");
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
}

#[test]
fn a_large_segment_is_compared_in_part() {
    let mut sales = SalesFixture::from_fixture(Fixture::new(
        "CREATE TABLE f AS SELECT 'k' || n % 10 AS k, n FROM generate_series(1, 500010) n",
    ));
    sales.run_on_gateway("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(n))");
    let details = sales.pair.gateway.run("VERIFY CUBE c").column("detail");
    assert!(details.contains(&"5 groups agree with the warehouse".to_owned()), "{details:?}");
}

#[test]
fn a_damaged_file_or_record_is_found_although_the_cache_hides_it() {
    let mut sales = SalesFixture::with_cube(
        Database::on_shared_server(),
        &sales::format_setup_sql(),
        &sales::CUBE.replace("PARTITION BY s.day", "CUBOID (month)"),
    );
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    let name = sales.pair.direct.value("SELECT name FROM cubegate.cuboid_file WHERE cuboid = 1");
    let path = sales.list_files().into_iter().find(|path| path.ends_with(&name)).unwrap();
    OpenOptions::new().write(true).open(path).unwrap().write_all_at(b"damage", 8).unwrap();
    assert_eq!(find_mismatches(&mut sales), [format!("files: {name}")]);
    sales.assert_recovers();

    sales.run_direct("UPDATE cubegate.segment SET fact_rows = fact_rows + 1");
    assert_eq!(find_mismatches(&mut sales), ["metastore: build"]);
    sales.assert_recovers();
    assert_eq!(find_mismatches(&mut sales), [""; 0]);
}

#[test]
fn a_stale_manual_cube_is_reported_and_not_rebuilt() {
    let mut sales = create_fixture(&[], &format!("{} WITH (freshness = 'manual')", sales::CUBE));
    sales.run_direct("DELETE FROM sales WHERE id = 1");
    assert_eq!(find_mismatches(&mut sales).len(), 2);
    sales.pair.disable_pushdown();
    assert_eq!(sales.pair.gateway.value("SELECT count(*) FROM sales"), "1201");
}

#[test]
fn a_sampled_result_that_differs_repairs_the_cube_and_one_that_agrees_does_not_change_it() {
    let mut sales = create_fixture(&["--verify-sample=1"], sales::CUBE);
    let query = "SELECT month, sum(amount) FROM sales s JOIN days d ON d.day = s.day JOIN stores t ON t.id = s.store
        WHERE s.day >= '2024-02-03' AND region IN ('region 1', 'it''s') AND region LIKE 'r%' GROUP BY 1 ORDER BY 1";
    wait_until("an answer has been checked", || {
        sales.pair.assert_cube_hit(query);
        sales.fixture.gateway.read_log().contains("agrees=true")
    });
    assert!(!sales.fixture.gateway.read_log().contains("agrees=false"));

    sales.run_direct(&format_untracked_write("UPDATE sales SET amount = 1000 WHERE id = 601"));
    let expected = sales.pair.direct.run(query).rows();
    wait_until("the answer is right again", || sales.pair.gateway.run(query).rows() == expected);
    sales.fixture.gateway.wait_for_log("a sampled answer differs");
    sales.assert_recovers();
}
