//! Decoding rows, and inserting the rows that belong to one cube.

use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql};

use crate::Error;
use crate::connection::Connection;

/// Keeps a statement under the driver's limit of 32,767 parameters.
const ROWS_PER_INSERT: usize = 2000;

pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self, tokio_postgres::Error>;
}

/// Tuples are read by position.
macro_rules! impl_from_row_for_tuple {
    ($($index:tt $element:ident),+) => {
        impl<$($element: FromSqlOwned),+> FromRow for ($($element,)+) {
            fn from_row(row: &Row) -> Result<Self, tokio_postgres::Error> {
                Ok(($(row.try_get($index)?,)+))
            }
        }
    };
}

impl_from_row_for_tuple!(0 A);
impl_from_row_for_tuple!(0 A, 1 B);
impl_from_row_for_tuple!(0 A, 1 B, 2 C);
impl_from_row_for_tuple!(0 A, 1 B, 2 C, 3 D);
impl_from_row_for_tuple!(0 A, 1 B, 2 C, 3 D, 4 E);
impl_from_row_for_tuple!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F);

/// Structs are read by name: `field` from the column of that name, `field = "column"` from another column. The fields
/// after `flatten` are read from the same row, and those after `default` are not read.
macro_rules! impl_from_row {
    ($target:ty { $($field:ident $(= $column:literal)?),* } $(flatten { $($nested:ident),+ })? $(default { $($unread:ident),+ })?) => {
        impl $crate::rows::FromRow for $target {
            fn from_row(row: &tokio_postgres::Row) -> Result<Self, tokio_postgres::Error> {
                Ok(Self {
                    $($field: row.try_get([$($column,)? stringify!($field)][0])?,)*
                    $($($nested: $crate::rows::FromRow::from_row(row)?,)+)?
                    $($($unread: Default::default(),)+)?
                })
            }
        }
    };
}
pub(crate) use impl_from_row;

pub type Values<'a> = Vec<Box<dyn ToSql + Send + Sync + 'a>>;

/// The values of one row for [`insert`].
macro_rules! values {
    ($($value:expr),+ $(,)?) => { vec![$(Box::new($value)),+] };
}
pub(crate) use values;

/// Inserts a row per item. `get_values` takes an item's index and the item, and gives the table's columns in order.
pub async fn insert<'a, T: Sync>(
    connection: &mut Connection,
    table: &'static str,
    items: &'a [T],
    get_values: impl Fn(usize, &'a T) -> Values<'a>,
) -> Result<(), Error> {
    let rows: Vec<Values> = items.iter().enumerate().map(|(index, item)| get_values(index, item)).collect();
    for chunk in rows.chunks(ROWS_PER_INSERT) {
        let mut placeholders = (1..).map(|number| format!("${number}"));
        let tuples: Vec<_> =
            chunk.iter().map(|row| placeholders.by_ref().take(row.len()).collect::<Vec<_>>().join(", ")).collect();
        let parameters: Vec<_> = chunk.iter().flatten().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        let sql = format!("INSERT INTO {table} VALUES ({})", tuples.join("), ("));
        connection.execute_uncached(&sql, &parameters).await?;
    }
    Ok(())
}

pub fn to_positions<T: Copy>(ids: &[T], position: impl Fn(T) -> u16) -> Vec<i16> {
    ids.iter().map(|&id| position(id) as i16).collect()
}

pub fn from_positions<T>(positions: Vec<i16>, id: impl Fn(u16) -> T) -> Vec<T> {
    positions.into_iter().map(|position| id(position as u16)).collect()
}
