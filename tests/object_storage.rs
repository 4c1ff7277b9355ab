//! `--storage`, against a real S3 server.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::sales::{self, ALL_MEASURES_QUERY, SalesFixture};
use crate::harness::{Database, Fixture, Gateway, Minio, RowOrder, assert_replies_equal, wait_until};

/// Few files keep the server's work small.
const CUBE: &str = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store
    DIMENSIONS (s.day, t.region) MEASURES (sum(amount), min(amount), max(amount), count(DISTINCT buyer))
    PARTITION BY s.day";
const WRITE: &str = "UPDATE sales SET amount = amount + 1, buyer = buyer || '+' WHERE id = 49";

fn start_gateway(minio: &Minio, db: &Database, flags: &[&str]) -> Gateway {
    Gateway::start_with_env(db, &[&["--storage", Minio::URL], flags].concat(), minio.environment())
}

fn create_fixture(minio: &Minio, flags: &[&str]) -> SalesFixture {
    let db = Database::on_shared_server();
    db.connect().run(&sales::format_setup_sql());
    let mut sales = SalesFixture::from_fixture(Fixture { gateway: start_gateway(minio, &db, flags), db });
    sales.run_on_gateway(CUBE);
    sales
}

fn list_published_files(sales: &mut SalesFixture) -> BTreeSet<String> {
    let sql = "SELECT name FROM cubegate.cuboid_file UNION SELECT name FROM cubegate.dictionary_file";
    sales.pair.direct.run(sql).column("name").into_iter().collect()
}

fn restart_with_empty_cache(sales: &mut SalesFixture) {
    sales.fixture.gateway.kill();
    fs::remove_dir_all(sales.fixture.gateway.data_dir()).unwrap();
    sales.restart_gateway();
}

/// Every answer on the way is right, wherever it comes from. Any one query may find the store too slow.
#[track_caller]
fn wait_for_cube_hit(sales: &mut SalesFixture) {
    let expected = sales.pair.direct.run(ALL_MEASURES_QUERY);
    wait_until("the cube answers", || {
        sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
        sales.pair.disable_pushdown();
        let reply = sales.pair.gateway.query(ALL_MEASURES_QUERY);
        sales.run_on_gateway("RESET cubegate.pushdown");
        let is_hit = reply.error().is_none();
        if is_hit {
            assert_replies_equal(ALL_MEASURES_QUERY, &expected, &reply, RowOrder::from_sql(ALL_MEASURES_QUERY));
        }
        is_hit
    });
}

/// The cube has caught up with every write, and answers.
#[track_caller]
fn wait_for_recovery(sales: &mut SalesFixture) {
    sales.wait_for_state("ready");
    wait_for_cube_hit(sales);
}

#[test]
#[ignore = "needs micromamba"]
fn a_cube_outlives_its_cache_and_replaced_files_are_deleted() {
    let minio = Minio::start();
    let mut sales = create_fixture(&minio, &[]);
    let files = list_published_files(&mut sales);
    assert!(files.is_subset(&minio.list_files().into_keys().collect()));
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);

    sales.fixture.gateway.kill();
    for path in sales.list_files() {
        let mut bytes = fs::read(&path).unwrap();
        bytes.iter_mut().skip(4).take(36).for_each(|byte| *byte ^= 0x55);
        fs::write(path, bytes).unwrap();
    }
    sales.restart_gateway();
    wait_for_cube_hit(&mut sales);
    restart_with_empty_cache(&mut sales);
    wait_for_cube_hit(&mut sales);
    assert_eq!(list_published_files(&mut sales), files);

    sales.run_direct(WRITE);
    sales.run_on_gateway("REFRESH CUBE c");
    wait_for_cube_hit(&mut sales);
    assert_ne!(list_published_files(&mut sales), files);
    wait_until("the store holds only what is published", || {
        minio.list_files().into_keys().eq(list_published_files(&mut sales))
    });
    sales.run_on_gateway("DROP CUBE c");
    wait_until("the store and the cache are empty", || minio.list_files().is_empty() && sales.list_files().is_empty());
}

#[test]
#[ignore = "needs micromamba"]
fn two_gateways_share_a_store_through_caches_smaller_than_the_cube() {
    let minio = Minio::start();
    let mut sales = create_fixture(&minio, &["--storage-cache=8kB"]);
    let stored: u64 = sales.pair.direct.value("SELECT sum(bytes) FROM cubegate.cuboid_file").parse().unwrap();
    assert!(stored > 32 << 10, "{stored}");
    let other = start_gateway(&minio, &sales.fixture.db, &["--storage-cache=8kB"]);
    let builder = std::mem::replace(&mut sales.fixture.gateway, other);
    sales.reconnect();
    wait_for_cube_hit(&mut sales);
    sales.run_direct(WRITE);
    builder.connect().run("REFRESH CUBE c");
    wait_for_cube_hit(&mut sales);
    wait_until("the cache is within its size", || {
        sales.list_files().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum::<u64>() <= 8 << 10
    });
}

