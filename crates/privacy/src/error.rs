#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("epsilon is {0}, and must be from 0.05 to 1000; common choices are 1, 4 and 8")]
    Epsilon(f64),
    #[error("delta is {0}, and must be from 1e-12 to 0.1; choose it below 1 / clients")]
    Delta(f64),
    #[error("a cohort of {cohort} cannot be sampled from {population} clients")]
    Sampling { cohort: usize, population: usize },
    #[error("the stored privacy budget is corrupt")]
    Corrupt,
    #[error("the privacy budget is exhausted: {spent:.3} of epsilon {epsilon} is spent")]
    Exhausted { spent: f64, epsilon: f64 },
}
