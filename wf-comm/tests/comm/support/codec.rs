//! A test protocol: TLV whose type is the request ID, and whose value selects each feature.

use wf_comm::framed::{Codec, Login, Matching};
use wf_comm::tlv::{Message, Tlv};
use wf_comm::{Error, Input, Output, Result};

#[derive(Clone)]
pub(crate) struct TestCodec {
    matching: Matching,
    password: Option<&'static str>,
    /// Whether a server sends error responses and a shutdown message.
    sends_notifications: bool,
}

pub(crate) fn create_message(text: impl Into<String>) -> Message {
    Message::new(0, text.into())
}

impl TestCodec {
    pub(crate) const PLAIN: Self = Self::new(Matching::InOrder(1));
    pub(crate) const PIPELINED: Self = Self::new(Matching::InOrder(16));
    pub(crate) const MULTIPLEXED: Self = Self::new(Matching::ById(16));

    const fn new(matching: Matching) -> Self {
        Self {
            matching,
            password: None,
            sends_notifications: false,
        }
    }

    pub(crate) fn with_password(self, password: &'static str) -> Self {
        Self {
            password: Some(password),
            ..self
        }
    }

    pub(crate) fn with_notifications(self) -> Self {
        Self {
            sends_notifications: true,
            ..self
        }
    }
}

impl Codec for TestCodec {
    type Incoming = Message;
    type Outgoing = Message;

    fn decode(&mut self, input: &mut Input) -> Result<Option<Message>> {
        let message = Tlv::default().decode(input)?;
        assert!(
            message
                .as_ref()
                .is_none_or(|message| message.value != "panic in the decoder")
        );
        Ok(message)
    }

    fn encode(&mut self, message: &Message, output: &mut Output) -> Result<()> {
        Tlv::default().encode(message, output)?;
        assert_ne!(message.value, "panic in the encoder");
        if message.value == "unencodable" {
            Err(Error::other("the message cannot be encoded"))
        } else {
            Ok(())
        }
    }

    fn matching(&self) -> Matching {
        self.matching
    }

    fn id(&self, message: &Message) -> u32 {
        message.kind
    }

    fn set_id(&self, message: &mut Message, id: u32) {
        message.kind = id;
    }

    fn error_reply(&self, error: &Error) -> Option<Message> {
        self.sends_notifications
            .then(|| create_message(format!("{:?}", error.kind())))
    }

    fn goodbye(&self) -> Option<Message> {
        self.sends_notifications.then(|| create_message("goodbye"))
    }

    fn is_goodbye(&self, message: &Message) -> bool {
        message.value == "goodbye"
    }

    fn login(&mut self, reply: Option<Message>) -> Result<Login<Message>> {
        match (self.password, reply) {
            (None, _) => Ok(Login::Done),
            (Some(password), None) => Ok(Login::Send(create_message(format!("login {password}")))),
            (_, Some(reply)) if reply.value == "welcome" => Ok(Login::Done),
            _ => Err(Error::other("access denied")),
        }
    }

    fn is_idempotent(&self, request: &Message) -> bool {
        request.value.starts_with(b"get")
    }

    fn is_push(&self, message: &Message) -> bool {
        message.value.starts_with(b"push")
    }
}
