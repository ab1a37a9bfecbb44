//! One client's partition of a corpus.

use fed_keystrokes::Corpus;

/// The file that makes a directory a shard.
pub(crate) const SHARD_FILE_NAME: &str = "shard.json";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Such as `client-007`.
    pub id: String,
    /// Every user of the corpus that was partitioned, in the order of a shared classifier's rows.
    /// `None` for data that was not partitioned, and for a partition by user of over 1,000 users.
    pub labels: Option<Vec<String>>,
    pub train: Corpus,
    /// Test samples, never trained on. Has the same users as `train`, in the same order.
    pub held_out: Corpus,
}
