//! `TempPostgres`, the temporary PostgreSQL server that the demo and the other tests use.

use std::net::TcpStream;

use crate::harness::{Database, start_private_server, wait_until};

#[test]
fn dropping_a_server_stops_it_and_removes_its_files() {
    let server = start_private_server(&[]);
    let (port, directory) = (server.port(), server.directory().to_owned());
    drop(server);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(!directory.exists());
}

#[test]
fn a_crash_empties_unlogged_tables_and_a_standby_follows_until_promoted() {
    let db = Database::on(&start_private_server(&[]));
    db.connect().run("CREATE UNLOGGED TABLE lost AS SELECT 1; CREATE TABLE kept AS SELECT 1");
    db.server.crash().unwrap();
    db.server.restart().unwrap();
    assert_eq!(db.connect().value("SELECT count(*) FROM lost"), "0");

    let standby = db.start_standby();
    db.connect().run("INSERT INTO kept VALUES (2)");
    wait_until("the standby has the row", || standby.connect().value("SELECT count(*) FROM kept") == "2");
    standby.server.promote().unwrap();
    assert_eq!(standby.connect().value("SELECT pg_is_in_recovery()"), "f");
}
