//! `--memory-limit`, and heavy work beside other clients.

use crate::harness::{Batch, Client, Database, Fixture, Gateway, wait_until};

const TABLE: &str = "CREATE TABLE f AS SELECT i AS id, i % 50 AS k, repeat('x', 800) || i % 3 AS label, i % 7 AS n
                     FROM generate_series(1, 45000) AS i";
const CUBE: &str = "CREATE CUBE c FROM f DIMENSIONS (id, k, label) MEASURES (sum(n)) CUBOID (k)";
const SMALL_QUERY: &str = "SELECT k, sum(n) FROM f GROUP BY k";

/// Queries get about 90 MB.
fn create_low_memory_fixture(setup: &str) -> Fixture {
    let db = Database::on_shared_server();
    db.connect().run(setup);
    Fixture { gateway: Gateway::start_with(&db, &["--memory-limit", "450MB"]), db }
}

fn connect_without_pushdown(fixture: &Fixture) -> Client {
    let mut client = fixture.gateway.connect();
    client.run("SET cubegate.pushdown = off");
    client
}

#[test]
fn a_query_over_its_memory_limit_is_forwarded() {
    let fixture = create_low_memory_fixture(TABLE);
    let mut pair = fixture.connect_pair();
    pair.gateway.run(CUBE);
    let with_sums = |count| {
        let sums: Vec<_> = (0..count).map(|k| format!("sum(n) FILTER (WHERE k > {k})")).collect();
        format!("SELECT id, {} FROM f GROUP BY id ORDER BY id LIMIT 3", sums.join(", "))
    };
    assert!(pair.assert_forwarded(&with_sums(40)).contains("--memory-limit"));
    pair.assert_cube_hit(&with_sums(4));
    let wide = "SELECT id, label, label, label FROM f GROUP BY id, label";
    assert!(pair.gateway.explain(wide).contains("--memory-limit"));
    pair.assert_cube_hit(SMALL_QUERY);
}

#[test]
fn an_unread_answer_counts_until_its_client_is_gone() {
    let fixture = create_low_memory_fixture(TABLE);
    let (mut pair, mut stalled_client) = (fixture.connect_pair(), connect_without_pushdown(&fixture));
    pair.gateway.run(CUBE);
    let large = "SELECT id, label FROM f GROUP BY id, label";
    stalled_client.send(&Batch::new().query(large));
    stalled_client.read_until(b'D');
    assert!(pair.assert_forwarded(large).contains("--memory-limit"));
    pair.assert_cube_hit(SMALL_QUERY);
    drop(stalled_client);
    wait_until("the memory is free again", || pair.gateway.get_route(large) == "cube");
    pair.disable_pushdown();
    pair.assert_same_reply(large);
}

#[test]
fn a_build_whose_values_do_not_fit_fails_and_names_them() {
    let notes =
        "CREATE TABLE f AS SELECT i % 5 AS k, i AS n, repeat('x', 10000) || i AS note FROM generate_series(1, 3500) i";
    let fixture = create_low_memory_fixture(notes);
    let mut pair = fixture.connect_pair();
    let error = pair.gateway.assert_fails("CREATE CUBE c FROM f DIMENSIONS (k, note) MEASURES (sum(n))");
    assert_eq!(error.0[&'C'], "53400");
    assert!(error.0[&'M'].contains("\"note\"") && error.0[&'H'].contains("--memory-limit"), "{error:?}");
    pair.gateway.run("CREATE CUBE c FROM f DIMENSIONS (k) MEASURES (sum(n))");
    pair.assert_cube_hit(SMALL_QUERY);
}

#[test]
fn long_scans_do_not_block_other_clients_and_can_be_cancelled() {
    let fixture = Fixture::new(TABLE);
    let mut pair = fixture.connect_pair();
    pair.gateway.run(CUBE);
    // Billions of steps: only a cancel request ends it.
    let counts: Vec<_> = (0..200).map(|id| format!("count(DISTINCT id) FILTER (WHERE id > {id})")).collect();
    let long_running_query =
        format!("SELECT {} FROM f GROUP BY GROUPING SETS ({})", counts.join(", "), ["()"; 250].join(", "));
    let mut busy = [(); 2].map(|()| connect_without_pushdown(&fixture));
    busy.iter_mut().for_each(|client| client.send(&Batch::new().query(&long_running_query)));
    for _ in 0..3 {
        pair.assert_cube_hit(SMALL_QUERY);
        pair.assert_cube_hit("SELECT label, count(DISTINCT id) FROM f GROUP BY label");
    }
    for mut client in busy {
        // A request that comes before the statement has begun is ignored.
        wait_until("the scan has stopped", || {
            client.cancel();
            client.has_input()
        });
        assert_eq!(client.read_until(b'Z').error().unwrap().0[&'C'], "57014");
    }
}
