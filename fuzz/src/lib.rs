//! What the fuzz targets share.

mod delivery;
mod sample_store;
mod stream;

pub use delivery::deliver_everywhere;
pub use sample_store::{JOB, NAMED_IN_CHUNK, QUEUE, Rows, SEEN_ID, sample_rows};
pub use stream::{frames, only_frame};
