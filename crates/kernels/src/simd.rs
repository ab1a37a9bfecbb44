//! Branch-free arithmetic that the compiler vectorises, and the choice of instructions at run time.

pub(crate) const LANES: usize = 16;

/// Values in one parallel task: enough to amortise the scheduling overhead.
pub(crate) const TILE: usize = 16 * 1024;

/// Compiles the body once per instruction set and runs the best one that this CPU has.
/// Whatever it calls must be `#[inline(always)]` to be compiled along with it.
macro_rules! vectorised {
    ($($body:tt)*) => {
        $crate::simd::dispatch(#[inline(always)] || { $($body)* })
    };
}
pub(crate) use vectorised;

/// The bound makes the closure `FnOnce`. Any other kind is called through a shim, which may not be
/// inlined and is then compiled for the oldest CPUs, twenty times slower.
#[inline(always)]
pub(crate) fn dispatch<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

/// Approximates `e^x` with a relative error under 2e-7. Saturates instead of overflowing.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer and leaves it in the low bits.
    const ROUNDING_OFFSET: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let x = x.clamp(-60.0, 60.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDING_OFFSET);
    let power = shifted - ROUNDING_OFFSET;
    let remainder = power.mul_add(-LN_2_LOW, power.mul_add(-LN_2_HIGH, x));
    let mut series = 1.0f32 / 720.0;
    for term in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(remainder, term);
    }
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    sigmoid(2.0 * x).mul_add(2.0, -1.0)
}

/// The standard normal's distribution function and density (Abramowitz and Stegun, 26.2.17).
#[inline(always)]
pub(crate) fn compute_normal_cdf_pdf(x: f32) -> (f32, f32) {
    let density = 0.398_942_3 * exp(-0.5 * x * x);
    let t = 1.0 / x.abs().mul_add(0.231_641_9, 1.0);
    let mut series = 1.330_274_5f32;
    for term in [-1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53] {
        series = series.mul_add(t, term);
    }
    let tail = density * series * t;
    (if x < 0.0 { tail } else { 1.0 - tail }, density)
}

/// Folds `term(a[i], b[i])` in lanes, which fixes the order and lets it vectorise.
#[inline(always)]
fn fold_lanes(
    (a, b): (&[f32], &[f32]),
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(a[lane], b[lane]));
        }
    }
    // Otherwise the compiler limits the loop above to the vector width of the reduction below.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    let mut total = lanes[0];
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = combine(total, term(a, b));
    }
    total
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    fold_lanes((a, b), 0.0, |a, b| a * b, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn sum(a: &[f32]) -> f32 {
    fold_lanes((a, a), 0.0, |a, _| a, |a, b| a + b)
}

/// `target += factor * source`
#[inline(always)]
pub(crate) fn add_scaled(target: &mut [f32], factor: f32, source: &[f32]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target = source.mul_add(factor, *target);
    }
}

#[inline(always)]
pub(crate) fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// Converts logits to probabilities. Returns the maximum logit, and the normaliser relative to it.
#[inline(always)]
pub(crate) fn softmax(row: &mut [f32]) -> (f32, f32) {
    let max_logit = fold_lanes(
        (row, row),
        f32::MIN,
        |a, _| a,
        |a, b| if a > b { a } else { b },
    );
    for value in row.iter_mut() {
        *value = exp(*value - max_logit);
    }
    let total = sum(row);
    scale(row, 1.0 / total);
    (max_logit, total)
}
