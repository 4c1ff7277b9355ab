//! Frontend messages: decoded from the client, and encoded for the upstream.
//!
//! A message that fails to decode is forwarded, so that the upstream reports the error.

use bytes::{BufMut, BytesMut};

use super::frame::{self, BodyReader, put_string};

pub const QUERY: u8 = b'Q';
pub const PARSE: u8 = b'P';
pub const BIND: u8 = b'B';
pub const DESCRIBE: u8 = b'D';
pub const EXECUTE: u8 = b'E';
pub const CLOSE: u8 = b'C';
pub const FLUSH: u8 = b'H';
pub const SYNC: u8 = b'S';
pub const FUNCTION_CALL: u8 = b'F';
pub const COPY_DATA: u8 = b'd';
pub const COPY_DONE: u8 = b'c';
pub const COPY_FAIL: u8 = b'f';
pub const TERMINATE: u8 = b'X';

/// The text of a Query, if it is UTF-8.
pub fn parse_query_text(body: &[u8]) -> Option<&str> {
    let mut reader = BodyReader(body);
    let sql = str::from_utf8(reader.read_string()?).ok()?;
    reader.finish(sql)
}

pub fn write_query(out: &mut BytesMut, sql: &str) {
    frame::write_frame(out, QUERY, |out| put_string(out, sql));
}

/// A message without a body.
pub fn write_empty_message(out: &mut BytesMut, tag: u8) {
    frame::write_frame(out, tag, |_| {});
}

pub struct Parse<'a> {
    pub name: &'a [u8],
    pub sql: &'a str,
    pub parameter_types: Vec<u32>,
}

impl<'a> Parse<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut reader = BodyReader(body);
        let (name, sql) = (reader.read_string()?, str::from_utf8(reader.read_string()?).ok()?);
        let parameter_types = reader.read_list(BodyReader::read_u32)?;
        reader.finish(Parse { name, sql, parameter_types })
    }

    pub fn write(&self, out: &mut BytesMut) {
        frame::write_frame(out, PARSE, |out| {
            put_string(out, self.name);
            put_string(out, self.sql);
            out.put_u16(self.parameter_types.len() as u16);
            self.parameter_types.iter().for_each(|&oid| out.put_u32(oid));
        });
    }
}

/// Which values of a list are binary: no code means none, and one code stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FormatCodes(pub Vec<bool>);

impl FormatCodes {
    pub fn binary() -> Self {
        FormatCodes(vec![true])
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()).is_some_and(|&binary| binary)
    }

    /// Whether the upstream would accept these codes for so many values.
    pub fn is_valid_for(&self, count: usize) -> bool {
        self.0.len() <= 1 || self.0.len() == count
    }

    fn read(reader: &mut BodyReader) -> Option<Self> {
        reader
            .read_list(|reader| reader.read_i16().filter(|code| matches!(code, 0 | 1)).map(|code| code == 1))
            .map(FormatCodes)
    }

    fn write(&self, out: &mut BytesMut) {
        out.put_u16(self.0.len() as u16);
        self.0.iter().for_each(|&binary| out.put_u16(binary.into()));
    }
}

#[derive(Clone, Debug, Default)]
pub struct BindParameters<'a> {
    pub formats: FormatCodes,
    pub values: Vec<Option<&'a [u8]>>,
}

pub struct Bind<'a> {
    pub portal: &'a [u8],
    pub statement: &'a [u8],
    pub parameters: BindParameters<'a>,
    pub result_formats: FormatCodes,
}

impl<'a> Bind<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut reader = BodyReader(body);
        let (portal, statement) = (reader.read_string()?, reader.read_string()?);
        let parameters = BindParameters {
            formats: FormatCodes::read(&mut reader)?,
            values: reader.read_list(BodyReader::read_value)?,
        };
        let result_formats = FormatCodes::read(&mut reader)?;
        let is_valid = parameters.formats.is_valid_for(parameters.values.len());
        reader.finish(Bind { portal, statement, parameters, result_formats }).filter(|_| is_valid)
    }
}

pub fn write_bind(
    out: &mut BytesMut,
    portal: &[u8],
    statement: &[u8],
    parameters: &BindParameters,
    result_formats: &FormatCodes,
) {
    frame::write_frame(out, BIND, |out| {
        put_string(out, portal);
        put_string(out, statement);
        parameters.formats.write(out);
        out.put_u16(parameters.values.len() as u16);
        for value in &parameters.values {
            out.put_i32(value.map_or(-1, |bytes| bytes.len() as i32));
            out.put_slice(value.unwrap_or_default());
        }
        result_formats.write(out);
    });
}

/// What a Describe or a Close is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageTarget<'a> {
    Statement(&'a [u8]),
    Portal(&'a [u8]),
}

impl<'a> MessageTarget<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut reader = BodyReader(body);
        let target = match (reader.read_u8()?, reader.read_string()?) {
            (b'S', name) => MessageTarget::Statement(name),
            (b'P', name) => MessageTarget::Portal(name),
            _ => return None,
        };
        reader.finish(target)
    }

    pub fn write(self, out: &mut BytesMut, tag: u8) {
        let (kind, name) = match self {
            MessageTarget::Statement(name) => (b'S', name),
            MessageTarget::Portal(name) => (b'P', name),
        };
        frame::write_frame(out, tag, |out| {
            out.put_u8(kind);
            put_string(out, name);
        });
    }
}

pub struct Execute<'a> {
    pub portal: &'a [u8],
    pub row_limit: Option<usize>,
}

impl<'a> Execute<'a> {
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let mut reader = BodyReader(body);
        let portal = reader.read_string()?;
        let row_limit = usize::try_from(reader.read_i32()?).ok().filter(|&limit| limit > 0);
        reader.finish(Execute { portal, row_limit })
    }
}

/// Runs a portal to its end.
pub fn write_execute(out: &mut BytesMut, portal: &[u8]) {
    frame::write_frame(out, EXECUTE, |out| {
        put_string(out, portal);
        out.put_i32(0);
    });
}
