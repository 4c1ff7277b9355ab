//! Reads the parse tree that PostgreSQL stores for a view.
//!
//! It looks like `{OPEXPR :opfuncid 65 :args ({VAR :varno 1 ..} {CONST ..})}`. Fields come and go between versions, so
//! they are read by name. Nodes are kept in one list, parents first, so that no depth of nesting needs recursion.

use std::ops::Range;
use std::str::FromStr;

pub struct ParseTree<'a> {
    nodes: Vec<ParseNode<'a>>,
}

pub struct ParseNode<'a> {
    pub kind: &'a str,
    /// The field of its parent that it is in.
    pub field: &'a str,
    /// Each field's first word.
    field_values: Vec<(&'a str, &'a str)>,
    /// Where its descendants are in the list.
    descendants: Range<usize>,
}

impl<'a> ParseTree<'a> {
    pub fn parse(text: &'a str) -> Option<ParseTree<'a>> {
        let mut nodes: Vec<ParseNode> = Vec::new();
        // The open nodes, each with the field being read and whether that has yet to get its first word.
        let mut open: Vec<(usize, &str, bool)> = Vec::new();
        let mut words = tokenize_tree(text);
        while let Some(word) = words.next() {
            match (word, open.last_mut()) {
                ("{", parent) => {
                    let field = parent.map_or("", |(_, field, is_empty)| {
                        *is_empty = false;
                        field
                    });
                    open.push((nodes.len(), "", false));
                    let next = nodes.len() + 1;
                    nodes.push(ParseNode {
                        kind: words.next()?,
                        field,
                        field_values: Vec::new(),
                        descendants: next..next,
                    });
                }
                ("}", _) => {
                    let end = nodes.len();
                    nodes[open.pop()?.0].descendants.end = end;
                }
                (_, Some((node, field, is_empty @ true))) => {
                    nodes[*node].field_values.push((field, word));
                    *is_empty = false;
                }
                (_, Some((_, field, is_empty))) if word.starts_with(':') => (*field, *is_empty) = (&word[1..], true),
                _ => {}
            }
        }
        (open.is_empty() && !nodes.is_empty()).then_some(ParseTree { nodes })
    }

    pub fn root(&self) -> &ParseNode<'a> {
        &self.nodes[0]
    }

    pub fn descendants(&self, node: &ParseNode) -> &[ParseNode<'a>] {
        &self.nodes[node.descendants.clone()]
    }

    /// The nodes in one field of `node`.
    pub fn children(&self, node: &ParseNode, field: &'a str) -> impl Iterator<Item = &ParseNode<'a>> + use<'a, '_> {
        let mut rest = node.descendants.clone();
        let all = std::iter::from_fn(move || {
            let child = &self.nodes[rest.next()?];
            rest.start = child.descendants.end;
            Some(child)
        });
        all.filter(move |child| child.field == field)
    }

    /// The type of an expression, as PostgreSQL's `exprType` finds it.
    pub fn get_type_oid(&self, node: &ParseNode) -> Option<u32> {
        const BOOL: u32 = 16;
        const FIELDS: [&str; 13] = [
            "vartype",
            "consttype",
            "funcresulttype",
            "opresulttype",
            "resulttype",
            "casetype",
            "coalescetype",
            "minmaxtype",
            "array_typeid",
            "refrestype",
            "typeId",
            "aggtype",
            "wintype",
        ];
        let node = std::iter::once(node).chain(self.descendants(node)).find(|node| node.kind != "COLLATEEXPR")?;
        match node.kind {
            "BOOLEXPR" | "NULLTEST" | "BOOLEANTEST" | "SCALARARRAYOPEXPR" => Some(BOOL),
            _ => FIELDS.iter().find_map(|field| node.get(field)),
        }
    }
}

impl ParseNode<'_> {
    pub fn get<T: FromStr>(&self, field: &str) -> Option<T> {
        self.field_values.iter().find(|(name, _)| *name == field)?.1.parse().ok()
    }
}

/// Splits as PostgreSQL's `pg_strtok` does: brackets stand alone, and a backslash protects the next character.
fn tokenize_tree(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let mut is_escaped = false;
        let end = text.bytes().position(|byte| {
            let ends = !is_escaped && b" \n\t(){}".contains(&byte);
            is_escaped = !is_escaped && byte == b'\\';
            ends
        });
        let (word, rest) = text.split_at(end.map_or(text.len(), |end| end.max(1)));
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_not_parsed_as_structure() {
        let text = r#"({A :name :relid :names ("x\ \{" "é") :args ({B :arg {C}} {D :n 2}) :relid 7})"#;
        let tree = ParseTree::parse(text).unwrap();
        assert_eq!(tree.root().get("relid"), Some(7));
        assert_eq!(tree.children(tree.root(), "args").map(|node| node.kind).collect::<Vec<_>>(), ["B", "D"]);
    }
}
