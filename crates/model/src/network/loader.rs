//! Records each tensor as a layer requests it, so that the layers alone define the list of weights.

use fed_kernels::{Gru, LayerNorm, Linear, Param};

use super::spec::{Init, Role, TensorSpec};
use crate::error::Result;

pub struct Loader<'a> {
    pub source: &'a mut dyn FnMut(&TensorSpec) -> Result<Param>,
    pub epsilon: f32,
    pub loaded: Vec<(TensorSpec, Param)>,
}

impl Loader<'_> {
    pub fn load_tensor(
        &mut self,
        name: String,
        shape: &[usize],
        role: Role,
        init: Init,
    ) -> Result<Param> {
        let spec = TensorSpec {
            name,
            shape: shape.into(),
            role,
            init,
        };
        let param = (self.source)(&spec)?;
        self.loaded.push((spec, param.clone()));
        Ok(param)
    }

    pub fn load_table(&mut self, name: &str, shape: [usize; 2], init_std: f32) -> Result<Param> {
        self.load_tensor(
            format!("{name}.weight"),
            &shape,
            Role::Lookup,
            Init::Normal(init_std),
        )
    }

    /// A linear map with no bias. The last axis is the output.
    pub fn load_linear_without_bias(&mut self, name: &str, shape: &[usize]) -> Result<Linear> {
        let weight = self.load_tensor(
            format!("{name}.weight"),
            shape,
            Role::Dense,
            get_fan_in_init(shape),
        )?;
        Ok(Linear { weight, bias: None })
    }

    pub fn load_linear(&mut self, name: &str, shape: &[usize]) -> Result<Linear> {
        let weight = self.load_linear_without_bias(name, shape)?.weight;
        let bias = self.load_tensor(
            format!("{name}.bias"),
            &shape[shape.len() - 1..],
            Role::Dense,
            get_fan_in_init(shape),
        )?;
        Ok(Linear {
            weight,
            bias: Some(bias),
        })
    }

    pub fn load_layer_norm(&mut self, name: &str, width: usize) -> Result<LayerNorm> {
        let mut vector = |part, value| {
            self.load_tensor(
                format!("{name}.{part}"),
                &[width],
                Role::Dense,
                Init::Constant(value),
            )
        };
        Ok(LayerNorm {
            gain: vector("weight", 1.0)?,
            bias: vector("bias", 0.0)?,
            epsilon: self.epsilon,
        })
    }

    /// Both directions, each with a state of `width`.
    pub fn load_gru(&mut self, name: &str, inputs: usize, width: usize) -> Result<[Gru; 2]> {
        Ok([
            self.load_gru_direction(name, "", inputs, width)?,
            self.load_gru_direction(name, "_reverse", inputs, width)?,
        ])
    }

    pub fn load_gru_direction(
        &mut self,
        name: &str,
        suffix: &str,
        inputs: usize,
        width: usize,
    ) -> Result<Gru> {
        let mut gates = |from: &str, inputs| -> Result<Linear> {
            let mut part = |part, shape: &[usize]| {
                self.load_tensor(
                    format!("{name}.{part}_{from}_l0{suffix}"),
                    shape,
                    Role::Dense,
                    Init::FanIn(width),
                )
            };
            Ok(Linear {
                weight: part("weight", &[inputs, 3 * width])?,
                bias: Some(part("bias", &[3 * width])?),
            })
        };
        Ok(Gru {
            input: gates("ih", inputs)?,
            hidden: gates("hh", width)?,
        })
    }
}

fn get_fan_in_init(shape: &[usize]) -> Init {
    Init::FanIn(shape[..shape.len() - 1].iter().product())
}
