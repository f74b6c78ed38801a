//! The stock unikernel with every part: automatic certificates, access rules and the whole proxy.

#![no_main]
#![forbid(unsafe_code)]

pinnace_runtime::main!(run);

async fn run() -> Result<(), pinnace_web::Error> {
    pinnace_web::serve_project(|site| site).await
}
