//! The echo, in each of the modes of upstream's echo-basic and answering as that does. gRPC reflection is left out.

pub mod grpc;
pub mod http;
pub mod line;
#[cfg(test)]
mod tests;
