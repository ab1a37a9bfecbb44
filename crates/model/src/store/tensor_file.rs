//! Safetensors files, read a tensor at a time so that a model is never in memory twice.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use safetensors::tensor::Metadata;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::network::TensorSpec;

/// The one key of a file's metadata. Several would be written in no fixed order.
const METADATA_KEY: &str = "fed";

pub fn serialize_tensors(
    tensors: &[(String, Tensor)],
    file_metadata: &impl Serialize,
) -> Result<Vec<u8>> {
    let file_metadata = serde_json::to_string(file_metadata).expect("plain fields");
    let tensors = tensors.iter().map(|(name, tensor)| (name, tensor));
    let encoded = safetensors::serialize(
        tensors,
        Some(HashMap::from([(METADATA_KEY.into(), file_metadata)])),
    );
    Ok(encoded.map_err(candle_core::Error::from)?)
}

pub struct TensorFile<R> {
    reader: R,
    pub(crate) source_name: String,
    header: Metadata,
    data_start: u64,
}

impl TensorFile<File> {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(
            File::open(path).map_err(Error::from_read(path))?,
            &path.display().to_string(),
        )
    }
}

impl<R: Read + Seek> TensorFile<R> {
    pub fn new(mut reader: R, source_name: &str) -> Result<Self> {
        let (header, data_start) = read_header(&mut reader).map_err(|error| {
            Error::from_invalid(
                source_name,
                format!("it is not a complete safetensors file ({error})"),
            )
        })?;
        Ok(Self {
            reader,
            source_name: source_name.into(),
            header,
            data_start,
        })
    }

    pub(crate) fn has_metadata(&self) -> bool {
        self.header
            .metadata()
            .as_ref()
            .is_some_and(|metadata| metadata.contains_key(METADATA_KEY))
    }

    pub fn parse_metadata<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self
            .header
            .metadata()
            .as_ref()
            .and_then(|file_metadata| file_metadata.get(METADATA_KEY));
        serde_json::from_str(text.map_or("", String::as_str)).map_err(|error| {
            Error::from_invalid(
                &self.source_name,
                format!("its metadata is invalid ({error})"),
            )
        })
    }

    /// Reads the tensor `name` as `f32`, if the file has it.
    pub(crate) fn find_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let Some(info) = self.header.info(name) else {
            return Ok(None);
        };
        let (dtype, (start, end)) = (DType::try_from(info.dtype)?, info.data_offsets);
        let mut buffer = vec![0f32; (end - start).div_ceil(4)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut buffer)[..end - start];
        self.reader
            .seek(SeekFrom::Start(self.data_start + start as u64))
            .and_then(|_| self.reader.read_exact(bytes))
            .map_err(Error::from_read(Path::new(&self.source_name)))?;
        Ok(Some(match dtype {
            DType::F32 => Tensor::from_vec(buffer, &*info.shape, &Device::Cpu)?,
            _ => Tensor::from_raw_buffer(bytes, dtype, &info.shape, &Device::Cpu)?
                .to_dtype(DType::F32)?,
        }))
    }

    pub fn read_tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let stored = self.find_tensor(name)?;
        check_shape(stored, name, shape, &self.source_name)
    }

    pub(crate) fn read_weight(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        let stored = self.find_tensor(&spec.name)?;
        convert_to_weight(stored, spec, &self.source_name)
    }
}

/// Checks a stored tensor's shape against `spec`, and converts it from PyTorch's axis order.
pub fn convert_to_weight(
    stored: Option<Tensor>,
    spec: &TensorSpec,
    source_name: &str,
) -> Result<Tensor> {
    let swapped = stored
        .map(|tensor| spec.reverse_axes(&tensor))
        .transpose()?;
    check_shape(swapped, &spec.name, &spec.shape, source_name)
}

fn check_shape(
    stored: Option<Tensor>,
    name: &str,
    shape: &[usize],
    source_name: &str,
) -> Result<Tensor> {
    let problem = match stored {
        Some(tensor) if tensor.dims() == shape => return Ok(tensor),
        Some(tensor) => format!(
            "{name} has the shape {:?}, expected {shape:?}",
            tensor.dims()
        ),
        None => format!("it has no tensor {name}"),
    };
    Err(Error::from_invalid(source_name, problem))
}

/// Parsing the header checks that shapes and offsets agree with each other.
fn read_header(reader: &mut (impl Read + Seek)) -> std::io::Result<(Metadata, u64)> {
    let mut length = [0; 8];
    reader.read_exact(&mut length)?;
    let mut text = Vec::new();
    reader
        .take(u64::from_le_bytes(length).min(64 << 20))
        .read_to_end(&mut text)?;
    let (header, data_start): (Metadata, _) =
        (serde_json::from_slice(&text)?, reader.stream_position()?);
    if reader.seek(SeekFrom::End(0))? - data_start != header.data_len() as u64 {
        return Err(std::io::Error::other(
            "its length does not match its header",
        ));
    }
    Ok((header, data_start))
}
