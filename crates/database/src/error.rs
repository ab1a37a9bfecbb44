//! No variant contains a password: `location` is the `Display` form of a `DatabaseUrl`.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "invalid database URL: {0}; expected postgres://USER:PASSWORD@HOST/NAME, sqlite:PATH or a path"
    )]
    InvalidUrl(String),
    #[error("cannot open the database {location}: {cause}")]
    Open { location: String, cause: String },
    #[error(
        "the database {location} has version {found} of the {component} schema, and this release supports up to {supported}; upgrade the program"
    )]
    NewerSchema {
        location: String,
        component: &'static str,
        found: i64,
        supported: i64,
    },
    #[error("a database query failed: {0}")]
    Query(sqlx::Error),
}

// Not `#[from]`: the error's message already contains its source's.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Query(error)
    }
}
