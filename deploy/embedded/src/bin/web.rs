//! The stock unikernel for a site with no HTTPS and no proxy.

#![no_main]
#![forbid(unsafe_code)]

pinnace_runtime::main!(run);

async fn run() -> Result<(), pinnace_web::Error> {
    pinnace_web::serve_archive::<false, false, _>(|site| site).await
}
