//! The flags that select where and in which precision the model runs.

use fed_kernels::Precision;
use fed_model::DeviceKind;

use crate::arguments::build_enum_parser;

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum PrecisionArg {
    /// bf16 on CUDA and on a CPU with AVX-512 BF16, and f32 elsewhere
    #[default]
    Mixed,
    F32,
}

#[derive(Clone, Debug, clap::Args)]
pub struct DeviceArgs {
    /// Where the model runs; a GPU needs a build with the feature of that name
    #[arg(long, global = true, default_value = "cpu", value_parser = build_enum_parser::<DeviceKind>())]
    device: DeviceKind,
    /// The type of matrix products in training; scoring is always in f32
    #[arg(long, global = true, default_value = "mixed")]
    precision: PrecisionArg,
}

impl DeviceArgs {
    /// Call it once, before any model is created.
    pub fn select_device(&self) -> fed_model::Result<()> {
        match self.precision {
            PrecisionArg::Mixed => Precision::Bf16,
            PrecisionArg::F32 => Precision::F32,
        }
        .select();
        fed_model::select_device(self.device)
    }
}
