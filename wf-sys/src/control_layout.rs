//! The platform-specific layout of a datagram's control message.

/// The layout of the control message that holds the local address.
pub(crate) struct ControlLayout {
    /// The socket option that enables the message. It is also the message's `cmsg_type`.
    pub(crate) option: libc::c_int,
    pub(crate) size: usize,
    /// The offset of the destination address in a received message's data.
    pub(crate) receive_offset: usize,
    /// The offset of the source address in a sent message's data.
    pub(crate) send_offset: usize,
}
