//! Compares the answers to a query whose `ORDER BY` may leave ties, which either side may break as it likes.
//!
//! PostgreSQL runs the query without its `LIMIT`, breaking ties by the output columns, once upwards and once
//! downwards. Each group of tied rows is then reversed in place, which shows where the groups begin and end.

use super::compare::{are_equivalent, find_top_level};
use super::{Client, Message, Reply, RowOrder, find_difference};

/// How `through` differs from every answer that PostgreSQL might give to `sql`.
pub fn find_difference_ignoring_ties(direct: &mut Client, sql: &str, proxied: &Reply) -> Option<String> {
    let expected = direct.query(sql);
    let first_difference = find_difference(&expected, proxied, RowOrder::from_sql(sql))?;
    let non_row_messages =
        |reply: &Reply| reply.0.iter().filter(|message| message.tag != b'D').cloned().collect::<Vec<_>>();
    if RowOrder::from_sql(sql) == RowOrder::Any
        || expected.error().is_some()
        || non_row_messages(&expected) != non_row_messages(proxied)
    {
        return Some(first_difference);
    }

    let (limit, offset) = (find_top_level(sql, "LIMIT"), find_top_level(sql, "OFFSET"));
    let unlimited = &sql[..limit.or(offset).unwrap_or(sql.len())];
    let skipped = offset.map_or(0, |at| sql[at..].split_whitespace().nth(1).unwrap().parse().unwrap());
    let columns = expected.columns();
    let [ascending, descending] = ["ASC", "DESC"].map(|direction| -> Vec<Message> {
        let tie_breakers: String = (1..=columns.len()).map(|number| format!(", {number} {direction}")).collect();
        direct.run(&format!("{unlimited}\n{tie_breakers}")).with_tag(b'D').cloned().collect()
    });

    let mut rows = (skipped..).zip(proxied.with_tag(b'D')).peekable();
    let mut start = 0;
    while rows.peek().is_some() {
        let end = start
            + 1
            + descending[start..].iter().position(|row| are_equivalent(row, &ascending[start], &columns)).unwrap();
        let mut tied = ascending[start..end].to_vec();
        while let Some((row_index, row)) = rows.next_if(|(row_index, _)| *row_index < end) {
            match tied.iter().position(|candidate| are_equivalent(candidate, row, &columns)) {
                Some(index) => tied.swap_remove(index),
                None => {
                    return Some(format!("row {row_index} is {row:?}, but should be like {:?}", ascending[row_index]));
                }
            };
        }
        start = end;
    }
    None
}
