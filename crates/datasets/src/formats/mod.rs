//! A reader for each published format.

pub(crate) mod detect;
pub(crate) mod evtest;
pub(crate) mod inputlog;
pub(crate) mod phrase;
pub(crate) mod shard;
pub(crate) mod tables;
