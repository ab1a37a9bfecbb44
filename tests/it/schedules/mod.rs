//! Deterministic simulation: drives the real state machines of the coordinator and its clients, on
//! a virtual clock, through seeded schedules of delays, duplicates, losses and crashes.
//!
//! `FED_SCHEDULES=100000` runs more of them, and `FED_SCHEDULE=N` replays one.

mod app;
mod cases;
mod invariants;
mod network;
mod simulated_client;
mod simulated_coordinator;
mod simulator;
