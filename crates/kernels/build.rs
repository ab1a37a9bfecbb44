//! Compiles `cuda/kernels.cu` to PTX when the `cuda` feature is on.

fn main() {
    println!("cargo::rerun-if-changed=cuda");
    #[cfg(feature = "cuda")]
    if let Err(error) = cudaforge::KernelBuilder::new()
        .source_files(["cuda/kernels.cu"])
        .args(["-std=c++17", "-O3", "--Werror=all-warnings"])
        .no_incremental()
        .build_ptx()
    {
        panic!("cannot compile cuda/kernels.cu: {error}");
    }
}
