//! The device of all tensors, selected once per process.

use std::sync::OnceLock;

use candle_core::Device;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::error::{Error, Result};

static DEVICE: OnceLock<Device> = OnceLock::new();

pub fn get_device() -> &'static Device {
    DEVICE.get().unwrap_or(&Device::Cpu)
}

/// Whether this process has selected a GPU.
pub fn is_on_gpu() -> bool {
    !get_device().is_cpu()
}

#[derive(Clone, Copy, Debug, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum DeviceKind {
    Cpu,
    Cuda,
    Metal,
}

/// Call it once, before any model is built.
pub fn select_device(kind: DeviceKind) -> Result<()> {
    let (opened, feature) = match kind {
        DeviceKind::Cpu => return Ok(()),
        #[cfg(feature = "cuda")]
        DeviceKind::Cuda => (fed_kernels::open_cuda(), "cuda"),
        #[cfg(not(feature = "cuda"))]
        DeviceKind::Cuda => (Device::new_cuda(0), "cuda"),
        DeviceKind::Metal => (Device::new_metal(0), "metal"),
    };
    let opened = opened.map_err(|error| {
            Error::Mismatch(format!(
                "cannot open the GPU ({error}); build with `--features {feature}`, or pass `--device cpu`"
            ))
        })?;
    DEVICE.get_or_init(|| opened);
    Ok(())
}
