//! Versioned schemas. Several components can share one database.

use crate::{Database, Error, Result};

/// The tables of one component.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    pub component: &'static str,
    /// `migrations[n]` upgrades version `n` to `n + 1`. Append to it, and never edit a released entry.
    pub migrations: &'static [&'static str],
}

const CREATE_VERSION_TABLE: &str = "CREATE TABLE IF NOT EXISTS schema_versions \
    (component TEXT PRIMARY KEY, version BIGINT NOT NULL)";

impl Database {
    /// Applies the missing migrations in one transaction. A newer schema is refused, and unchanged.
    pub async fn migrate(&self, schema: &Schema) -> Result<()> {
        let mut transaction = self.begin_write("schema_versions").await?;
        let statement = sqlx::raw_sql(CREATE_VERSION_TABLE);
        statement.execute(&mut *transaction).await?;
        let found: i64 =
            sqlx::query_scalar("SELECT version FROM schema_versions WHERE component = $1")
                .bind(schema.component)
                .fetch_optional(&mut *transaction)
                .await?
                .unwrap_or(0);
        let supported = schema.migrations.len() as i64;
        let Some(missing) = schema.migrations.get(found as usize..) else {
            return Err(Error::NewerSchema {
                location: self.get_url().to_string(),
                component: schema.component,
                found,
                supported,
            });
        };
        if missing.is_empty() {
            return Ok(transaction.rollback().await?);
        }
        for migration in missing {
            sqlx::raw_sql(*migration).execute(&mut *transaction).await?;
        }
        sqlx::query(
            "INSERT INTO schema_versions (component, version) VALUES ($1, $2) \
             ON CONFLICT (component) DO UPDATE SET version = excluded.version",
        )
        .bind(schema.component)
        .bind(supported)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }
}
