//! Generated from `federation.proto`.

tonic::include_proto!("fed.v1");
