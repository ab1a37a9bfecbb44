//! Server optimizers, which turn a round's aggregate update into the next model.

mod adaptive;
mod fedadam;
mod fedavg;
mod fedavgm;
mod fedyogi;
mod interface;

pub use adaptive::AdaptiveParameters;
pub use fedadam::FedAdam;
pub use fedavg::FedAvg;
pub use fedavgm::FedAvgM;
pub use fedyogi::FedYogi;
pub use interface::ServerOptimizer;
