//! The statements with which a deployment tool such as dbt keeps cubes in line with its models.

mod deferred_refresh;
mod replace;
mod views;

use crate::harness::sales::SalesFixture;

/// The IDs of the segments, which change when the cube is built again.
fn list_segment_ids(sales: &mut SalesFixture) -> Vec<String> {
    sales.show_column("SEGMENTS", "segment")
}
