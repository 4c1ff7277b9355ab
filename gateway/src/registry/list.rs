//! The cube list, indexed by the names of the relations that queries reference.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;

use super::cube::Cube;

#[derive(Default)]
pub struct CubeList {
    cubes: Vec<Arc<Cube>>,
    /// The indexes of the cubes whose fact table or view has each name.
    by_relation_name: HashMap<String, Vec<usize>>,
}

impl FromIterator<Arc<Cube>> for CubeList {
    fn from_iter<I: IntoIterator<Item = Arc<Cube>>>(cubes: I) -> CubeList {
        let mut list = CubeList { cubes: cubes.into_iter().collect(), ..CubeList::default() };
        for (index, cube) in list.cubes.iter().enumerate() {
            for name in cube.options.view.iter().map(|view| &view.name).chain([&cube.model().tables[0].name]) {
                list.by_relation_name.entry(name.clone()).or_default().push(index);
            }
        }
        list
    }
}

impl Deref for CubeList {
    type Target = [Arc<Cube>];

    fn deref(&self) -> &[Arc<Cube>] {
        &self.cubes
    }
}

impl CubeList {
    /// The first cube whose fact table or view has this name.
    pub fn find_by_relation_name(&self, name: &str) -> Option<&Arc<Cube>> {
        Some(&self.cubes[*self.by_relation_name.get(name)?.first()?])
    }

    pub fn has_flat_view(&self, name: &str) -> bool {
        let mut cubes = self.by_relation_name.get(name).into_iter().flatten().map(|&index| &self.cubes[index]);
        cubes.any(|cube| cube.options.view.as_ref().is_some_and(|view| view.name == name))
    }

    /// The cubes whose fact table or view has one of these names, in the order of the list.
    pub fn filter_by_relation_names(&self, names: &[String]) -> Vec<Arc<Cube>> {
        let mut indexes: Vec<usize> =
            names.iter().filter_map(|name| self.by_relation_name.get(name)).flatten().copied().collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes.into_iter().map(|index| Arc::clone(&self.cubes[index])).collect()
    }
}
