//! SQL's `PREPARE` and `EXECUTE`.

use super::create_fixture;

const PREPARE: &str = "PREPARE \"By Day\" (date, numeric) AS SELECT channel, sum(amount) FROM f
    WHERE day < $1 AND grade > $2 AND (flag = $3 OR channel = $4) GROUP BY 1";

#[test]
fn an_execute_hits_and_agrees() {
    let (_fixture, mut pair) = create_fixture();
    pair.assert_same_reply(PREPARE);
    assert_eq!(pair.assert_same_reply(PREPARE).error().unwrap().code(), "42P05");
    for transaction in ["SELECT", "BEGIN"] {
        pair.run_on_both(transaction);
        for arguments in ["'2024-03-01', 1.5, true, 'web'", "'2024-02-01', -1, 'f', NULL"] {
            let sql = format!("execute \"By Day\" ({arguments});");
            assert!(!pair.assert_same_reply(&sql).rows().is_empty());
            assert_eq!(pair.gateway.get_route(&sql), "cube");
        }
    }
    pair.run_on_both("COMMIT");
    for arguments in
        ["20240301, 1, true, ''", "'2024-03-01', 1, 1, ''", "'x', 1, true, ''", "current_date, 1, true, 007", "1"]
    {
        pair.assert_same_reply(&format!("EXECUTE \"By Day\" ({arguments})"));
    }
    assert_eq!(pair.gateway.run("SHOW CUBES").column("hits")[0], "4");
}

#[test]
fn an_execute_follows_what_its_name_means_now() {
    let (_fixture, mut pair) = create_fixture();
    pair.run_on_both("PREPARE q AS SELECT sum(qty) FROM f");
    assert_eq!(pair.gateway.get_route("EXECUTE q"), "cube");
    pair.run_on_both("DO $$ BEGIN EXECUTE 'DEALLOCATE q'; EXECUTE 'PREPARE q AS SELECT sum(qty) + 1 FROM f'; END $$");
    pair.assert_same_reply("EXECUTE q");
    pair.run_on_both("DEALLOCATE q");
    assert!(pair.assert_same_reply("EXECUTE q").error().is_some());

    pair.run_on_both("PREPARE dated AS SELECT count(*) FROM f WHERE day < '02/03/2024'");
    pair.run_on_both("SET DateStyle = 'ISO, DMY'");
    pair.assert_same_reply("EXECUTE dated");

    pair.run_on_both("PREPARE typed AS SELECT max(refund) FROM r");
    pair.direct.run("ALTER TABLE r ALTER refund TYPE float8");
    pair.wait_for_cube_hit("SELECT max(refund) FROM r");
    assert!(pair.assert_same_reply("EXECUTE typed").error().is_some());
}
