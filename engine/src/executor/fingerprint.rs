//! [`AccessFingerprint`]: the columns and rows that a role may read in the cubes that a statement scans.

use std::sync::Arc;

use super::{ExecutionContext, QueryExecution};
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::scan::{CodeSource, ScanFilter};

/// The readable columns and the evaluated row filters, with the cube versions whose codes the filters are in.
///
/// It is the whole of that and not a digest, so two are equal only when the access is. The only way to get one is from
/// a [`QueryExecution`] that has evaluated its policies.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AccessFingerprint {
    readable_columns: Arc<str>,
    row_filters: Vec<u8>,
}

impl AccessFingerprint {
    pub fn size_bytes(&self) -> usize {
        self.readable_columns.len() + self.row_filters.len()
    }
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    /// `versions` has one entry per block.
    pub fn compute_fingerprint(
        &self,
        readable_columns: Arc<str>,
        versions: &[Arc<CubeVersion>],
    ) -> Result<AccessFingerprint, Miss> {
        let mut row_filters = Vec::new();
        for (node_index, version) in versions.iter().enumerate() {
            row_filters.extend(version.id().to_le_bytes());
            write_filter(
                &self.build_visibility_filter(node_index, version, false, None)?.unwrap_or(ScanFilter::All(Vec::new())),
                &mut row_filters,
            );
        }
        Ok(AccessFingerprint { readable_columns, row_filters })
    }
}

/// Different filters give different bytes.
pub fn write_filter(filter: &ScanFilter, out: &mut Vec<u8>) {
    let mut open = |tag: u8, count: usize| out.extend([tag].into_iter().chain((count as u32).to_le_bytes()));
    match filter {
        ScanFilter::All(terms) | ScanFilter::Any(terms) => {
            open(if matches!(filter, ScanFilter::All(_)) { b'&' } else { b'|' }, terms.len());
            terms.iter().for_each(|term| write_filter(term, out));
        }
        ScanFilter::In(source, codes) => {
            open(b'=', codes.ranges().len());
            out.extend(codes.ranges().iter().flat_map(|range| [range.start, range.end]).flat_map(u32::to_le_bytes));
            out.push(source.dimensions().len() as u8);
            out.extend(source.dimensions().iter().flat_map(|dimension| dimension.0.to_le_bytes()));
            out.push(matches!(source, CodeSource::Mapped(_)).into());
            if let CodeSource::Mapped(mapping) = source {
                out.extend(mapping.codes.len().to_le_bytes());
                out.extend(mapping.codes.iter().flat_map(|code| code.0.to_le_bytes()));
                out.extend(mapping.sparse_combinations.iter().flatten().flat_map(|it| it.to_le_bytes()));
            }
        }
    }
}
