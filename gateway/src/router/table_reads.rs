//! Verifies that several statements which read tables saw the same table contents.
//!
//! A result can depend on a row policy's subquery, a filter's subquery and a final join, each run at its own snapshot.
//! They cannot share a snapshot inside the client's READ COMMITTED transaction. If any transaction has committed in the
//! meantime, one additional statement reruns them all. If it returns the same rows, the result is valid at its
//! snapshot.

use ring::digest::{Context, SHA256};

use crate::protocol::frame::Frame;
use crate::protocol::frontend::FormatCodes;
use crate::proxy::internal_query::QueryResult;

#[derive(Default)]
pub struct TableReads {
    /// For each statement, an expression that gives the digest of its rows, and the digest of those that were received.
    digests: Vec<(String, Vec<u8>)>,
}

impl TableReads {
    pub fn statement_count(&self) -> usize {
        self.digests.len()
    }

    /// `outcome` is that of `sql`, with its columns in `formats`.
    pub fn record(&mut self, sql: &str, formats: &FormatCodes, result: &QueryResult) {
        let names: Vec<_> = (0..result.description.0.len()).map(|index| format!("c{index}")).collect();
        // After eight bytes of header, a record of one field is encoded as a DataRow encodes that field.
        let encode = |(index, name): (usize, &String)| {
            let text = format!(
                "CASE WHEN pg_catalog.num_nulls({name}) OPERATOR(pg_catalog.=) 0 THEN pg_catalog.format('%s', {name}) END"
            );
            format!(
                "pg_catalog.substr(pg_catalog.record_send(ROW({})), 9)",
                if formats.is_binary(index) { name } else { &text }
            )
        };
        let row = names.iter().enumerate().map(encode).collect::<Vec<_>>().join(" OPERATOR(pg_catalog.||) ");
        let expression = format!(
            "(SELECT pg_catalog.sha256(coalesce(pg_catalog.string_agg({row}, ''::pg_catalog.bytea), '')) FROM ({sql}) AS s ({}))",
            names.join(", ")
        );
        let mut digest = Context::new(&SHA256);
        Frame::parse_all(&result.rows).for_each(|row| digest.update(row.body.get(2..).unwrap_or_default()));
        self.digests.push((expression, digest.finish().as_ref().to_vec()));
    }

    /// The statement whose binary result [`TableReads::is_confirmed_by`] takes.
    pub fn format_statement(&self) -> String {
        format!("SELECT {}", self.digests.iter().map(|(expression, _)| &**expression).collect::<Vec<_>>().join(", "))
    }

    pub fn is_confirmed_by(&self, result: &QueryResult) -> bool {
        result.values().flatten().eq(self.digests.iter().map(|(_, digest)| Some(&digest[..])))
    }
}
