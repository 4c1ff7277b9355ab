//! Sends the same messages to PostgreSQL and to the gateway, and compares the replies.

use super::{Batch, Client, Database, FormatCode, Gateway, Reply, RowOrder, assert_replies_equal};

/// A database with a gateway in front of it.
pub struct Fixture {
    pub gateway: Gateway,
    pub db: Database,
}

impl Fixture {
    /// Runs `setup` directly on a new database of the shared server.
    #[track_caller]
    pub fn new(setup: &str) -> Fixture {
        Fixture::on(Database::on_shared_server(), setup)
    }

    #[track_caller]
    pub fn on(db: Database, setup: &str) -> Fixture {
        db.set_up(setup);
        Fixture { gateway: Gateway::start(&db), db }
    }

    /// Two sessions of the superuser.
    pub fn connect_pair(&self) -> SessionPair {
        SessionPair { direct: self.db.connect(), gateway: self.gateway.connect() }
    }

    pub fn connect_pair_as(&self, role: &str) -> SessionPair {
        SessionPair { direct: self.db.connect_as(role), gateway: self.gateway.connect_as(role) }
    }
}

/// A direct session and one through the gateway. Each method returns the gateway's reply.
pub struct SessionPair {
    pub direct: Client,
    pub gateway: Client,
}

impl SessionPair {
    /// Runs a statement that must succeed in both sessions, such as `SET` or `BEGIN`.
    #[track_caller]
    pub fn run_on_both(&mut self, sql: &str) -> Reply {
        self.direct.run(sql);
        self.gateway.run(sql)
    }

    /// Asserts that a simple query gets the same reply, be it an error. Nothing else is sent.
    #[track_caller]
    pub fn assert_same_reply(&mut self, sql: &str) -> Reply {
        self.assert_same_batch_reply(sql, &Batch::new().query(sql), RowOrder::from_sql(sql))
    }

    /// Asserts that these messages get the same reply. `what` names them in a failure.
    #[track_caller]
    pub fn assert_same_batch_reply(&mut self, description: &str, batch: &Batch, order: RowOrder) -> Reply {
        let (proxied, direct) = (self.gateway.exchange(batch), self.direct.exchange(batch));
        assert_replies_equal(description, &direct, &proxied, order);
        proxied
    }

    /// Repeats a query for longer than the second after a catalog change in which no verdict is reused.
    pub fn warm_up(&mut self, sql: &str) {
        let started = std::time::Instant::now();
        super::wait_until("a verdict can be reused", || {
            self.assert_same_reply(sql).error().is_none() && started.elapsed().as_millis() > 1200
        });
    }

    /// Makes every later query that would read a fact table fail, so that [`SessionPair::assert_same_reply`] also proves the route.
    pub fn disable_pushdown(&mut self) {
        self.gateway.run("SET cubegate.pushdown = off");
    }

    /// Asserts that the query succeeds with PostgreSQL's answer, as text and as binary, and reads no fact row.
    #[track_caller]
    pub fn assert_cube_hit(&mut self, sql: &str) -> Reply {
        let reply = self.assert_same_reply(sql);
        assert_eq!(reply.error(), None, "{sql}");
        self.gateway.run("SET cubegate.pushdown = off");
        self.assert_same_batch_reply(sql, &Batch::extended(sql, &[], FormatCode::Binary), RowOrder::from_sql(sql));
        self.gateway.run("RESET cubegate.pushdown");
        reply
    }

    /// Asserts that every reply is PostgreSQL's, until the query is a hit again.
    #[track_caller]
    pub fn wait_for_cube_hit(&mut self, sql: &str) -> Reply {
        super::wait_until("the cube answers", || {
            self.assert_same_reply(sql);
            self.gateway.get_route(sql) == "cube"
        });
        self.assert_cube_hit(sql)
    }

    /// Asserts that the query gets the same reply and is routed upstream. Returns what `EXPLAIN CUBE` says.
    #[track_caller]
    pub fn assert_forwarded(&mut self, sql: &str) -> String {
        self.assert_same_reply(sql);
        let explanation = self.gateway.explain(sql);
        assert!(explanation.starts_with("route: upstream"), "{sql}\n{explanation}");
        explanation
    }
}
