//! The `zstd` content encoding, one block at a time.
//!
//! The decoder holds back up to a window of output, which no limit counts. So the compressed bytes are
//! all read first, and the decoder never waits for the network while it holds a window.

use std::io;

use bytes::{Buf as _, Bytes};
use osier_sandbox::capability::Reservation;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The largest window that RFC 9659 allows in HTTP.
const MAX_WINDOW_BYTES: u64 = 8 << 20;

/// Yields the decompressed bytes in pieces.
pub struct ZstdPieces {
    compressed: Bytes,
    _reservation: Option<Reservation>,
    frame: FrameDecoder,
}

impl ZstdPieces {
    /// `reservation` counts the `compressed` bytes, if a task asked for them.
    pub fn new(compressed: Bytes, reservation: Option<Reservation>) -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(MAX_WINDOW_BYTES);
        Self { compressed, _reservation: reservation, frame }
    }

    fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            if self.frame.is_finished() {
                if self.compressed.is_empty() {
                    return Ok(None);
                }
                match self.frame.reset((&mut self.compressed).reader()) {
                    Ok(()) => {}
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length, ..
                    })) if length as usize <= self.compressed.len() => {
                        self.compressed.advance(length as usize);
                        continue;
                    }
                    Err(error) => return Err(io::Error::other(error)),
                }
            }
            let source = (&mut self.compressed).reader();
            self.frame.decode_blocks(source, BlockDecodingStrategy::UptoBlocks(1)).map_err(io::Error::other)?;
            let piece = self.frame.collect().unwrap_or_default();
            if let Some(expected) = self.frame.get_checksum_from_data()
                && self.frame.get_calculated_checksum() != Some(expected)
            {
                return Err(io::Error::other("its checksum does not match"));
            }
            if !piece.is_empty() {
                return Ok(Some(piece.into()));
            }
        }
    }
}

impl Iterator for ZstdPieces {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_piece().transpose()
    }
}
