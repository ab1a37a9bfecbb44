//! Each fused block against its reference implementation, forward and backward. With the `cuda`
//! feature, the GPU's passes are compared with the CPU's too, so these tests then need a GPU.

use candle_core::{Device, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::*;

/// Widths below, at and beyond whole vectors, with segments from one row to more than a tile.
const SHAPES: [(usize, &[usize]); 4] = [
    (2, &[1]),
    (6, &[3, 1, 7]),
    (32, &[16, 17, 2]),
    (70, &[33, 90, 5, 1, 64, 51]),
];

/// Rows wider than a thread block, and a GRU with more gates than a thread block has threads.
#[cfg(feature = "cuda")]
const WIDE_SHAPE: (usize, &[usize]) = (768, &[5, 130, 40]);

#[derive(Clone, Copy, Debug)]
enum Implementation {
    Reference,
    Fused(Precision),
    #[cfg(feature = "cuda")]
    Cuda(Precision),
}

impl Implementation {
    fn get_device(self) -> Device {
        #[cfg(feature = "cuda")]
        if let Self::Cuda(_) = self {
            static GPU: std::sync::OnceLock<Device> = std::sync::OnceLock::new();
            return GPU.get_or_init(|| open_cuda().unwrap()).clone();
        }
        Device::Cpu
    }

    fn apply_block(self, block: impl Block, x: &Tensor) -> Tensor {
        match self {
            Self::Reference => block.forward_reference(x),
            Self::Fused(precision) => precision.scope(|| block.apply(x)),
            #[cfg(feature = "cuda")]
            Self::Cuda(precision) => precision.scope(|| block.apply(x)),
        }
        .unwrap()
    }
}

struct TestCase {
    device: Device,
    rng: StdRng,
    width: usize,
    segments: Segments,
    frozen: bool,
}

impl TestCase {
    fn create_tensor(&mut self, shape: &[usize], magnitude: f32) -> Tensor {
        let values =
            (0..shape.iter().product()).map(|_| self.rng.random_range(-magnitude..magnitude));
        Tensor::from_iter(values, &self.device)
            .unwrap()
            .reshape(shape)
            .unwrap()
    }

    fn create_param(&mut self, shape: &[usize]) -> Param {
        let tensor = self.create_tensor(shape, 1.5 / (shape[0] as f32).sqrt());
        if self.frozen {
            Param::frozen(&tensor)
        } else {
            Param::trainable(&tensor)
        }
        .unwrap()
    }

    fn create_linear(&mut self, input_width: usize, output_width: usize, bias: bool) -> Linear {
        let (weight, bias) = (
            self.create_param(&[input_width, output_width]),
            bias.then(|| self.create_param(&[output_width])),
        );
        Linear { weight, bias }
    }

    fn create_square_linear(&mut self, bias: bool) -> Linear {
        self.create_linear(self.width, self.width, bias)
    }

    fn create_norm(&mut self) -> LayerNorm {
        let [gain, bias] = [(); 2].map(|()| self.create_param(&[self.width]));
        LayerNorm {
            gain,
            bias,
            epsilon: 1e-2,
        }
    }

    fn create_gru(&mut self) -> BiGru {
        let half = self.width / 2;
        let directions = [(); 2].map(|()| Gru {
            input: self.create_linear(self.width, 3 * half, true),
            hidden: self.create_linear(half, 3 * half, true),
        });
        BiGru::new(directions, &self.segments)
    }

    fn create_attention(&mut self) -> Attention {
        Attention {
            projections: [(); 3].map(|()| self.create_square_linear(true)),
            head_count: 2,
            segments: self.segments.clone(),
            dropout: Dropout::new(0.2, 5),
        }
    }

    fn create_indices(&mut self, count: usize, bound: usize) -> Vec<usize> {
        (0..count)
            .map(|_| self.rng.random_range(0..bound))
            .collect()
    }
}

fn to_values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

/// The output, then the gradient of each weight and of the input.
fn run_passes<B: Block>(
    create_block: &impl Fn(&mut TestCase) -> B,
    shape: (usize, &[usize]),
    implementation: Implementation,
    mode: (bool, bool),
) -> Vec<Vec<f32>> {
    let ((width, lengths), (frozen, requires_grad)) = (shape, mode);
    // Every block gets an even number of rows, as the interaction needs.
    let segments = Segments::from_lengths(lengths.iter().copied()).repeat_twice();
    let mut case = TestCase {
        device: implementation.get_device(),
        rng: StdRng::seed_from_u64(7),
        width,
        segments,
        frozen,
    };
    let block = create_block(&mut case);
    let x = case.create_tensor(&[case.segments.row_count(), width], 3.0);
    let x = if requires_grad {
        Param::trainable(&x)
    } else {
        Param::frozen(&x)
    }
    .unwrap();
    let params: Vec<Param> = block
        .get_params()
        .into_iter()
        .chain([&x])
        .cloned()
        .collect();
    let y = implementation.apply_block(block, x.tensor());
    let store = (&y * case.create_tensor(y.dims(), 1.0))
        .unwrap()
        .sum_all()
        .unwrap()
        .backward()
        .unwrap();
    let trained = params.iter().filter(|param| param.is_trainable());
    let gradients = trained.map(|param| param.gradient(&store).unwrap().expect("a gradient"));
    std::iter::once(y)
        .chain(gradients)
        .map(|tensor| to_values(&tensor))
        .collect()
}

fn assert_close(actual: &[f32], expected: &[f32], context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    let magnitude = expected
        .iter()
        .fold(1.0f32, |magnitude, value| magnitude.max(value.abs()));
    for (actual, expected) in actual.iter().zip(expected) {
        assert!(
            (actual - expected).abs() < 1e-4 * magnitude,
            "{context}: got {actual}, expected {expected}"
        );
    }
}

/// Whether the weights are frozen, and whether the input requires a gradient.
const MODES: [(bool, bool); 3] = [(false, true), (false, false), (true, true)];

fn assert_matches_reference<B: Block>(create_block: impl Fn(&mut TestCase) -> B + Sync) {
    assert_cpu_matches_reference(&create_block);
    #[cfg(feature = "cuda")]
    assert_cuda_matches_cpu(&create_block);
}

/// `actual` and `expected` are results of [`run_passes`].
fn assert_matches(actual: &[Vec<f32>], expected: &[Vec<f32>], precision: Precision, context: &str) {
    let compute_norm = |values: &[f32]| values.iter().map(|x| x * x).sum::<f32>().sqrt();
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let context = format!("{context}, {precision:?}, tensor {index}");
        if precision == Precision::F32 {
            assert_close(actual, expected, &context);
        } else {
            let errors: Vec<_> = actual.iter().zip(expected).map(|(a, b)| a - b).collect();
            let error = compute_norm(&errors) / compute_norm(expected).max(1.0);
            assert!(error < 0.03, "{context}: relative error {error}");
        }
    }
}

