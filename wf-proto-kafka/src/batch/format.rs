//! The layout constants and the checksum of a batch.

/// The size of a batch header, which is the size of a batch without records.
pub(crate) const HEADER_LEN: usize = 61;
/// The offset of the first byte that the length field counts.
pub(super) const LENGTH_END: usize = 12;
/// The offset of the first byte that the checksum covers.
pub(super) const CRC_END: usize = 21;
pub(super) const MAGIC: u8 = 2;

pub(super) fn compute_crc(batch: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &batch[CRC_END..]) as u32
}
