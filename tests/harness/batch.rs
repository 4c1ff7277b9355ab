//! Frontend messages, gathered to be sent in one write.

/// A format code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FormatCode {
    Text = 0,
    Binary = 1,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// The type to declare, or 0 to have it inferred.
    pub oid: u32,
    pub format_code: FormatCode,
    pub value: Option<Vec<u8>>,
}

impl Parameter {
    pub const NULL: Parameter = Parameter { oid: 0, format_code: FormatCode::Text, value: None };

    pub fn text(value: &str) -> Parameter {
        Parameter { value: Some(value.into()), ..Parameter::NULL }
    }

    pub fn binary(oid: u32, value: &[u8]) -> Parameter {
        Parameter { oid, format_code: FormatCode::Binary, value: Some(value.into()) }
    }
}

#[derive(Clone, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    /// How many ReadyForQuery messages these are answered with.
    pub(super) ready_count: usize,
}

impl Batch {
    pub fn new() -> Batch {
        Batch::default()
    }

    /// Parse, Bind, Describe, Execute and Sync of an unnamed statement, as most drivers send one.
    pub fn extended(sql: &str, parameters: &[Parameter], result_formats: FormatCode) -> Batch {
        let oids: Vec<u32> = parameters.iter().map(|parameter| parameter.oid).collect();
        Batch::new()
            .parse("", sql, &oids)
            .bind("", "", parameters, &[result_formats])
            .describe_portal("")
            .execute("", 0)
            .sync()
    }

    pub fn query(self, sql: impl AsRef<[u8]>) -> Batch {
        self.message(b'Q', &[sql.as_ref(), b"\0"])
    }

    pub fn parse(self, statement: &str, sql: &str, oids: &[u32]) -> Batch {
        let oids = encode_list(oids, |oid| oid.to_be_bytes().into());
        self.message(b'P', &[statement.as_bytes(), b"\0", sql.as_bytes(), b"\0", &oids])
    }

    pub fn bind(self, portal: &str, statement: &str, parameters: &[Parameter], result_formats: &[FormatCode]) -> Batch {
        let format_codes = encode_list(parameters, |parameter| vec![0, parameter.format_code as u8]);
        let values = encode_list(parameters, |parameter| match &parameter.value {
            Some(value) => [&(value.len() as i32).to_be_bytes(), &value[..]].concat(),
            None => (-1i32).to_be_bytes().into(),
        });
        let result_formats = encode_list(result_formats, |format_code| vec![0, *format_code as u8]);
        self.message(
            b'B',
            &[portal.as_bytes(), b"\0", statement.as_bytes(), b"\0", &format_codes, &values, &result_formats],
        )
    }

    pub fn describe_statement(self, statement: &str) -> Batch {
        self.message(b'D', &[b"S", statement.as_bytes(), b"\0"])
    }

    pub fn describe_portal(self, portal: &str) -> Batch {
        self.message(b'D', &[b"P", portal.as_bytes(), b"\0"])
    }

    /// A `row_limit` of 0 asks for every row.
    pub fn execute(self, portal: &str, row_limit: i32) -> Batch {
        self.message(b'E', &[portal.as_bytes(), b"\0", &row_limit.to_be_bytes()])
    }

    pub fn close_statement(self, statement: &str) -> Batch {
        self.message(b'C', &[b"S", statement.as_bytes(), b"\0"])
    }

    pub fn close_portal(self, portal: &str) -> Batch {
        self.message(b'C', &[b"P", portal.as_bytes(), b"\0"])
    }

    pub fn flush(self) -> Batch {
        self.message(b'H', &[])
    }

    pub fn sync(self) -> Batch {
        self.message(b'S', &[])
    }

    /// Any message, from its tag and the parts of its body.
    pub fn message(mut self, tag: u8, parts: &[&[u8]]) -> Batch {
        let body = parts.concat();
        self.bytes.push(tag);
        self.bytes.extend((body.len() as i32 + 4).to_be_bytes());
        self.bytes.extend(body);
        self.ready_count += usize::from(matches!(tag, b'Q' | b'S' | b'F'));
        self
    }
}

fn encode_list<T>(items: &[T], encode: impl Fn(&T) -> Vec<u8>) -> Vec<u8> {
    (items.len() as u16).to_be_bytes().into_iter().chain(items.iter().flat_map(encode)).collect()
}
