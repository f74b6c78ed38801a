//! The stock unikernel: serves the site in its image, over HTTPS too.

#![no_main]
#![forbid(unsafe_code)]

pinnace_runtime::main!(run);

async fn run() -> Result<(), pinnace_web::Error> {
    pinnace_web::serve_archive::<true, false, _>(|site| site).await
}
