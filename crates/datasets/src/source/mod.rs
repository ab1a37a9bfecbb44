//! Directories, archives and text streams.

pub(crate) mod archive;
pub(crate) mod content;
pub(crate) mod decompress;
pub(crate) mod paths;
pub(crate) mod text;
pub(crate) mod walk;
