//! A map keyed by a cube's [`Field`].

use crate::model::manifest::Field;
use crate::model::{DimensionId, MeasureId};

#[derive(Clone, Debug)]
pub struct FieldMap<T> {
    dimensions: Vec<Option<T>>,
    measures: Vec<Option<T>>,
}

impl<T> Default for FieldMap<T> {
    fn default() -> Self {
        FieldMap { dimensions: Vec::new(), measures: Vec::new() }
    }
}

impl<T> FieldMap<T> {
    #[inline]
    pub fn get(&self, field: Field) -> Option<&T> {
        match field {
            Field::Dimension(dimension) => self.dimensions.get(dimension.index())?.as_ref(),
            Field::Measure(measure) => self.measures.get(measure.index())?.as_ref(),
        }
    }

    pub fn insert(&mut self, field: Field, item: T) {
        let (slots, index) = match field {
            Field::Dimension(dimension) => (&mut self.dimensions, dimension.index()),
            Field::Measure(measure) => (&mut self.measures, measure.index()),
        };
        slots.resize_with(slots.len().max(index + 1), || None);
        slots[index] = Some(item);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Field, &T)> {
        let dimensions = (0..).map(|index| Field::Dimension(DimensionId(index))).zip(&self.dimensions);
        let measures = (0..).map(|index| Field::Measure(MeasureId(index))).zip(&self.measures);
        dimensions.chain(measures).filter_map(|(field, slot)| Some((field, slot.as_ref()?)))
    }
}

impl<T> FromIterator<(Field, T)> for FieldMap<T> {
    fn from_iter<I: IntoIterator<Item = (Field, T)>>(entries: I) -> Self {
        let mut fields = FieldMap::default();
        entries.into_iter().for_each(|(field, item)| fields.insert(field, item));
        fields
    }
}
