//! Completes the fix of a miss: plans the statement again on a draft of the cube with each missing part added, until it
//! matches. A miss that no addition removes has no fix.

use std::sync::Arc;

use super::bound_cube::{BoundCube, build_range_entry, collect_cube_columns};
use super::{CubePlanner, list_stored_measures};
use crate::lexer::quote;
use crate::miss::Miss;
use crate::model::grain::GrainSeconds;
use crate::model::text_encoding;
use crate::model::{Dimension, DimensionOrigin, Expression, Function, Measure, Model};
use crate::sql::binder;
use crate::sql::inference::infer_type;
use crate::sql::tree::{Expr, Op, OpaqueSyntax};
use crate::sql::walk::Node;
use crate::value::Type;

/// Each costs one more planning of a statement that is then forwarded.
const MAX_ADDITIONS: usize = 24;

impl CubePlanner {
    /// One `ALTER CUBE` for each cube that has to change. `plan` plans the statement whose miss is `miss`.
    pub(super) fn find_complete_fix(
        &self,
        mut miss: Miss,
        plan: impl Fn(&CubePlanner) -> Result<(), Miss>,
    ) -> Option<String> {
        let (mut draft, mut statements) = (self.clone(), Vec::<(usize, String)>::new());
        for _ in 0..MAX_ADDITIONS {
            let (clause, name) = (miss.format_alter_clause()?, miss.cube()?);
            let index = draft.bound_cubes.iter().position(|cube| cube.model.name == name)?;
            draft.bound_cubes[index] = Arc::new(draft.bound_cubes[index].add_missing_part(&miss)?);
            match statements.iter_mut().find(|(own, _)| *own == index) {
                Some((_, statement)) => *statement += &format!(", {clause}"),
                None => statements.push((index, format!("ALTER CUBE {} {clause}", quote::identifier_if_needed(name)))),
            }
            miss = match plan(&draft) {
                // The columns of other tables are looked up only for a statement that is otherwise matched.
                Ok(()) | Err(Miss::UnknownName(_)) => {
                    return Some(statements.into_iter().map(|(_, sql)| sql).collect::<Vec<_>>().join("; "));
                }
                Err(next) => (next != miss).then_some(next)?,
            };
        }
        None
    }
}

impl BoundCube {
    /// `None` if `ALTER CUBE` would refuse the part.
    fn add_missing_part(&self, miss: &Miss) -> Option<BoundCube> {
        let mut model = Model::clone(&self.model);
        match miss {
            Miss::MissingDimension { column, .. } => {
                let origin = DimensionOrigin::Declared(self.create_draft_dimension(column)?);
                model.dimensions.insert(model.declared_ids().count(), Dimension { name: column.clone(), origin });
            }
            Miss::MissingMeasure { measure, .. } => model.measures.extend(self.create_draft_measures(measure)?),
            _ => return None,
        }
        Some(BoundCube::new(self.id, Arc::new(model), Default::default(), &self.catalog))
    }

    fn bind_definition(&self, sql: &str) -> Option<Expr> {
        let ranges = self.model.table_ids().map(|id| build_range_entry(&self.model, id, &self.catalog));
        binder::bind_expression(sql, ranges.collect(), &self.catalog, None, &mut 0).ok()
    }

    fn create_draft_expression(&self, sql: &str) -> Option<Expression> {
        let expr = self.bind_definition(sql)?;
        let is_variable = |node: Node| match node {
            Node::Expr(Expr::Constant(constant)) => constant.parameter_number().is_some(),
            _ => matches!(node, Node::Query(_)),
        };
        let columns = collect_cube_columns(&expr).into_iter();
        let columns = columns.filter_map(|column| Some((column.relation.cube_table()?, column.name.to_string())));
        let ty = infer_type(&expr, &|part| self.is_json_text(part).then_some(Type::Text));
        (!expr.as_node().any(is_variable)).then(|| Expression {
            sql: sql.to_owned(),
            columns: columns.collect(),
            ty,
            is_hashable: true,
            type_sql: String::new(),
            collation: None,
        })
    }

    fn create_draft_dimension(&self, text: &str) -> Option<Expression> {
        if let Some(Expr::Column(column)) = self.bind_definition(text)
            && text_encoding::find_type_name(self.find_column_info(&column)?.type_signature.0).is_some()
        {
            return self.create_draft_expression(&text_encoding::format_stored_sql(text));
        }
        let grain = text.strip_suffix('\'').and_then(|text| text.rsplit_once(" GRAIN '"));
        let subject = self.create_draft_expression(grain.map_or(text, |(subject, _)| subject))?;
        let sql = match grain {
            Some((subject, width)) => GrainSeconds::parse(width)?.format_call(subject),
            None => text.to_owned(),
        };
        subject.ty.is_some().then_some(Expression { sql, ..subject })
    }

    fn create_draft_measures(&self, text: &str) -> Option<Vec<Measure>> {
        let Expr::Apply(Op::Aggregate { name, distinct }, operands) = self.bind_definition(text)? else { return None };
        let arguments: Vec<_> = operands[1..].iter().map(|argument| self.format_expr(argument)).collect();
        let stored = match Function::find_installed(&name) {
            Some(function) => vec![(function, arguments.first()?.clone())],
            None => list_stored_measures(&name, distinct, &arguments)?,
        };
        let create_measure = |(function, sql): (Function, String)| {
            let is_counted = matches!(function, Function::Count | Function::CountDistinct | Function::ApproxDistinct);
            let is_row = operands[1].as_constructor(OpaqueSyntax::ROW).is_some();
            let is_accepted = match &operands[1] {
                Expr::Column(column) => is_counted || column.ty.is_some(),
                argument => !argument.as_node().depends_on_settings(&self.catalog) && (is_counted || !is_row),
            };
            let key = arguments.get(1).filter(|_| function == Function::SumLast);
            let key = key.and_then(|sql| self.create_draft_expression(sql));
            let argument = Some(self.create_draft_expression(&sql).filter(|_| is_accepted)?);
            Some(Measure { function, argument, key, fields: Vec::new() })
        };
        stored.into_iter().map(create_measure).collect()
    }
}
