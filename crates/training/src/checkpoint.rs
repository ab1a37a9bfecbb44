//! Saves and restores an optimizer's weights and state.

use std::path::Path;

use candle_core::Tensor;
use fed_kernels::Adam;
use fed_model::{Error, FORMAT_VERSION, Result, TensorFile, hash_tensor, serialize_tensors};
use fed_storage::{AtomicWriter, check_version};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct FileMetadata {
    format: u32,
    /// Identifies the data and settings, which a resumed run must share.
    #[serde(rename = "run")]
    run_id: String,
    steps: usize,
    /// Of `steps` and the tensors. Release 0.1.0 wrote none.
    checksum: Option<String>,
}

fn get_tensor_names(index: usize) -> [String; 3] {
    ["weights", "means", "squares"].map(|part| format!("{index}.{part}"))
}

fn compute_checksum(adam: &Adam) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&(adam.step_count as u64).to_le_bytes());
    for (param, moments) in adam.params().iter().zip(&adam.moments) {
        for tensor in [param.tensor()].into_iter().chain(moments) {
            hash_tensor(tensor, &mut hasher)?;
        }
    }
    Ok(hasher.finalize().to_string())
}

pub fn save_checkpoint(path: &Path, run_id: &str, adam: &Adam) -> Result<()> {
    let mut tensors = Vec::new();
    for (index, (param, [first_moment, second_moment])) in
        adam.params().iter().zip(&adam.moments).enumerate()
    {
        tensors.extend(
            get_tensor_names(index)
                .into_iter()
                .zip([param.tensor(), first_moment, second_moment].map(Tensor::detach)),
        );
    }
    let metadata = FileMetadata {
        format: FORMAT_VERSION,
        run_id: run_id.into(),
        steps: adam.step_count,
        checksum: Some(compute_checksum(adam)?),
    };
    AtomicWriter::new()
        .write(path, &serialize_tensors(&tensors, &metadata)?)
        .map_err(Error::from_write(path))
}

/// Does nothing if there is no checkpoint.
pub fn restore_checkpoint(path: &Path, run_id: &str, adam: &mut Adam) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let mut file = TensorFile::open(path)?;
    let file_metadata: FileMetadata = file.parse_metadata()?;
    check_version(file_metadata.format, FORMAT_VERSION)
        .map_err(|error| Error::from_invalid(path.display(), error))?;
    if file_metadata.run_id != run_id {
        let problem = "it is from a run with other data or settings, and is kept; repeat that command, or name another --out";
        return Err(Error::from_invalid(path.display(), problem));
    }
    for index in 0..adam.moments.len() {
        let current = adam.params()[index].tensor().clone();
        let [weights, first_moment, second_moment] = get_tensor_names(index).map(|name| {
            Ok::<_, Error>(
                file.read_tensor(&name, current.dims())?
                    .to_device(current.device())?,
            )
        });
        adam.params()[index].set(&weights?)?;
        adam.moments[index] = [first_moment?, second_moment?];
    }
    adam.step_count = file_metadata.steps;
    if let Some(checksum) = file_metadata.checksum
        && checksum != compute_checksum(adam)?
    {
        let problem =
            "it does not match its checksum; restore it from a copy, or name another --out";
        return Err(Error::from_invalid(path.display(), problem));
    }
    Ok(())
}
