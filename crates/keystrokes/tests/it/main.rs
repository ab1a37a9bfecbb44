//! Tests of the public API. All keystrokes here are synthetic.

mod keys;
mod layouts;
mod pairing;
mod synthetic;
