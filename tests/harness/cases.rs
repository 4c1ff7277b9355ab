//! Files of queries, each followed by a line with its route: `-- route: upstream; a part of the explanation`.

use super::SessionPair;

pub struct RouteCase {
    pub sql: String,
    pub route: &'static str,
    reason: &'static str,
}

impl RouteCase {
    pub fn parse_all(text: &'static str) -> Vec<RouteCase> {
        let (mut sql, mut cases) = (String::new(), Vec::new());
        for line in text.lines() {
            let Some(expected) = line.strip_prefix("-- route: ") else {
                sql.extend([line, "\n"]);
                continue;
            };
            let (route, reason) = expected.split_once("; ").unwrap_or((expected, ""));
            cases.push(RouteCase { sql: std::mem::take(&mut sql), route, reason });
        }
        cases
    }
}

impl SessionPair {
    /// Asserts that each query succeeds with PostgreSQL's answer, by its route.
    pub fn assert_routes(&mut self, cases: &[RouteCase]) {
        let mut failures = Vec::new();
        for RouteCase { sql, route, reason } in cases {
            assert_eq!(self.assert_same_reply(sql).error(), None, "{sql}");
            let explanation = self.gateway.explain(sql);
            if explanation.lines().next() != Some(&format!("route: {route}")) || !explanation.contains(reason) {
                failures.push(format!("{sql}expected {route}; {reason}\n{explanation}"));
            } else if *route != "upstream" {
                self.assert_cube_hit(sql);
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    }
}
