//! Fixed-text verification: each time of a phrase is compared with its distribution in the
//! latest entries. No neural network is involved.

mod reference;
mod template;
mod times;

pub(crate) use reference::{
    FixedTextReference, MIN_ENTRY_COUNT, PHRASE_LENGTHS, list_segmentations,
};
pub(crate) use template::FixedTextTemplate;
