mod encoding;
mod fuzz;
mod mutation;
mod protocol;
mod simulation;
