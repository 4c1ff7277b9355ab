//! Bytes from either side of a connection. What is decoded must encode to the same bytes.

#![no_main]

use bytes::BytesMut;
use cubegate::protocol::backend::{self, RowDescription};
use cubegate::protocol::frame::Frame;
use cubegate::protocol::frontend::{self, Bind, Execute, MessageTarget, Parse};
use cubegate::proxy::protocol_state::{PendingRequest, ProtocolState};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut state = ProtocolState::default();
    for frame in Frame::parse_all(bytes) {
        decode(frame.body);
        // The two sides share some tags, so the high bit says which one speaks.
        if frame.tag.is_ascii() {
            state.record_request(PendingRequest::visible(frame.tag));
        } else {
            state.record_response(frame.tag & 0x7f, frame.body);
        }
    }
    decode(bytes);
});

fn decode(body: &[u8]) {
    let encodes_again = |write: &dyn Fn(&mut BytesMut)| {
        let mut out = BytesMut::new();
        write(&mut out);
        assert_eq!(Frame::parse_first(&out).map(|frame| frame.body), Some(body));
    };
    if let Some(sql) = frontend::parse_query_text(body) {
        encodes_again(&|out| frontend::write_query(out, sql));
    }
    if let Some(parse) = Parse::read(body) {
        encodes_again(&|out| parse.write(out));
    }
    if let Some(bind) = Bind::read(body) {
        encodes_again(&|out| {
            frontend::write_bind(out, bind.portal, bind.statement, &bind.parameters, &bind.result_formats)
        });
    }
    if let Some(target) = MessageTarget::read(body) {
        encodes_again(&|out| target.write(out, frontend::CLOSE));
    }
    Execute::read(body);
    RowDescription::read(body);
    backend::parse_data_row(body);
    backend::read_error(body);
}