#[cfg(feature = "cuda")]
fn assert_cuda_matches_cpu<B: Block>(create_block: &impl Fn(&mut TestCase) -> B) {
    for shape in SHAPES.into_iter().chain([WIDE_SHAPE]) {
        // The last mode is inference.
        for mode in MODES.into_iter().chain([(true, false)]) {
            let expected = run_passes(
                create_block,
                shape,
                Implementation::Fused(Precision::F32),
                mode,
            );
            for precision in [Precision::F32, Precision::Bf16] {
                let [actual, repeated] = [(); 2].map(|()| {
                    run_passes(create_block, shape, Implementation::Cuda(precision), mode)
                });
                assert_matches(
                    &actual,
                    &expected,
                    precision,
                    &format!("CUDA, {shape:?}, {mode:?}"),
                );
                assert!(actual == repeated, "a repeated pass is not bit-identical");
            }
        }
    }
}

fn assert_cpu_matches_reference<B: Block>(create_block: &(impl Fn(&mut TestCase) -> B + Sync)) {
    let pools = [1, 3].map(|threads| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
    });
    for shape in SHAPES {
        for mode in MODES {
            let expected = run_passes(create_block, shape, Implementation::Reference, mode);
            for precision in [Precision::F32, Precision::Bf16] {
                let [serial, parallel] = pools.each_ref().map(|pool| {
                    pool.install(|| {
                        run_passes(create_block, shape, Implementation::Fused(precision), mode)
                    })
                });
                assert_matches(
                    &serial,
                    &expected,
                    precision,
                    &format!("{shape:?}, {mode:?}"),
                );
                assert!(serial == parallel, "the result depends on the thread count");
            }
        }
    }
}

/// Small integers are exact in bf16, so any difference is a misplaced value.
#[test]
fn bf16_products_of_integers_are_exact_in_every_layout() {
    let mut rng = StdRng::seed_from_u64(1);
    for case in 0..200 {
        let limit = if case % 10 == 0 { 600 } else { 70 };
        let [rows, depth, cols] = [(); 3].map(|()| rng.random_range(1..limit));
        let side = rows.max(depth).max(cols) + 3;
        let [left, right, start] = [(); 3].map(|()| {
            let values = (0..side * side).map(|_| f32::from(rng.random_range(-9i8..10)));
            values.collect::<Vec<_>>()
        });
        let create_view = |values, is_transposed, rows, cols| {
            let view = view::View::new(values, side);
            let view = if is_transposed { view.t() } else { view };
            view.rows(1..1 + rows).cols(2..2 + cols)
        };
        let left = create_view(&left, rng.random(), rows, depth);
        let right = create_view(&right, rng.random(), depth, cols);
        let [expected, actual] = [Precision::F32, Precision::Bf16].map(|precision| {
            let (left, mut sum) = (left.with_precision(precision), start.clone());
            left.add_matmul(right, &mut sum, side);
            (sum, left.matmul(right).values)
        });
        assert!(actual == expected, "{rows} x {depth} x {cols}");
    }
}

