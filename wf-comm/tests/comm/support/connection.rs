//! TLV operations on a mock connection.

use std::io::{Read, Write};

use wf_comm::tlv::Message;
use wf_testkit::MockConnection;

use super::{create_message, unwrap_text};

/// Encodes `message` independently of the codec under test.
pub(crate) fn encode_frame(message: &Message) -> Vec<u8> {
    let header = [message.kind, message.value.len() as u32].map(u32::to_be_bytes);
    [header.as_flattened(), &message.value].concat()
}

/// Reads one message from `connection`, and closes it without responding.
#[track_caller]
pub(crate) fn read_and_close(mut connection: MockConnection) {
    connection.read_message();
    connection.close();
}

pub(crate) trait TlvConnection {
    fn write_message(&mut self, message: &Message);
    fn read_message(&mut self) -> Message;

    /// Sends `text` and returns the text of the response.
    #[track_caller]
    fn round_trip(&mut self, text: &str) -> String {
        self.write_message(&create_message(text));
        unwrap_text(Ok(self.read_message()))
    }

    /// Reads the next request and sends it back.
    #[track_caller]
    fn echo_request(&mut self) {
        let request = self.read_message();
        self.write_message(&request);
    }
}

impl<S: Read + Write> TlvConnection for MockConnection<S> {
    #[track_caller]
    fn write_message(&mut self, message: &Message) {
        self.send(encode_frame(message));
    }

    #[track_caller]
    fn read_message(&mut self) -> Message {
        let mut header = [[0; 4]; 2];
        self.read_exact(header.as_flattened_mut()).unwrap();
        let [kind, length] = header.map(u32::from_be_bytes);
        Message::new(kind, self.receive(length as usize))
    }
}
