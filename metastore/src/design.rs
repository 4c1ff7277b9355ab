//! Stores and loads the cuboid clauses of a cube's definition.

use cubegate_engine::model::{AggregationGroup, CuboidDesign, DimensionId};

use crate::CubeId;
use crate::Error;
use crate::GatewayId;
use crate::Metastore;
use crate::connection::Connection;
use crate::cube;
use crate::rows::{self, from_positions, to_positions, values};

type TaggedList<'a> = (&'static str, &'a Vec<DimensionId>);

impl Metastore {
    /// Leaves the build as it is.
    pub async fn set_design(&self, id: CubeId, builder: GatewayId, design: &CuboidDesign) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        cube::lock_cube(&mut transaction, id, builder).await?;
        let sql = "WITH orders AS (DELETE FROM declared_order WHERE cube_id = $1)
                   DELETE FROM aggregation_group WHERE cube_id = $1";
        transaction.execute(sql, &[&id.0]).await?;
        insert_design(&mut transaction, id, design).await?;
        cube::commit_revision(transaction, id).await.map(drop)
    }
}

fn tag_lists<'a>(kind: &'static str, lists: &'a [Vec<DimensionId>]) -> impl Iterator<Item = TaggedList<'a>> {
    lists.iter().map(move |list| (kind, list))
}

fn to_dimension_positions(dimensions: &[DimensionId]) -> Vec<i16> {
    to_positions(dimensions, |id| id.0)
}

pub(crate) async fn insert_design(
    connection: &mut Connection,
    cube: CubeId,
    design: &CuboidDesign,
) -> Result<(), Error> {
    let orders = tag_lists("cuboid", &design.cuboids).chain(tag_lists("detail index", &design.detail_indexes));
    let orders: Vec<_> = orders.chain([("shard", &design.shard)]).collect();
    rows::insert(connection, "declared_order", &orders, |position, (kind, order)| {
        values![cube.0, position as i16, *kind, to_dimension_positions(order)]
    })
    .await?;
    rows::insert(connection, "aggregation_group", &design.groups, |position, group| {
        values![
            cube.0,
            position as i16,
            to_dimension_positions(&group.dimensions),
            to_dimension_positions(&group.mandatory),
            group.max_dimensions.map(i32::from)
        ]
    })
    .await?;
    for (group, owner) in design.groups.iter().zip(0i16..) {
        let rules: Vec<_> =
            tag_lists("hierarchy", &group.hierarchies).chain(tag_lists("joint", &group.joints)).collect();
        rows::insert(connection, "aggregation_rule", &rules, |position, (kind, dimensions)| {
            values![cube.0, owner, position as i16, *kind, to_dimension_positions(dimensions)]
        })
        .await?;
    }
    Ok(())
}

pub(crate) async fn load_design(connection: &mut Connection, cube: CubeId) -> Result<CuboidDesign, Error> {
    let (mut design, ids) = (CuboidDesign::default(), |positions| from_positions(positions, DimensionId));
    let sql = "SELECT kind, sort_order FROM declared_order WHERE cube_id = $1 ORDER BY position";
    for (kind, order) in connection.query::<(String, _)>(sql, &[&cube.0]).await? {
        match kind.as_str() {
            "cuboid" => design.cuboids.push(ids(order)),
            "detail index" => design.detail_indexes.push(ids(order)),
            _ => design.shard = ids(order),
        }
    }
    let sql =
        "SELECT dimensions, mandatory, max_dimensions FROM aggregation_group WHERE cube_id = $1 ORDER BY position";
    for (dimensions, mandatory, limit) in connection.query::<(_, _, Option<i32>)>(sql, &[&cube.0]).await? {
        let (dimensions, mandatory, max_dimensions) =
            (ids(dimensions), ids(mandatory), limit.map(|limit| limit as u16));
        design.groups.push(AggregationGroup { dimensions, mandatory, max_dimensions, ..AggregationGroup::default() });
    }
    let sql = "SELECT aggregation_group, kind, dimensions FROM aggregation_rule WHERE cube_id = $1 ORDER BY position";
    for (owner, kind, dimensions) in connection.query::<(i16, String, _)>(sql, &[&cube.0]).await? {
        let group = design.groups.get_mut(owner as usize).ok_or(Error::UnknownValue("aggregation group"))?;
        if kind == "joint" { &mut group.joints } else { &mut group.hierarchies }.push(ids(dimensions));
    }
    Ok(design)
}
