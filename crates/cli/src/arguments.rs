//! Parses the command line.

use std::process::ExitCode;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use strum::{EnumMessage, VariantArray};

use crate::logs::log_startup_error;
use crate::output::{flush_stdout, record_write};

/// Parses the command line. `Err` holds the exit status after help or a usage error was printed.
pub fn parse_arguments<T: clap::Parser>() -> Result<T, ExitCode> {
    T::try_parse().map_err(|error| {
        if error.use_stderr() {
            log_startup_error(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        record_write(error.print());
        flush_stdout().map_or_else(
            |cause| {
                log_startup_error(format_args!("cannot write to standard output: {cause}"));
                ExitCode::from(2)
            },
            |()| ExitCode::SUCCESS,
        )
    })
}

/// The value parser of a library's enum. A variant's doc comment is its help, and its other
/// serializations are aliases.
pub fn build_enum_parser<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + Into<&'static str> + Copy + Send + Sync,
{
    let describe_variant = |variant: &T| {
        PossibleValue::new((*variant).into())
            .aliases(variant.get_serializations())
            .help(variant.get_documentation().unwrap_or_default())
    };
    PossibleValuesParser::new(T::VARIANTS.iter().map(describe_variant)).map(move |text| {
        let mut variants = T::VARIANTS.iter().copied();
        let variant = variants.find(|variant| describe_variant(variant).matches(&text, true));
        variant.expect("PossibleValuesParser accepts only the variants' names")
    })
}
