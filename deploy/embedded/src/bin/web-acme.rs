//! The stock unikernel: serves the site in its image, over HTTPS with certificates that it gets itself.

#![no_main]
#![forbid(unsafe_code)]

pinnace_runtime::main!(run);

async fn run() -> Result<(), pinnace_web::Error> {
    pinnace_web::serve_project(|site| site).await
}
