//! A parsed `pg_current_snapshot()`: the set of transactions that had ended at one point in time.

use crate::error::{PgError, SqlState};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    text: String,
    /// No transaction from this one on had ended.
    xmax: u64,
    /// The ones before `xmax` that had not, in order.
    running_xids: Vec<u64>,
}

impl Snapshot {
    /// Reads `xmin:xmax:xip,..`.
    pub fn parse(text: &str) -> Result<Snapshot, PgError> {
        let parts = || {
            let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
            let running = running.split_terminator(',').map(|xid| xid.parse().ok()).collect::<Option<_>>()?;
            Some(Snapshot { text: text.to_owned(), xmax: xmax.parse().ok()?, running_xids: running })
        };
        parts().ok_or_else(|| PgError::new(SqlState::INTERNAL_ERROR, format!("invalid snapshot \"{text}\"")))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// An SQL constant.
    pub fn to_sql(&self) -> String {
        format!("'{}'::pg_catalog.pg_snapshot", self.text)
    }

    /// Whether this sees every transaction that `other` sees, as a later snapshot of the same history does.
    pub fn covers(&self, other: &Snapshot) -> bool {
        self.xmax >= other.xmax
            && self.running_xids.iter().all(|xid| *xid >= other.xmax || other.running_xids.binary_search(xid).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_covers_only_earlier_snapshots() {
        let history = ["5:5:", "5:8:5,6", "6:8:6", "6:9:6", "9:9:"].map(|text| Snapshot::parse(text).unwrap());
        for (i, a) in history.iter().enumerate() {
            for (j, b) in history.iter().enumerate() {
                assert_eq!(a.covers(b), i >= j, "{a:?} against {b:?}");
            }
        }
    }
}
