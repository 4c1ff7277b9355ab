//! Message transcripts, and a seeded comparison with a model of the server.

use std::collections::VecDeque;

use super::{PendingRequest, ProtocolState, TransactionStatus};

/// Each character is a message tag.
fn send(state: &mut ProtocolState, tags: &str) {
    tags.bytes().for_each(|tag| state.record_request(PendingRequest::visible(tag)));
}

/// ReadyForQuery reports no transaction.
fn receive(state: &mut ProtocolState, tags: &str) {
    tags.bytes().for_each(|tag| _ = state.record_response(tag, if tag == b'Z' { b"I" } else { b"" }));
}

fn is_idle(state: &ProtocolState) -> bool {
    state.is_drained() && !state.is_skipping_or_copying() && !state.has_open_batch()
}

#[test]
fn an_error_discards_requests_up_to_the_next_sync() {
    let mut state = ProtocolState::default();
    send(&mut state, "PBE");
    receive(&mut state, "1E");
    send(&mut state, "Q");
    assert!(state.is_drained() && state.is_skipping_or_copying());
    send(&mut state, "S");
    assert!(!state.is_drained());
    receive(&mut state, "Z");
    assert!(is_idle(&state));
}

#[test]
fn a_sync_that_is_sent_before_the_copy_data_gets_no_reply() {
    let mut state = ProtocolState::default();
    send(&mut state, "PBES");
    receive(&mut state, "12G");
    assert!(state.is_skipping_or_copying());
    send(&mut state, "ddcS");
    receive(&mut state, "CZ");
    assert!(is_idle(&state));
}

#[test]
fn a_failed_copy_with_a_sync_among_its_data_cannot_be_followed() {
    let mut state = ProtocolState::default();
    send(&mut state, "Q");
    receive(&mut state, "G");
    send(&mut state, "dSdc");
    receive(&mut state, "EZ");
    assert!(state.is_skipping_or_copying());
}

#[test]
fn the_reply_to_a_hidden_request_is_shown_only_if_it_is_an_error() {
    let mut state = ProtocolState::default();
    "CP".bytes().for_each(|tag| state.record_request(PendingRequest::hidden(tag)));
    assert_eq!((*b"3E").map(|tag| state.record_response(tag, b"")), [false, true]);
}

#[test]
fn the_transaction_status_follows_command_tags_until_a_sync_reports_it() {
    let mut state = ProtocolState::default();
    for (command, expected) in [
        ("SELECT 1\0", TransactionStatus::Implicit),
        ("BEGIN\0", TransactionStatus::Block),
        ("ROLLBACK\0", TransactionStatus::Unknown),
    ] {
        send(&mut state, "BE");
        receive(&mut state, "2");
        state.record_response(b'C', command.as_bytes());
        assert_eq!(state.transaction(), expected, "{command}");
    }
    send(&mut state, "S");
    state.record_response(b'Z', b"E");
    assert_eq!(state.transaction(), TransactionStatus::Failed);
}

/// Answers requests as PostgreSQL does, failing some at random.
#[derive(Default)]
struct ServerModel {
    is_skipping: bool,
    responses: VecDeque<u8>,
}

impl ServerModel {
    fn handle_request(&mut self, tag: u8, fails: bool) {
        self.is_skipping &= tag != b'S';
        let responses = match (tag, fails) {
            _ if self.is_skipping => "",
            (b'H', _) => "",
            (b'S' | b'Q', true) => "EZ",
            (_, true) => "E",
            (b'S', _) => "Z",
            (b'Q', _) => "TDCNCZ",
            (b'P', _) => "1",
            (b'B', _) => "2",
            (b'C', _) => "3",
            (b'D', _) => "tT",
            _ => "DDC",
        };
        self.is_skipping |= responses == "E";
        self.responses.extend(responses.bytes());
    }
}

#[test]
fn the_state_is_drained_exactly_when_the_server_owes_no_response() {
    for seed in 0..500 {
        let (mut rng, mut state, mut server) =
            (fastrand::Rng::with_seed(seed), ProtocolState::default(), ServerModel::default());
        for _ in 0..200 {
            if let Some(tag) = server.responses.pop_front_if(|_| rng.u8(..3) > 0) {
                receive(&mut state, &char::from(tag).to_string());
            } else {
                let tag = rng.choice(*b"PBDECHSSQ").unwrap();
                state.record_request(PendingRequest::visible(tag));
                server.handle_request(tag, rng.u8(..6) == 0);
            }
            assert_eq!(state.is_drained(), server.responses.is_empty(), "seed {seed}");
            assert!(!state.is_drained() || state.is_skipping_or_copying() == server.is_skipping, "seed {seed}");
        }
    }
}