#[test]
fn inference_is_in_f32_at_either_precision() {
    let create_linear = |case: &mut TestCase| case.create_linear(case.width, 131, true);
    let [exact, rounded] = [Precision::F32, Precision::Bf16].map(|precision| {
        run_passes(
            &create_linear,
            SHAPES[3],
            Implementation::Fused(precision),
            (true, false),
        )
    });
    assert!(exact == rounded);
}

#[test]
fn linear_matches_reference() {
    assert_matches_reference(|case| case.create_linear(case.width, 131, true));
    assert_matches_reference(|case| case.create_linear(case.width, 1, false));
}

#[test]
fn gelu_matches_reference() {
    assert_matches_reference(|_| Gelu);
}

#[test]
fn normalization_matches_reference() {
    assert_matches_reference(TestCase::create_norm);
    assert_matches_reference(|_| L2Normalize);
}

#[test]
fn dropout_matches_reference() {
    assert_matches_reference(|_| Dropout::new(0.3, 11));
}

#[test]
fn attention_matches_reference() {
    assert_matches_reference(TestCase::create_attention);
}

#[test]
fn gru_matches_reference() {
    assert_matches_reference(TestCase::create_gru);
}

#[test]
fn unidirectional_gru_matches_reference() {
    assert_matches_reference(|case| {
        let [direction, _] = case.create_gru().directions;
        Unidirectional::new(direction, &case.segments)
    });
}

#[test]
fn sparse_product_matches_reference() {
    assert_matches_reference(|case| {
        let input_row_count = case.segments.row_count();
        let input_rows = case
            .create_indices(3 * input_row_count, input_row_count)
            .into_iter();
        // The last output row has no entry.
        let entries = input_rows
            .enumerate()
            .map(|(index, row)| (index % 5, row, 0.3 * (index % 4) as f32 - 0.4));
        CombineRows {
            entries: entries.collect(),
            input_row_count,
            output_row_count: 6,
        }
    });
}

#[test]
fn blocks_by_rows_match_reference() {
    assert_matches_reference(|case| {
        let row_counts = Vec::from_iter(case.segments.ranges().iter().map(|range| range.len()));
        let runs = row_counts
            .into_iter()
            .map(|row_count| (row_count, case.create_linear(case.width, 5, true)));
        ByRows(runs.collect())
    });
}

#[test]
fn log_likelihood_matches_reference() {
    assert_matches_reference(|case| {
        // Half as many rows as the input, so they repeat.
        let mut targets = to_values(
            &case
                .create_tensor(&[case.segments.row_count() / 2, 40], 0.1)
                .abs()
                .unwrap(),
        );
        targets[..20].fill(0.0);
        Chain::from_block(case.create_linear(case.width, 40, true))
            .then(LogLikelihood::<20> { targets })
    });
}

#[test]
fn lstm_matches_reference() {
    assert_cpu_matches_reference(&|case: &mut TestCase| {
        let half = case.width / 2;
        let directions = [(); 2].map(|()| Lstm {
            input: case.create_linear(case.width, 4 * half, true),
            hidden: case.create_linear(half, 4 * half, true),
        });
        BiLstm::new(directions, &case.segments)
    });
}

#[test]
fn interaction_matches_reference() {
    assert_matches_reference(|case| {
        let ranges = case.segments.ranges();
        Interaction {
            segments: Segments::from_lengths(
                ranges[..ranges.len() / 2].iter().map(|range| range.len()),
            ),
            projections: [
                case.create_square_linear(false),
                case.create_square_linear(false),
            ],
            fusion: case.create_linear(6 * case.width, case.width, true),
            norms: [case.create_norm(), case.create_norm()],
        }
    });
}

#[test]
fn row_indexing_matches_reference() {
    assert_matches_reference(|case| AddEmbedding {
        table: case.create_param(&[5, case.width]),
        indices: case.create_indices(case.segments.row_count(), 5),
    });
    assert_matches_reference(|case| {
        let rows = case.segments.row_count();
        GatherRows {
            indices: case.create_indices(10, rows),
            group_size: 2,
            input_row_count: rows,
        }
    });
}

#[test]
fn mean_pooling_outputs_the_weighted_mean_of_each_range() {
    let x = Tensor::new(&[[1f32], [5.0], [2.0], [4.0]], &Device::Cpu).unwrap();
    let pooling = CombineRows::from_mean_pooling(&[2..4, 0..2], &[3.0, 1.0, 0.5, 0.5]);
    assert_eq!(to_values(&pooling.apply(&x).unwrap()), [3.0, 2.0]);
}

