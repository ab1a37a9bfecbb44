//! `fed-server models`, `clients` and `rollback`. They use only the database, so they need no coordinator.

use std::path::PathBuf;

use anyhow::Result;
use fed_cli::print_result;
use fed_config::RunConfig;
use fed_federation::server::Validation;
use serde::Serialize;

use super::catalog::{Catalog, get_error_rates};
use super::directory::FleetDirectory;
use super::options::DatabaseArgs;
use super::store::{CheckIn, Store, Timestamp};
use crate::status::format_rates;

#[derive(clap::Args)]
struct LocationArgs {
    /// The directory of `fed-server serve`
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    database: DatabaseArgs,
}

impl LocationArgs {
    async fn open_store(&self) -> Result<Store> {
        let directory = FleetDirectory::new(&self.output_directory);
        directory
            .open_store(self.database.parse_url()?, false)
            .await
    }
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    location: LocationArgs,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

/// An element of `models --json`. Users' scripts rely on these names.
#[derive(Serialize)]
struct ModelEntry<'a> {
    version: i64,
    digest: &'a str,
    created: Timestamp,
    current: bool,
    withdrawn: bool,
    run: Option<i64>,
    validation: &'a Option<Validation>,
}

/// An element of `clients --json`. Users' scripts rely on these names.
#[derive(Serialize)]
struct ClientEntry<'a> {
    name: &'a str,
    #[serde(flatten)]
    check_in: CheckIn,
}

impl ListArgs {
    pub async fn print_models(self) -> Result<()> {
        let store = self.location.open_store().await?;
        let catalog = Catalog::load(&store, &store.read_fleet().await?).await?;
        let current_version = catalog.get_current().version;
        if self.json {
            return print_json(catalog.versions.iter().map(|model| ModelEntry {
                version: model.version,
                digest: &model.digest,
                created: model.created,
                current: model.version == current_version,
                withdrawn: model.is_withdrawn,
                run: model.run_number,
                validation: &model.validation,
            }));
        }
        let header = [
            "VERSION",
            "DIGEST",
            "CREATED",
            "FALSE ACCEPTS",
            "FALSE REJECTS",
            "EER",
            "STATE",
        ];
        print_table(
            header,
            catalog.versions.iter().map(|model| {
                let [false_accepts, false_rejects, eer] = format_rates(get_error_rates(model));
                let state = match (model.version == current_version, model.is_withdrawn) {
                    (true, _) => "current",
                    (false, true) => "withdrawn",
                    (false, false) => "",
                };
                let (version, digest) =
                    (model.version.to_string(), format!("{:.12}", model.digest));
                [
                    version,
                    digest,
                    model.created.to_string(),
                    false_accepts,
                    false_rejects,
                    eer,
                    state.into(),
                ]
            }),
        );
        Ok(())
    }

    pub async fn print_clients(self) -> Result<()> {
        let store = self.location.open_store().await?;
        store.read_fleet().await?;
        let clients = store.list_clients().await?;
        if self.json {
            let entries = clients.iter().map(|(name, check_in)| ClientEntry {
                name,
                check_in: *check_in,
            });
            return print_json(entries);
        }
        let header = [
            "NAME",
            "LAST CHECK-IN",
            "MODEL VERSION",
            "CREDENTIALS EXPIRE",
        ];
        print_table(
            header,
            clients.into_iter().map(|(name, check_in)| {
                [
                    name,
                    check_in.last_check_in.to_string(),
                    (check_in.model_version).map_or("-".into(), |version| version.to_string()),
                    (check_in.credentials_expire).map_or("-".into(), |time| time.to_string()),
                ]
            }),
        );
        Ok(())
    }
}

fn print_json(entries: impl Iterator<Item = impl Serialize>) -> Result<()> {
    print_result(serde_json::to_string_pretty(&Vec::from_iter(entries))?);
    Ok(())
}

/// The cells must be ASCII.
fn print_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let rows = Vec::from_iter([header.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned()
    });
    print_result(Vec::from_iter(lines).join("\n"));
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// A version that `fed-server models` lists
    #[arg(id = "model_version", value_name = "VERSION")]
    version: u32,
    #[command(flatten)]
    location: LocationArgs,
}

impl RollbackArgs {
    pub async fn roll_back(self) -> Result<()> {
        let (store, version) = (self.location.open_store().await?, self.version);
        store.read_fleet().await?;
        let has_changed = store.roll_back(version.into()).await?;
        print_result(match has_changed {
            true => format!(
                "version {version} is now current; each client returns to it at its next check-in"
            ),
            false => format!("version {version} is already current"),
        });
        let directory = FleetDirectory::new(&self.location.output_directory);
        if !directory.has_manifest() {
            return Ok(());
        }
        let fleet = store.read_fleet().await?;
        let catalog = Catalog::load(&store, &fleet).await?;
        let config = RunConfig::parse(&fleet.config)?;
        directory
            .export_model(&store, catalog.get_current(), config)
            .await
    }
}
