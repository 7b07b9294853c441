//! What the stand-in reports.

/// A mistake in a kernel or in the host code.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the PTX is refused: {0}")]
    Ptx(String),
    #[error("illegal launch: {0}")]
    Launch(String),
    #[error("race: this {this} and {other} have no barrier between them")]
    Race { this: &'static str, other: String },
    #[error("read of unwritten memory at {0:#x}")]
    Unwritten(u64),
    #[error("out of bounds: {bytes} bytes at {address:#x}")]
    OutOfBounds { address: u64, bytes: usize },
    #[error("misaligned: {bytes} bytes at {address:#x}")]
    Misaligned { address: u64, bytes: usize },
    #[error("not every thread reaches this barrier or shuffle")]
    Divergent,
    #[error("{fault}, in {place}")]
    At { place: String, fault: Box<Fault> },
}

impl Fault {
    /// Adds where it happened.
    pub fn at(self, place: String) -> Self {
        Self::At {
            place,
            fault: Box::new(self),
        }
    }
}
