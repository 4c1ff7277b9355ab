//! Binds a reference to a whole row, `t` or `t.*`, as the argument of `count` or of a JSON function.
//!
//! Those functions see only a row's field names and values, so an anonymous record can stand for it. Where an outer join
//! finds no row the reference is NULL, not a record of NULLs, so only `count` of a table is bound there.

use sqlparser::ast;

use super::call::SyntaxBuilder;
use super::scope::{ColumnResolution, RangeEntry, Scope};
use super::{Binder, to_typed_expr};
use crate::lexer::keywords::KeywordSet;
use crate::lexer::quote;
use crate::miss::Miss;
use crate::sql::tree::{Expr, ExprRole};

static JSON_FUNCTIONS: KeywordSet = KeywordSet::new(
    "json_agg json_build_object json_object_agg jsonb_agg jsonb_build_object jsonb_object_agg row_to_json to_json to_jsonb",
);

impl Binder<'_> {
    /// `None` unless `argument` is a whole row. `is_plain_count` is for `count` without DISTINCT.
    pub(super) fn bind_whole_row(
        &mut self,
        function: &str,
        is_plain_count: bool,
        argument: &ast::FunctionArgExpr,
        scope: &Scope,
    ) -> Result<Option<Expr>, Miss> {
        let name = match argument {
            ast::FunctionArgExpr::QualifiedWildcard(name) if let (None, name) = super::split_object_name(name)? => name,
            ast::FunctionArgExpr::Expr(ast::Expr::Identifier(name)) if !scope.may_be_column(&name.value) => name,
            _ => return Ok(None),
        };
        let Some(range) = scope.namespace.ranges.iter().find(|range| range.name == name.value) else { return Ok(None) };
        self.references.push(ColumnResolution { depth: scope.depth(), may_be_outer: false });
        match range {
            RangeEntry { table: Some(table), .. } if is_plain_count => Ok(Some(Expr::create_presence_column(*table))),
            RangeEntry { opaque_relation: None, is_nullable: false, .. }
                if is_plain_count || JSON_FUNCTIONS.contains(function) =>
            {
                self.build_record(range).map(Some)
            }
            _ => Err(Miss::Unsupported("a whole row outside count and the JSON functions")),
        }
    }

    fn build_record(&mut self, range: &RangeEntry) -> Result<Expr, Miss> {
        let mut template = SyntaxBuilder::new("(SELECT COALESCE(whole.*) FROM (SELECT ");
        for (index, (name, expr)) in range.columns.iter().enumerate() {
            template = template.text(if index > 0 { ", " } else { "" }).argument(to_typed_expr(self.copy_expr(expr)?));
            template = template.text(&format!(" AS {}", quote::identifier(name)));
        }
        Ok(template.text(") AS whole)").finish(ExprRole::Inseparable))
    }
}
