//! Updates to a cube that preserve its build.

use cubegate_engine::model::CuboidDesign;
use cubegate_metastore::{CubeId, CubeOptions, FlatView};

use super::cube::Cube;
use super::{BuildLease, CubeRegistry};
use crate::error::PgError;
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::flat_view;

impl CubeRegistry {
    pub(crate) async fn set_options(&self, id: CubeId, options: &CubeOptions) -> Result<(), PgError> {
        self.store()?.metastore.set_options(id, options).await?;
        self.sync_with_metastore().await
    }

    /// The cuboids follow with the next job that makes any.
    pub(crate) async fn set_design(&self, lease: &BuildLease, design: &CuboidDesign) -> Result<(), PgError> {
        self.store()?.metastore.set_design(lease.cube, lease.gateway, design).await?;
        self.sync_with_metastore().await
    }

    /// The flat view's comment marks it as the cube's by name, so it changes too.
    pub(crate) async fn rename_cube(&self, lease: &BuildLease, name: &str) -> Result<(), PgError> {
        let (cube, reader) = (self.find_cube(lease.cube)?, SnapshotReader::new(&self.service_pool).await?);
        reader.batch_execute("BEGIN").await?;
        if let Some(view) = &cube.options.view {
            flat_view::rename_in_comment(&reader, view, cube.model(), name).await?;
        }
        self.store()?.metastore.rename_cube(lease.cube, lease.gateway, name).await?;
        reader.finish().await?;
        self.sync_with_metastore().await
    }

    /// Drops the flat view of `cube`, unless `new_options` has a view of the same name.
    pub(crate) async fn remove_obsolete_view(&self, cube: &Cube, new_options: &CubeOptions) -> Result<(), PgError> {
        match &cube.options.view {
            Some(view) if new_options.view.as_ref().is_none_or(|new| !new.has_same_name(view)) => {
                flat_view::remove_view(&*self.service_pool.acquire_client().await?, view, cube.model()).await
            }
            _ => Ok(()),
        }
    }

    /// Makes the cube's flat view, if it asks for one and the warehouse does not have it as it should be.
    pub(crate) async fn ensure_flat_view(&self, id: CubeId) -> Result<(), PgError> {
        let cube = self.find_cube(id)?;
        let Some(view) = &cube.options.view else { return Ok(()) };
        let reader = SnapshotReader::new(&self.service_pool).await?;
        if flat_view::find_intact_view(&reader, view, cube.model()).await?.is_none() {
            let digest = flat_view::install_view(&reader, view, &cube.resolved, true).await?;
            let view = Some(FlatView { digest, ..view.clone() });
            self.set_options(id, &CubeOptions { view, ..self.find_cube(id)?.options.clone() }).await?;
        }
        reader.finish().await
    }
}
