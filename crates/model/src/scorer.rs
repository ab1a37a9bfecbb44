//! The whitening projection from the network's outputs to the space of the PLDA model.
//!
//! Its products run on the network's device and kernels, because local training differentiates
//! through them. Everything after the projection is in `fed-biometrics`.

use std::io::{Read, Seek};
use std::ops::Deref;

use candle_core::{DType, Device, Tensor};
use fed_biometrics::{Embedding, Fusion, Plda, PopulationFit, SessionMetric};
use fed_kernels::{Block, Linear, Param, reverse_axes};

use crate::config::ModelConfig;
use crate::device::get_device;
use crate::error::{Error, Result};
use crate::store::tensor_file::TensorFile;

const PROJECTION: &str = "population.projection";
const OFFSET: &str = "population.offset";
const BETWEEN: &str = "population.between";
const CALIBRATION: &str = "population.calibration";
// Only a calibrated model has these two.
const FUSION: &str = "population.fusion";
const SESSION_METRIC: &str = "population.session_metric";

/// A [`Plda`] model, to which it dereferences, with the projection into its whitened space.
#[derive(Clone)]
pub struct Scorer {
    whitening: Linear,
    plda: Plda,
}

impl Deref for Scorer {
    type Target = Plda;

    fn deref(&self) -> &Plda {
        &self.plda
    }
}

impl Scorer {
    fn new(projection: &Tensor, offset: &Tensor, plda: Plda) -> Result<Self> {
        let freeze = |tensor: &Tensor| Param::frozen(&tensor.to_device(get_device())?);
        let whitening = Linear {
            weight: freeze(projection)?,
            bias: Some(freeze(offset)?),
        };
        Ok(Self { whitening, plda })
    }

    /// A scorer whose projection is the identity.
    pub(crate) fn new_identity(config: &ModelConfig) -> Self {
        let width = if config.is_classifier() {
            1
        } else {
            config.get_output_width()
        };
        let build = || {
            Self::new(
                &Tensor::eye(width, DType::F32, &Device::Cpu)?,
                &Tensor::zeros(width, DType::F32, &Device::Cpu)?,
                Plda::new(vec![1.0; width], [1.0, 0.0]),
            )
        };
        build().expect("a small identity matrix")
    }

    pub(crate) fn from_file(
        file: &mut TensorFile<impl Read + Seek>,
        config: &ModelConfig,
    ) -> Result<Self> {
        if config.is_classifier() {
            return Ok(Self::new_identity(config));
        }
        let width = config.get_output_width();
        let between: Vec<f32> = file.read_tensor(BETWEEN, &[width])?.to_vec1()?;
        if !between
            .iter()
            .all(|variance| (0.0..f32::INFINITY).contains(variance))
        {
            let problem = format!("{BETWEEN} has a negative or non-finite variance");
            return Err(Error::from_invalid(&file.source_name, problem));
        }
        let calibration: Vec<f32> = file.read_tensor(CALIBRATION, &[2])?.to_vec1()?;
        let fusion = read_optional(file, FUSION, Fusion::from_values)?;
        let session_metric = read_optional(file, SESSION_METRIC, |values| {
            SessionMetric::from_values(values, width)
        })?;
        Self::new(
            &reverse_axes(&file.read_tensor(PROJECTION, &[width, width])?)?,
            &file.read_tensor(OFFSET, &[width])?,
            Plda::new(between, [calibration[0], calibration[1]])
                .with_fusion(fusion)
                .with_session_metric(session_metric),
        )
    }

