//! The flags of every command that reads keystrokes.

use std::num::NonZeroUsize;

use fed_datasets::{DateOrder, FormatName, ReadOptions, Role, TimeUnit};
use fed_keystrokes::KeyCodeSet;
use regex::Regex;
use strum::VariantArray;

use crate::arguments::build_enum_parser;

/// Flags that resolve what is ambiguous in a file. Most files need none.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reading keystrokes", about = None, long_about = None)]
pub struct ReadArgs {
    /// The format of the files [default: detected by its signature]
    #[arg(
        long = "format",
        id = "file_format",
        value_name = "NAME",
        ignore_case = true, value_parser = build_enum_parser::<FormatName>())]
    format: Option<FormatName>,
    /// The code set of keys that are bare numbers [default: vk]
    #[arg(long, value_name = "SET", ignore_case = true, value_parser = build_enum_parser::<KeyCodeSet>())]
    key_codes: Option<KeyCodeSet>,
    /// Which corpus to read, where there are several [default: LSIA]
    #[arg(long = "corpus", id = "corpus_name", value_name = "NAME")]
    corpus: Option<String>,
    /// Read only this user's typing
    #[arg(long = "user", id = "only_user", value_name = "NAME")]
    user: Option<String>,
    /// Read only the files whose path contains this text
    #[arg(long = "files", id = "only_files", value_name = "TEXT")]
    files: Option<String>,
    /// Which part of a file's path names its user: 1 is the first directory that differs
    #[arg(long, value_name = "N")]
    user_level: Option<NonZeroUsize>,
    /// Take the user from each file's path: the group named `user`, else the first group, else the
    /// whole match
    #[arg(long, value_name = "REGEX", conflicts_with = "user_level")]
    user_pattern: Option<Regex>,
    /// The role of a column, by its name or number, or `none`. Roles: key, direction, time, down,
    /// up, hold, flight, gap, next-flight, user, session
    #[arg(long = "column", value_name = "ROLE=COLUMN", value_parser = parse_column)]
    columns: Vec<(Role, String)>,
    /// The unit of times [default: the only one that gives plausible holds]
    #[arg(long, value_name = "UNIT", value_parser = build_enum_parser::<TimeUnit>())]
    time_unit: Option<TimeUnit>,
    /// Whether 0 or 1 means that a key went down [default: the one that gives plausible holds]
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1))]
    down_value: Option<u8>,
    /// How to read a date such as 01/02/2024 [default: the only way that fits the file]
    #[arg(long, value_name = "ORDER", value_parser = build_enum_parser::<DateOrder>())]
    date_order: Option<DateOrder>,
    /// Split long recordings into samples of this many keys [default: 100]
    #[arg(long, value_name = "N")]
    sample_keys: Option<NonZeroUsize>,
    /// Accept data whose times, keys or users are implausible for human typing
    #[arg(long)]
    skip_checks: bool,
}

impl ReadArgs {
    pub fn to_options(&self) -> ReadOptions {
        let args = self.clone();
        ReadOptions {
            format: args.format,
            key_codes: args.key_codes,
            corpus: args.corpus,
            user: args.user,
            files: args.files,
            user_level: args.user_level,
            user_pattern: args.user_pattern,
            columns: args.columns,
            time_unit: args.time_unit,
            down_value: args.down_value,
            date_order: args.date_order,
            sample_keys: args.sample_keys,
            skip_checks: args.skip_checks,
            ..ReadOptions::default()
        }
    }
}

fn parse_column(text: &str) -> Result<(Role, String), String> {
    let role_names: Vec<&str> = Role::VARIANTS.iter().map(Into::into).collect();
    let parsed = text.split_once('=').and_then(|(role, column)| {
        let index = role_names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(role))?;
        Some((Role::VARIANTS[index], column.to_owned()))
    });
    parsed.ok_or_else(|| {
        format!(
            "write ROLE=COLUMN, with ROLE one of {}",
            role_names.join(", ")
        )
    })
}
