//! From the files of a path to a checked corpus.

pub(crate) mod checks;
pub(crate) mod collector;
pub(crate) mod load;
pub(crate) mod path_users;
pub(crate) mod users;
