//! Converts errors to Python exceptions.

use std::io;

use pyo3::exceptions::{PyException, PyFileExistsError};
use pyo3::{PyErr, create_exception};

create_exception!(
    keystroke_federation,
    Error,
    PyException,
    "The data, profile, model or settings cannot be used. The message names the cause."
);

/// A missing, existing or forbidden file gives its subclass of `OSError`, and anything else [`Error`].
pub fn convert_error(error: impl Into<anyhow::Error>) -> PyErr {
    use io::ErrorKind::{AlreadyExists, NotFound, PermissionDenied};
    let error = error.into();
    let message = format!("{error:#}");
    if let Some(fed_access::Error::Exists(_)) = error.downcast_ref() {
        return PyFileExistsError::new_err(message);
    }
    let io_error = error.chain().find_map(|e| e.downcast_ref::<io::Error>());
    match io_error.map(io::Error::kind) {
        Some(kind @ (AlreadyExists | NotFound | PermissionDenied)) => {
            io::Error::new(kind, message).into()
        }
        _ => Error::new_err(message),
    }
}
