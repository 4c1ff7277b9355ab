//! Parquet files with one row group, in which every byte is verified by a checksum before it is decoded.
//!
//! The metastore holds the checksum of the footer, and the footer holds the checksum of each column.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

use super::{FileHandle, Storage, StorageError};

const CHECKSUMS_KEY: &str = "cubegate.checksums";
/// A file ends with the length of its footer and `PAR1`.
const TRAILER_BYTES: usize = 8;
/// About what the footer takes for each column.
const FOOTER_BYTES_PER_COLUMN: usize = 1024;
/// This much of a file's end is read in the hope that it holds the whole footer.
const TAIL_PREFETCH_BYTES: u64 = 8 << 10;

/// Writes named columns, and `notes` in the footer. Each column is encoded before the next is asked for, because an
/// array takes several times the memory of its encoding.
pub fn write(
    storage: &Storage,
    columns: impl IntoIterator<Item = (String, ArrayRef)>,
    key_values: Vec<(&str, String)>,
) -> Result<Arc<FileHandle>, StorageError> {
    let (mut used_names, mut fields, mut chunks) = (HashSet::new(), Vec::new(), Vec::new());
    for (mut name, array) in columns {
        while !used_names.insert(name.clone()) {
            name.push('_');
        }
        let field = Field::new(name, array.data_type().clone(), array.null_count() > 0);
        chunks.push(encode_column(&field, &array)?);
        fields.push(field);
    }
    let size: usize = chunks.iter().map(|chunk| chunk.close().bytes_written as usize).sum();
    let contents = Vec::with_capacity(size + FOOTER_BYTES_PER_COLUMN * fields.len());
    let writer =
        ArrowWriter::try_new(contents, Arc::new(Schema::new(fields)), Some(build_writer_properties().build()))?;
    let (mut writer, _) = writer.into_serialized_writer()?;
    let mut group = writer.next_row_group()?;
    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
    group.close()?;
    writer.flush().map_err(ParquetError::from)?;
    let checksums = writer.flushed_row_groups().iter().flat_map(|group| group.columns()).map(|column| {
        let (start, len) = column.byte_range();
        crc32fast::hash(&writer.inner()[start as usize..][..len as usize])
    });
    for (key, text) in [(CHECKSUMS_KEY, join_tokens(checksums))].into_iter().chain(key_values) {
        writer.append_key_value_metadata(KeyValue::new(key.to_owned(), text));
    }
    let contents = writer.into_inner()?;
    let (rest, trailer) = contents.split_at(contents.len() - TRAILER_BYTES);
    let checksum = crc32fast::hash(&rest[rest.len() - footer_len(trailer)..]);
    storage.write_file(contents, checksum)
}

/// A note of several words.
pub fn join_tokens(words: impl Iterator<Item = impl ToString>) -> String {
    words.map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}

fn encode_column(field: &Field, array: &ArrayRef) -> Result<ArrowColumnChunk, ParquetError> {
    let properties = match field.data_type() {
        DataType::Dictionary(..) => build_writer_properties().set_dictionary_enabled(true),
        DataType::Boolean | DataType::Float64 | DataType::LargeUtf8 | DataType::LargeBinary => {
            build_writer_properties()
        }
        _ => build_writer_properties().set_encoding(Encoding::DELTA_BINARY_PACKED),
    };
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let unwritten =
        ArrowWriter::try_new_with_options(io::sink(), Arc::new(Schema::new([Arc::new(field.clone())])), options)?;
    let mut writer = unwritten.into_serialized_writer()?.1.create_column_writers(0)?.remove(0);
    compute_leaves(field, array)?.iter().try_for_each(|leaf| writer.write(leaf))?;
    writer.close()
}

fn build_writer_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_write_batch_size(1 << 14)
        .set_data_page_row_count_limit(1 << 17)
        .set_dictionary_enabled(false)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None)
}

fn footer_len(trailer: &[u8]) -> usize {
    u32::from_le_bytes([trailer[0], trailer[1], trailer[2], trailer[3]]) as usize
}

pub struct Footer<'a> {
    handle: &'a FileHandle,
    metadata: Arc<ParquetMetaData>,
}

impl<'a> Footer<'a> {
    /// The checked bytes of a footer. `tail` gives a file's size, and so many of its last bytes or as many as it has.
    pub fn read(
        handle: &FileHandle,
        tail: impl Fn(u64) -> Result<(u64, Vec<u8>), StorageError>,
    ) -> Result<Vec<u8>, StorageError> {
        let (size, mut end) = tail(TAIL_PREFETCH_BYTES)?;
        let trailer = end.last_chunk::<TRAILER_BYTES>().filter(|_| size == handle.description.size_bytes);
        let len = footer_len(trailer.ok_or_else(|| handle.corruption_error("its size has changed"))?) + TRAILER_BYTES;
        if len > end.len() {
            end = tail(len as u64)?.1;
        }
        let footer = end.len().checked_sub(len).map(|start| &end[start..end.len() - TRAILER_BYTES]);
        let footer = footer.filter(|footer| crc32fast::hash(footer) == handle.description.checksum);
        Ok(footer.ok_or_else(|| handle.corruption_error("the checksum of its footer is wrong"))?.to_vec())
    }