#[test]
fn cross_entropy_matches_reference() {
    assert_matches_reference(|case| CrossEntropy {
        labels: case.create_indices(case.segments.row_count(), case.width),
        scale: 4.0,
        margin: 0.2,
    });
}

#[test]
fn nested_chain_matches_reference() {
    assert_matches_reference(|case| {
        let feed_forward = Chain::from_block(case.create_square_linear(true))
            .then(Gelu)
            .then(Dropout::new(0.1, 3));
        Chain::from_block(Gelu)
            .then(Residual(case.create_attention()))
            .then(Residual(feed_forward))
            .then(ConcatInput(case.create_gru()))
    });
}

#[test]
fn dropout_masks_have_the_given_rate_and_are_independent() {
    let [first, second] = [0, 1].map(|site| {
        Dropout::new(0.1, 0)
            .with_site(site)
            .compute_mask_factors(200_000)
    });
    let both_dropped = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .filter(|(a, b)| **a == 0.0 && **b == 0.0)
            .count() as f32
            / a.len() as f32
    };
    assert!((both_dropped(&first, &first) - 0.1).abs() < 0.003);
    assert!((both_dropped(&first, &second) - 0.01).abs() < 0.001);
    assert!((both_dropped(&first, &first[1..]) - 0.01).abs() < 0.001);
    assert!((first.iter().map(|&factor| f64::from(factor)).sum::<f64>() / 2e5 - 1.0).abs() < 0.004);
}

#[test]
fn fused_and_reference_adam_match_candle_adamw() {
    use candle_nn::Optimizer;
    let start = Tensor::arange(0f32, 20_007.0, &Device::Cpu)
        .unwrap()
        .sin()
        .unwrap()
        .reshape(((), 3))
        .unwrap();
    let loss = |x: &Tensor| (x + 2.0).unwrap().sqr().unwrap().sum_all().unwrap();
    let var = candle_core::Var::from_tensor(&start).unwrap();
    let settings = candle_nn::ParamsAdamW {
        lr: 0.1,
        weight_decay: 0.3,
        ..Default::default()
    };
    let mut reference = candle_nn::AdamW::new(vec![var.clone()], settings).unwrap();
    (0..4).for_each(|_| reference.backward_step(&loss(&var)).unwrap());
    let implementations = [
        Implementation::Reference,
        Implementation::Fused(Precision::F32),
        #[cfg(feature = "cuda")]
        Implementation::Cuda(Precision::F32),
    ];
    for implementation in implementations {
        let fused = !matches!(implementation, Implementation::Reference);
        let param =
            Param::trainable(&start.to_device(&implementation.get_device()).unwrap()).unwrap();
        let mut adam = Adam::new([param.clone()]).unwrap();
        adam.weight_decay = 0.3;
        for _ in 0..4 {
            adam.step_with_dispatch(&loss(param.tensor()).backward().unwrap(), 0.1, |_| fused)
                .unwrap();
        }
        assert_close(&to_values(param.tensor()), &to_values(&var), "weights");
    }
}

/// Fails if a product reads a bf16 copy that an optimizer step has outdated.
#[cfg(feature = "cuda")]
#[test]
fn cuda_training_loss_matches_cpu() {
    let train = |implementation: Implementation| {
        let mut case = TestCase {
            device: implementation.get_device(),
            rng: StdRng::seed_from_u64(3),
            width: 32,
            segments: Segments::from_lengths([40]),
            frozen: false,
        };
        let (lower, upper) = (
            case.create_square_linear(true),
            case.create_square_linear(true),
        );
        let (x, labels) = (
            case.create_tensor(&[40, 32], 1.0),
            case.create_indices(40, 32),
        );
        let mut adam = Adam::new(
            [&lower, &upper]
                .into_iter()
                .flat_map(Linear::get_params)
                .cloned(),
        )
        .unwrap();
        adam.muon_params.push(lower.weight.clone());
        let take_step = |_| {
            let chain = Chain::from_block(lower.clone())
                .then(Gelu)
                .then(upper.clone());
            let loss = implementation
                .apply_block(chain.then(CrossEntropy::from_labels(labels.clone())), &x);
            adam.step(&loss.backward().unwrap(), 0.02).unwrap();
            to_values(&loss)[0]
        };
        (0..12).map(take_step).collect::<Vec<_>>()
    };
    let expected = train(Implementation::Fused(Precision::F32));
    assert!(expected[11] < expected[0] / 2.0, "{expected:?}");
    for (actual, expected) in train(Implementation::Cuda(Precision::Bf16))
        .iter()
        .zip(&expected)
    {
        assert!(
            (actual - expected).abs() < 0.02,
            "got {actual}, expected {expected}"
        );
    }
}
