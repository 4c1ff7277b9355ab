//! Applies the `ADD` and `DROP` actions of `ALTER CUBE`. The result is a new definition, which is resolved and
//! validated like any other.

use cubegate_engine::model::{
    AggregationGroup, CuboidDesign, Dimension, DimensionId, DimensionOrigin, Expression, Function, Model,
};

use super::column_references::replace_column_references;
use super::definition::{ColumnName, DimensionText, MeasureText, ParsedDefinition, TableName};
use super::names::{self, is_same_expression};
use crate::error::{PgError, SqlState};

#[derive(Clone, Debug)]
pub enum AlterAction {
    Add(DefinitionPart),
    Drop(DefinitionPart),
    AddJoin(TableName),
}

#[derive(Clone, Debug)]
pub enum DefinitionPart {
    Dimension(DimensionText),
    /// What one declared measure stores, its own function first.
    Measure(Vec<MeasureText>),
    Cuboid(Vec<String>),
    Group(AggregationGroup<String>),
    DetailIndex(Vec<String>),
}

/// A model with some of its parts struck out.
struct RemainingDefinition {
    model: Model,
    dimensions: Vec<DimensionId>,
    measures: Vec<MeasureText>,
}

/// What is dropped goes first, so that one statement can replace a part. Adding what is there changes nothing.
pub fn apply_actions(model: &Model, changes: &[AlterAction]) -> Result<ParsedDefinition, PgError> {
    let measures = ParsedDefinition::from_model(model, Vec::new()).measures;
    let mut remaining =
        RemainingDefinition { model: model.clone(), dimensions: model.declared_ids().collect(), measures };
    for change in changes {
        if let AlterAction::Drop(part) = change {
            remaining.drop_part(part)?;
        }
    }
    let mut definition =
        ParsedDefinition { measures: remaining.measures, ..ParsedDefinition::from_model(&remaining.model, Vec::new()) };
    definition.dimensions = remaining.dimensions.iter().map(|id| definition.dimensions[id.index()].clone()).collect();
    let kept_count = definition.dimensions.len();
    for change in changes {
        match change {
            AlterAction::Add(part) => add_part(&mut definition, part.clone()),
            AlterAction::AddJoin(lookup) => definition.tables.push(lookup.clone()),
            AlterAction::Drop(_) => {}
        }
    }
    super::grain::add_day_grains(&mut definition.dimensions, kept_count);
    definition.finalize()
}

/// A copy of `model` whose expressions qualify each column, so that the columns of a new lookup make none ambiguous.
pub fn qualify_columns(model: &Model) -> Model {
    let qualify = |expression: &mut Expression| {
        expression.sql = replace_column_references(&expression.sql, |reference| {
            let (table, column) = expression.columns.iter().find(|(_, column)| *column == reference.name)?;
            reference.table.is_none().then(|| ColumnName::from_table(model.table(*table), column).to_string())
        });
    };
    let mut qualified = model.clone();
    for Dimension { name, origin } in &mut qualified.dimensions {
        if let DimensionOrigin::Declared(expression) = origin {
            let is_named_by_text = *name == expression.sql && expression.as_bare_column().is_none();
            qualify(expression);
            if is_named_by_text {
                name.clone_from(&expression.sql);
            }
        }
    }
    let measures = qualified.measures.iter_mut();
    let arguments = measures.flat_map(|it| it.argument.iter_mut().chain(&mut it.key).chain(&mut it.fields));
    arguments.chain(&mut qualified.filter).for_each(qualify);
    qualified
}

fn add_part(definition: &mut ParsedDefinition, part: DefinitionPart) {
    match part {
        DefinitionPart::Dimension(new) => {
            let is_duplicate = |own: &DimensionText| new.name.is_none() && is_same_expression(&own.sql, &new.sql);
            if !definition.dimensions.iter().any(is_duplicate) {
                definition.dimensions.push(new);
            }
        }
        DefinitionPart::Measure(mut stored) => {
            stored.retain(|new| !definition.measures.iter().any(|own| is_same_measure(own, new)));
            definition.measures.extend(stored);
        }
        DefinitionPart::Cuboid(order) => definition.design.cuboids.push(order),
        DefinitionPart::Group(group) => definition.design.groups.push(group),
        DefinitionPart::DetailIndex(order) => definition.design.detail_indexes.push(order),
    }
}