    /// The stored form: the projection has PyTorch's axis order.
    pub(crate) fn to_tensors(&self) -> Result<Vec<(&'static str, Tensor)>> {
        let offset = self.whitening.bias.as_ref().expect("`new` sets the bias");
        let mut tensors = vec![
            (PROJECTION, reverse_axes(self.whitening.weight.tensor())?),
            (OFFSET, offset.tensor().clone()),
            (
                BETWEEN,
                Tensor::new(self.get_between_variances(), &Device::Cpu)?,
            ),
            (
                CALIBRATION,
                Tensor::new(&self.get_calibration(), &Device::Cpu)?,
            ),
        ];
        if let Some(fusion) = self.get_fitted_fusion() {
            tensors.push((FUSION, Tensor::new(fusion.to_values(), &Device::Cpu)?));
        }
        if let Some(metric) = self.get_session_metric() {
            let width = self.get_between_variances().len();
            tensors.push((
                SESSION_METRIC,
                Tensor::from_slice(metric.get_values(), (width, width), &Device::Cpu)?,
            ));
        }
        Ok(tensors)
    }

    /// Composes this projection with that of `fit`, which was estimated in its whitened space.
    pub fn with_population_fit(&self, fit: PopulationFit) -> Result<Self> {
        let width = self.get_between_variances().len();
        let session_metric = self.get_session_metric().map(|metric| {
            (metric.with_population_fit(&fit))
                .ok_or_else(|| Error::Mismatch("the population's axes are singular".into()))
        });
        let axes = Tensor::from_vec(fit.axes, (width, width), &Device::Cpu)?;
        let tensors = self.to_tensors()?;
        let [projection, offset] = [0, 1].map(|index| tensors[index].1.to_device(&Device::Cpu));
        let offset = (offset? - Tensor::new(fit.centre, &Device::Cpu)?)?;
        Self::new(
            &projection?.t()?.matmul(&axes)?,
            &offset.unsqueeze(0)?.matmul(&axes)?.squeeze(0)?,
            Plda::new(fit.between, self.get_calibration())
                .with_fusion(self.get_fitted_fusion().cloned())
                .with_session_metric(session_metric.transpose()?),
        )
    }

    pub(crate) fn with_fitted_fusion(mut self, fusion: Fusion) -> Self {
        self.plda = self.plda.with_fusion(Some(fusion));
        self
    }

    pub(crate) fn with_fitted_session_metric(mut self, metric: SessionMetric) -> Self {
        self.plda = self.plda.with_session_metric(Some(metric));
        self
    }

    /// Drops a fitted fusion and its metric: their weights depend on the scale of the PLDA score.
    pub fn with_calibration(mut self, calibration: [f32; 2]) -> Self {
        self.plda = Plda::new(self.get_between_variances().into(), calibration);
        self
    }

    /// Centres and whitens each row of `outputs`. Gradients pass through it.
    pub fn whiten_tensor(&self, outputs: &Tensor) -> Result<Tensor> {
        Ok(self.whitening.clone().apply(outputs)?)
    }

    pub(crate) fn whiten_outputs(&self, outputs: &[Embedding]) -> Result<Vec<Embedding>> {
        if outputs.is_empty() {
            return Ok(Vec::new());
        }
        let values = outputs.iter().flat_map(|output| &output.vector).copied();
        let rows = Tensor::from_iter(values, get_device())?.reshape((outputs.len(), ()))?;
        let rows = self.whiten_tensor(&rows)?.to_vec2()?.into_iter();
        Ok(rows
            .zip(outputs)
            .map(|(vector, output)| Embedding {
                vector,
                key_count: output.key_count,
            })
            .collect())
    }
}

/// Returns `None` if `file` has no tensor `name`.
fn read_optional<T>(
    file: &mut TensorFile<impl Read + Seek>,
    name: &str,
    parse: impl Fn(&[f32]) -> Option<T>,
) -> Result<Option<T>> {
    let Some(tensor) = file.find_tensor(name)? else {
        return Ok(None);
    };
    let problem = format!("{name} has the wrong size or a non-finite value");
    let parsed = parse(&tensor.flatten_all()?.to_vec1()?);
    parsed
        .map(Some)
        .ok_or_else(|| Error::from_invalid(&file.source_name, problem))
}
