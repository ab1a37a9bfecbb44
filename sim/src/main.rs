//! The `fed-sim` program.

fn main() -> std::process::ExitCode {
    fed_sim::run_program()
}