fn is_same_measure(left: &MeasureText, right: &MeasureText) -> bool {
    is_same_expression(&left.to_string(), &right.to_string())
}

impl RemainingDefinition {
    fn drop_part(&mut self, part: &DefinitionPart) -> Result<(), PgError> {
        let Model { dimensions, tables, design, .. } = &mut self.model;
        let list = |references: &[String]| names::resolve_dimension_list(references, dimensions, tables);
        match part {
            DefinitionPart::Dimension(text) => {
                let id = names::find_dimension(&text.sql, dimensions, tables)?;
                self.dimensions.retain(|&own| own != id);
                *design = remove_dimension(design, id);
                Ok(())
            }
            DefinitionPart::Measure(stored) => self.drop_measure(stored),
            DefinitionPart::Cuboid(order) => {
                remove_matching_item(&mut design.cuboids, &list(order)?, Clone::clone, "cuboid")
            }
            DefinitionPart::DetailIndex(order) => {
                remove_matching_item(&mut design.detail_indexes, &list(order)?, Clone::clone, "detail index")
            }
            DefinitionPart::Group(group) => {
                let members = |group: &AggregationGroup| {
                    group.dimensions.iter().chain(group.constrained_dimensions()).copied().collect()
                };
                remove_matching_item(
                    &mut design.groups,
                    &group.try_map(&mut |it| list(it))?,
                    members,
                    "aggregation group",
                )
            }
        }
    }

    fn drop_measure(&mut self, stored: &[MeasureText]) -> Result<(), PgError> {
        let Some(own) = stored.first() else { return Err(dependent_measure_error("count(*)", "every cube")) };
        let found = self.measures.iter().position(|other| is_same_measure(other, own));
        let dropped = self.measures.remove(found.ok_or_else(|| missing_part_error(&format!("measure {own}")))?);
        let is_sibling = |other: &MeasureText, functions: &[Function]| {
            functions.contains(&other.function) && other.argument == dropped.argument
        };
        let dependants: &[Function] = match dropped.function {
            Function::Count => &[Function::Sum, Function::Variance],
            Function::Sum => &[Function::Variance],
            _ => &[],
        };
        if let Some(other) = self.measures.iter().find(|other| is_sibling(other, dependants)) {
            return Err(dependent_measure_error(&dropped.to_string(), &other.to_string()));
        }
        self.measures.retain(|other| dropped.function != Function::Sum || !is_sibling(other, &[Function::Count]));
        Ok(())
    }
}

/// Removes the item that is `wanted`, or else the first that has the same dimensions.
fn remove_matching_item<T: PartialEq>(
    items: &mut Vec<T>,
    target: &T,
    members: impl Fn(&T) -> Vec<DimensionId>,
    what: &str,
) -> Result<(), PgError> {
    let set = |item| members(item).into_iter().collect::<std::collections::BTreeSet<_>>();
    let found = items.iter().position(|it| it == target).or_else(|| items.iter().position(|it| set(it) == set(target)));
    items.remove(found.ok_or_else(|| missing_part_error(&format!("such {what}")))?);
    Ok(())
}

/// Every list goes on without the dimension, unless nothing is left of it.
fn remove_dimension(design: &CuboidDesign, id: DimensionId) -> CuboidDesign {
    let Ok(mut design) = design
        .try_map(|list| Ok::<_, std::convert::Infallible>(list.iter().copied().filter(|&own| own != id).collect()));
    let rules = design.groups.iter_mut().flat_map(|group| [&mut group.hierarchies, &mut group.joints]);
    rules.chain([&mut design.cuboids, &mut design.detail_indexes]).for_each(|lists| lists.retain(|it| !it.is_empty()));
    design.groups.retain(|group| group.dimensions.iter().chain(group.constrained_dimensions()).next().is_some());
    design
}

fn missing_part_error(what: &str) -> PgError {
    PgError::new(SqlState::UNDEFINED_OBJECT, format!("the cube's definition has no {what}"))
        .hint("SHOW CREATE CUBE prints the definition.")
}

fn dependent_measure_error(measure: &str, by: &str) -> PgError {
    PgError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, format!("cannot drop {measure} because {by} needs it"))
        .hint("Leave it, or drop what needs it first.")
}