    /// Opens a local file, and reads the checked bytes of its footer.
    pub fn read_from_path(handle: &FileHandle, path: &Path) -> Result<(File, Vec<u8>), StorageError> {
        let file = File::open(path).map_err(|cause| handle.io_error(cause))?;
        let size = file.metadata().map_err(|cause| handle.io_error(cause))?.len();
        let tail = |len: u64| Ok((size, read_range(handle, &file, size.saturating_sub(len), len.min(size))?));
        let footer = Footer::read(handle, tail)?;
        Ok((file, footer))
    }

    pub fn decode(handle: &'a FileHandle, footer: &[u8]) -> Result<Footer<'a>, StorageError> {
        let metadata =
            ParquetMetaDataReader::decode_metadata(footer).map_err(|error| handle.corruption_error(error))?;
        Ok(Footer { handle, metadata: Arc::new(metadata) })
    }

    pub fn row_count(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    /// Each word of a note, as `parse` reads it.
    pub fn parse_metadata<T>(&self, key: &str, parse: impl FnMut(&str) -> Option<T>) -> Result<Vec<T>, StorageError> {
        let key_values = self.metadata.file_metadata().key_value_metadata();
        let text = key_values.and_then(|key_values| key_values.iter().find(|note| note.key == key)?.value.as_deref());
        let words = text.and_then(|text| text.split_whitespace().map(parse).collect());
        words.ok_or_else(|| self.handle.corruption_error(format!("\"{key}\" is missing or malformed")))
    }
}

pub struct ParquetReader<'a> {
    pub footer: Footer<'a>,
    file: File,
}

impl<'a> ParquetReader<'a> {
    pub fn open(handle: &'a FileHandle, path: &Path) -> Result<ParquetReader<'a>, StorageError> {
        let (file, footer) = Footer::read_from_path(handle, path)?;
        Ok(ParquetReader { footer: Footer::decode(handle, &footer)?, file })
    }

    /// Checks a file's size and every checksum, and gives its rows.
    pub fn verify_file(handle: &FileHandle, path: &Path) -> Result<usize, StorageError> {
        let reader = ParquetReader::open(handle, path)?;
        reader.verify_columns(0..reader.footer.metadata.row_groups().first().map_or(0, |group| group.num_columns()))?;
        Ok(reader.footer.row_count())
    }

    fn verify_columns(&self, positions: impl Iterator<Item = usize>) -> Result<(), StorageError> {
        let Footer { handle, metadata } = &self.footer;
        let checksums = self.footer.parse_metadata(CHECKSUMS_KEY, |word| word.parse::<u32>().ok())?;
        for position in positions {
            let checksum = checksums.get(position).ok_or_else(|| handle.corruption_error("a column is missing"))?;
            let (start, len) = metadata.row_group(0).column(position).byte_range();
            if crc32fast::hash(&read_range(handle, &self.file, start, len)?) != *checksum {
                return Err(handle.corruption_error("the checksum of a column is wrong"));
            }
        }
        Ok(())
    }

    /// The columns at ascending `positions`, of a file that has rows.
    pub fn read_columns(&self, positions: impl Iterator<Item = usize> + Clone) -> Result<Vec<ArrayRef>, StorageError> {
        self.verify_columns(positions.clone())?;
        let decode = || -> Result<_, ParquetError> {
            let metadata = ArrowReaderMetadata::try_new(self.footer.metadata.clone(), ArrowReaderOptions::new())?;
            let projection = ProjectionMask::roots(metadata.parquet_schema(), positions);
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.try_clone()?, metadata);
            let builder = builder.with_projection(projection).with_batch_size(self.footer.row_count());
            Ok(builder.build()?.next().transpose()?.map(|batch| batch.columns().to_vec()).unwrap_or_default())
        };
        // The checksums were right, so an error of the operating system is not damage.
        decode().map_err(|error| match error {
            ParquetError::External(cause) if cause.is::<io::Error>() => {
                self.footer.handle.io_error(io::Error::other(cause))
            }
            error => self.corruption_error(error),
        })
    }

    pub fn corruption_error(&self, problem: impl ToString) -> StorageError {
        self.footer.handle.corruption_error(problem)
    }
}

fn read_range(handle: &FileHandle, file: &File, start: u64, len: u64) -> Result<Vec<u8>, StorageError> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, start).map_err(|cause| handle.io_error(cause))?;
    Ok(bytes)
}