#[test]
#[ignore = "needs micromamba"]
fn an_outage_leads_to_forwarding_and_not_to_a_rebuild() {
    let mut minio = Minio::start();
    let mut sales = create_fixture(&minio, &[]);
    let files = list_published_files(&mut sales);

    minio.kill();
    restart_with_empty_cache(&mut sales);
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    sales.fixture.gateway.wait_for_log("the object store is unavailable");
    minio.restart();
    wait_for_cube_hit(&mut sales);
    assert_eq!(list_published_files(&mut sales), files);

    minio.signal(Signal::SIGSTOP);
    sales.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    // Merging this into a distinct count takes a file that has not been fetched, and a refresh cannot store its own.
    sales.run_direct(WRITE);
    sales.pair.assert_forwarded(ALL_MEASURES_QUERY);
    assert_eq!(list_published_files(&mut sales), files);
    minio.signal(Signal::SIGCONT);
    wait_for_recovery(&mut sales);

    minio.kill();
    assert_eq!(sales.pair.gateway.assert_fails("VERIFY CUBE c").code(), "58030");
    sales.run_direct(WRITE);
    sales.pair.assert_same_reply(ALL_MEASURES_QUERY);
    minio.restart();
    wait_for_recovery(&mut sales);
    assert!(files.intersection(&list_published_files(&mut sales)).count() > files.len() / 2);
}

#[test]
#[ignore = "needs micromamba"]
fn corruption_in_the_store_is_found_and_repaired() {
    let minio = Minio::start();
    let mut sales = create_fixture(&minio, &[]);
    let get_first_file =
        |sales: &mut SalesFixture| sales.pair.direct.value("SELECT min(name) FROM cubegate.cuboid_file");
    let flip_bits = |contents: &mut Vec<u8>| contents[4..40].iter_mut().for_each(|byte| *byte ^= 0x55);

    let name = get_first_file(&mut sales);
    minio.modify_file(&name, flip_bits);
    let report = sales.pair.gateway.run("VERIFY CUBE c");
    assert!(report.rows().iter().any(|row| row[..3] == ["files", &name, "mismatch"]), "{:?}", report.rows());
    wait_for_recovery(&mut sales);

    let corruptions: [&dyn Fn(&str); 3] =
        [&|name| minio.modify_file(name, flip_bits), &|name| minio.modify_file(name, Vec::clear), &|name| {
            minio.delete_file(name)
        }];
    for corrupt in corruptions {
        sales.fixture.gateway.kill();
        let name = get_first_file(&mut sales);
        corrupt(&name);
        restart_with_empty_cache(&mut sales);
        wait_for_cube_hit(&mut sales);
        assert!(!list_published_files(&mut sales).contains(&name));
    }
}

#[test]
#[ignore = "needs micromamba"]
fn the_doctor_names_each_fault_of_the_store_and_no_key() {
    let (mut minio, db) = (Minio::start(), Database::on_shared_server());
    let environment = minio.environment();
    let expect = |url: &str, secret: &str, expected: &str| {
        let mut doctor = Command::new(env!("CARGO_BIN_EXE_cubegate"));
        doctor.args(["doctor", "--upstream", &db.url(), "--storage", url]).envs(environment.clone());
        let output = doctor.env("AWS_SECRET_ACCESS_KEY", secret).env("CUBEGATE_LOG", "debug").output().unwrap();
        let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(report.contains(expected) && !report.contains(Minio::KEY_ID) && !report.contains(secret), "{report}");
    };
    expect(Minio::URL, Minio::SECRET, "ok    object storage");
    expect(Minio::URL, "mistyped-secret", "it answered SignatureDoesNotMatch");
    expect("s3://absent", Minio::SECRET, "it answered NoSuchBucket");
    minio.kill();
    expect(Minio::URL, Minio::SECRET, "FAIL  object storage: could not write an object");
}

#[test]
#[ignore = "needs micromamba"]
fn virtual_hosted_requests_to_a_custom_endpoint_have_one_slash_before_the_key() {
    let (minio, db) = (Minio::start(), Database::on_shared_server());
    db.connect().run(&sales::format_setup_sql());
    // The endpoint names no bucket, so the server takes the first part of the prefix for it.
    let environment = [minio.environment(), vec![("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true".into())]].concat();
    let gateway = Gateway::start_with_env(&db, &["--storage", "s3://unused/cubes/some/prefix"], environment);
    let mut sales = SalesFixture::from_fixture(Fixture { gateway, db });
    sales.run_on_gateway(CUBE);
    wait_for_cube_hit(&mut sales);
    assert!(list_published_files(&mut sales).is_subset(&minio.list_files().into_keys().collect()));
}
