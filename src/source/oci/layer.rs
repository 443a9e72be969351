//! Makes an artifact of one layer. All calls block.

use std::fs::File;
use std::io::{self, Write};

use crate::source::digest::DigestWriter;
use crate::source::{Algorithm, ArtifactTree, Limits, Packed, UnpackError, unpack};

/// As the registry stores it, in a file with no name.
pub struct Layer(pub(super) File);

impl Layer {
    pub fn unpack(self, limits: Limits) -> Result<ArtifactTree, UnpackError> {
        unpack::unpack(self.0, limits)
    }

    pub fn copy(mut self, algorithm: Algorithm, out: impl Write) -> io::Result<Packed> {
        let mut writer = DigestWriter::new(algorithm, out);
        io::copy(&mut self.0, &mut writer)?;
        let (digest, size) = writer.finish();
        Ok(Packed { digest, size })
    }
}
