//! From any format's records to samples: key codes, units, order and pairing.

pub(crate) mod builder;
pub(crate) mod key_cell;
pub(crate) mod key_decoder;
pub(crate) mod order;
pub(crate) mod record;
pub(crate) mod stream;
pub(crate) mod timing;
