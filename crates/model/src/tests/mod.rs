//! Most of these tests run on a small random backbone.

mod adaptation;
mod comparison;
mod fixture;
mod golden;
mod hub;
mod network;
mod store;
mod timing_head;
