//! The stored reference data of free text.

mod credentials;
mod reference;
mod template_set;

pub(crate) use credentials::split_at_credentials;
pub(crate) use reference::{FreeTextReference, Source};
