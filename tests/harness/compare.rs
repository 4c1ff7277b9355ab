//! Decides whether a client could tell two replies apart.
//!
//! Every byte counts, but for what PostgreSQL itself leaves open: the order of unsorted rows and the last digits of
//! floats. The source location in an error does not count either.

use std::cmp::Ordering;

use bytes::{Buf, Bytes};
use cubegate_engine::value::Type;

use super::{ColumnDescription, Message, Reply};

/// Whether the order of rows is part of the answer.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOrder {
    Fixed,
    Any,
}

impl RowOrder {
    /// `Fixed` if the statement has an `ORDER BY` outside all parentheses. That must then leave no ties.
    pub fn from_sql(sql: &str) -> RowOrder {
        if find_top_level(sql, "ORDER BY").is_some() { RowOrder::Fixed } else { RowOrder::Any }
    }
}

/// Where these upper-case words last appear outside all parentheses, in any letter case.
pub(super) fn find_top_level(sql: &str, words: &str) -> Option<usize> {
    let sql = sql.to_ascii_uppercase();
    let is_top_level =
        |before: &str| before.ends_with([' ', '\n', ')']) && before.matches('(').count() == before.matches(')').count();
    sql.rmatch_indices(words).map(|(at, _)| at).find(|&at| is_top_level(&sql[..at]))
}

#[track_caller]
pub fn assert_replies_equal(description: &str, direct: &Reply, proxied: &Reply, order: RowOrder) {
    if let Some(difference) = find_difference(direct, proxied, order) {
        panic!("the answers differ for: {description}\n{difference}\nall direct:{direct:?}\nall through:{proxied:?}");
    }
}

/// The first difference that counts.
pub fn find_difference(direct: &Reply, proxied: &Reply, order: RowOrder) -> Option<String> {
    let (direct, proxied) = (normalize_row_order(direct, order), normalize_row_order(proxied, order));
    let mut columns = Vec::new();
    for index in 0..direct.len().max(proxied.len()) {
        match (direct.get(index), proxied.get(index)) {
            (Some(left), Some(right)) if left == right && left.tag == b'T' => columns = left.columns(),
            (Some(left), Some(right)) if are_equivalent(left, right, &columns) => {}
            (left, right) => return Some(format!("message {index}:\n  direct:  {left:?}\n  through: {right:?}")),
        }
    }
    None
}

/// Sorts each run of rows if their order is open. Floats sort last, because they may differ a little.
fn normalize_row_order(reply: &Reply, order: RowOrder) -> Vec<Message> {
    let mut messages = reply.0.clone();
    let mut columns = Vec::new();
    for run in messages.chunk_by_mut(|left, right| left.tag == b'D' && right.tag == b'D') {
        if run[0].tag == b'T' {
            columns = run[0].columns();
        } else if run[0].tag == b'D' && order == RowOrder::Any {
            let mut rows: Vec<_> = run.iter().map(|row| (ComparableRow::new(row, &columns), row.clone())).collect();
            rows.sort_by(|(left, _), (right, _)| left.compare(right));
            run.iter_mut().zip(rows).for_each(|(slot, (_, row))| *slot = row);
        }
    }
    messages
}

/// Whether two messages say the same. `columns` describes the rows, if they are rows.
pub(super) fn are_equivalent(left: &Message, right: &Message, columns: &[ColumnDescription]) -> bool {
    let without_location = |message: &Message| {
        let mut fields = message.fields();
        fields.0.retain(|code, _| !"FLR".contains(*code));
        fields
    };
    match (left.tag, right.tag) {
        _ if left == right => true,
        (b'E', b'E') | (b'N', b'N') => without_location(left) == without_location(right),
        (b'D', b'D') => ComparableRow::new(left, columns).is_close_to(&ComparableRow::new(right, columns)),
        _ => false,
    }
}

struct ComparableRow {
    /// Every cell, with finite floats blanked.
    exact_cells: Vec<Option<Bytes>>,
    floats: Vec<ApproximateFloat>,
}

struct ApproximateFloat {
    value: f64,
    bytes: Bytes,
    tolerance: f64,
}

impl ComparableRow {
    fn new(message: &Message, columns: &[ColumnDescription]) -> ComparableRow {
        let mut row = ComparableRow { exact_cells: message.cells(), floats: Vec::new() };
        for (cell, column) in row.exact_cells.iter_mut().zip(columns) {
            if let Some(float) = cell.clone().and_then(|bytes| ApproximateFloat::new(bytes, column)) {
                row.floats.push(float);
                *cell = Some(Bytes::new());
            }
        }
        row
    }

    fn compare(&self, other: &ComparableRow) -> Ordering {
        // Rounding keeps the noise in one float from deciding an order that a later float should decide.
        let rounded = |row: &ComparableRow| row.floats.iter().map(|float| float.value as f32).collect::<Vec<_>>();
        self.exact_cells.cmp(&other.exact_cells).then_with(|| rounded(self).partial_cmp(&rounded(other)).unwrap())
    }

    fn is_close_to(&self, other: &ComparableRow) -> bool {
        self.exact_cells == other.exact_cells
            && self.floats.iter().zip(&other.floats).all(|(left, right)| left.is_close_to(right))
    }
}

impl ApproximateFloat {
    fn new(bytes: Bytes, column: &ColumnDescription) -> Option<ApproximateFloat> {
        let ty = Type::from_oid(column.type_oid).filter(|ty| ty.is_float())?;
        let value = match (column.is_binary, ty) {
            (true, Type::Float4) => bytes.clone().try_get_f32().ok()?.into(),
            (true, _) => bytes.clone().try_get_f64().ok()?,
            (false, _) => str::from_utf8(&bytes).ok()?.parse().ok()?,
        };
        value.is_finite().then_some(ApproximateFloat {
            value,
            bytes,
            tolerance: if ty == Type::Float4 { 1e-4 } else { 1e-10 },
        })
    }

    /// The same number must be written the same way.
    fn is_close_to(&self, other: &ApproximateFloat) -> bool {
        let distance = (self.value - other.value).abs();
        self.bytes == other.bytes || (distance > 0.0 && distance <= self.tolerance * self.value.abs())
    }
}
